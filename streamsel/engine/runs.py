"""A shard as runs of numeric columns, with the other columns between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.data.frame import Floats, as_numbers, as_seconds
from streamsel.data.schema import Kind, kind_of
from streamsel.data.source import Matrix, Numbered
from streamsel.engine.problem import Layout
from streamsel.engine.search import Search
from streamsel.features.expressions.variables import Column, time_part
from streamsel.inference.screen import Screen
from streamsel.kernels.dense import DenseColumns, chunks
from streamsel.kernels.sparse import SparseColumns


@dataclass(frozen=True)
class Screens:
    """One screen for each channel of a fit, and the columns that are terms of it as they are."""

    channels: Sequence[Screen]
    inside: frozenset[str]

    @classmethod
    def of(cls, search: Search, exact: bool) -> "Screens":
        selection = search.selection
        rng = np.random.default_rng(len(selection.discoveries))
        inside = (term.column for term in selection.expressions if isinstance(term, Column))
        return cls(search.tester.column_screens(rng, exact=exact), frozenset(inside))

    def largest(self, columns: DenseColumns | SparseColumns, names: Sequence[str]) -> Floats:
        found = (c.scores(columns, lambda at: names[at] in self.inside) for c in self.channels)
        return reduce(lambda a, b: np.maximum(a, b), map(np.array, found))


@dataclass(frozen=True)
class Run:
    """Adjacent numeric columns, from position `start` of their shard. A time counts in days."""

    start: int
    names: Sequence[str]
    columns: DenseColumns | SparseColumns

    def scores(self, screens: Screens) -> tuple[Floats, Floats]:
        """The largest scores over the channels, with nulls filled as a term would fill them."""
        scores = screens.largest(self.columns, self.names)
        for part in chunks(np.flatnonzero(np.isnan(scores[0])), self.columns.height):
            values = self.columns.take(part)
            for column in values.T:
                column[:] = Column.learn("", column).limit(column) / 2
                column -= column[0]
                column /= max(column.max(), -column.min()) or 1.0
            names = [self.names[at] for at in part.tolist()]
            scores[:, part] = np.nan_to_num(screens.largest(DenseColumns(values), names))
        return scores[0], scores[1]


@dataclass(frozen=True)
class Other:
    """A column that needs a generator: a category, a text or a time. Kind None is unusable."""

    position: int
    name: str
    kind: Kind | None


def split(columns: pa.Table | Matrix, layout: Layout) -> Iterator[Run | Other]:
    """The shard's candidate columns, in order. A time comes both in a run and as an `Other`."""
    if isinstance(columns, Matrix):
        yield from _split_matrix(columns, layout)
        return
    names, start = columns.column_names, 0
    held: list[Any] = []
    for position, (name, column) in enumerate(zip(names, columns.columns, strict=True)):
        kind = layout.special.get(name, kind_of(column.type))
        if kind in ("number", "time"):
            held.append(_numeric(column, name, kind))
        if kind == "number":
            continue
        if held:
            yield Run(start, names[start : start + len(held)], DenseColumns(held, layout.rows))
        held, start = [], position + 1
        if kind is not None or name not in layout.special:
            yield Other(position, name, kind)
    if held:
        yield Run(start, names[start:], DenseColumns(held, layout.rows))


def pieces(columns: pa.Table | Matrix, cells: int) -> Iterator[pa.Table | Matrix]:
    """A shard cut into narrower ones of about this many stored values each."""
    values = columns.values if isinstance(columns, Matrix) else columns
    height, width = values.shape
    filled = max(1, values.nnz // max(width, 1)) if hasattr(values, "nnz") else height
    step = max(8, cells // filled)
    for start in range(0, width, step):
        if width <= step:
            yield columns
        elif isinstance(columns, Matrix):
            yield Matrix(columns.names[start : start + step], values[:, start : start + step])
        else:
            yield columns.select(range(start, min(start + step, width)))


def _split_matrix(matrix: Matrix, layout: Layout) -> Iterator[Run | Other]:
    names, special, values = matrix.names, layout.special, matrix.values
    if isinstance(names, Numbered):
        breaks = sorted(names.index(name) for name in special if name in names)
    else:
        breaks = [at for at, name in enumerate(names) if name in special] if special else []
    start = 0
    for end in [*breaks, len(names)]:
        if end > start:
            part = values[:, start:end] if breaks else values
            if isinstance(part, np.ndarray):
                yield Run(start, names[start:end], DenseColumns(part, layout.rows))
            else:
                part = part if layout.rows is None else part[layout.rows]
                yield Run(start, names[start:end], SparseColumns(part))
        if end < len(names) and special[names[end]] is not None:
            yield Other(end, names[end], special[names[end]])
        start = end + 1


def _numeric(column: pa.ChunkedArray, name: str, kind: str) -> Any:
    if kind == "time":
        return time_part(as_seconds(column, name, whole=False), "days")
    if column.type in (pa.float64(), pa.float32()):
        return column.to_numpy()  # Arrow's own buffer, unless there are nulls or chunks.
    return as_numbers(column, name)
