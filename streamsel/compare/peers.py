"""Other packages' methods on the same rows, for comparison. None is imported until it is fitted.

>>> import pyarrow as pa
>>> train = pa.table({"age": [20, None, 40], "town": ["Ayr", "Ely", "Ayr"]})
>>> prepare(train, pa.table({"age": [None], "town": ["Rye"]}))[1].tolist()
[[30.0, 1.0, 0.0, 0.0]]
"""

import importlib.util
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import kind_of
from streamsel.model.scores import auc

#: A category gets an indicator for at most this many of its commonest levels.
MOST_LEVELS = 200
_FOLDS = 5
_CLASSES = ("binomial", "multinomial")


@dataclass(frozen=True)
class Fitted:
    """`predict` gives means as `Model.predict` does. Trees have no count of `terms`."""

    predict: Callable[[Floats], Floats]
    terms: int | None


@dataclass(frozen=True)
class Peer:
    name: str
    #: What `--peer` calls it.
    flag: str
    packages: tuple[str, ...]
    families: tuple[str, ...]
    method: Callable[[Floats, Floats, str, int], Fitted]

    @property
    def installed(self) -> bool:
        return all(importlib.util.find_spec(package) for package in self.packages)

    def fit(self, x: Floats, y: Floats, family: str, *, seed: int = 0) -> Fitted:
        """`y` holds numbers, or for a family of classes their codes from 0 up."""
        # A peer's warnings are about settings that the user did not choose, and cannot change.
        with warnings.catch_warnings(action="ignore"):
            fitted = self.method(x, y.astype(int) if family in _CLASSES else y, family, seed)

        def predict(rows: Floats) -> Floats:
            with warnings.catch_warnings(action="ignore"):
                return np.asarray(fitted.predict(rows), float)

        return Fitted(predict, fitted.terms)


def prepare(
    train: pa.Table, test: pa.Table, *, categorical: Collection[str] = ()
) -> tuple[Floats, Floats]:
    """Both tables as numbers: levels one-hot, gaps filled with the median and flagged.

    Levels and medians come from `train` alone. A time counts as its seconds.
    """
    frames = Frame(train), Frame(test)
    made: list[list[Any]] = []
    for name, field in zip(train.column_names, train.schema, strict=True):
        kind = "category" if name in categorical else kind_of(field.type)
        if kind == "category":
            made += _indicators([frame.labels(name) for frame in frames])
        elif kind is not None:
            made += _filled(
                [f.seconds(name) if kind == "time" else f.numbers(name) for f in frames]
            )
    x_train, x_test = (np.empty((frame.n_rows, len(made)), order="F") for frame in frames)
    for position, pair in enumerate(made):
        x_train[:, position], x_test[:, position] = pair
    return x_train, x_test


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


def _indicators(columns: list[pa.Array]) -> list[list[Any]]:
    counts = pc.value_counts(columns[0].drop_null()).to_pylist()
    ranked = sorted((-item["counts"], item["values"]) for item in counts)[:MOST_LEVELS]
    levels = pa.array([label for _, label in ranked], pa.string())
    codes = [np.asarray(pc.index_in(c, levels.cast(c.type)).fill_null(-1)) for c in columns]
    flags = [[np.asarray(c.is_null()) for c in columns]] if columns[0].null_count else []
    return [*([rows == code for rows in codes] for code in range(len(levels))), *flags]


def _filled(columns: list[Floats]) -> list[list[Any]]:
    gaps = [~np.isfinite(values) for values in columns]
    if gaps[0].all():
        return []
    median = np.median(columns[0][~gaps[0]])
    filled = [np.where(gap, median, values) for gap, values in zip(gaps, columns, strict=True)]
    return [filled, gaps] if gaps[0].any() else [filled]


def _standardiser(x: Floats) -> Callable[[Floats], Floats]:
    mean, spread = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0)
    return lambda rows: (rows - mean) / spread


def _means(estimator: Any, family: str, rows: Floats) -> Any:
    if family not in _CLASSES:
        return estimator.predict(rows)
    chances = estimator.predict_proba(rows)
    return chances[:, 1] if family == "binomial" else chances


def _folds(y: Floats, family: str, seed: int) -> Any:
    from sklearn.model_selection import KFold, StratifiedKFold

    if family not in _CLASSES:
        return KFold(_FOLDS, shuffle=True, random_state=seed)
    folds = int(np.clip(np.bincount(y.astype(int)).min(), 2, _FOLDS))
    return StratifiedKFold(folds, shuffle=True, random_state=seed)


