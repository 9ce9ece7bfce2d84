"""Any source read by ranges of rows, for tables that are too long to hold a column of."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, cast

import numpy as np
import pyarrow as pa

from streamsel.connectors.spool import spool
from streamsel.connectors.tables.source import MemoryPart, TableSource, beside
from streamsel.data.source import Matrix, Source, contents

_DIGESTED_CELLS = 1 << 20


@dataclass(frozen=True)
class RowShard:
    """Some rows. For a file it pickles as a small description, which a worker opens itself."""

    start: int
    stop: int
    source: TableSource
    #: The row of the whole at which `source` begins.
    first: int = 0

    def batches(self, names: Sequence[str], size: int) -> Iterator[pa.Table]:
        """The named columns, `size` rows at a time. The last batch may be shorter."""
        return self.source.scan(names, size, range(self.start - self.first, self.stop - self.first))

    def __reduce__(self) -> tuple[Any, ...]:
        """Of data in memory it takes only its own rows along."""
        held = [part.columns for part in self.source.parts if isinstance(part, MemoryPart)]
        if len(held) < len(self.source.parts):
            return RowShard, (self.start, self.stop, self.source, self.first)
        own = (columns.slice(self.start - self.first, self.stop - self.start) for columns in held)
        # A slice of an Arrow table would be pickled with all the rows that it was cut from.
        parts = [MemoryPart(c if isinstance(c, Matrix) else c.take(np.arange(len(c)))) for c in own]
        return RowShard, (self.start, self.stop, self.source.changed(parts=parts), self.start)


def row_shards(source: Source, names: Sequence[str], least_rows: int) -> list[RowShard]:
    """All the rows in order, cut where the storage allows. They can read the columns `names`."""
    source.schema([name for name in names if name not in source.names])  # Refuses an unknown name.
    source = by_rows(source, names).resolved(names)
    cuts = [0]
    for cut in source.parts[0].cuts or range(source.n_rows)[::least_rows]:
        if cuts[-1] + least_rows <= cut < source.n_rows:
            cuts.append(cut)
    return [RowShard(start, stop, source) for start, stop in pairwise([*cuts, source.n_rows])]


def row_batches(source: Source, names: Sequence[str], size: int) -> Iterator[pa.Table]:
    """A source that can give only whole columns is read whole."""
    if source.n_rows > size and has_rows(source):
        return by_rows(source, names).scan(names, size)
    whole = source.read(names)
    return (whole.slice(start, size) for start in range(0, max(len(whole), 1), size))


def has_rows(source: Source) -> bool:
    """Whether it gives some columns as a `TableSource`, as a table, a file and a query do."""
    return hasattr(source, "on_disk")


def by_rows(source: Any, names: Sequence[str]) -> TableSource:
    """A source that can give only whole columns, such as a join, is copied one at a time."""
    if has_rows(source):
        return cast(TableSource, source.on_disk(names))
    columns = (source.read([name]) for name in names)
    return beside([spool(c.to_batches(1 << 16), c.schema) for c in columns], "the data")


def fingerprint_by_rows(source: Source) -> str:
    """A digest that changes when the data does, for which no column is held whole."""
    names = list(source.names)
    if has_rows(source):
        source = by_rows(source, names).unconverted
        if stored := source.parts[0].fingerprint():
            return stored
    digest = hashlib.sha256("\0".join(names).encode())
    for table in row_batches(source, names, _DIGESTED_CELLS // len(names) + 1):
        for part in contents(table):
            digest.update(part)
    return digest.hexdigest()
