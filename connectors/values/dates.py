"""Dates and times as people write them: 2024-01-31, 31.01.2024, 1/31/24, Jan 31, 2024 1:05 PM."""

import datetime as dt
import zoneinfo
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamsel.connectors.values.numbers import cast, groups, mask, matches

Whole = NDArray[np.int64]
Mask = NDArray[np.bool_]

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, 9)
}
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<half>[ap]m)?"
)
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<first>\d{4}|\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/. ]|\. )"
    r"(?P<middle>\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?(?:[-/. ]|[.,] )(?P<last>\d{4}|\d\d?)\.?"
    rf"(?:(?:t|,? +){_CLOCK} ?(?P<utc>z|utc|gmt)?(?P<zone>[+-]\d\d(?::?\d\d)?)?)?$"
)
#: A time with dots, alone or after a date. Alone it may as well be a date: 10.11.12.
DOTTED_CLOCK = r"^([01]?\d|2[0-4])\.[0-5]\d\.[0-5]\d$"
#: Durations as pandas and Python print them: 2 days 01:00:00, -1 days +23:00:00, 1 day, 2:00:00.
_DURATION = rf"^(?:(?P<minus>-)?(?P<days>\d{{1,7}}) days?(?:,? \+?|$))?(?:{_CLOCK})?$"
#: Months and quarters, each with the date of its first day.
_PERIODS = (
    (r"^([12]\d{3}-\d\d)$", r"\1-01"),
    (r"^([a-z]{3,9})[- ]([12]\d{3})$", r"1 \1 \2"),
    *((rf"^([12]\d{{3}})[- ]?q{q + 1}$", rf"\1-{3 * q + 1}-1") for q in range(4)),
)
#: Years of two digits from this one on are in the 1900s, as in POSIX.
_PIVOT = 69
#: Many zones keep the same clock as these, whose names are the best known.
_ZONES = {f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles")}
_ZONES |= {"Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney"}


def plain_times(text: pa.Array) -> pa.Array | None:
    """The cells as dates or timestamps, if all are in ISO 8601."""
    casts = (cast(text, t) for t in (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")))
    return next((times for times in casts if times is not None), None)


def zone_with(offsets: Mapping[int, int]) -> str | None:
    """A time zone that has these offsets, in minutes, at these seconds since 1970; else UTC."""
    if len(distinct := set(offsets.values())) < 2:
        return (
            dt.timezone(dt.timedelta(minutes=min(distinct))).tzname(None)[3:] or "UTC"
            if distinct
            else None
        )
    for name in sorted(zoneinfo.available_timezones(), key=lambda name: (name not in _ZONES, name)):
        clocks = (dt.datetime.fromtimestamp(second, zoneinfo.ZoneInfo(name)) for second in offsets)
        pairs = zip(clocks, offsets.values(), strict=True)
        if all(clock.utcoffset() == dt.timedelta(minutes=minutes) for clock, minutes in pairs):
            return name
    return "UTC"


def clock_seconds(text: pa.Array) -> pa.Array:
    """Times of day and durations in seconds, with null for any other cell."""
    text = pc.replace_substring_regex(text, r"^(\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3")
    found, part = groups(pc.utf8_lower(text), _DURATION)
    microseconds, valid = _time_of_day(part)
    days = np.where(matches(part["minus"], "-"), -1, 1) * _number(part["days"])
    return pa.array((days * 86_400_000_000 + microseconds) / 1e6, mask=~(found & valid))


class Dates:
    """Cells taken apart as dates, before the order of day and month is known."""

    def __init__(self, text: pa.Array) -> None:
        text = pc.replace_substring_regex(pc.utf8_lower(text), "[\u00a0\u202f]", " ")
        text = pc.replace_substring_regex(text, r"(\d \d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3")
        #: Where a month or a quarter stands for its first day.
        self.periods = matches(text, "|".join(pattern for pattern, _ in _PERIODS))
        for pattern, first_day in _PERIODS if self.periods.any() else ():
            text = pc.replace_substring_regex(text, pattern, first_day)
        found, part = groups(text, _DATE)
        self._parts = [_number(part[key]) for key in ("first", "middle", "last")]
        self._lengths = [pc.binary_length(part[key]).to_numpy() for key in ("first", "last")]
        self._named = [matches(part[key], "^[a-z]") for key in ("first", "middle")]
        self._time, valid = _time_of_day(part)
        zone = _number(pc.utf8_rpad(pc.replace_substring_regex(part["zone"], r"\D", ""), 4, "0"))
        east = np.where(mask(pc.starts_with(part["zone"], "-")), -1, 1)
        self._minutes = east * (zone // 100 * 60 + zone % 100)
        self._time -= self._minutes * 60_000_000
        self._zoned = matches(part["utc"], ".") | matches(part["zone"], ".")
        self.timed = found & mask(pc.not_equal(part["hour"], ""))
        self.dotted = mask(pc.starts_with(part["mark"], "."))
        # Neither the version 1.2.10 nor the list 1 2 10 is a date.
        self._found = found & valid & ~matches(text, r"^(\d\.\d+\.\d\d?|\d+\.\d\.\d\d?|[\d ]+)$")

    def forms(self) -> dict[str, Mask]:
        """Cells by what they say about the order: "date" nothing, "dmy?" that it matters."""
        (early, dmy), (late, mdy) = self._days("dmy"), self._days("mdy")
        same = dmy & mdy & (early == late)
        return {"date": same, "dmy": dmy & ~mdy, "mdy": mdy & ~dmy, "dmy?": dmy & mdy & ~same}

    def offsets(self) -> dict[int, int]:
        """The minutes east of UTC of the cells that say so, by their seconds since 1970."""
        (early, dmy), (late, mdy) = self._days("dmy"), self._days("mdy")
        seconds = np.where(dmy, early, late) * 86_400 + self._time // 1_000_000
        zoned = self._zoned & (dmy | mdy)
        return dict(zip(seconds[zoned].tolist(), self._minutes[zoned].tolist(), strict=True))

    def parts(self, chosen: Mask) -> list[set[int]]:
        """The distinct first, middle and last numbers of some cells."""
        return [set(np.unique(part[chosen]).tolist()) for part in self._parts]

    def values(self, order: str) -> pa.Array:
        """Timestamps, in UTC where a zone is written, with null for any other cell."""
        days, valid = self._days(order)
        return pa.array(days * 86_400_000_000 + self._time, pa.timestamp("us"), mask=~valid)

    def _days(self, order: str) -> tuple[Whole, Mask]:
        """Days since 1970. A long year or a month's name shows its place whatever the order."""
        first, middle, last = self._parts
        named = self._named[0] | self._named[1]
        year_first = ~self._named[0] & (self._lengths[0] == 4)
        if order == "ymd":
            year_first |= ~self._named[0] & (self._lengths[1] < 4)
        month_first = ~year_first & np.where(named, self._named[0], order == "mdy")
        year = np.where(year_first, first, last)
        digits = np.where(year_first, *self._lengths)
        year = np.where(digits == 2, year + np.where(year < _PIVOT, 2000, 1900), year)
        month = np.where(month_first, first, middle)
        day = np.where(year_first, last, np.where(month_first, middle, first))
        months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1)
        valid = self._found & (digits > 1) & (month >= 1) & (month <= 12)
        valid &= (days.astype("datetime64[M]") == months) & ~(self._named[0] & self._named[1])
        if order == "ymd":
            valid &= year_first | named
        return days.astype(np.int64), valid


def _number(part: pa.Array) -> Whole:
    """Digits, or a month's name, as a number; 0 for anything else."""
    digits = pc.if_else(pc.utf8_is_decimal(part), part, None).cast(pa.int64())
    month = pa.array(_MONTH_NUMBERS.values()).take(pc.index_in(part, pa.array([*_MONTH_NUMBERS])))
    return np.asarray(pc.coalesce(digits, month).fill_null(0).to_numpy())


def _time_of_day(part: dict[str, pa.Array]) -> tuple[Whole, Mask]:
    """Microseconds since midnight."""
    hour, minute, second = (_number(part[key]) for key in ("hour", "minute", "second"))
    fraction = _number(pc.utf8_rpad(pc.utf8_slice_codeunits(part["fraction"], 0, 6), 6, "0"))
    halved, late = (matches(part["half"], pattern) for pattern in ("m", "p"))
    valid = hour <= np.where(halved, 12, 24)
    hour = np.where(halved, hour % 12 + 12 * late, hour)
    return ((hour * 60 + minute) * 60 + second) * 1_000_000 + fraction, valid
