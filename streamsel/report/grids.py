"""The values over which a model's column is varied, from its rows and its terms' constants."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.errors import FEWEST_NAMED
from streamsel.features.expressions.expression import Expression, inside
from streamsel.features.expressions.levels import Level, Missing, Rare
from streamsel.features.expressions.pooled import ByLevel
from streamsel.features.expressions.shapes import Knots, Labels
from streamsel.features.expressions.transforms import Comparison, Hinge
from streamsel.features.expressions.variables import SECONDS_A_DAY, TimePart
from streamsel.features.text.phrases import Fragment, Phrase
from streamsel.model.marginals import Marginal
from streamsel.report.charts import Counts, Scale
from streamsel.report.page import number

#: The points of a curve, and those of them at which another column's curve may be drawn.
_POINTS, _SETTINGS = 48, 6
#: A user's own kind of term may bend anywhere, or be a wave of many cycles.
_UNKNOWN_POINTS = 800
#: A column with so few values is drawn at those alone.
_FEW_VALUES = 12
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
#: A label that no data has, and which `Rare` therefore counts as rare.
UNSEEN = "\0unseen"

#: What a term holds of one column: an expression of it, or an axis.
Part = Expression | Knots | Labels
_BINS = 24


@dataclass(frozen=True)
class Grid:
    """`values` of a column, drawn along `x`, or as bars named by `labels`. None is missing."""

    known: Marginal
    values: Sequence[Any]
    x: Sequence[float] = ()
    labels: Sequence[str] = ()
    scale: Scale = "linear"
    #: The part of a time that varies, such as its hour.
    cycle: str = ""

    @property
    def rows(self) -> Floats:
        """The rows at each value, or nearest to it. A time's are taken to be even."""
        known = self.known
        if known.kind == "time":
            return np.array([value is not None for value in self.values], float)
        if known.kind == "category" or known.typical is None:
            rows = dict(zip(known.points, known.rows, strict=True))
            rows |= {None: known.missing, UNSEEN: known.unfamiliar}
            return np.array([rows.get(value, 0) for value in self.values], float)
        values = np.array([value for value in self.values if value is not None])
        totals = known.rows_up_to(np.append(values[:-1] + np.diff(values) / 2, np.inf))
        return np.append(np.diff(totals, prepend=0), known.missing)[: len(self.values)]

    @property
    def histogram(self) -> Counts:
        """A spike for each value if all are known, or else bins of equal width on the chart."""
        known, low, high = self.known, self.x[0], self.x[-1]
        if known.exact:
            pairs = zip(known.points, known.rows, strict=True)
            return [(value, value, rows) for value, rows in pairs if low <= value <= high]
        edges = (np.geomspace if self.scale == "log" else np.linspace)(low, high, _BINS + 1)
        totals = known.rows_up_to(edges)
        totals[0] *= low > known.points[0]  # The least value belongs in the first bin.
        rows = np.ceil(np.diff(totals)).astype(int)
        return list(zip(edges[:-1].tolist(), edges[1:].tolist(), rows.tolist(), strict=True))


def grids(known: Marginal, terms: Sequence[Expression]) -> list[Grid]:
    """One grid, or for a time one for each cycle that `terms` use. A text has none."""
    parts = [part for term in terms for part in _parts_of(term, known.column)]
    gap = [None] * bool(known.missing or any(isinstance(part, Missing) for part in parts))
    if known.kind == "text":
        return []
    if known.kind == "category" or known.typical is None:
        counted = zip(known.points, known.rows, strict=True)
        named = [level for level, rows in counted if rows >= FEWEST_NAMED]
        named += [part.label for part in parts if isinstance(part, Level)]
        rare = [UNSEEN] * bool(known.unfamiliar or any(isinstance(part, Rare) for part in parts))
        return [_as_bars(known, list(dict.fromkeys([*named, *rare, *gap])))]
    if known.kind == "time":
        return _of_time(known, parts, gap)
    few = known.exact and len(known.points) <= _FEW_VALUES
    grid = list(known.points) if few else _numbers(known, parts)
    if len(grid) <= 2 or all(isinstance(part, Missing) for part in parts):
        return [_as_bars(known, [*(grid if len(grid) <= 2 else [known.typical]), *gap])]
    return [Grid(known, [*grid, *gap], grid, scale="log" if _skewed(grid) else "linear")]


