"""`related`: a table's rows, with columns from its linked tables that grow as winners ask."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.database import keys
from streamsel.connectors.database.additions import Addition, Queried
from streamsel.connectors.database.aggregate import cutoff_of
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.join import Joined, LateShard
from streamsel.connectors.database.lookup import PathLookup
from streamsel.connectors.database.measures import name_of
from streamsel.connectors.database.part import Part
from streamsel.connectors.database.query import Parameters, Query, TableName, table_parts
from streamsel.connectors.database.related.catalogue import Catalogue
from streamsel.connectors.database.related.space import Space, is_recent_average
from streamsel.connectors.database.related.survey import MOST_ROUTES, Route, Survey, route_name
from streamsel.connectors.database.results import slabs
from streamsel.connectors.database.rows import QuerySource
from streamsel.data.frame import as_numbers
from streamsel.data.progress import Progress
from streamsel.data.schema import Schema
from streamsel.data.source import Shard
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, abridged

#: Selection pays for every column in every round, so summaries come this many at a time.
_GROWTH = 100
#: They stop when they hold this many cells, but not before or after these counts.
_MOST_CELLS, _FEWEST_SUMMARIES, _MOST_SUMMARIES = 5_000_000, 300, 1200
#: How many times routes without a winner are refined. Each time costs a round's wealth.
_EXPLORATIONS = 2
#: The share of a bound on memory that DuckDB may take, and that the summaries may.
_MEMORY_SHARE = 1 / 3
#: With fewer parents than this, tests by cluster have too little to go on.
_FEWEST_CLUSTERS = 50

Proposal = tuple[Space, Json]


def related(
    url: Any,
    table: TableName,
    key: keys.Key | None = None,
    cutoff: Any = None,
    times: Mapping[str, str] | None = None,
    static: str | Sequence[str] = (),
    links: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    depth: int = 2,
    *,
    query: str | None = None,
    parameters: Parameters | None = None,
) -> "Related":
    """The rows of `table`, with features from the tables that are linked with it.

    It starts with looked-up columns and cheap summaries. During `select`, each summary that wins
    brings its refinements: other windows and functions, filters by level, and the next table.

    Args:
        url: As for `sql`. A folder's Parquet and CSV files are its tables.
        key: The columns that identify a row; by default its primary key, or its own identifier.
        cutoff: The column that says when each prediction is made, or a fixed moment.
        times: For each table, the column that says when a row became known. That of `table`
            itself says when its target did, and lets the values of its earlier rows be used.
        static: Tables whose rows were always known. But a row without a time of its own is
            never known before its parents are.
        links: Such as "payments.customer = customers.id", beside the declared foreign keys.
            With neither, those that are plain from names and values are found.
        ignore: Tables, and "table.column" names.
        depth: The most one-to-many steps on a route. Looking up a parent's row is free.
        query: A SELECT of the rows to predict, which links then know by the name `table`.
    """
    if not isinstance(depth, int) or depth < 0:
        raise StreamselError(f"depth must be a whole number, 0 or more, not {depth!r}.")
    if not isinstance(times, Mapping | None):
        raise StreamselError("Give times as a dict, such as {'payments': 'paid'}.")
    session = Session(url)
    try:
        catalogue = Catalogue(session)
        found = catalogue.named(table) if query is None else catalogue.find(table)
        root = found or catalogue.add(table_parts(table))
        rows = Query.given(query, catalogue.tables[root] if query is None else None, parameters)
        primary = () if query else catalogue.primary.get(root, ())
        first = QuerySource(session, rows, keys.key_columns(key) or primary, shared=True)
        survey = Survey(first, root, catalogue, cutoff_of(cutoff), in_database=found is not None)
        static, links, ignore = map(keys.key_columns, (static, links, ignore))
        survey.plan(times or {}, static, links, ignore, depth)
        return Related(survey)
    finally:
        session.close()


class Related(Joined):
    """It holds no snapshot between the rounds of a search, which may be long."""

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey.first, [], survey.first.key_columns)
        # The survey has read the rows, and its session is to serve every query.
        self.first, self._sessions = survey.first, [survey.session]
        self._survey = survey
        self._offers = {}
        self._own = [name for name in self.first.names if name not in survey.rows.ignored]
        self._spaces = [Space(survey, route) for route in survey.routes if route[-1].many]
        self._space_of: dict[str, Space] = {}
        self._makers = {space: self._add(space.part) for space in self._spaces}
        self._listed: dict[str, None] = {}
        self._room = min(_MOST_SUMMARIES, max(_FEWEST_SUMMARIES, _MOST_CELLS // (self.n_rows or 1)))
        self._allowed, self._winning = math.inf, set[Space]()
        #: What `select` reads: columns that are no candidates, and the rows' roles.
        self.drop, self.time = tuple(survey.drop), survey.cutoff.get("column")
        self.key = self.key if self.key_columns else self._identifier()
        #: Where `select` has it report.
        self.progress: Progress | None = None
        for route in survey.routes:
            if not any(hop.many for hop in route):
                self._look_up(route)
        nearest = [s for s in self._spaces if sum(hop.many for hop in s.route) == 1]
        self._list(_in_turn([(s, r) for r in s.opening()] for s in nearest), 2 * _GROWTH)
        # Only a child table's opening tells of a bad link. A narrow window may well have no rows,
        # and so may a history.
        children = [s for s in nearest if s.route[-1].end.table != survey.root]
        self._reported |= {self._makers[s] for s in self._spaces if s not in children}
        self._opening, self._explored = list(self._listed), 0
        self._audit = self._audited()
        self._notes += self._described()
        self.cluster = self._parent()

    def __repr__(self) -> str:
        return "\n".join([f"{self._survey.root}, with its related tables.", *self.notes])

    @property
    def names(self) -> Sequence[str]:
        return [*self._own, *self._listed]

    @property
    def summaries(self) -> list[str]:
        return [name for name in self._listed if name in self._space_of]

    @property
    def costly(self) -> Collection[str]:
        """The columns that a smooth model's background should not pool.

        It may pool recent averages on the winners' routes, which need no further join.
        """
        cheap = {n for n in self.summaries if self._space_of[n] in self._winning}
        return self._space_of.keys() - {n for n in cheap if is_recent_average(self._offers[n][1])}

    @property
    def max_memory(self) -> float:
        """The bytes that a selection may take. Setting it bounds DuckDB, and the summaries."""
        return self._allowed

    @max_memory.setter
    def max_memory(self, allowed: float) -> None:
        self._allowed = allowed
        self._survey.session.limit_memory(allowed * _MEMORY_SHARE)
        for name in self.summaries[self._affordable :]:
            del self._listed[name]

    @property
    def _affordable(self) -> int:
        return int(min(self._allowed * _MEMORY_SHARE / 8 / (self.n_rows or 1), _MOST_SUMMARIES))

    def grow(self, winners: Sequence[str], exhausted: bool) -> list[str]:
        """Add the refinements of the summaries among `winners`, and return their names.

        When the last round was `exhausted` and they have none left, other routes get their turn.
        """
        try:
            room = min(self._room, self._affordable) - len(self.summaries)
            won = [name for name in winners if name in self._space_of]
            self._winning = {self._space_of[name] for name in won}
            added = self._list(_in_turn(map(self._refinements, won)), min(room, _GROWTH))
            while exhausted and not added and self._explored < _EXPLORATIONS:
                added = self._list(self._explorations(), min(room, 3 * _GROWTH))
            self.fetch(list(self._listed))
            return added
        finally:
            self.close()

    def rewound(self) -> "Related":
        """Itself with its opening columns, so that each selection on it is the same search."""
        self._listed, self._explored = dict.fromkeys(self._opening), 0
        self._trained, self._winning = None, set()
        return self

    def with_parts(
        self, parts: Sequence[tuple[Part, Mapping[str, Json]]], trained: Schema
    ) -> "Related":
        """Itself, with a model's columns too."""
        self._trained = trained
        for part, recipes in parts:
            if lacking := [name for name in recipes if name not in self._offers]:
                maker = self._add(part)
                self._offers |= {name: (maker, recipes[name]) for name in lacking}
            self._listed |= dict.fromkeys(recipes)
        return self

    def shards(self) -> Iterator[Shard]:
        self.fetch(list(self._listed))
        for slab in slabs(self.names, self.n_rows):
            yield LateShard(self, (), slab)

    def read(self, names: Sequence[str]) -> pa.Table:
        self._recall(names)
        return super().read(names)

    def schema(self, names: Sequence[str]) -> Schema:
        self._recall(names)
        schema = super().schema(names)
        self.close()
        if rows := schema.reading.get("database"):
            rows["audit"] = self._audit
        return schema

    def fetch(self, added: Sequence[str]) -> None:
        with self._lock:
            groups = self._grouped([name for name in added if name not in self._fetched])
            for done, ((maker, _), names) in enumerate(groups.items()):
                if self.progress:
                    asked = f"{len(names)} column{'s' * (len(names) > 1)} from {maker.title}"
                    self.progress(asked, done, len(groups))
                super().fetch(names)
                self._notes += filter(None, map(self._after_cutoff, names))
            self.close()

    def _release(self) -> None:
        """`fetch` does so, after all its queries."""

    def _after_cutoff(self, name: str) -> str | None:
        if "since" not in self._offers[name][1]:
            return None
        later = int((as_numbers(self._fetched[name].read([name])[0], name) < 0).sum())
        found = f"{name} is negative in {later:,} rows. If that date was not yet known, ignore it."
        return found if later else None

    def _add(self, part: Part) -> Addition:
        self.added.append(Queried(part, self._survey.session, {}))
        return self.added[-1]

    def _look_up(self, route: Route) -> None:
        survey, prefix = self._survey, route_name(route)
        table, steps = survey.table(route[-1].end.table), survey.steps(route)
        recipes: dict[str, Json] = {}
        for name in table.usable:
            is_number = table.kind(name) == "number"
            if name in route[-1].end.columns or (is_number and table.is_identifier(name)):
                continue
            recipes[f"{prefix}.{name}"] = {"column": name}
            if table.kind(name) == "time" and survey.in_seconds:
                recipes[f"{prefix}.days_since({name})"] = {"column": name, "since": True}
        part = PathLookup(table.query, steps[0].key, survey.cutoff, steps, on=steps[0].on)
        maker, own = self._add(part), set(self.first.names)
        offers = {name: (maker, recipe) for name, recipe in recipes.items() if name not in own}
        self._offers |= offers
        self._listed |= dict.fromkeys(offers)

    def _list(self, proposals: Iterable[Proposal], room: int) -> list[str]:
        """Offer the first of the proposals that are new, and return their names."""
        added: list[str] = []
        for space, recipe in proposals:
            if len(added) >= room:
                break
            name = name_of(space.name, recipe)
            if name not in self._listed and name not in self.first.names:
                self._offers.setdefault(name, (self._makers[space], recipe))
                self._listed[name], self._space_of[name] = None, space
                added.append(name)
        return added

    def _refinements(self, winner: str) -> list[Proposal]:
        """Its other windows, and then each other kind of refinement in turn."""
        space = self._space_of[winner]
        windows, *others = space.refinements(self._offers[winner][1])
        further = [s for s in self._spaces if s.route[: len(space.route)] == space.route]
        lists = [[(space, recipe) for recipe in recipes] for recipes in others]
        lists.append([(s, recipe) for s in further for recipe in s.opening()])
        return [*((space, recipe) for recipe in windows), *_in_turn(lists)]

    def _explorations(self) -> Iterator[Proposal]:
        """The next finer summaries of each route that has no winner."""
        self._explored += 1
        return _in_turn(
            [(space, r) for r in chain(*islice(space.explorations(), self._explored + 1))]
            for space in self._spaces
            if space not in self._winning and not space.is_sideways and space.windows
        )

    def _recall(self, names: Sequence[str]) -> None:
        """Offer those of the names that an earlier search grew, as a checkpoint's are."""
        for name in names:
            if name in self._listed or name in self.first.names:
                continue
            for space in self._spaces:
                if name.startswith(f"{space.name}.") and (recipe := space.recipe(name)):
                    self._list([(space, recipe)], 1)

    def _audited(self) -> Json:
        """The links, and when each table's rows were taken to be known."""
        survey, links, times = self._survey, {}, dict[str, str]()
        for hop in dict.fromkeys(route[-1] for route in survey.routes):
            (step,), rows = survey.steps((hop,)), "many rows" if hop.many else "one row"
            known = (one for one in step.family() if one.time)
            clocks = [f"{'the end of ' * s.dates}{s.query.name}.{s.time}" for s in known]
            when = f", known at {' and '.join(clocks)}" if clocks else ""
            links[f"{hop.start} → {hop.end}"] = (
                "rows counted" if survey.is_closed(hop) else rows
            ) + when
            times |= {one.query.name: one.time for one in step.family() if one.time}
        return {"cutoff": survey.cutoff, "links": links, "times": times, "static": survey.static}

    def _described(self) -> list[str]:
        survey = self._survey
        notes = [*survey.notes, *(f"Link {a}: {b}." for a, b in self._audit["links"].items())]
        for space in self._spaces:
            parents = [step.query.name for step in space.part.steps[0].parents]
            if len(space.route) == 1 and survey.root in parents:
                notes.append(
                    f"{space.name} has the time of {survey.root}, so a row's own are not used. If "
                    "they are all known at its cut-off, call the table static."
                )
        if survey.cutoff and any(survey.is_closed(route[-1]) for route in survey.routes):
            notes.append(
                f"To use the values of earlier rows of {survey.root!r}, its target included, say "
                f"when they became known: times= (--time-of {survey.root}.COLUMN)."
            )
        if idle := [s.name for s in self._spaces if len(s.route) == 1 and not s.windows]:
            notes.append(f"Left out, as they reach no rows or too many: {abridged(idle, 6)}.")
        if len(survey.routes) == MOST_ROUTES:
            notes.append(
                f"Only the {MOST_ROUTES} shortest routes are followed. Ignore some tables."
            )
        return notes

    def _identifier(self) -> str | None:
        """A column that is named as a key, and tells the rows apart."""
        named = filter(self._survey.rows.is_identifier, self._own)
        columns = ((name, self.first.read([name])) for name in named if name != self.time)
        unique = (n for n, c in columns if not c[n].null_count and not len(keys.repeats(c)))
        return next(unique, None)

    def _parent(self) -> str | None:
        """The link that groups the rows most finely, if several rows share each value."""
        starts = {route[0].start.columns for route in self._survey.routes}
        shared = self.first.read(sorted(columns[0] for columns in starts if len(columns) == 1))
        counts = {n: len(pc.unique(shared[n])) for n in shared.column_names}
        counts = {name: count for name, count in counts.items() if count < self.n_rows}
        if not counts:
            return None
        finest: str = max(counts, key=lambda name: counts[name])
        if counts[finest] >= _FEWEST_CLUSTERS and not shared[finest].null_count:
            return finest
        self._notes.append(
            f"Rows with the same {finest!r} may depend on each other. If so, make it the cluster."
        )
        return None


def _in_turn(lists: Iterable[Sequence[Proposal]]) -> Iterator[Proposal]:
    """The first of each list, then the second of each, so that all share the room."""
    return filter(None, chain.from_iterable(zip_longest(*lists)))
