"""Columns that are already in memory, as a source. Nothing here copies them."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from streamsel.connectors.limits import shard_spans
from streamsel.connectors.tables.source import Part, TableSource
from streamsel.data.source import Columns, LoadedShard, Matrix, Shard


class MemorySource(TableSource):
    def __init__(self, parts: Sequence[Columns], origin: str = "the data") -> None:
        super().__init__([MemoryPart(columns) for columns in parts], origin)


class MemoryPart(Part):
    """A table or a matrix."""

    def __init__(self, columns: Columns) -> None:
        self.columns, self.names, self.n_rows = columns, columns.column_names, columns.num_rows
        self.schema = pa.schema([]) if isinstance(columns, Matrix) else columns.schema

    def type(self, position: int) -> pa.DataType:
        if isinstance(self.columns, Matrix):
            return pa.from_numpy_dtype(self.columns.values.dtype)
        return super().type(position)

    def scan(self, positions: Sequence[int], rows: range, size: int) -> Iterator[pa.Table]:
        held = self.columns
        if not isinstance(held, Matrix):  # To slice a table costs something for every column.
            held, positions = held.select(positions), range(len(positions))
        for start in rows[::size]:
            yield held.slice(start, min(size, rows.stop - start)).select(positions)

    def shards(self) -> Iterator[Shard]:
        held = self.columns
        if isinstance(held, Matrix):
            yield LoadedShard(held)
            return
        for span in shard_spans((c.get_total_buffer_size() for c in held.columns), self.n_rows):
            yield LoadedShard(held if len(span) == held.num_columns else held.select(span))
