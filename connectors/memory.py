"""Columns that are already in memory, as a source. Nothing here copies them."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.connectors.limits import shard_spans
from streamsel.connectors.named import NamedSource
from streamsel.source import LoadedShard, Matrix, Shard

Part = pa.Table | Matrix


class MemorySource(NamedSource):
    """Tables and matrices of equal length, side by side."""

    def __init__(self, parts: Sequence[Part], origin: str = "the data") -> None:
        self.parts = parts
        names = [LoadedShard(part).names for part in parts]
        self._starts = [0, *accumulate(map(len, names))]
        super().__init__(names[0] if len(parts) == 1 else [n for ns in names for n in ns], origin)

    @property
    def n_rows(self) -> int:
        return length(self.parts[0]) if self.parts else 0

    def shards(self) -> Iterator[Shard]:
        for part in self.parts:
            if isinstance(part, Matrix):
                yield LoadedShard(part)
                continue
            # Narrow types count as the float64 that they may be widened to.
            sizes = (max(c.get_total_buffer_size(), 8 * len(c)) for c in part.columns)
            for span in shard_spans(sizes):
                yield LoadedShard(part if len(span) == part.num_columns else part.select(span))

    def _take(self, positions: Sequence[int]) -> list[Any]:
        columns = []
        for index, group in groupby(positions, self._part_index):
            columns += take(self.parts[index], [at - self._starts[index] for at in group])
        return columns

    def _type(self, position: int) -> pa.DataType:
        index = self._part_index(position)
        part = self.parts[index]
        if isinstance(part, Matrix):
            return pa.from_numpy_dtype(part.values.dtype)
        return part.field(position - self._starts[index]).type

    def _part_index(self, position: int) -> int:
        return bisect_right(self._starts, position) - 1


def length(part: Part) -> int:
    return int((part.values if isinstance(part, Matrix) else part).shape[0])


def take(part: Part, positions: Sequence[int]) -> list[Any]:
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
    return [pa.array(column, from_pandas=True) for column in columns]
