"""Several queries as one source, aligned on keys and run only when the stream reaches them."""

import threading
import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from streamsel.connectors.database import keys
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.part import Lookup, Part, Recipes, Request, looked_up
from streamsel.connectors.database.rows import (
    Kept,
    QuerySource,
    check_columns,
    is_savable,
    slabs,
    trained_kinds,
)
from streamsel.data.schema import ColumnSpec, Kind, Schema, kind_of
from streamsel.data.source import LoadedShard, Matrix, Shard, Source
from streamsel.errors import StreamselError


def join(first: Any, *others: Any, key: keys.Key | None = None) -> "Joined":
    """One source with the rows of `first`, and the columns of `others` beside its own.

    Each of `others` is a `sql`, `long` or `aggregate` source, or any other table. It is matched
    on its own key, or else on the join's, which must name columns of `first` too. `key`
    identifies the rows, and is by default that of `first`.

    Queries on one URL share a snapshot. It ends when all have run, when the source is closed
    (it is a context manager), or when nothing refers to it.
    """
    from streamsel.connectors.opening import open_source

    first, *sources = (s if isinstance(s, Source) else open_source(s) for s in (first, *others))
    added = []
    if isinstance(first, Joined):
        key, added, first = key or first.key_columns, list(first.added), first.first
    columns = keys.key_columns(key) or getattr(first, "key_columns", ())
    for position, source in enumerate(sources, 2):
        if isinstance(source, Joined) and source.stands_alone:
            added += source.added
            continue
        on = getattr(source, "key_columns", ()) or columns
        if not on:
            raise StreamselError(
                f"Source {position} of the join has no key, and rows are never matched by "
                "position. Give key= to the join, or to that source."
            )
        if isinstance(source, QuerySource):
            added.append(Queried(Lookup(source.query, on), source.session))
        else:
            added.append(Opened(source, on, f"source {position} of the join"))
    return Joined(first, added, columns)


def alone(part: Part, session: Session) -> "Joined":
    """A part as a source of its own, with a row for each of its keys."""
    if not part.key:
        raise StreamselError(
            f"Give key=, the column that says whose each row of {part.query.title} is."
        )
    first = QuerySource(session, replace(part.query, distinct=part.key))
    return Joined(first, [Queried(part, session)], part.key)


@dataclass(frozen=True)
class Queried:
    """A part on its database. `recipes` are given when a model has recorded them."""

    part: Part
    session: Session
    recipes: Recipes | None = None


@dataclass(frozen=True)
class Opened:
    """A table that is not a query, such as a file."""

    source: Source
    key: tuple[str, ...]
    title: str


@dataclass(eq=False)
class _Group:
    """Columns that are fetched together."""

    added: Queried | Opened
    recipes: dict[str, Any] = field(default_factory=dict)
    sparse: list[Matrix] = field(default_factory=list)


