"""The values over which a model's column is varied, from its profile and its terms' constants."""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.grids import Knots, Labels
from streamsel.features.expressions.levels import Level, Missing, Rare
from streamsel.features.expressions.pooled import ByLevel
from streamsel.features.expressions.transforms import Comparison, Hinge
from streamsel.features.expressions.variables import SECONDS_A_DAY, TimePart, Variable
from streamsel.features.text.phrases import Fragment, Phrase
from streamsel.model.marginals import Marginal
from streamsel.model.profiles import Profile
from streamsel.report.charts import Scale
from streamsel.report.page import number

_POINTS = 48
#: A column with so few values is drawn at those alone.
_FEW_VALUES = 12
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
#: A label that no data has, and which `Rare` therefore counts as rare.
UNSEEN = "\0unseen"

#: What a term holds of one column: an expression of it, or an axis.
Part = Expression | Knots | Labels


@dataclass(frozen=True)
class Grid:
    """`values` of a column, drawn along `x`, or as bars named by `labels`. None is missing."""

    title: str
    values: Sequence[Any]
    x: Sequence[float] = ()
    labels: Sequence[str] = ()
    scale: Scale = "linear"


def grids(
    profile: Profile, known: Marginal | None, terms: Sequence[Expression], far: Sequence[float] = ()
) -> list[Grid]:
    """One grid, or for a time one for each cycle that `terms` use. A text has none.

    A number's grid also reaches the values in `far`.
    """
    parts = [part for term in terms for part in parts_of(term, profile.column)]
    gap = [None] if known and known.missing else _gap(parts)
    if profile.kind == "text":
        return []
    if profile.kind == "category" or profile.typical is None:
        common = known.points if known else profile.grid
        named = [*common, *_levels(parts), *_valued_levels(parts, profile.column)]
        rare = [UNSEEN] if known and known.unfamiliar else []
        return [_as_bars(profile, list(dict.fromkeys([*named, *rare, *gap])))]
    if profile.kind == "time":
        return _of_time(profile, parts)
    if known and known.exact and len(known.points) <= _FEW_VALUES:
        grid = list(known.points)
    else:
        grid = _numbers(profile, parts, far, extremes(known, parts))
    if len(grid) <= 2 or all(isinstance(part, Missing) for part in parts):
        return [_as_bars(profile, [*(grid if len(grid) <= 2 else [profile.typical]), *gap])]
    return [Grid(profile.column, [*grid, *gap], grid, scale="log" if skewed(grid) else "linear")]


