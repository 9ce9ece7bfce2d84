"""Grafting, after Perkins and Theiler: an L1 fit that grows as columns arrive.

A column is admitted if the gradient of the loss at its zero weight passes λ. The weights are then
refitted under the penalty λ·‖β‖₁, and a column whose weight reaches zero leaves for good. The
loss is logistic for classes, each against the rest, and squared for numbers. Beyond 20 members, a
refit waits for one newcomer more for every 20.

λ is given here as z·√n·sd(y), so that a column must at first have a correlation of z/√n.

>>> x = np.random.default_rng(0).normal(size=(200, 30))
>>> grafting(x, 2 * x[:, 3] - x[:, 20], classes=False, z=4).kept.tolist()
[3, 20]
"""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from streamsel.compare.field import linear
from streamsel.data.frame import Floats

_GRID = (4.0, 2.8, 2.0, 1.4, 1.0, 0.7, 0.5)
#: A refit waits until the newcomers are this share of the members. Tuning makes dozens of runs.
_GROWTH, _GROWTH_IN_TUNING = 0.05, 0.5
#: A refit leaves gradients within this share of λ. A member's copy has its gradient, and must fail.
_TOLERANCE = 1e-3


def grafting(x: Floats, y: Floats, classes: bool, z: float) -> linear.Fitted:
    scaled = linear.standardiser(x)
    x, targets = scaled(x), linear.responses(y, classes)
    coefs = np.column_stack([_graft(x, target, classes, z, _GROWTH) for target in targets.T])
    return linear.model_of(coefs, scaled, classes)


def tuned(x: Floats, y: Floats, classes: bool, folds: linear.Folds) -> float:
    """The z with the least squared error over `folds`. The method has no default of its own."""

    def path(x: Floats, targets: Floats) -> Iterator[Floats]:
        x = np.asfortranarray(x)
        for z in _GRID:
            yield np.column_stack([_graft(x, y, classes, z, _GROWTH_IN_TUNING) for y in targets.T])

    x, targets = linear.standardiser(x)(x), linear.responses(y, classes)
    return _GRID[linear.best_step(path, x, targets, classes, folds)]


def _graft(x: Floats, y: Floats, classes: bool, z: float, growth: float) -> Floats:
    """The intercept, then a weight for every column."""
    centre, spread = (0.0, 1.0) if classes else (y.mean(), y.std() or 1.0)
    y = (y - centre) / spread
    penalty = z * (y.std() or 1.0) / np.sqrt(len(y))
    members = np.empty(0, int)
    coef, residual = _refit(x[:, members], y, classes, np.zeros(1), np.zeros(1))
    signs: dict[int, float] = {}  # Of each newcomer that waits for a refit.
    for position, column in enumerate(x.T):
        if abs(slope := residual @ column / len(y)) > (1 + 2 * _TOLERANCE) * penalty:
            signs[position] = np.sign(slope)
        if len(signs) > growth * len(members) or (signs and position + 1 == x.shape[1]):
            members = np.r_[members, list(signs)]
            pull = penalty * np.r_[0.0, np.sign(coef[1:]), list(signs.values())]
            start, signs = np.r_[coef, np.zeros(len(signs))], {}
            coef, residual = _refit(x[:, members], y, classes, start, pull)
            stays = coef[1:] != 0
            members, coef = members[stays], coef[np.r_[True, stays]]
    whole = np.zeros(1 + x.shape[1])
    whole[np.r_[0, members + 1]] = spread * coef
    whole[0] += centre
    return whole


def _refit(
    x: Floats, y: Floats, classes: bool, start: Floats, pull: Floats
) -> tuple[Floats, Floats]:
    """The intercept and weights, and the residuals, where the mean loss + pull·β is least.

    No weight may change its sign, so that this linear term is the L1 penalty.
    """

    def objective(coef: Floats) -> tuple[float, Floats]:
        eta = coef[0] + x @ coef[1:]
        loss = np.logaddexp(0, eta) - y * eta if classes else (y - eta) ** 2 / 2
        errors = (expit(eta) if classes else eta) - y
        return loss.mean() + pull @ coef, np.append(errors.sum(), errors @ x) / len(y) + pull

    bounds = Bounds(np.where(pull > 0, 0, -np.inf), np.where(pull < 0, 0, np.inf))
    options = {"gtol": _TOLERANCE * np.abs(pull).max(), "ftol": 1e-12}
    coef = minimize(objective, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options).x
    return coef, y - linear.mean_of(x, coef, classes)
