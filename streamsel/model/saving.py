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

_VERSION = 2
#: What the terms of version 1 never hold.
_LATER_KINDS = ("by-level", "word-score")
_LATER_KEYS = {"interval", "trained", "fills_infinite", "fine"}
_PLAIN = ("classes", "target", "key", "n_rows", "intercept")
_HELD = ("n_rows", "scores", "calibration")
_LISTS = ("array_roles", "notes", "warnings")


def save(model: Recipe, path: PathLike) -> None:
    saved = to_json(model)
    write_document(path, "model", _version_for(saved), saved)


def _version_for(saved: Json) -> int:
    """A model that holds nothing of version 2 keeps version 1, whose readers can then open it."""
    roles = {*saved["array_roles"], *filter(saved.get, ROLES)} - {"weights", "cluster"}
    family = saved.get("family_built_in") or saved.get("family_parameters")
    return _VERSION if roles or family or saved["smoothing"] or _is_later(saved["terms"]) else 1


def _is_later(value: Any) -> bool:
    if isinstance(value, dict):
        later = value.get("kind") in _LATER_KINDS or not _LATER_KEYS.isdisjoint(value)
        return later or _is_later(list(value.values()))
    return isinstance(value, list) and any(map(_is_later, value))


def load(path: PathLike) -> Recipe:
    _, saved = read_document(path, "model", _VERSION)
    try:
        return _from_json(saved)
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
    later = {"interval": term.interval, "importance": term.importance}
    return {
        "name": term.name,
        "coef": term.coef,
        "std_error": term.std_error,
        **{name: value for name, value in later.items() if value is not None},
        "log_p_value": term.log_p_value if tested else None,
        "level": term.level if tested else None,
        "discovery": term.discovery,
        "expression": term.expression.to_json(),
    }


def _from_json(saved: Json) -> Recipe:
    """Version 1 lacks the keys that are read with a default."""
    held, smoothing = saved["holdout"], saved.get("smoothing")
    origin, training = saved.get("origin"), saved.get("training")
    return Recipe(
        **{name: _frozen(saved[name]) for name in (*_PLAIN, *_LISTS)},
        **{role: _frozen(saved.get(role)) for role in ROLES},
        distribution=family_from_json(saved),
        terms=tuple(_term(term) for term in saved["terms"]),
        smoothing=smoothing and Smoothing(**smoothing),
        plain=tuple(_term(term) for term in saved.get("plain", ())),
        holdout=held and Assessment(**_fields(held), gains=_frozen(saved.get("gains", []))),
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
