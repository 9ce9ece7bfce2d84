"""The kinds of method that can run in a contest. Each is a function of a `Trial`."""

import os
import pkgutil
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn import ensemble
from sklearn.base import clone

from streamsel import api
from streamsel.compare import peers
from streamsel.compare.encoding import MOST_WORDS, Encoded, Uses, values_of
from streamsel.compare.field import grafting, linear
from streamsel.compare.field.linear import Fitted, Folds
from streamsel.compare.measuring import Cost, measured
from streamsel.data.frame import Floats, Frame
from streamsel.errors import StreamselError, require
from streamsel.inference.sample import Sample
from streamsel.kernels.block import Indices

_INNER_FOLDS, _INNER_SHARE = 3, 0.25
#: A feature's key is its column's name, or for a level or a word (name, label).
Row = dict[Hashable, float]


@dataclass(frozen=True, eq=False)
class Trial:
    """The training rows with their target, and the test rows without theirs."""

    train: pa.Table
    sample: Sample
    test: pa.Table
    encoded: Encoded
    #: The candidates that arrive, in their order.
    columns: Sequence[str]
    #: `time` and `cluster`, where they are given: a column's name, or its values.
    roles: Mapping[str, Any]
    uses: Uses
    #: If it is not 0, the method is asked for this many columns, best first, and for no model.
    budget: int
    seed: int

    @property
    def y(self) -> Any:
        """A copy of the target as scikit-learn expects it: classes as integers."""
        return self.sample.y.astype(int if self.sample.classes else float)

    @property
    def folds(self) -> Folds:
        """Splits of the training rows on which to tune, drawn as the test rows were."""
        count = _INNER_FOLDS if self.sample.dependence.times is None else 1
        splits = (self.sample.split(_INNER_SHARE, self.seed + fold) for fold in range(count))
        return [(kept.rows, left.rows) for kept, left in splits]


@dataclass(frozen=True)
class Outcome:
    """`picked` are the columns that the method singled out, best first. `reads` counts all used.

    They differ where a term pools many columns. `means` are its predictions for the test rows,
    which a ranking does not have.
    """

    picked: tuple[str, ...]
    reads: int
    terms: int | None
    means: Floats | None
    cost: Cost


Method = Callable[[Trial], Outcome]


def ours(options: Mapping[str, Any], trial: Trial) -> Outcome:
    """`select` with these options, on the table as it is."""
    named = dict.fromkeys(role for role in trial.roles.values() if isinstance(role, str))
    table, present = trial.train.select([*trial.columns, *named]), (*trial.columns, "target")
    given: dict[str, Any] = {"family": trial.sample.family, **trial.roles, **options}
    given |= {use: [name for name in present if name in own] for use, own in trial.uses.items()}
    with measured() as cost:
        model = api.select(table, trial.sample.y, rank=bool(trial.budget), seed=trial.seed, **given)
    if model.trail.stopped.startswith("Interrupted"):
        raise KeyboardInterrupt
    if trial.budget:
        return Outcome(tuple(model.ranking["column"].to_pylist()), 0, None, None, cost)
    singled = [term for term in model.terms if not term.expression.pools_columns]
    picked = tuple(dict.fromkeys(name for term in singled for name in term.columns))
    return Outcome(picked, len(model.columns), len(model.terms), model.predict(trial.test), cost)


def on_matrix(
    fit: Callable[[Any, Floats, Trial], Fitted | Iterable[int]], method: Any, trial: Trial
) -> Outcome:
    """A `method` that is handed numbers. One without a model of its own gets a ridge fit.

    `fit` is one of the functions below. It gives a `Fitted`, or the positions kept, best first.
    """
    encoded, own = trial.encoded.of(trial.columns), fit in (own_function, own_estimator)
    if not encoded.owners:
        raise StreamselError("No column holds numbers, labels, times or words.")
    x = encoded.train.copy(order="F") if own else encoded.train  # The user's may write to it.
    # The warnings of a built-in method are about settings that the user cannot change.
    with warnings.catch_warnings(action=None if own else "ignore"):
        with measured() as cost:
            fitted = _taken(fit(method, x, trial), encoded, trial.budget)
        totals = Counter[str]()  # Equal totals stay in the method's order.
        for at in fitted.kept:
            totals[encoded.owners[at]] += 0 if fitted.gains is None else fitted.gains[at]
        picked = tuple(name for name, _ in totals.most_common())
        if trial.budget:
            return Outcome(picked, 0, None, None, cost)
        if fitted.predict is not None:
            means = fitted.predict(encoded.test)
        else:
            ridge = linear.ridge(encoded.train[:, fitted.kept], trial.y, bool(trial.sample.classes))
            means = ridge(encoded.test[:, fitted.kept])
    return Outcome(picked, len(picked), fitted.terms, means, cost)


