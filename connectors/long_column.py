"""A column that stays in its file, and is read a stretch at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from streamsel.connectors.stacking import rebatched


@dataclass(frozen=True)
class LongColumn:
    """`tables` gives its rows in order, as tables of this one column."""

    type: pa.DataType
    n_rows: int
    tables: Callable[[], Iterable[pa.Table]]

    def __len__(self) -> int:
        return self.n_rows

    def stretches(self, size: int) -> Iterator[pa.ChunkedArray]:
        return (table.column(0) for table in rebatched(self.tables(), size))


def stretches(
    column: pa.Array | pa.ChunkedArray | LongColumn, size: int
) -> Iterator[pa.Array | pa.ChunkedArray]:
    """Any column, `size` rows at a time."""
    if isinstance(column, LongColumn):
        return column.stretches(size)
    return (column.slice(start, size) for start in range(0, len(column), size))
