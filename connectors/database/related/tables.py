"""A table among its links: which columns are quantities, labels or times, and its sizes."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.keys import aliases
from streamsel.connectors.database.part import numbered
from streamsel.connectors.database.query import Query
from streamsel.connectors.database.related.catalogue import spelling
from streamsel.connectors.database.table import Table
from streamsel.errors import unknown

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


class Overlap(NamedTuple):
    """The distinct keys in both of two tables and in each, and how many of theirs a row matches."""

    shared: float
    ours: float
    theirs: float
    fan_out: float


class LinkedTable(Table):
    """A table, or the first query. `time` says when each row became known, if not always."""

    def __init__(self, name: str, query: Query, session: Session) -> None:
        super().__init__(query, session)
        self.name = name
        self.time: str | None = None
        #: Whether some of its times are only dates.
        self.dates = False
        self.ignored: set[str] = set()
        #: Columns that are part of a key.
        self.linking: set[str] = set()
        #: SQL for `time` as a number, and a WHERE clause for the rows before the last cut-off.
        self.clock = self.in_time = ""
        self._levels: dict[str, dict[str, float]] = {}

    def column(self, name: str) -> str:
        if (found := spelling(name, self.names)) is None:
            raise unknown(f"column in the table {self.name!r} named", name, self.names)
        return found

    def is_identifier(self, name: str) -> bool:
        return name in self.linking or bool(_IDENTIFIER.search(name))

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
            shares = self.commonest(name, _MOST_LEVELS, self.in_time)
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
        rows = f"{self.relation} {self.in_time}"
        return self._totals([f"max({self.clock}) - min({self.clock})"], rows)[0]

    def is_unique(self, columns: Sequence[str]) -> bool:
        key = [self.row.view("raw", name) for name in columns]
        filled = " AND ".join(f"{column} IS NOT NULL" for column in key)
        groups = f"FROM {self.relation} WHERE {filled} GROUP BY {', '.join(key)}"
        return not self._records(f"SELECT 1 AS one {groups} HAVING count(*) > 1 LIMIT 1")

    def overlap(self, ours: Sequence[str], other: "LinkedTable", theirs: Sequence[str]) -> Overlap:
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

    def _is_time(self, name: str) -> bool:
        return name == self.time or bool(self.time and _CALENDAR.fullmatch(name))

    def _holds_codes(self, name: str) -> bool:
        column = self.cells(name)
        whole = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
        return bool(whole and len(pc.unique(column.drop_null())) <= _MOST_CODES)

    def _totals(self, totals: Sequence[str], rows: str) -> list[float]:
        (found,) = self._records(f"SELECT {', '.join(numbered('v', totals))} FROM {rows}")
        return [float(value or 0) for value in found]
