"""The fit of a generalised linear model, by quasi-Newton steps on sums over the rows.

Coefficients are C × k and belong to the design's standardised columns, the constant first.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats
from streamsel.inference.basis import covariances, new_directions, rounding_of, solved, whiteners
from streamsel.inference.channel import Channel
from streamsel.inference.design import ArrayDesign, Design, Response, Tile
from streamsel.inference.likelihood import Point
from streamsel.inference.sample import Sample

#: The deviance, over the dispersion, that a fit for testing leaves to gain for each coefficient.
_WORKING_TOLERANCE = 1e-4
#: With many classes and terms, some pairs of classes are always separated, and the maximum of the
#: likelihood is far out and predicts badly. So each orthonormal term's effect on a class's
#: predictor, as a root mean square, has a normal prior with a standard deviation of the rows per
#: coefficient over this number, and at least 1. That is too wide to matter where rows are many.
_ROWS_PER_COEFFICIENT = 3.0
_MOST_STEPS = 200
#: A least-squares step that gains less than this share of the squares needs no pass to check it.
_SHORT_STEP = 1e-3


class Gradient(NamedTuple):
    """The loss, Pearson's sum of squares, and each column's product with the residuals."""

    loss: float
    pearson: float
    scores: Floats


@dataclass(frozen=True, eq=False)
class Fit:
    """`curvature` is each channel's Σ w·a·aᵀ: here if `exact_curvature`, and else nearby."""

    design: Design
    coefficients: Floats
    gradient: Gradient
    curvature: Floats
    exact_curvature: bool

    @property
    def size(self) -> int:
        """The number of terms, without the intercept."""
        return self.design.width - 1

    @property
    def response(self) -> Response:
        return self.design.response

    @cached_property
    def dispersion(self) -> float:
        """It is never below what rounding, or the prior, leaves of a perfect fit."""
        response = self.response
        if not response.likelihood.free_dispersion:
            return 1.0
        found = self.gradient.pearson / max(response.n_rows - self.design.width, 1)
        return max(found, response.least_dispersion)

    @cached_property
    def whiteners(self) -> Floats:
        return whiteners(self.curvature)

    @property
    def exact(self) -> bool:
        """Whether so little variation is left that it is rounding, or the prior's doing."""
        if self.response.likelihood.free_dispersion:
            return self.dispersion == self.response.least_dispersion
        return self.gradient.loss < 1e-3 * self.response.null[0]

    @cached_property
    def separated(self) -> bool:
        """Whether the terms tell the classes apart without error. The coefficients stay finite."""
        if not self.response.family.has_classes or self.gradient.loss > self.response.null[0] / 2:
            return False
        return self.exact or not self.design.total(partial(_errors, self.coefficients))

    @property
    def saturated(self) -> bool:
        """Whether no variation, or no degree of freedom, is left to test a candidate with."""
        return self.separated or self.exact or self.response.n_rows - self.size < 3

    def renewed(self) -> "Fit":
        """With the curvature at its own coefficients."""
        if self.exact_curvature:
            return self
        curvature = self.design.total(partial(curvatures, self.coefficients, 0))
        return replace(self, curvature=curvature, exact_curvature=True)

    def without(self, column: int) -> "Fit":
        """Fitted again, from where the curvature says that the others go without this column."""
        reach = covariances(self.whiteners, column)
        start = self._centred - reach * (self._centred[:, column] / reach[:, column])[:, None]
        kept = np.delete(np.arange(self.design.width), column)
        curvature = self.curvature[:, kept[:, None], kept]
        return fitted(self.design.take(kept.tolist()), start[:, kept], curvature)

    def polished(self) -> "Fit":
        """At the optimum itself, as far as its family makes that worth the passes."""
        tolerance = self.response.likelihood.tolerance
        if self.coefficients.size > _MOST_STEPS and len(self.coefficients) > 1:
            tolerance = _WORKING_TOLERANCE / 10
        return _maximised(self, tolerance)

    def slopes(self) -> tuple[Floats, Floats]:
        """The C intercepts, and the terms × C coefficients of the columns as they were given.

        Those of K classes sum to zero.
        """
        centres, scales = self.design.standards()
        slopes = (self._centred / scales).T
        return slopes[0] - centres[1:] @ slopes[1:], slopes[1:]

    def linear(self) -> Floats:
        """The n × C linear scores of the rows in memory."""
        scores, offset = self.design.held().mix(self._centred).T, self.response.observed.offset
        return scores if offset is None else scores + offset

    @cached_property
    def channels(self) -> list[Channel]:
        """What other columns are scored against, on the rows in memory."""
        tile, roots = self.design.held(), self.renewed().whiteners
        point = tile.point(self.coefficients)
        if len(tile.observed.y) < self.response.n_rows:
            roots = whiteners(curvatures(self.coefficients, 0, tile))
        # One linearised step makes each residual exactly orthogonal to the model.
        step = solved(roots, tile.project(point.score))
        information = information_of(tile, point)
        moved = tile.mix(step) if information is None else information * tile.mix(step)
        weights = [None] if information is None else information
        return [
            Channel(residual, weight, self.dispersion, tile.columns, root)
            for residual, weight, root in zip(point.score - moved, weights, roots, strict=True)
        ]

    @property
    def _centred(self) -> Floats:
        found = self.coefficients
        return found - found.mean(axis=0) if len(found) > 1 else found


