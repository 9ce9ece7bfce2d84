"""Several queries as one source, aligned on keys and run only when the stream reaches them."""

import threading
import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from streamsel.connectors.database.additions import Addition, Queried
from streamsel.connectors.database.drivers import Session, Snapshot
from streamsel.connectors.database.kept import Kept, slabs
from streamsel.connectors.database.part import Fetching, Lookup, Part
from streamsel.connectors.database.rows import QuerySource, check_columns, is_savable, trained_kinds
from streamsel.data.schema import ColumnSpec, Kind, Schema, kind_of
from streamsel.data.source import LoadedShard, Matrix, Shard, Source
from streamsel.data.storage import Json
from streamsel.errors import StreamselError


def alone(part: Part, session: Session) -> "Joined":
    """A part as a source of its own, with a row for each of its keys."""
    if not part.key:
        raise StreamselError(
            f"Give key=, the column that says whose each row of {part.query.title} is."
        )
    first = QuerySource(session, replace(part.query, distinct=part.key))
    return Joined(first, [Queried(part, session)], part.key)


class Joined(Source):
    """`needed` and `kinds` are as for `QuerySource`."""

    def __init__(
        self,
        first: Source,
        added: Sequence[Addition],
        key: Sequence[str],
        *,
        needed: Sequence[str] | None = None,
        kinds: Mapping[str, Kind] | None = None,
    ) -> None:
        self.key_columns, self.key = tuple(key), key[0] if len(key) == 1 else None
        self._kinds = kinds or {}
        self._snapshot = Snapshot()
        self.added = [
            replace(one, session=self._snapshot.session(one.session))
            if isinstance(one, Queried)
            else one
            for one in added
        ]
        if isinstance(first, QuerySource):
            # Weakly, so that dropping the source ends its snapshot at once.
            release = weakref.WeakMethod(self._release)
            session = self._snapshot.session(first.session)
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
        self._notes: list[str] = []
        self._reported: set[Addition] = set()
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the snapshot. Columns that were fetched stay readable."""
        self._snapshot.close()

    @property
    def stands_alone(self) -> bool:
        """Whether it is a bare `long` or `aggregate`, whose rows are its distinct keys."""
        bare = isinstance(self.first, QuerySource) and self.first.query.distinct
        return bool(bare) and len(self.added) == 1

    def for_model(self, schema: Schema) -> "Joined":
        """The same join for a model's columns, some of which may have no rows in this data."""
        lacking = [c for c in schema.columns if "part" in c.origin and c.name not in self._offers]
        # Without a key, only this source can say later which row was which.
        repeatable = isinstance(self.first, QuerySource) and self.key_columns
        if not lacking and (not repeatable or self._started):
            return self
        offered: dict[Addition, dict[str, Json]] = {one: {} for one in self.added}
        for name, (one, recipe) in self._offers.items():
            offered[one][name] = recipe
        for column in lacking:
            kind, recipe = column.origin["part"]["kind"], column.origin["recipe"]
            alike = [q for q in self.added if isinstance(q, Queried) and q.part.kind == kind]
            makers = [q for q in alike if f"{q.prefix}{q.part.would_name(recipe)}" == column.name]
            makers = [q for q in makers if q.part.to_json() == column.origin["part"]] or makers
            if len(makers) == 1 and column.name not in self.first.names:
                offered[makers[0]][column.name] = recipe
        added = [replace(a, recipes=offered[a]) if isinstance(a, Queried) else a for a in offered]
        needed = [name for name in schema.names if name in self.first.names]
        kinds = trained_kinds(schema)
        return Joined(self.first, added, self.key_columns, needed=needed, kinds=kinds)

    @property
    def notes(self) -> Sequence[str]:
        return [*self.first.notes, *dict.fromkeys(self._notes)]

    @property
    def names(self) -> Sequence[str]:
        return [*self.first.names, *self._offers]

    @property
    def n_rows(self) -> int:
        return self.first.n_rows

    def shards(self) -> Iterator[Shard]:
        groups = self._grouped(list(self._offers))
        yield from self.first.shards()
        for (one, _), names in groups.items():
            if isinstance(one, Queried) and one.part.sparse:
                self.fetch(names)
                yield LoadedShard(self._kept.matrix(names))
                continue
            if isinstance(one, Queried) and not one.session.is_address:
                self.fetch(names)  # Another thread may load the shard, but not use the connection.
            for slab in slabs(names, self.n_rows):
                yield LateShard(self, names, slab)

    def read(self, names: Sequence[str]) -> pa.Table:
        own = [name for name in names if name not in self._offers]
        if not set(own) <= set(self.first.names):
            check_columns(own, self.names, "the join")
        added = [name for name in names if name in self._offers]
        self.fetch(added)
        found: dict[str, Any] = {}
        for table in (self.first.read(own), self._kept.read(added)):
            found.update(zip(table.column_names, table.columns, strict=True))
        return pa.table({name: found[name] for name in names})

    def schema(self, names: Sequence[str]) -> Schema:
        own = self.first.schema([name for name in names if name not in self._offers])
        queries = [one.part.query for one in self.added if isinstance(one, Queried)]
        # Only a join within one database can be run again from a URL, or written as SQL.
        recorded = len(queries) == len(self.added) and len(self._snapshot.sessions) == 1
        recorded = recorded and "database" in own.reading and all(map(is_savable, queries))
        columns = {column.name: column for column in own.columns}
        added = {name: self._offers[name] for name in names if name in self._offers}
        self.fetch([name for name, (one, _) in added.items() if not _is_numeric(one)])
        for name, (one, recipe) in added.items():
            origin = {}
            if recorded and isinstance(one, Queried):
                origin = {"part": one.part.to_json(), "recipe": recipe}
            kind = kind_of(self._kept.types.get(name, pa.float64())) or "category"
            columns[name] = ColumnSpec(name, kind, origin=origin)
        reading = {}
        if recorded:
            kinds = {column.name: column.kind for column in self.first.schema(self._needs).columns}
            reading = {"database": {**own.reading["database"], "kinds": kinds}}
        return Schema(tuple(columns[name] for name in dict.fromkeys(names)), reading)

    def fetch(self, added: Sequence[str]) -> None:
        """Run the queries for those of the added columns that are not yet kept."""
        with self._lock:
            missing = [name for name in dict.fromkeys(added) if name not in self._kept.types]
            try:
                for (one, _), names in self._grouped(missing).items():
                    fetching = Fetching(self.first, self._kinds, one not in self._reported)
                    for columns in one.fetch({n: self._offers[n][1] for n in names}, fetching):
                        self._kept.add(columns)
                    self._reported.add(one)
                    self._notes += fetching.notes
            except BaseException:
                self.close()
                raise
            self._release()

    @property
    def _started(self) -> bool:
        ran = isinstance(self.first, QuerySource) and self.first.has_run
        return ran or bool(self._kept.types)

    @property
    def _needs(self) -> list[str]:
        return list(dict.fromkeys(name for one in self.added for name in one.needs))

    @cached_property
    def _offers(self) -> dict[str, tuple[Addition, Json]]:
        """For each added column, what adds it and its recipe."""
        check_columns([*self.key_columns, *self._needs], self.first.names, "the first source")
        own = set(self.first.names)
        offers: dict[str, tuple[Addition, Json]] = {}
        try:
            for one in self.added:
                for name, recipe in one.offered().items():
                    if name in own or name in offers:
                        raise StreamselError(
                            f"The column {name!r} of {one.title} is already in the join. Give "
                            "prefixes= to the join, or rename it with AS."
                        )
                    offers[name] = one, recipe
        finally:
            self._release()
        return offers

    def _grouped(self, names: Sequence[str]) -> dict[tuple[Addition, Hashable], list[str]]:
        """Added columns, by the query that fetches them."""
        groups: dict[tuple[Addition, Hashable], list[str]] = {}
        for name in names:
            one, recipe = self._offers[name]
            groups.setdefault((one, one.group(recipe)), []).append(name)
        return groups

    def _release(self) -> None:
        """Hold no lock before the first rows are read, or once the last columns are."""
        offers = vars(self).get("_offers")
        if not self._started or (offers is not None and len(self._kept.types) == len(offers)):
            self.close()


@dataclass(frozen=True)
class LateShard:
    """Loading it runs its group's query, once. A worker gets the columns, never the connection."""

    source: Joined
    group: Sequence[str]
    names: Sequence[str]

    def load(self) -> pa.Table | Matrix:
        self.source.fetch(self.group)
        return self.source.read(self.names)

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedShard, (self.load(),)


def _is_numeric(one: Addition) -> bool:
    return isinstance(one, Queried) and not isinstance(one.part, Lookup)
