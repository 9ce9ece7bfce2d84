"""SQL dialects: how each database spells the views of `streamsel.data.frame` and their arithmetic.

A model may be scored on a table whose column types it never saw, so the views ask the database
for the type. Methods take a column's name where the argument is `column`, and SQL where it is
`sql`. What they return can be an operand without further brackets.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import ClassVar, Literal, Self

from streamsel.errors import StreamselError, unknown

View = Literal["raw", "number", "label", "seconds"]

TIME_PARTS = ("year", "month", "day", "weekday", "yearday", "hour", "minute")
FUNCTIONS = ("ln", "sqrt", "exp", "sin", "cos")

# A sum nests one level a term, and SQLite and DuckDB stop at 1,000 levels.
_TERMS_PER_BRACKET = 32


class Dialect(ABC):
    name: ClassVar[str]
    #: The most columns that one SELECT may have.
    max_columns: ClassVar[int]
    #: Ends a subquery whose expressions must not be copied into each place that uses them.
    fence: ClassVar[str] = ""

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
        return self._quoted(name)

    def literal(self, value: float | str) -> str:
        """A text, or the very same double. NaN is NULL."""
        if isinstance(value, str):
            return self._text(value)
        value = float(value)
        if math.isnan(value):
            return self.double("NULL")
        return f"(-{self._magnitude(-value)})" if value < 0 else self._magnitude(abs(value))

    def number(self, column: str) -> str:
        """The column as a double: NULL for null and NaN, 0 and 1 for booleans."""
        if self._alias:
            return self._alias("number", column)
        return self.as_number(self.identifier(column))

    def label(self, column: str) -> str:
        """The column as text that compares exactly: 3.0 is '3', and true is '1'."""
        if self._alias:
            return self._alias("label", column)
        return self.as_label(self.identifier(column))

    def seconds(self, column: str) -> str:
        """The column as whole seconds since 1970. A time without a zone is taken as it reads."""
        if self._alias:
            return self._alias("seconds", column)
        return self.as_seconds(self.identifier(column))

    def time_part(self, column: str, part: str) -> str:
        """One of `TIME_PARTS` in UTC. Weekdays run from Monday, 0; days and months from 1."""
        if part not in TIME_PARTS:
            raise unknown("part of a time", part, TIME_PARTS)
        return self.double(self._time_part(self.seconds(column), part))

    def clip(self, sql: str, low: float, high: float) -> str:
        """`sql`, which must not be NULL, held between two bounds that may be infinite."""
        sql = sql if low == -math.inf else self.greatest(sql, self.literal(low))
        return f"({sql})" if high == math.inf else self.least(sql, self.literal(high))

    def greatest(self, *sql: str) -> str:
        return f"GREATEST({', '.join(sql)})"

    def least(self, *sql: str) -> str:
        return f"LEAST({', '.join(sql)})"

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

    def outer_join(self, present: str) -> tuple[str, str]:
        """The words that left-join a table without an index, and any WHERE clause that they need.

        `present` is a column of the left side that is NULL only in rows that may be dropped.
        """
        return "LEFT JOIN", ""

    @abstractmethod
    def double(self, sql: str) -> str:
        """A numeric value, cast to a double."""

    def rounded(self, sql: str) -> str:
        """A finite double to twelve significant digits."""
        return self.double(f"printf('%.11e', {sql})")

    @abstractmethod
    def as_number(self, sql: str) -> str: ...

    @abstractmethod
    def as_label(self, sql: str) -> str: ...

    @abstractmethod
    def as_seconds(self, sql: str) -> str: ...

    @abstractmethod
    def _time_part(self, seconds: str, part: str) -> str: ...

    @abstractmethod
    def _magnitude(self, value: float) -> str: ...

    def _quoted(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def _text(self, value: str) -> str:
        return "'" + value.replace("'", "''") + "'"


class DuckDB(Dialect):
    name = "duckdb"
    max_columns = 100_000

    def double(self, sql: str) -> str:
        return f"CAST({sql} AS DOUBLE)"

    def as_number(self, sql: str) -> str:
        # A wide decimal is correctly rounded only by way of its digits.
        return (
            f"NULLIF(CASE WHEN typeof({sql}) LIKE 'DECIMAL%' THEN {sql}::VARCHAR::DOUBLE "
            f"WHEN typeof({sql}) IN ('INTERVAL', 'TIME') THEN epoch({sql}::VARCHAR::INTERVAL) "
            f"ELSE {sql}::DOUBLE END, 'NaN'::DOUBLE)"
        )

    def as_label(self, sql: str) -> str:
        number = self.as_number(sql)
        return (
            f"(CASE WHEN NOT regexp_matches(typeof({sql}), '^(BOOLEAN|FLOAT|DOUBLE|DECIMAL)') "
            f"THEN {sql}::VARCHAR WHEN {number} % 1 = 0 THEN printf('%.0f', {number} + 0e0) "
            f'ELSE {number}::VARCHAR END COLLATE "binary")'
        )

    def as_seconds(self, sql: str) -> str:
        return (
            f"floor(CASE WHEN typeof({sql}) = 'TIMESTAMP WITH TIME ZONE' OR typeof({sql}) = "
            f"'VARCHAR' AND regexp_matches({sql}::VARCHAR, '{_ZONED}') "
            f"THEN epoch({sql}::TIMESTAMPTZ) ELSE epoch({sql}::TIMESTAMP) END)"
        )

    def _time_part(self, seconds: str, part: str) -> str:
        return _extract(f"make_timestamp({seconds}::BIGINT * 1000000)", part)

    def _magnitude(self, value: float) -> str:
        if value == math.inf:
            return "'Infinity'::DOUBLE"
        return repr(value) if "e" in repr(value) else f"{value!r}e0"  # Else it is a DECIMAL.

    def _text(self, value: str) -> str:
        parts = list(map(super()._text, value.split("\0")))
        return f"({' || chr(0) || '.join(parts)})" if parts[1:] else parts[0]


class SQLite(Dialect):
    name = "sqlite"
    max_columns = 2000
    fence = "LIMIT -1 OFFSET 0"

    def greatest(self, *sql: str) -> str:
        return self._extreme("max", sql)

    def least(self, *sql: str) -> str:
        return self._extreme("min", sql)

    def double(self, sql: str) -> str:
        return f"CAST({sql} AS REAL)"

    def as_number(self, sql: str) -> str:
        # An imported '' or 'NA' stays text, which a bare cast would turn into 0.
        return f"CASE WHEN CAST({sql} AS NUMERIC) = {sql} THEN {self.double(sql)} END"

    def as_label(self, sql: str) -> str:
        shortest = " ".join(
            f"WHEN {sql} = CAST(printf('%!.{n}g', {sql}) AS REAL) "
            f"THEN replace(printf('%!.{n}g', {sql}), '.0e', 'e')"
            for n in (15, 16)
        )
        return (
            f"CASE WHEN typeof({sql}) <> 'real' THEN CAST({sql} AS TEXT) "
            f"WHEN {sql} = CAST({sql} AS INTEGER) THEN CAST(CAST({sql} AS INTEGER) AS TEXT) "
            f"{shortest} ELSE printf('%!.17g', {sql}) END"
        )

    def as_seconds(self, sql: str) -> str:
        # The fraction is cut out of the text, because SQLite would round it.
        whole = (
            f"CASE substr({sql}, 20, 1) WHEN '.' THEN substr({sql}, 1, 19) || "
            f"ltrim(substr({sql}, 21), '0123456789') ELSE {sql} END"
        )
        return self.double(f"strftime('%s', {whole})")

    def _time_part(self, seconds: str, part: str) -> str:
        field = f"strftime('%{'YmdwjHM'[TIME_PARTS.index(part)]}', {seconds}, 'unixepoch')"
        return f"({field} + 6) % 7" if part == "weekday" else field

    def _magnitude(self, value: float) -> str:
        if value == math.inf:
            return "9e999"
        # SQLite's parser is not correctly rounded: it slips on tiny numbers, and on digits
        # that lie nearly halfway between two doubles.
        if 0 < value < 1e-250:
            return f"({self._magnitude(value * 2.0**500)} / {self._magnitude(2.0**500)})"
        gap = Fraction(value - math.nextafter(value, 0))
        if abs(Fraction(repr(value)) - Fraction(value)) > gap * Fraction(49, 100):
            return f"{value:.17e}"
        return repr(value)

    def _quoted(self, name: str) -> str:
        # In double quotes, a name that the table lacks would be taken for a constant text.
        return "`" + name.replace("`", "``") + "`"

    def _text(self, value: str) -> str:
        parts = list(map(super()._text, value.split("\0")))
        return f"({' || char(0) || '.join(parts)})" if parts[1:] else parts[0]

    def _extreme(self, function: str, sql: Sequence[str]) -> str:
        # With one argument these are aggregates, and they take at most 127.
        if len(sql) > 100:
            sql = [self._extreme(function, sql[:100]), self._extreme(function, sql[100:])]
        return f"{function}({', '.join(sql)})" if sql[1:] else f"({sql[0]})"


class Postgres(Dialect):
    name = "postgres"
    max_columns = 1664
    fence = "OFFSET 0"

    def call(self, function: str, sql: str) -> str:
        if function == "exp":  # Underflow is an error here, not 0.
            return f"CASE WHEN {sql} < -700 THEN 0 ELSE exp({sql}) END"
        return super().call(function, sql)

    def outer_join(self, present: str) -> tuple[str, str]:
        # Expecting few rows, the planner would compare every pair. It cannot run a full join so,
        # and COALESCE keeps it from seeing that this one is a left join.
        return "FULL JOIN", f"WHERE COALESCE({present} IS NOT NULL, FALSE)"

    def double(self, sql: str) -> str:
        return f"CAST({sql} AS float8)"

    def rounded(self, sql: str) -> str:
        return self.double(f"to_char({sql}, '9.99999999999EEEE')")

    def as_number(self, sql: str) -> str:
        # Every branch must be valid for every type, and only the cast to text always is.
        return (
            f"CASE {sql}::text WHEN 'true' THEN 1 WHEN 'false' THEN 0 WHEN 'NaN' THEN NULL "
            f"ELSE CASE WHEN pg_typeof({sql}) = 'real'::regtype THEN {sql}::text::real::float8 "
            f"WHEN pg_typeof({sql}) IN ('interval'::regtype, 'time'::regtype) "
            f"THEN date_part('epoch', {sql}::text::interval) ELSE {sql}::text::float8 END END"
        )

    def as_label(self, sql: str) -> str:
        # The outer CASE keeps the planner from folding casts of a constant text.
        digits = f"({self.as_number(sql)} + 0)::text"
        return (
            f"(CASE WHEN {sql}::text !~ '^(true|false|NaN|[-0-9.e+]*[0-9])$' THEN {sql}::text "
            f"WHEN pg_typeof({sql}) <> ALL ('{{bool,real,float8,numeric}}'::regtype[]) "
            f"THEN {sql}::text WHEN {digits} LIKE '%e+%' THEN {digits}::numeric::text "
            f'ELSE {digits} END COLLATE "C")'
        )

    def as_seconds(self, sql: str) -> str:
        return (
            f"floor(CASE WHEN {sql}::text LIKE '%infinity' THEN NULL "
            f"WHEN pg_typeof({sql}) = 'timestamptz'::regtype OR {sql}::text ~ "
            f"'{_ZONED}' THEN date_part('epoch', {sql}::text::timestamptz) "
            f"ELSE date_part('epoch', {sql}::text::timestamp) END)"
        )

    def _time_part(self, seconds: str, part: str) -> str:
        return _extract(f"to_timestamp({seconds}) AT TIME ZONE 'UTC'", part)

    def _magnitude(self, value: float) -> str:
        return "'Infinity'::float8" if value == math.inf else f"{value!r}::float8"

    def _text(self, value: str) -> str:
        if "\0" in value:
            raise StreamselError(f"postgres cannot hold the text {value!r}: it has a NUL.")
        # The E form means the same whatever standard_conforming_strings is set to.
        quoted = super()._text(value)
        return "E" + quoted.replace("\\", "\\\\") if "\\" in value else quoted


#: Matches the text of a time that ends in an offset from UTC.
_ZONED = ":[0-9.]+ ?(Z|[+-][0-9:]+)$"

_DIALECTS = {dialect.name: dialect for dialect in (DuckDB(), SQLite(), Postgres())}


def dialect_named(name: str) -> Dialect:
    spelt = str(name).lower()
    found = _DIALECTS.get({"postgresql": "postgres", "sqlite3": "sqlite"}.get(spelt, spelt))
    if found is None:
        raise unknown("SQL dialect", name, _DIALECTS)
    return found


def _extract(moment: str, part: str) -> str:
    if part == "weekday":
        return f"date_part('isodow', {moment}) - 1"
    return f"date_part('{'doy' if part == 'yearday' else part}', {moment})"
