"""Several queries as one source, aligned on keys and run only when the stream reaches them."""

import threading
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from streamsel.connectors.database import keys
from streamsel.connectors.database.parts import Columns, Fetching, Long, Part
from streamsel.connectors.database.query import to_json
from streamsel.connectors.database.routes import with_parents
from streamsel.connectors.database.rows import QuerySource, check_columns, typed
from streamsel.connectors.database.session import Session
from streamsel.connectors.rows import by_rows
from streamsel.connectors.tables.source import TableSource
from streamsel.data.progress import Progress
from streamsel.data.schema import ColumnSpec, Schema
from streamsel.data.source import LoadedShard, Shard, Source
from streamsel.data.storage import Json
from streamsel.errors import StreamselError

#: By column, the part that adds it and its recipe.
Offers = Mapping[str, tuple[Part, Json]]


class Joined(Source):
    """The rows of `first`, with the columns of `parts`. It closes the sessions of them all."""

    def __init__(self, first: Source, parts: Sequence[Part], key: Sequence[str]) -> None:
        self.first, self.parts = first, list(parts)
        self.key_columns, self.key = tuple(key), key[0] if len(key) == 1 else None
        #: Where `select` has it report.
        self.progress: Progress | None = None
        self._trained: Schema | None = None
        self._fetched: dict[str, TableSource] = {}
        self._notes: list[str] = []
        self._reported: set[Part] = set()
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the snapshot. Columns that were fetched stay readable."""
        for session in self.sessions:
            session.close()

    @property
    def sessions(self) -> list[Session]:
        every = (getattr(one, "session", None) for one in (self.first, *self.parts))
        return list(dict.fromkeys(filter(None, every)))

    def rewound(self) -> Self:
        """Itself as a selection first meets it."""
        return self

    def for_model(self, schema: Schema, recorded: Offers) -> Self:
        """The same rows, read as in training, with those `recorded` columns that it lacks.

        One of its own parts computes a column that it would offer if the data had rows for it.
        """
        other, present = copy(self), set(self.names)
        other._offers, other._fetched = dict(self._offers), dict(self._fetched)
        other._trained, other._notes, other.progress = schema, [*self._notes], None
        other.parts, other._reported = [*self.parts], {*self._reported}
        for name, (saved, recipe) in recorded.items():
            if name not in present:
                alike = (one for one in self.parts if one.kind == saved.kind != "lookup")
                part = next((one for one in alike if one.name_of(recipe) == name), saved)
                other._offers[name] = part, recipe
                other.parts += [part] * (part not in other.parts)
        if isinstance(self.first, QuerySource):
            other.first = first = self.first.for_model(schema)
            first.wanted, first.shared = first.wanted + other._needs, True
        else:
            other.first = typed(by_rows(self.first, self.first.names), schema)
        check_columns(other._needs, other.first.names, "the first source")
        return other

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
        """Queries run in the caller's thread, so a worker gets columns and never a connection."""
        yield from self.first.shards()
        for (part, _), names in self._grouped(self._offers).items():
            self.fetch(names)
            is_sparse = isinstance(part, Long)
            yield from self._fetched[names[0]].shards() if is_sparse else self._loaded(names)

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
        (found,) = self._columns([name], Fetching(self.first, self._trained, rows=rows))
        return found.read([name])[0]

    def as_written(self, name: str) -> Any:
        return self.read([name])[0] if name in self._offers else self.first.as_written(name)

    def schema(self, names: Sequence[str]) -> Schema:
        added = {name: self._offers[name] for name in names if name in self._offers}
        own = self.first.schema([*(name for name in names if name not in added), *self._needs])
        # Only a join within one database can be run again from a URL, or written as SQL.
        rows = own.reading.get("database") if len(self.sessions) == 1 else None
        rows = rows if rows and all(p.session and p.query.is_savable() for p in self.parts) else {}
        looked_up = [name for name, (_, recipe) in added.items() if "column" in recipe]
        self.fetch(looked_up)
        columns = {name: ColumnSpec(name, "number") for name in added}
        columns |= {name: self._fetched[name].schema([name]).columns[0] for name in looked_up}
        for name, (part, recipe) in added.items() if rows else ():
            origin = {"part": {"kind": part.kind, **to_json(part)}, "recipe": recipe}
            columns[name] = replace(columns[name], origin=origin)
            steps = with_parents(sum(part.lookups.values(), part.steps))
            for query in (part.query, *(step.query for step in steps)):
                rows["types"][query.name] = dict(part.session.types(query))
        if rows:
            rows["kinds"] = Fetching(self.first, self._trained).kinds(self._needs)
        self._release()
        columns |= {column.name: column for column in own.columns}
        reading = {"database": rows} if rows else {}
        return Schema(tuple(columns[name] for name in dict.fromkeys(names)), reading)

    def fetch(self, added: Sequence[str]) -> None:
        """Run the queries for those of the added columns that are not yet kept."""
        with self._lock:
            groups = self._grouped(n for n in dict.fromkeys(added) if n not in self._fetched)
            try:
                for done, ((part, _), names) in enumerate(groups.items()):
                    if self.progress:
                        asked = f"{len(names)} column{'s' * (len(names) > 1)} from {part.title}"
                        self.progress(asked, done, len(groups))
                    if isinstance(part, Long):
                        names = self._grouped(self._offers)[part, None]
                    notes = None if part in self._reported else self._notes
                    for columns in self._columns(names, Fetching(self.first, self._trained, notes)):
                        self._fetched |= dict.fromkeys(columns.names, columns)
                        self._notes += columns.notes
                    self._reported.add(part)
            except BaseException:
                self.close()
                raise
            self._release()

    def _loaded(self, names: Sequence[str]) -> Iterator[Shard]:
        return (LoadedShard(self.read(slab)) for slab in keys.slabs(names, self.n_rows))

    def _columns(self, names: Sequence[str], fetching: Fetching) -> Columns:
        """Of one group. A table that is no query has had its text typed already."""
        part, trained = self._offers[names[0]][0], self._trained
        for columns in part.fetch({name: self._offers[name][1] for name in names}, fetching):
            yield typed(columns, trained) if part.session or trained else columns

    @property
    def _needs(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.parts for name in part.needs))

    @cached_property
    def _offers(self) -> dict[str, tuple[Part, Json]]:
        check_columns([*self.key_columns, *self._needs], self.first.names, "the first source")
        own, offers = set(self.first.names), dict[str, tuple[Part, Json]]()
        try:
            for part in self.parts:
                for name, recipe in {part.name_of(r): r for r in part.recipes()}.items():
                    if name in own or name in offers:
                        raise StreamselError(
                            f"The column {name!r} of {part.title} is already in the join. Give "
                            "prefixes= to the join, or rename it with AS."
                        )
                    offers[name] = part, recipe
        finally:
            if not getattr(self.first, "has_run", False):  # There is no snapshot to keep yet.
                self.close()
        return offers

    def _grouped(self, names: Iterable[str]) -> dict[tuple[Part, Hashable], list[str]]:
        """Added columns, by the query that fetches them."""
        groups: dict[tuple[Part, Hashable], list[str]] = {}
        for name in names:
            part, recipe = self._offers[name]
            groups.setdefault((part, part.group(recipe)), []).append(name)
        return groups

    def _release(self) -> None:
        """Hold no lock once the last columns are read, or the last that a model needs."""
        waiting = self._offers.keys() - self._fetched.keys()
        if waiting.isdisjoint(self._trained.names if self._trained else waiting):
            self.close()
