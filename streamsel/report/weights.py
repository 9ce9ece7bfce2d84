"""Effects that are read off the terms: a text's words, a pooled term's cells, a pair's surface."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.features.expressions.grids import Axis, Labels
from streamsel.features.expressions.pooled import ByLevel
from streamsel.features.expressions.shapes import Shape
from streamsel.model.recipe import Recipe
from streamsel.model.terms import Term
from streamsel.model.words import word_weights
from streamsel.report.page import number
from streamsel.report.records import Curve, Effect, Surface

_MOST_WORDS = 20
#: Without a record of training, a list is ranked as if its spread were this share of its range.
_SPREAD = 0.1

_REMARKS = {
    "term": "",
    "component": "A text's weights are added up, and divided by the root of its number of "
    "distinct words. No word was tested by itself.",
    "pooled": "Shrunken weights of words that are both strong and common. They were tested "
    "together, and no word by itself.",
}
_TITLES = {"term": "{}", "component": "{}, through its components", "pooled": "{}, all its words"}
#: The darkest shade goes to this quantile of the rows' values, so that one corner cannot take it.
_DARKEST = 0.99
#: A node with less than this share of one row was not met.
_MET = 0.5
_TICKS = 8


def word_effects(model: Recipe, name: str, terms: Sequence[Term]) -> Iterator[Effect]:
    """The words that are terms, and apart from them those that other terms pool."""
    partners = list(dict.fromkeys(c for term in terms for c in term.columns if c != name))
    size = model.training.text_sizes.get(name) if model.training else None
    for source, table in word_weights(model, name).items():
        labels, added = zip(*_strongest(table, model.classes), strict=True)
        yield Effect(
            title=_TITLES[source].format(name),
            size=_SPREAD * float(np.ptp([0.0, *added])) if size is None else size,
            labels=labels,
            curves=[Curve("", [added])],
            partners=partners,
            noun="word",
            weights=True,
            n_labels=len(table),
            remarks=[_REMARKS[source]] if _REMARKS[source] else [],
        )


def cell_effect(model: Recipe, term: Term, pooled: ByLevel, size: float) -> Effect:
    """The largest values of a slope by level, or of two categories together."""
    table = {cell: value * np.atleast_1d(term.coef) for cell, value in pooled.shown().items()}
    labels, added = zip(*_strongest(table, model.classes), strict=True)
    by = " & ".join(pooled.categories)
    return Effect(
        title=f"slope of ({pooled.factor.name}) by {by}" if pooled.factor else by,
        size=size,
        labels=labels,
        curves=[Curve("", [added])],
        weights=True,
        n_labels=len(pooled.cells),
        remarks=["Shrunken values, tested together. An unseen level gets 0."],
    )


def _strongest(weights: Mapping[str, Floats], classes: Sequence[Any]) -> list[tuple[str, float]]:
    """From both ends alike; with several classes, each word for the class that it favours."""
    if len(next(iter(weights.values()))) > 1:
        favoured = [(f"{w} → {classes[int(k.argmax())]}", k.max()) for w, k in weights.items()]
        return sorted(favoured, key=lambda pair: -pair[1])[:_MOST_WORDS]
    ranked = sorted(((word, float(k[0])) for word, k in weights.items()), key=lambda p: -p[1])
    raising = sum(weight > 0 for _, weight in ranked)
    top = min(raising, max(_MOST_WORDS // 2, _MOST_WORDS - (len(ranked) - raising)))
    return ranked[:top] + ranked[max(raising, len(ranked) - _MOST_WORDS + top) :]


def surface_effect(model: Recipe, term: Term, shape: Shape) -> Effect:
    """Each cell is the shape's mean over the training rows at that pair of nodes."""
    across, up = shape.grids[0].axes
    rows = np.reshape(shape.outline.rows, (len(across), len(up)))
    means = np.reshape(shape.outline.means, rows.shape)
    what = "the linear score"
    if model.distribution.per_class:
        first, last = (model.classes[pick(term.coef)] for pick in (np.argmax, np.argmin))
        means, what = means * np.ptp(term.coef), f"the log odds of {first} against {last}"
    else:
        means = means * term.coef
    reach = _reach(np.abs(means).ravel(), rows.ravel())
    shades = np.clip(means / reach, -1, 1).round(2)
    columns, lines = (np.flatnonzero(rows.sum(axis=axis) >= _MET) for axis in (1, 0))
    across_labels, up_labels = _labels(across), _labels(up)
    drawn = [
        (up_labels[j], [float(shades[i, j]) if rows[i, j] >= _MET else None for i in columns])
        for j in lines[::-1]
    ]
    return Effect(
        title=" with ".join(shape.columns),
        size=term.importance or 0.0,
        surface=Surface(
            across.symbol, up.symbol, [across_labels[i] for i in columns], drawn, reach
        ),
        remarks=[f"What the pair adds to {what}, besides each column's own shape."],
    )


def _reach(sizes: Floats, rows: Floats) -> float:
    order = np.argsort(sizes)
    place = np.searchsorted(np.cumsum(rows[order]), _DARKEST * rows.sum())
    return float(sizes[order[place]] or sizes.max() or 1.0)


def _labels(axis: Axis) -> list[str]:
    if isinstance(axis, Labels):
        return [*axis.labels, "(other)", "(missing)"]
    shown = range(0, len(axis.at), math.ceil(len(axis.at) / _TICKS))
    if axis.part == "days":
        ticks = {place: str(np.datetime64(int(axis.at[place]), "D")) for place in shown}
    else:
        for digits in range(3, 18):
            ticks = {place: number(axis.at[place], digits) for place in shown}
            if len(set(ticks.values())) == len(ticks):
                break
    return [*(ticks.get(place, "") for place in range(len(axis.at))), "(missing)"]
