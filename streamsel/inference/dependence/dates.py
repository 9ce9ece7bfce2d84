"""Dates that are held as numbers: split over columns such as `year` and `month`, or as digits."""

import re
from collections.abc import Iterable, Mapping
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.frame import Floats, as_labels, as_numbers
from streamsel.data.months import MONTHS
from streamsel.data.schema import kind_of

#: Each unit, with its names and its least and greatest value.
_UNITS = {
    "year": ("year|yr", 0, 9999),
    "quarter": ("quarter|qtr", 1, 4),
    "month": ("month|mnth|mon|mo", 1, 12),
    "week": ("week|wk", 0, 53),
    "day": ("day(?:[_. ]?of[_. ]?(?:month|year))?|doy", 1, 366),
    "hour": ("hour|hr", 0, 24),
    "minute": ("minute", 0, 59),
}
#: The units that make a date, of which the first two are needed. The finest date is taken.
_CALENDARS = (
    ("year", "month", "day", "hour", "minute"),
    ("month", "day", "hour", "minute"),
    ("year", "day", "hour", "minute"),
    ("year", "week"),
    ("year", "quarter"),
)
_SECONDS = {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60}
#: A unit is the last word of a name. The words before it are the same for all parts of one date.
_ANY_UNIT = "|".join(f"(?P<{unit}>{names})" for unit, (names, *_) in _UNITS.items())
_PART = re.compile(rf"(.*?)(?:^|(?<=[_. ])|(?<=[a-z])(?=[A-Z]))(?i:(?<!per.)(?:{_ANY_UNIT}))")
#: Without a year, the dates are put in one that has the 29th of February.
_LEAP_YEAR = 2000
#: Most of this many rows must have a possible date.
_FIRST_ROWS = 4096


def is_part(name: str | None) -> bool:
    return bool(name and _PART.fullmatch(name))


def parts_like(name: str | None, names: Iterable[str]) -> dict[str, str]:
    """If `name` is that of a date's part, the one of `names` for each unit that is named alike."""
    if not (own := _PART.fullmatch(name or "")):
        return {}
    matches = filter(None, map(_PART.fullmatch, names))
    return {str(one.lastgroup): one.string for one in matches if one[1].lower() == own[1].lower()}


def date_in(table: pa.Table, name: str | None) -> dict[str, str]:
    """The column of each unit of the date that `name` is a part of, or none if there is none."""
    alike, first = parts_like(name, table.column_names), table.slice(0, _FIRST_ROWS)
    usable = {u for u, part in alike.items() if np.isfinite(_read(u, part, first)).mean() > 1 / 2}
    dates = (list(takewhile(usable.__contains__, units)) for units in _CALENDARS)
    whole = [units for units in dates if len(units) > 1]
    finest = max(whole, key=lambda units: list(_UNITS).index(units[-1]), default=[])
    parts = {unit: alike[unit] for unit in finest}
    return parts if name in parts.values() else {}


def are_dates(numbers: Floats) -> bool:
    """Whether they are dates in eight digits, such as 20240229."""
    known = numbers[~np.isnan(numbers)]
    if not (len(known) and 1900_00_00 < known.min() <= known.max() < 2100_00_00):
        return False
    months, days = np.divmod(known % 10_000, 100)
    return bool(np.isin(months, range(1, 13)).all() and np.isin(days, range(1, 32)).all())


def seconds_of(parts: Mapping[str, str], table: pa.Table) -> Floats:
    """Each row's time, or NaN if a part is missing or impossible."""
    past = {unit: _read(unit, name, table) - _UNITS[unit][1] for unit, name in parts.items()}
    years = past.get("year", _LEAP_YEAR) - 1970
    months = np.asarray(12 * years + 3 * past.get("quarter", 0) + past.get("month", 0))
    starts = np.nan_to_num(months).astype(int).astype("datetime64[M]").astype("datetime64[s]")
    later = sum(length * past.get(unit, 0) for unit, length in _SECONDS.items())
    return np.where(np.isnan(months), np.nan, starts.astype(float) + later)


def _read(unit: str, name: str, table: pa.Table) -> Floats:
    """A part's values, with NaN for impossible ones. A month may have its English name."""
    if (kind := kind_of(table[name].type)) == "category" and unit == "month":
        initials = pc.utf8_lower(pc.utf8_slice_codeunits(as_labels(table[name], name), 0, 3))
        return (
            as_numbers(pc.index_in(initials, pa.array([month[:3] for month in MONTHS])), name) + 1
        )
    values = as_numbers(table[name], name) if kind == "number" else np.full(len(table), np.nan)
    return np.where(values == np.rint(values).clip(*_UNITS[unit][1:]), values, np.nan)
