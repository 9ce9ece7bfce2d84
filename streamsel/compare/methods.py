"""The kinds of method that can run in a contest over columns."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from sklearn.base import clone

from streamsel import api
from streamsel.compare import peers
from streamsel.compare.encoding import Encoded
from streamsel.compare.field import grafting, linear
from streamsel.compare.field.linear import Fitted
from streamsel.compare.measuring import Outcome, measured
from streamsel.compare.protocol import Rows, Trial
from streamsel.data.frame import Floats
from streamsel.errors import StreamselError
from streamsel.kernels.block import Indices


class Method(Protocol):
    @property
    def needs_warming(self) -> bool:
        """Whether a first run on a toy table keeps importing and compiling out of its time."""

    def run(self, trial: Trial) -> Outcome: ...


@dataclass(frozen=True)
class Ours:
    """`select` with these options, on the table as it is."""

    options: Mapping[str, Any]
    needs_warming = True

    def run(self, trial: Trial) -> Outcome:
        train = trial.rows.train
        named = dict.fromkeys(role for role in train.roles.values() if isinstance(role, str))
        table = train.table.select([*trial.columns, *named])
        options: dict[str, Any] = {
            "family": train.sample.family,
            "categorical": [name for name in trial.columns if name in train.categorical],
            "text": [name for name in trial.columns if name in train.text],
            "as_is": [name for name in (*trial.columns, "target") if name in train.as_is],
            "rank": bool(trial.budget),
            "seed": trial.rows.seed,
            **train.roles,
            **self.options,
        }
        with measured() as cost:
            model = api.select(table, train.sample.y, **options)
        if model.trail.stopped.startswith("Interrupted"):
            raise KeyboardInterrupt
        if trial.budget:
            best = tuple(model.ranking["column"].to_pylist())
            return Outcome(best, len(best), None, None, cost)
        singled = [t for t in model.terms if not t.expression.pools_columns]
        picked = tuple(dict.fromkeys(name for term in singled for name in term.columns))
        means = model.predict(trial.rows.test)
        return Outcome(picked, len(model.columns), len(model.terms), means, cost)


@dataclass(frozen=True)
class OnMatrix:
    """A method that is handed numbers. One without a model of its own gets a ridge fit.

    `fit` takes x, y and the `Rows`. It gives a `Fitted`, or the positions kept, best first.
    """

    fit: Callable[[Floats, Any, Rows], Fitted | Iterable[int]]
    #: The warnings of a built-in method are about settings that the user cannot change.
    built_in: bool = True

    @property
    def needs_warming(self) -> bool:
        return self.built_in

    def run(self, trial: Trial) -> Outcome:
        sample, encoded = trial.rows.train.sample, trial.rows.encoded.of(trial.columns)
        if not encoded.owners:
            raise StreamselError("No column holds numbers, labels, times or words.")
        x = encoded.train if self.built_in else encoded.train.copy(order="F")  # It may write to x.
        with warnings.catch_warnings(action="ignore" if self.built_in else None):
            with measured() as cost:
                found = self.fit(x, _as_given(trial.rows), trial.rows)
                fitted = _taken(found, encoded, trial.budget)
            gains = np.zeros(x.shape[1]) if fitted.gains is None else fitted.gains
            totals: Counter[str] = Counter()  # Equal totals stay in the method's order.
            for position in fitted.kept:
                totals[encoded.owners[position]] += gains[position]
            picked = tuple(name for name, _ in totals.most_common())
            if trial.budget:
                return Outcome(picked, len(picked), None, None, cost)
            if fitted.predict is not None:
                means = fitted.predict(encoded.test)
            else:
                ridge = linear.ridge(encoded.train[:, fitted.kept], sample.y, bool(sample.classes))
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


def published(select: Callable[[Floats, Floats, bool], Iterable[int]]) -> Method:
    """A function of `field`."""
    return OnMatrix(lambda x, y, rows: select(x, y, bool(rows.train.sample.classes)))


def ranker(rank: Callable[[Floats, Floats, bool], Iterable[int]]) -> Method:
    """The features that it leaves unranked follow in their order of arrival."""
    return published(lambda x, y, classes: chain(rank(x, y, classes), range(x.shape[1])))


def grafted(z: float | None) -> Method:
    """With its penalty tuned on the training rows, unless it is given."""

    def fit(x: Floats, y: Floats, rows: Rows) -> Fitted:
        classes = bool(rows.train.sample.classes)
        return grafting.grafting(x, y, classes, z or grafting.tuned(x, y, classes, rows.folds))

    return OnMatrix(fit)


def batch(peer: peers.Peer) -> Method:
    def fit(x: Floats, y: Floats, rows: Rows) -> Fitted:
        sample = rows.train.sample
        folds = None if sample.dependence.independent else rows.folds
        return peer.fit(x, y, sample.family.name, seed=rows.seed, folds=folds)

    return OnMatrix(fit)


def own_function(function: Callable[[Floats, Any], Any]) -> Method:
    """The user's `function(X, y)`, which returns the positions that it keeps, or a mask."""
    return OnMatrix(lambda x, y, rows: _positions(function(x, y), x.shape[1]), built_in=False)


def own_estimator(estimator: Any) -> Method:
    """The user's scikit-learn selector, or a model whose zero weights are its selection."""

    def fit(x: Floats, y: Floats, rows: Rows) -> Fitted:
        fitted, sample = _fresh(estimator, rows.seed), rows.train.sample
        fitted.fit(x, y)
        kept = _support(fitted, x.shape[1])
        if not hasattr(fitted, "predict_proba" if sample.classes else "predict"):
            return Fitted(kept)
        return Fitted(kept, lambda test: peers.means_of(fitted, sample.family.name, test))

    return OnMatrix(fit, built_in=False)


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


def common_means(learner: Any, rows: Rows, picked: tuple[str, ...]) -> Floats:
    """The predictions of the common learner, which is None for ridge, from the picked columns."""
    sample, encoded = rows.train.sample, rows.encoded.of(picked)
    if learner is None or not encoded.owners:
        return linear.ridge(encoded.train, sample.y, bool(sample.classes))(encoded.test)
    fitted = _fresh(learner, rows.seed).fit(encoded.train, _as_given(rows))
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


def _as_given(rows: Rows) -> Any:
    """A copy of the target as scikit-learn expects it: classes as integers."""
    return rows.train.sample.y.astype(int if rows.train.sample.classes else float)
