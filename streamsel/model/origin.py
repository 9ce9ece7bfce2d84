"""What made a model: the version, the data and the options. It never holds a database's address."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from streamsel.connectors.files import FileSource

#: These say how the work was done, and do not change its result, or have a field of their own.
_LEFT_OUT = ("checkpoint", "executor", "progress", "names", "seed", "drop")


@dataclass(frozen=True)
class Origin:
    version: str
    source: str
    #: The options that were not left at their defaults, written for people.
    options: dict[str, str]
    seed: int
    dropped: tuple[str, ...]


def origin_of(
    version: str, given: Mapping[str, Any], defaults: Mapping[str, Any], dropped: Iterable[str]
) -> Origin:
    """`given` holds the arguments of a selection, and `defaults` those of its options."""
    written = {name: _written(name, given[name]) for name in defaults if name not in _LEFT_OUT}
    options = {name: text for name, text in written.items() if text != repr(defaults[name])}
    return Origin(version, _source(given["data"]), options, int(given["seed"]), tuple(dropped))


def _source(data: Any) -> str:
    """A file's name without its folder, or else the type of the object."""
    path = data.path if isinstance(data, FileSource) else data
    if type(data).__module__.startswith("streamsel.connectors.database"):
        return "a database"
    if not isinstance(path, str | os.PathLike):
        package, kind = type(data).__module__.partition(".")[0], type(data).__name__
        return kind if package == "builtins" else f"{package} {kind}"
    if "://" in (text := os.fspath(path)):
        return f"a {text.partition(':')[0]} address"
    return "standard input" if text == "-" else os.path.basename(os.path.normpath(text))


def _written(name: str, value: Any) -> str:
    if name in ("holdout", "resume") and value is not None and not isinstance(value, Real):
        return _source(value)
    if value is None or isinstance(value, str | Real | Mapping):
        return repr(value.item() if isinstance(value, np.generic) else value)
    if name in ("force", "categorical", "text", "as_is") and isinstance(value, Iterable):
        return repr(names) if (names := list(map(str, value))) else "()"
    if name == "generate" and isinstance(value, Iterable):
        return f"[{', '.join(type(generator).__name__ for generator in value)}]"
    if name in ("family", "rule", "positive"):
        return type(value).__name__ if repr(value) == object.__repr__(value) else repr(value)
    return "an array"
