"""A contest's metrics: a model's own held-out scores, some of scikit-learn's, or a function."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import metrics

from streamsel.data.frame import Floats
from streamsel.errors import unknown
from streamsel.inference.family import Family, family_named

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


class Scorer:
    """By default the metric is AUC with two classes, accuracy with more, and otherwise R²."""

    def __init__(self, family: Family | str, metric: Metric | None = None) -> None:
        self._family = family_named(family) if isinstance(family, str) else family
        self._default = {"binomial": "auc", "multinomial": "accuracy"}.get(self._family.name, "r2")
        self._metric = metric = metric or self._default
        name = getattr(metric, "__name__", "score") if callable(metric) else metric
        #: What tables and plots call the metric.
        self.heading = name if callable(metric) else _HEADINGS.get(name, name)

    def __call__(self, y: Floats, means: Floats) -> float:
        """The metric of predictions shaped as a `Model`'s, or NaN where it is undefined."""
        family, metric = self._family, self._metric
        if not len(y) or not np.isfinite(means).all():
            return np.nan
        if callable(metric):
            return float(metric(y, means))
        others = _OF_CLASSES if family.has_classes else {}
        if metric in others:
            return float(others[metric](y, means))
        with np.errstate(all="ignore"):
            held = family.held_scores(y, means.reshape(len(y), -1), np.full(len(y), 1 / len(y)))
        scores = {self._default: np.nan, **held}
        if metric not in scores:
            raise unknown(f"{family.name} metric", metric, [*scores, *others])
        return scores[metric]
