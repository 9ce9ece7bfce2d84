"""A pandas index that was saved among the columns. It labels the rows, and is not data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from streamsel.data.source import Columns, ForwardingSource, Shard, Source


def without_index(source: Source, schema: pa.Schema) -> Source:
    saved = (schema.pandas_metadata or {}).get("index_columns", ())
    index = [name for name in saved if isinstance(name, str) and name in source.names]
    return _Unlisted(source, index) if index else source


class _Unlisted(ForwardingSource):
    """Some columns are no candidates, but can still be read by name, as a key or a target."""

    def __init__(self, inner: Source, unlisted: Sequence[str]) -> None:
        self.inner, self._unlisted = inner, unlisted

    @property
    def notes(self) -> Sequence[str]:
        named = [repr(name) for name in self._unlisted if not name.startswith("__index_level_")]
        note = f"Left out the pandas index, {', '.join(named)}; reset_index() makes it data."
        return [*self.inner.notes, note] if named else self.inner.notes

    @property
    def names(self) -> Sequence[str]:
        return self._listed(self.inner.names)

    def shards(self) -> Iterator[Shard]:
        for shard in self.inner.shards():
            if names := self._listed(shard.names):
                yield _NarrowedShard(shard, names)

    def _listed(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self._unlisted]


@dataclass(frozen=True)
class _NarrowedShard:
    base: Shard
    names: Sequence[str]

    def load(self) -> Columns:
        table: pa.Table = self.base.load()
        return table.select(self.names)