def _taken(found: Fitted | Iterable[int], encoded: Encoded, budget: int) -> Fitted:
    """A ranker works on demand, so its positions are taken until they span `budget` columns."""
    if isinstance(found, Fitted):
        return found
    kept, columns = [], set()
    for position in found:
        kept.append(position)
        columns.add(encoded.owners[position])
        if len(columns) == budget:
            break
    return Fitted(np.array(kept, int))


def published(select: Callable[..., Iterable[int]], x: Floats, trial: Trial) -> Iterable[int]:
    """A function of `field`."""
    return select(x, trial.y, bool(trial.sample.classes))


def grafted(z: float | None, x: Floats, trial: Trial) -> Fitted:
    """With its penalty tuned on the training rows, unless it is given."""
    given = x, trial.y, bool(trial.sample.classes)
    return grafting.grafting(*given, z or grafting.tuned(*given, trial.folds))


def batch(peer: peers.Peer, x: Floats, trial: Trial) -> Fitted:
    folds = None if trial.sample.dependence.independent else trial.folds
    return peer.fit(x, trial.y, trial.sample.family.name, seed=trial.seed, folds=folds)


def own_function(function: Callable[[Floats, Any], Any], x: Floats, trial: Trial) -> Indices:
    """The user's `function(X, y)`, which returns the positions that it keeps, or a mask."""
    return _positions(function(x, trial.y), x.shape[1])


def own_estimator(estimator: Any, x: Floats, trial: Trial) -> Fitted:
    """The user's scikit-learn selector, or a model whose zero weights are its selection."""
    fitted, sample = _fresh(estimator, trial.seed), trial.sample
    fitted.fit(x, trial.y)
    kept = _support(fitted, x.shape[1])
    if not hasattr(fitted, "predict_proba" if sample.classes else "predict"):
        return Fitted(kept)
    return Fitted(kept, lambda test: peers.means_of(fitted, sample.family.name, test))


def _support(fitted: Any, n_features: int) -> Indices:
    """The features that reach the end of an estimator or a pipeline, by its last step's weights."""
    kept, weights = np.arange(n_features), None
    for _, step in getattr(fitted, "steps", [("", fitted)]):
        if hasattr(step, "get_support"):
            chosen = _positions(step.get_support(), len(kept))
            weights = getattr(step, "scores_", _weights(getattr(step, "estimator_", None)))
            weights = np.ones(len(kept)) if weights is None else np.nan_to_num(weights)
            # Some selectors have weights for all that they were given, and some for what they keep.
            kept, weights = kept[chosen], weights[chosen] if len(weights) == len(kept) else weights
        elif (own := _weights(step)) is not None:
            kept, weights = kept[own != 0], own[own != 0]
        elif hasattr(step, "transform"):
            names = [f"x{position}" for position in range(len(kept))]
            if list(step.get_feature_names_out(names)) != names:
                raise StreamselError(f"{step!r:.60} makes new features, so its choice is unknown.")
    if weights is None:
        raise StreamselError("It has neither get_support nor coef_, so its choice is unknown.")
    return kept[np.argsort(-weights, kind="stable")]


def _weights(model: Any) -> Any:
    """The size of each feature's coefficients, or its importance. None if the model has neither."""
    weights = getattr(model, "coef_", getattr(model, "feature_importances_", None))
    return None if weights is None else np.abs(np.atleast_2d(weights)).max(axis=0).astype(float)


def _fresh(estimator: Any, seed: int) -> Any:
    """An unfitted copy. Each `random_state` that was left open takes the repeat's seed."""
    copy = clone(estimator)
    unset = (name for name, value in copy.get_params().items() if value is None)
    return copy.set_params(**{name: seed for name in unset if name.endswith("random_state")})


def learner_for(learner: Any, sample: Sample) -> Any:
    """The common learner as a scikit-learn estimator, or None for ridge."""
    learner = given_as(learner)
    if learner == "ridge":
        return None
    if learner == "forest":
        return ensemble.ExtraTreesClassifier() if sample.classes else ensemble.ExtraTreesRegressor()
    if learner == "lightgbm":
        trees = require("lightgbm", "peers")
        return (trees.LGBMClassifier if sample.classes else trees.LGBMRegressor)(verbose=-1)
    if not hasattr(learner, needed := "predict_proba" if sample.classes else "predict"):
        raise StreamselError(
            f"There is no learner {learner!r:.60}. Give 'ridge', 'forest', 'lightgbm' or an "
            f"estimator with {needed}."
        )
    return learner


