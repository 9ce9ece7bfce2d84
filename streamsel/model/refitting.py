"""A model's terms, less any that are struck, fitted to other rows: here, or by statsmodels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from scipy.special import stdtrit

from streamsel.connectors.database.queries import recorded_rows
from streamsel.data.frame import Frame
from streamsel.data.source import Source
from streamsel.errors import StreamselError, abridged, log, require, unknown, warn
from streamsel.features.expressions.shapes import Background, Shape
from streamsel.inference.covariance import std_errors
from streamsel.inference.dependence.coefficients import allowing_for_time
from streamsel.inference.fit import fit_columns
from streamsel.inference.roles import ROLES
from streamsel.inference.sample import Sample
from streamsel.model.final import relearnt, unbounded_remark, with_coefficients
from streamsel.model.labelled import fitting_rows, given_roles
from streamsel.model.pooled import learn_all, refit_classes
from streamsel.model.recipe import R, Recipe, open_for
from streamsel.model.smoothing.shapes import smoothed
from streamsel.model.smoothing_options import Smoothing
from streamsel.model.terms import Term, coefficient, unique_names

_COVERAGE = 0.95
#: A shape is flat if it varies by less than this share of the noise.
_FLAT = 1e-5


def refit(
    model: R,
    data: Any,
    *,
    without: str | Iterable[str | Term] = (),
    smooth: bool = False,
    monotone: Mapping[str, int] | None = None,
    parameters: Sequence[Any] | Mapping[str, Any] | None = None,
    **roles: Any,
) -> R:
    """The same terms fitted to `data`, less the terms or columns named in `without`.

    On rows that selection never saw, each term's `std_error` and `interval` are honest.
    `smooth` or `monotone` gives shapes instead. A smooth model stays smooth and monotone.
    `parameters` are new values for the model's own query, and `data` is then the database.
    """
    given, asked = given_roles(roles, ROLES), Smoothing.asked(smooth, False, monotone)
    if parameters is not None:
        data = recorded_rows(data, model.schema, parameters)
    source = data
    if asked is not None:
        source = open_for(model, data, model.role_columns)
        # A column that the model does not use is monotone as it is.
        asked.check([name for name in source.names if name != model.target], model.distribution)
    items = [without] if isinstance(without, str | Term) else without
    names = [item.name if isinstance(item, Term) else item for item in items]
    model = replace(_less(model, names), holdout=None)
    rows, smoothing = fitting_rows(model, source, given), asked or model.smoothing
    model = smoothed(model, *rows, smoothing) if smoothing else _with_errors(model, *rows)
    return _with_query_of(data, model)


def to_statsmodels(model: Recipe, data: Any, **roles: Any) -> Any:
    """The terms fitted to `data` by statsmodels. Its tests are valid on fresh rows only.

    It has the sandwich errors that `refit` also uses. A term that is constant on these rows, or
    follows from those before it, is left out.
    """
    sm, pandas = require("statsmodels.api", "statsmodels"), require("pandas", "statsmodels")
    frame, sample = fitting_rows(model, data, given_roles(roles, ROLES))
    learnt = learn_all([term.expression for term in model.terms], frame, sample)
    # A shape is in the units of the linear score, and may have shrunk to its rounding errors.
    flat = _FLAT * (sample.y.std() if sample.family.quadratic else 1.0)
    columns = [
        column * (not isinstance(expression, Shape) or column.std() > flat)
        for expression, column in learnt
    ]
    names = unique_names(["const", *(term.name for term in model.terms)])
    if idle := list(compress(names[1:], ~fit_columns(sample, columns)[1])):
        log.info(f"Left out {abridged(idle, 3)}, which add nothing to the other terms here.")
    design = pandas.DataFrame(np.column_stack([np.ones(len(sample)), *columns]), columns=names)
    y, design = pandas.Series(sample.y, name=model.target or "y"), design.drop(columns=idle)
    errors: dict[str, Any] = {"cov_type": "HC1"}
    if (groups := sample.dependence.finest) is not None:
        errors = {"cov_type": "cluster", "cov_kwds": {"groups": groups.codes}}
    return sample.family.twin(sm, y, design, sample.observed, errors)


def _with_query_of(data: Any, model: R) -> R:
    """A model of a database records the query that it was last fitted on."""
    reading = model.schema.reading
    new = isinstance(data, Source) and data.schema([]).reading.get("database")
    if not (new and reading.get("database")):
        return model
    reading = {**reading, "database": reading["database"] | {"query": new["query"]}}
    return replace(model, schema=replace(model.schema, reading=reading))


def _with_errors(model: R, frame: Frame, sample: Sample) -> R:
    offsets = [term for term in model.terms if term.expression.per_class]
    plain = [term for term in model.terms if not term.expression.per_class]
    learnt = learn_all([term.expression for term in plain], frame, sample)
    model = replace(model, terms=tuple(map(relearnt, plain, learnt)))
    fit, added = fit_columns(sample, (term.column for term in learnt))
    if not all(added):
        raise StreamselError(
            f"On these rows the term {model.terms[added.argmin()].name!r} is constant, or "
            "follows from the terms before it. Give more rows, or name it in `without`."
        )
    offsets, fit = refit_classes(offsets, frame, fit)
    fit = fit.polished()
    if fit.separated:
        warn("The terms separate the classes of these rows, so the standard errors mean little.")
    elif remark := unbounded_remark(fit, [term.name for term in model.terms]):
        warn(remark)
    model = with_coefficients(replace(model, terms=(*offsets, *model.terms)), frame, fit)
    groups = sample.dependence.finest
    freedom = len(sample) - fit.size - 1 if groups is None else len(groups) - 1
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


def _less(model: R, names: Sequence[str]) -> R:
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