def _lasso(x: Floats, y: Floats, family: str, seed: int) -> Fitted:
    """Least squares with an L1 penalty chosen by cross-validation."""
    from sklearn.linear_model import LassoCV

    scaled = _standardiser(x)
    lasso = LassoCV(cv=_folds(y, family, seed)).fit(scaled(x), y)
    return Fitted(lambda rows: lasso.predict(scaled(rows)), int(np.count_nonzero(lasso.coef_)))


def _l1_logistic(x: Floats, y: Floats, family: str, seed: int) -> Fitted:
    """With the penalty chosen by cross-validation; several classes are each fitted to the rest."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.multiclass import OneVsRestClassifier

    # From scikit-learn 1.8 on, the penalty is given as a ratio.
    by_name = LogisticRegression().get_params().get("penalty") == "l2"
    penalty = {"penalty": "l1"} if by_name else {"l1_ratio": 1.0}
    # liblinear penalises the intercept too, unless its column is scaled up.
    one = LogisticRegression(
        solver="liblinear", tol=1e-3, intercept_scaling=10, random_state=seed, **penalty
    )
    grid = {"estimator__C": np.geomspace(4, 4000, 7) / len(y)}
    search = GridSearchCV(
        OneVsRestClassifier(one), grid, scoring="neg_log_loss", cv=_folds(y, family, seed)
    )
    scaled = _standardiser(x)
    best = search.fit(scaled(x), y).best_estimator_
    used = np.vstack([fitted.coef_ for fitted in best.estimators_]).any(axis=0)
    return Fitted(lambda rows: _means(best, family, scaled(rows)), int(used.sum()))


def _lightgbm(x: Floats, y: Floats, family: str, seed: int) -> Fitted:
    """Boosted trees at their defaults."""
    import lightgbm

    learner = lightgbm.LGBMClassifier if family in _CLASSES else lightgbm.LGBMRegressor
    trees = learner(random_state=seed, verbose=-1).fit(x, y)
    return Fitted(lambda rows: _means(trees, family, rows), None)


def _abess(x: Floats, y: Floats, family: str, seed: int) -> Fitted:
    """Best subsets by splicing, with the size chosen by its default information criterion."""
    from abess import linear

    learner = {
        "gaussian": linear.LinearRegression,
        "binomial": linear.LogisticRegression,
        "poisson": linear.PoissonRegression,
        "multinomial": linear.MultinomialRegression,
    }[family]
    varies = np.ptp(x, axis=0) > 0
    scaled = _standardiser(x[:, varies])
    best = learner().fit(scaled(x[:, varies]), y)
    used = np.reshape(best.coef_, (int(varies.sum()), -1)).any(axis=1)
    return Fitted(lambda rows: _means(best, family, scaled(rows[:, varies])), int(used.sum()))


def _skglm(x: Floats, y: Floats, family: str, seed: int) -> Fitted:
    """The minimax concave penalty, or L1 for two classes, chosen on a fifth of the rows."""
    import skglm

    scaled = _standardiser(x)
    x = np.asfortranarray(scaled(x))
    learner = skglm.SparseLogisticRegression if family == "binomial" else skglm.MCPRegression
    kept, left = next(_folds(y, family, seed).split(x, y))
    x_kept = np.asfortranarray(x[kept])
    largest = np.abs(x.T @ (y - y.mean())).max() / len(y)
    estimator, losses = learner(warm_start=True, tol=1e-3 * largest), {}
    for alpha in largest * np.geomspace(1, 3e-3, 16):
        estimator.set_params(alpha=alpha).fit(x_kept, y[kept])
        losses[alpha] = np.mean((y[left] - _means(estimator, family, x[left])) ** 2)
    best = learner(alpha=min(losses, key=losses.__getitem__), tol=1e-3 * largest).fit(x, y)
    return Fitted(
        lambda rows: _means(best, family, scaled(rows)), int(np.count_nonzero(best.coef_))
    )


_ALL = ("gaussian", "poisson", *_CLASSES)
PEERS = (
    Peer("lasso", "lasso", ("sklearn",), ("gaussian", "poisson"), _lasso),
    Peer("L1 logistic", "lasso", ("sklearn",), _CLASSES, _l1_logistic),
    Peer("LightGBM", "lightgbm", ("lightgbm", "sklearn"), _ALL, _lightgbm),
    Peer("abess", "abess", ("abess",), _ALL, _abess),
    Peer("skglm", "skglm", ("skglm",), ("gaussian", "binomial"), _skglm),
)
