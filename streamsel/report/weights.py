"""Effects that are read off the terms: a text's words, a pooled term's cells, a pair's surface."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from streamsel.data.frame import Floats
from streamsel.features.expressions.pooled import ByLevel
from streamsel.features.expressions.shapes import Axis, Labels, Shape
from streamsel.model.terms import Term
from streamsel.model.words import word_weights
from streamsel.report.charts import Card, Surface, bars
from streamsel.report.fits import Subject
from streamsel.report.page import number

_MOST_WORDS = 20
#: Without a record of training, a list is ranked as if its spread were this share of its range.
_SPREAD = 0.1

#: For each source of a text's weights, its card's title and remarks.
_SOURCES = {
    "term": ["{}"],
    "component": [
        "{}, through its components",
        "A text's weights are added up, and divided by the root of its number of distinct words. "
        "No word was tested by itself.",
    ],
    "pooled": [
        "{}, all its words",
        "Shrunken weights of words that are both strong and common. They were tested together, and "
        "no word by itself.",
    ],
}
#: The darkest shade goes to this quantile of the rows' values, so that one corner cannot take it.
_DARKEST = 0.99
#: A node with less than this share of one row was not met.
_MET = 0.5
_TICKS = 8


def word_cards(subject: Subject, name: str) -> Iterator[Card]:
    """The words that are terms, and apart from them those that other terms pool."""
    sizes = subject.training.text_sizes if subject.training else {}
    for source, table in word_weights(subject.model, name).items():
        title, *remarks = _SOURCES[source]
        reach = np.ptp([0.0, *(weight for _, weight in _strongest(table, subject.classes))])
        card = Card(title.format(name), sizes.get(name, _SPREAD * float(reach)), remarks)
        yield _listing(subject, card, table, len(table), "word")


def cell_card(subject: Subject, term: Term, pooled: ByLevel, size: float) -> Card:
    """The largest values of a slope by level, or of two categories together."""
    table = {cell: value * np.atleast_1d(term.coef) for cell, value in pooled.shown().items()}
    by = " & ".join(pooled.categories)
    title = f"slope of ({pooled.factor.name}) by {by}" if pooled.factor else by
    card = Card(title, size, ["Shrunken values, tested together. An unseen level gets 0."])
    return _listing(subject, card, table, len(pooled.cells), "level")


def _listing(subject: Subject, card: Card, table: Mapping[str, Floats], of: int, noun: str) -> Card:
    """With bars for the strongest weights of a table, which has some `of` all."""
    if len(shown := _strongest(table, subject.classes)) < of:
        card.remarks.insert(0, f"The strongest {len(shown)} of {of:,} {noun}s.")
    added = "its class's score" if subject.classes else subject.score
    card.bars = [(f"each {noun}'s weight in {added}", bars(shown))]
    return card


def _strongest(weights: Mapping[str, Floats], classes: Sequence[str]) -> list[tuple[str, float]]:
    """From both ends alike; with several classes, each word for the class that it favours."""
    if classes:
        favoured = [(f"{w} → {classes[int(k.argmax())]}", k.max()) for w, k in weights.items()]
        return sorted(favoured, key=lambda pair: -pair[1])[:_MOST_WORDS]
    ranked = sorted(((word, float(k[0])) for word, k in weights.items()), key=lambda p: -p[1])
    raising = sum(weight > 0 for _, weight in ranked)
    top = min(raising, max(_MOST_WORDS // 2, _MOST_WORDS - (len(ranked) - raising)))
    return ranked[:top] + ranked[max(raising, len(ranked) - _MOST_WORDS + top) :]


def surface_card(classes: Sequence[str], term: Term, shape: Shape) -> Card:
    """Each cell is the shape's mean over the training rows at that pair of nodes."""
    across, up = shape.grids[0].axes
    rows = np.reshape(shape.outline.rows, (len(across), len(up)))
    means = np.reshape(shape.outline.means, rows.shape)
    what = "the linear score"
    if classes:
        first, last = (classes[int(pick(term.coef))] for pick in (np.argmax, np.argmin))
        means, what = means * np.ptp(term.coef), f"the log odds of {first} against {last}"
    else:
        means = means * term.coef
    darkest = np.quantile(np.abs(means), _DARKEST, weights=rows, method="inverted_cdf")
    reach = float(darkest or np.abs(means).max() or 1.0)
    shades = np.clip(means / reach, -1, 1).round(2)
    columns, lines = (np.flatnonzero(rows.sum(axis=axis) >= _MET) for axis in (1, 0))
    across_labels, up_labels = _labels(across), _labels(up)
    drawn = [
        (up_labels[j], [float(shades[i, j]) if rows[i, j] >= _MET else None for i in columns])
        for j in lines[::-1]
    ]
    surface = Surface(across.symbol, up.symbol, [across_labels[i] for i in columns], drawn, reach)
    remark = f"What the pair adds to {what}, besides each column's own shape."
    return Card(" with ".join(shape.columns), term.importance or 0.0, [remark], surface=surface)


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
