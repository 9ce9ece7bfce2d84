"""What is asked of a table before any feature is: its quantities, labels, times and sizes."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.database.query import Query
from streamsel.connectors.database.routes import DAY
from streamsel.connectors.database.rows import typed
from streamsel.connectors.database.session import Session
from streamsel.connectors.database.statement import Row, aliases, numbered
from streamsel.connectors.rows import row_batches
from streamsel.connectors.tables.source import TableSource
from streamsel.connectors.values.parser import ColumnParser
from streamsel.data.schema import ColumnSpec, Kind, Schema, kind_of
from streamsel.errors import StreamselError, unknown

_SAMPLE_ROWS = 1000
_IDENTIFIER = re.compile(r"(^|[\W_])(?i:id|uuid|key)$|[a-z0-9]I[dD]$")
_TIME_WORD = re.compile("year|month|week|day|date|time|timestamp|season|period|at", re.IGNORECASE)
#: Such a column repeats its table's time, so training never sees its later values.
_CALENDAR = re.compile(r"(year|week|date)_?(no|number)?", re.IGNORECASE)
#: A column is a filter by this many of its levels, if they hold this share of its rows.
_MOST_LEVELS, _LEVELS_COVER = 24, 0.5
#: A level with a smaller share of the rows is seldom in a window; a larger one filters little.
_RAREST, _COMMONEST = 0.002, 0.9
#: Whole numbers with up to this many values may be codes, so they are filters too.
_MOST_CODES = 8


def names_a_time(column: str) -> bool:
    return any(map(_TIME_WORD.fullmatch, re.findall("[A-Z]?[a-z]+|[A-Z]+", column)))


def is_castable(spec: ColumnSpec) -> bool:
    """Whether a database reads the column's text as it was read here."""
    notation = ColumnParser.of(spec)
    ornate = notation.decimal == "," or notation.grouped or notation.unit or notation.nil
    return not ornate and notation.order in (None, "ymd")


class Overlap(NamedTuple):
    """The distinct keys in both of two tables and in each, and how many of theirs a row matches."""

    shared: float
    ours: float
    theirs: float
    fan_out: float


def spelling(name: str, known: Iterable[str]) -> str | None:
    """The name as it is spelt among those known. Case counts only where it tells two apart."""
    alike = [other for other in known if other.casefold() == name.casefold()]
    return name if name in alike else alike[0] if len(alike) == 1 else None


