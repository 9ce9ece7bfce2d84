"""Summaries of the rows before each cut-off, computed in the database, many to a query.

An anchor is a distinct key and cut-off of the first source. Events are the rows to summarise.
Each anchor is paired with its past events, and the pairs are grouped by anchor.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from streamsel.connectors.database.measures import (
    START_AT_ZERO,
    Measures,
    summary_name,
    width_of,
    windows_of,
)
from streamsel.connectors.database.part import Columns, Fetching, Part, Recipes, Steps, with_parents
from streamsel.connectors.database.query import Query
from streamsel.connectors.database.routes import Clock, Joins
from streamsel.connectors.database.statement import Joining, aliases, clock_of, numbered, select
from streamsel.connectors.database.storage_types import DAY, Row, indexed_time
from streamsel.connectors.database.table import Table
from streamsel.data.dialect import View
from streamsel.data.storage import Json
from streamsel.errors import StreamselError

#: A summary needs several totals, and PostgreSQL allows 1,664 columns.
_COLUMNS_PER_QUERY = 200
#: Slots are this much wider than a window, so that rounding cannot put it in three of them.
_SLOT_MARGIN = 1 + 2**-7


@dataclass(frozen=True, eq=False)
class Summary(Part):
    """An event's columns include those of the tables in `lookups`, called "name.column"."""

    kind = "aggregate"

    lookups: Mapping[str, Steps] = field(default_factory=dict)

    @property
    def queries(self) -> list[Query]:
        return [step.query for step in with_parents(sum(self.lookups.values(), self.steps))]

    def own_name(self, recipe: Json) -> str:
        return summary_name(recipe)

    def group(self, recipe: Json) -> Hashable:
        return _widest([recipe]) or any("rows" in window for window in windows_of(recipe))

    def fetch(self, recipes: Recipes, fetching: Fetching) -> Columns:
        """A function that has to sort the rows is far quicker without the other columns."""
        self._check_clocks(recipes, fetching)
        sorting = ("distinct",) if self.session.vendor == "duckdb" else ("distinct", "last")
        for sorts in (False, True):
            names = [name for name in recipes if (recipes[name]["function"] in sorting) == sorts]
            for start in range(0, len(names), _COLUMNS_PER_QUERY):
                some = {name: recipes[name] for name in names[start : start + _COLUMNS_PER_QUERY]}
                yield from super().fetch(some, fetching)

    def write(self, recipes: Recipes, joining: Joining) -> str:
        query = _Query(self, recipes, joining)
        table = joining.table("summary", *query.clauses(), joining.dialect.fence)
        for i, (name, recipe) in enumerate(recipes.items(), 1):
            cell, counts = f"{table}.v{i}", recipe["function"] in START_AT_ZERO
            zero = joining.dialect.literal(0)
            joining.columns[name] = f"COALESCE({cell}, {zero})" if counts else cell, "double"
        return joining.join(table, query.anchor)

    def _check_clocks(self, recipes: Recipes, fetching: Fetching) -> None:
        """The times, the cut-off and the windows must all be of moments, or all of numbers."""
        in_seconds = clock_of(self.cutoff, fetching.kinds(self.needs)) == "seconds"
        is_first = fetching.notes is not None or fetching.rows is not None
        for step in (step for step in with_parents(self.steps) if step.time):
            if is_first:
                Table(step.query, self.session).check_clock(str(step.time), in_seconds)
            if ("span" if in_seconds else "seconds") in next(iter(recipes.values())):
                holds = "times: give windows a unit, such as '7d'"
                holds = holds if in_seconds else "numbers: give windows no unit"
                raise StreamselError(f"Column {step.time!r} holds {holds}.")


