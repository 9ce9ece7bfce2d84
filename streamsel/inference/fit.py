"""The working fit: the model so far, which tests candidates and takes terms in and out."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from streamsel.errors import StreamselError
from streamsel.inference.basis import Basis, Standardised, standardise
from streamsel.inference.channel import Channel
from streamsel.inference.covariance import design_effects
from streamsel.inference.estimate import Generalised, LeastSquares
from streamsel.inference.family import Family, Floats, Gaussian, has_classes
from streamsel.inference.honest import CENTRE, BernoulliTest, ClusterTest, ContinuousTest, Test
from streamsel.inference.tails import log_normal_tail, squared_deviate

__all__ = ["Channel", "WorkingFit"]

# Candidates are copied this many entries at a time, but no fewer than eight columns.
_CHUNK_ENTRIES = 1 << 19


class WorkingFit:
    """A generalised linear model of y that starts with the intercept alone.

    `weights` are relative: they are scaled to mean 1, so they never add evidence. Rows with equal
    `clusters` codes may depend on each other. Candidates are n × m arrays of finite numbers.
    """

    def __init__(
        self,
        y: Floats,
        family: Family,
        *,
        weights: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
    ) -> None:
        self.y = np.asarray(y, dtype=np.float64)
        self.n = len(self.y)
        self.family = family
        self.weights = None if weights is None else _relative(weights, self.n)
        self._members = None if clusters is None else _membership(clusters, self.n)
        self._basis = Basis(self.n, self.weights)
        self._estimate: LeastSquares | Generalised
        if type(family) is Gaussian:
            self._estimate = LeastSquares(self.y, self.weights, self._basis.vectors)
        else:
            self._estimate = Generalised(self.y, family, self.weights, self._basis.vectors)
        self._changed()

    @property
    def size(self) -> int:
        """The number of terms, without the intercept."""
        return len(self._basis) - 1

    @property
    def deviance(self) -> float:
        return self._estimate.deviance

    @property
    def channels(self) -> list[Channel]:
        return self._estimate.channels

    def add(self, z: Floats) -> bool:
        """Add a term and refit. If it is in the model's span, change nothing and say False."""
        return self.extend(np.asarray(z)[:, None])[0]

    def extend(self, columns: Floats) -> list[bool]:
        """Add each column that is not in the span of those before it, and refit once."""
        added = [self._basis.append(column) for column in np.asarray(columns).T]
        if any(added):
            self._estimate.grow(self._basis.vectors)
            self._changed()
        return added

    def remove(self, term: int) -> None:
        """Drop a term, counted from 0, and refit. Later terms move down by one."""
        rotation = self._basis.delete(range(1, self.size + 1)[term])
        self._estimate.shrink(self._basis.vectors, rotation)
        self._changed()

    def coefficients(self) -> tuple[Floats, Floats]:
        """The C intercepts, and the terms × C coefficients. Those of K classes sum to zero."""
        standard = self._basis.contrasts() @ self._estimate.coordinates().T
        slopes = standard[1:] / self._basis.scales[:, None]
        return standard[0] - self._basis.centres @ slopes, slopes

    def std_errors(self) -> Floats:
        """Sandwich standard errors of the coefficients: HC1, or CR1 with clusters.

        Those of `unbounded` terms are at least the classical ones, which are very large.
        """
        basis = self._basis
        variances = self._estimate.variances(basis.contrasts()[1:], basis.ranges(), self._members)
        return np.asarray(np.sqrt(variances.T) / basis.scales[:, None])

    def unbounded(self) -> list[bool]:
        """Whether each term helps to mark rows that all have one outcome, or all a count of 0.

        The likelihood then has no maximum, and the priors set the size of the term's coefficient.
        """
        if isinstance(self._estimate, LeastSquares):
            return [False] * self.size
        found = self._estimate.unbounded(self._basis.contrasts()[1:], self._basis.ranges())
        return [bool(classes.any()) for classes in found.T]

    def wald_log_p(self) -> Floats:
        """The classical log p-value for dropping each term.

        That overstates the evidence of clustered or weighted rows, so for those its statistic is
        divided by the design effect, where that exceeds 1 for every class.
        """
        if self.size == 0:
            return np.empty(0)
        contrasts = self._basis.contrasts()[1:]
        log_p = self._estimate.wald_log_p(contrasts)
        if self._members is None and self.weights is None:
            return log_p
        effects = np.min([design_effects(c, contrasts, self._members) for c in self.channels], 0)
        statistics = np.array([squared_deviate(value) for value in log_p.tolist()])
        return log_normal_tail(statistics / np.maximum(effects, 1.0))

    def classical(self, candidates: Floats) -> Floats:
        """Each candidate's classical squared score statistic, the largest over the channels."""
        if self.saturated or candidates.shape[1] == 0:
            return np.zeros(candidates.shape[1])
        return np.asarray(self._statistics(candidates).max(axis=0))

    def log_p(
        self, candidates: Floats, *, given: Floats | None = None, level: float = 1.0
    ) -> Floats:
        """Each candidate's honest log p-value, which is never below that of `classical`.

        With `given`, the test is whether a candidate adds to the model and that column together.
        A p-value above `level` may be understated, though never so far as to reach it.
        """
        log_p, enough = np.zeros(candidates.shape[1]), min(CENTRE, math.log(level + 1e-300))
        if self.saturated:
            return log_p
        channels, tests = self.channels, self._tests
        if given is not None:
            column = self._standardise(np.asarray(given)[:, None])
            free = not has_classes(self.family)
            channels, tests = [c.given(column, estimate_dispersion=free) for c in channels], {}
        for part, columns in self._chunks(candidates):
            if len(channels) == 1:
                log_p[part] = self._channel_log_p(channels, tests, 0, columns, enough)
            else:
                log_p[part] = self._strongest_class(channels, tests, columns, enough)
        if given is not None:
            log_p = np.maximum(log_p, log_normal_tail(self.classical(candidates)))
        return np.minimum(log_p + math.log(len(channels)), 0.0)

    def _strongest_class(
        self, channels: list[Channel], tests: dict[int, Test], columns: Standardised, enough: float
    ) -> Floats:
        """The least log p-value over classes. Most are ruled out by their classical bound."""
        bounds = log_normal_tail(self._statistics(columns.values.T))
        best = np.full(bounds.shape[1], -math.log(len(channels)))
        for index in np.argsort(bounds.min(axis=1)).tolist():
            if (open_ := bounds[index] < best).any():
                some = Standardised._make(part[open_] for part in columns)
                found = self._channel_log_p(channels, tests, index, some, enough)
                best[open_] = np.minimum(best[open_], np.maximum(found, bounds[index, open_]))
        return best

    def _channel_log_p(
        self,
        channels: list[Channel],
        tests: dict[int, Test],
        index: int,
        columns: Standardised,
        enough: float,
    ) -> Floats:
        channel = channels[index]
        swept, left = channel.swept(columns)
        log_p = log_normal_tail(channel.ratio(swept @ channel.residual, left))
        if index not in tests:
            tests[index] = self._test(channel, index)
        for j in np.flatnonzero(left):
            log_p[j] = tests[index].log_p(swept[j], float(log_p[j]), enough)
        return log_p

    def _test(self, channel: Channel, index: int) -> Test:
        test: Test
        if isinstance(self._estimate, Generalised) and has_classes(self.family):
            mean = self._estimate.mean
            event = self.y == (index if len(mean) > 1 else 1)
            test = BernoulliTest(channel, event, mean[index], self.weights)
        else:
            test = ContinuousTest(channel, self.weights)
        return test if self._members is None else ClusterTest(test, channel, self._members)

    def _statistics(self, candidates: Floats) -> Floats:
        statistics = np.array([channel.quick_statistic(candidates) for channel in self.channels])
        if len(doubtful := np.flatnonzero(np.isnan(statistics).any(axis=0))):
            for part, columns in self._chunks(candidates[:, doubtful]):
                statistics[:, doubtful[part]] = [c.statistic(columns) for c in self.channels]
        return statistics

    def _chunks(self, candidates: Floats) -> Iterator[tuple[slice, Standardised]]:
        width = max(_CHUNK_ENTRIES // self.n, 8)
        for start in range(0, candidates.shape[1], width):
            part = slice(start, start + width)
            yield part, self._standardise(candidates[:, part])

    def _standardise(self, columns: Floats) -> Standardised:
        standard = standardise(columns)
        return standard._replace(rounding=np.maximum(standard.rounding, self._basis.rounding))

    def _changed(self) -> None:
        self._tests: dict[int, Test] = {}
        #: Whether the terms tell the classes apart without error. The coefficients stay finite.
        self.separated: bool = self._estimate.separated
        #: Whether no variation, or no degree of freedom, is left to test a candidate with.
        self.saturated: bool = self.separated or self._estimate.exact or self.n - self.size < 3


def _relative(weights: ArrayLike, n: int) -> Floats | None:
    values = np.asarray(weights, dtype=np.float64)
    if values.shape != (n,):
        raise StreamselError(
            f"There are {n} rows but {values.size} weights. Give one for each row."
        )
    if len(bad := np.flatnonzero(~(np.isfinite(values) & (values > 0)))):
        raise StreamselError(
            f"Weights must be positive numbers, but row {bad[0] + 1} has {values[bad[0]]}. "
            "Correct it, or leave the row out."
        )
    values = np.maximum(values / values.max(), 1e-100)
    return None if values.min() == 1 else values / values.mean()


def _membership(clusters: ArrayLike, n: int) -> sparse.csr_array:
    """The clusters × rows indicator matrix."""
    codes = np.asarray(clusters)
    if codes.shape != (n,):
        raise StreamselError(
            f"There are {n} rows but {codes.size} cluster labels. Give one for each row."
        )
    distinct, codes = np.unique(codes, return_inverse=True)
    if len(distinct) < 2:
        raise StreamselError(
            "All rows are in one cluster, so nothing can be tested. "
            "Give a cluster column that tells independent groups of rows apart."
        )
    return sparse.csr_array((np.ones(n), (codes, np.arange(n))), shape=(len(distinct), n))
