"""Proportional hazards: a row's hazard is e^η times a baseline that may have any shape in time.

Row i has the risk rᵢ = wᵢ·e^ηᵢ. At a time with d events, R is the risk of the rows that last at
least so long, and D that of the d rows. After Efron, the l-th is drawn from a pool of R − D·l/d.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats
from streamsel.errors import StreamselError
from streamsel.inference.families.base import Family
from streamsel.inference.families.links import LOG
from streamsel.inference.families.tweedie import Poisson
from streamsel.inference.likelihood import FAINT_SHARE, FINE_TOLERANCE, Likelihood, Observed, Point
from streamsel.kernels.block import Indices
from streamsel.kernels.jit import kernel

# A model keeps this many steps of its baseline at most. Each is then under 0.02% of the events.
_MOST_STEPS = 5000


class Cox(Poisson):
    """The target is a duration. Given the baseline, its event is a Poisson count.

    A fitted model's family holds the baseline: its cumulative `hazards` from each of `times` on.
    """

    name = "cox"
    censored = True
    out_of_range = "a negative duration"
    remedy = "leave it empty"

    def __init__(self, times: Sequence[float] = (), hazards: Sequence[float] = ()) -> None:
        self.times, self.hazards = np.array(times, dtype=float), np.array(hazards, dtype=float)
        if self.times.shape != self.hazards.shape:
            raise ValueError("a baseline has one hazard for each time")

    def saved_parameters(self) -> dict[str, Any]:
        return {"times": self.times.tolist(), "hazards": self.hazards.tolist()}

    def likelihood_of(self, observed: Observed) -> Likelihood:
        return PartialLikelihood(observed)

    def settled(self, observed: Observed, linear: Floats) -> tuple[Family, float]:
        """Hazards are relative to that of a row with the mean score."""
        centre = float(np.average(linear[:, 0], weights=observed.weights))
        times, hazards = PartialLikelihood(observed).baseline(linear.T - centre)
        kept = np.unique(np.linspace(0, len(times) - 1, _MOST_STEPS).round().astype(np.intp))
        return Cox(times[kept].tolist(), hazards[kept].tolist()), -centre

    def mean_name(self, target: str | None, classes: Sequence[Any]) -> str:
        return "relative hazard"

    def held_scores(
        self, y: Floats, means: Floats, shares: Floats, events: Floats | None = None
    ) -> dict[str, float]:
        found = concordance(y, np.ones(len(y)) if events is None else events, means[:, 0], shares)
        return {} if np.isnan(found) else {"concordance": found}

    def calibrated(self, observed: Observed, means: Floats) -> tuple[Floats, Floats, Floats]:
        """Events over the baseline hazard that the rows lived through are a relative hazard."""
        times, hazards = PartialLikelihood(observed).baseline(np.log(means.T))
        lived = _steps(times, hazards, observed.y)
        events = np.ones(len(lived)) if observed.events is None else observed.events
        return means[:, 0], events / np.where(lived > 0, lived, 1), lived

    def twin(self, sm: Any, y: Any, design: Any, observed: Observed, errors: Any) -> Any:
        """`PHReg` has no intercept, and gives sandwich errors only for clusters."""
        if observed.weights is not None or design.shape[1] == 1:
            lacking = "weights" if design.shape[1] > 1 else "model without terms"
            raise StreamselError(f"statsmodels' Cox regression has no {lacking}. Use model.refit.")
        model = sm.PHReg(y, design.iloc[:, 1:], status=observed.events, ties="efron")
        return model.fit(groups=errors.get("cov_kwds", {}).get("groups"))

    def __repr__(self) -> str:
        return "Cox()"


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


def survival(family: Family, linear: Floats, times: Any) -> Floats:
    """Each row's chance of lasting beyond each of `times`: exp(−Λ₀(t)·e^η)."""
    if not isinstance(family, Cox):
        raise StreamselError(
            f"Only a Cox model has survival curves, and this one is {family.name}. "
            "Select with event=, or with family='cox'."
        )
    lived = _steps(family.times, family.hazards, _durations(times))
    return np.asarray(np.exp(-LOG.mean(linear) * lived))


def _durations(times: Any) -> Floats:
    """Numbers in the target's units. A target of durations was read in seconds."""
    try:
        values = np.atleast_1d(times)
        if values.dtype.kind == "m":
            values = values / np.timedelta64(1, "s")
        elif values.dtype.kind == "O":
            values = np.array([t.total_seconds() if hasattr(t, "days") else t for t in values])
        if values.dtype.kind in "iuf" and values.ndim == 1 and (values >= 0).all():
            return values.astype(np.float64)
    except ValueError:
        pass
    raise StreamselError(f"`times` must be a list of durations from 0 up, not {times!r:.60}.")


def _steps(times: Floats, hazards: Floats, at: Floats) -> Floats:
    return np.append(0.0, hazards)[np.searchsorted(times, at, side="right")]


def concordance(durations: Floats, events: Floats, risks: Floats, weights: Floats) -> float:
    """Harrell's C: how often, of two rows, the one known to have ended first has the higher risk.

    Equal risks count half. It is NaN if no such pair exists.
    """
    # Latest first, and at one time the censored rows first, since they outlasted its events.
    order = np.lexsort((events, -durations))
    ranks = np.unique(risks, return_inverse=True)[1]
    return _concordance(durations[order], events[order] > 0, ranks[order], weights[order])


@kernel
def _concordance(
    durations: Floats, ended: NDArray[np.bool_], ranks: Indices, weights: Floats
) -> float:
    """The rows that outlasted each event are summed by rank in a Fenwick tree."""
    tree, equal = np.zeros(len(ranks) + 1), np.zeros(len(ranks))
    right = pairs = outlasting = 0.0
    entered = 0
    for i in range(len(ranks)):
        if not ended[i]:
            continue
        while durations[entered] > durations[i] or not ended[entered]:
            outlasting += weights[entered]
            equal[ranks[entered]] += weights[entered]
            node = ranks[entered] + 1
            while node < len(tree):
                tree[node] += weights[entered]
                node += node & -node
            entered += 1
        lower, node = equal[ranks[i]] / 2, ranks[i]
        while node > 0:
            lower += tree[node]
            node -= node & -node
        right += weights[i] * lower
        pairs += weights[i] * outlasting
    return right / pairs if pairs > 0 else np.nan
