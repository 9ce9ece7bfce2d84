"""Labelled rows, read as a model read those of its training, to score it or to fit it again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from streamsel.data.frame import Floats, Frame
from streamsel.errors import StreamselError
from streamsel.inference.roles import ROLES, TARGET_ROLES, WEIGHING_ROLES, Roles
from streamsel.inference.sample import Sample, later_sample
from streamsel.model.pooled import design_of, learn_all
from streamsel.model.recipe import Recipe, frame_for, linear_scores, open_for
from streamsel.model.scores import Assessment, assess


@dataclass(frozen=True)
class Labelled:
    """A model's columns on the rows of a sample."""

    frame: Frame
    sample: Sample

    def design(self, model: Recipe) -> Floats:
        """The columns that a fit of the terms takes. A pooled term's is cross-fitted."""
        learnt = learn_all([term.expression for term in model.terms], self.frame, self.sample)
        return design_of(learnt, len(self.sample))


def assessment(model: Recipe, data: Any, target: Any, **given: Any) -> Assessment:
    rows = scoring_rows(model, data, target, **given)
    return assess(linear_scores(model, rows.frame), rows.sample)


def scoring_rows(model: Recipe, data: Any, target: Any, **given: Any) -> Labelled:
    """Rows are weighted if the data has the model's column of weights, or of frequencies."""
    roles = _completed(model, Roles(target, **given), TARGET_ROLES)
    return _labelled(model, data, roles, optional=WEIGHING_ROLES)


def fitting_rows(model: Recipe, data: Any, given: Roles) -> Labelled:
    """Fitting needs every role that selection had, or its standard errors would mislead."""
    roles = _completed(model, given, ROLES)
    rows = _labelled(model, data, roles)
    _check_fittable(model, rows.sample.y, roles.names.get("target", "target"))
    return rows


def _completed(model: Recipe, given: Roles, needed: Sequence[str]) -> Roles:
    """With the model's own columns for the target and the `needed` roles, where none is given."""
    lacking = [role for role in needed if role not in given.given]
    for role in model.array_roles:
        if role in lacking:
            raise StreamselError(
                f"This model was selected with {role}= as an array, so it does not know the "
                f"column. Give {role}= for these rows, as an array or a column's name."
            )
    if given.target is None:
        if model.target is None:
            raise StreamselError(
                "This model was selected on an array of targets, so it does not know their "
                "column. Give target=, as an array or a column's name."
            )
        lacking.append("target")
    return replace(given, **{role: getattr(model, role) for role in lacking})


def _labelled(model: Recipe, data: Any, roles: Roles, optional: Sequence[str] = ()) -> Labelled:
    """An `optional` role is taken from the model's column, if the data has it."""
    known = {role: getattr(model, role) for role in optional if role not in roles.given}
    source = open_for(model, data, [*roles.names.values(), *known.values()])
    roles = replace(roles, **{role: name for role, name in known.items() if name in source.names})
    sample = later_sample(roles.read(source), model.distribution, model.classes)
    return Labelled(frame_for(model, source).take(sample.rows), sample)


def _check_fittable(model: Recipe, y: Floats, name: str) -> None:
    if len(y) < (0 if model.smoothing else len(model.terms)) + 3 or y.min() == y.max():
        raise StreamselError(
            f"{len(y):,} rows are too few to fit {len(model.terms)} terms, or {name!r} does not "
            "vary in them. Give more rows."
        )
    for code, label in enumerate(model.classes):
        if not (y == code).any():
            raise StreamselError(f"No row of {name!r} is in the class {label!r}. Give more rows.")
