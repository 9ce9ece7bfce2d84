"""Linear maps of the rows that leave dependent residuals nearly independent.

A filter keeps each row's difference from the mean of its cell, and replaces that mean by a
multiple of its innovation: the part that earlier cells of the series do not predict.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from streamsel.data.frame import Floats
from streamsel.inference.timeline import Groups, Series
from streamsel.kernels.block import Indices

#: The squared t statistic at which a window of lags is taken. It is high so that independent rows
#: are nearly always left as they are, and an AR(1) is known for one.
_WINDOW = 9.0
#: The same for a season, which is the best of many lags, and the most seasons that are taken.
_SEASON, _MOST_SEASONS = 20.0, 5
#: No lag is longer than this share of all cells, so that few cells lack it.
_LONGEST = 1 / 8
#: With fewer degrees of freedom within cells than this, their variance is not estimated.
_FEWEST_TIES = 10
#: Rows that agree exactly within their cells are taken to differ by this share of their variance.
_LEAST_WITHIN = 1e-3


@dataclass(frozen=True, eq=False)
class Filter:
    """Rows become `within`·(x − x̄) + `between`·(x̄ − prediction), with a factor for each cell.

    The prediction is `weights` times the running totals of the cells' means, from 0.
    """

    cells: Groups
    within: Floats
    between: Floats
    weights: sparse.csr_array | None = None
    #: Whether the prediction uses more than the cell just before.
    beyond_ar1: bool = False

    def __call__(self, columns: Floats) -> Floats:
        """The filtered columns of an n × m array."""
        filtered = self._change @ np.cumsum(self.cells.means(columns), axis=0)
        return np.asarray(filtered + self.within[self.cells.codes, None] * columns)

    def transposed(self, columns: Floats) -> Floats:
        cells, later = self.cells, np.cumsum((self._change.T @ columns)[::-1], axis=0)[::-1]
        shares = (later / cells.sizes[:, None])[cells.codes]
        return np.asarray(shares + self.within[cells.codes, None] * columns)

    @cached_property
    def _change(self) -> sparse.csr_array:
        """What is added to each row's `within`·x, as a map of the running totals."""
        gain, shape = self.between - self.within, (len(self.cells), len(self.cells) + 1)
        change = sparse.diags_array([-gain, gain], offsets=[0, 1], shape=shape, format="csr")
        if self.weights is not None:
            change -= sparse.diags_array(self.between) @ self.weights
        return change[self.cells.codes][:, 1:]  # The first total is 0.


def serial_filter(series: Series, residuals: Floats) -> Filter | None:
    """The filter that whitens these residuals, or None if they look independent already."""
    cells = series.cells
    means = cells.means(residuals)
    lags = _Autoregression(series, means)
    innovations = means - lags.prediction
    known = lags.known & (series.ages > 0) if lags.chosen else lags.known
    within = within_variance(cells, residuals)
    between = known * shrinkage(cells.sizes, innovations, within, known.astype(float))
    if not lags.chosen:
        return None if (between == 1).all() else Filter(cells, np.ones(len(cells)), between)
    # The first cell of a series has no past, so it varies more, and counts for less.
    firsts = lags.known & ~known
    variance = np.mean(np.square(between * innovations)[known] * cells.sizes[known])
    if firsts.any():
        unpredicted = np.mean(np.square(means)) * cells.sizes[firsts]
        between[firsts] = np.sqrt(np.minimum(variance / unpredicted, 1.0))
    # A series that varies more counts for less. Its variance is shrunk towards the median one.
    owners = Groups.of(series.firsts)
    squares = owners.sums(np.square(between * innovations) * (cells.sizes * known).astype(float))
    counts = owners.sums(known.astype(float))
    typical = max(
        float(np.median(squares / np.maximum(counts, 1))), _LEAST_WITHIN * variance, 1e-300
    )
    evening = np.sqrt((counts + _FEWEST_TIES) / (squares / typical + _FEWEST_TIES))[owners.codes]
    return Filter(cells, evening, evening * between, lags.weights(), lags.beyond_ar1)


def season_of(series: Series, values: Floats) -> int:
    """The lag at which the cells' values are most alike, or 0 if that is within chance."""
    spans = series.slots - series.slots[series.firsts]
    if (longest := int(min(_LONGEST * series.slots[-1], np.median(spans) / 2))) < 2:
        return 0
    alike = np.square(series.correlations(values, values)[2 : longest + 1])
    # Multiples of a season are as alike as the season itself, and cost more cells.
    lag = 2 + int(np.argmax(alike >= 0.6 * alike.max()))
    return lag if alike.max() * np.count_nonzero(values) >= _SEASON else 0


