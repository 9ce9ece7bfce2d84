"""A model as the plain records that its report and its notebook table are drawn from."""

from collections.abc import Sequence
from typing import Any

from streamsel.data.storage import PathLike, check_writable
from streamsel.errors import StreamselError, abridged
from streamsel.features.expressions.shapes import Shape
from streamsel.inference.roles import ROLES
from streamsel.model.recipe import Recipe
from streamsel.model.summary import ENTRY_CAVEAT, caveat, headline, why_empty
from streamsel.model.terms import Coefficient, Term
from streamsel.report import model_page
from streamsel.report.effects import effects
from streamsel.report.fits import fit_on
from streamsel.report.records import Effect, Fit, ModelRecord, TermRecord

_COLUMNS_NAMED = 30


def write_review(
    model: Recipe, path: PathLike, data: Any, by: str | None, target: Any, **given: Any
) -> None:
    check_writable(path)
    if data is None and by is not None:
        raise StreamselError("by= parts the rows of data= into segments. Give data= too.")
    write_report(model, path, None if data is None else fit_on(model, data, by, target, **given))


def write_report(model: Recipe, path: PathLike, fit: Fit | None) -> None:
    """Without `fit`, the page shows that on the rows which selection held out."""
    model_page.write(_record(model, fit, effects(model)), path)


def notebook_table(model: Recipe) -> str:
    return model_page.notebook(_record(model, None, ()), headline(model))


def score_name(model: Recipe, label: object = None) -> str:
    """What the terms add up to; for a multinomial model, those of the class `label`."""
    return model.distribution.score_name(_mean_name(model), label)


def _mean_name(model: Recipe) -> str:
    name = model.distribution.mean_name(model.target, model.classes)
    if model.exposure or "exposure" in model.array_roles:
        return f"{name} per unit of {model.exposure or 'exposure'}"
    return name


def _term_record(term: Term) -> TermRecord:
    return TermRecord(
        term.name,
        term.formula,
        _each(term.coef),
        None if term.std_error is None else _each(term.std_error),
        list(zip(*map(_each, term.interval or ()), strict=True)),
        term.importance,
        term.log_p_value,
        term.level,
        isinstance(term.expression, Shape),
        abridged(term.columns, _COLUMNS_NAMED) if term.is_background else "",
    )


def _record(model: Recipe, fit: Fit | None, drawn: Sequence[Effect]) -> ModelRecord:
    terms, said = list(map(_term_record, model.terms)), caveat(model)
    roles = {role: getattr(model, role) for role in ROLES if getattr(model, role)}
    return ModelRecord(
        family=model.family,
        target=model.target or "the target",
        mean=_mean_name(model),
        score=score_name(model),
        classes=[str(label) for label in model.classes] if model.distribution.per_class else [],
        n_rows=model.n_rows,
        n_columns=len(model.columns),
        intercept=_each(model.intercept),
        terms=terms,
        effects=drawn,
        trail=model.trail,
        why_empty="" if terms else why_empty(model),
        notes=model.notes,
        warnings=model.warnings,
        caveat="" if said == ENTRY_CAVEAT else said,
        smooth=model.smoothing is not None,
        monotone=model.smoothing.monotone if model.smoothing else {},
        roles=roles | dict.fromkeys(model.array_roles, "an array"),
        fit=fit or (Fit(model.holdout) if model.holdout else None),
        training=model.training,
        origin=model.origin,
    )


def _each(values: Coefficient) -> tuple[float, ...]:
    return values if isinstance(values, tuple) else (values,)
