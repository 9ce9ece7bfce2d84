"""The joins of a route through linked tables, when a row on it was known, and look-ups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsel.connectors.database import keys
from streamsel.connectors.database.part import Columns, Fetching, Part, Recipes, Step
from streamsel.connectors.database.results import taken
from streamsel.connectors.database.rows import check_columns
from streamsel.connectors.database.statement import Joining, clock_of, numbered, select
from streamsel.connectors.database.storage_types import DAY, Row
from streamsel.connectors.rows import by_rows
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, warn


class RouteLookup(Part):
    """Columns of the one row at the end of the steps, if it was known before the cut-off.

    A recipe names a `column`. With `since`, it is the days from that time to the cut-off.
    """

    kind = "related lookup"

    def own_name(self, recipe: Json) -> str:
        return f"days_since({recipe['column']})" if "since" in recipe else str(recipe["column"])

    def write(self, recipes: Recipes, joining: Joining) -> str:
        joins, dialect = Joins(self, joining), joining.dialect
        ours, theirs = joining.matched(self.ours, joins.first, self.key)
        cells = [
            joins.last.view("seconds" if "since" in recipe else "raw", recipe["column"])
            for recipe in recipes.values()
        ]
        # SQLite and MySQL join on a computed key only by indexing a table that holds it.
        computed = any(joining.kinds.get(name) in ("time", "category") for name in self.ours)
        fence = dialect.fence if computed and dialect.name != "postgres" else ""
        known = [f"{joins.clock.known} AS t"] if joins.clock else []
        listing = select([*numbered("k", theirs), *known, *numbered("v", cells)])
        table = joining.table("lookup", listing, *joins.clauses, fence)
        for i, (name, recipe) in enumerate(recipes.items(), 1):
            cell, stored = f"{table}.v{i}", joins.last.types.get(recipe["column"])
            if "since" in recipe:
                cell, stored = f"(({joining.end(self.cutoff)} - {cell}) / {DAY}e0)", "double"
            if joins.clock:
                cell = f"(CASE WHEN {table}.t < {joining.end(self.cutoff)} THEN {cell} END)"
            joining.columns[name] = cell, stored
        return joining.join(table, ours, indexed=not computed or bool(joining.first.types))


@dataclass(frozen=True, eq=False)
class Lookup(RouteLookup):
    """A query with at most one row for each key, or in its place any other table, as `source`.

    Its rows are matched here, so that it can be in any database.
    """

    kind = "lookup"

    source: Any = None
    source_title: str = ""

    @property
    def title(self) -> str:
        return self.source_title or self.query.title

    def recipes(self) -> Sequence[Json]:
        names = self.source.names if self.source else self.session.names(self.query)
        check_columns(self.key, names, self.title)
        return [{"column": name} for name in names if name not in self.key]

    def fetch(self, recipes: Recipes, fetching: Fetching) -> Columns:
        own, title = {name: recipe["column"] for name, recipe in recipes.items()}, self.title
        wanted, ours = list(dict.fromkeys([*self.key, *own.values()])), fetching.key(self.ours)
        source = self.source or self.session.select(self.query, wanted)
        theirs = keys.like(ours, keys.read(source, self.key), title)
        if len(repeats := keys.repeats(theirs)):
            raise StreamselError(
                f"The key is not unique in {title}: {len(repeats):,} rows repeat one, such as "
                f"{keys.shown(theirs, repeats[0])}. Keep one row for each key, or summarise them "
                "with connectors.aggregate."
            )
        rows = keys.matches(ours, theirs, title)
        if (notes := fetching.notes) is not None:
            notes += source.notes
            if rows.null_count:
                warn(
                    f"{rows.null_count:,} of {len(rows):,} rows have no match in {title}, such as "
                    f"{keys.shown(ours, np.argmax(rows.is_null()))}. Its columns are missing there."
                )
            if spare := len(theirs) - len(rows.drop_null().unique()):
                notes.append(f"{spare:,} of the {len(theirs):,} rows of {title} match no row.")
        return taken(by_rows(source, wanted), own, rows, title)


@dataclass(frozen=True)
class Clock:
    """SQL for a row's time as a number, and for the last moment at which it may have come."""

    time: str
    known: str
    #: If the time is that of one column: it, and its type.
    column: str = ""
    stored: str | None = None


