"""A user's SELECT with its parameters, in a form that can be nested, bound, or written out."""

import datetime as dt
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from streamsel.connectors.database.credentials import holds_password
from streamsel.data.dialect import Dialect
from streamsel.data.storage import Json
from streamsel.errors import StreamselError

Parameters = Sequence[Any] | Mapping[str, Any]
TableName = str | Sequence[str]

# Only quoting, comments and placeholders matter here; the database parses the rest.
_TOKEN = r"""
    (?P<comment>--[^\n]*|/\*.*?\*/)
  | (?P<text>{quoted}|'(?:[^']|'')*')
  | (?P<name>"(?:[^"]|"")*")
  | (?P<next>\?(?!\d))
  | (?<![\w$])[$?](?P<number>\d+)
  | (?<![\w$:])[:$](?P<word>[^\W\d]\w*)
  | (?P<end>;)
"""
_BACKTICKS = r"`(?:[^`]|``)*`"
_BRACKETS = r"\[[^\]]*\]"
_BACKSLASHED = rf"""{_BACKTICKS}|'(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.|"")*\""""
_QUOTED = {
    "sqlite": f"{_BACKTICKS}|{_BRACKETS}",
    "sqlserver": _BRACKETS,
    "mysql": rf"{_BACKSLASHED}|\#[^\n]*",
    **dict.fromkeys(["spark", "bigquery", "snowflake"], _BACKSLASHED),
}
_POSTGRES_QUOTED = r"(?<!\w)[eE]'(?:[^'\\]|\\.|'')*'|(?<!\w)(?P<tag>\$[^\W\d]*\$).*?(?P=tag)"
_READS = re.compile(r"[\s(]*(select|with|values|from|table|pivot|unpivot)\b", re.IGNORECASE)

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

    def relation(self, dialect: Dialect) -> str:
        """What follows FROM. Pass the finished statement through `bound` or `written_out`."""
        if self.text is None:
            rows = ".".join(map(dialect.identifier, self.table))
        else:
            rows = dialect.verbatim(self._marked(self.text, dialect))
        if not self.distinct:
            return rows
        return f"(SELECT DISTINCT {listed(self.distinct, dialect)} FROM {rows} AS q)"

    def as_given(self) -> tuple[str, Any]:
        """The statement and parameters, for a database whose dialect is not known."""
        if self.text is None:
            if not all(re.fullmatch(r"[\w.]+", part) for part in self.table):
                raise StreamselError(f"Give a query: {self.title} needs this database's quotes.")
            return f"SELECT * FROM {'.'.join(self.table)}", None
        if not _READS.match(re.sub(r"--[^\n]*|/\*.*?\*/", " ", self.text, flags=re.DOTALL)):
            raise self._not_one_select()
        if isinstance(self.parameters, dict):
            return self.text, {name: decode(v) for name, v in self.parameters.items()}
        return self.text, self.parameters and [decode(v) for v in self.parameters]

    def to_json(self) -> Json:
        saved = {
            "text": self.text,
            "table": list(self.table),
            "parameters": self.parameters,
            "distinct": list(self.distinct),
        }
        return {name: value for name, value in saved.items() if value}

    @classmethod
    def from_json(cls, saved: Json) -> "Query":
        table, distinct = (tuple(saved.get(name, ())) for name in ("table", "distinct"))
        return cls(saved.get("text"), table, saved.get("parameters"), distinct)

    def _marked(self, text: str, dialect: Dialect) -> str:
        """The text without comments, and with each placeholder replaced by its marked value."""
        sqlite = dialect.name == "sqlite"
        pattern = _TOKEN.format(quoted=_QUOTED.get(dialect.name, _POSTGRES_QUOTED))
        tokens = re.compile(pattern, re.VERBOSE | re.DOTALL)
        named = isinstance(self.parameters, dict)
        values = self.parameters if named else dict(enumerate(self.parameters or (), 1))
        # Beside $1, or without parameters, a ? is one of PostgreSQL's operators.
        counting = values and not named and not any(t["number"] for t in tokens.finditer(text))
        used: set[int | str] = set()

        def rewrite(token: re.Match[str]) -> str:
            if token["comment"] or token["end"]:
                return " " if token["comment"] else "\0;\0"
            if token["name"] and sqlite and token[0] != '""':
                return dialect.identifier(token[0][1:-1].replace('""', '"'))
            place: int | str
            if token["next"] and counting:
                place = len(used) + 1
            elif token["number"]:
                place = int(token["number"])
            elif token["word"] in values:
                place = token["word"]
            else:
                return token[0]
            if place not in values:
                raise StreamselError(f"No value was given for parameter {place} of {self.title}.")
            used.add(place)
            return f"\0{json.dumps(values[place])}\0"

        marked = re.sub(r"(\s*\0;\0)+\s*\Z", "", tokens.sub(rewrite, text)).strip()
        if "\0;\0" in marked or not _READS.match(marked):
            raise self._not_one_select()
        if spare := [place for place in values if place not in used]:
            raise StreamselError(
                f"Parameter {spare[0]!r} is not used in {self.title}. "
                "Write ? for each value of a list, or :name for each value of a dict."
            )
        return _comparing_times(marked) if sqlite else marked

    def _not_one_select(self) -> StreamselError:
        return StreamselError(
            f"Only a single SELECT can be read, and {self.title} is not one. "
            "To read a whole table, give its name as table= (--table)."
        )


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
    if (
        not isinstance(table, list | tuple)
        or not table
        or not all(isinstance(p, str) for p in table)
    ):
        raise StreamselError(f"{table!r} is not a table's name, or a tuple of schema and name.")
    return tuple(table)


def listed(columns: Sequence[str], dialect: Dialect) -> str:
    return ", ".join(map(dialect.identifier, columns))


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
    if dialect.name == "mysql":  # It has no cast to a timestamp, and its driver ignores a zone.
        plain = value.replace(tzinfo=None) if isinstance(value, dt.datetime) else value
        return f"{kind.removesuffix('TZ')} {dialect.literal(str(plain))}"
    if dialect.name == "spark":
        kind = {"TIMESTAMP": "TIMESTAMP_NTZ", "TIMESTAMPTZ": "TIMESTAMP"}.get(kind, kind)
    return text if dialect.name == "sqlite" else f"CAST({text} AS {kind})"
