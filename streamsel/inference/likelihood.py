"""Maximum likelihood in an orthonormal basis, by quasi-Newton steps from a known curvature.

Coordinates are C × k arrays, and predictors, scores and means are C × n.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import relative, weighted

# The targets are drawn towards their mean by this many rows' worth in all. That is too little to
# show in an ordinary fit, and gives a separated one a finite optimum.
_PRIOR_ROWS = 1e-3
#: A faint prior draws them by this share instead, which moves no coefficient in its sixth digit.
FAINT_SHARE = 1e-8
#: The deviance that a final fit leaves to gain for each coefficient, with each of these priors.
_TOLERANCE, FINE_TOLERANCE = 1e-12, 1e-16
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
class Observed:
    """What the rows hold. With `sizes`, y is a rate for one unit of exposure, or for one trial.

    `weights` have a mean of 1, and count the sizes too. `events` mark the durations that ended.
    """

    y: Floats
    weights: Floats | None = None
    sizes: Floats | None = None
    events: Floats | None = None

    @property
    def own_weights(self) -> Floats | None:
        """The relative weights, without the sizes."""
        if self.sizes is None:
            return self.weights
        weights = weighted(1 / self.sizes, self.weights)
        return None if np.ptp(weights) <= 1e-12 * weights.max() else relative(weights)


class Expansion(NamedTuple):
    """The second-order expansion of each row's negative log-likelihood in the predictor."""

    loss: Floats
    score: Floats
    information: Floats
    mean: Floats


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


class Likelihood(Protocol):
    """A target's likelihood, as a function of the C × n predictor, offset and all."""

    #: The rows' weights, which have a mean of 1.
    weights: Floats | None
    #: The C predictors of the intercept alone.
    start: Floats
    #: Whether the scale of the target's variance is estimated, and not 1.
    free_dispersion: bool
    tolerance: float

    def at(self, eta: Floats) -> Point: ...

    def observed_score(self, eta: Floats) -> Floats:
        """The score without the prior rows that keep the optimum finite."""

    def dispersion(self, point: Point, size: float) -> float:
        """The scale of the target's variance, at a fit that took `size` degrees of freedom."""

    def deviance(self, point: Point) -> float: ...

    def curvature(self, vectors: Floats, point: Point) -> Floats:
        """The loss's second derivatives in the coordinates of each channel, C × k × k."""

    def gradients(self, vectors: Floats, point: Point) -> tuple[Floats, Floats]:
        """Arrays of k × n and C × n, whose products are each row's part in the gradient."""


class RowLaw(Protocol):
    """What a likelihood that is a sum over rows needs of its family."""

    has_classes: bool
    per_class: bool
    faint_prior: bool

    def link(self, mu: Floats) -> Floats: ...
    def deviance(self, y: Floats, mu: Floats) -> Floats: ...
    def expand(self, response: Floats, eta: Floats) -> Expansion: ...
    def steepness(self, response: Floats, mu: Floats) -> Floats | float: ...


class RowLikelihood:
    def __init__(self, observed: Observed, law: RowLaw) -> None:
        y, self.weights = observed.y, observed.weights
        self._y, self._law, self.free_dispersion = y, law, not law.has_classes
        self._observed = y == np.arange(int(y.max()) + 1)[:, None] if law.per_class else y[None]
        share, self.tolerance = _PRIOR_ROWS / len(y), _TOLERANCE
        if law.faint_prior or observed.sizes is not None:
            share, self.tolerance = min(share, FAINT_SHARE), FINE_TOLERANCE
        average = weighted(self._observed, self.weights).mean(axis=1, keepdims=True)
        self._response = self._observed + share * (average - self._observed)
        self.start = law.link(average.T)[0]

    def at(self, eta: Floats) -> Point:
        return self._point(self._response, eta)

    def observed_score(self, eta: Floats) -> Floats:
        return self._point(self._observed, eta).score

    def dispersion(self, point: Point, size: float) -> float:
        if not self.free_dispersion:
            return 1.0
        pearson = float(np.vdot(point.score / point.floored_information(), point.score))
        return max(pearson / max(point.score.size - size, 1), 1e-300)

    def deviance(self, point: Point) -> float:
        return float(weighted(self._law.deviance(self._y, point.mean.T), self.weights).sum())

    def curvature(self, vectors: Floats, point: Point) -> Floats:
        steepness = self._law.steepness(self._response, point.mean)
        return curvatures(vectors, point.floored_information() * steepness)

    def gradients(self, vectors: Floats, point: Point) -> tuple[Floats, Floats]:
        return vectors, point.score

    def _point(self, response: Floats, eta: Floats) -> Point:
        # A trial step may leave a user's family's range; the line search then shortens it.
        with np.errstate(all="ignore"):
            loss, score, information, mean = self._law.expand(response.T, eta.T)
            total = float(weighted(loss, self.weights).sum())
            score, information = (weighted(x.T, self.weights) for x in (score, information))
        return Point(eta, total if np.isfinite(total) else np.inf, score, information, mean.T)


class Posterior:
    """A likelihood of the coordinates in a basis, with the prior that many classes need."""

    def __init__(self, likelihood: Likelihood, n_rows: int, *, prior: bool) -> None:
        self._likelihood, self._n_rows, self._has_prior = likelihood, n_rows, prior

    def intercept_only(self, vectors: Floats) -> Optimum:
        coordinates = np.zeros((len(self._likelihood.start), len(vectors)))
        coordinates[:, 0] = self._likelihood.start / vectors[0, 0]
        return Optimum(coordinates, self._likelihood.at(coordinates @ vectors))

    def ridge(self, k: int) -> Floats:
        """The prior's precision for each of k coordinates."""
        classes, n = len(self._likelihood.start), self._n_rows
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
            point = self._likelihood.at(fit.point.eta + change)
            trial = Optimum(fit.coordinates + length * direction, point)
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
