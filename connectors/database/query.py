"""A user's SELECT with its parameters, in a form that can be nested, bound, or written out.

While a statement is put together, each parameter stands in it as its JSON between two NULs.
"""

import datetime as dt
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import accumulate
from typing import Any

from streamsel.connectors.database.credentials import holds_password
from streamsel.data.dialect import Dialect
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, warn

Parameters = Sequence[Any] | Mapping[str, Any]
TableName = str | Sequence[str]

_PLACEHOLDER = re.compile(r"\?(?!\d)|(?<![\w$:])(?:[$?](?P<number>\d+)|[:$](?P<word>[^\W\d]\w*))")
_READS = ("SELECT", "WITH", "VALUES", "FROM", "TABLE", "PIVOT", "UNPIVOT")

# A parameter that is a time, and a column or a call that stands by itself beside one.
_TIME = r'\0{"(?:timestamp|date)":\s"[^"]*"}\0'
_OPERAND = r"(?:\w+\s*\((?:[^()]|\([^()]*\))*\)|(?:`(?:[^`]|``)*`|\[[^\]]*\]|[\w.])+)"
_SIGN = r"\s*(?:[<>]=?|==?|<>|!=)\s*"
_COMPARISON = re.compile(
    rf"""(?P<before>(?:\b(?:where|and|or|not|on|when|then|else|having|select)\b|[(,])\s*)
    (?: (?P<left>{_OPERAND}) (?P<times>{_SIGN}{_TIME}
          | \s+(?:not\s+)?(?:between\s*{_TIME}\s*and\s*{_TIME}|in\s*\((?:\s*{_TIME}\s*,?)+\)))
      | (?P<time>{_TIME}{_SIGN}) (?P<right>{_OPERAND})
    ) (?=\s*(?:\Z|[),])|\s+\w)""",
    re.IGNORECASE | re.VERBOSE,
)

_DECODERS: dict[str, Callable[[str], Any]] = {
    "timestamp": dt.datetime.fromisoformat,
    "date": dt.date.fromisoformat,
    "decimal": Decimal,
    "double": float,
}


