"""The kinds of method that can run in a contest over columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from streamsel import api
from streamsel.compare import peers
from streamsel.compare.field import grafting, linear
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
        train, sample = trial.rows.train, trial.sample
        named = dict.fromkeys(role for role in train.roles.values() if isinstance(role, str))
        table = train.table.select([*trial.columns, *named])
        options: dict[str, Any] = {
            "family": sample.family,
            "categorical": [name for name in trial.columns if name in train.categorical],
            "text": [name for name in trial.columns if name in train.text],
            "seed": trial.rows.seed,
        }
        with measured() as cost:
            model = api.select(table, sample.y, **options, **train.roles, **self.options)
        if model.trail.stopped.startswith("Interrupted"):
            raise KeyboardInterrupt
        singled = [t for t in model.terms if not t.expression.pools_columns]
        picked = tuple(dict.fromkeys(name for term in singled for name in term.columns))
        means = model.predict(trial.rows.test)
        return Outcome(picked, len(model.columns), len(model.terms), means, cost)


class _OnMatrix:
    """A method that is handed numbers. One without a model of its own gets a ridge fit."""

    needs_warming = False

    def fit(self, x: Floats, y: Floats, rows: Rows) -> peers.Fitted | Indices:
        raise NotImplementedError

    def run(self, trial: Trial) -> Outcome:
        sample, encoded = trial.sample, trial.rows.encoded.of(trial.columns)
        if not encoded.owners:
            raise StreamselError("No column holds numbers, labels or times.")
        x, y = encoded.train.copy(order="F"), sample.y.copy()  # The method may write to them.
        with measured() as cost:
            fitted = self.fit(x, y, trial.rows)
        if isinstance(fitted, peers.Fitted):
            kept, terms, means = fitted.kept, fitted.terms, fitted.predict(encoded.test)
        else:
            kept, terms = fitted, len(fitted)
            predict = linear.ridge(encoded.train[:, kept], sample.y, bool(sample.classes))
            means = predict(encoded.test[:, kept])
        picked = tuple(dict.fromkeys(encoded.owners[position] for position in kept))
        return Outcome(picked, len(picked), terms, means, cost)


@dataclass(frozen=True)
class Published(_OnMatrix):
    """A function of `field`."""

    select: Callable[[Floats, Floats, bool], list[int]]

    def fit(self, x: Floats, y: Floats, rows: Rows) -> Indices:
        return np.array(self.select(x, y, bool(rows.train.sample.classes)), int)


@dataclass(frozen=True)
class Grafting(_OnMatrix):
    """With its penalty tuned on the training rows, unless it is given."""

    z: float | None = None

    def fit(self, x: Floats, y: Floats, rows: Rows) -> peers.Fitted:
        classes = bool(rows.train.sample.classes)
        z = self.z or grafting.tuned(x, y, classes, rows.folds)
        kept, predict = grafting.grafting(x, y, classes, z)
        return peers.Fitted(predict, np.array(kept, int))


@dataclass(frozen=True)
class Batch(_OnMatrix):
    peer: peers.Peer
    needs_warming = True

    def fit(self, x: Floats, y: Floats, rows: Rows) -> peers.Fitted:
        sample = rows.train.sample
        folds = None if sample.dependence.independent else rows.folds
        return self.peer.fit(x, y, sample.family.name, seed=rows.seed, folds=folds)


@dataclass(frozen=True)
class Function(_OnMatrix):
    """The user's `function(X, y)`, which returns the positions that it keeps, or a mask."""

    function: Callable[[Floats, Any], Any]

    def fit(self, x: Floats, y: Floats, rows: Rows) -> Indices:
        return positions(self.function(x, _as_given(y, rows)), x.shape[1])


@dataclass(frozen=True)
class Estimator(_OnMatrix):
    """The user's scikit-learn selector, or a linear model whose zeros are its selection."""

    estimator: Any

    def fit(self, x: Floats, y: Floats, rows: Rows) -> peers.Fitted | Indices:
        fitted = fresh(self.estimator, rows.seed)
        fitted.fit(x, _as_given(y, rows))
        kept = _support(fitted, x.shape[1])
        sample = rows.train.sample
        if not hasattr(fitted, "predict_proba" if sample.classes else "predict"):
            return kept
        return peers.Fitted(lambda test: peers.means_of(fitted, sample.family.name, test), kept)


def _support(fitted: Any, n_features: int) -> Indices:
    """The features that reach the end of an estimator, or of a pipeline of them."""
    kept, selects = np.arange(n_features), False
    for _, step in getattr(fitted, "steps", [("", fitted)]):
        if hasattr(step, "get_support"):
            kept, selects = kept[positions(step.get_support(), len(kept))], True
        elif hasattr(step, "coef_"):
            kept, selects = kept[np.atleast_2d(step.coef_).any(axis=0)], True
        elif hasattr(step, "transform"):
            names = [f"x{position}" for position in range(len(kept))]
            if list(step.get_feature_names_out(names)) != names:
                raise StreamselError(f"{step!r:.60} makes new features, so its choice is unknown.")
    if not selects:
        raise StreamselError("It has neither get_support nor coef_, so its choice is unknown.")
    return kept


def fresh(estimator: Any, seed: int) -> Any:
    """An unfitted copy. Each `random_state` that was left open takes the repeat's seed."""
    from sklearn.base import clone

    copy = clone(estimator)
    unset = (name for name, value in copy.get_params().items() if value is None)
    return copy.set_params(**{name: seed for name in unset if name.endswith("random_state")})


def common_means(learner: Any, rows: Rows, picked: tuple[str, ...]) -> Floats:
    """The predictions of the common learner, which is None for ridge, from the picked columns."""
    # In one order for all, so that methods which pick the same columns score the same.
    sample, encoded = rows.train.sample, rows.encoded.of(sorted(picked))
    if learner is None or not encoded.owners:
        return linear.ridge(encoded.train, sample.y, bool(sample.classes))(encoded.test)
    fitted = fresh(learner, rows.seed).fit(encoded.train, _as_given(sample.y, rows))
    return np.asarray(peers.means_of(fitted, sample.family.name, encoded.test), float)


def positions(chosen: Any, n_features: int) -> Indices:
    """What a user's method returned, as distinct positions."""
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
    return np.unique(found).astype(int)


def _as_given(y: Floats, rows: Rows) -> Any:
    """The target as scikit-learn expects it: classes as integers."""
    return y.astype(int) if rows.train.sample.classes else y
