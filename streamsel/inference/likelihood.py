"""The likelihood of some rows, and its expansion at a predictor.

Predictors, scores and means are C × n, where C is 1 unless each class has a predictor.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import weighted

# The targets are drawn towards their mean by this many rows' worth in all. That is too little to
# show in an ordinary fit, and gives a separated one a finite optimum.
_PRIOR_ROWS = 1e-3
#: A faint prior draws them by this share instead, which moves no coefficient in its sixth digit.
FAINT_SHARE = 1e-8
#: The deviance that a final fit leaves to gain for each coefficient, with each of these priors.
_TOLERANCE, FINE_TOLERANCE = 1e-12, 1e-16
# No row's information is below this share of the average, so the curvature can be factorised.
_LEAST_INFORMATION = 1e-10


@dataclass(frozen=True, eq=False)
class Observed:
    """What the rows hold. With `sizes`, y is a rate for one unit of exposure, or for one trial.

    `weights` have a mean of about 1, and count the sizes too. `events` mark the durations that
    ended. If these are some of the rows, `whole` has the number of all and their C × 1 mean target.
    """

    y: Floats
    weights: Floats | None = None
    sizes: Floats | None = None
    events: Floats | None = None
    whole: tuple[int, Floats] | None = None
    #: n × K scores that are added to the predictor of several classes.
    offset: Floats | None = None

    @property
    def own_weights(self) -> Floats | None:
        """The weights without the sizes, up to a factor that is the same for all rows."""
        return self.weights if self.sizes is None else weighted(1 / self.sizes, self.weights)

    def take(self, rows: slice) -> "Observed":
        arrays = {
            name: getattr(self, name) for name in ("y", "weights", "sizes", "events", "offset")
        }
        return replace(self, **{name: a[rows] for name, a in arrays.items() if a is not None})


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


class RowLaw(Protocol):
    """What a likelihood that is a sum over rows needs of its family."""

    has_classes: bool
    per_class: bool
    faint_prior: bool

    def link(self, mu: Floats) -> Floats: ...
    def deviance(self, y: Floats, mu: Floats) -> Floats: ...
    def expand(self, response: Floats, eta: Floats) -> Expansion: ...
    def steepness(self, response: Floats, mu: Floats) -> Floats | float: ...


class Likelihood:
    """A sum over the rows, as a function of the C × n predictor, to which it adds any offset."""

    def __init__(self, observed: Observed, law: RowLaw) -> None:
        y, self.weights = observed.y, observed.weights
        self._y, self._law, self._offset = y, law, observed.offset
        #: Whether the scale of the target's variance is estimated, and not 1.
        self.free_dispersion = not law.has_classes
        n_rows, average = observed.whole or (len(y), mean_target(observed, law))
        self._observed = y == np.arange(len(average))[:, None] if law.per_class else y[None]
        share, self.tolerance = _PRIOR_ROWS / n_rows, _TOLERANCE
        if law.faint_prior or observed.sizes is not None:
            share, self.tolerance = min(share, FAINT_SHARE), FINE_TOLERANCE
        self._response = self._observed + share * (average - self._observed)
        #: The C predictors of the intercept alone.
        self.start = law.link(average.T)[0]

    def at(self, eta: Floats) -> Point:
        return self._point(self._response, eta)

    def observed_score(self, eta: Floats) -> Floats:
        """The score without the prior rows that keep the optimum finite."""
        return self._point(self._observed, eta).score

    def dispersion(self, point: Point, size: float) -> float:
        """The scale of the target's variance, at a fit that took `size` degrees of freedom."""
        if not self.free_dispersion:
            return 1.0
        pearson = float(np.vdot(point.score / point.floored_information(), point.score))
        return max(pearson / max(point.score.size - size, 1), 1e-300)

    def deviance(self, point: Point) -> float:
        return float(weighted(self._law.deviance(self._y, point.mean.T), self.weights).sum())

    def curvature(self, vectors: Floats, point: Point) -> Floats:
        """The loss's second derivatives in the coordinates of each channel, C × k × k."""
        steepness = self._law.steepness(self._response, point.mean)
        information = point.floored_information() * steepness
        return np.array([(vectors * row) @ vectors.T for row in information])

    def gradients(self, vectors: Floats, point: Point) -> tuple[Floats, Floats]:
        """Arrays of k × n and C × n, whose products are each row's part in the gradient."""
        return vectors, point.score

    def _point(self, response: Floats, eta: Floats) -> Point:
        eta = eta if self._offset is None else eta + self._offset.T
        # A trial step may leave a user's family's range; the line search then shortens it.
        with np.errstate(all="ignore"):
            loss, score, information, mean = self._law.expand(response.T, eta.T)
            total = float(weighted(loss, self.weights).sum())
            score, information = (weighted(x.T, self.weights) for x in (score, information))
        return Point(eta, total if np.isfinite(total) else np.inf, score, information, mean.T)


class SquaredError(Likelihood):
    """Least squares, which needs no prior, and whose information is the rows' weights."""

    def __init__(self, observed: Observed, law: RowLaw) -> None:
        super().__init__(observed, law)
        self._response, self.tolerance = self._observed, FINE_TOLERANCE
        self._information = weighted(np.ones((1, len(self._y))), self.weights)

    def dispersion(self, point: Point, size: float) -> float:
        return max(2 * point.loss / max(point.score.size - size, 1), 1e-300)

    def _point(self, response: Floats, eta: Floats) -> Point:
        errors = response - eta
        score = weighted(errors, self.weights)
        return Point(eta, float(score[0] @ errors[0]) / 2, score, self._information, eta)


def mean_target(observed: Observed, law: RowLaw) -> Floats:
    """C × 1: the weighted mean of the target, or the share of each class."""
    if law.per_class:
        counts = np.bincount(observed.y.astype(np.intp), observed.weights)
        return np.asarray(counts / counts.sum())[:, None]
    return np.full((1, 1), np.average(observed.y, weights=observed.weights))