def within_variance(groups: Groups, residuals: Floats) -> float | None:
    """The variance of rows about their group's mean, if enough rows share a group."""
    freedom = len(residuals) - len(groups)
    if freedom < _FEWEST_TIES:
        return None
    differences = groups.less_means(residuals)
    least = _LEAST_WITHIN * float(np.mean(np.square(residuals)))
    return max(float(differences @ differences) / freedom, least, 1e-300)


def shrinkage(sizes: Indices, means: Floats, within: float | None, known: Floats) -> Floats:
    """σ/√(σ² + nτ²) for each group of n rows, where τ² is the variance of what its rows share.

    That scales a group's mean to count as one row. It is 1 unless τ² is plainly above 0.
    """
    if within is None:
        return np.ones(len(sizes))
    count, excess = known.sum(), float(known @ (sizes * np.square(means) / within - 1))
    if excess < math.sqrt(_WINDOW * 2 * count):
        return np.ones(len(sizes))
    return np.asarray(1 / np.sqrt(1 + sizes * excess / (known @ sizes)))


class _Autoregression:
    """A stepwise regression of each cell on the means of the last 1, 2, 4, … cells, and seasons.

    Every predictor is the mean of a range of earlier cells, from `low` up to `high`.
    """

    def __init__(self, series: Series, values: Floats) -> None:
        self._series, self._values = series, values
        self._totals = np.concatenate([[0.0], np.cumsum(values)])
        #: The cells that have every chosen season behind them.
        self.known = np.ones(len(values), bool)
        self.chosen: list[tuple[Indices, Indices]] = []
        self._coefficients, self.prediction = np.empty(0), np.zeros(len(values))
        cells = np.arange(len(values))
        longest = int(min(_LONGEST * len(values), series.ages.max()))
        self._windows = [
            (np.maximum(cells - 2**power, series.firsts), cells)
            for power in range(longest.bit_length())
        ]
        self._seasons: list[tuple[Indices, Indices]] = []
        self._columns = np.array([*(self._means(*window) for window in self._windows), values])
        if self._windows:
            self._choose()
            while len(self._seasons) < _MOST_SEASONS and self._add_season():
                self._choose()

    @property
    def beyond_ar1(self) -> bool:
        return any(ranges is not self._windows[0] for ranges in self.chosen)

    def weights(self) -> sparse.csr_array:
        """The prediction, as a map of the running totals."""
        low, high = np.transpose(self.chosen, (1, 2, 0))
        entries = self._coefficients / np.maximum(high - low, 1)
        n, width = entries.shape
        starts = np.arange(n + 1) * 2 * width
        entries, positions = np.hstack([entries, -entries]), np.hstack([high, low])
        return sparse.csr_array((entries.ravel(), positions.ravel(), starts), (n, n + 1))

    def _means(self, low: Indices, high: Indices) -> Floats:
        return np.asarray((self._totals[high] - self._totals[low]) / np.maximum(high - low, 1))

    def _choose(self) -> None:
        """Take the seasons, and then each window that helps, by sweeping the Gram matrix."""
        ranges, rows = [*self._seasons, *self._windows], self.known & (self._series.ages > 0)
        columns = self._columns.compress(rows, axis=1)
        columns -= columns.mean(axis=1, keepdims=True)
        gram = columns @ columns.T
        left, chosen = gram.copy(), list[int]()
        while len(chosen) < min(len(ranges), rows.sum() // 8):
            variances = np.diag(left)[:-1]
            free = variances > 1e-9 * np.diag(gram)[:-1]
            gains = np.square(left[-1, :-1]) / np.where(free, variances, np.inf)
            season = len(chosen) < len(self._seasons)
            best = len(chosen) if season else int(gains.argmax())
            needed = 0.0 if season else _WINDOW
            if not gains[best] * rows.sum() > needed * max(left[-1, -1], 1e-12 * gram[-1, -1]):
                break
            chosen.append(best)
            left -= np.outer(left[best], left[best] / left[best, best])
        self.chosen = [ranges[at] for at in chosen]
        self._coefficients = np.linalg.solve(gram[np.ix_(chosen, chosen)], gram[chosen, -1])
        self.prediction = self._coefficients @ self._columns[chosen]

    def _add_season(self) -> bool:
        innovations = self._values - self.prediction
        innovations = self.known * (innovations - innovations[self.known].mean())
        if not (lag := season_of(self._series, innovations)):
            return False
        earlier = self._series.before(lag)
        self.known &= earlier >= 0
        season = np.maximum(earlier, 0), earlier + 1
        self._columns = np.insert(self._columns, len(self._seasons), self._means(*season), axis=0)
        self._seasons.append(season)
        return True
