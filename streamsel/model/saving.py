"""The model file: versioned JSON, with no code, no credentials and no training rows."""

import math
from dataclasses import fields, is_dataclass
from typing import Any

from streamsel.data.schema import Schema
from streamsel.data.storage import Json, PathLike, read_document, write_document
from streamsel.data.trail import Trail
from streamsel.errors import FEWEST_NAMED, StreamselError, without_cells
from streamsel.features.expressions.expression import Expression
from streamsel.inference.family import family_from_json, family_json
from streamsel.inference.roles import ROLES
from streamsel.model.marginals import Marginal
from streamsel.model.origin import Origin
from streamsel.model.recipe import Recipe
from streamsel.model.scores import Assessment
from streamsel.model.smoothing_options import Smoothing
from streamsel.model.terms import Term
from streamsel.model.training import Sketch, Training

_VERSION = 3
_REMARKS = ("notes", "warnings")
_RECORDS = ("holdout", "smoothing", "origin", "training")
#: The fields that are saved as they are.
_PLAIN = (
    *("classes", "target", "key", "n_rows", "intercept", "never_negative", "as_is"),
    *("array_roles", "found_roles", *ROLES),
)


def save(model: Recipe, path: PathLike) -> None:
    write_document(path, "model", _VERSION, to_json(model))


def load(path: PathLike) -> Recipe:
    version, saved = read_document(path, "model", _VERSION)
    try:
        return from_json(saved if version == _VERSION else _migrated(saved))
    except StreamselError as error:
        raise StreamselError(f"{path}: {error}") from error
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise StreamselError(f"{path} is not a valid model file ({error!r}).") from error


def to_json(model: Recipe) -> Json:
    return {
        **family_json(model.distribution),
        **{name: getattr(model, name) for name in _PLAIN},
        **{name: list(map(without_cells, getattr(model, name))) for name in _REMARKS},
        **{name: _record(getattr(model, name)) for name in _RECORDS},
        "terms": [_term_json(term) for term in model.terms],
        "plain": [_term_json(term) for term in model.plain],
        "stand_ins": model.stand_ins,
        "schema": model.schema.to_json(),
        "trail": model.trail.to_json(),
    }


def _record(value: Any) -> Any:
    """As `asdict`, which would copy every number of what may be thousands of columns."""
    if is_dataclass(value):
        return {field.name: _record(getattr(value, field.name)) for field in fields(value)}
    nested = isinstance(value, tuple) and value and is_dataclass(value[0])
    return list(map(_record, value)) if nested else value


def _term_json(term: Term) -> Json:
    untested = {} if term.discovery is not None else {"log_p_value": None, "level": None}
    held = {field.name: getattr(term, field.name) for field in fields(term)}
    return {**held, **untested, "expression": term.expression.to_json()}


def _migrated(saved: Json) -> Json:
    """A file of version 1 or 2, as version 3 has it."""
    lacking = dict.fromkeys((*ROLES, "smoothing", "origin"))
    held, columns = saved["holdout"], list(map(_marginal_of, saved["profiles"]))
    return {
        **lacking,
        "plain": [],
        "as_is": [],
        "found_roles": [],
        "never_negative": False,
        **saved,
        "holdout": held and held | {"gains": saved.get("gains") or []},
        "training": saved.get("training") or {"columns": columns},
    }


def _marginal_of(profile: Json) -> Json:
    """From some quantiles or common levels, with enough rows at the typical one to keep it so."""
    grid, typical = profile["grid"], profile["typical"]
    rows = [FEWEST_NAMED * (len(grid) if point == typical else 1) for point in grid]
    counts = {"points": grid, "rows": rows, "missing": 0, "unfamiliar": 0, "exact": False}
    return {"column": profile["column"], "kind": profile["kind"], **counts}


def from_json(saved: Json) -> Recipe:
    held, smoothing, origin, training = (saved[name] for name in _RECORDS)
    return Recipe(
        **{name: _frozen(saved[name]) for name in (*_PLAIN, *_REMARKS)},
        distribution=family_from_json(saved),
        terms=tuple(_term(term) for term in saved["terms"]),
        plain=tuple(_term(term) for term in saved["plain"]),
        holdout=held and Assessment(**_fields(held)),
        smoothing=smoothing and Smoothing(**smoothing),
        origin=origin and Origin(**origin),
        training=training and _training(training),
        stand_ins=_fields(saved.get("stand_ins", {})),
        schema=Schema.from_json(saved["schema"]),
        trail=Trail.from_json(saved["trail"]),
    )


def _training(saved: Json) -> Training:
    prediction, sketch = saved.get("prediction"), saved.get("sketch")
    parts: Json = {
        "columns": tuple(Marginal(**_fields(column)) for column in saved["columns"]),
        "prediction": prediction and Marginal(**_fields(prediction)),
        "sketch": sketch and Sketch(**_fields(sketch)),
    }
    return Training(**_fields(saved) | parts)


def _term(saved: Json) -> Term:
    held: Json = _fields(saved) | {"expression": Expression.from_json(saved["expression"])}
    if saved["discovery"] is None:
        held |= {"log_p_value": math.nan, "level": math.nan}
    return Term(**held)


def _fields(saved: Json) -> Json:
    return {name: _frozen(value) for name, value in saved.items()}


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
