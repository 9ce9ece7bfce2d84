"""`related`: a table's rows, with columns from its linked tables that grow as winners ask."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain, islice, zip_longest
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.database import keys
from streamsel.connectors.database.join import Joined
from streamsel.connectors.database.parts import Part, RouteLookup
from streamsel.connectors.database.query import Parameters, Query, TableName, table_parts
from streamsel.connectors.database.related.catalogue import Catalogue
from streamsel.connectors.database.related.space import Space, is_recent_average
from streamsel.connectors.database.related.survey import MOST_ROUTES, Route, Survey
from streamsel.connectors.database.routes import dating
from streamsel.connectors.database.rows import QuerySource
from streamsel.connectors.database.session import THREAD_BYTES, Session
from streamsel.connectors.database.sources import cutoff_of
from streamsel.data.frame import as_numbers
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
#: DuckDB's limit is this share of a bound on memory, and the process then takes twice that.
_DUCKDB_SHARE = 1 / 6
#: The bytes that a selection holds for each row, and for each cell until it stops holding them.
_ROW_BYTES, _CELL_BYTES, _MOST_HELD_BYTES = 800, 56, 3e9
#: With fewer parents than this, tests by cluster have too little to go on.
_FEWEST_CLUSTERS = 50

Proposal = tuple[Part, Json]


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
    with closing(Session(url)) as session:
        catalogue = Catalogue(session)
        root = catalogue.named(table) if query is None else catalogue.find(table)
        parts = root.query.table if root else table_parts(table)
        rows = Query.given(query, parts if query is None else None, parameters)
        primary = root.primary if root and query is None else ()
        first = QuerySource(session, rows, keys.key_columns(key) or primary, shared=True)
        survey = Survey(first, ".".join(parts), catalogue, cutoff_of(cutoff))
        static, links, ignore = map(keys.key_columns, (static, links, ignore))
        survey.plan(times or {}, static, links, ignore, depth)
        return Related(survey)


class Related(Joined):
    """It holds no snapshot between the rounds of a search, which may be long."""

    def __init__(self, survey: Survey) -> None:
        spaces = [Space(survey, route) for route in survey.routes if route[-1].many]
        lookups = [_lookup(survey, r) for r in survey.routes if not any(hop.many for hop in r)]
        self._survey, self._spaces = survey, {space.part: space for space in spaces}
        super().__init__(survey.first, [*self._spaces, *lookups], survey.first.key_columns)
        self._own = [name for name in self.first.names if name not in survey.rows.ignored]
        self._room = min(_MOST_SUMMARIES, max(_FEWEST_SUMMARIES, _MOST_CELLS // (self.n_rows or 1)))
        self._affordable, self._winning = self._room, set[Part]()
        #: What `select` reads: columns that are no candidates, and the rows' roles.
        self.drop, self.time = tuple(survey.drop), survey.cutoff.get("column")
        self.key = self.key if self.key_columns else self._identifier()
        self._offers = {}
        self._add(((part, recipe) for part in lookups for recipe in part.offer), math.inf)
        nearest = [space for space in spaces if sum(hop.many for hop in space.route) == 1]
        self._add(_in_turn([(s.part, r) for r in s.opening()] for s in nearest), 2 * _GROWTH)
        # Only a child table's opening tells of a bad link. A narrow window may well have no rows,
        # and so may a history.
        children = [space.part for space in nearest if space.route[-1].end.table != survey.root]
        self._reported |= self._spaces.keys() - children
        self._opening, self._explored = dict(self._offers), 0
        self._audit = self._audited()
        self._notes += self._described()
        self.cluster = self._parent()

    def __repr__(self) -> str:
        return "\n".join([f"{self._survey.root.name}, with its related tables.", *self.notes])

    @property
    def names(self) -> Sequence[str]:
        return [*self._own, *self._offers]

    @property
    def summaries(self) -> list[str]:
        return [name for name, (_, recipe) in self._offers.items() if "function" in recipe]

    @property
    def costly(self) -> Collection[str]:
        """The columns that a smooth model's background should not pool.

        It may pool recent averages on the winners' routes, which need no further join.
        """
        joined = {n: recipe for n, (part, recipe) in self._offers.items() if part in self._winning}
        return {n for n in self.summaries if n not in joined or not is_recent_average(joined[n])}

    def limit_memory(self, allowed: float) -> None:
        """Bound DuckDB, and the number of summaries, by the bytes that a selection may take."""
        session, rows = self._survey.first.session, self.n_rows
        limit = max(allowed * _DUCKDB_SHARE, THREAD_BYTES) if session.vendor == "duckdb" else 0
        column, plain = _CELL_BYTES * max(rows, 1), len(self.names) - len(self.summaries)
        spare = allowed - 2 * limit - _ROW_BYTES * rows
        affordable = self._room if spare > _MOST_HELD_BYTES else int(spare // column) - plain
        if (lacking := len(self.summaries) - affordable) > 0:
            needed = (allowed + min(lacking * column, _MOST_HELD_BYTES - spare)) * 1.5
            raise StreamselError(
                f"A search of related tables holds all {rows:,} rows, which needs more than "
                f"{allowed / 1e6:,.0f} MB. Give max_memory='{needed / 1e6:.0f}MB', or select on "
                "fewer rows with a query."
            )
        self._affordable = min(affordable, self._room)
        session.limit_memory(limit)
        if affordable < self._room:
            self._notes.append(f"max_memory has room for {affordable} of {self._room} summaries.")

    def grow(self, winners: Sequence[str], exhausted: bool) -> list[str]:
        """Add the refinements of the summaries among `winners`, and return their names.

        When the last round was `exhausted` and they have none left, other routes get their turn.
        """
        with closing(self):
            room = self._affordable - len(self.summaries)
            offers = (self._offers[name] for name in winners if name in self._offers)
            won = [(self._spaces[part], recipe) for part, recipe in offers if part in self._spaces]
            self._winning = {space.part for space, _ in won}
            added = self._add(_in_turn(self._refinements(*one) for one in won), min(room, _GROWTH))
            while exhausted and not added and self._explored < _EXPLORATIONS:
                added = self._add(self._explorations(), min(room, 3 * _GROWTH))
            self.fetch(list(self._offers))
            return added

    def rewound(self) -> "Related":
        """Itself with its opening columns, so that each selection on it is the same search."""
        self._offers, self._explored, self._winning = dict(self._opening), 0, set()
        return self

    def shards(self) -> Iterator[Shard]:
        self.fetch(list(self._offers))
        return self._loaded(self.names)

    def read(self, names: Sequence[str]) -> pa.Table:
        self._recall(names)
        return super().read(names)

    def schema(self, names: Sequence[str]) -> Schema:
        self._recall(names)
        schema = super().schema(names)
        if rows := schema.reading.get("database"):
            rows["audit"] = self._audit
        return schema

    def fetch(self, added: Sequence[str]) -> None:
        dates = [n for n in added if n not in self._fetched and "since" in self._offers[n][1]]
        super().fetch(added)
        for name in dates:
            if later := (as_numbers(self._fetched[name].read([name])[0], name) < 0).sum():
                self._notes.append(
                    f"{name} is negative in {later:,} rows. If that date was not yet known, "
                    "ignore it."
                )

    def _release(self) -> None:
        self.close()

    def _add(self, proposals: Iterable[Proposal], room: float) -> list[str]:
        """Offer the first of the proposals that are new, and return their names."""
        added: list[str] = []
        for part, recipe in proposals:
            name = part.name_of(recipe)
            if len(added) < room and name not in self._offers and name not in self.first.names:
                self._offers[name] = part, recipe
                added.append(name)
        return added

    def _refinements(self, space: Space, winner: Json) -> list[Proposal]:
        """Its other windows, and then each other kind of refinement in turn."""
        kinds = space.refinements(winner)
        windows, *others = ([(space.part, recipe) for recipe in kind] for kind in kinds)
        further = (s for s in self._spaces.values() if s.route[: len(space.route)] == space.route)
        others.append([(s.part, recipe) for s in further for recipe in s.opening()])
        return [*windows, *_in_turn(others)]

    def _explorations(self) -> Iterator[Proposal]:
        """The next finer summaries of each route that has no winner."""
        self._explored += 1
        return _in_turn(
            [(part, r) for r in chain(*islice(space.explorations(), self._explored + 1))]
            for part, space in self._spaces.items()
            if part not in self._winning and not space.is_sideways and space.windows
        )

    def _recall(self, names: Sequence[str]) -> None:
        """Offer those of the names that an earlier search grew, as a checkpoint's are."""
        for name in (n for n in names if n not in self._offers and n not in self.first.names):
            for part, space in self._spaces.items():
                if name.startswith(f"{part.prefix}.") and (recipe := space.recipe(name)):
                    self._add([(part, recipe)], 1)

    def _audited(self) -> Json:
        """The links, and when each table's rows were taken to be known."""
        survey, links, times = self._survey, {}, dict[str, str]()
        for hop in dict.fromkeys(route[-1] for route in survey.routes):
            steps = dating(survey.steps((hop,)))
            clocks = [f"{'the end of ' * s.dates}{s.query.name}.{s.time}" for s in steps]
            rows = "many rows" if hop.many else "one row"
            rows = "rows counted" if survey.is_closed(hop) else rows
            when = f", known at {' and '.join(clocks)}" if clocks else ""
            links[f"{hop.start} → {hop.end}"] = rows + when
            times |= {step.query.name: str(step.time) for step in steps}
        static = [table.name for table in survey.static]
        return {"cutoff": survey.cutoff, "links": links, "times": times, "static": static}

    def _described(self) -> list[str]:
        survey, root = self._survey, self._survey.root.name
        ends: dict[tuple[str, str], str] = {}  # Only the first way to each is told.
        for link, rows in self._audit["links"].items():
            ends.setdefault((link.partition(" → ")[2], rows), f"Link {link}: {rows}.")
        notes = [*survey.notes, *ends.values()]
        direct = [space for space in self._spaces.values() if len(space.route) == 1]
        for part in (space.part for space in direct):
            if any(step.query.name == root for step in part.steps[0].parents):
                notes.append(
                    f"{part.prefix} has the time of {root}, so a row's own are not used. "
                    "If they are all known at its cut-off, call the table static."
                )
        if survey.cutoff and any(survey.is_closed(route[-1]) for route in survey.routes):
            notes.append(
                f"To use the values of earlier rows of {root!r}, its target included, say "
                f"when they became known: times= (--time-of {root}.COLUMN)."
            )
        if idle := [space.part.prefix for space in direct if not space.windows]:
            notes.append(f"Left out, as they reach no rows or too many: {abridged(idle, 6)}.")
        if len(survey.routes) == MOST_ROUTES:
            notes.append(f"Only the {MOST_ROUTES} shortest routes are used. Ignore some tables.")
        return notes

    def _identifier(self) -> str | None:
        """A column that is named as a key, and tells the rows apart."""
        named = filter(self._survey.rows.is_identifier, self._own)
        columns = ((name, self.first.read([name])) for name in named if name != self.time)
        unique = (n for n, c in columns if not c[n].null_count and not len(keys.repeats(c)))
        return next(unique, None)

    def _parent(self) -> str | None:
        """The link that groups the rows most finely. Without one, `select` looks for a cluster."""
        starts = {route[0].start.columns for route in self._survey.routes}
        shared = self.first.read(sorted(columns[0] for columns in starts if len(columns) == 1))
        counts = {n: len(pc.unique(shared[n])) for n in shared.column_names}
        grouping = (name for name in counts if counts[name] < self.n_rows)
        finest = max(grouping, key=lambda name: counts[name], default=None)
        is_sound = finest and counts[finest] >= _FEWEST_CLUSTERS and not shared[finest].null_count
        return finest if is_sound else None


def _lookup(survey: Survey, route: Route) -> RouteLookup:
    """The columns of the row at the end of a route, and the days since each of its dates."""
    (table, key), offer = route[-1].end, list[Json]()
    for name in table.usable:
        if name not in key and not table.is_serial(name):
            offer.append({"column": name})
            if table.kind(name) == "time" and survey.in_seconds:
                offer.append({"column": name, "since": True})
    return RouteLookup(offer=offer, **survey.origin(route))


def _in_turn(lists: Iterable[Sequence[Proposal]]) -> Iterator[Proposal]:
    """The first of each list, then the second of each, so that all share the room."""
    return filter(None, chain.from_iterable(zip_longest(*lists)))
