"""A date that is split over columns, such as `year`, `month`, `day` and `hour`."""

import re
from collections.abc import Mapping
from itertools import takewhile

import numpy as np
import pyarrow as pa

from streamsel.data.frame import Floats, as_numbers
from streamsel.data.schema import kind_of

#: Each unit, with its least and greatest value.
_UNITS = {"year": (0, 9999), "month": (1, 12), "day": (1, 31), "hour": (0, 24), "minute": (0, 59)}
_SECONDS = {"day": 86_400, "hour": 3600, "minute": 60}
_PART = re.compile(rf"(?i)(.*[_. ])?({'|'.join(_UNITS)})")
#: Without a year, the dates are put in one that has the 29th of February.
_LEAP_YEAR = 2000
#: Most of this many rows must have a possible date.
_FIRST_ROWS = 4096


def parts_like(name: str | None) -> dict[str, str]:
    """If `name` is that of a date's part, the name of each unit that is spelt alike."""
    if not (match := _PART.fullmatch(name or "")):
        return {}
    spell = str.upper if match[2].isupper() else str.title if match[2].istitle() else str.lower
    return {unit: (match[1] or "") + spell(unit) for unit in _UNITS}


def date_in(table: pa.Table, name: str | None) -> dict[str, str]:
    """The column of each unit of the date that `name` is a part of, or none if there is none.

    Parts are numbers: a month and at least one more, with no unit left out between.
    """
    numeric = {field.name for field in table.schema if kind_of(field.type) == "number"}
    alike = [part for part in parts_like(name).items() if part[0] != "year" or part[1] in numeric]
    parts = dict(takewhile(lambda part: part[1] in numeric, alike))
    if len(parts) < 2 or name not in parts.values():
        return {}
    possible = np.isfinite(seconds_of(parts, table.slice(0, _FIRST_ROWS)))
    return parts if possible.mean() > 1 / 2 else {}


def seconds_of(parts: Mapping[str, str], table: pa.Table) -> Floats:
    """Each row's time, or NaN if a part is missing or impossible."""
    values = {unit: as_numbers(table[name], name) for unit, name in parts.items()}
    possible = np.all([v == np.rint(v).clip(*_UNITS[unit]) for unit, v in values.items()], axis=0)
    values = {unit: np.where(possible, v, 1.0) for unit, v in values.items()}
    months = 12 * (values.get("year", _LEAP_YEAR) - 1970) + values["month"] - 1
    seconds = months.astype(int).astype("datetime64[M]").astype("datetime64[s]").astype(float)
    for unit in _SECONDS.keys() & values.keys():
        seconds += _SECONDS[unit] * (values[unit] - _UNITS[unit][0])
    return np.where(possible, seconds, np.nan)
