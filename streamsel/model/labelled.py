"""Labelled rows, read as a model read those of its training, to score it or to fit it again."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, islice
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.connectors.rows import row_batches
from streamsel.data.frame import Floats, Frame, as_numbers
from streamsel.data.source import Source
from streamsel.errors import StreamselError, abridged, log, require, warn
from streamsel.features.expressions.shapes import Shape
from streamsel.inference.dependence.finding import as_found
from streamsel.inference.family import Family
from streamsel.inference.roles import ROLES, TARGET_ROLES, WEIGHING_ROLES, Roles
from streamsel.inference.sample import Sample, later_sample
from streamsel.inference.target import Label, Mask, present
from streamsel.inference.target_checks import refuse_wild, without_target_codes
from streamsel.model.batches import batch_rows
from streamsel.model.pooled import learn_all
from streamsel.model.recipe import Recipe, frame_for, linear_scores, open_for
from streamsel.model.scores import Assessment, Tally
from streamsel.model.terms import unique_names

#: A table of up to this many rows is scored as one batch.
_WHOLE_ROWS = 1 << 20
#: statsmodels gets no term of which less than this share is left beside the terms before it.
_INDEPENDENT = 1e-5


@dataclass(frozen=True)
class Labelled:
    """A model's columns on the rows of a sample."""

    frame: Frame
    sample: Sample


def assessment(model: Recipe, data: Any, target: Any = None, **given: Any) -> Assessment:
    """Scores on labelled rows. `given` has the other roles, where they are not the model's."""
    return assessed(model, [data], Roles(target, **given))


def assessed(model: Recipe, tables: Iterable[Any], given: Roles) -> Assessment:
    """Scores on the rows of all the tables. A Cox model, or a role in an array, needs just one."""
    batches = _scoring_batches(model, iter(tables), _completed(model, given, TARGET_ROLES))
    tallies = (Tally.of(linear_scores(model, rows.frame), rows.sample) for rows in batches)
    return reduce(add, tallies).assessment()


def _scoring_batches(model: Recipe, tables: Iterator[Any], roles: Roles) -> Iterator[Labelled]:
    opened = (_opened(model, table, roles, WEIGHING_ROLES) for table in tables)
    first = list(islice(opened, 2))
    adds_up = roles.names.keys() == roles.given.keys() and not model.distribution.censored
    if len(first) == 1 and (first[0][0].n_rows <= _WHOLE_ROWS or not adds_up):
        yield _labelled(model, *first[0])
        return
    scored = lost = 0
    for source, present_roles in chain(first, opened):
        names = list(dict.fromkeys([*model.columns, *present_roles.names.values()]))
        for table in row_batches(source, names, batch_rows(model)):
            kept = table.filter(counted_rows(table, present_roles.names))
            scored, lost = scored + len(kept), lost + len(table) - len(kept)
            if len(kept):
                batch = labelled_batch(kept, present_roles.names, model.distribution, model.classes)
                yield Labelled(*batch)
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
    sample = later_sample({role: (n, table[n]) for role, n in roles.items()}, family, classes)
    frame = Frame(table)
    return (frame if len(sample) == len(table) else frame.take(sample.rows)), sample


def scoring_rows(model: Recipe, data: Any, target: Any, **given: Any) -> Labelled:
    """Rows are weighted if the data has the model's column of weights, or of frequencies."""
    roles = _completed(model, Roles(target, **given), TARGET_ROLES)
    return _labelled(model, *_opened(model, data, roles, WEIGHING_ROLES))


def fitting_rows(model: Recipe, data: Any, given: Roles) -> Labelled:
    """Fitting needs every role that selection had, or its standard errors would mislead."""
    roles = _completed(model, given, [role for role in ROLES if role not in model.found_roles])
    found = {role: getattr(model, role) for role in model.found_roles if role not in roles.given}
    source = open_for(model, data, [*roles.names.values(), *found.values()])
    rows = _labelled(model, source, roles)
    rows = replace(rows, sample=as_found(rows.sample, source, found, model.schema))
    _check_fittable(model, rows.sample.y, roles.target_name)
    if not _vouched(model):
        refuse_wild(rows.sample, roles.target_name)
    return rows


def statsmodels_fit(model: Recipe, data: Any, given: Roles) -> Any:
    """The terms fitted by statsmodels, with the sandwich errors that `refit` also uses.

    A term that is constant on these rows, or follows from those before it, is left out.
    """
    sm, pandas = require("statsmodels.api", "statsmodels"), require("pandas", "statsmodels")
    rows = fitting_rows(model, data, given)
    sample, names = rows.sample, unique_names(["const", *(term.name for term in model.terms)])
    learnt = learn_all([term.expression for term in model.terms], rows.frame, sample)
    terms = np.reshape([term.column for term in learnt], (-1, len(sample))).T
    design = pandas.DataFrame(np.c_[np.ones(len(sample)), terms], columns=names)
    centred = terms - terms.mean(axis=0)
    left = np.abs(np.diagonal(np.linalg.qr(centred, mode="r")))
    # Shapes share the units of the linear score, so a flat one is small beside the noise.
    shapes = [isinstance(term.expression, Shape) for term in model.terms]
    noise = (sample.y.std() if sample.family.quadratic else 1.0) * len(sample) ** 0.5
    sizes = np.maximum(np.multiply(shapes, noise), np.linalg.norm(centred, axis=0))
    kept = zip(names[1:], left, sizes, strict=False)
    if idle := [name for name, own, size in kept if own <= _INDEPENDENT * size]:
        log.info(f"Left out {abridged(idle, 3)}, which add nothing to the other terms here.")
    y, design = pandas.Series(sample.y, name=model.target or "y"), design.drop(columns=idle)
    errors: dict[str, Any] = {"cov_type": "HC1"}
    if (groups := sample.dependence.finest) is not None:
        errors = {"cov_type": "cluster", "cov_kwds": {"groups": groups.codes}}
    return sample.family.twin(sm, y, design, sample.observed, errors)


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


def _opened(
    model: Recipe, data: Any, roles: Roles, optional: Sequence[str] = ()
) -> tuple[Source, Roles]:
    """An `optional` role is taken from the model's column, if the data has it."""
    known = {role: getattr(model, role) for role in optional if role not in roles.given}
    source = open_for(model, data, [*roles.names.values(), *known.values()])
    had = {role: name for role, name in known.items() if name in source.names}
    return source, replace(roles, **had)


def _labelled(model: Recipe, source: Source, roles: Roles) -> Labelled:
    columns = dict(roles.read(source))
    if not model.classes and not _vouched(model):
        name, target = columns["target"]
        target, notes = without_target_codes(target, name)
        columns["target"] = name, target
        for note in notes:
            log.info(note)
    sample = later_sample(columns, model.distribution, model.classes)
    return Labelled(frame_for(model, source).take(sample.rows), sample)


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
