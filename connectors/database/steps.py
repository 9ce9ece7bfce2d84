"""A route through linked tables: its joins in SQL, and the time by which a row on it was known."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow.compute as pc

from streamsel.connectors.database import keys
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.part import (
    Columns,
    Fetching,
    Joining,
    Part,
    Recipes,
    clock_of,
    numbered,
    select,
)
from streamsel.connectors.database.query import Query
from streamsel.connectors.database.results import taken
from streamsel.connectors.database.storage_types import Row, readable
from streamsel.data.schema import Kind
from streamsel.data.storage import Json
from streamsel.errors import StreamselError

DAY = 86_400


@dataclass(frozen=True)
class Step:
    """To the rows of `query` whose `key` equals the columns `on` of the table before."""

    query: Query
    key: tuple[str, ...] = ()
    on: tuple[str, ...] = ()
    kinds: tuple[Kind, ...] = ()
    #: The column that says when a row became known.
    time: str | None = None
    #: Whether a time at midnight is a date, whose row is known only when that day has ended.
    dates: bool = False
    #: Without a `time`, a row is known once these parents are; without those, it always was.
    parents: tuple["Step", ...] = ()

    @property
    def is_timed(self) -> bool:
        return bool(self.time or self.parents)

    def family(self) -> Iterator["Step"]:
        """Itself, and the steps to the parents whose times it takes."""
        yield self
        for parent in self.parents:
            yield from parent.family()

    def to_json(self) -> Json:
        saved = {**vars(self), "query": self.query.to_json()}
        saved["parents"] = [parent.to_json() for parent in self.parents]
        return {name: list(v) if isinstance(v, tuple) else v for name, v in saved.items() if v}

    @classmethod
    def from_json(cls, saved: Json) -> "Step":
        key, on, kinds = (tuple(saved.get(name, ())) for name in ("key", "on", "kinds"))
        parents = tuple(map(cls.from_json, saved.get("parents", ())))
        query = Query.from_json(saved.get("query", saved))  # Version 2 has `table` in the step.
        return cls(query, key, on, kinds, saved.get("time"), saved.get("dates", False), parents)


Steps = tuple[Step, ...]


@dataclass(frozen=True)
class Routed(Part):
    """Columns from the end of `steps`. A row is known once it and all on the way to it are.

    `cutoff` is {}, {"column": name}, {"seconds": since 1970} or {"number": value}.
    """

    cutoff: Json
    steps: Steps

    @property
    def needs(self) -> tuple[str, ...]:
        return (*self.ours, *filter(None, [self.cutoff.get("column")]))

    @property
    def queries(self) -> list[Query]:
        return [one.query for step in self.steps for one in step.family()]

    def fetch(self, recipes: Recipes, session: Session, fetching: Fetching) -> Columns:
        """By the very SQL that is exported, with the rows matched on what they depend on."""
        dialect, title, ours = session.dialect, self.query.title, fetching.key(self.needs)
        rows, kinds = fetching.relation(self.needs, session), fetching.kinds(self.needs)
        first = Row("f", dialect, {})
        joining = Joining(first, rows or self._own_keys(first, kinds), kinds, session.types, False)
        joining.start(ours.column_names)
        matched = dialect.indicator(f"{self.write(recipes, joining)}.k1 IS NOT NULL")
        key = numbered("k", [first.key(name, kind) for name, kind in kinds.items()])
        cells = numbered("v", [readable(*joining.columns[name], dialect) for name in recipes])
        counts = [f"{matched} AS matched", f"(SELECT count(*) FROM {joining.rows}) AS total"]
        result = session.run(
            joining.statement(select(key + counts + cells), *joining.clauses()), title
        )
        theirs = result.read(keys.aliases(len(key)))
        found = keys.matches(ours, theirs, title, nulls=True)
        if result.n_rows and result.read(["total"])[0][0].as_py() != result.n_rows:
            raise StreamselError(f"The key is not unique in {title}. Keep one row for each key.")
        if found.null_count and rows:
            raise StreamselError(
                f"The first source gave other rows when it was run again for {title}. "
                "Make its query repeatable: no random(), now() or LIMIT without ORDER BY."
            )
        found = found.fill_null(pc.index(theirs[0].is_null(), True).as_py())
        fetching.report_sparse(int(np.sum(result.read(["matched"])[0].take(found))), self)
        return taken(result, {name: f"v{i}" for i, name in enumerate(recipes, 1)}, found, title)

    def _own_keys(self, row: Row, kinds: Mapping[str, Kind]) -> str:
        """In place of rows that are not in this database: its own keys, and a null for others."""
        if "column" in self.cutoff:
            raise StreamselError(
                f"The cut-off {self.cutoff['column']!r} is a column of the first source, which "
                f"must then be a query on the same database as {self.query.title}."
            )
        listing = ", ".join(
            f"{row.key(key, None if kind == 'time' else kind)} AS {row.dialect.identifier(name)}"
            for key, (name, kind) in zip(self.key, kinds.items(), strict=True)
        )
        rows, nulls = self.query.relation(row.dialect), ", ".join(["NULL"] * len(kinds))
        return f"(SELECT DISTINCT {listing} FROM {rows} AS f UNION ALL SELECT {nulls})"

    def to_json(self) -> Json:
        return {**super().to_json(), "steps": [step.to_json() for step in self.steps]}

    @classmethod
    def from_json(cls, saved: Json) -> Self:
        return super().from_json({**saved, "steps": tuple(map(Step.from_json, saved["steps"]))})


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

    def __init__(self, part: Routed, joining: Joining) -> None:
        self._joining, self._cutoff, self._dialect = joining, part.cutoff, joining.dialect
        start, *later = part.steps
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
        columns = list(zip(step.key, step.on, step.kinds, strict=True))
        ours = [before.key(on, kind, row.types.get(key)) for key, on, kind in columns]
        theirs = [row.key(key, kind, before.types.get(on)) for key, on, kind in columns]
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
