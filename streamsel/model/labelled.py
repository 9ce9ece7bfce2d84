"""Labelled rows, read as a model read those of its training, to score it or to fit it again."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain, islice
from operator import add
from typing import Any, NamedTuple

import pyarrow as pa

from streamsel.connectors.rows import row_batches
from streamsel.data.frame import Floats, Frame, as_numbers
from streamsel.data.source import Source
from streamsel.errors import StreamselError, log, unknown, warn
from streamsel.inference.dependence.dates import is_part
from streamsel.inference.dependence.finding import as_found
from streamsel.inference.family import Family
from streamsel.inference.roles import ROLES, TARGET_ROLES, WEIGHING_ROLES, RoleColumns, Roles
from streamsel.inference.sample import Sample, later_sample
from streamsel.inference.target import Label, Mask, present
from streamsel.inference.target_checks import refuse_wild, without_target_codes
from streamsel.model.batches import batch_rows
from streamsel.model.drift import new_code
from streamsel.model.marginals import values_of
from streamsel.model.recipe import Recipe, frame_for, linear_scores, open_for
from streamsel.model.scores import Assessment, Tally

#: A table of up to this many rows is scored as one batch.
_WHOLE_ROWS = 1 << 20


class Labelled(NamedTuple):
    """A model's columns on the rows of a sample."""

    frame: Frame
    sample: Sample


def evaluate(model: Recipe, data: Any, **roles: Any) -> dict[str, float]:
    """Scores on labelled rows, such as `auc` or `r2`."""
    return assessed(model, [data], given_roles(roles, TARGET_ROLES)).scores


def given_roles(keywords: Mapping[str, Any], known: Sequence[str]) -> Roles:
    """From a method's further keywords, which may be `target` and the `known` roles."""
    for name in keywords.keys() - {"target", *known}:
        raise unknown("role", name, ["target", *known])
    return replace(Roles(None), **keywords)


def assessed(model: Recipe, tables: Iterable[Any], given: Roles) -> Assessment:
    """Scores on the rows of all the tables. A Cox model, or a role in an array, needs just one."""
    batches = _scoring_batches(model, (_for_scoring(model, table, given) for table in tables))
    tallies = (Tally.of(linear_scores(model, frame), sample) for frame, sample in batches)
    return reduce(add, tallies).assessment()


def _scoring_batches(model: Recipe, opened: Iterator[tuple[Source, Roles]]) -> Iterator[Labelled]:
    (source, roles), *more = first = list(islice(opened, 2))
    adds_up = roles.names.keys() == roles.given.keys() and not model.distribution.censored
    if not more and (source.n_rows <= _WHOLE_ROWS or not adds_up):
        yield _labelled(model, frame_for(model, source), roles.read(source))
        return
    scored = lost = 0
    for source, roles in chain(first, opened):
        names = list(dict.fromkeys([*model.columns, *roles.names.values()]))
        for table in row_batches(source, names, batch_rows(model)):
            kept = table.filter(counted_rows(table, roles.names))
            scored, lost = scored + len(kept), lost + len(table) - len(kept)
            if len(kept):
                yield _labelled(model, Frame(kept), _role_columns(kept, roles.names))
    if not scored:
        raise StreamselError(f"The target {roles.target!r} has no values. Give labelled rows.")
    if lost:
        warn(
            f"{lost:,} rows have a missing target {roles.target!r}, or no weight, and are left out."
        )


def counted_rows(table: pa.Table, roles: Mapping[str, str]) -> Mask:
    """Those that have a target, and some weight."""
    counted = present(table[roles["target"]], roles["target"])[1]
    for name in filter(None, map(roles.get, ("weights", "exposure", "trials", "frequency"))):
        counted = counted & (as_numbers(table[name], name) != 0)
    return counted


def labelled_batch(
    table: pa.Table, roles: Mapping[str, str], family: Family, classes: Sequence[Label]
) -> tuple[Frame, Sample]:
    sample = later_sample(_role_columns(table, roles), family, classes)
    frame = Frame(table)
    return (frame if len(sample) == len(table) else frame.take(sample.rows)), sample


def scoring_rows(model: Recipe, data: Any, target: Any, **given: Any) -> Labelled:
    source, roles = _for_scoring(model, data, Roles(target, **given))
    return _labelled(model, frame_for(model, source), roles.read(source))


def fitting_rows(model: Recipe, data: Any, given: Roles) -> Labelled:
    """Fitting needs every role that selection had, or its standard errors would mislead."""
    roles = _completed(model, given, [role for role in ROLES if role not in model.found_roles])
    found = {role: getattr(model, role) for role in model.found_roles if role not in roles.given}
    extra = [*roles.names.values(), *found.values()]
    source = open_for(model, data, extra, whole=is_part(found.get("time")))
    frame, sample = _labelled(model, frame_for(model, source), roles.read(source))
    sample = as_found(sample, source, found, model.schema)
    _check_fittable(model, sample.y, roles.target_name)
    if not _vouched(model):
        refuse_wild(sample, roles.target_name)
    for known in model.training.columns if model.training else ():
        checked = known.column in frame.columns and known.column not in model.as_is
        if checked and (fault := new_code(known, values_of(frame, known.column, known.kind))):
            raise StreamselError(f"Column {known.column!r} {fault}. Leave such cells empty.")
    return Labelled(frame, sample)


def _completed(model: Recipe, given: Roles, needed: Sequence[str]) -> Roles:
    """With the model's own columns for the target and the `needed` roles, where none is given."""
    lacking = [role for role in ("target", *needed) if role not in given.given]
    for role in lacking:
        if role in model.array_roles or (role == "target" and model.target is None):
            raise StreamselError(
                f"This model was selected with {role}= as an array, so it does not know the "
                f"column. Give {role}= for these rows, as an array or a column's name."
            )
    return replace(given, **{role: getattr(model, role) for role in lacking})


def _for_scoring(model: Recipe, data: Any, given: Roles) -> tuple[Source, Roles]:
    """Rows are weighted if the data has the model's column of weights, or of frequencies."""
    roles = _completed(model, given, TARGET_ROLES)
    known = {role: getattr(model, role) for role in WEIGHING_ROLES if role not in roles.given}
    source = open_for(model, data, [*roles.names.values(), *known.values()])
    return source, replace(roles, **{r: name for r, name in known.items() if name in source.names})


def _role_columns(table: pa.Table, roles: Mapping[str, str]) -> RoleColumns:
    return {role: (name, table[name]) for role, name in roles.items()}


def _labelled(model: Recipe, frame: Frame, columns: RoleColumns) -> Labelled:
    name, target = columns["target"]
    if not model.classes and not _vouched(model):
        target, notes = without_target_codes(target, name)
        for note in notes:
            log.info(note)
    sample = later_sample({**columns, "target": (name, target)}, model.distribution, model.classes)
    return Labelled(frame.take(sample.rows), sample)


def _vouched(model: Recipe) -> bool:
    return (model.target or "target") in model.as_is


def _check_fittable(model: Recipe, y: Floats, name: str) -> None:
    if len(y) < (0 if model.smoothing else len(model.terms)) + 3 or y.min() == y.max():
        raise StreamselError(
            f"{len(y):,} rows are too few to fit {len(model.terms)} terms, or {name!r} does not "
            "vary in them. Give more rows."
        )
    for code, label in enumerate(model.classes):
        if not (y == code).any():
            raise StreamselError(f"No row of {name!r} is in the class {label!r}. Give more rows.")