def settings(profile: Profile, term: Expression) -> list[Any]:
    """A few values of a column, the typical one first, among which it switches `term` on."""
    parts = list(parts_of(term, profile.column))
    found: list[Any]
    if profile.kind == "text":
        words = [" ".join(part.words) for part in parts if isinstance(part, Phrase)]
        words += [part.letters for part in parts if isinstance(part, Fragment)]
        found = [" ".join(words)]
    elif profile.kind == "category" or profile.typical is None:
        every = any(isinstance(part, Labels | ByLevel) for part in parts)
        found = [*_levels(parts), *profile.grid[1 : None if every else 2]]
    elif profile.kind == "time":
        found = [v for s in _of_time(profile, parts) for v in s.values[:: 1 + len(s.values) // 8]]
    else:
        grid = _numbers(profile, parts)
        inner = profile.grid[1:-1] if len(profile.grid) > 8 else grid
        low, high = float(inner[0]), float(inner[-1])
        found = [low, high]
        for knot in _knots(parts):
            if isinstance(knot, Comparison) and "=" in knot.relation:
                found.append(knot.at)
            found += [grid[0]] * (knot.at <= low) + [grid[-1]] * (knot.at >= high)
    return list(dict.fromkeys([profile.typical, *found, *_gap(parts)]))


def describe(profile: Profile, value: Any) -> str:
    """One value of a column, for people."""
    if value is None:
        return "(missing)"
    if isinstance(value, str):
        return {UNSEEN: "(a rare level)", "": "(empty)"}.get(value, value)
    if profile.kind == "time":
        return str(np.datetime64(int(value), "s").astype("datetime64[m]")).replace("T", " ")
    spread = float(profile.grid[-1]) - float(profile.grid[0]) or abs(value) or 1.0
    return number(value, min(17, 4 + int(np.log10(max(1.0, abs(value) / spread)))))


def extremes(known: Marginal | None, parts: Sequence[Part]) -> tuple[float, float]:
    """The least and the greatest training value or, if they were not kept, the terms' limits."""
    if known and known.points:
        return known.points[0], known.points[-1]
    variables = [part for part in parts if isinstance(part, Variable)]
    low = min((variable.low for variable in variables), default=-np.inf)
    return low, max((variable.high for variable in variables), default=np.inf)


def parts_of(term: Expression, column: str) -> Iterator[Part]:
    """`term` and every expression or axis inside it that reads `column` alone, or by level."""
    if column not in term.columns:
        return
    if term.columns == (column,) or (isinstance(term, ByLevel) and column in term.categories):
        yield term
    for value in vars(term).values():
        for inner in value if isinstance(value, tuple) else (value,):
            if isinstance(inner, Expression):
                yield from parts_of(inner, column)
            elif isinstance(inner, Knots | Labels) and inner.column == column:
                yield inner


def _gap(parts: Sequence[Part]) -> list[None]:
    return [None] if any(isinstance(part, Missing) for part in parts) else []


def _as_bars(profile: Profile, values: Sequence[Any]) -> Grid:
    return Grid(profile.column, values, labels=[describe(profile, value) for value in values])


def _levels(parts: Sequence[Part]) -> list[str]:
    rare = [UNSEEN] if any(isinstance(part, Rare) for part in parts) else []
    return [*rare, *(part.label for part in parts if isinstance(part, Level))]


def _valued_levels(parts: Sequence[Part], column: str) -> Iterator[str | None]:
    """The levels that have a value in a table."""
    for part in parts:
        if isinstance(part, Labels):
            yield from part.labels
        elif isinstance(part, ByLevel) and part.categories == (column,):
            yield from (cell[0] for cell in part.cells)


def _knots(parts: Sequence[Part]) -> list[Comparison | Hinge]:
    return [part for part in parts if isinstance(part, Comparison | Hinge)]


def _numbers(
    profile: Profile,
    parts: Sequence[Part],
    far: Sequence[float] = (),
    within: tuple[float, float] = (-np.inf, np.inf),
) -> list[float]:
    """The middle 98% of the column, widened to `far` and to any step or bend that lies beyond."""
    quantiles = np.array(profile.grid, float)
    low, high = quantiles[0], quantiles[-1]
    knots, variables = _knots(parts), [part for part in parts if isinstance(part, Variable)]
    if low == high and variables:
        # Limits reach equally far beyond both ends of the training range, of which this is one.
        below, above = low - variables[0].low, variables[0].high - high
        low, high = low - max(below - above, 0), high + max(above - below, 0)
        if low == high:
            low, high = variables[0].low, variables[0].high
    for knot in knots:
        low = min(low, knot.base.low) if knot.at < quantiles[0] else low
        high = max(high, knot.base.high) if knot.at >= quantiles[-1] else high
    low, high = np.clip([min([low, *far]), max([high, *far])], *within)
    bends = [at for part in parts if isinstance(part, Knots) for at in part.at]
    marks = np.clip([low, high, *quantiles, *bends, *(knot.at for knot in knots)], low, high)
    if len(np.unique(marks)) <= 2:
        return np.unique(marks).tolist()  # type: ignore[no-any-return]
    spaced = np.geomspace if skewed([low, *quantiles, high]) else np.linspace
    between: Floats = spaced(low, high, _POINTS)
    steps = np.array([knot.at for knot in knots if isinstance(knot, Comparison)])
    if (quantiles == np.rint(quantiles)).all():  # A count has no values between its integers.
        between = np.rint([*between, *(steps - 1), *(steps + 1)])
    else:
        nudge = 1e-4 * (high - low)
        between = np.array([*between, *(steps - nudge), *(steps + nudge)])
    return np.unique(np.clip([*marks, *between], low, high)).tolist()  # type: ignore[no-any-return]


def skewed(values: Sequence[float]) -> bool:
    return values[0] > 0 and values[-1] > max(200 * values[0], 10 * float(np.median(values)))


def _of_time(profile: Profile, parts: Sequence[Part]) -> list[Grid]:
    used = {part.part for part in parts if isinstance(part, TimePart | Knots)}
    name, typical = profile.column, float(profile.typical or 0)
    gap, found = _gap(parts), []
    if used & {"days", "year", "month", "day", "yearday"} or not used:
        # Whole weeks or days keep the shorter cycles where they are, so that they do not alias.
        first, last = float(profile.grid[0]), float(profile.grid[-1])
        unit = 7 * SECONDS_A_DAY if "weekday" in used else SECONDS_A_DAY
        unit = unit if last - first > 4 * unit else 1.0
        offsets = np.unique(np.rint((np.linspace(first, last, 2 * _POINTS) - typical) / unit))
        moments = (typical + unit * offsets).tolist()
        found.append(Grid(name, [*moments, *gap], moments, scale="time"))
    for part, seconds, count in (("hour", 3600, 24), ("minute", 60, 60)):
        if part in used:
            start = typical - typical % (seconds * count) + typical % seconds
            moments = [start + seconds * step for step in range(count)]
            found.append(Grid(f"{name}, by {part}", [*moments, *gap], range(count)))
    if "weekday" in used:
        today = (dt.date(1970, 1, 1).weekday() + typical // SECONDS_A_DAY) % 7
        days = [typical + SECONDS_A_DAY * (day - today) for day in range(7)]
        found.append(Grid(f"{name}, by weekday", days, labels=_WEEKDAYS))
    return found
