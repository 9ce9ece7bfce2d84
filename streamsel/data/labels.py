"""The columns of a wide table that may be labels or times, wherever they stand in it.

A wide table holds mostly measurements, and to check them all would cost more than the search.
"""

from collections.abc import Iterator
from heapq import nsmallest
from typing import Any
from weakref import finalize

import numpy as np
import pyarrow as pa

from streamsel.data.frame import as_numbers, take
from streamsel.data.schema import kind_of
from streamsel.data.source import Columns, Matrix, Source

MOST_LABELS = 200
#: So many evenly spaced rows describe a column.
_ROWS = 64
#: Flags and genotypes span less than this.
_NARROWEST = 3
#: By the identity of each living source. Several checks ask, and a file is read for them once.
_found: dict[int, list[str]] = {}


def likely_labels(source: Source) -> list[str]:
    """The likeliest first: times, and then texts and whole numbers that take many values."""
    source = getattr(source, "first", source)  # What a join computes is no label.
    if id(source) not in _found:
        ranked = (pair for shard in source.shards() for pair in _ranked(shard.load()))
        _found[id(source)] = [name for _, name in nsmallest(MOST_LABELS, ranked)]
        finalize(source, _found.pop, id(source), None)
    return _found[id(source)]


def _ranked(columns: Columns) -> Iterator[tuple[float, str]]:
    names, rows = (
        columns.column_names,
        np.arange(0, columns.num_rows, 1 + columns.num_rows // _ROWS),
    )
    if not isinstance(columns, Matrix):
        kinds = list(map(kind_of, columns.schema.types))
        for at, kind in enumerate(kinds):
            if kind in ("category", "time"):
                levels = len(take(columns[at], rows).unique())
                yield 0.0 if kind == "time" else 1 / levels, names[at]
        numeric = [at for at, kind in enumerate(kinds) if kind == "number"]
        positions, wanted = np.array(numeric, np.intp), pa.array(rows)
        found = [as_numbers(columns[at].take(wanted), names[at]) for at in numeric]
        values = np.reshape(found, (len(numeric), len(rows))).T
    elif isinstance(columns.values, np.ndarray):
        positions = np.flatnonzero(_are_whole(columns.values[:1]))
        values = columns.values[np.ix_(rows, positions)].astype(float)
    else:
        return
    with np.errstate(all="ignore"):
        spans = np.fmax.reduce(values) - np.fmin.reduce(values)
        kept = _are_whole(values) & (spans >= _NARROWEST) & np.isfinite(spans)
    steps = np.nan_to_num(np.diff(np.sort(values[:, kept], axis=0), axis=0)) / spans[kept]
    # This is 1/m for m even steps. Counts crowd at one end, and leave wide gaps at the other.
    unevenness = np.square(steps).sum(axis=0).tolist()
    yield from zip(unevenness, (names[at] for at in positions[kept].tolist()), strict=True)


def _are_whole(values: Any) -> Any:
    return ~(np.rint(values) > values).any(axis=0) & ~(np.rint(values) < values).any(axis=0)
