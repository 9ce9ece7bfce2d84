"""The fit of a model that has pooled terms, whose values are learnt along with it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamsel.data.frame import Floats, Frame
from streamsel.data.row_keys import repeated_rows, row_keys, row_ranks
from streamsel.data.schema import kind_of
from streamsel.errors import StreamselError
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.pooled import Pooled
from streamsel.features.text.phrases import TextTerm
from streamsel.inference.channel import Channel
from streamsel.inference.design import Response
from streamsel.inference.fit import Fit, fit_columns, fitted
from streamsel.inference.offsets import best_multiple
from streamsel.inference.pooling import Turns, cross_fit, twins
from streamsel.inference.sample import Sample
from streamsel.model.terms import Term, coefficient


class Learnt(NamedTuple):
    """A term with its values, and the column that stands for it in a fit to the training rows."""

    expression: Expression
    column: Floats


def turns_for(
    frame: Frame, names: Sequence[str], sample: Sample, *, identifying: bool = False
) -> Turns:
    """Rows may be twins if they agree in the columns `names`. In `identifying` ones, they are."""
    keys = row_keys(frame, names)
    repeated = np.ones(len(keys), bool) if identifying else repeated_rows(frame, names, keys)
    return Turns.of(sample.dependence, twins(keys, repeated, sample.y), row_ranks(keys, sample.y))


def turns_of(pool: Pooled, frame: Frame, names: Sequence[str], sample: Sample) -> Turns:
    """A text that repeats is a twin, whatever the other columns `names` hold."""
    text = isinstance(pool, TextTerm)
    names = pool.columns if text else tuple(names)
    own = replace(sample, dependence=sample.dependence.for_candidate(pool.columns))
    make = partial(turns_for, frame, names, own, identifying=text)
    return frame.view(("turns", names, sample, own.dependence.independent), make)


def learn(pool: Pooled, frame: Frame, model: Channel | Fit, turns: Turns) -> Learnt:
    """What the pool adds to the model. For all the classes of a fit, its column is n × K."""
    values, column = cross_fit(pool.pool(frame), model, turns)
    return Learnt(pool.fitted(frame, values), column)


def learn_all(expressions: Sequence[Expression], frame: Frame, sample: Sample) -> list[Learnt]:
    """Each term on these rows. The pooled ones learn, in turn, what the others leave."""
    for expression in (e for e in expressions if e.per_class):
        raise StreamselError(
            f"The term {expression.name!r} has a value for each class, and this needs one number. "
            "Refit the model without it, or select with smooth=True, which makes no such term."
        )
    found = {e: Learnt(e, e.evaluate(frame)) for e in expressions if not isinstance(e, Pooled)}
    for pool in (e for e in expressions if isinstance(e, Pooled)):
        names = sorted(name for name in frame.columns if kind_of(frame.raw(name).type))
        fit = fit_columns(sample, (learnt.column for learnt in found.values()))[0]
        turns = turns_of(pool, frame, names, sample)
        found[pool] = learn(pool, frame, fit.channels[pool.of_class], turns)
    return [found[expression] for expression in expressions]


def refit_classes(terms: Sequence[Term], frame: Frame, fit: Fit) -> tuple[list[Term], Fit]:
    """Terms for all classes, learnt in turn on top of a fit; and the fit beside them."""
    found, classes = [], np.ones(len(fit.coefficients))
    for term in terms:
        pool = term.expression
        assert isinstance(pool, Pooled)
        expression, scores = learn(pool, frame, fit, turns_of(pool, frame, (), fit.response.sample))
        multiple, error, fit = best_multiple(scores, 1.0, partial(_shifted, fit, scores))
        coef, std_error = coefficient(multiple * classes), coefficient(error * classes)
        found.append(replace(term, expression=expression, coef=coef, std_error=std_error))
    return found, fit


def _shifted(fit: Fit, scores: Floats, multiple: float) -> Fit:
    before = fit.response.observed.offset
    offset = multiple * scores + (0.0 if before is None else before)
    return fitted(fit.design.beside(Response(fit.response.sample, offset=offset)), fit.coefficients)
