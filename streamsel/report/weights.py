"""Effects that are lists of weights: the words of a text, and the cells of a pooled term."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.features.expressions.expression import Indicator
from streamsel.features.expressions.notation import operand
from streamsel.features.expressions.pooled import ByLevel, Pooled
from streamsel.features.text.components import Component
from streamsel.model.recipe import Recipe
from streamsel.model.terms import Term
from streamsel.report.records import Curve, Effect

_MOST_WORDS = 20
#: Without a record of training, a list is ranked as if its spread were this share of its range.
_SPREAD = 0.1

_REMARKS = {
    "terms": "",
    "components": "A text's weights are added up, and divided by the root of its number of "
    "distinct words. No word was tested by itself.",
    "pooled": "Shrunken weights of words that are both strong and common. They were tested "
    "together, and no word by itself.",
}
_TITLES = {"terms": "{}", "components": "{}, through its components", "pooled": "{}, all its words"}


def word_effects(model: Recipe, name: str, terms: Sequence[Term]) -> Iterator[Effect]:
    """The words that are terms, and apart from them those that other terms pool."""
    found: dict[str, dict[str, Floats]] = {kind: {} for kind in _TITLES}
    counts = dict.fromkeys(_TITLES, 0)
    for term in terms:
        kind, weights = _words_of(name, term)
        counts[kind] = max(counts[kind], len(weights))
        for word, weight in _leading(weights) if kind == "pooled" else weights.items():
            found[kind][word] = found[kind].get(word, 0.0) + weight * np.atleast_1d(term.coef)
    partners = list(dict.fromkeys(c for term in terms for c in term.columns if c != name))
    for kind, table in found.items():
        if table:
            labels, added = zip(*_strongest(table, model.classes), strict=True)
            size = model.training.text_sizes.get(name) if model.training else None
            yield Effect(
                title=_TITLES[kind].format(name),
                size=_SPREAD * float(np.ptp([0.0, *added])) if size is None else size,
                labels=labels,
                curves=[Curve("", [added])],
                partners=partners,
                noun="word",
                weights=True,
                n_labels=max(counts[kind], len(table)),
                remarks=[_REMARKS[kind]] if _REMARKS[kind] else [],
            )


def cell_effect(model: Recipe, term: Term, pooled: ByLevel, size: float) -> Effect:
    """The largest values of a slope by level, or of two categories together."""
    table = {cell: value * np.atleast_1d(term.coef) for cell, value in pooled.table().items()}
    labels, added = zip(*_strongest(table, model.classes), strict=True)
    by = " & ".join(pooled.categories)
    return Effect(
        title=f"slope of ({pooled.factor.name}) by {by}" if pooled.factor else by,
        size=size,
        labels=labels,
        curves=[Curve("", [added])],
        weights=True,
        n_labels=len(table),
        remarks=["Shrunken values, tested together. An unseen level gets 0."],
    )


def _leading(weights: Mapping[str, float]) -> Iterator[tuple[str, float]]:
    """The first of each sign. A pooled text lists its phrases by weight and use together."""
    for side in (1, -1):
        yield from islice((p for p in weights.items() if side * p[1] > 0), _MOST_WORDS // 2)


def _words_of(name: str, term: Term) -> tuple[str, Mapping[str, float]]:
    expression = term.expression
    if isinstance(expression, Component):
        return "components", {f'"{w}"': weight for w, weight in expression.word_weights().items()}
    if isinstance(expression, Pooled) and term.columns == (name,):
        return "pooled", {f'"{word}"': weight for word, weight in expression.table().items()}
    plain = all(isinstance(factor, Indicator) for factor in expression.factors)
    return "terms", {term.name.replace(f"{operand(name)} has ", ""): 1.0} if plain else {}


def _strongest(weights: Mapping[str, Floats], classes: Sequence[Any]) -> list[tuple[str, float]]:
    """From both ends alike; with several classes, each word for the class that it favours."""
    if len(next(iter(weights.values()))) > 1:
        favoured = [(f"{w} → {classes[int(k.argmax())]}", k.max()) for w, k in weights.items()]
        return sorted(favoured, key=lambda pair: -pair[1])[:_MOST_WORDS]
    ranked = sorted(((word, float(k[0])) for word, k in weights.items()), key=lambda p: -p[1])
    raising = sum(weight > 0 for _, weight in ranked)
    top = min(raising, max(_MOST_WORDS // 2, _MOST_WORDS - (len(ranked) - raising)))
    return ranked[:top] + ranked[max(raising, len(ranked) - _MOST_WORDS + top) :]
