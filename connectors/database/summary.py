"""Summaries of the rows before each cut-off, computed in the database, many to a query.

An anchor is a distinct key and cut-off of the first source. Events are the rows to summarise.
Each anchor is paired with its past events, and the pairs are grouped by anchor.
"""

from collections.abc import Hashable, Iterable

from streamsel.connectors.database import measures
from streamsel.connectors.database.parts import Columns, Fetching, Part, Recipes
from streamsel.connectors.database.routes import DAY, Clock, dating, is_moment
from streamsel.connectors.database.statement import Statement, aliases, numbered
from streamsel.connectors.database.table import Table
from streamsel.data.storage import Json
from streamsel.errors import StreamselError

#: A summary needs several totals, and PostgreSQL allows 1,664 columns.
_COLUMNS_PER_QUERY = 200
#: Slots are this much wider than a window, so that rounding cannot put it in three of them.
_SLOT_MARGIN = 1 + 2**-7


class Summary(Part):
    kind = "aggregate"

    def own_name(self, recipe: Json) -> str:
        return measures.summary_name(recipe)

    def group(self, recipe: Json) -> Hashable:
        return _widest([recipe]) or any("rows" in window for window in measures.windows_of(recipe))

    def fetch(self, recipes: Recipes, fetching: Fetching) -> Columns:
        """A function that has to sort the rows is far quicker without the other columns."""
        self._check_clocks(recipes, fetching)
        sorting = ("distinct",) if self.session.vendor == "duckdb" else ("distinct", "last")
        for sorts in (False, True):
            names = [name for name in recipes if (recipes[name]["function"] in sorting) == sorts]
            for start in range(0, len(names), _COLUMNS_PER_QUERY):
                some = {name: recipes[name] for name in names[start : start + _COLUMNS_PER_QUERY]}
                yield from super().fetch(some, fetching)

    def write(self, recipes: Recipes, statement: Statement) -> str:
        query, zero = _Query(self, list(recipes.values()), statement), statement.dialect.literal(0)
        table = query.table()
        for i, (name, recipe) in enumerate(recipes.items(), 1):
            cell, counts = f"{table}.v{i}", recipe["function"] in measures.START_AT_ZERO
            statement.columns[name] = f"COALESCE({cell}, {zero})" if counts else cell, "double"
        return statement.join(table, query.anchor)

    def _check_clocks(self, recipes: Recipes, fetching: Fetching) -> None:
        """The times, the cut-off and the windows must all be of moments, or all of numbers."""
        in_seconds = is_moment(self.cutoff, fetching.kinds(self.needs))
        is_first = fetching.notes is not None or fetching.rows is not None
        for step in dating(self.steps):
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

    def __init__(self, part: Summary, recipes: list[Json], statement: Statement) -> None:
        self._part, self._recipes, self._statement = part, recipes, statement
        self._dialect, self._table = statement.dialect, statement.subquery
        self._joins = joins = part.joins(statement)
        self._clock, self._width = joins.clock or Clock("0", "0"), _widest(recipes)
        self.anchor = [*joins.ours, joins.end] if joins.end else joins.ours
        self._end = f"k{len(self.anchor)}" if joins.end else ""
        day = DAY if joins.view == "seconds" else 1
        self._measures = measures.Measures(self._dialect, self._end, day, self._width)

    def table(self) -> str:
        anchor, fence, needed = aliases(len(self.anchor)), self._dialect.fence, self._measures
        cells = list(map(needed.of, self._recipes))
        counts = [window.get("rows", 0) for r in self._recipes for window in measures.windows_of(r)]
        # DuckDB sorts far quicker by one number than by a key and a cut-off.
        serial = any(counts) and self._dialect.name == "duckdb"
        rows, over = self._pairs(serial), f"PARTITION BY {'n' if serial else ', '.join(anchor)}"
        if any(counts):
            rank = f"dense_rank() OVER ({over} ORDER BY t DESC) AS back"
            rows = self._table("pairs", ["p.*", rank], f"FROM {rows}")
        if needed.latest:
            latest = [f"max({t}) OVER ({over}) AS {name}" for t, name in needed.latest.items()]
            rows = self._table("pairs", ["p.*", *latest], f"FROM {rows}")
        if all(counts):
            rows += f" WHERE back <= {max(counts)}"
        totals = [*anchor, *numbered("a", list(needed.totals))]
        rows = self._table("totals", totals, f"FROM {rows}", f"GROUP BY {', '.join(anchor)}")
        if needed.sums:
            sums = ["t.*", *numbered("s", list(needed.sums))]
            rows = self._table("sums", sums, f"FROM {rows}", fence)
        items = [*anchor, *numbered("v", cells)]
        return self._statement.table("summary", items, f"FROM {rows}", fence)

    def _pairs(self, serial: bool) -> str:
        """Each anchor with the events that were known by its cut-off, within the widest window.

        With `serial`, which is for all of the past, the anchors are numbered as `n`.
        """
        dialect, width, anchor = self._dialect, self._width, aliases(len(self.anchor))
        end, bounds = f"a.{self._end}", self._bounds()
        events, carried = self._events(end, indexed=bool(bounds))
        tests = [f"e.{k} = a.{k}" for k in self._joins.key]
        tests += [f"e.moment {sign} a.bound{i}" for i, sign in enumerate(bounds, 1)]
        exact = bounds and (self._clock.time == self._clock.known or self._clock.stored == "date")
        if self._end and not exact:
            tests.append(f"e.known < {end}")
            tests += [f"e.known >= {end} - {dialect.literal(width)}"] if width else []
        rows = self._table("cutoffs", numbered("k", self.anchor), f"FROM {self._statement.rows} f")
        extras, grouping = numbered("bound", list(bounds.values())), ", ".join(anchor)
        if width and not bounds:
            # A window lies within two neighbouring slots that are a little wider than it. Joining
            # on the slot spares the database from comparing every pair of rows that share a key.
            rows, grouping = f"{rows}, (SELECT 0 AS n UNION ALL SELECT 1) AS two", f"{grouping}, n"
            extras = [f"{self._slot(self._end)} - n AS slot"]
            tests.append("e.slot = a.slot")
        elif serial:
            extras, carried = ["row_number() OVER () AS n"], ["a.n", *carried]
        anchors = self._table("anchors", [*anchor, *extras], f"FROM {rows}", f"GROUP BY {grouping}")
        words, where = dialect.outer_join("a.k1", "e.k1")
        words, where = (words, where) if where and not bounds else ("JOIN", "")
        join = f"{words} {events} ON {' AND '.join(tests)}"
        items = [*(f"a.{k}" for k in anchor), *carried]
        return self._table("pairs", items, f"FROM {anchors}", join, where)

    def _bounds(self) -> dict[str, str]:
        """A window's limits in the type of an indexed column of times, by the comparison's sign.

        All of the past has none: to follow an index for it costs several times a scan.
        """
        stored, bound = self._clock.stored, self._dialect.index_bound
        if not (self._statement.exported and self._width and bound("", stored)):
            return {}
        lag = 0 if self._clock.time == self._clock.known else DAY - 1
        # In a column of timestamps only some rows have the lag, so the limits are then loose.
        backs = {"<": lag * (stored == "date"), ">=": self._dialect.literal(self._width + lag)}
        return {sign: f"{bound(f'{self._end} - {back}', stored)}" for sign, back in backs.items()}

    def _events(self, end: str, *, indexed: bool) -> tuple[str, list[str]]:
        """The table `e`, and its columns as they were known at the cut-off `end`."""
        joins, fence, clock = self._joins, self._dialect.fence, self._clock
        items = [*numbered("k", joins.theirs), f"{clock.time} AS t", f"{clock.known} AS known"]
        carried, reached = ["e.t", "e.known"], {"": joins.follow((), joins.last, "")}
        for (view, name), alias in self._measures.inputs.items():
            vias = (via for via in self._part.lookups if name.startswith(f"{via}."))
            if (via := max(vias, key=len, default="")) not in reached:
                reached[via] = joins.follow(self._part.lookups[via], joins.last, "LEFT JOIN")
            row, late = reached[via]
            cell = row.view(view, name.removeprefix(f"{via}.") if via else name)
            items.append(f"{cell} AS {alias}")
            if late:
                items.append(f"{late.known} AS known_{alias}")
                carried.append(f"CASE WHEN e.known_{alias} < {end} THEN e.{alias} END AS {alias}")
            else:
                carried.append(f"e.{alias}")
        if indexed:
            items.append(f"{clock.column} AS moment")
            return self._table("events", items, *joins.clauses), carried
        if self._width:
            items.append(f"{self._slot(clock.known)} AS slot")
        # Behind a fence the events are computed before they are joined, so only those wanted.
        wanted = f"SELECT {self.anchor[0]} FROM {self._statement.rows} f"
        if self._dialect.name == "postgres":
            # It would guess at 200 keys, and follow an index. It counts a UNION's rows in full.
            wanted += f" UNION {wanted} WHERE false"
        fenced = [f"WHERE {joins.theirs[0]} IN ({wanted})", fence] if fence else []
        return self._table("events", items, *joins.clauses, *fenced), carried

    def _slot(self, time: str) -> str:
        return f"floor({time} / {self._dialect.literal((self._width or 0) * _SLOT_MARGIN)})"


def _widest(recipes: Iterable[Json]) -> float | None:
    """How far back the recipes reach, if they all have a window of time."""
    widths = [measures.width_of(window) for r in recipes for window in measures.windows_of(r)]
    return max(filter(None, widths)) if all(widths) else None
