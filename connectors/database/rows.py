"""The rows of one query as a source: run once, put in the order of the key, and kept on disk."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.connectors.database import keys
from streamsel.connectors.database.credentials import holds_password
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.kept import Kept, slabs
from streamsel.connectors.database.query import Query
from streamsel.connectors.named import NamedSource, beside
from streamsel.data.schema import ColumnSpec, Kind, Schema, kind_of
from streamsel.data.source import Shard, Source
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, unknown, warn


def check_columns(wanted: Sequence[str], names: Sequence[str], title: str) -> None:
    present = set(names)
    for name in wanted:
        if name not in present:
            raise unknown(f"column in {title} named", name, names)


class QuerySource(Source):
    """Nothing is asked of the database until it is needed.

    With `needed`, the query fetches those columns, and others only if they are read. `kinds`
    says what columns were in training. `idle` is called whenever the session may be closed.
    """

    def __init__(
        self,
        session: Session,
        query: Query,
        key: Sequence[str] = (),
        *,
        needed: Sequence[str] | None = None,
        kinds: Mapping[str, Kind] | None = None,
        idle: Callable[[], None] | None = None,
    ) -> None:
        self.session, self.query, self.key_columns = session, query, tuple(key)
        self.key = key[0] if len(key) == 1 else None
        self._needed, self._kinds, self._idle = needed, kinds, idle or session.close
        self._kept, self._n_rows = Kept(), 0
        self._names: Sequence[str] | None = None
        self._notes: list[str] = []
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return f"<{self.query.title} on {self.session.title}>"

    @property
    def has_run(self) -> bool:
        return bool(self._kept.sources)

    @property
    def notes(self) -> Sequence[str]:
        return tuple(self._notes)

    @property
    def names(self) -> Sequence[str]:
        if self._names is not None:
            return self._names
        with self._connected():
            return self._described()

    @property
    def n_rows(self) -> int:
        self._fetch(())
        return self._n_rows

    def shards(self) -> Iterator[Shard]:
        self._fetch(self.names)
        for source in self._kept.sources:
            yield from source.shards()

    def read(self, names: Sequence[str]) -> pa.Table:
        self._fetch(names)
        return self._kept.read(names)

    def on_disk(self, names: Sequence[str]) -> NamedSource:
        """The temporary files that hold these columns, which can be read by rows."""
        self._fetch(names)
        return beside(self._kept.sources, self.query.title)

    def schema(self, names: Sequence[str]) -> Schema:
        self._fetch(names)
        kinds = {name: kind_of(self._kept.types[name]) or "category" for name in names}
        columns = tuple(ColumnSpec(name, kind) for name, kind in kinds.items())
        if not is_savable(self.query):
            return Schema(columns)
        dialect = self.session.known_dialect
        rows: Json = {"query": self.query.to_json(), "key": list(self.key_columns)}
        rows |= {"folder": True} if self.session.folder else {}
        return Schema(columns, {"database": {"dialect": dialect and dialect.name, **rows}})

    def _described(self) -> Sequence[str]:
        if self._names is None:
            names = self.session.names(self.query)
            check_columns(self.key_columns, names, self.query.title)
            self._names = names
        return self._names

    @contextmanager
    def _connected(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            finally:
                self._idle()

    def _holds(self, names: Sequence[str]) -> bool:
        return self.has_run and all(name in self._kept.types for name in names)

    def _fetch(self, names: Sequence[str]) -> None:
        if self._holds(names):
            return
        with self._connected():
            if self._holds(names):  # Another thread has fetched them meanwhile.
                return
            wanted = self._described()
            check_columns([*names, *(self._needed or ())], wanted, self.query.title)
            # A second run takes every column, so that there is never a third.
            if self._needed is not None and not self.has_run:
                chosen = {*names, *self._needed, *self.key_columns}
                wanted = [name for name in wanted if name in chosen] or wanted[:1]
            self._run(wanted)

    def _run(self, names: Sequence[str]) -> None:
        result = self.session.select(self.query, names)
        order = None
        if self.key_columns:
            key = result.read(self.key_columns, dict.fromkeys(self.key_columns, "category"))
            order = keys.key_order(key)
            if not self.has_run:
                self._report_key(key)
        kept = Kept()
        for slab in slabs(names, result.n_rows):
            if order is None:
                kept.add_rows(result.scan(slab, self._kinds))
            else:
                kept.add(result.read(slab, self._kinds).take(order))
        for name in self._kept.types:
            before, now = self._kept.read([name])[0], kept.read([name])[0]
            if not before.equals(now) and not _equal_but_for_nan(before, now):
                raise StreamselError(
                    f"The rows of {self.query.title} changed, or came in another order, between "
                    "two readings. Pass connectors.sql(url, query), which reads them once."
                )
        self._n_rows, self._notes, self._kept = result.n_rows, result.notes, kept
        if order is not None:
            self._notes.append(
                f"Rows are in the order of {', '.join(map(repr, self.key_columns))}."
            )

    def _report_key(self, key: pa.Table) -> None:
        if len(repeats := keys.repeats(key)):
            warn(
                f"The key is not unique in {self.query.title}: {len(repeats):,} rows repeat one, "
                f"such as {keys.shown(key, repeats[0])}. Remove the repeats, or if they are one "
                "unit's rows name it as cluster."
            )
        if nulls := len(key) - len(keys.complete(key)):
            warn(f"The key is null in {nulls:,} rows of {self.query.title}.")


def trained_kinds(schema: Schema) -> dict[str, Kind]:
    """What a model's columns, and the keys and cut-offs of its joins, were in training."""
    kinds = {column.name: column.kind for column in schema.columns}
    return {**kinds, **schema.reading.get("database", {}).get("kinds", {})}


def is_savable(query: Query) -> bool:
    if holds_password(f"{query.text} {query.parameters}"):
        warn(
            "A query holds a password, so the model does not record its queries. "
            "Give the source again to predict."
        )
        return False
    return True


def _equal_but_for_nan(one: Any, other: Any) -> bool:
    floating = pa.types.is_floating(one.type) and one.type == other.type
    return floating and np.array_equal(one.to_numpy(), other.to_numpy(), equal_nan=True)
