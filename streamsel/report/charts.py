"""The geometry of charts, in percent of their frame, for the macros of parts.html.

The browser sets the text, so labels keep their size at any width and have every glyph.
"""

import datetime as dt
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Literal

from streamsel.report.page import number

Scale = Literal["linear", "log", "time"]
Style = Literal["line", "dashed", "points", "joined"]
#: The bins of a histogram: where each starts and ends, and its rows.
Counts = Sequence[tuple[float, float, int]]

#: The stylesheet has this many colours, from 0 up.
COLOURS = 8
#: The colour of a reference line, or of a series in the background.
GREY = -1

_MARGIN = 0.04
_DAY = 86_400
#: The width of the bar of a single value, and the least height of a bar that has any rows.
_SPIKE, _STUB = 1.6, 6.0


@dataclass(frozen=True)
class Series:
    """A "joined" series is a line with points. `notes` are tooltips, and `band` two edges."""

    x: Sequence[float]
    y: Sequence[float]
    label: str = ""
    style: Style = "line"
    colour: int | None = None
    notes: Sequence[str] = ()
    band: Sequence[Sequence[float]] = ()

    @property
    def css(self) -> str:
        return "grey" if self.colour == GREY else f"c{(self.colour or 0) % COLOURS}"


@dataclass(frozen=True)
class Axis:
    """Turns values into percent. It covers those in `span`, such as 0, and its chart's data."""

    title: str = ""
    scale: Scale = "linear"
    span: Sequence[float] = ()

    @cached_property
    def _ends(self) -> tuple[float, float]:
        ends = [self._straight(value) for value in self.span if self.shows(value)] or [0.0, 1.0]
        low, high = min(ends), max(ends)
        if high - low <= 1e-12 * max(abs(low), abs(high)):
            room = _DAY if self.scale == "time" else abs(low) / 10 or 1.0
            low, high = low - room, high + room
        return low - _MARGIN * (high - low), high + _MARGIN * (high - low)

    def shows(self, value: float) -> bool:
        return abs(value) < 1e300 and (self.scale != "log" or value > 0)

    def place(self, value: float) -> float:
        low, high = self._ends
        return round(100 * (self._straight(value) - low) / (high - low), 2)

    def ticks(self) -> list[tuple[float, str]]:
        marks = {"linear": _round_numbers, "log": _powers, "time": _dates}[self.scale]
        return [(self.place(value), text) for value, text in marks(*self._ends)]

    def _straight(self, value: float) -> float:
        return math.log10(value) if self.scale == "log" else float(value)


@dataclass(frozen=True)
class Chart:
    """Series on shared axes, the first uppermost. A point such as NaN is left out."""

    series: Sequence[Series]
    x: Axis
    y: Axis
    counts: Counts

    def points(self, one: Series) -> Iterator[tuple[float, float, str]]:
        """From the top left corner, each with its note."""
        for a, b, note in zip(one.x, one.y, one.notes or [""] * len(one.x), strict=True):
            if self.x.shows(a) and self.y.shows(b):
                yield self.x.place(a), round(100 - self.y.place(b), 2), note

    def path(self, one: Series) -> str:
        return " ".join(f"{a:g},{b:g}" for a, b, _ in self.points(one))

    def outline(self, one: Series) -> str:
        """Along the band's lower edge, and back along its upper one."""
        low, high = one.band
        return self.path(Series([*one.x, *reversed(one.x)], [*low, *reversed(high)]))

    def histogram(self) -> Iterator[tuple[float, float, float, int]]:
        """Each bar's start, width, height and rows."""
        most = max(rows for *_, rows in self.counts)
        for low, high, rows in self.counts:
            start, end = self.x.place(low), self.x.place(high)
            start, width = (start, end - start) if high > low else (start - _SPIKE / 2, _SPIKE)
            if rows:
                yield round(start, 2), round(width, 2), max(100 * rows // most, _STUB), rows


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    start: float
    width: float
    #: How far its interval reaches either way, and its rows, in words.
    margin: str = ""
    rows: str = ""


@dataclass(frozen=True)
class Surface:
    """`lines` run from the top down: each has a label and shades from −1 to 1, None for no rows."""

    across: str
    up: str
    across_labels: Sequence[str]
    lines: Sequence[tuple[str, Sequence[float | None]]]
    #: The value that has the darkest shade.
    reach: float


@dataclass
class Card:
    """One effect, which is ranked by its `size`. It has a plot, a surface, or bars by heading."""

    title: str
    size: float
    remarks: list[str]
    plot: Chart | None = None
    surface: Surface | None = None
    bars: Sequence[tuple[str, Sequence[Bar]]] = ()


def chart(series: Sequence[Series], x: Axis, y: Axis, counts: Counts = ()) -> Chart:
    """A series without a colour gets that of its position."""
    across = replace(x, span=[*x.span, *(value for one in series for value in one.x)])
    up = replace(y, span=[*y.span, *(v for one in series for v in chain(one.y, *one.band))])
    coloured = [replace(s, colour=at) if s.colour is None else s for at, s in enumerate(series)]
    return Chart(coloured, across, up, counts)


def bars(items: Sequence[tuple[str, float]], *, span: Iterable[float] = ()) -> list[Bar]:
    """Bars that start from a shared zero, on a scale that also covers `span`."""
    ends = [0.0, *filter(math.isfinite, (*span, *(value for _, value in items)))]
    low, size = min(ends), max(ends) - min(ends) or 1.0
    made = []
    for label, value in items:
        length = value if math.isfinite(value) else 0.0
        start, width = 100 * (min(length, 0) - low) / size, 100 * abs(length) / size
        made.append(Bar(label, value, round(start, 2), round(width, 2)))
    return made


def _round_numbers(low: float, high: float, most: int = 6) -> list[tuple[float, str]]:
    """Multiples of 1, 2 or 5 times a power of ten, with enough digits to tell them apart."""
    unit = 10.0 ** math.floor(math.log10((high - low) / most))
    for step in (unit * factor for factor in (1, 2, 5, 10, 20)):
        multiples = range(math.ceil(low / step), math.floor(high / step) + 1)
        if len(multiples) <= most:
            break
    digits = min(15, math.floor(math.log10(max(-low, high) / unit)) + 3)
    ticks = [(step * multiple, number(step * multiple, digits)) for multiple in multiples]
    crowded = sum(len(text) for _, text in ticks) > 32
    return ticks[::2] if crowded else ticks


def _powers(low: float, high: float) -> list[tuple[float, str]]:
    if high - low < 1:
        return _round_numbers(10**low, 10**high)
    powers = range(math.floor(low), math.floor(high) + 1)
    factors = (1, 2, 5) if high - low < 1.8 else (1, 3) if high - low < 2.6 else (1,)
    values = [f * 10.0**p for p in powers for f in factors if low <= p + math.log10(f) <= high]
    return [(value, number(value)) for value in values[:: math.ceil(len(values) / 6)]]


def _dates(low: float, high: float) -> list[tuple[float, str]]:
    if high - low < 240:
        return _round_numbers(low, high)
    form = "%Y-%m" if high - low > 400 * _DAY else "%Y-%m-%d"
    form = "%m-%d %H:%M" if high - low < 4 * _DAY else form
    moments = [low + share * (high - low) for share in (0.14, 0.5, 0.86)]
    try:
        return [(s, (dt.datetime(1970, 1, 1) + dt.timedelta(0, s)).strftime(form)) for s in moments]
    except OverflowError:
        return _round_numbers(low, high)
