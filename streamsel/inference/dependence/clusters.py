"""The test of rows in clusters, of any number and any sizes."""

import math
from functools import cached_property, partial

import numpy as np
from scipy import special

from streamsel.data.frame import Floats
from streamsel.inference.basis import weighted
from streamsel.inference.channel import Channel
from streamsel.inference.dependence.filters import Filter, shrinkage, within_variance
from streamsel.inference.dependence.view import Filtered, Test, less_shocks, row_scales, rows_log_p
from streamsel.inference.honest import ContinuousTest, Scored, sandwich_t
from streamsel.inference.tails import log_student_tail
from streamsel.inference.timeline import FEW_GROUPS, MANY_GROUPS, Groups
from streamsel.kernels.block import Indices

#: A candidate is judged within clusters if their means hold less than this share of its variance.
_BETWEEN = 0.25
#: The level for whose power the clusters are balanced.
_TYPICAL_LEVEL = 1e-4


class ClusterTest:
    """The test of single rows, and then the continuous test with each cluster as one row.

    Where a few large clusters would leave that test few degrees of freedom, they are weighted down,
    and so is what their rows share. Clusters that were `found` have shown no more than a shared
    level, so the rows count for a candidate that varies within them.
    """

    def __init__(self, rows: Test, channel: Channel, clusters: Groups, found: bool = False) -> None:
        self._rows, self._channel, self._clusters, self._found = rows, channel, clusters, found

    def __call__(self, swept: Floats, log_p: float, enough: float) -> float:
        if (log_p := self._rows(swept, log_p, enough)) == 0:
            return log_p
        clusters, column = self._clusters, swept * row_scales(self._channel)
        if _freedom(clusters.sizes) >= MANY_GROUPS:
            return _by_clusters(self._channel, clusters, swept, log_p, enough)
        lenient = self._found or len(clusters) < FEW_GROUPS
        within = clusters.share(column) < (1 - _BETWEEN if lenient else _BETWEEN)
        if within and self._found:
            filtered, test = self._demeaned, self._demeaned.test
        else:
            filtered = self._balanced
            test = partial(_by_clusters, filtered.channel, clusters, signed=not within)
        return filtered.through(test, swept, float(swept @ self._channel.residual), log_p, enough)

    @cached_property
    def _demeaned(self) -> Filtered:
        every = np.ones(len(self._clusters))
        return Filtered.of(self._channel, [Filter(self._clusters, every, 0 * every)])

    @cached_property
    def _balanced(self) -> Filtered:
        clusters, residuals = self._clusters, self._channel.residual / row_scales(self._channel)
        roots, within = np.sqrt(_balance(clusters.sizes)), within_variance(clusters, residuals)
        shrunk = shrinkage(clusters.sizes, clusters.means(residuals), within, np.ones(len(roots)))
        return Filtered.of(self._channel, [Filter(clusters, roots, roots * shrunk)])


def panel_test(channel: Channel, units: Groups, times: Groups) -> Test:
    """The test for clusters, on what sets the units apart at each time.

    That is free of the shocks and the trends that they share, however few the times are.
    """
    filtered = Filtered.of(channel, [], shocks=times)
    by_units = ClusterTest(filtered.test, filtered.channel, units)

    def test(swept: Floats, log_p: float, enough: float) -> float:
        apart = less_shocks(channel, times, swept[:, None])[:, 0]
        return filtered.through(by_units, apart, float(swept @ channel.residual), log_p, enough)

    return test


def _by_clusters(
    channel: Channel, clusters: Groups, a: Floats, log_p: float, enough: float, signed: bool = True
) -> float:
    """The continuous test with each cluster as one row, whose multiplier is ±√Σa².

    With `signed`, that has the sign of Σa, which means nothing if `a` varies within clusters.
    """
    rooted = a if channel.weight is None else a * np.sqrt(channel.weight)
    sizes = np.sqrt(clusters.sums(np.square(rooted)))
    if (count := int(np.sum(kept := sizes > 1e-10 * sizes.max()))) < 2:
        return 0.0
    # If its rows moved as one, a cluster's variance would be (Σ|aᵢ|)². A few large clusters would
    # then hold most of the variance, and its estimate would have that few degrees of freedom.
    test = ContinuousTest(count, most_freedom=(freedom := _freedom(clusters.sums(np.abs(rooted)))))
    multipliers = (np.copysign(sizes, clusters.sums(rooted)) if signed else sizes)[kept]
    residuals = clusters.sums(a * channel.residual)[kept] / multipliers
    spanned = clusters.weighing(weighted(a, channel.weight)) @ channel.basis()
    leverage = np.vecdot(spanned, spanned)[kept] / np.square(multipliers)
    rows = Scored(residuals, np.ones(count), residuals @ residuals / count + 1e-300, leverage)
    if signed or count >= FEW_GROUPS:
        return rows_log_p(test, rows, round(leverage.sum()), multipliers, log_p, enough)
    moments = test.sums(rows, multipliers / np.linalg.norm(multipliers))[0]
    return max(log_p, log_student_tail(sandwich_t(moments, moments[0])[0], min(freedom, count - 1)))


def _freedom(sizes: Indices | Floats) -> float:
    """The degrees of freedom of a variance to which each cluster adds the square of its size."""
    squares = np.square(sizes, dtype=float)
    return float(squares.sum() ** 2 / (squares @ squares))


def _balance(sizes: Indices) -> Floats:
    """Weights under which no cluster counts for more than the cap that gives the most power."""

    def power(cap: float) -> float:
        counted = np.minimum(sizes, cap)
        variance = np.square(counted) @ (1 / sizes)
        needed = -special.stdtrit(min(_freedom(counted), len(sizes) - 1), _TYPICAL_LEVEL / 2)
        return float(counted.sum() / math.sqrt(variance) / needed)

    caps = np.geomspace(sizes.max(), sizes.min(), 24).tolist()
    return np.asarray(np.minimum(max(caps, key=power) / sizes, 1.0))
