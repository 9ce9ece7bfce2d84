"""A database's own types of columns, and the SQL that is possible where a type is known.

The dialects' views suit a column of any type, which on PostgreSQL means going through its text.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streamsel.connectors.values.parser import ColumnParser
from streamsel.data.dialect import Dialect, View
from streamsel.data.schema import ColumnSpec, Kind

DAY = 86_400
#: By column, a key of `_TYPES`, or "" for any other type.
Types = Mapping[str, str]

#: Their names in PostgreSQL and DuckDB, and their codes in MySQL's protocol.
_TYPES = {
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
_TIMES = ("date", "timestamp", "zoned")
_FINITE = "CASE WHEN isfinite({0}) THEN {1} END"
_READ_ALIKE = {
    **dict.fromkeys(_TIMES, _FINITE.format("{0}", "{0}")),
    **dict.fromkeys(("uuid", "other text"), "{0}::text"),
    "interval": "date_part('epoch', {0})",
}
#: Casts without which drivers disagree with each other, or with the dialect's views.
_READ = {
    "postgres": {**_READ_ALIKE, "money": "{0}::numeric", "single": "{0}::float8"},
    "duckdb": _READ_ALIKE,
    "mysql": {
        **dict.fromkeys(_TIMES, "CASE WHEN month({0}) AND dayofmonth({0}) THEN {0} END"),
        "single": "CAST({0} AS DOUBLE)",
        "interval": "time_to_sec({0})",
        "bit": "CAST({0} AS UNSIGNED)",
    },
}
_NUMERAL = "^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$"


def type_named(given: str) -> str:
    """From the name or code that a database gives."""
    return next((name for name, known in _TYPES.items() if re.fullmatch(known, given.lower())), "")


def readable(sql: str, stored: str | None, dialect: Dialect) -> str:
    """A value as every driver reads it alike."""
    return _READ.get(dialect.name, {}).get(stored or "", "{0}").format(sql)


def is_castable(spec: ColumnSpec) -> bool:
    """Whether a database reads the column's text as it was read here."""
    notation = ColumnParser.of(spec)
    ornate = notation.decimal == "," or notation.grouped or notation.unit or notation.nil
    return not ornate and notation.order in (None, "ymd")


def viewed(view: View, sql: str, stored: str | None, dialect: Dialect) -> str:
    """The dialect's view of a value whose type is `stored`."""
    if dialect.name not in ("postgres", "duckdb"):
        return dialect.view(view, sql)
    if stored == "interval" and view != "raw":
        return viewed(view, readable(sql, stored, dialect), "double", dialect)
    if view == "number" and stored in ("integer", "double", "single"):
        number = dialect.double(sql)
        return number if stored == "integer" else f"NULLIF({number}, 'NaN')"
    if view == "number" and stored == "text":
        return f"CASE WHEN {sql} ~ '{_NUMERAL}' THEN {dialect.double(sql)} END"
    if view == "label" and stored in ("integer", "text"):
        return dialect.as_key(sql)
    if view in ("seconds", "instant") and stored in _TIMES:
        seconds = _FINITE.format(sql, f"date_part('epoch', {sql})")
        return f"floor({seconds})" if view == "seconds" and stored != "date" else f"({seconds})"
    return dialect.view(view, sql)


def indexed_time(seconds: str, stored: str | None, dialect: Dialect) -> str | None:
    """A bound in the type of a column of times, if the database can then use its index."""
    if dialect.name != "postgres":
        return None
    if stored in _TIMES:
        return f"to_timestamp({seconds})" + " AT TIME ZONE 'UTC'" * (stored != "zoned")
    return f"CAST(ceil({seconds}) AS bigint)" if stored == "integer" else None


@dataclass(frozen=True)
class Row:
    """SQL for the columns of a table that goes by `alias`."""

    alias: str
    dialect: Dialect
    types: Types

    def view(self, view: View, name: str) -> str:
        sql = f"{self.alias}.{self.dialect.identifier(name)}"
        return viewed(view, sql, self.types.get(name), self.dialect)

    def readable(self, name: str) -> str:
        return readable(self.view("raw", name), self.types.get(name), self.dialect)

    def matched(
        self, ours: Sequence[str], other: "Row", theirs: Sequence[str], kinds: Sequence[Kind | None]
    ) -> tuple[list[str], list[str]]:
        """Its columns, and those of another row that match them, as they are compared."""
        columns = list(zip(ours, theirs, kinds, strict=True))
        return (
            [self.key(a, kind, other.types.get(b)) for a, b, kind in columns],
            [other.key(b, kind, self.types.get(a)) for a, b, kind in columns],
        )

    def key(self, name: str, kind: Kind | None, beside: str | None = None) -> str:
        """The column as it is compared with one of the type `beside`.

        Equal times may differ in type or spelling, and a database may take "a" and "A" as equal.
        """
        if kind == "time":
            return self.view("seconds", name)
        exact = kind != "category" or self.types.get(name) == beside == "uuid"
        return self.view("raw", name) if exact else self.dialect.as_key(self.view("raw", name))
