"""Grafting, after Perkins and Theiler: an L1 fit that grows as columns arrive.

A column is admitted if the gradient of the loss at its zero weight passes λ. The weights are then
refitted under the penalty λ·‖β‖₁, and a column whose weight reaches zero leaves for good. The
loss is logistic for classes, each against the rest, and squared for numbers.

λ is given here as z·√n·sd(y), so that a column must at first have a correlation of z/√n.

>>> x = np.random.default_rng(0).normal(size=(200, 30))
>>> grafting(x, x[:, 3] - x[:, 20], classes=False, z=4)[0]
[3, 20]
"""

from collections.abc import Sequence

import numpy as np

from streamsel.compare.field import linear
from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices

Folds = Sequence[tuple[Indices, Indices]]

#: The values of z that are tried, in this order, until two in a row are worse than the best.
_GRID = (4.0, 2.8, 2.0, 1.4, 1.0, 0.7, 0.5)
_BLOCK = 128
_MOST_STEPS = 200
#: A copy of a member has a gradient of λ, but for rounding, and must not pass.
_MARGIN = 1.001


def grafting(x: Floats, y: Floats, classes: bool, z: float) -> tuple[list[int], linear.Predictor]:
    """The columns kept, and the L1 model."""
    scaled, targets = linear.standardiser(x), linear.responses(y, classes)
    x = scaled(x)
    coefs = np.column_stack([_graft(x, target, classes, z) for target in targets.T])
    kept = np.flatnonzero(coefs[1:].any(axis=1)).tolist()
    return kept, linear.predictor(lambda rows: coefs[0] + scaled(rows) @ coefs[1:], classes)


def tuned(x: Floats, y: Floats, classes: bool, folds: Folds) -> float:
    """The z with the least squared error over `folds`. The method has no default of its own."""
    x, targets = linear.standardiser(x)(x), linear.responses(y, classes)
    errors: list[float] = []
    for z in _GRID:
        error = 0.0
        for kept, left in folds:
            for target in targets.T:
                coef = _graft(x[kept], target[kept], classes, z)
                means = linear.mean_of(coef[0] + x[left] @ coef[1:], classes)
                error += float(np.square(target[left] - means).sum())
        errors.append(error)
        if min(errors[-2:]) > min(errors):
            break
    return _GRID[int(np.argmin(errors))]


def _graft(x: Floats, y: Floats, classes: bool, z: float) -> Floats:
    """The intercept, then a weight for every column."""
    centre, spread = (0.0, 1.0) if classes else (y.mean(), y.std() or 1.0)
    y = (y - centre) / spread
    penalty = z * np.sqrt(len(y)) * y.std()
    members, coef, residual = _refit(x, y, classes, np.empty(0, int), np.zeros(1), np.zeros(1))
    seen = 0
    while seen < x.shape[1] and penalty:
        slopes = residual @ x[:, seen : seen + _BLOCK]
        passed = np.flatnonzero(np.abs(slopes) > _MARGIN * penalty)
        seen += passed[0] + 1 if len(passed) else len(slopes)
        if len(passed):
            pull = penalty * np.sign(np.r_[0.0, coef[1:], slopes[passed[0]]])
            grown = np.append(members, seen - 1), np.append(coef, 0.0)
            members, coef, residual = _refit(x, y, classes, *grown, pull)
    whole = np.zeros(1 + x.shape[1])
    whole[np.r_[0, members + 1]] = spread * coef
    whole[0] += centre
    return whole


def _refit(
    x: Floats, y: Floats, classes: bool, members: Indices, coef: Floats, pull: Floats
) -> tuple[Indices, Floats, Floats]:
    """The members that stay, their weights after the intercept, and the residuals.

    While no weight changes its sign, the penalty is the linear pull·β, and Newton's method applies.
    A step is cut short where the first weight reaches zero, and that column leaves.
    """
    design = np.c_[np.ones(len(y)), x[:, members]]
    for _ in range(_MOST_STEPS):
        step = linear.newton_step(design, y, classes, coef, pull)
        reach = np.divide(-coef, step, out=np.full(len(coef), np.inf), where=step * pull < 0)
        first = int(reach.argmin())
        coef = coef + min(reach[first], 1.0) * step
        if reach[first] <= 1:
            design, members = np.delete(design, first, axis=1), np.delete(members, first - 1)
            coef, pull = np.delete(coef, first), np.delete(pull, first)
        elif not classes or linear.settled(step):  # One whole step solves least squares.
            break
    return members, coef, y - linear.mean_of(design @ coef, classes)
