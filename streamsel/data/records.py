"""Frozen dataclasses as JSON and back, guided by the annotations of their fields."""

from collections.abc import Collection, Iterator
from dataclasses import fields, is_dataclass
from typing import Any, get_args

import numpy as np

from streamsel.data.storage import Json


def record_of(value: Any, *, but: Collection[str] = ()) -> Json:
    """The fields of a dataclass. Whatever has a method `to_json` is saved by that."""
    return {f.name: _encoded(getattr(value, f.name)) for f in fields(value) if f.name not in but}


def fields_from(kind: type, saved: Json, otherwise: type | None = None) -> Json:
    """The arguments that make a `kind` from its record, with tuples in place of lists.

    A nested record becomes the class that its field's annotation names, or else an `otherwise`.
    """
    hints = {field.name: field.type for field in fields(kind)}
    return {
        name: _decoded(value, [*_classes(hints.get(name)), *filter(None, [otherwise])])
        for name, value in saved.items()
    }


def _encoded(value: Any) -> Any:
    if hasattr(value, "to_json"):
        return value.to_json()
    if isinstance(value, tuple | list):
        return list(map(_encoded, value))
    if isinstance(value, np.generic):
        return value.item()
    return record_of(value) if is_dataclass(value) else value


def _decoded(saved: Any, classes: list[Any]) -> Any:
    if isinstance(saved, list):
        return tuple(_decoded(item, classes) for item in saved)
    if not isinstance(saved, dict):
        return saved
    for kind in classes:
        if hasattr(kind, "from_json"):
            return kind.from_json(saved)
        if saved.keys() <= {field.name for field in fields(kind)}:
            return kind(**fields_from(kind, saved))
    if classes:
        raise ValueError(f"no {classes[0].__name__} has the fields {', '.join(saved)}")
    return {key: _decoded(item, []) for key, item in saved.items()}


def _classes(hint: Any) -> Iterator[type]:
    """Those in an annotation, such as `tuple[Knots | Labels, ...]`, that are saved as records."""
    if is_dataclass(hint) or hasattr(hint, "from_json"):
        yield hint
    for inner in get_args(hint):
        yield from _classes(inner)