class Table:
    """A query, whose columns are judged by its first rows."""

    def __init__(self, query: Query, session: Session, name: str = "") -> None:
        self.query, self._session, self.name = query, session, name
        #: Its declared primary key.
        self.primary: tuple[str, ...] = ()
        #: The column that says when a row became known, and whether some of it is only dates.
        self.time: str | None = None
        self.dates = False
        #: Columns that are left out, and those that are part of a key.
        self.ignored, self.linking = set[str](), set[str]()
        #: SQL for `time` as a number, and a WHERE clause for the rows before the last cut-off.
        self._clock = self._in_time = ""
        self._levels: dict[str, dict[str, float]] = {}

    def __lt__(self, other: "Table") -> bool:
        return self.name < other.name

    @cached_property
    def names(self) -> Sequence[str]:
        return list(self._session.types(self.query))

    @cached_property
    def sample(self) -> TableSource:
        """Nothing in it is refused."""
        return typed(self._session.select(self.query, limit=_SAMPLE_ROWS), Schema())

    @property
    def row(self) -> Row:
        return Row("q", self._session.dialect, self._session.types(self.query))

    @property
    def relation(self) -> str:
        return f"{self.query.relation(self._session.dialect)} AS q"

    def cells(self, name: str) -> Any:
        return next(row_batches(self.sample, [name], _SAMPLE_ROWS))[0]

    def kind(self, name: str) -> Kind | None:
        """Numbers that are written so that the database cannot read them are labels."""
        kind = kind_of(self.sample.type_of(name))
        if kind == "number" and self.key_kind(name) == "category":
            (spec,) = self.sample.schema([name]).columns
            return kind if is_castable(spec) and spec.parse["form"] == "number" else "category"
        return kind

    def key_kind(self, name: str) -> Kind:
        """Text is compared as text, unless it holds times. Bytes are as numbers."""
        is_time = kind_of(self.sample.type_of(name)) == "time"
        return "time" if is_time else kind_of(self.sample.unconverted.type_of(name)) or "number"

    def column(self, name: str) -> str:
        if (found := spelling(name, self.names)) is None:
            raise unknown(f"column in the table {self.name!r} named", name, self.names)
        return found

    def is_identifier(self, name: str) -> bool:
        return name in self.linking or name in self.primary or bool(_IDENTIFIER.search(name))

    def is_serial(self, name: str) -> bool:
        """Whether it holds numbers that only identify something."""
        return self.kind(name) == "number" and self.is_identifier(name)

    @cached_property
    def usable(self) -> list[str]:
        return [name for name in self.names if name not in self.ignored and self.kind(name)]

    @cached_property
    def clocks(self) -> list[str]:
        """The columns that might say when a row became known."""
        return [name for name in self.usable if self.kind(name) == "time" or names_a_time(name)]

    @cached_property
    def values(self) -> list[str]:
        """The columns that hold quantities."""
        numbers = (name for name in self.usable if self.kind(name) == "number")
        return [
            name for name in numbers if not self._is_time(name) and not self.is_identifier(name)
        ]

    @cached_property
    def labels(self) -> list[str]:
        """The columns whose values name something."""
        others = (name for name in self.usable if name != self.time and self.kind(name) != "time")
        return [name for name in others if name not in self.values or self._holds_codes(name)]

    def levels(self, name: str) -> dict[str, float]:
        """The labels by which it is worth filtering, each with its share of the rows."""
        if self._is_time(name):
            return {}
        if name not in self._levels:
            shares = self.commonest(name, _MOST_LEVELS)
            most = _MOST_CODES if name in self.values else _MOST_LEVELS
            covers = 1 < len(shares) <= most and sum(shares.values()) >= _LEVELS_COVER
            common = {level: s for level, s in shares.items() if _RAREST <= s <= _COMMONEST}
            self._levels[name] = common if covers else {}
        return self._levels[name]

    @cached_property
    def n_rows(self) -> int:
        return int(self._totals(["count(*)"], self.relation)[0])

    @cached_property
    def span(self) -> float:
        """The time from its first row to the last that any cut-off follows."""
        rows = f"{self.relation} {self._in_time}"
        return self._totals([f"max({self._clock}) - min({self._clock})"], rows)[0]

    def is_unique(self, columns: Sequence[str]) -> bool:
        key = [self.row.view("raw", name) for name in columns]
        filled = " AND ".join(f"{column} IS NOT NULL" for column in key)
        groups = f"FROM {self.relation} WHERE {filled} GROUP BY {', '.join(key)}"
        return not self._records(f"SELECT 1 AS one {groups} HAVING count(*) > 1 LIMIT 1")

    def overlap(self, ours: Sequence[str], other: "Table", theirs: Sequence[str]) -> Overlap:
        dialect, key = self._session.dialect, ", ".join(aliases(len(ours)))
        kinds, sides = list(map(self.key_kind, ours)), []
        for side, (table, names) in enumerate([(self, ours), (other, theirs)]):
            cells = ", ".join(numbered("k", list(map(table.row.key, names, kinds))))
            sides.append(f"SELECT {cells}, {side} AS side FROM {table.relation}")
        counts = (
            f"SELECT {dialect.double('sum(1 - side)')} AS a, sum(side) AS b "
            f"FROM ({' UNION ALL '.join(sides)}) AS u WHERE k1 IS NOT NULL GROUP BY {key}"
        )
        sums = [*(f"sum(sign({n}))" for n in ("a * b", "a", "b")), "sum(a * b) / NULLIF(sum(a), 0)"]
        return Overlap(*self._totals(sums, f"({counts}) AS counts"))

    def commonest(self, name: str, most: int) -> dict[str, float]:
        """A column's commonest labels, each with its share."""
        label = self.row.view("label", name)
        labels = f"SELECT {label} AS level FROM {self.relation} {self._in_time}"
        share = f"{self._session.dialect.double('count(*)')} / sum(count(*)) OVER ()"
        return dict(
            self._records(
                f"SELECT level, {share} AS n FROM ({labels}) AS labels WHERE level IS NOT NULL "
                f"GROUP BY level ORDER BY count(*) DESC, level LIMIT {most}"
            )
        )

    def set_clock(self, in_seconds: bool, last: float) -> None:
        """Read its `time`, if it has one, beside cut-offs of which the latest is `last`."""
        if self.time:
            self.check_clock(self.time, in_seconds)
            self.dates = in_seconds and self.holds_dates(self.time)
            self._clock = self.row.view("seconds" if in_seconds else "number", self.time)
            self._in_time = f"WHERE {self._clock} < {self.row.dialect.literal(last)}"

    def check_clock(self, name: str, in_seconds: bool) -> None:
        """SQLite would take a number for a time, and not complain."""
        cells, (spec,) = self.cells(name), self.sample.schema([name]).columns
        if cells.null_count < len(cells) and (spec.kind != "number") != in_seconds:
            raise StreamselError(
                f"{name!r} of {self.query.title} and the cut-off must both be times, or both "
                "numbers."
            )
        if not is_castable(spec):
            raise self._unreadable(self.sample.as_written(name).drop_null()[0], name)

    def holds_dates(self, name: str) -> bool:
        """Whether some of a column's times are only dates, which are short or fall on midnight."""
        row, stored = self.row, self.row.types[name] or "text"
        if stored == "date":
            return True
        text = row.view("label", name) if stored == "text" else "''"
        cells = f"SELECT {row.view('seconds', name)} AS t, {text} AS written FROM {self.relation}"
        # Text that was not read comes first, then the shortest, then the commonest time of day.
        found = self._records(
            f"SELECT t - floor(t / {DAY}) * {DAY} AS clock, count(*) AS n, max(written) AS example,"
            f" min(length(written)) AS shortest FROM ({cells} {row.dialect.fence}) AS times"
            " WHERE t IS NOT NULL OR written LIKE '%1%' OR written LIKE '%2%'"
            " GROUP BY 1 ORDER BY count(t) > 0, 4, 2 DESC LIMIT 2"
        )
        (clock, count, example, shortest), *others = found or [(1, 0, "", 0)]
        if clock is None:
            raise self._unreadable(example, name)
        unusual = all(count > 2 * other[1] for other in others)
        return not clock and (unusual or shortest == len("2024-01-31"))

    def _is_time(self, name: str) -> bool:
        return name == self.time or bool(self.time and _CALENDAR.fullmatch(name))

    def _holds_codes(self, name: str) -> bool:
        column = self.cells(name)
        whole = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
        return bool(whole and len(pc.unique(column.drop_null())) <= _MOST_CODES)

    def _totals(self, totals: Sequence[str], rows: str) -> list[float]:
        (found,) = self._records(f"SELECT {', '.join(numbered('v', totals))} FROM {rows}")
        return [float(value or 0) for value in found]

    def _records(self, statement: str) -> list[tuple[Any, ...]]:
        return self._session.records(statement, self.query.title)

    def _unreadable(self, cell: object, name: str) -> StreamselError:
        return StreamselError(
            f"The database cannot read {cell} in {name!r} of {self.query.title} as a time. "
            "Store it as 2024-01-31 or 2024-01-31 09:30:00."
        )
