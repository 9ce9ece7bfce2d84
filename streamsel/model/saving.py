"""The model file: versioned JSON, with no code, no credentials and no training rows."""

import math
from dataclasses import fields

from streamsel.data.records import fields_from, record_of
from streamsel.data.storage import Json, PathLike, read_document, write_document
from streamsel.errors import FEWEST_NAMED, StreamselError, without_cells
from streamsel.inference.family import family_from_json, family_json
from streamsel.model.recipe import Recipe

_VERSION = 3
#: The fields of a model that its record lacks. The family has keys of its own.
_APART = ("distribution", "ranking")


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
    saved = family_json(model.distribution) | record_of(model, but=_APART)
    remarks = {name: list(map(without_cells, saved[name])) for name in ("notes", "warnings")}
    return _with_untested(saved | remarks, None)


def from_json(saved: Json) -> Recipe:
    """A field that an earlier version lacks has its default."""
    names = {field.name for field in fields(Recipe)}.difference(_APART)
    record = _with_untested({name: saved[name] for name in names & saved.keys()}, math.nan)
    return Recipe(**fields_from(Recipe, record), distribution=family_from_json(saved))


def _with_untested(saved: Json, mark: float | None) -> Json:
    """A term that had no test has NaN for its figures, and JSON has only null."""
    marks = {"log_p_value": mark, "level": mark}
    return saved | {
        name: [term | marks if term["discovery"] is None else term for term in saved[name]]
        for name in ("terms", "plain")
    }


def _migrated(saved: Json) -> Json:
    """A file of version 1 or 2, as version 3 has it."""
    held, columns = saved["holdout"], list(map(_marginal_of, saved["profiles"]))
    return saved | {
        "plain": saved.get("plain", []),
        "holdout": held and held | {"gains": saved.get("gains") or []},
        "training": saved.get("training") or {"columns": columns},
    }


def _marginal_of(profile: Json) -> Json:
    """From some quantiles or common levels, with enough rows at the typical one to keep it so."""
    grid, typical = profile["grid"], profile["typical"]
    rows = [FEWEST_NAMED * (len(grid) if point == typical else 1) for point in grid]
    counts = {"points": grid, "rows": rows, "missing": 0, "unfamiliar": 0, "exact": False}
    return {"column": profile["column"], "kind": profile["kind"], **counts}
