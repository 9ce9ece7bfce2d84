"""Columns that are already in memory, as a source. Nothing here copies them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamsel.connectors.limits import shard_spans
from streamsel.connectors.tables.source import TableSource
from streamsel.data.source import Columns, LoadedShard, Matrix, Shard, names_of


class MemorySource(TableSource):
    def __init__(self, parts: Sequence[Columns], origin: str = "the data") -> None:
        super().__init__([MemoryPart(columns) for columns in parts], origin)


class MemoryPart:
    """A table or a matrix."""

    cuts: Sequence[int] = ()

    def __init__(self, columns: Columns) -> None:
        self.columns, self.names, self.n_rows = columns, names_of(columns), columns.num_rows
        self.schema = pa.schema([]) if isinstance(columns, Matrix) else columns.schema

    def type(self, position: int) -> pa.DataType:
        if isinstance(self.columns, Matrix):
            return pa.from_numpy_dtype(self.columns.values.dtype)
        return self.schema.field(position).type

    def scan(self, positions: Sequence[int], rows: range, size: int) -> Iterator[pa.Table]:
        names = [self.names[at] for at in positions]
        held = self.columns
        if not isinstance(held, Matrix):
            held, positions = held.select(positions), range(len(positions))
        for start in rows[::size]:
            some = sliced(held, start, min(start + size, rows.stop))
            yield pa.table(arrow_columns(some, positions), names=names)

    def shards(self) -> Iterator[Shard]:
        held = self.columns
        if isinstance(held, Matrix):
            yield LoadedShard(held)
            return
        # Narrow types count as the float64 that they may be widened to.
        for span in shard_spans(max(c.get_total_buffer_size(), 8 * len(c)) for c in held.columns):
            yield LoadedShard(held if len(span) == held.num_columns else held.select(span))

    def fingerprint(self) -> None:
        return None


def sliced(columns: Columns, start: int, stop: int) -> Columns:
    if stop - start == columns.num_rows:
        return columns  # A slice of a sparse matrix is a copy.
    if isinstance(columns, Matrix):
        return Matrix(columns.names, columns.values[start:stop])
    return columns.slice(start, stop - start)


def arrow_columns(part: Columns, positions: Sequence[int]) -> list[Any]:
    """Some columns of a table or matrix, as Arrow columns."""
    if not isinstance(part, Matrix):
        return [part.column(position) for position in positions]
    values = part.values
    if not isinstance(values, np.ndarray):
        columns = list(values[:, positions].toarray(order="F").T)
    elif values.strides[0] == values.itemsize:
        columns = [values[:, position] for position in positions]
    else:
        # Gathering a band of rows at a time visits each cache line of a row-major array once.
        gathered = np.empty((len(positions), len(values)), values.dtype)
        index, band = np.asarray(positions), max(16, (1 << 15) // len(positions))
        for start in range(0, len(values), band):
            gathered[:, start : start + band] = values[start : start + band, index].T
        columns = list(gathered)
    return [numeric_column(column) for column in columns]


def numeric_column(values: NDArray[Any]) -> pa.Array:
    """An Arrow view of a 1-D array, with null for NaN. `pa.array` would import pandas."""
    absent = values != values
    valid = pa.py_buffer(np.packbits(~absent, bitorder="little")) if absent.any() else None
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffers = [valid, pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)
