"""A selection, frozen into a model."""

from itertools import compress

from streamsel.data.frame import Frame
from streamsel.data.schema import Schema
from streamsel.data.trail import Trail
from streamsel.engine.selection import Selection
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.pooled import Pooled
from streamsel.features.expressions.variables import Variable
from streamsel.inference.sample import Sample
from streamsel.model.final import entered, final_recipe
from streamsel.model.pooled import design_of, learn_all
from streamsel.model.recipe import Recipe


def freeze(
    selection: Selection,
    trail: Trail,
    frame: Frame,
    sample: Sample,
    schema: Schema,
    time: str | None = None,
) -> Recipe:
    """`frame` and `schema` cover the terms' columns, on the rows of the selection's fit."""
    fit, expressions = selection.fit, selection.expressions
    if any(isinstance(expression, Pooled) for expression in expressions):
        # A pooled term learnt its column on entry. It learns again, from what all the rest leave.
        learnt, fit = learn_all(expressions, frame, sample), sample.fit()
        added = fit.extend(design_of(learnt, len(sample)))
        kept = [term.expression.bounded(term.column) for term in learnt]
    else:
        kept = [_bounded(expression, selection) for expression in expressions]
        added = [True] * len(kept)
    terms = [
        entered(expression, held.discovery, trail)
        for held, expression in compress(zip(selection.terms, kept, strict=True), added)
    ]
    return final_recipe(terms, frame, sample, schema=schema, trail=trail, fit=fit, time=time)


def _bounded(expression: Expression, selection: Selection) -> Expression:
    if isinstance(expression, Variable):  # It has its limits already.
        return expression
    return expression.bounded(selection.values(expression))
