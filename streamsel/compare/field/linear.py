"""Standardised columns, and the penalised linear and logistic fits that the rivals need."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from streamsel.data.frame import Floats

#: Gives means as `Model.predict` does, for rows that have the columns of the training matrix.
Predictor = Callable[[Floats], Floats]

PENALTIES = np.geomspace(0.1, 1e5, 13)
_MOST_STEPS = 100
#: A Newton step that moves no standardised coefficient by this much ends a fit.
_SETTLED = 1e-6
#: Keeps the Hessian invertible when columns repeat, or when the classes are separated.
_JITTER = 1e-8


def standardiser(x: Floats) -> Callable[[Floats], Floats]:
    """The map that gives the columns of `x` mean 0 and variance 1. A constant one becomes 0."""
    varies = np.ptp(x, axis=0) > 0
    centre, spread = np.where(varies, x.mean(axis=0), x[0]), np.where(varies, x.std(axis=0), 1.0)
    return lambda rows: (rows - centre) / spread


def responses(y: Floats, classes: bool) -> Floats:
    """`y` as one column or, for more than two classes, as an indicator for each."""
    if classes and y.max() > 1:
        return np.equal.outer(y, np.arange(y.max() + 1)).astype(float)
    return y[:, None]


def mean_of(linear: Floats, classes: bool) -> Floats:
    return np.asarray(expit(linear)) if classes else linear


def loss(linear: Floats, y: Floats, classes: bool) -> float:
    """The summed logistic loss, or half the summed squared error."""
    each = np.logaddexp(0, linear) - y * linear if classes else (y - linear) ** 2 / 2
    return float(each.sum())


def newton_step(
    design: Floats, y: Floats, classes: bool, coef: Floats, pull: Floats, ridge: float = 0.0
) -> Floats:
    """A step down loss + pull·coef + ridge·‖slopes‖²/2. The first column is the intercept's."""
    shrink = np.r_[0.0, np.full(len(coef) - 1, ridge)]

    def objective(at: Floats) -> float:
        return loss(design @ at, y, classes) + float(pull @ at + shrink @ at**2 / 2)

    means = mean_of(design @ coef, classes)
    weighted = design.T * (means * (1 - means)) if classes else design.T
    hessian = weighted @ design + np.diag(shrink + _JITTER)
    step: Floats = np.linalg.solve(hessian, design.T @ (y - means) - pull - shrink * coef)
    before = objective(coef)
    while not settled(step) and objective(coef + step) > before:
        step /= 2
    return step


def settled(step: Floats) -> bool:
    return not np.abs(step).max() >= _SETTLED


def predictor(linear: Callable[[Floats], Floats], classes: bool) -> Predictor:
    """From the linear score of each of `responses`. The chances of several classes add up to 1."""

    def predict(rows: Floats) -> Floats:
        means = mean_of(linear(rows), classes)
        return means[:, 0] if means.shape[1] == 1 else means / means.sum(axis=1, keepdims=True)

    return predict


def ridge(x: Floats, y: Floats, classes: bool) -> Predictor:
    """Least squares or logistic regression on standardised columns, with an L2 penalty.

    The penalty is the one of `PENALTIES` under which least squares has the least leave-one-out
    error. A logistic fit scales it by the variance of the event, as its curvature is scaled.
    """
    scaled, targets = standardiser(x), responses(y, classes)
    left, lengths, axes = np.linalg.svd(scaled(x), full_matrices=False)
    centred = targets - targets.mean(axis=0)

    def left_out_error(penalty: float) -> float:
        kept = lengths**2 / (lengths**2 + penalty)
        errors = centred - (left * kept) @ (left.T @ centred)
        return float(np.square(errors.T / (1 - 1 / len(x) - left**2 @ kept)).sum())

    penalty = min(PENALTIES, key=left_out_error)
    design = np.c_[np.ones(len(x)), left * lengths]
    coefs = np.zeros((design.shape[1], targets.shape[1]))
    for coef, target in zip(coefs.T, targets.T, strict=True):
        shrink = penalty * (target.var() if classes else 1.0)
        for _ in range(_MOST_STEPS if classes else 1):
            coef += (step := newton_step(design, target, classes, coef, 0 * coef, shrink))
            if settled(step):
                break
    slopes = axes.T @ coefs[1:]
    return predictor(lambda rows: coefs[0] + scaled(rows) @ slopes, classes)
