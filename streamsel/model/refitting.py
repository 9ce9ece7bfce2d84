"""`refit`: a model's terms, less any that are struck, fitted to other rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from streamsel.errors import StreamselError, unknown, warn
from streamsel.features.expressions.shapes import Background, Shape
from streamsel.inference.covariance import allowing_for_time, std_errors
from streamsel.inference.fit import fit_columns
from streamsel.inference.roles import Roles
from streamsel.model.final import relearnt, unbounded_remark, with_coefficients
from streamsel.model.labelled import Labelled, fitting_rows
from streamsel.model.pooled import learn_all, refit_classes
from streamsel.model.recipe import Recipe, open_for
from streamsel.model.smoothing.shapes import smoothed
from streamsel.model.smoothing_options import Smoothing
from streamsel.model.terms import Term, coefficient

_COVERAGE = 0.95


def refitted(
    model: Recipe,
    data: Any,
    without: str | Iterable[str | Term],
    given: Roles,
    asked: Smoothing | None,
) -> Recipe:
    if asked is not None:
        data = open_for(model, data, model.role_columns)
        # A column that the model does not use is monotone as it is.
        asked.check([name for name in data.names if name != model.target], model.distribution)
    items = [without] if isinstance(without, str | Term) else without
    names = [item.name if isinstance(item, Term) else item for item in items]
    model = replace(_less(model, names), holdout=None)
    rows = fitting_rows(model, data, given)
    if smoothing := asked or model.smoothing:
        return smoothed(model, *rows, smoothing)
    return _with_errors(model, rows)


def _with_errors(model: Recipe, rows: Labelled) -> Recipe:
    offsets = [term for term in model.terms if term.expression.per_class]
    plain = [term for term in model.terms if not term.expression.per_class]
    learnt = learn_all([term.expression for term in plain], rows.frame, rows.sample)
    model = replace(model, terms=tuple(map(relearnt, plain, learnt)))
    fit, added = fit_columns(rows.sample, (term.column for term in learnt))
    if not all(added):
        raise StreamselError(
            f"On these rows the term {model.terms[added.argmin()].name!r} is constant, or "
            "follows from the terms before it. Give more rows, or name it in `without`."
        )
    offsets, fit = refit_classes(offsets, rows.frame, fit)
    fit = fit.polished()
    if fit.separated:
        warn("The terms separate the classes of these rows, so the standard errors mean little.")
    elif remark := unbounded_remark(fit, [term.name for term in model.terms]):
        warn(remark)
    model = with_coefficients(replace(model, terms=(*offsets, *model.terms)), rows.frame, fit)
    groups = rows.sample.dependence.finest
    freedom = len(rows.sample) - fit.size - 1 if groups is None else len(groups) - 1
    reach = float(stdtrit(freedom, (1 + _COVERAGE) / 2))
    terms, timed = [], allowing_for_time(fit)[1]
    errors = [np.atleast_1d(term.std_error or ()) for term in offsets]
    errors += list(std_errors(fit) if timed is None else timed)
    for term, error in zip(model.terms, errors, strict=True):
        low, high = (coefficient(np.add(term.coef, side * error)) for side in (-reach, reach))
        terms.append(replace(term, std_error=coefficient(error), interval=(low, high)))
    return replace(
        model,
        terms=tuple(terms),
        schema=model.schema.only([*model.columns, *model.role_columns]),
    )


def _less(model: Recipe, names: Sequence[str]) -> Recipe:
    """A term's name strikes that term; any other column's name strikes all that reads it.

    With a shape go the selected terms that it was made from, and its other classes' shapes.
    """
    terms = {term.name: term for term in model.terms}
    columns, used = {name for name in names if name not in terms}, model.columns
    for name in columns.difference(used):
        raise unknown("term or column", name, dict.fromkeys([*terms, *used]))
    struck = [terms[name] for name in names if name in terms]
    proposed = [term.expression.unbounded() for term in struck]
    spans = [
        (term.is_background, set(term.columns))
        for term in struck
        if isinstance(term.expression, Shape)
    ]

    def kept(term: Term) -> Iterator[Term]:
        shape = term.expression
        if (term.is_background, set(term.columns)) in spans:
            return
        if isinstance(shape, Background):
            grids = tuple(grid for grid in shape.grids if columns.isdisjoint(grid.columns))
            yield replace(term, expression=replace(shape, grids=grids))
        elif columns.isdisjoint(term.columns) and shape.unbounded() not in proposed:
            yield term

    return replace(
        model,
        terms=tuple(left for term in model.terms for left in kept(term)),
        plain=tuple(left for term in model.plain for left in kept(term)),
    )
