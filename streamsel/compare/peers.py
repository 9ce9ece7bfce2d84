"""Other packages' batch learners, for comparison. None is imported until it is fitted."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from streamsel.compare.field import linear
from streamsel.compare.field.linear import Fitted, Folds
from streamsel.data.frame import Floats

_FOLDS = 5
_CLASSES = ("binomial", "multinomial")
_AMOUNTS = ("gaussian", "poisson", "gamma", "tweedie")


@dataclass(frozen=True)
class Peer:
    name: str
    #: What `methods` calls it.
    flag: str
    package: str
    families: tuple[str, ...]
    #: A function of x, y, the family, the folds to tune on, and a seed.
    method: Callable[[Floats, Floats, str, Folds, int], Fitted]

    @property
    def installed(self) -> bool:
        return importlib.util.find_spec(self.package) is not None

    def fit(
        self, x: Floats, y: Floats, family: str, *, seed: int = 0, folds: Folds | None = None
    ) -> Fitted:
        """`y` holds numbers, or class codes from 0. Rows that depend on others need `folds`."""
        splitter = KFold(_FOLDS, shuffle=True, random_state=seed)
        if family in _CLASSES:
            y = y.astype(int)
            count = int(np.clip(np.bincount(y).min(), 2, _FOLDS))
            splitter = StratifiedKFold(count, shuffle=True, random_state=seed)
        return self.method(x, y, family, folds or list(splitter.split(y, y)), seed)


def peer_for(flag: str, family: str) -> Peer | None:
    """The peer of that name that can model `family`, whether or not it is installed."""
    return next((peer for peer in PEERS if peer.flag == flag and family in peer.families), None)


def means_of(estimator: Any, family: str, rows: Floats) -> Floats:
    """The predictions of an estimator in the style of scikit-learn, shaped as a `Model`'s."""
    if family not in _CLASSES:
        return np.asarray(estimator.predict(rows), float)
    chances = np.asarray(estimator.predict_proba(rows), float)
    return chances[:, 1] if family == "binomial" else chances


def _lasso(x: Floats, y: Floats, family: str, folds: Folds, seed: int) -> Fitted:
    """Linear or logistic, with a cross-validated penalty. Each of many classes meets the rest."""
    classes, scaled = family in _CLASSES, linear.standardiser(x)
    x, targets = scaled(x), linear.responses(y, classes)
    penalties = linear.lasso_penalties(x, targets, 13 if classes else 37)

    def path(x: Floats, targets: Floats) -> Any:
        return linear.lasso_path(x, targets, classes, penalties)

    best = linear.best_step(path, x, targets, classes, folds)
    return linear.model_of(next(islice(path(x, targets), best, None)), scaled, classes)


def _lightgbm(x: Floats, y: Floats, family: str, folds: Folds, seed: int) -> Fitted:
    """Boosted trees at their defaults."""
    import lightgbm

    learner = lightgbm.LGBMClassifier if family in _CLASSES else lightgbm.LGBMRegressor
    trees = learner(random_state=seed, importance_type="gain", verbose=-1).fit(x, y)
    gains = trees.feature_importances_
    return Fitted(np.flatnonzero(gains), lambda rows: means_of(trees, family, rows), gains)


def _abess(x: Floats, y: Floats, family: str, folds: Folds, seed: int) -> Fitted:
    """Best subsets by splicing, with the size chosen by its default information criterion."""
    import abess

    learner = {
        "gaussian": abess.LinearRegression,
        "binomial": abess.LogisticRegression,
        "poisson": abess.PoissonRegression,
        "multinomial": abess.MultinomialRegression,
    }[family]
    varies = np.flatnonzero(np.ptp(x, axis=0))
    scaled = linear.standardiser(x[:, varies])
    best = learner().fit(scaled(x[:, varies]), y)
    used = varies[linear.by_size(best.coef_)]
    return Fitted(used, lambda rows: means_of(best, family, scaled(rows[:, varies])))


def _skglm(x: Floats, y: Floats, family: str, folds: Folds, seed: int) -> Fitted:
    """The minimax concave penalty, or L1 for two classes, chosen on the first of the folds."""
    import skglm

    scaled = linear.standardiser(x)
    x = np.asfortranarray(scaled(x))
    learner = skglm.SparseLogisticRegression if family == "binomial" else skglm.MCPRegression
    kept, left = folds[0]
    x_kept = np.asfortranarray(x[kept])
    largest = np.abs(x.T @ (y - y.mean())).max() / len(y)
    estimator, losses = learner(warm_start=True, tol=1e-3 * largest), {}
    for alpha in largest * np.geomspace(1, 3e-3, 16):
        estimator.set_params(alpha=alpha).fit(x_kept, y[kept])
        losses[alpha] = np.mean((y[left] - means_of(estimator, family, x[left])) ** 2)
    best = learner(alpha=min(losses, key=losses.__getitem__), tol=1e-3 * largest).fit(x, y)
    return Fitted(linear.by_size(best.coef_.T), lambda rows: means_of(best, family, scaled(rows)))


PEERS = (
    Peer("lasso", "lasso", "sklearn", _AMOUNTS, _lasso),
    Peer("L1 logistic", "lasso", "sklearn", _CLASSES, _lasso),
    Peer("LightGBM", "lightgbm", "lightgbm", (*_AMOUNTS, *_CLASSES), _lightgbm),
    Peer("abess", "abess", "abess", ("gaussian", "poisson", *_CLASSES), _abess),
    Peer("skglm", "skglm", "skglm", ("gaussian", "binomial"), _skglm),
)
