"""Columns that have been fetched, kept so that no query runs twice."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from streamsel.connectors.limits import shard_spans
from streamsel.connectors.named import NamedSource
from streamsel.connectors.spool import spool
from streamsel.data.source import Matrix, Source


class Kept:
    """Columns of equal length, found by name: tables in temporary files, matrices in memory."""

    def __init__(self) -> None:
        self.sources: list[NamedSource] = []
        self.types: dict[str, pa.DataType] = {}
        self._holder: dict[str, Source] = {}
        self._sparse: dict[str, tuple[Matrix, int]] = {}

    def add(self, columns: pa.Table | Matrix) -> None:
        if isinstance(columns, Matrix):
            self.types |= dict.fromkeys(columns.names, pa.float64())
            self._sparse |= {name: (columns, at) for at, name in enumerate(columns.names)}
            return
        self.add_rows([columns])

    def add_rows(self, tables: Iterable[pa.Table]) -> None:
        """Columns that come some rows at a time, in at least one table."""
        rest = iter(tables)
        first = next(rest)
        batches = (batch for table in chain([first], rest) for batch in table.to_batches())
        self.sources.append(spool(batches, first.schema))
        self._holder |= dict.fromkeys(first.column_names, self.sources[-1])
        self.types.update(zip(first.column_names, first.schema.types, strict=True))

    def read(self, names: Sequence[str]) -> pa.Table:
        found: dict[str, Any] = {}
        for source in dict.fromkeys(self._holder[name] for name in names if name in self._holder):
            table = source.read([name for name in names if self._holder.get(name) is source])
            found.update(zip(table.column_names, table.columns, strict=True))
        for name in self._sparse.keys() & names:
            matrix, position = self._sparse[name]
            found[name] = matrix.column(position)
        return pa.table({name: found[name] for name in names})

    def matrix(self, names: Sequence[str]) -> Matrix:
        """Sparse columns, which may have been fetched a few at a time, as one matrix."""
        from scipy import sparse

        pieces = list({id(self._sparse[n][0]): self._sparse[n][0] for n in names}.values())
        if pieces[0].names == names:
            return pieces[0]
        place = {name: at for at, name in enumerate(n for piece in pieces for n in piece.names)}
        whole = sparse.hstack([piece.values for piece in pieces], format="csc")
        return Matrix(names, whole[:, [place[name] for name in names]])


def slabs(names: Sequence[str], n_rows: int) -> Iterator[Sequence[str]]:
    """The names in runs whose columns fit in memory together."""
    return (names[s.start : s.stop] for s in shard_spans([8.0 * n_rows] * len(names)))
