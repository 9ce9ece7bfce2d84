"""A user's SELECT with its parameters, in a form that can be nested, bound, or written out."""

import datetime as dt
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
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

_BACKTICKS, _BRACKETS = r"`(?:[^`]|``)*`", r"\[[^\]]*\]"
_PLACEHOLDER = re.compile(r"\?(?!\d)|(?<![\w$:])(?:[$?](?P<number>\d+)|[:$](?P<word>[^\W\d]\w*))")
_READS = ("SELECT", "WITH", "VALUES", "FROM", "TABLE", "PIVOT", "UNPIVOT")

# A marked parameter that is a time, and a column or a call that stands by itself beside one.
_TIME = r'\0{"(?:timestamp|date)":\s"[^"]*"}\0'
_OPERAND = rf"(?:\w+\s*\((?:[^()]|\([^()]*\))*\)|(?:{_BACKTICKS}|{_BRACKETS}|[\w.])+)"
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
        if isinstance(parameters, Mapping):
            return cls(text, parameters={name: encode(v) for name, v in parameters.items()})
        if parameters is not None and not isinstance(parameters, list | tuple):
            raise StreamselError("Give parameters as a list, or as a dict for named ones.")
        return cls(text, parameters=[encode(v) for v in parameters] if parameters else None)

    @property
    def title(self) -> str:
        """What messages call it."""
        if self.text is None:
            return f"the table {'.'.join(self.table)!r}"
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
        named = isinstance(self.parameters, dict)
        return self.parameters if named else dict(enumerate(self.parameters or (), 1))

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
        if self.text is None:
            if not all(re.fullmatch(r"[\w.]+", part) for part in self.table):
                raise StreamselError(f"Give a query: {self.title} needs this database's quotes.")
            return f"SELECT * FROM {'.'.join(self.table)}", None
        self._tokens("")
        if isinstance(self.parameters, dict):
            return self.text, {name: decode(v) for name, v in self.parameters.items()}
        return self.text, self.parameters and [decode(v) for v in self.parameters]

    @classmethod
    def from_json(cls, saved: Json) -> "Query":
        table, distinct = (tuple(saved.get(name, ())) for name in ("table", "distinct"))
        return cls(saved.get("text"), table, saved.get("parameters"), distinct)

    def _tokens(self, dialect: str) -> list[Any]:
        """Those of its one SELECT, without comments or a closing semicolon."""
        tokens = _tokenised(self.text or "", dialect)
        if tokens is None:
            raise StreamselError(f"A quote or a comment is not closed in {self.title}.")
        kinds = [token.token_type.name for token in tokens]
        while kinds[-1:] == ["SEMICOLON"]:
            kinds.pop()
        if "SEMICOLON" in kinds or next((k for k in kinds if k != "L_PAREN"), "") not in _READS:
            raise StreamselError(
                f"Only a single SELECT can be read, and {self.title} is not one. "
                "To read a whole table, give its name as table= (--table)."
            )
        return tokens[: len(kinds)]

    def _clauses(self, dialect: str) -> list[str]:
        """The kinds of the tokens that stand outside all brackets."""
        kinds = [token.token_type.name for token in self._tokens(dialect)]
        depths = accumulate((kind == "L_PAREN") - (kind == "R_PAREN") for kind in kinds)
        return [kind for kind, depth in zip(kinds, depths, strict=True) if not depth]

    def _marked(self, dialect: Dialect) -> str:
        """The text with each placeholder replaced by its marked value."""
        text, tokens = self.text or "", self._tokens(dialect.name)
        named, values = isinstance(self.parameters, dict), self.values
        starts = [token.start for token in tokens if not token.token_type.name.endswith("STRING")]
        marks = {at: found for at in starts if (found := _PLACEHOLDER.match(text, at))}
        # Beside $1, or without parameters, a ? is one of PostgreSQL's operators.
        counting = values and not named and not any(mark["number"] for mark in marks.values())
        pieces, used, done = [], set[int | str](), tokens[0].start
        for token in (token for token in tokens if token.start >= done):
            gap, piece = text[done : token.start], text[token.start : token.end + 1]
            done = token.end + 1
            place: int | str | None = None
            if mark := marks.get(token.start):
                place = len(used) + 1 if mark[0] == "?" and counting else None
                place = int(mark["number"]) if mark["number"] else place
                place = mark["word"] if mark["word"] in values else place
            if mark and place is not None:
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
        return _comparing_times(marked) if dialect.name == "sqlite" and used else marked


