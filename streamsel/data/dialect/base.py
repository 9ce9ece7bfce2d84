"""The protocol: how a database spells the views of `streamsel.data.frame` and their arithmetic.

A model may be scored on a table whose column types it never saw, so the views ask the database
for the type, unless they are told it as `stored`: a key of `TYPES`, or "" for any other. Methods
take a column's name where the argument is `column`, and SQL where it is `sql`. What they return
can be an operand without further brackets.
"""

import datetime as dt
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import reduce
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.errors import StreamselError, unknown

View = Literal["raw", "number", "label", "seconds", "instant"]

TIME_PARTS = ("year", "month", "day", "weekday", "yearday", "hour", "minute")
FUNCTIONS = ("ln", "sqrt", "exp", "sin", "cos")

#: Types of columns: their names in PostgreSQL and DuckDB, and their codes in MySQL's protocol.
TYPES = {
    "integer": "u?(tiny|small|big)int|u?integer",
    "double": "double( precision)?|numeric",
    "single": "real|4",
    "text": "text|character varying|varchar",
    "other text": r"character|(\w+\.)?citext",
    "date": "date|10",
    "timestamp": "timestamp( without time zone|_[mn]?s)?|7|12",
    "zoned": "timestamp with time zone",
    "bit": "16",
    "interval": "interval|time( without time zone)?|11",
    "uuid": "uuid",
    "money": "money",
}
TIMES = ("date", "timestamp", "zoned")

#: Matches the text of a time that ends in an offset from UTC.
ZONED = ":[0-9.]+ ?(Z|[+-][0-9:]+)$"

# A sum nests one level a term, and SQLite and DuckDB stop at 1,000 levels.
_TERMS_PER_BRACKET = 32


