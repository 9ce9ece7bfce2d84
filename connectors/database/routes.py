"""A route through linked tables: its joins, and when a row on it was known."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from streamsel.connectors.database.query import Query
from streamsel.connectors.database.statement import Row, Statement, aliases, numbered
from streamsel.data.dialect import View
from streamsel.data.schema import Kind
from streamsel.data.storage import Json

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


Steps = tuple[Step, ...]


def with_parents(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, and those to the parents whose times they take."""
    for step in steps:
        yield step
        yield from with_parents(step.parents)


def dating(steps: Sequence[Step]) -> list[Step]:
    """Those whose times say when a row at the end of the steps became known."""
    return [step for step in with_parents(steps) if step.time]


@dataclass(frozen=True)
class Clock:
    """SQL for a row's time as a number, and for the last moment at which it may have come."""

    time: str
    known: str
    #: If the time is that of one column: it, and its type.
    column: str = ""
    stored: str | None = None


class Joins:
    """The FROM `clauses` of a route, whose first step is from the first source.

    `ours` and `theirs` are SQL for the two sides of that step, which later tables call `key`, and
    `end` for the cut-off. `last` is the row at the end, and `clock` says when it was known.
    """

    def __init__(self, steps: Steps, cutoff: Json, statement: Statement) -> None:
        self._statement, self._dialect, (start, *later) = statement, statement.dialect, steps
        self.view: View = "seconds" if is_moment(cutoff, statement.kinds) else "number"
        if "column" in cutoff:
            self.end = statement.first.view(self.view, cutoff["column"])
        else:
            self.end = self._dialect.literal(*cutoff.values()) if cutoff else ""
        self.clauses = [f"FROM {start.query.relation(self._dialect)} AS q1"]
        self.first = Row("q1", self._dialect, statement.types(start.query))
        kinds = list(map(statement.kinds.get, start.on))
        self.ours, self.theirs = statement.first.matched(start.on, self.first, start.key, kinds)
        self.key = aliases(len(self.ours))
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
        row = Row(f"q{len(self.clauses) + 1}", self._dialect, self._statement.types(step.query))
        ours, theirs = before.matched(step.on, row, step.key, step.kinds)
        table = f"{step.query.relation(self._dialect)} AS {row.alias}"
        if self._dialect.name in ("sqlite", "mysql") and set(step.kinds) != {"number"}:
            # They join on a computed key only by indexing a table that holds it.
            items = [f"{row.alias}.*", *numbered("ss_k", theirs)]
            table = self._statement.subquery(row.alias, items, f"FROM {table}", self._dialect.fence)
            theirs = [f"{row.alias}.ss_k{i}" for i in range(1, len(theirs) + 1)]
        equal = " AND ".join(f"{a} = {b}" for a, b in zip(theirs, ours, strict=True))
        self.clauses.append(f"{word} {table} ON {equal}")
        return row

    def _clock(self, step: Step, row: Row) -> Clock | None:
        if not step.time:
            found = [self.follow([parent], row, "LEFT JOIN")[1] for parent in step.parents]
            return self._latest(found, [row.view("raw", parent.on[0]) for parent in step.parents])
        stored = row.types.get(step.time)
        time = known = row.view(self.view, step.time)
        if step.dates:
            midnight = self._dialect.indicator(f"{time} = floor({time} / {DAY}) * {DAY}")
            known = f"({time} + {DAY - 1}{'' if stored == 'date' else f' * {midnight}'})"
        return Clock(time, known, row.view("raw", step.time), stored)

    def _latest(self, some: Sequence[Clock | None], links: Sequence[str] = ()) -> Clock | None:
        """It is missing if any of them is. With `links`, they are those of a row's parents."""
        clocks = list(filter(None, some))
        if len(clocks) < 2:
            return next(iter(clocks), None)
        times, knowns = [c.time for c in clocks], [c.known for c in clocks]
        if links:
            times, knowns = _where_linked(times, links), _where_linked(knowns, links)
        time, known = self._dialect.greatest(*times), self._dialect.greatest(*knowns)
        return Clock(time, f"CASE WHEN {' + '.join(times)} IS NOT NULL THEN {known} END")


def _where_linked(times: Sequence[str], links: Sequence[str]) -> list[str]:
    """A row that names no parent of one kind, such as a coupon, goes by its other parents."""
    other, pairs = f"COALESCE({', '.join(times)})", zip(links, times, strict=True)
    return [f"CASE WHEN {link} IS NULL THEN {other} ELSE {time} END" for link, time in pairs]


def is_moment(cutoff: Json, kinds: Mapping[str, Kind]) -> bool:
    """Whether the cut-off is a moment, rather than a plain number."""
    return kinds[cutoff["column"]] != "number" if "column" in cutoff else "seconds" in cutoff
