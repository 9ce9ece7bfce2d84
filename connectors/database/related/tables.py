"""What is asked of each table before any feature is: its columns, sizes, times and levels."""

import re
from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.database.aggregate import commonest, sample_of
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.query import Query, listed
from streamsel.connectors.database.related.catalogue import spelling
from streamsel.data.schema import Kind, kind_of
from streamsel.errors import unknown

_IDENTIFIER = re.compile(r"(^|[\W_])(?i:id|uuid|key)$|[a-z0-9]I[dD]$")
#: Such a column repeats its table's time, so training never sees its later values.
_CALENDAR = re.compile(r"(year|week|date)_?(no|number)?", re.IGNORECASE)
#: A column is a filter by this many of its levels, if they hold this share of its rows.
_MOST_LEVELS, _LEVELS_COVER = 24, 0.5
#: A level with a smaller share of the rows is seldom in a window; a larger one filters little.
_RAREST, _COMMONEST = 0.002, 0.9
#: Whole numbers with up to this many values may be codes, so they are filters too.
_MOST_CODES = 8


class LinkedTable:
    """A table, or the first query. `time` says when each row became known, if not always."""

    def __init__(self, name: str, query: Query, session: Session) -> None:
        self.name, self.query, self._session = name, query, session
        self.time: str | None = None
        self.ignored: set[str] = set()
        #: Columns that are part of a key.
        self.linking: set[str] = set()
        #: SQL for `time` as a number, and a WHERE clause for the rows before the last cut-off.
        self.clock = self.in_time = ""
        self._levels: dict[str, list[str]] = {}

    @cached_property
    def names(self) -> Sequence[str]:
        return self._session.names(self.query)

    @cached_property
    def sample(self) -> pa.Table:
        return sample_of(self.query, self.names, self._session)

    def column(self, name: str) -> str:
        if (found := spelling(name, self.names)) is None:
            raise unknown(f"column in the table {self.name!r} named", name, self.names)
        return found

    def kind(self, name: str) -> Kind | None:
        return kind_of(self.sample[name].type)

    def is_identifier(self, name: str) -> bool:
        return name in self.linking or bool(_IDENTIFIER.search(name))

    @cached_property
    def usable(self) -> list[str]:
        return [name for name in self.names if name not in self.ignored and self.kind(name)]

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

    def levels(self, name: str) -> list[str]:
        """The labels by which it is worth filtering."""
        if self._is_time(name):
            return []
        if name not in self._levels:
            counts = commonest(self.query, name, _MOST_LEVELS, self._session, self.in_time)
            total = self._known_cells[name]
            most = _MOST_CODES if name in self.values else _MOST_LEVELS
            covers = 1 < len(counts) <= most and sum(counts.values()) >= _LEVELS_COVER * total
            common = [level for level, n in counts.items() if _RAREST <= n / total <= _COMMONEST]
            self._levels[name] = common if covers else []
        return self._levels[name]

    @cached_property
    def n_rows(self) -> int:
        return int(self._totals(["count(*)"])[0])

    @cached_property
    def span(self) -> float:
        """The time from its first row to the last that any cut-off follows."""
        return self._totals([f"max({self.clock}) - min({self.clock})"], self.in_time)[0]

    def is_unique(self, columns: Sequence[str]) -> bool:
        dialect = self._session.dialect
        filled = " AND ".join(f"{dialect.identifier(name)} IS NOT NULL" for name in columns)
        repeated = self._session.run(
            f"SELECT 1 AS one FROM {self.query.relation(dialect)} AS q WHERE {filled} "
            f"GROUP BY {listed(columns, dialect)} HAVING count(*) > 1 LIMIT 1",
            self.query.title,
        )
        return not repeated.n_rows

    @cached_property
    def _known_cells(self) -> dict[str, float]:
        counts = [f"count({self._session.dialect.identifier(name)})" for name in self.labels]
        return dict(zip(self.labels, self._totals(counts, self.in_time), strict=True))

    def _is_time(self, name: str) -> bool:
        return name == self.time or bool(self.time and _CALENDAR.fullmatch(name))

    def _holds_codes(self, name: str) -> bool:
        column = self.sample[name]
        whole = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
        return bool(whole and len(pc.unique(column.drop_null())) <= _MOST_CODES)

    def _totals(self, totals: Sequence[str], only: str = "") -> list[float]:
        listing = ", ".join(f"{sql} AS v{i}" for i, sql in enumerate(totals))
        rows = self.query.relation(self._session.dialect)
        result = self._session.run(f"SELECT {listing} FROM {rows} AS q {only}", self.query.title)
        return [float(value or 0) for value in result.records()[0]]
