"""A selection, frozen into a model."""

from itertools import compress

from streamsel.data.frame import Frame
from streamsel.data.schema import Schema
from streamsel.data.trail import Trail
from streamsel.engine.selection import Selection
from streamsel.features.expressions.pooled import Pooled
from streamsel.inference.sample import Sample
from streamsel.model.final import entered, final_recipe
from streamsel.model.pooled import Learnt, design_of, learn_all
from streamsel.model.recipe import Recipe


def freeze(
    selection: Selection, trail: Trail, frame: Frame, sample: Sample, schema: Schema
) -> Recipe:
    """`frame` and `schema` cover the terms' columns, on the rows of the selection's fit."""
    fit, expressions = selection.fit, selection.expressions
    if any(isinstance(expression, Pooled) for expression in expressions):
        # A pooled term learnt its column on entry. It learns again, from what all the rest leave.
        learnt, fit = learn_all(expressions, frame, sample), sample.fit()
        added = fit.extend(design_of(learnt, len(sample)))
    else:
        learnt = [Learnt(expression, selection.values(expression)) for expression in expressions]
        added = [True] * len(learnt)
    terms = [
        entered(term.expression.bounded(term.column), held.discovery, trail)
        for held, term in compress(zip(selection.terms, learnt, strict=True), added)
    ]
    return final_recipe(terms, frame, sample, schema=schema, trail=trail, fit=fit)