class _Query:
    """A SELECT of k1, k2, … (the anchor) and v1, v2, … (the recipes), for anchors with events.

    If it is exported, it leaves the search for events to an index where one can serve.
    """

    def __init__(self, part: Summary, recipes: Recipes, joining: Joining) -> None:
        self._part, self._recipes, self._joining = part, list(recipes.values()), joining
        self._dialect, self._joins = joining.dialect, Joins(part, joining)
        self._table = joining.subquery
        self._clock = self._joins.clock or Clock("0", "0")
        self._indexed = joining.exported and bool(
            indexed_time("", self._clock.stored, self._dialect)
        )
        self._width, self._end = _widest(self._recipes), ""
        self.anchor, self._key = joining.matched(part.ours, self._joins.first, part.key)
        if part.cutoff:
            self.anchor.append(joining.end(part.cutoff))
            self._end = f"k{len(self.anchor)}"
        #: What the events call the columns that are read, by their role in a recipe.
        self._aliases = {
            (role, name): f"{letter}{i}"
            for role, letter in (("value", "x"), ("by", "b"), ("of", "d"))
            for i, name in enumerate(dict.fromkeys(r[role] for r in self._recipes if role in r), 1)
        }

    def clauses(self) -> list[str]:
        anchor, fence = aliases(len(self.anchor)), self._dialect.fence
        day = DAY if clock_of(self._part.cutoff, self._joining.kinds) == "seconds" else 1
        measures = Measures(self._dialect, self._end, day, self._width)
        cells = [measures.of(recipe, self._aliases) for recipe in self._recipes]
        rows, over = self._pairs(), f"PARTITION BY {', '.join(anchor)}"
        counts = [window.get("rows", 0) for r in self._recipes for window in windows_of(r)]
        if any(counts):
            rank = f"dense_rank() OVER ({over} ORDER BY t DESC) AS back"
            rows = self._table("pairs", ["p.*", rank], f"FROM {rows}")
        if measures.latest:
            latest = [f"max({t}) OVER ({over}) AS {name}" for t, name in measures.latest.items()]
            rows = self._table("pairs", ["p.*", *latest], f"FROM {rows}")
        if all(counts):
            rows += f" WHERE back <= {max(counts)}"
        totals = [*anchor, *numbered("a", list(measures.totals))]
        rows = self._table("totals", totals, f"FROM {rows}", f"GROUP BY {', '.join(anchor)}")
        if measures.sums:
            sums = ["t.*", *numbered("s", list(measures.sums))]
            rows = self._table("sums", sums, f"FROM {rows}", fence)
        return [select([*anchor, *numbered("v", cells)]), f"FROM {rows}"]

    def _pairs(self) -> str:
        """Each anchor with the events that were known by its cut-off, within the widest window."""
        dialect, width, anchor = self._dialect, self._width, aliases(len(self.anchor))
        end, bounds = f"a.{self._end}", self._bounds() if self._indexed else {}
        events, carried = self._events(end)
        tests = [f"e.{k} = a.{k}" for k in aliases(len(self._key))]
        tests += [f"e.moment {sign} a.bound{i}" for i, sign in enumerate(bounds, 1)]
        exact = bounds and (self._clock.time == self._clock.known or self._clock.stored == "date")
        if self._end and not exact:
            tests.append(f"e.known < {end}")
            tests += [f"e.known >= {end} - {dialect.literal(width)}"] if width else []
        rows = self._table("cutoffs", numbered("k", self.anchor), f"FROM {self._joining.rows} AS f")
        extras, grouping = numbered("bound", list(bounds.values())), ", ".join(anchor)
        if width and not bounds:
            # A window lies within two neighbouring slots that are a little wider than it. Joining
            # on the slot spares the database from comparing every pair of rows that share a key.
            rows, grouping = f"{rows}, (SELECT 0 AS n UNION ALL SELECT 1) AS two", f"{grouping}, n"
            extras = [f"{self._slot(self._end)} - n AS slot"]
            tests.append("e.slot = a.slot")
        anchors = self._table("anchors", [*anchor, *extras], f"FROM {rows}", f"GROUP BY {grouping}")
        words, where = dialect.outer_join("a.k1", "e.k1")
        words, where = (words, where) if where and not bounds else ("JOIN", "")
        join = f"{words} {events} ON {' AND '.join(tests)}"
        items = [*(f"a.{k}" for k in anchor), *carried]
        return self._table("pairs", items, f"FROM {anchors}", join, where)

    def _bounds(self) -> dict[str, str]:
        """Limits for the column of times in its own type, by the sign of the comparison."""
        stored = self._clock.stored
        lag = 0 if self._clock.time == self._clock.known else DAY - 1
        # In a column of timestamps only some rows have the lag, so the limits are then loose.
        ends = {"<": f"{self._end} - {lag}" if stored == "date" and lag else self._end}
        if self._width:
            ends[">="] = f"{self._end} - {self._dialect.literal(self._width + lag)}"
        bounds = {sign: f"{indexed_time(end, stored, self._dialect)}" for sign, end in ends.items()}
        if not self._width and stored != "integer":
            bounds["<>"] = "DATE '-infinity'"
        return bounds

    def _events(self, end: str) -> tuple[str, list[str]]:
        """The table `e`, and its columns as they were known at the cut-off `end`."""
        joins, dialect, clock = self._joins, self._dialect, self._clock
        items = [*numbered("k", self._key), f"{clock.time} AS t", f"{clock.known} AS known"]
        carried = ["e.t", "e.known"]
        reached: dict[str, tuple[Row, Clock | None]] = {"": (joins.last, None)}
        for (role, name), alias in self._aliases.items():
            vias = (via for via in self._part.lookups if name.startswith(f"{via}."))
            if (via := max(vias, key=len, default="")) not in reached:
                reached[via] = joins.follow(self._part.lookups[via], joins.last, "LEFT JOIN")
            row, late = reached[via]
            view: View = "number" if role == "value" else "label"
            cell = row.view(view, name.removeprefix(f"{via}.") if via else name)
            items.append(f"{cell} AS {alias}")
            if late:
                items.append(f"{late.known} AS known_{alias}")
                carried.append(f"CASE WHEN e.known_{alias} < {end} THEN e.{alias} END AS {alias}")
            else:
                carried.append(f"e.{alias}")
        if self._indexed:
            items.append(f"{clock.column} AS moment")
            return self._table("events", items, *joins.clauses), carried
        if self._width:
            items.append(f"{self._slot(clock.known)} AS slot")
        # Behind a fence the events are computed before they are joined, so only those wanted.
        wanted = f"WHERE {self._key[0]} IN (SELECT {self.anchor[0]} FROM {self._joining.rows} f)"
        fenced = [wanted, dialect.fence] if dialect.fence else []
        return self._table("events", items, *joins.clauses, *fenced), carried

    def _slot(self, time: str) -> str:
        return f"floor({time} / {self._dialect.literal((self._width or 0) * _SLOT_MARGIN)})"


def _widest(recipes: Sequence[Json]) -> float | None:
    """How far back the recipes reach, if they all have a window of time."""
    widths = [width_of(window) for recipe in recipes for window in windows_of(recipe)]
    return max(filter(None, widths)) if all(widths) else None
