"""Other packages' batch methods, for comparison. None is imported until it is fitted."""

import importlib.util
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.compare.encoding import encode
from streamsel.compare.field.grafting import Folds
from streamsel.compare.field.linear import Predictor, standardiser
from streamsel.data.frame import Floats
from streamsel.inference.families.binomial import auc
from streamsel.kernels.block import Indices

_FOLDS = 5
_CLASSES = ("binomial", "multinomial")


@dataclass(frozen=True)
class Fitted:
    """A model, and the positions of the features that it uses."""

    predict: Predictor
    kept: Indices
    #: False for trees, which have no terms to count.
    linear: bool = True

    @property
    def terms(self) -> int | None:
        return len(self.kept) if self.linear else None


@dataclass(frozen=True)
class Tuning:
    """How a method may choose its penalty. Rows that depend on each other come with `folds`."""

    seed: int = 0
    folds: Folds | None = None

    def folds_for(self, y: Floats, family: str) -> Folds:
        from sklearn.model_selection import KFold, StratifiedKFold

        if self.folds is not None:
            return self.folds
        if family not in _CLASSES:
            return list(KFold(_FOLDS, shuffle=True, random_state=self.seed).split(y))
        count = int(np.clip(np.bincount(y.astype(int)).min(), 2, _FOLDS))
        return list(StratifiedKFold(count, shuffle=True, random_state=self.seed).split(y, y))


@dataclass(frozen=True)
class Peer:
    name: str
    #: What `--peer` calls it.
    flag: str
    packages: tuple[str, ...]
    families: tuple[str, ...]
    method: Callable[[Floats, Floats, str, Tuning], Fitted]

    @property
    def installed(self) -> bool:
        return all(importlib.util.find_spec(package) for package in self.packages)

    def fit(
        self, x: Floats, y: Floats, family: str, *, seed: int = 0, folds: Folds | None = None
    ) -> Fitted:
        """`y` holds numbers, or for a family of classes their codes from 0 up."""
        y = y.astype(int) if family in _CLASSES else y
        # A peer's warnings are about settings that the user did not choose, and cannot change.
        with warnings.catch_warnings(action="ignore"):
            fitted = self.method(x, y, family, Tuning(seed, folds))

        def predict(rows: Floats) -> Floats:
            with warnings.catch_warnings(action="ignore"):
                return np.asarray(fitted.predict(rows), float)

        return replace(fitted, predict=predict)


def prepare(
    train: pa.Table, test: pa.Table, *, categorical: Collection[str] = ()
) -> tuple[Floats, Floats]:
    """The two matrices that `encode` makes."""
    encoded = encode(train, test, categorical=categorical)
    return encoded.train, encoded.test


def metric(family: str) -> str:
    """The name of what `score` measures."""
    return {"binomial": "AUC", "multinomial": "accuracy"}.get(family, "R²")


def score(family: str, y: Floats, means: Floats) -> float:
    """AUC for two classes, accuracy for more, and otherwise R². NaN if `y` leaves it undefined."""
    if family == "multinomial":
        return float(np.mean(means.argmax(axis=1) == y))
    if y.min() == y.max():
        return float("nan")
    if family == "binomial":
        return auc(y, means)
    return float(1 - np.mean((y - means) ** 2) / y.var())


def peers_for(family: str) -> list[Peer]:
    """The peers that can model `family`, whether or not they are installed."""
    return [peer for peer in PEERS if family in peer.families]


def means_of(estimator: Any, family: str, rows: Floats) -> Any:
    """The predictions of an estimator in the style of scikit-learn, shaped as a `Model`'s."""
    if family not in _CLASSES:
        return estimator.predict(rows)
    chances = estimator.predict_proba(rows)
    return chances[:, 1] if family == "binomial" else chances


def _lasso(x: Floats, y: Floats, family: str, tuning: Tuning) -> Fitted:
    """Least squares with an L1 penalty chosen by cross-validation."""
    scaled = standardiser(x)
    lasso = _tuned_lasso(scaled(x), y, tuning.folds_for(y, family))
    return Fitted(lambda rows: lasso.predict(scaled(rows)), np.flatnonzero(lasso.coef_))


def _tuned_lasso(x: Floats, y: Floats, folds: Folds) -> Any:
    """On a wide table the last third of the usual path nearly interpolates, and is most of the
    work. So it is run only if the best penalty of the first two thirds lies close to it."""
    from sklearn.linear_model import LassoCV

    largest = np.abs(x.T @ (y - y.mean())).max() / len(y)
    if largest and 2 * x.shape[1] > len(x):
        alphas = largest * np.geomspace(1, 1e-3, 100)[:67]
        lasso = LassoCV(alphas=alphas, cv=folds).fit(x, y)
        if lasso.alpha_ > alphas[-10]:
            return lasso
    return LassoCV(cv=folds).fit(x, y)


