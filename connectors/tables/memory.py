"""Columns that are already in memory, as a source. Nothing here copies them."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamsel.connectors.limits import shard_spans
from streamsel.connectors.named import NamedSource
from streamsel.data.source import Columns, LoadedShard, Matrix, Numbered, Shard, names_of


@dataclass(frozen=True)
class _NumberedThen(Sequence[str]):
    """Millions of numbered columns, which are never listed, and then a few with names."""

    numbered: Numbered
    named: list[str]

    def __len__(self) -> int:
        return len(self.numbered) + len(self.named)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        beyond = range(len(self))[index] - len(self.numbered)
        return self.numbered[beyond] if beyond < 0 else self.named[beyond]

    def __contains__(self, name: object) -> bool:
        return name in self.numbered or name in self.named

    def index(self, name: Any, start: int = 0, stop: int | None = None) -> int:
        if name in self.numbered:
            return self.numbered.index(name)
        return len(self.numbered) + self.named.index(name)


class MemorySource(NamedSource):
    """Tables and matrices of equal length, side by side."""

    def __init__(self, parts: Sequence[Columns], origin: str = "the data") -> None:
        self.parts = parts
        names = list(map(names_of, parts))
        self._starts = [0, *accumulate(map(len, names))]
        first, later = names[0] if names else [], [name for some in names[1:] for name in some]
        if later:
            first = _NumberedThen(first, later) if isinstance(first, Numbered) else [*first, *later]
        super().__init__(first, origin)

    @property
    def n_rows(self) -> int:
        return self.parts[0].num_rows if self.parts else 0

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
            columns += arrow_columns(self.parts[index], [at - self._starts[index] for at in group])
        return columns

    def _type(self, position: int) -> pa.DataType:
        index = self._part_index(position)
        part = self.parts[index]
        if isinstance(part, Matrix):
            return pa.from_numpy_dtype(part.values.dtype)
        return part.field(position - self._starts[index]).type

    def _part_index(self, position: int) -> int:
        return bisect_right(self._starts, position) - 1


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
