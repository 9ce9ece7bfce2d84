"""A selection, frozen into a model."""

from streamsel.data.frame import Frame
from streamsel.data.schema import Schema
from streamsel.data.trail import Trail
from streamsel.engine.selection import Selection
from streamsel.inference.sample import Sample
from streamsel.model.final import entered, final_recipe
from streamsel.model.recipe import Recipe


def freeze(
    selection: Selection, trail: Trail, frame: Frame, sample: Sample, schema: Schema
) -> Recipe:
    """`frame` and `schema` cover the terms' columns, on the rows of the selection's fit."""
    terms = [
        entered(held.expression.bounded(selection.values(held.expression)), held.discovery, trail)
        for held in selection.terms
    ]
    return final_recipe(terms, frame, sample, schema=schema, trail=trail, fit=selection.fit)