def _l1_logistic(x: Floats, y: Floats, family: str, tuning: Tuning) -> Fitted:
    """With the penalty chosen by cross-validation; several classes are each fitted to the rest."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.multiclass import OneVsRestClassifier

    # From scikit-learn 1.8 on, the penalty is given as a ratio.
    by_name = LogisticRegression().get_params().get("penalty") == "l2"
    penalty = {"penalty": "l1"} if by_name else {"l1_ratio": 1.0}
    # liblinear penalises the intercept too, unless its column is scaled up.
    one = LogisticRegression(
        solver="liblinear", tol=1e-3, intercept_scaling=10, random_state=tuning.seed, **penalty
    )
    grid = {"estimator__C": np.geomspace(4, 4000, 7) / len(y)}
    search = GridSearchCV(
        OneVsRestClassifier(one), grid, scoring="neg_log_loss", cv=tuning.folds_for(y, family)
    )
    scaled = standardiser(x)
    best = search.fit(scaled(x), y).best_estimator_
    used = np.vstack([fitted.coef_ for fitted in best.estimators_]).any(axis=0)
    return Fitted(lambda rows: means_of(best, family, scaled(rows)), np.flatnonzero(used))


def _lightgbm(x: Floats, y: Floats, family: str, tuning: Tuning) -> Fitted:
    """Boosted trees at their defaults."""
    import lightgbm

    learner = lightgbm.LGBMClassifier if family in _CLASSES else lightgbm.LGBMRegressor
    trees = learner(random_state=tuning.seed, verbose=-1).fit(x, y)
    used = np.flatnonzero(trees.feature_importances_)
    return Fitted(lambda rows: means_of(trees, family, rows), used, linear=False)


def _abess(x: Floats, y: Floats, family: str, tuning: Tuning) -> Fitted:
    """Best subsets by splicing, with the size chosen by its default information criterion."""
    from abess import linear

    learner = {
        "gaussian": linear.LinearRegression,
        "binomial": linear.LogisticRegression,
        "poisson": linear.PoissonRegression,
        "multinomial": linear.MultinomialRegression,
    }[family]
    varies = np.ptp(x, axis=0) > 0
    scaled = standardiser(x[:, varies])
    best = learner().fit(scaled(x[:, varies]), y)
    used = np.reshape(best.coef_, (int(varies.sum()), -1)).any(axis=1)
    return Fitted(
        lambda rows: means_of(best, family, scaled(rows[:, varies])), np.flatnonzero(varies)[used]
    )


def _skglm(x: Floats, y: Floats, family: str, tuning: Tuning) -> Fitted:
    """The minimax concave penalty, or L1 for two classes, chosen on a fifth of the rows."""
    import skglm

    scaled = standardiser(x)
    x = np.asfortranarray(scaled(x))
    learner = skglm.SparseLogisticRegression if family == "binomial" else skglm.MCPRegression
    kept, left = tuning.folds_for(y, family)[0]
    x_kept = np.asfortranarray(x[kept])
    largest = np.abs(x.T @ (y - y.mean())).max() / len(y)
    estimator, losses = learner(warm_start=True, tol=1e-3 * largest), {}
    for alpha in largest * np.geomspace(1, 3e-3, 16):
        estimator.set_params(alpha=alpha).fit(x_kept, y[kept])
        losses[alpha] = np.mean((y[left] - means_of(estimator, family, x[left])) ** 2)
    best = learner(alpha=min(losses, key=losses.__getitem__), tol=1e-3 * largest).fit(x, y)
    return Fitted(lambda rows: means_of(best, family, scaled(rows)), np.flatnonzero(best.coef_))


_AMOUNTS = ("gaussian", "poisson", "gamma", "tweedie")
PEERS = (
    Peer("lasso", "lasso", ("sklearn",), _AMOUNTS, _lasso),
    Peer("L1 logistic", "lasso", ("sklearn",), _CLASSES, _l1_logistic),
    Peer("LightGBM", "lightgbm", ("lightgbm", "sklearn"), (*_AMOUNTS, *_CLASSES), _lightgbm),
    Peer("abess", "abess", ("abess",), ("gaussian", "poisson", *_CLASSES), _abess),
    Peer("skglm", "skglm", ("skglm",), ("gaussian", "binomial"), _skglm),
)
