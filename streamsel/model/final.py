"""The final fit, which ends both a selection and a `refit`."""

import math
from collections.abc import Sequence
from dataclasses import replace

from streamsel.data.frame import Frame
from streamsel.data.trail import Trail
from streamsel.errors import abridged
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.pooled import Pooled
from streamsel.inference.covariance import allowing_for_time, unbounded
from streamsel.inference.fit import Fit
from streamsel.model.pooled import Learnt
from streamsel.model.recipe import Recipe
from streamsel.model.settling import settled
from streamsel.model.terms import Term, coefficient, unique_names


def entered(expression: Expression, discovery: int | None, trail: Trail) -> Term:
    """A term with the record of its entry, and no coefficient yet."""
    if discovery is None:
        return Term(expression, expression.name, math.nan, math.nan, math.nan, None)
    entry = trail.discoveries[discovery]
    return Term(expression, expression.name, math.nan, entry.log_p_value, entry.level, discovery)


def relearnt(term: Term, learnt: Learnt) -> Term:
    """A pooled term's values, and so its name, are those of the rows that it was last fitted to."""
    if not isinstance(learnt.expression, Pooled):
        return term
    return replace(term, expression=learnt.expression, name=learnt.expression.name)


def with_coefficients(model: Recipe, frame: Frame, fit: Fit) -> Recipe:
    """`fit` holds the terms, and `frame` their columns on its rows in memory."""
    fit = allowing_for_time(fit)[0]
    intercept, slopes = fit.slopes()
    names = unique_names([term.name for term in model.terms])
    found = map(coefficient, slopes)  # A term with a score for each class is the fit's offset.
    terms = tuple(
        replace(term, name=name, coef=term.coef if term.expression.per_class else next(found))
        for term, name in zip(model.terms, names, strict=True)
    )
    model = replace(model, terms=terms, intercept=coefficient(intercept))
    model = settled(model, frame, fit.response.sample, fit.linear())
    return replace(model, n_rows=fit.response.n_rows)


def unbounded_remark(fit: Fit, names: Sequence[str]) -> str | None:
    """A sentence on the coefficients whose size the rows do not determine, if there are any."""
    loose = [repr(name) for name, found in zip(names, unbounded(fit), strict=True) if found]
    if not loose:
        return None
    return (
        f"Rows that all have one outcome are set apart by {abridged(loose, 3)}. The direction of "
        "such a term's coefficient is evidence, and its size is not."
    )