class Joined(Source):
    """`needed` and `kinds` are as for `QuerySource`."""

    def __init__(
        self,
        first: Source,
        added: Sequence[Queried | Opened],
        key: Sequence[str],
        *,
        needed: Sequence[str] | None = None,
        kinds: Mapping[str, Kind] | None = None,
    ) -> None:
        self.key_columns, self.key = tuple(key), key[0] if len(key) == 1 else None
        self._kinds = kinds or {}
        self._sessions: list[Session] = []
        self.added = [
            Queried(one.part, self._shared(one.session), one.recipes)
            if isinstance(one, Queried)
            else one
            for one in added
        ]
        if isinstance(first, QuerySource):
            # Weakly, so that dropping the source ends its snapshot at once.
            release, session = weakref.WeakMethod(self._release), self._shared(first.session)
            first = QuerySource(
                session,
                first.query,
                key,
                needed=None if needed is None else [*needed, *self._needs],
                kinds=kinds,
                idle=lambda: (release() or session.close)(),
            )
        self.first = first
        self._kept = Kept()
        self._sparse: dict[str, tuple[Matrix, int]] = {}
        self._notes: list[str] = []
        self._reported: set[int] = set()
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the snapshot. Columns that were fetched stay readable."""
        for session in self._sessions:
            session.close()

    @property
    def stands_alone(self) -> bool:
        """Whether it is a bare `long` or `aggregate`, whose rows are its distinct keys."""
        bare = isinstance(self.first, QuerySource) and self.first.query.distinct
        return bool(bare) and len(self.added) == 1

    def for_model(self, schema: Schema) -> "Joined":
        """The same join for a model's columns, some of which may have no rows in this data."""
        lacking = [c for c in schema.columns if "part" in c.origin and c.name not in self._group_of]
        # Without a key, only this source can say later which row was which.
        repeatable = isinstance(self.first, QuerySource) and self.key_columns
        if not lacking and (not repeatable or self._started):
            return self
        offered: dict[int, dict[str, Any]] = {id(one): {} for one in self.added}
        for name, group in self._group_of.items():
            offered[id(group.added)][name] = group.recipes[name]
        for column in lacking:
            kind, recipe = column.origin["part"]["kind"], column.origin["recipe"]
            alike = [q for q in self.added if isinstance(q, Queried) and q.part.kind == kind]
            makers = [q for q in alike if q.part.would_name(recipe) == column.name]
            makers = [q for q in makers if q.part.to_json() == column.origin["part"]] or makers
            if len(makers) == 1 and column.name not in self.first.names:
                offered[id(makers[0])][column.name] = recipe
        added = [
            replace(one, recipes=offered[id(one)]) if isinstance(one, Queried) else one
            for one in self.added
        ]
        needed = [name for name in schema.names if name in self.first.names]
        kinds = trained_kinds(schema)
        return Joined(self.first, added, self.key_columns, needed=needed, kinds=kinds)

    @property
    def notes(self) -> Sequence[str]:
        return [*self.first.notes, *dict.fromkeys(self._notes)]

    @property
    def names(self) -> Sequence[str]:
        return [*self.first.names, *self._group_of]

    @property
    def n_rows(self) -> int:
        return self.first.n_rows

    def shards(self) -> Iterator[Shard]:
        groups = dict.fromkeys(self._group_of.values())
        yield from self.first.shards()
        for group in groups:
            names, one = list(group.recipes), group.added
            if isinstance(one, Queried) and one.part.sparse:
                yield LoadedShard(self._load(group, names))
                continue
            if isinstance(one, Queried) and not one.session.owned:
                self._fetch(names)  # Another thread may load the shard, but not use the connection.
            for slab in slabs(names, self.n_rows):
                yield _LateShard(self, group, slab)

    def read(self, names: Sequence[str]) -> pa.Table:
        own = [name for name in names if name not in self._group_of]
        if not set(own) <= set(self.first.names):
            check_columns(own, self.names, "the join")
        dense = [n for n in self._fetch(names) if n not in self._sparse]
        found: dict[str, Any] = {}
        for table in (self.first.read(own), self._kept.read(dense)):
            found.update(zip(table.column_names, table.columns, strict=True))
        for name in set(names) & self._sparse.keys():
            matrix, position = self._sparse[name]
            found[name] = matrix.column(position)
        return pa.table({name: found[name] for name in names})

    def schema(self, names: Sequence[str]) -> Schema:
        own = self.first.schema([name for name in names if name not in self._group_of])
        queries = [one.part.query for one in self.added if isinstance(one, Queried)]
        # Only a join within one database can be run again from a URL, or written as SQL.
        recorded = len(queries) == len(self.added) and len(self._sessions) == 1
        recorded = recorded and "database" in own.reading and all(map(is_savable, queries))
        columns = {column.name: column for column in own.columns}
        added = [name for name in names if name in self._group_of]
        self._fetch([name for name in added if not _is_numeric(self._group_of[name].added)])
        for name in added:
            group, origin = self._group_of[name], {}
            if recorded and isinstance(group.added, Queried):
                origin = {"part": group.added.part.to_json(), "recipe": group.recipes[name]}
            kind = kind_of(self._kept.types.get(name, pa.float64())) or "category"
            columns[name] = ColumnSpec(name, kind, origin=origin)
        reading = {}
        if recorded:
            kinds = {column.name: column.kind for column in self.first.schema(self._needs).columns}
            reading = {"database": {**own.reading["database"], "kinds": kinds}}
        return Schema(tuple(columns[name] for name in dict.fromkeys(names)), reading)

    @property
    def _started(self) -> bool:
        ran = isinstance(self.first, QuerySource) and self.first.has_run
        return ran or bool(self._kept.types or self._sparse)

    @property
    def _needs(self) -> list[str]:
        needs = (one.part.needs if isinstance(one, Queried) else one.key for one in self.added)
        return list(dict.fromkeys(name for names in needs for name in names))

    @cached_property
    def _group_of(self) -> dict[str, _Group]:
        check_columns([*self.key_columns, *self._needs], self.first.names, "the first source")
        own = set(self.first.names)
        group_of: dict[str, _Group] = {}
        try:
            for one in self.added:
                groups: dict[Hashable, _Group] = {}
                title, recipes = _offered(one)
                for name, recipe in recipes.items():
                    if name in own or name in group_of:
                        raise StreamselError(
                            f"The column {name!r} of {title} is already in the join. Rename it "
                            "with AS, or give name= to a long table or an aggregate."
                        )
                    label = one.part.group(recipe) if isinstance(one, Queried) else None
                    group_of[name] = groups.setdefault(label, _Group(one))
                    group_of[name].recipes[name] = recipe
        finally:
            self._release()
        return group_of

    def _shared(self, session: Session) -> Session:
        for known in self._sessions:
            if known.same_database(session):
                return known
        self._sessions.append(Session(session.database))
        return self._sessions[-1]

    def _release(self) -> None:
        """Hold no lock before the first rows are read, or once the last columns are."""
        offered = vars(self).get("_group_of")
        fetched = len(self._kept.types) + len(self._sparse)
        if not self._started or (offered is not None and fetched == len(offered)):
            self.close()

    def _fetch(self, names: Sequence[str]) -> list[str]:
        """Make sure of the added columns among `names`, and return their names."""
        with self._lock:
            added = [name for name in dict.fromkeys(names) if name in self._group_of]
            missing: dict[_Group, dict[str, Any]] = {}
            for name in added:
                if name not in self._kept.types and name not in self._sparse:
                    group = self._group_of[name]
                    missing.setdefault(group, {})[name] = group.recipes[name]
            try:
                for group, recipes in missing.items():
                    for columns in self._aligned(group.added, recipes):
                        if isinstance(columns, Matrix):
                            group.sparse.append(columns)
                            self._sparse |= {n: (columns, i) for i, n in enumerate(columns.names)}
                        else:
                            self._kept.add(columns)
                    self._reported.add(id(group.added))
            except BaseException:
                self.close()
                raise
            self._release()
            return added

    def _aligned(self, one: Queried | Opened, recipes: Recipes) -> Iterator[pa.Table | Matrix]:
        first, report = self.first, id(one) not in self._reported
        n_rows = first.n_rows
        if isinstance(one, Opened):
            ours, theirs = first.read(one.key), one.source.read(one.key)
            rows = looked_up(ours, theirs, one.title, report, self._notes)
            self._notes += one.source.notes
            for slab in slabs(list(recipes), max(n_rows, len(theirs))):
                yield one.source.read(slab).take(rows)
            return
        query = first.query if isinstance(first, QuerySource) else None
        query = query if getattr(first, "session", None) is one.session else None
        request = Request(one.session, first, query, self._kinds, report, self._notes)
        yield from one.part.fetch(recipes, request)

    def _load(self, group: _Group, names: Sequence[str]) -> pa.Table | Matrix:
        self._fetch(list(group.recipes))
        if not group.sparse:
            return self._kept.read(names)
        if len(group.sparse) == 1 and group.sparse[0].names == names:
            return group.sparse[0]
        from scipy import sparse

        place = {n: i for i, n in enumerate(n for matrix in group.sparse for n in matrix.names)}
        whole = sparse.hstack([matrix.values for matrix in group.sparse], format="csc")
        return Matrix(names, whole[:, [place[name] for name in names]])


@dataclass(frozen=True)
class _LateShard:
    """Loading it runs its query, once. A worker is sent the columns, never the connection."""

    source: Joined
    group: _Group
    names: Sequence[str]

    def load(self) -> pa.Table | Matrix:
        return self.source._load(self.group, self.names)

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedShard, (self.load(),)


def _is_numeric(one: Queried | Opened) -> bool:
    return isinstance(one, Queried) and not isinstance(one.part, Lookup)


def _offered(one: Queried | Opened) -> tuple[str, Recipes]:
    if isinstance(one, Queried):
        recipes = one.part.recipes(one.session) if one.recipes is None else one.recipes
        return one.part.query.title, recipes
    check_columns(one.key, one.source.names, one.title)
    return one.title, {name: {} for name in one.source.names if name not in one.key}
