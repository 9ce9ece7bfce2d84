"""Cox's partial likelihood, with Efron's treatment of tied times.

Row i has the risk rᵢ = wᵢ·e^ηᵢ. At a time with d events, R is the risk of the rows that last at
least so long, and D that of the d rows. The l-th of them is drawn from a pool of R − D·l/d.
"""

import numpy as np

from streamsel.data.frame import Floats
from streamsel.errors import StreamselError
from streamsel.inference.likelihood import FAINT_SHARE, FINE_TOLERANCE, Likelihood, Observed, Point
from streamsel.kernels.block import Indices


class PartialLikelihood(Likelihood):
    """A row's score is its martingale residual, and its `mean` the events expected of it.

    Its `information` is that expectation too, which leaves out what the rows of a risk set share.
    That bounds the curvature from above, so Newton steps and score tests that use it are cautious.
    """

    free_dispersion = False
    tolerance = FINE_TOLERANCE

    def __init__(self, observed: Observed) -> None:
        n = len(observed.y)
        self.weights, self.start = observed.weights, np.zeros(1)
        self._weights = np.ones(n) if observed.weights is None else observed.weights
        self._events = np.ones(n) if observed.events is None else observed.events
        #: The distinct times, and each row's position among them.
        self.times, self._when = np.unique(observed.y, return_inverse=True)
        ended = np.flatnonzero(self._events)
        # One draw for each event: its time, its l/d, and the mean weight of the events tied there.
        self._draws: Indices = np.sort(self._when[ended])
        tied = np.bincount(self._draws)[self._draws]
        self._gone = (np.arange(len(ended)) - np.searchsorted(self._draws, self._draws)) / tied
        self._mass = self._weights * self._events
        self._draw_weights = self._by_time(self._mass)[self._draws] / tied
        self._prior = FAINT_SHARE * float(self._mass.sum())

    def at(self, eta: Floats) -> Point:
        """Every row also has a faint event at time 0, which keeps each coefficient finite."""
        if not len(self._draws):
            raise StreamselError("No row has an event, so there is nothing to fit.")
        with np.errstate(all="ignore"):
            shifted = eta[0] - eta.max()
            risk = self._weights * np.exp(shifted)
            pools = self._pools(risk)
            mass = self._mass + self._prior / len(risk) * self._weights
            loss = self._draw_weights @ np.log(pools) - mass @ shifted
            loss += self._prior * np.log(risk.sum())
            expected = risk * (self._lived(self._draw_weights / pools) + self._prior / risk.sum())
        total = float(loss) if np.isfinite(loss) and np.isfinite(expected).all() else np.inf
        mean = expected / self._weights
        return Point(eta, total, (mass - expected)[None], expected[None], mean[None])

    def observed_score(self, eta: Floats) -> Floats:
        risk = self._risk(eta)
        return (self._mass - risk * self._lived(self._draw_weights / self._pools(risk)))[None]

    def deviance(self, point: Point) -> float:
        """Measured from a predictor that puts the events in their order, ties apart."""
        weights = self._draw_weights
        left = self._by_time(self._mass)[self._draws] * (1 - self._gone)
        return 2 * max(point.loss - float(weights @ np.log(left)), 0.0)

    def curvature(self, vectors: Floats, point: Point) -> Floats:
        """The likelihood ignores the first, constant vector, whose curvature is nominal."""
        risk = self._risk(point.eta)
        pools = self._pools(risk)
        means = np.array([self._pools(risk * vector) / pools for vector in vectors])
        expected = risk * self._lived(self._draw_weights / pools)
        hessian = (vectors * expected) @ vectors.T - (means * self._draw_weights) @ means.T
        hessian[0] = hessian[:, 0] = 0.0
        faint = self._prior / len(risk) * FAINT_SHARE**0.5
        return np.asarray(hessian + np.diag([1.0, *[faint] * (len(vectors) - 1)]))[None]

    def gradients(self, vectors: Floats, point: Point) -> tuple[Floats, Floats]:
        """Lin and Wei's score residuals, ∫ (x − the mean x at risk) dM, for each vector x."""
        risk = self._risk(point.eta)
        pools = self._pools(risk)
        hazards, score = self._draw_weights / pools, self.observed_score(point.eta)[0]
        tied = np.maximum(self._by_time(self._events), 1)
        residuals = np.empty_like(vectors)
        for residual, vector in zip(residuals, vectors, strict=True):
            means = self._pools(risk * vector) / pools
            own = (np.bincount(self._draws, means, len(tied)) / tied)[self._when]
            residual[:] = score * vector - self._mass * own + risk * self._lived(hazards * means)
        return residuals, np.ones((1, len(risk)))

    def baseline(self, eta: Floats) -> tuple[Floats, Floats]:
        """The times of the events, and Breslow's cumulative hazard at a predictor of 0."""
        events = self._by_time(self._mass)
        at_risk = np.cumsum(self._by_time(self._risk(eta))[::-1])[::-1]
        steps = events[events > 0] / at_risk[events > 0]
        return self.times[events > 0], np.cumsum(steps) * np.exp(-eta.max())

    def _risk(self, eta: Floats) -> Floats:
        return np.asarray(self._weights * np.exp(eta[0] - eta.max()))

    def _by_time(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self._when, values, len(self.times)), dtype=np.float64)

    def _pools(self, values: Floats) -> Floats:
        """For each draw, the sum of the rows' values over the pool that it is drawn from."""
        lasting = np.cumsum(self._by_time(values)[::-1])[::-1]
        ending = self._by_time(values * self._events)
        return np.asarray(lasting[self._draws] - self._gone * ending[self._draws])

    def _lived(self, values: Floats) -> Floats:
        """For each row, the sum of the draws' values over the pools that it was in."""
        so_far = np.cumsum(np.bincount(self._draws, values, len(self.times)))
        missed = np.bincount(self._draws, values * self._gone, len(self.times))
        return np.asarray(so_far[self._when] - self._events * missed[self._when])