def fitted(design: Design, start: Floats | None = None, curvature: Floats | None = None) -> Fit:
    """A fit that is close enough to test candidates against. Its columns must be independent.

    It begins at `start`, which may lack the last columns, unless the intercept alone does better.
    A `curvature` from nearby saves a pass, and is taken as exact for least squares.
    """
    response = design.response
    coefficients = np.zeros((len(response.likelihood.start), design.width))
    coefficients[:, 0] = response.likelihood.start
    if start is not None:
        coefficients[:, : start.shape[1]] = start
    fit = fit_at(design, coefficients, curvature)
    if (
        start is not None
        and not fit.gradient.loss <= response.null[0] + abs(response.null[0]) / 100
    ):
        return fitted(design)
    return _maximised(fit, _WORKING_TOLERANCE)


def fit_at(design: Design, coefficients: Floats, curvature: Floats | None = None) -> Fit:
    """The model with these very coefficients."""
    if curvature is not None:
        gradient = design.total(partial(gradients, coefficients))
        return Fit(design, coefficients, gradient, curvature, design.response.family.quadratic)
    return Fit(design, coefficients, *design.total(partial(_derivatives, coefficients)), True)


def least_squares(design: Design, coefficients: Floats, pearson: float, gram: Floats) -> Fit:
    """An optimum that is known from sums, with its sum of squared residuals. It takes no pass."""
    gradient = Gradient(pearson / 2, pearson, np.zeros_like(coefficients))
    return Fit(design, coefficients, gradient, gram, True)


def fit_columns(sample: Sample, columns: Iterable[Floats]) -> tuple[Fit, NDArray[np.bool_]]:
    """The fit of those columns that add a direction to the ones before them, and which do."""
    design = ArrayDesign.of(Response(sample), columns)
    new = independent_columns(design)
    return fitted(design if new.all() else design.take(np.flatnonzero(new).tolist())), new[1:]


def independent_columns(design: Design) -> NDArray[np.bool_]:
    """Whether each column of a float64 design adds a direction to those before it."""
    gram = design.total(_plain_gram) if design.width > 1 else np.ones((1, 1))
    return new_directions(gram, np.maximum.accumulate(rounding_of(*design.standards())))


def gradients(coefficients: Floats, tile: Tile) -> Gradient:
    point = tile.point(coefficients)
    if point.loss == math.inf:
        return Gradient(math.inf, math.inf, np.zeros((len(coefficients), len(tile.columns))))
    pearson = tile.likelihood.dispersion(point, 0) * point.score.size
    return Gradient(point.loss, pearson, tile.project(point.score))


def curvatures(coefficients: Floats, first: int, tile: Tile) -> Floats:
    """Each channel's Σ w·a·bᵀ, for the columns a from `first` on and all the columns b."""
    information = information_of(tile, tile.point(coefficients))
    return np.array([tile.gram(w, first) for w in ([None] if information is None else information)])


def information_of(tile: Tile, point: Point) -> Floats | None:
    """The rows' C × n weights in the fit, or None for least squares without any."""
    if point.mean is point.eta and tile.observed.weights is None:
        return None
    return point.floored_information()


