"""The rows of one query as a source: run once, put in order, and kept on disk."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any

import pyarrow as pa

from streamsel.connectors.columns import with_types
from streamsel.connectors.database import keys
from streamsel.connectors.database.query import Query, to_json
from streamsel.connectors.database.session import Session
from streamsel.connectors.reading import Reading
from streamsel.connectors.tables.source import TableSource, beside
from streamsel.data.schema import Schema
from streamsel.data.source import Shard, Source, contents
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, unknown, warn


def typed(rows: TableSource, trained: Schema | None, keys: Sequence[str] = ()) -> TableSource:
    """With their text read as a file's is, or as it was when a model was `trained`."""
    return with_types(rows, Reading(), trained, unused=keys)


def check_columns(wanted: Sequence[str], names: Sequence[str], title: str) -> None:
    present = set(names)
    for name in wanted:
        if name not in present:
            raise unknown(f"column in {title} named", name, names)


class QuerySource(Source):
    """Nothing is asked of the database until it is needed.

    With the schema that a model was `trained` on, the query fetches those columns, and others only
    if they are read. A `shared` session is left open, for whoever shares it to close.
    """

    def __init__(
        self,
        session: Session,
        query: Query,
        key: Sequence[str] = (),
        trained: Schema | None = None,
        *,
        shared: bool = False,
    ) -> None:
        self.session, self.query, self.key_columns = session, query, tuple(key)
        self.key = key[0] if len(key) == 1 else None
        self._trained, self.shared = trained, shared
        #: The columns that the first run fetches for a model.
        self.wanted = [*key, *(trained.names if trained else ())]
        self._rows: TableSource | None = None
        self._notes: list[str] = []
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return f"<{self.query.title} on {self.session.title}>"

    def for_model(self, schema: Schema) -> "QuerySource":
        """The same rows, read as in training. Without a key, a user's must not run again."""
        other = QuerySource(self.session, self.query, self.key_columns, schema)
        other.names = self.names
        if self.has_run or not (self.key_columns or self._trained):
            other._rows = typed(self.on_disk(self.names).unconverted, schema)
        return other

    @property
    def has_run(self) -> bool:
        return self._rows is not None

    @property
    def notes(self) -> Sequence[str]:
        return [*(self._rows.notes if self._rows else ()), *self._notes]

    @cached_property
    def names(self) -> Sequence[str]:
        with closing(self.session):  # Until the first rows are read, there is no snapshot to keep.
            names = list(self.session.types(self.query))
        check_columns(self.key_columns, names, self.query.title)
        return names

    @property
    def n_rows(self) -> int:
        return self.on_disk(()).n_rows

    def shards(self) -> Iterator[Shard]:
        return self.on_disk(self.names).shards()

    def read(self, names: Sequence[str]) -> pa.Table:
        return self.on_disk(names).read(names)

    def as_written(self, name: str) -> Any:
        return self.on_disk([name]).as_written(name)

    def on_disk(self, names: Sequence[str]) -> TableSource:
        """The temporary files that hold these columns, which can be read by rows."""
        with self._lock:
            if self._rows is None or not all(map(self._rows.has, names)):
                wanted = self.names
                check_columns(names, wanted, self.query.title)
                # A second run takes every column, so that there is never a third.
                if self._trained is not None and not self.has_run:
                    chosen = {*names, *self.wanted}
                    wanted = [name for name in wanted if name in chosen] or wanted[:1]
                try:
                    self._rows = typed(self._run(wanted), self._trained, [self.key or ""])
                finally:
                    if not self.shared:
                        self.session.close()
            return self._rows

    def schema(self, names: Sequence[str]) -> Schema:
        columns = self.on_disk(names).schema(names).columns
        if not self.query.is_savable():
            return Schema(columns)
        types = self.session.types(self.query)
        rows: Json = {
            "dialect": self.session.vendor or None,
            "query": to_json(self.query),
            "key": list(self.key_columns),
            "types": {"": {name: types[name] for name in names if types.get(name)}},
            "folder": self.session.folder is not None,
        }
        return Schema(columns, {"database": rows})

    def _run(self, names: Sequence[str]) -> TableSource:
        rows, title = self.session.select(self.query, names), self.query.title
        if self.key_columns:
            key = rows.read(self.key_columns)
            if not self.has_run:
                _report_key(key, title)
            if not self.query.is_ordered(self.session.vendor):
                same = {name: name for name in rows.names}
                rows = beside(keys.taken(rows, same, keys.key_order(key), title), title)
                listing = ", ".join(map(repr, self.key_columns))
                self._notes = [f"Rows are in the order of {listing}."]
        for name in self._rows.names if self._rows else ():
            before, now = pa.table({name: self.as_written(name)}), rows.read([name])
            if list(contents(before)) != list(contents(now)):
                raise StreamselError(
                    f"The rows of {title} changed, or came in another order, between "
                    "two readings. Pass connectors.sql(url, query), which reads them once."
                )
        return rows


def _report_key(key: pa.Table, title: str) -> None:
    if len(repeats := keys.repeats(key)):
        warn(
            f"The key is not unique in {title}: {len(repeats):,} rows repeat one, such as "
            f"{keys.shown(key, repeats[0])}. Remove the repeats, or if they are one unit's rows "
            "name it as cluster."
        )
    if nulls := keys.codes(key).null_count:
        warn(f"The key is null in {nulls:,} rows of {title}.")
