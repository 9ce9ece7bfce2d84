"""Tests of whether up to three other columns make a column independent of the target.

Both kernels take the sets (a, b, c) with a ≤ b ≤ c, in which a repeated column adds nothing.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import chdtri, ndtri

from streamsel.compare.field.linear import responses, standardiser
from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices
from streamsel.kernels.jit import kernel

#: Given positions in a pool of columns, whether a set of the others separates the last from the
#: target. Only sets that start with one of the first so many are tried.
Separates = Callable[[list[int], int], bool]

#: A table is discrete if the target is a class and no column has more values than this.
_MOST_VALUES = 10
#: A set determines a column that has less variance left than this, and so leaves no correlation.
_DETERMINED = 1e-7


class Fisher:
    """Dependent if √(n − |S| − 3)·|atanh(partial r)| passes the normal quantile.

    With more than two classes, each indicator is tested at its share of the level.
    """

    def __init__(self, x: Floats, y: Floats, classes: bool, level: float) -> None:
        self.x, self._targets = (standardiser(part)(part) for part in (x, responses(y, classes)))
        rows = np.maximum(len(y) - 3 - np.arange(4), _DETERMINED)
        #: The least correlation that counts, by the size of the set.
        self._least = np.tanh(-ndtri(level / self._targets.shape[1] / 2) / np.sqrt(rows))
        self.correlations = np.abs(self.x.T @ self._targets).max(axis=1) / len(y)
        self.relevant = self.correlations > self._least[0]

    def among(self, pool: list[int]) -> Separates:
        columns = np.c_[self.x[:, pool], self._targets]
        gram, targets = columns.T @ columns / len(columns), range(len(pool), columns.shape[1])
        return lambda order, starts: _fisher_separates(
            gram, np.array([*order, *targets]), len(order) - 1, starts, self._least
        )


@kernel
def _fisher_separates(gram: Floats, order: Indices, at: int, starts: int, least: Floats) -> bool:
    """`order` holds positions in `gram`: others, the tested column at `at`, then the targets."""
    x, targets = order[at], order[at + 1 :]
    for i in range(starts):
        a = gram[order[i]]  # Its variance is 1, so these are its slopes too.
        left, with_x = np.diag(gram) - a * a, gram[x] - a[x] * a
        with_y = gram[targets] - np.outer(a[targets], a)
        for j in range(i, at):
            b = order[j]
            per_b = 1 / left[b] if left[b] > _DETERMINED else 0.0
            for c in order[j:at]:
                # Covariances given a and b, and then given c too.
                bc = gram[b, c] - a[b] * a[c]
                cc, xc = left[c] - bc**2 * per_b, with_x[c] - bc * with_x[b] * per_b
                per_c = 1 / cc if cc > _DETERMINED else 0.0
                xx = left[x] - with_x[b] ** 2 * per_b - xc**2 * per_c
                bar = least[1 + (j > i) + (c != b)] ** 2
                for k, y in enumerate(targets):
                    yc = with_y[k, c] - bc * with_y[k, b] * per_b
                    yy = left[y] - with_y[k, b] ** 2 * per_b - yc**2 * per_c
                    xy = with_x[y] - with_x[b] * with_y[k, b] * per_b - xc * yc * per_c
                    if min(xx, yy) > _DETERMINED and xy**2 > bar * xx * yy:
                        break
                else:
                    return True
    return False


class GSquared:
    """The likelihood-ratio test of a contingency table. Empty rows and columns have no freedom."""

    def __init__(self, codes: Indices, y: Floats, level: float) -> None:
        self._codes, self._y = codes, y.astype(int)
        #: The least G² that counts, by the degrees of freedom.
        self._least = np.r_[np.inf, chdtri(np.arange(1, _MOST_VALUES * len(y)), level)]
        alone, ones = np.zeros(len(y), int), np.ones(len(y), int)
        self.relevant = np.array([_depends(alone, x, self._y, ones, self._least) for x in codes])

    def among(self, pool: list[int]) -> Separates:
        """Rows that agree on the pool and the target are counted once, and most sparse rows do."""
        codes = np.vstack([self._codes[pool], self._y])
        codes = codes[:, np.lexsort(codes)]
        firsts = np.flatnonzero(np.diff(codes, prepend=-1).any(axis=0))
        codes, copies = codes.take(firsts, axis=1), np.diff(firsts, append=len(self._y))
        return lambda order, starts: _g_separates(
            codes[order], codes[-1], copies, starts, self._least
        )


@kernel
def _g_separates(codes: Indices, y: Indices, copies: Indices, starts: int, least: Floats) -> bool:
    """The last row of `codes` is the tested column."""
    x = len(codes) - 1
    for a in range(starts):
        for b in range(a, x):
            pairs = codes[a] * (codes[b].max() + 1) + codes[b]
            for c in range(b, x):
                if not _depends(
                    pairs * (codes[c].max() + 1) + codes[c], codes[x], y, copies, least
                ):
                    return True
    return False


@kernel
def _depends(strata: Indices, x: Indices, y: Indices, copies: Indices, least: Floats) -> bool:
    n_strata, n_values, n_classes = strata.max() + 1, x.max() + 1, y.max() + 1
    counts, totals = np.zeros((n_strata, n_values, n_classes)), np.zeros(n_strata)
    by_value, by_class = np.zeros((n_strata, n_values)), np.zeros((n_strata, n_classes))
    for row, s in enumerate(strata):
        counts[s, x[row], y[row]] += copies[row]
        by_value[s, x[row]] += copies[row]
        by_class[s, y[row]] += copies[row]
        totals[s] += copies[row]
    freedom, g = 0, 0.0
    for s in np.flatnonzero(totals):
        freedom += int(np.count_nonzero(by_value[s]) - 1) * int(np.count_nonzero(by_class[s]) - 1)
        for v in range(n_values):
            for k in range(n_classes):
                if counts[s, v, k] > 0:
                    expected = by_value[s, v] * by_class[s, k] / totals[s]
                    g += 2 * counts[s, v, k] * np.log(counts[s, v, k] / expected)
    return bool(g >= least[freedom])


def discrete_codes(x: Floats, classes: bool) -> Indices | None:
    """Columns × rows: each value's rank among those of its column, if the table is discrete."""
    if not classes or any(len(np.unique(column)) > _MOST_VALUES for column in x.T):
        return None
    return np.array([np.searchsorted(np.unique(column), column) for column in x.T])
