"""A contest's metrics: a model's own held-out scores, some of scikit-learn's, or a function."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import metrics

from streamsel.data.frame import Floats
from streamsel.errors import unknown
from streamsel.inference.family import Family

#: A name, or a function of the target and the predictions.
Metric = str | Callable[[Floats, Floats], Any]

_HEADINGS = {"auc": "AUC", "r2": "R²"}


def _likeliest(means: Floats) -> Any:
    return means > 0.5 if means.ndim == 1 else means.argmax(axis=1)


def _f1(y: Floats, means: Floats) -> Any:
    average = "binary" if means.ndim == 1 else "macro"
    return metrics.f1_score(y, _likeliest(means), average=average, zero_division=0)


def _balanced_accuracy(y: Floats, means: Floats) -> Any:
    return metrics.recall_score(y, _likeliest(means), labels=np.unique(y), average="macro")


_OF_CLASSES = {"f1": _f1, "balanced_accuracy": _balanced_accuracy}


def score(family: Family, metric: Metric | None, y: Floats, means: Floats) -> float:
    """The metric of predictions shaped as a `Model`'s, or NaN where it is undefined.

    None stands for AUC with two classes, accuracy with more, and otherwise R².
    """
    if not len(y) or not np.isfinite(means).all():
        return np.nan
    if callable(metric):
        return float(metric(y, means))
    if metric in _OF_CLASSES and family.has_classes:
        return float(_OF_CLASSES[metric](y, means))
    with np.errstate(all="ignore"):
        scores = family.held_scores(y, means.reshape(len(y), -1), np.full(len(y), 1 / len(y)))
    name = metric or _default(family)
    known = list(
        dict.fromkeys([_default(family), *scores, *(_OF_CLASSES if family.has_classes else ())])
    )
    if name not in known:
        raise unknown(f"{family.name} metric", name, known)
    return scores.get(name, np.nan)


def heading(family: Family, metric: Metric | None) -> str:
    """What tables and plots call the metric."""
    if callable(metric):
        return getattr(metric, "__name__", "score")
    name = metric or _default(family)
    return _HEADINGS.get(name, name)


def _default(family: Family) -> str:
    return {"binomial": "auc", "multinomial": "accuracy"}.get(family.name, "r2")
