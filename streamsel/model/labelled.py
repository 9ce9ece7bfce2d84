"""What a model does with labelled rows: score itself, and fit its terms again."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamsel.data.frame import Floats, Frame
from streamsel.errors import StreamselError, unknown, warn
from streamsel.inference.roles import ROLES, Roles
from streamsel.inference.sample import Sample, later_sample
from streamsel.model.final import unbounded_remark, with_coefficients
from streamsel.model.recipe import Recipe, frame_for, linear_scores, open_for
from streamsel.model.scores import Assessment, assess
from streamsel.model.terms import Term, coefficient


@dataclass(frozen=True)
class Labelled:
    """A model's columns on the rows of a sample."""

    frame: Frame
    sample: Sample

    def design(self, model: Recipe) -> Floats:
        columns = np.empty((len(self.sample), len(model.terms)), order="F")
        for position, term in enumerate(model.terms):
            columns[:, position] = term.expression.evaluate(self.frame)
        return columns


def assessment(model: Recipe, data: Any, target: Any) -> Assessment:
    """Scores are weighted if the data has the model's column of weights."""
    rows = _labelled(model, data, Roles(target, weights=model.weights), fitting=False)
    return assess(linear_scores(model, rows.frame), rows.sample)


def refit(model: Recipe, data: Any, without: str | Iterable[str | Term], given: Roles) -> Recipe:
    model = replace(model, terms=_remaining(model, without))
    rows = fitting_rows(model, data, given)
    fit = rows.sample.fit()
    added = fit.extend(rows.design(model))
    if not all(added):
        raise StreamselError(
            f"On these rows the term {model.terms[added.index(False)].name!r} is constant, or "
            "follows from the terms before it. Give more rows, or name it in `without`."
        )
    if fit.separated:
        warn("The terms separate the classes of these rows, so the standard errors mean little.")
    elif remark := unbounded_remark(fit, [term.name for term in model.terms]):
        warn(remark)
    errors = zip(model.terms, fit.std_errors(), strict=True)
    terms = tuple(replace(term, std_error=coefficient(error)) for term, error in errors)
    return replace(
        with_coefficients(replace(model, terms=terms), fit),
        schema=model.schema.only([*model.columns, *model.role_columns]),
        profiles=tuple(p for p in model.profiles if p.column in model.columns),
        holdout=None,
    )


def _remaining(model: Recipe, without: str | Iterable[str | Term]) -> tuple[Term, ...]:
    """A term's name strikes that term; any other column's name strikes every term that reads it."""
    terms, names = model.terms, [term.name for term in model.terms]
    for item in [without] if isinstance(without, str | Term) else without:
        name = item.name if isinstance(item, Term) else item
        if name in names:
            terms = tuple(term for term in terms if term.name != name)
        elif name in model.columns:
            terms = tuple(term for term in terms if name not in term.columns)
        else:
            raise unknown("term or column", name, dict.fromkeys([*names, *model.columns]))
    return terms


def fitting_rows(model: Recipe, data: Any, given: Roles) -> Labelled:
    """Fitting needs every role that selection had, or its standard errors would mislead."""
    for role in model.array_roles:
        if role not in given.given:
            raise StreamselError(
                f"This model was selected with {role}= as an array, so it does not know the "
                f"column. Give {role}= for these rows, as an array or a column's name."
            )
    known = {role: getattr(model, role) for role in ROLES if role not in given.given}
    return _labelled(model, data, replace(given, **known), fitting=True)


def _labelled(model: Recipe, data: Any, roles: Roles, *, fitting: bool) -> Labelled:
    if roles.target is None and model.target is None:
        raise StreamselError(
            "This model was selected on an array of targets, so it does not know their column. "
            "Give target=, as an array or a column's name."
        )
    roles = replace(roles, target=model.target) if roles.target is None else roles
    source = open_for(model, data, roles.names.values())
    if not fitting and roles.weights not in source.names:
        roles = replace(roles, weights=None)
    sample = later_sample(roles.read(source), model.distribution, model.classes)
    if fitting:
        _check_fittable(model, sample.y, roles.names.get("target", "target"))
    return Labelled(frame_for(model, source).take(sample.rows), sample)


def _check_fittable(model: Recipe, y: Floats, name: str) -> None:
    if len(y) < len(model.terms) + 3 or y.min() == y.max():
        raise StreamselError(
            f"{len(y):,} rows are too few to fit {len(model.terms)} terms, or {name!r} does not "
            "vary in them. Give more rows."
        )
    for code, label in enumerate(model.classes):
        if not (y == code).any():
            raise StreamselError(f"No row of {name!r} is in the class {label!r}. Give more rows.")
