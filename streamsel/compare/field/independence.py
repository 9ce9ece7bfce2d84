"""Tests of whether columns are independent of the target, given small sets of other columns."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Protocol

import numpy as np
from scipy.special import chdtrc, ndtri, xlogy

from streamsel.compare.field.linear import responses, standardiser
from streamsel.data.frame import Floats
from streamsel.inference.target import Mask
from streamsel.kernels.block import Indices

#: The size of the largest conditioning set. A smaller set is padded with `NOTHING`.
LARGEST_SET = 3
NOTHING = -1
#: A table is discrete if the target is a class and no column has more values than this.
_MOST_VALUES = 10
#: Cells in the temporary arrays of one batch of tests.
_BATCH_CELLS = 1 << 21
#: Added to the variances of a set, whose columns may be padding or copies.
_JITTER = 1e-10
#: A set determines a column that has less variance left than this, and so leaves no correlation.
_DETERMINED = 1e-7


class Test(Protocol):
    def relevant(self) -> Mask:
        """Which columns of the table depend on the target, each taken alone."""

    def independent(self, members: Sequence[int], tested: Indices, sets: Indices) -> Mask:
        """Sets × tested. `tested` and the rows of `sets` hold positions in `members`."""


class Fisher:
    """Dependent if √(n − |S| − 3)·|atanh(partial r)| passes the normal quantile.

    With more than two classes, each indicator is tested at its share of the level.
    """

    def __init__(self, x: Floats, y: Floats, classes: bool, level: float) -> None:
        self.x, self.targets = (
            standardiser(part)(part) / np.sqrt(len(y)) for part in (x, responses(y, classes))
        )
        self._quantile = -ndtri(level / self.targets.shape[1] / 2)

    def correlations(self) -> Floats:
        """The size of each column's correlation with the target."""
        return np.asarray(np.abs(self.x.T @ self.targets).max(axis=1))

    def relevant(self) -> Mask:
        return np.asarray(self.correlations() > self._least(np.zeros(1)))

    def independent(self, members: Sequence[int], tested: Indices, sets: Indices) -> Mask:
        # The last column is of zeros, and is the one that NOTHING indexes.
        columns = np.c_[self.x[:, members], self.targets, np.zeros(len(self.x))]
        gram, jitter = columns.T @ columns, _JITTER * np.eye(LARGEST_SET)
        both, k = np.r_[tested, len(members) + np.arange(self.targets.shape[1])], len(tested)
        found = []
        for given in _batches(sets, LARGEST_SET * len(both) * self.targets.shape[1]):
            root = np.linalg.cholesky(gram[given[:, :, None], given[:, None, :]] + jitter)
            along = np.linalg.inv(root) @ gram[given[:, :, None], both]
            left = gram[both, both] - np.square(along).sum(axis=1)
            left = np.sqrt(np.where(left > _DETERMINED, left, np.inf))
            shared = gram[np.ix_(tested, both[k:])] - along[:, :, :k].mT @ along[:, :, k:]
            partial = np.abs(shared / left[:, :k, None] / left[:, None, k:]).max(axis=2)
            found.append(partial <= self._least((given != NOTHING).sum(axis=1))[:, None])
        return np.concatenate(found)

    def _least(self, set_sizes: Floats) -> Floats:
        rows = np.maximum(len(self.x) - set_sizes - 3, _JITTER)
        return np.asarray(np.tanh(self._quantile / np.sqrt(rows)))


class GSquared:
    """The likelihood-ratio test of a contingency table. Empty rows and columns have no freedom."""

    def __init__(self, codes: Indices, y: Floats, level: float) -> None:
        # The last column is constant, and is the one that NOTHING indexes.
        self._codes, self._y = np.c_[codes, np.zeros(len(y), int)].T, y.astype(int)
        self._values, self._classes, self._level = codes.max() + 1, self._y.max() + 1, level

    def relevant(self) -> Mask:
        alone = np.zeros((1, len(self._y)), int)
        parts = _batches(self._codes[:-1], len(self._y))
        return ~np.concatenate([self._independent(part, alone)[0] for part in parts])

    def independent(self, members: Sequence[int], tested: Indices, sets: Indices) -> Mask:
        codes, places = self._codes[[*members, NOTHING]], self._values ** np.arange(LARGEST_SET)
        cells = self._values ** (LARGEST_SET + 1) * self._classes
        return np.concatenate(
            [
                self._independent(codes[tested], places @ codes[given])
                for given in _batches(sets, len(tested) * max(cells, len(self._y)))
            ]
        )

    def _independent(self, columns: Indices, strata: Indices) -> Mask:
        shape = len(strata), len(columns), strata.max() + 1, self._values, self._classes
        tables = np.arange(shape[0] * shape[1]).reshape(*shape[:2], 1)
        cells = ((tables * shape[2] + strata[:, None]) * shape[3] + columns) * shape[4] + self._y
        counts = np.bincount(cells.ravel(), minlength=np.prod(shape)).reshape(shape)
        by_value, by_class = counts.sum(axis=4), counts.sum(axis=3)
        joint = counts.reshape(*shape[:3], -1)
        g = _n_log_n(joint) - _n_log_n(by_value) - _n_log_n(by_class)
        g = 2 * (g.sum(axis=2) + _n_log_n(by_class.sum(axis=3)))
        values, classes = (np.count_nonzero(part, axis=3) for part in (by_value, by_class))
        freedom = (np.maximum(values - 1, 0) * np.maximum(classes - 1, 0)).sum(axis=2)
        return np.asarray((freedom == 0) | (chdtrc(freedom, np.maximum(g, 0)) > self._level))


def discrete_codes(x: Floats, classes: bool) -> Indices | None:
    """Each value's rank among those of its column, if the table is discrete."""
    if not classes or len(np.unique(x[:, 0])) > _MOST_VALUES:
        return None
    order = np.argsort(x, axis=0)
    ordered = np.take_along_axis(x, order, axis=0)
    ranks = np.cumsum(np.diff(ordered, axis=0, prepend=ordered[:1]) > 0, axis=0)
    codes = np.empty(x.shape, np.intp)
    np.put_along_axis(codes, order, ranks, axis=0)
    return codes if ranks.max() < _MOST_VALUES else None


def independence_test(x: Floats, y: Floats, classes: bool, level: float) -> Test:
    codes = discrete_codes(x, classes)
    return Fisher(x, y, classes, level) if codes is None else GSquared(codes, y, level)


@lru_cache(maxsize=64)
def subsets(n_members: int, largest: int) -> Indices:
    """Every set of up to `largest` of the positions below `n_members`, the empty one included."""
    rows = np.array(list(combinations_with_replacement(range(NOTHING, n_members), largest)))
    repeats = (np.diff(rows, axis=1) == 0) & (rows[:, 1:] != NOTHING)
    return np.asarray(rows[~repeats.any(axis=1)])


def _batches(rows: Indices, cells_each: int) -> list[Indices]:
    size = max(1, _BATCH_CELLS // cells_each)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _n_log_n(counts: Indices) -> Floats:
    return np.asarray(xlogy(counts, counts).sum(axis=-1))
