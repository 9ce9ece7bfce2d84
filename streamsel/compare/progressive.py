"""Streams of rows: each row is predicted, and only then learnt from."""

import time
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from streamsel.compare.encoding import MOST_WORDS, values_of
from streamsel.compare.measuring import measured
from streamsel.compare.methods import Outcome, Trial
from streamsel.data.frame import Floats, Frame

#: A feature's key is its column's name, or for a level or a word (name, label).
Row = dict[Hashable, float]


def online(estimator: Any, trial: Trial) -> Outcome:
    """A River learner, or a scaled linear model behind a selector, or behind None to pass all.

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
