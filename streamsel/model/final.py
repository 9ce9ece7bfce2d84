"""The end of every fit: its coefficients, its limits beyond the training rows, their summary."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamsel.data.frame import Floats, Frame
from streamsel.data.trail import Trail
from streamsel.errors import abridged
from streamsel.features.expressions.composites import Product
from streamsel.features.expressions.expression import Expression, Indicator, inside, rewritten
from streamsel.features.expressions.pooled import Pooled
from streamsel.features.expressions.shapes import Shape
from streamsel.features.expressions.transforms import Square
from streamsel.features.expressions.variables import Variable
from streamsel.inference.covariance import unbounded
from streamsel.inference.dependence.coefficients import allowing_for_time
from streamsel.inference.families.links import IDENTITY, link_of
from streamsel.inference.fit import Fit
from streamsel.inference.sample import Sample
from streamsel.model.pooled import Learnt
from streamsel.model.recipe import R, linear_scores
from streamsel.model.terms import Term, coefficient, unique_names
from streamsel.model.training import training_of

#: A trend goes on for this many times the training period: if it is straight, and if it curves.
_STRAIGHT_REACH, _CURVED_REACH = 10.0, 1.0
#: The parts of a time that grow with it. None stands for a time that is a number.
_TRENDS = (None, "days", "year")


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


def with_coefficients(model: R, frame: Frame, fit: Fit) -> R:
    """`fit` holds the terms, and `frame` their columns on its rows in memory."""
    fit = allowing_for_time(fit)[0]
    intercept, slopes = fit.slopes()
    found = map(coefficient, slopes)  # A term with a score for each class is the fit's offset.
    terms = tuple(
        t if t.expression.per_class else replace(t, coef=next(found)) for t in model.terms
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


def settled(model: R, frame: Frame, sample: Sample, fitted: Floats) -> R:
    """A model that has its coefficients and its roles, made ready to serve.

    `frame` holds its columns on the rows of `sample`, and `fitted` the fit's own n × C scores.
    """
    if model.training is None:  # A refit keeps the limits of the rows that chose the terms.
        model = _with_shared_limits(model, frame)
    never_negative = bool(sample.y.min() >= 0) and link_of(sample.family.mean) is IDENTITY
    model = replace(model, never_negative=never_negative)
    linear = fitted = np.maximum(fitted, 0) if never_negative else fitted
    pooled = any(isinstance(term.expression, Pooled) for term in model.terms)
    if pooled or model.smoothing:  # Their fit's scores are cross-fitted, or in single precision.
        linear = linear_scores(model, frame)
    distribution, shift = sample.settle(linear)
    # A pooled term is surer of the rows that it learnt from than it will be of fresh ones.
    fresh = (fitted if pooled else linear) + shift
    names = unique_names([term.name for term in model.terms])
    return replace(
        model,
        terms=tuple(replace(t, name=name) for t, name in zip(model.terms, names, strict=True)),
        distribution=distribution,
        intercept=coefficient(np.atleast_1d(model.intercept) + shift),
        n_rows=len(sample),
        training=training_of(
            model.terms, model.schema, frame, sample, linear + shift, fresh, model.training
        ),
    )


def _with_shared_limits(model: R, frame: Frame) -> R:
    """Terms of one column offset each other, so none may run on where another has stopped.

    A column that only has a straight line keeps its limits, beyond the training range. Any other
    stops at the ends of that range, but for a trend in the model's time. No training row changes.
    """
    whole = (term.expression for term in model.terms)
    pieces = [piece for e in whole for piece in (e.parts if isinstance(e, Shape) else [e])]
    trend = [piece for piece in pieces if _degree_in(model.time, piece)]
    goes_on = all(_is_trend(model.time, piece) for piece in trend)
    curved = any(_degree_in(model.time, piece) > 1 for piece in trend)
    bent = [piece for piece in pieces if not isinstance(piece, Variable | Indicator)]
    held = {_reading(variable) for piece in bent for variable in inside(piece, Variable)}
    limits: dict[Variable, Variable] = {}
    for variable in {variable for piece in pieces for variable in inside(piece, Variable)}:
        continues = goes_on and _grows_with(model.time, variable)
        if continues or _reading(variable) in held:
            reach = _CURVED_REACH if curved else _STRAIGHT_REACH
            limits[variable] = _limited(variable, frame, reach * continues)

    def changed(expression: Expression) -> Expression:
        if isinstance(expression, Variable):
            return limits.get(expression, expression)
        free = goes_on and isinstance(expression, Product) and expression in trend
        return expression.unbounded() if free else expression

    terms = (replace(term, expression=rewritten(term.expression, changed)) for term in model.terms)
    return replace(model, terms=tuple(terms)) if limits else model


def _limited(variable: Variable, frame: Frame, reach: float) -> Variable:
    """Within the training range, but for `reach` times that range above it."""
    values = variable.read(frame)
    values = values[np.isfinite(values)]
    least, most = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
    low, high = max(variable.low, least), min(variable.high, most)
    if low >= high:
        return variable
    return replace(variable, low=low, high=high + reach * (most - least) * (high == most))


def _reading(variable: Variable) -> tuple[str, str | None]:
    return variable.column, getattr(variable, "part", None)


def _grows_with(time: str | None, variable: Variable) -> bool:
    column, part = _reading(variable)
    return column == time and part in _TRENDS


def _degree_in(time: str | None, expression: Expression) -> int:
    """0 if it does not grow with the time, 1 if at most as a line does, and more if faster."""
    sloping = (factor for factor in expression.factors if not isinstance(factor, Indicator))
    return sum(
        2 if any(inside(factor, Square)) else 1
        for factor in sloping
        for variable in inside(factor, Variable)
        if _grows_with(time, variable)
    )


def _is_trend(time: str | None, expression: Expression) -> bool:
    """Whether it depends on the time alone, or on the time within a group of rows."""
    return all(isinstance(f, Indicator) or f.columns == (time,) for f in expression.factors)
