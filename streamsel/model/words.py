"""The words that a model weighs, and for each class those that speak for it most."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from streamsel.data.frame import Floats
from streamsel.features.expressions.expression import Indicator
from streamsel.features.expressions.notation import operand
from streamsel.features.expressions.pooled import Pooled
from streamsel.features.text.components import Component
from streamsel.model.recipe import Recipe
from streamsel.model.terms import Term

#: Where a weight comes from: a term that was tested by itself, or one that has many words.
_SOURCES = ("term", "pooled", "component")
_LABELS = ("column", "class", "word", "source")
_SCHEMA = pa.schema([*((name, pa.string()) for name in _LABELS), ("weight", pa.float64())])


def word_weights(model: Recipe, column: str) -> dict[str, dict[str, Floats]]:
    """For each source, what each word of a text adds to the linear score, or to each class's."""
    found: dict[str, dict[str, Floats]] = {source: {} for source in _SOURCES}
    for term in (term for term in model.terms if column in term.columns):
        source, weights = _words_of(column, term)
        for word, weight in weights.items():
            found[source][word] = found[source].get(word, 0.0) + weight * np.atleast_1d(term.coef)
    return {source: weights for source, weights in found.items() if weights}


def word_table(model: Recipe, most: int = 20) -> pa.Table:
    """For each text `column` and `class`, each strong `word`, its `source` and its `weight`.

    A class has up to `most` words: its terms, strongest first, and then the others.
    A word is listed for the class that it favours most. A number's classes are lower and higher.
    """
    rows = []
    for column in model.texts:
        listed: dict[str, tuple[int, str, float]] = {}
        for source, table in word_weights(model, column).items():
            leads = {word: _leads(weights) for word, weights in table.items()}
            for word, lead in sorted(leads.items(), key=lambda pair: -pair[1].max()):
                # A pooled word that mostly speaks against one class says little for any other.
                if source == "term" or len(lead) == 2 or lead.max() > -lead.min():
                    listed.setdefault(word, (int(lead.argmax()), source, float(lead.max())))
        for k, label in enumerate(map(str, model.classes or ("lower", "higher"))):
            own = [(column, label, word, *rest) for word, (at, *rest) in listed.items() if at == k]
            rows += [dict(zip(_SCHEMA.names, row, strict=True)) for row in own[:most]]
    return pa.Table.from_pylist(rows, _SCHEMA)


def word_lists(model: Recipe, most: int) -> list[tuple[str, str]]:
    """Each class with its words as one line. The column is named if the model has several texts."""
    rows, lists = word_table(model, most).to_pylist(), dict[str, list[str]]()
    several = len({row["column"] for row in rows}) > 1
    for row in rows:
        lists.setdefault(row["class"] + f" ({row['column']})" * several, []).append(row["word"])
    return [(label, ", ".join(words)) for label, words in lists.items()]


def _leads(weights: Floats) -> Floats:
    """For each class, how far a word puts it ahead of the average of the others."""
    scores = np.append(0.0, weights) if len(weights) == 1 else weights
    return np.asarray((scores - scores.mean()) * len(scores) / (len(scores) - 1))


def _words_of(column: str, term: Term) -> tuple[str, Mapping[str, float]]:
    expression = term.expression
    if isinstance(expression, Component):
        return "component", expression.word_weights()
    if isinstance(expression, Pooled) and term.columns == (column,):
        return "pooled", expression.shown()
    if not all(isinstance(factor, Indicator) for factor in expression.factors):
        return "term", {}
    written = term.name.replace(f"{operand(column)} has ", "")
    return "term", {written.strip('"') if len(expression.factors) == 1 else written: 1.0}
