"""The last step of every fit: how the model behaves beyond its training rows, and their summary."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from streamsel.data.frame import Floats, Frame
from streamsel.features.expressions.composites import Product
from streamsel.features.expressions.expression import Expression, Indicator, inside, rewritten
from streamsel.features.expressions.shapes import Shape
from streamsel.features.expressions.transforms import Square
from streamsel.features.expressions.variables import Variable
from streamsel.inference.families.links import IDENTITY, link_of
from streamsel.inference.sample import Sample
from streamsel.model.recipe import Recipe, linear_scores
from streamsel.model.terms import coefficient
from streamsel.model.training import training_of

#: A trend goes on for this many times the training period: if it is straight, and if it curves.
_STRAIGHT_REACH, _CURVED_REACH = 10.0, 1.0
#: The parts of a time that grow with it. None stands for a time that is a number.
_TRENDS = (None, "days", "year")


def settled(model: Recipe, frame: Frame, sample: Sample, fitted: Floats) -> Recipe:
    """A model that has its coefficients and its roles, made ready to serve.

    `frame` holds its columns on the rows of `sample`, and `fitted` the fit's own n × C scores.
    """
    if model.training is None:  # A refit keeps the limits of the rows that chose the terms.
        model = _with_shared_limits(model, frame)
    never_negative = bool(sample.y.min() >= 0) and link_of(sample.family.mean) is IDENTITY
    model = replace(model, never_negative=never_negative)
    linear = linear_scores(model, frame)
    distribution, shift = sample.settle(linear)
    fitted = np.maximum(fitted, 0) if never_negative else fitted + shift
    return replace(
        model,
        distribution=distribution,
        intercept=coefficient(np.atleast_1d(model.intercept) + shift),
        n_rows=len(sample),
        training=training_of(
            model.terms, model.schema, frame, sample, linear + shift, model.training, fitted
        ),
    )


def _with_shared_limits(model: Recipe, frame: Frame) -> Recipe:
    """Terms of one column offset each other, so none may run on where another has stopped.

    A column that only has a straight line keeps its limits, beyond the training range. Any other
    stops at the ends of that range, but for a trend in the model's time. No training row changes.
    """
    pieces = [piece for term in model.terms for piece in _summands(term.expression)]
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
    return _with_limits(model, limits, trend if goes_on else []) if limits else model


def _with_limits(
    model: Recipe, limits: Mapping[Variable, Variable], unclamped: list[Expression]
) -> Recipe:
    def changed(expression: Expression) -> Expression:
        if isinstance(expression, Variable):
            return limits.get(expression, expression)
        free = isinstance(expression, Product) and expression in unclamped
        return expression.unbounded() if free else expression

    terms = (replace(term, expression=rewritten(term.expression, changed)) for term in model.terms)
    return replace(model, terms=tuple(terms))


def _limited(variable: Variable, frame: Frame, reach: float) -> Variable:
    """Within the training range, but for `reach` times that range above it."""
    values = variable.read(frame)
    values = values[np.isfinite(values)]
    least, most = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
    low, high = max(variable.low, least), min(variable.high, most)
    if low >= high:
        return variable
    return replace(variable, low=low, high=high + reach * (most - least) * (high == most))


def _summands(expression: Expression) -> Iterator[Expression]:
    yield from expression.parts if isinstance(expression, Shape) else [expression]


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
