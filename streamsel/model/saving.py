"""The model file: versioned JSON, with no code, no credentials and no training rows."""

import math
from dataclasses import asdict
from typing import Any

from streamsel.data.schema import Schema
from streamsel.data.storage import Json, PathLike, read_document, write_document
from streamsel.data.trail import Trail
from streamsel.errors import StreamselError
from streamsel.features.expressions.expression import Expression
from streamsel.inference.family import family_from_json, family_json
from streamsel.inference.roles import ROLES
from streamsel.model.origin import Origin
from streamsel.model.profiles import Profile
from streamsel.model.recipe import Recipe
from streamsel.model.scores import Assessment
from streamsel.model.smoothing_options import Smoothing
from streamsel.model.terms import Term
from streamsel.model.training import Training

_VERSION = 3
_PLAIN = ("classes", "target", "key", "n_rows", "intercept")
_HELD = ("n_rows", "scores", "calibration")
_LISTS = ("array_roles", "notes", "warnings")


def save(model: Recipe, path: PathLike) -> None:
    write_document(path, "model", _VERSION, to_json(model))


def load(path: PathLike) -> Recipe:
    version, saved = read_document(path, "model", _VERSION)
    try:
        return _from_json(saved if version == _VERSION else _migrated(saved))
    except StreamselError as error:
        raise StreamselError(f"{path}: {error}") from error
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise StreamselError(f"{path} is not a valid model file ({error!r}).") from error


def to_json(model: Recipe) -> Json:
    held = model.holdout
    return {
        **family_json(model.distribution),
        **{name: getattr(model, name) for name in (*_PLAIN, *ROLES)},
        "terms": [_term_json(term) for term in model.terms],
        "smoothing": model.smoothing and asdict(model.smoothing),
        "plain": [_term_json(term) for term in model.plain],
        "holdout": held and {name: getattr(held, name) for name in _HELD},
        "gains": held and held.gains,
        "origin": model.origin and asdict(model.origin),
        "training": model.training and model.training.to_json(),
        **{name: getattr(model, name) for name in _LISTS},
        "schema": model.schema.to_json(),
        "profiles": [asdict(profile) for profile in model.profiles],
        "trail": model.trail.to_json(),
    }


def _term_json(term: Term) -> Json:
    tested = term.discovery is not None
    return {
        "name": term.name,
        "coef": term.coef,
        "std_error": term.std_error,
        "interval": term.interval,
        "importance": term.importance,
        "log_p_value": term.log_p_value if tested else None,
        "level": term.level if tested else None,
        "discovery": term.discovery,
        "expression": term.expression.to_json(),
    }


def _migrated(saved: Json) -> Json:
    """A file of version 1 or 2, as version 3 has it."""
    lacking = dict.fromkeys((*ROLES, "smoothing", "origin", "training"))
    return lacking | {"plain": [], "gains": []} | saved


def _from_json(saved: Json) -> Recipe:
    held, smoothing = saved["holdout"], saved["smoothing"]
    origin, training = saved["origin"], saved["training"]
    return Recipe(
        **{name: _frozen(saved[name]) for name in (*_PLAIN, *_LISTS)},
        **{role: _frozen(saved[role]) for role in ROLES},
        distribution=family_from_json(saved),
        terms=tuple(_term(term) for term in saved["terms"]),
        smoothing=smoothing and Smoothing(**smoothing),
        plain=tuple(_term(term) for term in saved["plain"]),
        holdout=held and Assessment(**_fields(held), gains=_frozen(saved["gains"])),
        origin=origin and Origin(**origin),
        training=training and Training.from_json(training),
        schema=Schema.from_json(saved["schema"]),
        profiles=tuple(Profile(**_fields(profile)) for profile in saved["profiles"]),
        trail=Trail.from_json(saved["trail"]),
    )


def _term(saved: Json) -> Term:
    fields: Json = _fields(saved) | {"expression": Expression.from_json(saved["expression"])}
    if saved["discovery"] is None:
        fields |= {"log_p_value": math.nan, "level": math.nan}
    return Term(**fields)


def _fields(saved: Json) -> Json:
    return {name: _frozen(value) for name, value in saved.items()}


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
