"""A key for each row that follows from its values alone, wherever it stands in the table."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamsel.data.frame import Frame
from streamsel.data.schema import kind_of

#: Rows that agree in this many numeric columns, and in all the others, are taken to be alike.
_TELLING_COLUMNS = 32
#: 2⁶⁴ over the golden ratio, the multiplier of Fibonacci hashing.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


def row_keys(frame: Frame, names: Sequence[str]) -> NDArray[np.uint64]:
    """A hash of the columns `names`."""
    numbers = [name for name in names if kind_of(frame.raw(name).type) == "number"]
    keys = np.zeros(frame.n_rows, np.uint64)
    for name in sorted(set(names).difference(numbers[_TELLING_COLUMNS:])):
        keys ^= _numbers(frame, name).view(np.uint64)
        keys ^= keys >> np.uint64(32)
        keys *= _SCRAMBLE
    return keys


def row_ranks(keys: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Each row's place in the order of the keys."""
    ranks = np.empty(len(keys), np.intp)
    ranks[np.argsort(keys, kind="stable")] = np.arange(len(keys))
    return ranks


def _numbers(frame: Frame, name: str) -> NDArray[np.float64]:
    kind = kind_of(frame.raw(name).type)
    if kind in ("number", "time"):
        values = frame.numbers(name) if kind == "number" else frame.seconds(name)
        return np.where(np.isnan(values), np.nan, values + 0.0)  # One NaN, and one zero.
    labels = frame.labels(name)
    return np.asarray(pc.index_in(labels, value_set=labels.unique().sort()), float)