@lru_cache(maxsize=16)
def _tokenised(text: str, dialect: str) -> list[Any] | None:
    import sqlglot

    with suppress(sqlglot.TokenError):
        return sqlglot.tokenize(text, "tsql" if dialect == "sqlserver" else dialect)
    return None


def _mark(saved: Any, dialect: Dialect) -> str:
    value = decode(saved)
    if dialect.name == "mysql" and isinstance(value, dt.datetime) and value.tzinfo:
        utc = encode(value.astimezone(dt.UTC).replace(tzinfo=None))  # Its drivers drop a zone.
        return f"CONVERT_TZ({_mark(utc, dialect)}, '+00:00', @@session.time_zone)"
    return f"\0{json.dumps(saved)}\0"


def _comparing_times(marked: str) -> str:
    """SQLite compares times as text, in which "T09:00" follows " 12:00". This compares moments."""

    def rewrite(found: re.Match[str]) -> str:
        times = re.sub(_TIME, r"julianday(\g<0>)", found["times"] or found["time"])
        other = f"julianday({found['left'] or found['right']})"
        return found["before"] + (other + times if found["left"] else times + other)

    return _COMPARISON.sub(rewrite, marked)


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
        return {name: to_json(one) for name, one in saved.items() if one}
    if isinstance(value, Mapping):
        return {name: to_json(one) for name, one in value.items()}
    return list(map(to_json, value)) if isinstance(value, list | tuple) else value


def encode(value: Any) -> Any:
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


def decode(saved: Any) -> Any:
    if not isinstance(saved, dict):
        return saved
    ((kind, text),) = saved.items()
    return _DECODERS[kind](text)


def bound(statement: str, dialect: Dialect, placeholder: str) -> tuple[str, list[Any]]:
    """The statement for a driver, whose `placeholder` may hold a {} for the number."""
    pieces = statement.split("\0")
    values = [decode(json.loads(piece)) for piece in pieces[1::2]]
    if values and placeholder == "%s":
        pieces[::2] = [piece.replace("%", "%%") for piece in pieces[::2]]
    pieces[1::2] = [placeholder.format(number) for number in range(1, len(values) + 1)]
    if dialect.name == "sqlite":
        values = [str(v) if isinstance(v, dt.date) else v for v in values]
        values = [float(v) if isinstance(v, Decimal) else v for v in values]
    return "".join(pieces), values


def written_out(statement: str, dialect: Dialect) -> str:
    """The statement with its parameters as literals."""
    pieces = dialect.finished(statement).split("\0")
    literals = [_literal(decode(json.loads(piece)), dialect) for piece in pieces[1::2]]
    pieces[1::2] = map(dialect.finished, literals)
    return "".join(pieces)


def _literal(value: Any, dialect: Dialect) -> str:
    if value is None or isinstance(value, bool):
        return "NULL" if value is None else str(value).upper()
    if isinstance(value, int | Decimal):
        return f"({value})" if value < 0 else str(value)
    if not isinstance(value, dt.date):
        return dialect.literal(value)
    kind = "DATE"
    if isinstance(value, dt.datetime):
        kind = "TIMESTAMPTZ" if value.tzinfo else "TIMESTAMP"
    text = dialect.literal(str(value))
    if dialect.name == "mysql":  # It has no cast to a timestamp.
        return f"{kind} {text}"
    if dialect.name == "spark":
        kind = {"TIMESTAMP": "TIMESTAMP_NTZ", "TIMESTAMPTZ": "TIMESTAMP"}.get(kind, kind)
    return text if dialect.name == "sqlite" else f"CAST({text} AS {kind})"
