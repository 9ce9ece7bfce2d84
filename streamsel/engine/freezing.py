"""A selection, frozen into a model."""

import math
from collections.abc import Sequence

from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import Schema
from streamsel.data.trail import Trail
from streamsel.engine.selection import Selection
from streamsel.inference.sample import Sample
from streamsel.model.profiles import profile
from streamsel.model.recipe import Recipe
from streamsel.model.terms import Term, coefficient, unique_names


def freeze(
    selection: Selection,
    trail: Trail,
    values: Sequence[Floats],
    frame: Frame,
    target: Sample,
    schema: Schema,
) -> Recipe:
    """`values` are the terms on the rows of `frame`, and `schema` covers their columns."""
    intercept, slopes = selection.fit.coefficients()
    names = unique_names([expression.name for expression in selection.expressions])
    terms = []
    for held, name, column, slope in zip(selection.terms, names, values, slopes, strict=True):
        entry = None if held.discovery is None else trail.discoveries[held.discovery]
        terms.append(
            Term(
                expression=held.expression.bounded(column),
                name=name,
                coef=coefficient(slope),
                log_p_value=entry.log_p_value if entry else math.nan,
                level=entry.level if entry else math.nan,
                discovery=held.discovery,
            )
        )
    used = {name for term in terms for name in term.columns}
    return Recipe(
        terms=tuple(terms),
        intercept=coefficient(intercept),
        family=target.family.name,
        classes=target.classes,
        n_rows=selection.fit.n,
        schema=schema,
        trail=trail,
        profiles=tuple(profile(frame, spec) for spec in schema.columns if spec.name in used),
    )