def settings(known: Marginal, term: Expression) -> list[Any]:
    """Some values of a column, the typical one first, among which it switches `term` on."""
    if known.kind == "text":
        words = [" ".join(part.words) for part in inside(term, Phrase)]
        return [known.typical, " ".join([*words, *(one.letters for one in inside(term, Fragment))])]
    found = [known.typical]
    for grid in grids(known, [term]):
        curve = grid.values[: len(grid.x)]
        found += [*curve[:: 1 + len(curve) // _SETTINGS], *curve[-1:], *grid.values[len(curve) :]]
    return list(dict.fromkeys(found))


def describe(known: Marginal, value: Any) -> str:
    """One value of a column, for people."""
    if value is None:
        return "(missing)"
    if isinstance(value, str):
        return {UNSEEN: "(a rare level)", "": "(empty)"}.get(value, value)
    if known.kind == "time":
        return str(np.datetime64(int(value), "s").astype("datetime64[m]")).replace("T", " ")
    spread = float(known.grid[-1]) - float(known.grid[0]) or abs(value) or 1.0
    return number(value, min(17, 4 + int(np.log10(max(1.0, abs(value) / spread)))))


def _parts_of(term: Expression, column: str) -> list[Part]:
    """Every expression or axis in `term` that reads `column` alone, or by level."""
    axes = inside(term, Knots | Labels)
    alone = (part for part in inside(term, Expression) if part.columns == (column,))
    tables = (part for part in inside(term, ByLevel) if column in part.categories)
    return [*alone, *tables, *(axis for axis in axes if axis.column == column)]


def _as_bars(known: Marginal, values: Sequence[Any]) -> Grid:
    return Grid(known, values, labels=[describe(known, value) for value in values])


def _numbers(known: Marginal, parts: Sequence[Part]) -> list[float]:
    """The middle 98% of the column, or all of it if that is one value, with each step and bend."""
    quantiles = np.array(known.grid if len(known.grid) > 1 else known.points, float)
    low, high = quantiles[0], quantiles[-1]
    own = all(type(part).__module__.startswith("streamsel.") for part in parts)
    points = _POINTS if own else _UNKNOWN_POINTS
    between = (np.geomspace if _skewed(quantiles) else np.linspace)(low, high, points)
    bends = [at for part in parts if isinstance(part, Knots) for at in part.at]
    bends += [part.at for part in parts if isinstance(part, Comparison | Hinge)]
    steps = np.array([part.at for part in parts if isinstance(part, Comparison)])
    whole = (quantiles == np.rint(quantiles)).all()  # A count has no values between its integers.
    nudge = 1 if whole else 1e-4 * (high - low)
    between = np.r_[between, steps - nudge, steps + nudge]
    marks = np.r_[known.grid, bends, np.rint(between) if whole else between]
    return list(map(float, np.unique(np.clip(marks, low, high))))


def _skewed(values: Sequence[float] | Floats) -> bool:
    return values[0] > 0 and values[-1] > max(200 * values[0], 10 * float(np.median(values)))


def _of_time(known: Marginal, parts: Sequence[Part], gap: list[None]) -> list[Grid]:
    used = {part.part for part in parts if isinstance(part, TimePart | Knots)}
    typical, found = float(known.typical or 0), []
    if used & {"days", "year", "month", "day", "yearday"} or not used:
        # Whole weeks or days keep the shorter cycles where they are, so that they do not alias.
        first, last = float(known.grid[0]), float(known.grid[-1])
        unit = 7 * SECONDS_A_DAY if "weekday" in used else SECONDS_A_DAY
        unit = unit if last - first > 4 * unit else 1.0
        offsets = np.unique(np.rint((np.linspace(first, last, 2 * _POINTS) - typical) / unit))
        moments = (typical + unit * offsets).tolist()
        found.append(Grid(known, [*moments, *gap], moments, scale="time"))
    for part, seconds, count in (("hour", 3600, 24), ("minute", 60, 60)):
        if part in used:
            start = typical - typical % (seconds * count) + typical % seconds
            moments = [start + seconds * step for step in range(count)]
            found.append(Grid(known, [*moments, *gap], range(count), cycle=part))
    if "weekday" in used:
        today = (3 + typical // SECONDS_A_DAY) % 7  # 1 January 1970 was a Thursday.
        days = [typical + SECONDS_A_DAY * (day - today) for day in range(7)]
        found.append(Grid(known, days, labels=_WEEKDAYS, cycle="weekday"))
    return found