class Joins:
    """The FROM clause of a part's route. `first` and `last` are the rows at its two ends."""

    def __init__(self, part: Part, joining: Joining) -> None:
        self._joining, self._cutoff, self._dialect = joining, part.cutoff, joining.dialect
        start, *later = part.steps or [Step(part.query)]
        self.clauses = [f"FROM {start.query.relation(self._dialect)} AS q1"]
        self.first = joining.row(start.query, "q1")
        own = self._clock(start, self.first)
        self.last, clock = self.follow(later, self.first, "JOIN")
        self.clock = self._latest([own, clock])

    def follow(self, steps: Sequence[Step], row: Row, word: str) -> tuple[Row, Clock | None]:
        """Join the steps to `row`. Gives the row at their end, and when they were all known."""
        clocks = []
        for step in steps:
            row = self._join(step, row, word)
            clocks.append(self._clock(step, row))
        return row, self._latest(clocks)

    def _join(self, step: Step, before: Row, word: str) -> Row:
        row = self._joining.row(step.query, f"q{len(self.clauses) + 1}")
        ours, theirs = before.matched(step.on, row, step.key, step.kinds)
        table = f"{step.query.relation(self._dialect)} AS {row.alias}"
        if self._dialect.name in ("sqlite", "mysql") and set(step.kinds) != {"number"}:
            # They join on a computed key only by indexing a table that holds it.
            items = [f"{row.alias}.*", *numbered("ss_k", theirs)]
            table = self._joining.subquery(row.alias, items, f"FROM {table}", self._dialect.fence)
            theirs = [f"{row.alias}.ss_k{i}" for i in range(1, len(theirs) + 1)]
        equal = " AND ".join(f"{a} = {b}" for a, b in zip(theirs, ours, strict=True))
        self.clauses.append(f"{word} {table} ON {equal}")
        return row

    def _clock(self, step: Step, row: Row) -> Clock | None:
        if step.time:
            stored = row.types.get(step.time)
            time = known = row.view(clock_of(self._cutoff, self._joining.kinds), step.time)
            if step.dates:
                midnight = self._dialect.indicator(f"{time} = floor({time} / {DAY}) * {DAY}")
                known = f"({time} + {DAY - 1}{'' if stored == 'date' else f' * {midnight}'})"
            return Clock(time, known, row.view("raw", step.time), stored)
        found = [self.follow([parent], row, "LEFT JOIN")[1] for parent in step.parents]
        if len(found) < 2:
            return next(iter(found), None)
        # A row that names no parent of one kind, such as a coupon, goes by its other parents.
        clocks = list(filter(None, found))
        times, knowns = [c.time for c in clocks], [c.known for c in clocks]
        unnamed = [f"{row.view('raw', parent.on[0])} IS NULL" for parent in step.parents]

        def filled(all_of: list[str]) -> list[str]:
            other = f"COALESCE({', '.join(all_of)})"
            pairs = zip(unnamed, all_of, strict=True)
            return [f"CASE WHEN {test} THEN {other} ELSE {one} END" for test, one in pairs]

        return self._latest(list(map(Clock, filled(times), filled(knowns))))

    def _latest(self, some: Sequence[Clock | None]) -> Clock | None:
        """It is missing if any of them is."""
        clocks = list(filter(None, some))
        if len(clocks) < 2:
            return next(iter(clocks), None)
        times, knowns = [c.time for c in clocks], [c.known for c in clocks]
        given = f"{' + '.join(times)} IS NOT NULL"
        time, known = (self._dialect.greatest(*all_of) for all_of in (times, knowns))
        return Clock(time, f"CASE WHEN {given} THEN {known} END")
