"""Ridge and lasso fits of numbers or classes, by scikit-learn's solvers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from sklearn.linear_model import Lasso, LogisticRegression, RidgeCV

from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices

#: Gives means as `Model.predict` does, for rows that have the columns of the training matrix.
Predictor = Callable[[Floats], Floats]
#: Pairs of the rows to fit and the rows to score.
Folds = Sequence[tuple[Indices, Indices]]
#: Given standardised columns and `responses`, it yields coefficients for each penalty, from the
#: largest down. They are (1 + columns) × responses, and the first row holds the intercepts.
Path = Callable[[Floats, Floats], Iterator[Floats]]

PENALTIES = np.geomspace(0.1, 1e5, 13)
#: A path is followed past its best penalty only while its fits have fewer cells than this.
_CHEAP_CELLS = 20_000


@dataclass(frozen=True)
class Fitted:
    """The positions of the features that a method keeps, best first, and any model it has."""

    kept: Indices
    predict: Predictor | None = None
    #: For trees, which have no terms to count: the gain from each feature.
    gains: Floats | None = None

    @property
    def terms(self) -> int | None:
        return len(self.kept) if self.gains is None else None


def standardiser(x: Floats) -> Callable[[Floats], Floats]:
    """The map that gives the columns of `x` mean 0 and variance 1. A constant one becomes 0."""
    varies = np.ptp(x, axis=0) > 0
    centre, spread = np.where(varies, x.mean(axis=0), x[0]), np.where(varies, x.std(axis=0), 1.0)
    return lambda rows: (rows - centre) / spread


def responses(y: Floats, classes: bool) -> Floats:
    """`y` as one column or, for more than two classes, as an indicator for each."""
    if classes and y.max() > 1:
        return np.equal.outer(y, np.arange(y.max() + 1)).astype(float)
    return y[:, None].astype(float)


def mean_of(x: Floats, coef: Floats, classes: bool) -> Floats:
    """The means under `coef`, whose first row is the intercept."""
    linear: Floats = coef[0] + x @ coef[1:]
    return np.asarray(expit(linear)) if classes else linear


def by_size(weights: Floats) -> Indices:
    """The positions of the rows that are not all zero, from the largest to the smallest."""
    sizes = np.abs(weights).reshape(len(weights), -1).max(axis=1)
    return np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]


def model_of(coefs: Floats, scaled: Callable[[Floats], Floats], classes: bool) -> Fitted:
    """The model at one point of a `Path`. The chances of several classes add up to 1."""

    def predict(rows: Floats) -> Floats:
        means = mean_of(scaled(rows), coefs, classes)
        return means[:, 0] if means.shape[1] == 1 else means / means.sum(axis=1, keepdims=True)

    return Fitted(by_size(coefs[1:]), predict)


def best_step(path: Path, x: Floats, targets: Floats, classes: bool, folds: Folds) -> int:
    """The position along `path` that has the least squared error over `folds`."""
    errors: list[float] = []
    for fits in zip(*(path(x[kept], targets[kept]) for kept, _ in folds), strict=True):
        error = 0.0
        for coefs, (_, left) in zip(fits, folds, strict=True):
            error += np.square(targets[left] - mean_of(x, coefs, classes)[left]).sum()
        errors.append(error)
        if error > min(errors) and len(x) * fits[0].any(axis=1).sum() > _CHEAP_CELLS:
            break
    return int(np.argmin(errors))


def lasso_penalties(x: Floats, targets: Floats, count: int) -> Floats:
    """From the least penalty for a row that keeps no column, down to a thousandth of it."""
    largest = np.abs(x.T @ (targets - targets.mean(axis=0))).max() / len(x)
    return np.geomspace(1, 1e-3, count) * (float(largest) or 1.0)


def lasso_path(x: Floats, targets: Floats, classes: bool, penalties: Floats) -> Iterator[Floats]:
    """A `Path` of L1 fits, linear or logistic.

    The solver gets only the columns whose gradient passes the penalty, until no other's does.
    """
    coefs = np.zeros((1 + x.shape[1], targets.shape[1]))
    residuals = targets - targets.mean(axis=0)
    slopes = np.abs(residuals.T @ x) / len(x)
    for penalty in penalties:
        for coef, target, slope in zip(coefs.T, targets.T, slopes, strict=True):
            active = coef[1:] != 0
            while np.ptp(target):
                active |= slope >= min(penalty, slope.max())
                design, given = x[:, active], np.r_[True, active]
                coef[given] = _lasso(design, target, classes, penalty)
                slope[:] = np.abs((target - mean_of(design, coef[given], classes)) @ x) / len(x)
                if not (slope[~active] > penalty).any():
                    break
        yield coefs.copy()


def _lasso(x: Floats, y: Floats, classes: bool, penalty: float) -> Floats:
    """The intercept and the slopes of one L1 fit."""
    if classes:
        # liblinear penalises the intercept too, unless its column is scaled up.
        model = LogisticRegression(solver="liblinear", tol=1e-3, intercept_scaling=10, l1_ratio=1)
        model.set_params(C=1 / (penalty * len(y)), random_state=0)
    else:
        model = Lasso(penalty, precompute=len(x) > 2 * x.shape[1])
    model.fit(x, y)
    return np.append(model.intercept_, model.coef_)


def ridge(x: Floats, y: Floats, classes: bool) -> Predictor:
    """Least squares or logistic regression on standardised columns, with an L2 penalty.

    The penalty is the one of `PENALTIES` under which least squares has the least leave-one-out
    error. A logistic fit scales it by the variance of the event, as its curvature is scaled.
    """
    if not x.shape[1]:  # A constant column leaves the intercept alone.
        constant = ridge(np.zeros((len(x), 1)), y, classes)
        return lambda rows: constant(np.zeros((len(rows), 1)))
    scaled, targets = standardiser(x), responses(y, classes)
    squares = RidgeCV(PENALTIES).fit(scaled(x), targets if classes else y)
    if not classes:
        return lambda rows: squares.predict(scaled(rows))
    penalty = squares.alpha_ * targets.var(axis=0).mean()
    logistic = LogisticRegression(C=1 / penalty, max_iter=1000).fit(scaled(x), y)
    shown = 1 if targets.shape[1] == 1 else slice(None)
    return lambda rows: logistic.predict_proba(scaled(rows))[:, shown]
