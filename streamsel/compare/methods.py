"""The kinds of method that can run in a contest over columns. Each is a function of a `Trial`."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.base import clone

from streamsel import api
from streamsel.compare import peers
from streamsel.compare.encoding import Encoded
from streamsel.compare.field import grafting, linear
from streamsel.compare.field.linear import Fitted
from streamsel.compare.measuring import Cost, measured
from streamsel.compare.protocol import Trial
from streamsel.data.frame import Floats
from streamsel.errors import StreamselError
from streamsel.kernels.block import Indices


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


def ranker(rank: Callable[..., Iterable[int]], x: Floats, trial: Trial) -> Iterable[int]:
    """The features that it leaves unranked follow in their order of arrival."""
    return chain(published(rank, x, trial), range(x.shape[1]))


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
