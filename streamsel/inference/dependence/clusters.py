"""The test of rows in clusters, of any number and any sizes."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from streamsel.data.frame import Floats
from streamsel.inference.channel import Channel
from streamsel.inference.dependence.filtered import Filtered, less_shocks, row_scales
from streamsel.inference.dependence.filters import Filter, shrinkage, within_variance
from streamsel.inference.dependence.view import ChannelTest, Test, continuous_test
from streamsel.inference.honest import ContinuousTest, Scored, sandwich_t
from streamsel.inference.tails import log_student_tail
from streamsel.inference.timeline import FEW_GROUPS, MANY_GROUPS, Groups
from streamsel.kernels.block import Indices
from streamsel.kernels.jit import kernel

Positions = NDArray[np.integer]

#: A candidate is judged within clusters if their means hold less than this share of its variance.
_BETWEEN = 0.25
#: The level for whose power the clusters are balanced.
_TYPICAL_LEVEL = 1e-4


class ClusterTest:
    """The test of single rows, and then the continuous test with each cluster as one row.

    Where a few large clusters would leave that test few degrees of freedom, they are weighted down.
    A candidate that varies mostly within clusters is then also freed of what their rows share.
    Clusters that were `found` have shown no more than a shared level, so its rows then count.
    """

    def __init__(self, rows: Test, channel: Channel, clusters: Groups, found: bool = False) -> None:
        self._rows, self._channel, self._clusters, self._found = rows, channel, clusters, found
        self._scales = row_scales(channel)
        self._residuals = channel.residual / self._scales
        self._plenty = _freedom(clusters.sizes) >= MANY_GROUPS

    def log_p(self, swept: Floats, log_p: float, enough: float) -> float:
        log_p = self._rows.log_p(swept, log_p, enough)
        if log_p == 0:
            return log_p
        if self._plenty:
            return self._plain.log_p(swept, log_p, enough)
        clusters, column = self._clusters, swept * self._scales
        between = clusters.sums(column) @ clusters.means(column) / (column @ column)
        lenient = self._found or len(clusters) < FEW_GROUPS
        within = between < (1 - _BETWEEN if lenient else _BETWEEN)
        filtered, test = self._within if within else self._between
        return _through(filtered, test, swept, swept @ self._channel.residual, log_p, enough)

    @cached_property
    def _plain(self) -> "_Summed":
        return _Summed(self._channel, self._clusters, signed=True)

    @cached_property
    def _within(self) -> tuple[Filtered, Test]:
        clusters = self._clusters
        variance = within_variance(clusters, self._residuals)
        means, every = clusters.means(self._residuals), np.ones(len(clusters))
        if self._found:
            filtered = Filtered.of(self._channel, [Filter(clusters, every, 0 * every)])
            return filtered, continuous_test(filtered.channel)
        roots = np.sqrt(_balance(clusters.sizes, 0.0))
        between = roots * shrinkage(clusters.sizes, means, variance, every)
        return self._balanced(Filter(clusters, roots, between), signed=False)

    @cached_property
    def _between(self) -> tuple[Filtered, Test]:
        total = float(np.mean(np.square(self._residuals)))
        variance = within_variance(self._clusters, self._residuals) or total
        roots = np.sqrt(_balance(self._clusters.sizes, max(1 - variance / total, 0.0)))
        return self._balanced(Filter(self._clusters, roots, roots), signed=True)

    def _balanced(self, balance: Filter, *, signed: bool) -> tuple[Filtered, Test]:
        filtered = Filtered.of(self._channel, [balance])
        return filtered, _Summed(filtered.channel, self._clusters, signed=signed)


class PanelTest:
    """The test for clusters, on what sets the units apart at each time.

    That is free of the shocks and the trends that they share, however few the times are.
    """

    def __init__(self, channel: Channel, units: Groups, times: Groups) -> None:
        self._channel, self._times = channel, times
        self._filtered = Filtered.of(channel, [], shocks=times)
        apart = self._filtered.channel
        self._test = ClusterTest(continuous_test(apart), apart, units)

    def log_p(self, swept: Floats, log_p: float, enough: float) -> float:
        apart = less_shocks(self._channel, self._times, swept[:, None])[:, 0]
        score = swept @ self._channel.residual
        return _through(self._filtered, self._test, apart, score, log_p, enough)


def _through(
    filtered: Filtered, test: Test, column: Floats, score: float, log_p: float, enough: float
) -> float:
    """The test of the filtered column, which must point the way that its plain `score` does."""
    swept = filtered.swept(column)
    if swept is None or not score * (swept @ filtered.channel.residual) > 0:
        return 0.0
    return test.log_p(swept, log_p, enough)


class _Summed:
    """The continuous test with each cluster as one row.

    With `signed`, a cluster's multiplier has the sign of its sum. That sign means nothing for a
    candidate that varies within clusters.
    """

    def __init__(self, channel: Channel, clusters: Groups, *, signed: bool) -> None:
        self._members, self._signed = clusters.members, signed
        weight = np.ones(len(channel.residual)) if channel.weight is None else channel.weight
        self._root = np.sqrt(weight)
        self._pearson = channel.residual / self._root
        self._basis = np.multiply(channel.basis(), self._root[:, None], order="C")

    def log_p(self, swept: Floats, log_p: float, enough: float) -> float:
        sums = np.empty((4, self._members.shape[0]))
        starts, rows = self._members.indptr, self._members.indices
        _cluster_sums(swept * self._root, self._pearson, self._basis, starts, rows, sums)
        multipliers, scores, leverage, bounds = np.ascontiguousarray(
            sums[:, np.abs(sums[0]) > 1e-10 * np.abs(sums[0]).max()]
        )
        if len(scores) < 2:
            return 0.0
        # If its rows moved as one, a cluster's variance would be (Σ|aᵢ|)². A few large clusters
        # would then hold most of the variance, and its estimate would have that few degrees.
        freedom = bounds.sum() ** 2 / (bounds @ bounds)
        multipliers = multipliers if self._signed else np.abs(multipliers)
        residuals, count = scores / multipliers, len(scores)
        rows = Scored(residuals, np.ones(count), residuals @ residuals / count + 1e-300, leverage)
        test = ContinuousTest(count, most_freedom=freedom)
        if self._signed or count >= FEW_GROUPS:
            return ChannelTest(test, rows, round(leverage.sum())).log_p(multipliers, log_p, enough)
        moments = test.sums(rows, multipliers / np.linalg.norm(multipliers))[0]
        t = sandwich_t(moments, moments[0])[0]
        return max(log_p, log_student_tail(t, min(freedom, count - 1)))


def _freedom(sizes: Indices | Floats) -> float:
    """The degrees of freedom of a variance to which each cluster adds the square of its size."""
    squares = np.square(sizes, dtype=float)
    return float(squares.sum() ** 2 / (squares @ squares))


def _balance(sizes: Indices, correlation: float) -> Floats:
    """Weights under which no cluster counts for more than some number of rows.

    That cap is the one that gives the most power, if rows of a cluster have this `correlation`.
    """

    def power(cap: float) -> float:
        counted = np.minimum(sizes, cap)
        variance = np.square(counted) @ (correlation + (1 - correlation) / sizes)
        needed = -special.stdtrit(min(_freedom(counted), len(sizes) - 1), _TYPICAL_LEVEL / 2)
        return float(counted.sum() / math.sqrt(variance) / needed)

    caps = np.geomspace(sizes.max(), sizes.min(), 24).tolist()
    return np.asarray(np.minimum(max(caps, key=power) / sizes, 1.0))


@kernel(fastmath=True)
def _cluster_sums(
    a: Floats, r: Floats, basis: Floats, starts: Positions, rows: Positions, sums: Floats
) -> None:
    """Each cluster's ±√Σa², Σar, leverage (the share of its a that the model spans) and (Σ|a|)²."""
    imitated = np.zeros(basis.shape[1])
    for g in range(len(starts) - 1):
        total = size = square = score = spanned = 0.0
        for position in range(starts[g], starts[g + 1]):
            i = rows[position]
            total += a[i]
            size += abs(a[i])
            square += a[i] * a[i]
            score += a[i] * r[i]
            for j in range(len(imitated)):
                imitated[j] += a[i] * basis[i, j]
        for j in range(len(imitated)):
            spanned += imitated[j] * imitated[j]
            imitated[j] = 0.0
        sums[0, g], sums[1, g] = math.copysign(math.sqrt(square), total), score
        sums[2, g], sums[3, g] = spanned / square, size * size