class Dialect(ABC):
    name: ClassVar[str]
    #: The most columns that one SELECT may have.
    max_columns: ClassVar[int] = 100_000
    #: The most tables that a model's query may join to its rows.
    max_joins: ClassVar[int] = 100_000
    #: Ends a subquery whose expressions must not be copied into each place that uses them.
    fence: ClassVar[str] = ""
    #: The most bytes of a result column's name that are kept.
    max_name: ClassVar[int] = 100_000
    #: How it spells what differs only in spelling. One that is empty, it lacks.
    _double, _infinity, _quote, _nul = "DOUBLE", "", '"', ""
    _greatest, _least, _regex = "GREATEST", "LEAST", ""
    _time, _timestamps = "CAST({text} AS {kind})", ("TIMESTAMP", "TIMESTAMPTZ")
    #: By type, the casts without which its drivers disagree with each other or with the views.
    _readable: ClassVar[Mapping[str, str]] = {}

    def __init__(self, alias: Callable[[View, str], str] | None = None) -> None:
        self._alias = alias

    def through(self, alias: Callable[[View, str], str]) -> Self:
        """The same dialect, for a query in which `alias` names each view of a column."""
        return type(self)(alias)

    def identifier(self, name: str) -> str:
        if self._alias:
            return self._alias("raw", name)
        if not name or "\0" in name:
            raise StreamselError(f"{self.name} cannot have a column or table named {name!r}.")
        return _quoted(name, self._quote)

    def column_name(self, wanted: str, room: int = 0) -> str:
        """As much of a name as a result's column can have, with `room` for that many more bytes."""
        return wanted.encode()[: self.max_name - room].decode(errors="ignore")

    def literal(self, value: float | str) -> str:
        """A text, or the very same double. NaN is NULL."""
        if isinstance(value, str):
            return self._text(value)
        value = float(value)
        if math.isnan(value):
            return self.double("NULL")
        size = self._infinity if math.isinf(value) else ""
        size = size or self._magnitude(min(abs(value), sys.float_info.max))
        return f"(-{size})" if value < 0 else size

    def constant(self, value: Any) -> str:
        """A query's parameter, which keeps its type."""
        if value is None or isinstance(value, bool):
            return "NULL" if value is None else str(value).upper()
        if isinstance(value, int | Decimal):
            return f"({value})" if value < 0 else str(value)
        if not isinstance(value, dt.date):
            return self.literal(value)
        kind = self._timestamps[bool(value.tzinfo)] if isinstance(value, dt.datetime) else "DATE"
        return self._time.format(text=self._text(str(value)), kind=kind)

    def number(self, column: str) -> str:
        """The column as a double: NULL for null and NaN, 0 and 1 for booleans."""
        return self._view("number", column)

    def label(self, column: str) -> str:
        """The column as text that compares exactly: 3.0 is '3', and true is '1'."""
        return self._view("label", column)

    def seconds(self, column: str, zone: str | None = None) -> str:
        """The column as whole seconds since 1970. A time without a zone is taken as it reads.

        With `zone`, a name or an offset such as "+09:00", other times are read on its clocks.
        """
        return self._local(self._view("seconds", column), column, zone)

    def instant(self, column: str, zone: str | None = None) -> str:
        """As `seconds`, but with their fraction."""
        return self._local(self._view("instant", column), column, zone)

    def time_part(self, column: str, part: str, zone: str | None = None) -> str:
        """One of `TIME_PARTS`. Weekdays run from Monday, 0; days and months from 1."""
        if part not in TIME_PARTS:
            raise unknown("part of a time", part, TIME_PARTS)
        return self.double(self._time_part(self.seconds(column, zone), part))

    def clip(self, sql: str, low: float, high: float) -> str:
        """`sql`, which must not be NULL, held between two bounds that may be infinite."""
        sql = sql if low == -math.inf else self.greatest(sql, self.literal(low))
        return f"({sql})" if high == math.inf else self.least(sql, self.literal(high))

    def greatest(self, *sql: str) -> str:
        return _extreme(self._greatest, sql)

    def least(self, *sql: str) -> str:
        return _extreme(self._least, sql)

    def call(self, function: str, sql: str) -> str:
        """One of `FUNCTIONS`, of a value inside its domain."""
        if function not in FUNCTIONS:
            raise StreamselError(f"{self.name} cannot compute the function {function!r}.")
        return f"{function}({sql})"

    def indicator(self, condition: str) -> str:
        """1 where the condition holds, and 0 where it fails or is NULL."""
        return f"CASE WHEN {condition} THEN {self.literal(1)} ELSE {self.literal(0)} END"

    def total(self, addends: Sequence[str], separator: str = " + ") -> str:
        """The sum of any number of addends."""
        if len(addends) <= _TERMS_PER_BRACKET:
            return f"({separator.join(addends)})" if addends else self.literal(0)
        starts = range(0, len(addends), _TERMS_PER_BRACKET)
        groups = [self.total(addends[i : i + _TERMS_PER_BRACKET], separator) for i in starts]
        return self.total(groups, separator)

    def factor(self, sql: str, beside: float | None = None) -> str:
        """`sql`, made safe to multiply: by the number `beside`, or else by other such factors."""
        return f"({sql})"

    def concat(self, *sql: str) -> str:
        return f"({' || '.join(sql)})"

    def all_digits(self, sql: str) -> str:
        rest = reduce(lambda text, digit: f"replace({text}, '{digit}', '')", range(10), sql)
        return f"{rest} = ''"

    def zero_padded(self, sql: str, width: int) -> str:
        """A text of digits, with as many zeros before it as make it that wide."""
        return self.concat(f"substr('{'0' * width}', length({sql}) + 1, {width})", sql)

    def matches(self, sql: str, pattern: str) -> str:
        """The condition that a regular expression is found in a text."""
        if self._regex:
            return self._regex.format(sql, self.literal(pattern))
        raise StreamselError(
            f"{self.name} cannot look for words in a text. Select with exportable={self.name!r}."
        )

    def verbatim(self, query: str) -> str:
        """A user's query, as what follows FROM."""
        return f"(\n{query}\n)"

    def finished(self, statement: str) -> str:
        """A whole statement, as it is sent to the database."""
        return statement

    def outer_join(self, *present: str) -> tuple[str, str]:
        """The words that left-join a table without an index, and any WHERE clause that they need.

        `present` are columns that are NULL only in rows that may be dropped.
        """
        return "LEFT JOIN", ""

    def double(self, sql: str) -> str:
        return f"CAST({sql} AS {self._double})"

    def rounded(self, sql: str) -> str:
        """A finite double to twelve significant digits."""
        size = self.greatest(f"abs({sql})", self.literal(1e-280))
        scale = f"power({self.literal(10)}, 11 - floor(log10({size})))"
        return f"(floor({sql} * {scale} + 0.5) / {scale})"

    def as_key(self, sql: str) -> str:
        """A key that holds text, so that it equals only the very same text."""
        return self.as_label(sql)

    @abstractmethod
    def as_number(self, sql: str) -> str: ...

    @abstractmethod
    def as_label(self, sql: str) -> str: ...

    @abstractmethod
    def as_instant(self, sql: str) -> str: ...

    def as_seconds(self, sql: str) -> str:
        return f"floor({self.as_instant(sql)})"

    def view(self, view: View, sql: str, stored: str | None = None) -> str:
        return sql if view == "raw" else str(getattr(self, f"as_{view}")(sql))

    def readable(self, sql: str, stored: str | None) -> str:
        """A value as every driver reads it alike."""
        return self._readable.get(stored or "", "{0}").format(sql)

    def index_bound(self, seconds: str, stored: str | None) -> str | None:
        """A bound in the type of a column of times, if the database can then use its index."""
        return None

    def _view(self, view: View, column: str) -> str:
        if self._alias:
            return self._alias(view, column)
        return self.view(view, self.identifier(column))

    def _local(self, seconds: str, column: str, zone: str | None) -> str:
        zoned = zone and self._has_zone(self.identifier(column))
        if not zone or not zoned:
            return seconds
        if zone[0] in "+-":
            offset = self.literal(-dt.datetime.fromisoformat(f"1970-01-01T00:00{zone}").timestamp())
        else:
            offset = self._offset(self.seconds(column), zone)
        return f"({seconds} + CASE WHEN {zoned} THEN {offset} ELSE 0 END)"

    def _has_zone(self, sql: str) -> str | None:
        """The condition that a time has a zone; None if no time in this database has."""
        return None

    def _offset(self, seconds: str, zone: str) -> str:
        """How far the zone's clocks are ahead of UTC, by its changes from 1970 to 2037."""
        moments = np.arange(0, 2**31, 900)
        clocks = pc.local_timestamp(pa.array(moments, pa.timestamp("s", zone)))
        offsets = clocks.cast(pa.int64()).to_numpy() - moments
        changes = np.flatnonzero(np.diff(offsets))
        cases = "".join(f"WHEN {seconds} < {moments[i + 1]} THEN {offsets[i]} " for i in changes)
        return f"CASE {cases}ELSE {offsets[-1]} END" if cases else str(offsets[-1])

    @abstractmethod
    def _time_part(self, seconds: str, part: str) -> str: ...

    def _magnitude(self, value: float) -> str:
        """With an exponent, so that no database takes it for an integer or a decimal."""
        return repr(value) if "e" in repr(value) else f"{value!r}e0"

    def _text(self, value: str) -> str:
        if "\0" not in value:
            return _quoted(value, "'")
        if not self._nul:
            raise StreamselError(f"{self.name} cannot hold the text {value!r}: it has a NUL.")
        pieces = f" || {self._nul} || ".join(map(self._text, value.split("\0")))
        return f"({pieces})"


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace(mark, mark * 2) + mark


def _extreme(function: str, sql: Sequence[str]) -> str:
    """In SQLite these take at most 127 arguments, and with one they are aggregates."""
    if len(sql) > 100:
        sql = [_extreme(function, sql[:100]), _extreme(function, sql[100:])]
    return f"{function}({', '.join(sql)})" if sql[1:] else f"({sql[0]})"
