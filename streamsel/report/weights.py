"""Effects that are lists of weights: the words of a text, and the cells of a pooled term."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.features.expressions.pooled import ByLevel
from streamsel.model.recipe import Recipe
from streamsel.model.terms import Term
from streamsel.model.words import word_weights
from streamsel.report.records import Curve, Effect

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
