"""Several queries as one source, aligned on keys and run only when the stream reaches them."""

import threading
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from streamsel.connectors.database import keys
from streamsel.connectors.database.additions import Addition, Queried
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.part import Fetching, Part
from streamsel.connectors.database.results import slabs
from streamsel.connectors.database.rows import QuerySource, check_columns, is_savable
from streamsel.connectors.reading import Reading
from streamsel.connectors.rows import by_rows
from streamsel.connectors.tables.source import TableSource
from streamsel.connectors.values.columns import with_types
from streamsel.data.schema import ColumnSpec, Schema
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
    """`trained` is as for `QuerySource`. The queries on each database share one snapshot."""

    def __init__(
        self,
        first: Source,
        added: Sequence[Addition],
        key: Sequence[str],
        trained: Schema | None = None,
    ) -> None:
        self.key_columns, self.key = tuple(key), key[0] if len(key) == 1 else None
        self._trained, self._sessions = trained, list[Session]()
        self.added = [
            replace(one, session=self._shared(one.session)) if isinstance(one, Queried) else one
            for one in added
        ]
        if isinstance(first, QuerySource):
            session = self._shared(first.session)
            first = QuerySource(session, first.query, key, trained, shared=True)
            first.wanted += self._needs
        elif trained is not None:
            first = with_types(by_rows(first, first.names), Reading(), trained)
        self.first = first
        self._fetched: dict[str, TableSource] = {}
        self._notes: list[str] = []
        self._reported: set[Addition] = set()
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

    def rewound(self) -> Self:
        """Itself as a selection first meets it."""
        return self

    def for_model(self, schema: Schema) -> "Joined":
        """The same join for a model's columns, some of which may have no rows in this data."""
        lacking = [c for c in schema.columns if "part" in c.origin and c.name not in self.names]
        # Without a key, only this source can say later which row was which.
        unrepeatable = isinstance(self.first, QuerySource) and not self.key_columns
        if not lacking and (unrepeatable or self._started):
            return self
        added = list(self.added)
        for at, one in enumerate(added):
            if isinstance(one, Queried):
                recipes = {name: r for name, (maker, r) in self._offers.items() if maker is one}
                for column in lacking:
                    recipe, kind = column.origin["recipe"], column.origin["part"]["kind"]
                    if kind == one.part.kind and one.would_name(recipe) == column.name:
                        recipes[column.name] = recipe
                lacking = [column for column in lacking if column.name not in recipes]
                added[at] = replace(one, recipes=recipes)
        return Joined(self.first, added, self.key_columns, schema)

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
        yield from self.first.shards()
        for (one, _), names in self._grouped(list(self._offers)).items():
            if isinstance(one, Queried) and (one.part.sparse or not one.session.is_address):
                self.fetch(names)  # Another thread may load a shard, but not use the connection.
            if isinstance(one, Queried) and one.part.sparse:
                yield from self._fetched[names[0]].shards()
            else:
                yield from (LateShard(self, names, slab) for slab in slabs(names, self.n_rows))

    def read(self, names: Sequence[str]) -> pa.Table:
        own = [name for name in names if name not in self._offers]
        check_columns(own, self.names if own else (), "the join")
        first = self.first.read(own)
        self.fetch([name for name in names if name in self._offers])
        return pa.table(
            {n: self._fetched[n].read([n])[0] if n in self._offers else first[n] for n in names}
        )

    def read_rows(self, name: str, rows: keys.Positions) -> Any:
        """Some rows of a column, which the database computes only for those if it can."""
        if name not in self._offers or name in self._fetched:
            return self.read([name])[0].take(rows)
        one, recipe = self._offers[name]
        (found,) = one.fetch({name: recipe}, Fetching(self.first, self._trained, False, rows=rows))
        return found.read([name])[0]

    def as_written(self, name: str) -> Any:
        return self.read([name])[0] if name in self._offers else self.first.as_written(name)

    def schema(self, names: Sequence[str]) -> Schema:
        added = {name: self._offers[name] for name in names if name in self._offers}
        own = self.first.schema([*(name for name in names if name not in added), *self._needs])
        queried = [one for one in self.added if isinstance(one, Queried)]
        # Only a join within one database can be run again from a URL, or written as SQL.
        recorded = len(queried) == len(self.added) and len(self._sessions) == 1
        rows = own.reading.get("database") if recorded else None
        rows = rows if rows and all(is_savable(one.part.query) for one in queried) else None
        columns = {column.name: column for column in own.columns}
        for name, (one, recipe) in added.items():
            columns[name] = ColumnSpec(name, "number")
            if "function" not in recipe and "feature" not in recipe:
                self.fetch([n for n, (maker, _) in added.items() if maker is one])
                (columns[name],) = self._fetched[name].schema([name]).columns
            if rows and isinstance(one, Queried):
                origin = {"part": one.part.to_json(), "recipe": recipe}
                columns[name] = replace(columns[name], origin=origin)
                rows["types"] |= {
                    query.name: one.session.types(query) for query in one.part.queries
                }
        if rows:
            rows["kinds"] = Fetching(self.first, self._trained, False).kinds(self._needs)
        self._release()
        reading = {"database": rows} if rows else {}
        return Schema(tuple(columns[name] for name in dict.fromkeys(names)), reading)

    def fetch(self, added: Sequence[str]) -> None:
        """Run the queries for those of the added columns that are not yet kept."""
        with self._lock:
            missing = [name for name in dict.fromkeys(added) if name not in self._fetched]
            try:
                for (one, _), names in self._grouped(missing).items():
                    if isinstance(one, Queried) and one.part.sparse:  # They make one matrix.
                        names = [name for name, (maker, _) in self._offers.items() if maker is one]
                    fetching = Fetching(self.first, self._trained, one not in self._reported)
                    for columns in one.fetch({n: self._offers[n][1] for n in names}, fetching):
                        self._fetched |= dict.fromkeys(columns.names, columns)
                        self._notes += columns.notes
                    self._reported.add(one)
                    self._notes += fetching.notes
            except BaseException:
                self.close()
                raise
            self._release()

    @property
    def _started(self) -> bool:
        return bool(self._fetched) or (isinstance(self.first, QuerySource) and self.first.has_run)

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
            if not self._started:
                self.close()
        return offers

    def _shared(self, like: Session) -> Session:
        """Its own session on the same database, which ends when the source is dropped."""
        if not any(known.database == like.database for known in self._sessions):
            self._sessions.append(like if like.folder else Session(like.database))
        return next(known for known in self._sessions if known.database == like.database)

    def _grouped(self, names: Sequence[str]) -> dict[tuple[Addition, Hashable], list[str]]:
        """Added columns, by the query that fetches them."""
        groups: dict[tuple[Addition, Hashable], list[str]] = {}
        for name in names:
            one, recipe = self._offers[name]
            group = one.part.group(recipe) if isinstance(one, Queried) else None
            groups.setdefault((one, group), []).append(name)
        return groups

    def _release(self) -> None:
        """Hold no lock once the last columns are read."""
        if len(self._fetched) == len(self._offers):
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
