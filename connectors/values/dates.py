"""Dates and times as people write them: 2024-01-31, 31.01.2024, 1/31/24, Jan 31, 2024 1:05 PM."""

import datetime as dt
import re
import zoneinfo
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from streamsel.connectors.values.words import simplified
from streamsel.data.months import MONTHS

_MONTH_NUMBERS = {name[:size]: at for at, name in enumerate(MONTHS, 1) for size in (3, 4, 9)}
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{4}|\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?(?:[-/. ]|\. )"
    r"(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?(?:[-/. ]|[.,] )(\d{4}|\d\d?)\.?"
)
#: Neither the version 1.2.10 nor the list 1 2 10 is a date.
_NO_DATE = re.compile(r"\d\.\d+\.\d\d?|\d+\.\d\.\d\d?|[\d ]+")
#: Months and quarters: 2024-01, Jan 2024, 2024Q1.
PERIOD = re.compile(r"([12]\d{3})(?:-(\d\d)|[- ]?q([1-4]))|([a-z]{3,9})[- ]([12]\d{3})")
#: A time with dots has seconds. Alone, it may as well be a date: 10.11.12.
_CLOCK = (
    r"(?P<hour>[01]?\d|2[0-4])(?P<mark>:|\.(?=\d\d\.\d\d$))(?P<minute>[0-5]\d)"
    r"(?:(?P=mark)(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)? ?(?P<half>[ap]m)?"
)
_TIME = re.compile(
    rf"(?<=[\d.])(?:t|,? +){_CLOCK} ?(?P<utc>z|utc|gmt)?(?P<zone>[+-]\d\d)?(?(zone):?(\d\d)?)$"
)
_WHOLE_HOUR = re.compile(r"\d{4}-\d\d-\d\d[t ]\d\d")
#: Durations as pandas and Python print them: 2 days 01:00:00, -1 days +23:00:00, 1 day, 2:00:00.
_DURATION = re.compile(rf"(?:(?P<days>-?\d{{1,7}}) days?(?:,? \+?|$))?(?:{_CLOCK})?")
#: How every date, time and duration begins. Other cells are spared the patterns above.
_BEGINNING = re.compile(r"([a-z]{3,9}[-/,. ]+){0,2}-?\d{1,7}(st|nd|rd|th)?([-/.:, q]|$)")
#: Years of two digits from this one on are in the 1900s, as in POSIX.
_PIVOT = 69
_EPOCH, _DAY = dt.date(1970, 1, 1), 86_400_000_000
#: Many zones keep the same clock as these, whose names are the best known.
_ZONES = {f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles")}
_ZONES |= {"Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney"}


class Moment(NamedTuple):
    """A cell taken apart as a date and a time, before the order of day and month is known."""

    day: str
    #: Microseconds since midnight, and minutes east of UTC, where they are written.
    time: int | None = None
    offset: int | None = None

    @classmethod
    def of(cls, cell: str) -> "Moment | None":
        if not _BEGINNING.match(cell := simplified(cell).lower()):
            return None
        found = _TIME.search(cell := cell + ":00" if _WHOLE_HOUR.fullmatch(cell) else cell)
        if not found:
            return cls("" if _NO_DATE.fullmatch(cell) else cell)
        hours, minutes = found.groups("00")[-2:]
        offset = (abs(int(hours)) * 60 + int(minutes)) * (-1 if "-" in hours else 1)
        zoned = found["utc"] or found["zone"]
        return cls(cell[: found.start()], _microseconds(found), offset if zoned else None)


def instant_of(cell: str, order: str) -> int | None:
    """Microseconds since 1970, in UTC if the cell has an offset; None if it is no such date."""
    if not (moment := Moment.of(cell)) or not (date := date_of(moment.day, order)):
        return None
    return (date - _EPOCH).days * _DAY + (moment.time or 0) - (moment.offset or 0) * 60_000_000


@lru_cache(maxsize=1 << 16)
def date_of(day: str, order: str) -> dt.date | None:
    """A long year or a month's name shows its place, whatever the `order`."""
    if period := PERIOD.fullmatch(day):
        year, month, quarter, name, later = period.groups()
        day = f"{year or later}-{month or name or 3 * int(quarter) - 2}-1"
    if not (found := _DATE.fullmatch(day)):
        return None
    first, middle, last = found.groups()
    if first.isalpha():
        month, day, year = first, middle, last
    elif len(first) == 4 or (order == "ymd" and len(last) < 4):
        year, month, day = first, middle, last
    elif middle.isalpha() or order == "dmy":
        day, month, year = first, middle, last
    elif order == "mdy":
        month, day, year = first, middle, last
    else:
        return None
    century = 0 if len(year) == 4 else 2000 if int(year) < _PIVOT else 1900
    try:
        date = dt.date(century + int(year), _MONTH_NUMBERS.get(month) or int(month), int(day))
    except ValueError:
        return None
    return date if len(year) > 1 else None


def duration_of(cell: str) -> int | None:
    """A time of day or a duration, in microseconds; None for any other cell."""
    found = _DURATION.fullmatch(simplified(cell).lower())
    return int(found["days"] or 0) * _DAY + _microseconds(found) if found else None


def zone_with(offsets: Mapping[int, int]) -> str | None:
    """A time zone that has these offsets, in minutes, at these seconds since 1970; else UTC."""
    if not (distinct := set(offsets.values())):
        return None
    if len(distinct) == 1:
        return dt.timezone(dt.timedelta(minutes=distinct.pop())).tzname(None)[3:] or "UTC"
    for name in sorted(zoneinfo.available_timezones(), key=lambda name: (name not in _ZONES, name)):
        clocks = (dt.datetime.fromtimestamp(second, zoneinfo.ZoneInfo(name)) for second in offsets)
        pairs = zip(clocks, offsets.values(), strict=True)
        if all(clock.utcoffset() == dt.timedelta(minutes=minutes) for clock, minutes in pairs):
            return name
    return "UTC"


def _microseconds(clock: re.Match[str]) -> int:
    hour = int(clock["hour"] or 0)
    if half := clock["half"]:
        hour = hour % 12 + (12 if half == "pm" else 0)
    seconds = (hour * 60 + int(clock["minute"] or 0)) * 60 + int(clock["second"] or 0)
    return seconds * 1_000_000 + int((clock["fraction"] or "")[:6].ljust(6, "0"))