@dataclass(frozen=True)
class Query:
    """A SELECT or a table. With `distinct`, only the distinct values of those columns."""

    text: str | None = None
    table: tuple[str, ...] = ()
    #: In their JSON form: a list, or an object for named parameters.
    parameters: Any = None
    distinct: tuple[str, ...] = ()

    @classmethod
    def given(
        cls, text: str | None, table: TableName | None, parameters: Parameters | None
    ) -> "Query":
        if (text is None) == (table is None):
            raise StreamselError("Give either a query (--query) or a table (--table).")
        if table is not None:
            if parameters:
                raise StreamselError("Parameters belong to a query, and a table was given.")
            return cls(table=table_parts(table))
        if not isinstance(text, str) or "\0" in text:
            raise StreamselError("The query must be text, without NUL characters.")
        if not isinstance(parameters, list | tuple | Mapping | None):
            raise StreamselError("Give parameters as a list, or as a dict for named ones.")
        return cls(text, parameters=_each(_encode, parameters))

    @classmethod
    def from_json(cls, saved: Json) -> "Query":
        table, distinct = (tuple(saved.get(name, ())) for name in ("table", "distinct"))
        return cls(saved.get("text"), table, saved.get("parameters"), distinct)

    @property
    def title(self) -> str:
        """What messages call it."""
        if self.text is None:
            return f"the table {self.name!r}"
        if holds_password(self.text):
            return "the query"
        line = " ".join(self.text.split())
        return f"the query {line if len(line) <= 70 else line[:40] + ' … ' + line[-27:]!r}"

    @property
    def name(self) -> str:
        """What tells it from other queries, whatever its parameters."""
        return self.text or ".".join(self.table)

    @property
    def values(self) -> dict[Any, Any]:
        """The parameters by name, or by position from 1."""
        values = _each(_decode, self.parameters)
        return values if isinstance(values, dict) else dict(enumerate(values or (), 1))

    def is_savable(self) -> bool:
        if secret := holds_password(f"{self.text} {self.parameters}"):
            warn(
                "A query holds a password, so the model does not record its queries. "
                "Give the source again to predict."
            )
        return not secret

    def relation(self, dialect: Dialect) -> str:
        """What follows FROM. Pass the finished statement through `bound` or `written_out`."""
        if self.text is None:
            rows = ".".join(map(dialect.identifier, self.table))
        else:
            clauses = self._clauses(dialect.name)
            # MariaDB drops the order of a subquery that has no limit.
            unsorted = dialect.name == "mysql" and "ORDER_BY" in clauses and "LIMIT" not in clauses
            rows = dialect.verbatim(self._marked(dialect) + f" {dialect.fence}" * unsorted)
        listing = ", ".join(map(dialect.identifier, self.distinct))
        return f"(SELECT DISTINCT {listing} FROM {rows} AS q)" if listing else rows

    def is_ordered(self, dialect: str) -> bool:
        """Whether it has an ORDER BY for its own rows."""
        return bool(self.text) and not self.distinct and "ORDER_BY" in self._clauses(dialect)

    def as_given(self) -> tuple[str, Any]:
        """The statement and parameters, for a database whose dialect is not known."""
        if self.text is not None:
            _tokens(self.text, "", self.title)
            return self.text, _each(_decode, self.parameters)
        if not re.fullmatch(r"[\w.]+", self.name):
            raise StreamselError(f"Give a query: {self.title} needs this database's quotes.")
        return f"SELECT * FROM {self.name}", None

    def _clauses(self, dialect: str) -> list[str]:
        """The kinds of the tokens that stand outside all brackets."""
        kinds = [token.token_type.name for token in _tokens(self.name, dialect, self.title)]
        depths = accumulate((kind == "L_PAREN") - (kind == "R_PAREN") for kind in kinds)
        return [kind for kind, depth in zip(kinds, depths, strict=True) if not depth]

    def _marked(self, dialect: Dialect) -> str:
        """The text with each placeholder replaced by its marked value."""
        text, values, tokens = self.name, self.values, _tokens(self.name, dialect.name, self.title)
        starts = [token.start for token in tokens if not token.token_type.name.endswith("STRING")]
        marks = {at: found for at in starts if (found := _PLACEHOLDER.match(text, at))}
        # Beside $1, or without a list of values, a ? is one of PostgreSQL's operators.
        counting = 1 in values and not any(mark["number"] for mark in marks.values())
        pieces, used, done = [], set[int | str](), tokens[0].start
        for token in (token for token in tokens if token.start >= done):
            gap, piece = text[done : token.start], text[token.start : token.end + 1]
            done, mark = token.end + 1, marks.get(token.start)
            if mark and (mark["number"] or mark["word"] in values or (mark[0] == "?" and counting)):
                place = mark["word"] or int(mark["number"] or len(used) + 1)
                if place not in values:
                    raise StreamselError(
                        f"No value was given for parameter {place} of {self.title}."
                    )
                used.add(place)
                piece, done = _mark(values[place], dialect), mark.end()
            elif dialect.name == "sqlite" and piece[0] == '"' and token.text:
                piece = dialect.identifier(token.text)
            pieces += [" " if dialect.name == "sqlite" and gap.strip() else gap, piece]
        if spare := [place for place in values if place not in used]:
            raise StreamselError(
                f"Parameter {spare[0]!r} is not used in {self.title}. "
                "Write ? for each value of a list, or :name for each value of a dict."
            )
        marked = "".join(pieces)
        return _COMPARISON.sub(_as_moments, marked) if dialect.name == "sqlite" and used else marked


@lru_cache(maxsize=16)
def _tokens(text: str, dialect: str, title: str) -> list[Any]:
    """Those of one SELECT, without comments or a closing semicolon."""
    import sqlglot

    try:
        tokens = sqlglot.tokenize(text, "tsql" if dialect == "sqlserver" else dialect)
    except sqlglot.TokenError:
        raise StreamselError(f"A quote or a comment is not closed in {title}.") from None
    kinds = [token.token_type.name for token in tokens]
    while kinds[-1:] == ["SEMICOLON"]:
        kinds.pop()
    if "SEMICOLON" in kinds or next((k for k in kinds if k != "L_PAREN"), "") not in _READS:
        raise StreamselError(
            f"Only a single SELECT can be read, and {title} is not one. "
            "To read a whole table, give its name as table= (--table)."
        )
    return tokens[: len(kinds)]


