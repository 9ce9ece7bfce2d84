"""The error and warning types, the wording that they share, and the checks of numeric options."""

import difflib
import importlib
import logging
import math
import re
import warnings
from collections.abc import Iterable, Sequence
from itertools import islice
from numbers import Integral, Real
from types import ModuleType

#: Choices made on the user's behalf go here at level INFO; the command line prints them.
log = logging.getLogger("streamsel")

#: A level or a word of fewer rows could name a person, so no printed model or report shows it.
FEWEST_NAMED = 5


class StreamselError(ValueError):
    """Bad input. The message names the file, column or row, and the remedy."""


class StreamselWarning(UserWarning):
    """Something that the user should know before trusting a result."""


def warn(message: str) -> None:
    warnings.warn(message, StreamselWarning, stacklevel=3)


def cell(value: object) -> str:
    """A cell of the user's data, quoted for a note in a way that `without_cells` knows."""
    return f"«{str(value)[:60].replace('»', '>>')!r}»"


def without_cells(note: str) -> str:
    """A note as it may be saved or passed on."""
    return re.sub("«[^»]*»", "a value", note)


def abridged(items: Sequence[str], most: int) -> str:
    """The first `most` items, and a count of the others."""
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if items[most:] else "")


def unknown(what: str, name: object, known: Iterable[str]) -> StreamselError:
    """The error for a name that is not among `known`, with the likeliest intended ones."""
    names = list(islice(known, 20_000))
    close = difflib.get_close_matches(str(name), names, n=3)
    if close:
        hint = f"Did you mean {' or '.join(map(repr, close))}?"
    else:
        hint = f"Choose from {', '.join(map(repr, names[:12]))}{', …' if names[12:] else '.'}"
    return StreamselError(f"There is no {what} {name!r}. {hint}")


def whole(what: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise StreamselError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def number(what: str, value: object, least: float = -math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise StreamselError(f"{what} must be a finite number, not {value!r}.")
    if float(value) < least:
        raise StreamselError(f"{what} must be at least {least:g}, not {value!r}.")
    return float(value)


def fraction(what: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise StreamselError(f"{what} must be a number strictly between 0 and 1, not {value!r}.")
    return float(value)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise StreamselError(
            f"This needs the package {module.partition('.')[0]!r}. "
            f'Install it from the streamsel folder with: pip install ".[{extra}]"'
        ) from error