def class_prior(design: Design) -> Floats:
    """The k × k precision of the prior on each class's coefficients, which is 0 without classes."""
    response, width = design.response, design.width
    if not response.family.per_class:
        return np.zeros((width, width))
    gram = _plain_gram(design.held())
    share = _ROWS_PER_COEFFICIENT * len(response.likelihood.start) * width / response.n_rows
    centred: Floats = (gram - np.outer(gram[0], gram[0] / gram[0, 0])) / gram[0, 0]
    return min(share, 1.0) ** 2 * centred


def _maximised(fit: Fit, tolerance: float) -> Fit:
    """L-BFGS, preconditioned by each channel's curvature, until less deviance is left to gain.

    The curvature costs k times as much as a gradient, so it is renewed only now and then.
    """
    prior, classes = class_prior(fit.design), len(fit.coefficients)
    roots = whiteners(fit.curvature + prior)
    slope = fit.gradient.scores - fit.coefficients @ prior
    history: list[tuple[Floats, Floats]] = []
    patience, short = (6 + fit.size // 12) * min(classes, 2), 0.2 if classes == 1 else 0.02
    for count in range(1, _MOST_STEPS):
        direction = _two_loops(slope, history, roots)
        gain = float(np.vdot(slope, direction))
        if gain <= tolerance * slope.size * fit.dispersion or (
            fit.exact and fit.response.family.has_classes
        ):
            break
        if fit.response.family.quadratic and gain < _SHORT_STEP * fit.gradient.pearson:
            moved, pearson = fit.coefficients + direction, fit.gradient.pearson - gain
            return least_squares(fit.design, moved, pearson, fit.curvature)
        length, fit = _line_search(fit, prior, direction, gain)
        if length == 0:
            break
        before, slope = slope, fit.gradient.scores - fit.coefficients @ prior
        if count % patience == 0 or length < short:
            if fit.exact_curvature:  # Least squares has come as close as rounding allows.
                break
            fit = fit.renewed()
            roots, history = whiteners(fit.curvature + prior), []
        elif np.vdot(direction, before - slope) > 1e-8 * gain:
            history.append((length * direction, before - slope))
    return fit


def _line_search(fit: Fit, prior: Floats, direction: Floats, gain: float) -> tuple[float, Fit]:
    """Backtrack to a step that lowers the loss, as far as rounding lets that be seen."""

    def objective(coefficients: Floats, gradient: Gradient) -> float:
        return gradient.loss + float(np.vdot(coefficients @ prior, coefficients)) / 2

    length, before = 1.0, objective(fit.coefficients, fit.gradient)
    rounding = abs(before) * (1e-14 if fit.design.precision == 8 else 1e-8)
    for _ in range(40):
        moved = fit.coefficients + length * direction
        gradient = fit.design.total(partial(gradients, moved))
        if objective(moved, gradient) <= before - 0.1 * length * gain + rounding:
            return length, Fit(
                fit.design, moved, gradient, fit.curvature, fit.response.family.quadratic
            )
        length *= 0.4
    return 0.0, fit


def _two_loops(slope: Floats, history: list[tuple[Floats, Floats]], roots: Floats) -> Floats:
    direction, shares = slope.copy(), []
    for step, change in reversed(history):
        shares.append(np.vdot(step, direction) / np.vdot(step, change))
        direction -= shares[-1] * change
    direction = solved(roots, direction)
    for (step, change), share in zip(history, reversed(shares), strict=True):
        direction += (share - np.vdot(change, direction) / np.vdot(step, change)) * step
    return direction


def _derivatives(coefficients: Floats, tile: Tile) -> tuple[Gradient, Floats]:
    with np.errstate(all="ignore"):  # A start may be so poor that it is not kept.
        return gradients(coefficients, tile), curvatures(coefficients, 0, tile)


def _plain_gram(tile: Tile) -> Floats:
    return tile.gram(tile.observed.weights)


def _errors(coefficients: Floats, tile: Tile) -> int:
    """How many rows are likelier in another class than their own."""
    eta = tile.point(coefficients).eta
    likeliest = eta.argmax(axis=0) if len(eta) > 1 else eta[0] > 0
    return int(np.count_nonzero(likeliest != tile.observed.y))
