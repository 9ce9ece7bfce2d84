"""An order of the rows that follows from their values alone, whatever their places and units."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import kind_of

#: Rows that agree in this many numeric columns, and in all the others, are taken to be alike.
_TELLING_COLUMNS = 32
_FAR_MORE = 5


def row_keys(frame: Frame, names: Sequence[str]) -> NDArray[np.intp]:
    """How many rows come before each, when they are sorted by the columns `names`."""
    return frame.view(("row keys", frozenset(names)), partial(_row_keys, frame, names))


def _row_keys(frame: Frame, names: Sequence[str]) -> NDArray[np.intp]:
    numbers = sorted(name for name in names if kind_of(frame.raw(name).type) == "number")
    keys, tied = np.zeros(frame.n_rows, np.intp), np.arange(frame.n_rows)
    for name in [*numbers[:_TELLING_COLUMNS], *sorted(set(names).difference(numbers))]:
        if not len(tied):
            break
        groups, places = keys[tied], _before(_values(frame, name)[tied])
        if groups.any():
            sizes = np.bincount(groups)
            places = _before(groups * (frame.n_rows + 1) + places)
            places -= (np.cumsum(sizes) - sizes)[groups]
        keys[tied] += places
        tied = tied[np.bincount(keys[tied])[keys[tied]] > 1]
    return keys


def repeated_rows(frame: Frame, names: Sequence[str], keys: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Which rows have far more rows like them than independent columns would give.

    None has, in a table of few distinct rows: its columns then describe groups, and not cases.
    """
    sizes = np.bincount(keys)
    if np.count_nonzero(sizes) * _FAR_MORE < len(keys) or sizes.max() == 1:
        return np.zeros(len(keys), bool)
    expected = np.full(len(keys), float(len(keys)))
    for name in names[:_TELLING_COLUMNS]:
        own = _before(_values(frame, name))
        expected *= (np.bincount(own)[own] - 1) / len(keys)
    return np.asarray(sizes[keys] - 1 > _FAR_MORE * expected)


def row_ranks(keys: NDArray[np.intp], y: Floats) -> NDArray[np.intp]:
    """Each row's place in the order of the keys, and then of the target.

    Independent random numbers that are dealt out by these ranks are still independent of both.
    """
    if np.bincount(keys).max() == 1:
        return keys
    ranks = np.empty(len(keys), np.intp)
    ranks[np.lexsort((y, keys))] = np.arange(len(keys))
    return ranks


def _before(values: NDArray[Any]) -> NDArray[np.intp]:
    """How many of the values are less than each."""
    order, before = np.argsort(values), np.empty(len(values), np.intp)
    ordered = values[order]
    starts = np.r_[True, ordered[1:] != ordered[:-1]]
    before[order] = np.maximum.accumulate(starts * np.arange(len(values)))
    return before


def _values(frame: Frame, name: str) -> NDArray[Any]:
    """Numbers in the order of the column's values, with missing ones last."""
    if kind_of(frame.raw(name).type) not in ("number", "time"):
        encoded = pc.dictionary_encode(frame.labels(name), null_encoding="encode")
        return np.asarray(pc.rank(encoded.dictionary).take(encoded.indices))
    # NaN would slow a sort, and differ from itself.
    return np.asarray(np.fmin(frame.ordered(name), np.inf))