def _mark(value: Any, dialect: Dialect) -> str:
    if dialect.name == "mysql" and isinstance(value, dt.datetime) and value.tzinfo:
        utc = value.astimezone(dt.UTC).replace(tzinfo=None)  # Its drivers drop a zone.
        return f"CONVERT_TZ({_mark(utc, dialect)}, '+00:00', @@session.time_zone)"
    return f"\0{json.dumps(_encode(value))}\0"


def _as_moments(comparison: re.Match[str]) -> str:
    """SQLite would compare times as text, in which "T09:00" follows " 12:00"."""
    times = re.sub(_TIME, r"julianday(\g<0>)", comparison["times"] or comparison["time"])
    other = f"julianday({comparison['left'] or comparison['right']})"
    return comparison["before"] + (other + times if comparison["left"] else times + other)


def bound(statement: str, dialect: str, placeholder: str) -> tuple[str, list[Any]]:
    """The statement for a driver, whose `placeholder` may hold a {} for the number."""
    pieces = statement.split("\0")
    values = [_decode(json.loads(piece)) for piece in pieces[1::2]]
    if values and placeholder == "%s":
        pieces[::2] = [piece.replace("%", "%%") for piece in pieces[::2]]
    pieces[1::2] = [placeholder.format(number) for number in range(1, len(values) + 1)]
    if dialect == "sqlite":
        values = [str(v) if isinstance(v, dt.date) else v for v in values]
        values = [float(v) if isinstance(v, Decimal) else v for v in values]
    return "".join(pieces), values


def written_out(statement: str, dialect: Dialect) -> str:
    """The statement with its parameters as literals."""
    pieces = dialect.finished(statement).split("\0")
    constants = [dialect.constant(_decode(json.loads(piece))) for piece in pieces[1::2]]
    pieces[1::2] = map(dialect.finished, constants)
    return "".join(pieces)


def table_parts(table: TableName) -> tuple[str, ...]:
    """A dotted name as schema and name. A name that itself holds a dot comes in a tuple."""
    if isinstance(table, str):
        return tuple(table.split(".")) if re.fullmatch(r"\w+(\.\w+){1,2}", table) else (table,)
    if not (isinstance(table, list | tuple) and {type(part) for part in table} == {str}):
        raise StreamselError(f"{table!r} is not a table's name, or a tuple of schema and name.")
    return tuple(table)


def to_json(value: Any) -> Any:
    """A query, or what holds queries. Fields that are empty or do not `compare` are left out."""
    if is_dataclass(value):
        saved = {field.name: getattr(value, field.name) for field in fields(value) if field.compare}
        value = {name: one for name, one in saved.items() if one}
    return _each(to_json, value) if isinstance(value, Mapping | list | tuple) else value


def _each(function: Callable[[Any], Any], values: Any) -> Any:
    """A mapping, a sequence or None, with the function applied to each value."""
    if isinstance(values, Mapping):
        return {name: function(value) for name, value in values.items()}
    return None if values is None else list(map(function, values))


def _encode(value: Any) -> Any:
    """The JSON form of a parameter."""
    if type(value).__name__ == "datetime64":
        value = value.astype("datetime64[us]")
    value = value.item() if type(value).__module__ == "numpy" and value.ndim == 0 else value
    if isinstance(value, dt.date):
        return {"timestamp" if isinstance(value, dt.datetime) else "date": str(value)}
    if isinstance(value, Decimal) and value.is_finite():
        return {"decimal": str(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"double": repr(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    raise StreamselError(
        f"A parameter cannot be of type {type(value).__name__}. Give a number, a text or a date."
    )


def _decode(saved: Any) -> Any:
    if not isinstance(saved, dict):
        return saved
    ((kind, text),) = saved.items()
    return _DECODERS[kind](text)