def given_as(item: Any) -> Any:
    """What `module:name` stands for, an instance of a class, or else the item itself."""
    try:
        if isinstance(item, str) and ":" in item:
            if os.getcwd() not in sys.path:
                sys.path.append(os.getcwd())
            item = pkgutil.resolve_name(item.strip().replace(".py:", ":"))
        return item() if isinstance(item, type) else item
    except Exception as error:  # The user's module may raise anything.
        raise StreamselError(
            f"Cannot load {item!r}. {type(error).__name__}: {error}. Give an instance, or "
            "module:name with the module installed or in the working folder."
        ) from error


def common_means(learner: Any, trial: Trial, picked: Iterable[str]) -> Floats:
    """The predictions of the common learner, which is None for ridge, from the picked columns."""
    sample, encoded = trial.sample, trial.encoded.of(picked)
    if learner is None or not encoded.owners:
        return linear.ridge(encoded.train, sample.y, bool(sample.classes))(encoded.test)
    fitted = _fresh(learner, trial.seed).fit(encoded.train, trial.y)
    return peers.means_of(fitted, sample.family.name, encoded.test)


def _positions(chosen: Any, n_features: int) -> Indices:
    """What a user's method returned, as distinct positions in its order."""
    iterable = hasattr(chosen, "__iter__") and not isinstance(chosen, np.ndarray | pa.Array)
    found = np.asarray(list(chosen) if iterable else chosen)
    if found.dtype == bool and found.shape == (n_features,):
        return np.flatnonzero(found)
    whole = found.ndim == 1 and (not found.size or found.dtype.kind in "iu")
    if not whole or ((found < 0) | (found >= n_features)).any():
        raise StreamselError(
            f"It returned {chosen!r:.60}. Return positions below {n_features:,}, or that many "
            "booleans."
        )
    return np.array(list(dict.fromkeys(found.tolist())), int)


def online(estimator: Any, trial: Trial) -> Outcome:
    """A River learner, or a scaled linear model behind a selector, or behind None to pass all.

    Each row is predicted, and only then learnt from.
    A learner that selects has its keys in `selected`.
    """
    n_classes, own = len(trial.sample.classes), None if estimator is None else estimator.clone()
    learns = hasattr(own, "predict_one")
    selector, learner = (None, own) if learns else (own, _linear_model(n_classes))
    y = trial.y.astype(bool) if n_classes == 2 else trial.y
    with measured() as cost:
        rows = zip(_rows(trial), y.tolist(), strict=True)
        means, seconds = validate(selector, learner, rows, n_classes)
    cost.seconds = seconds  # Making the rows is no part of the method.
    seen = {key: value for row in _rows(trial) for key, value in row.items()}
    passed = seen if selector is None else selector.transform_one(seen)
    kept = getattr(learner, "selected", passed)
    return Outcome(_columns(kept), len(_columns(passed)), len(kept), means, cost)


def _linear_model(n_classes: int) -> Any:
    from river import linear_model, preprocessing

    models = {0: linear_model.LinearRegression, 2: linear_model.LogisticRegression}
    return preprocessing.StandardScaler() | models.get(n_classes, linear_model.SoftmaxRegression)()


def _columns(keys: Iterable[Any]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(key[0] if isinstance(key, tuple) else key for key in keys))


def validate(
    selector: Any, learner: Any, rows: Iterable[tuple[Any, Any]], n_classes: int
) -> tuple[Floats, float]:
    """The prediction made for each row before it was learnt from, and the CPU seconds.

    The steps are chained here because River 0.27's Pipeline trains the learner behind SelectKBest
    on every feature, selected or not, which would handicap it.
    """
    means, seconds = [], 0.0
    for x, y in rows:
        started = time.process_time()
        kept = x if selector is None else selector.transform_one(x)
        if n_classes:
            chances = learner.predict_proba_one(kept)
            means.append([chances.get(code, 0.0) for code in range(n_classes)])
        else:
            means.append(learner.predict_one(kept))
        learner.learn_one(kept, y)
        if selector is not None:
            selector.learn_one(*((x, y) if selector._supervised else (x,)))
        seconds += time.process_time() - started
    return np.array(means)[:, 1] if n_classes == 2 else np.array(means), seconds


def _rows(trial: Trial) -> Iterator[Row]:
    """Nothing is learnt from later rows: a gap is an absent key, and a level or word its own key.

    River takes an absent key as unknown, so the first of those that were seen are given their 0.
    """
    frame = Frame(trial.train)
    columns = {name: values_of(frame, name, trial.uses) for name in trial.columns}
    zeros: Row = {}
    for position in range(frame.n_rows):
        row = zeros.copy()
        for name, values in columns.items():
            if isinstance(value := values[position], dict):
                row |= {(name, key): float(n) for key, n in value.items() if key is not None}
            elif abs(value) < np.inf:
                row[name] = float(value)
        if len(zeros) < MOST_WORDS:
            zeros |= {key: 0.0 for key in row if isinstance(key, tuple)}
        yield row
