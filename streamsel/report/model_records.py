"""A model as the plain records that its report and its notebook table are drawn from."""

from collections.abc import Sequence
from typing import Any

from streamsel.data.storage import PathLike, check_writable
from streamsel.model.labelled import assessment
from streamsel.model.recipe import Recipe
from streamsel.model.scores import Assessment
from streamsel.model.summary import headline, why_empty
from streamsel.model.terms import Coefficient
from streamsel.report import model_page
from streamsel.report.effects import effects
from streamsel.report.records import Effect, HeldOut, ModelRecord, TermRecord


def write_report(model: Recipe, path: PathLike, held: Assessment | None) -> None:
    check_writable(path)
    model_page.write(_record(model, held, effects(model)), path)


def write_review(
    model: Recipe, path: PathLike, data: Any, by: str | None, target: Any, **given: Any
) -> None:
    held = model.holdout if data is None else assessment(model, data, target, **given)
    write_report(model, path, held)


def notebook_table(model: Recipe) -> str:
    return model_page.notebook(_record(model, model.holdout, ()), headline(model))


def score_name(model: Recipe, label: object = None) -> str:
    """What the terms add up to; for a multinomial model, those of the class `label`."""
    return model.distribution.score_name(_mean_name(model), label)


def _mean_name(model: Recipe) -> str:
    return model.distribution.mean_name(model.target, model.classes)


def _record(model: Recipe, held: Assessment | None, drawn: Sequence[Effect]) -> ModelRecord:
    terms = [
        TermRecord(
            term.name,
            term.formula,
            _each(term.coef),
            None if term.std_error is None else _each(term.std_error),
            term.log_p_value,
            term.level,
        )
        for term in model.terms
    ]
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
        held=None if held is None else HeldOut(held.n_rows, held.scores, held.calibration),
    )


def _each(values: Coefficient) -> tuple[float, ...]:
    return values if isinstance(values, tuple) else (values,)
