"""Maximum likelihood in an orthonormal basis, by quasi-Newton steps from a known curvature.

Coordinates are C × k arrays, and predictors, scores and means are C × n.
"""

from copy import copy
from dataclasses import dataclass

import numpy as np

from streamsel.inference.basis import weighted
from streamsel.inference.family import Family, Floats, Multinomial

# The targets are drawn towards their mean by this many rows' worth in all. That is too little to
# show in an ordinary fit, and gives a separated one a finite optimum.
_PRIOR_ROWS = 1e-3
# No row's information is below this share of the average, so the curvature can be factorised.
_LEAST_INFORMATION = 1e-10
# With many classes and terms, some pairs of classes are always separated, and the maximum of the
# likelihood is far out and predicts badly. So each basis vector's effect on a class's predictor, as
# a root mean square, has a normal prior with a standard deviation of the rows per coefficient over
# this number, and at least 1. That is too wide to matter where the rows are many.
_ROWS_PER_COEFFICIENT = 3.0
_MAX_STEPS = 200
_TILE_ENTRIES = 1 << 16


@dataclass(frozen=True, eq=False)
class Point:
    """The likelihood at one predictor. Row weights are included in all but the mean."""

    eta: Floats
    loss: float
    score: Floats
    information: Floats
    mean: Floats

    def floored_information(self) -> Floats:
        least = _LEAST_INFORMATION * self.information.mean(axis=1, keepdims=True)
        return np.asarray(np.maximum(self.information, np.maximum(least, 1e-300)))


@dataclass(frozen=True, eq=False)
class Optimum:
    coordinates: Floats
    point: Point


class Likelihood:
    def __init__(self, y: Floats, family: Family, weights: Floats | None) -> None:
        self._family = family
        self._weights = weights
        observed = y[None]
        if isinstance(family, Multinomial):
            observed = (y == np.arange(int(y.max()) + 1)[:, None]).astype(np.float64)
        self._has_prior = len(observed) > 1
        self._average = weighted(observed, weights).mean(axis=1, keepdims=True)
        self.response = observed + _PRIOR_ROWS / len(y) * (self._average - observed)

    def intercept_only(self, vectors: Floats) -> Optimum:
        coordinates = np.zeros((len(self.response), len(vectors)))
        coordinates[:, 0] = self._family.link(self._average.T)[0] / vectors[0, 0]
        return Optimum(coordinates, self.at(coordinates @ vectors))

    def at(self, eta: Floats) -> Point:
        # A trial step may leave a user's family's range; the line search then shortens it.
        with np.errstate(all="ignore"):
            loss, score, information, mean = self._family.expand(self.response.T, eta.T)
            total = float(weighted(loss, self._weights).sum())
            score, information = (weighted(x.T, self._weights) for x in (score, information))
        return Point(eta, total if np.isfinite(total) else np.inf, score, information, mean.T)

    def observed_score(self, eta: Floats) -> Floats:
        """The score of the targets as they were, before they were drawn towards their mean."""
        share, observed = _PRIOR_ROWS / eta.shape[1], copy(self)
        observed.response = (self.response - share * self._average) / (1 - share)
        return observed.at(eta).score

    def without_prior(self) -> "Likelihood":
        plain = copy(self)
        plain._has_prior = False
        return plain

    def ridge(self, k: int) -> Floats:
        """The prior's precision for each of k coordinates."""
        classes, n = self.response.shape
        ridge = np.zeros(k)
        if self._has_prior:
            ridge[1:] = min(_ROWS_PER_COEFFICIENT * classes * k / n, 1.0) ** 2 / n
        return ridge

    def penalised(self, curvature: Floats) -> Floats:
        return curvature + np.diag(self.ridge(curvature.shape[1]))

    def covariance(self, curvature: Floats) -> Floats:
        return np.asarray(np.linalg.inv(self.penalised(curvature)), dtype=np.float64)

    def objective(self, fit: Optimum) -> float:
        """The negative log-likelihood, with the prior."""
        ridge = self.ridge(fit.coordinates.shape[1])
        return fit.point.loss + float(np.vdot(ridge * fit.coordinates, fit.coordinates)) / 2

    def maximise(
        self, vectors: Floats, fit: Optimum, curvature: Floats, tolerance: float
    ) -> Optimum:
        """L-BFGS, preconditioned by each channel's curvature, until less deviance is left to gain.

        The curvature costs k times as much as a gradient, so it is renewed only now and then.
        """
        ridge = self.ridge(len(vectors))
        inverse = self.covariance(curvature)
        gradient = fit.point.score @ vectors.T - ridge * fit.coordinates
        history: list[tuple[Floats, Floats]] = []
        single = len(inverse) == 1
        patience = (6 + len(vectors) // 12) * (1 if single else 2)
        for count in range(1, _MAX_STEPS):
            direction = _two_loops(gradient, history, inverse)
            gain = float(np.vdot(gradient, direction))
            if gain < tolerance:
                break
            length, fit = self._search(fit, direction, direction @ vectors, gain)
            if length == 0:
                break
            before, gradient = gradient, fit.point.score @ vectors.T - ridge * fit.coordinates
            if count % patience == 0 or length < (0.2 if single else 0.02):
                curvature = curvatures(vectors, fit.point.floored_information())
                inverse = self.covariance(curvature)
                history.clear()
            elif np.vdot(direction, before - gradient) > 1e-8 * gain:
                history.append((length * direction, before - gradient))
        return fit

    def _search(
        self, fit: Optimum, direction: Floats, change: Floats, gain: float
    ) -> tuple[float, Optimum]:
        """Backtrack to a step that lowers the objective, as far as rounding lets that be seen."""
        length, before = 1.0, self.objective(fit)
        for _ in range(40):
            trial = Optimum(fit.coordinates + length * direction, self.at(fit.point.eta + change))
            if self.objective(trial) <= before - 0.1 * length * gain + 1e-14 * abs(before):
                return length, trial
            length *= 0.4
            change *= 0.4
        return 0.0, fit


def curvatures(vectors: Floats, information: Floats) -> Floats:
    """Q·diag(w)·Qᵀ for each channel's w, in tiles of rows that stay in the cache."""
    k, n = vectors.shape
    roots = np.sqrt(information)
    total = np.zeros((len(information), k, k))
    rows = max(_TILE_ENTRIES // k, 512)
    for start in range(0, n, rows):
        tile = vectors[:, start : start + rows]
        for channel, root in enumerate(roots[:, start : start + rows]):
            scaled = tile * root
            total[channel] += scaled @ scaled.T
    return total


def bordered(curvature: Floats, vectors: Floats, information: Floats) -> Floats:
    """The curvatures, extended to the vectors that were appended since they were computed."""
    old, k = curvature.shape[1], len(vectors)
    if k > old + 4:
        return curvatures(vectors, information)
    grown = np.empty((len(curvature), k, k))
    grown[:, :old, :old] = curvature
    for j in range(old, k):
        grown[:, j] = grown[:, :, j] = (information * vectors[j]) @ vectors.T
    return grown


def _two_loops(gradient: Floats, history: list[tuple[Floats, Floats]], inverse: Floats) -> Floats:
    direction = gradient.copy()
    shares = []
    for step, change in reversed(history):
        shares.append(np.vdot(step, direction) / np.vdot(step, change))
        direction -= shares[-1] * change
    direction = (inverse @ direction[:, :, None])[:, :, 0]
    for (step, change), share in zip(history, reversed(shares), strict=True):
        direction += (share - np.vdot(change, direction) / np.vdot(step, change)) * step
    return direction
