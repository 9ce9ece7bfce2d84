"""Which curves and surfaces a smooth fit has, and which of them belong to the background."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from itertools import combinations
from typing import Any

from streamsel.data.schema import ColumnSpec
from streamsel.features.expressions.grids import Grid, Labels
from streamsel.features.expressions.shapes import Shape
from streamsel.features.expressions.variables import TimePart
from streamsel.model.recipe import Recipe
from streamsel.model.smoothing.bases import Reading

#: The readings of a curve's axis, or of a surface's two.
Span = tuple[Reading, ...]

K = dict(paired=16, bgp=0)
_CALENDAR = ("days", "month", "weekday", "hour")


@dataclass(frozen=True)
class Plan:
    named: tuple[Span, ...]
    background: tuple[Span, ...] = ()


def plan_for(model: Recipe, others: Sequence[ColumnSpec] | None) -> Plan:
    """A curve for whatever the terms read, and a surface for each two things that one term reads.

    Unless `others` is None, the background has a curve for each of those, and a surface for each
    further pair of the columns that entered first.
    """
    read = [sorted(_readings(term.expression, model)) for term in model.terms]
    singles = list(dict.fromkeys(reading for readings in read for reading in readings))
    pairs = dict.fromkeys(pair for readings in read for pair in combinations(readings, 2))
    named = (*((reading,) for reading in singles), *pairs)
    if others is None:
        return Plan(named)
    used = set(model.columns)
    curves = [(r,) for spec in others if spec.name not in used for r in _ways(spec, _CALENDAR)]
    leading = sorted(
        [
            *singles,
            *(r for (r,) in curves if K.get("bgp") and len(curves) + len(singles) <= K["bgp"]),
        ][: K["paired"]]
    )
    return Plan(named, (*curves, *(p for p in combinations(leading, 2) if p not in pairs)))


def plan_of(model: Recipe) -> Plan:
    """The curves and surfaces that a smooth model has."""
    spans: dict[bool, dict[Span, None]] = {False: {}, True: {}}
    for term in model.terms:
        if isinstance(term.expression, Shape):
            spans[term.is_background] |= dict.fromkeys(map(_span, term.expression.grids))
    return Plan(tuple(spans[False]), tuple(spans[True]))


def _span(grid: Grid) -> Span:
    return tuple(
        Reading(axis.column, "category" if isinstance(axis, Labels) else axis.part or "number")
        for axis in grid.axes
    )


def _readings(expression: Any, model: Recipe) -> Iterator[Reading]:
    for spec in model.schema.only(expression.columns).columns:
        parts = sorted({v.part for v in _time_parts(expression) if v.column == spec.name})
        yield from _ways(spec, parts or ["days"])


def _ways(spec: ColumnSpec, parts: Iterable[str]) -> list[Reading]:
    if spec.kind == "time":
        return [Reading(spec.name, part) for part in parts]
    return [] if spec.kind == "text" else [Reading(spec.name, spec.kind)]


def _time_parts(value: Any) -> Iterator[TimePart]:
    if isinstance(value, TimePart):
        yield value
    elif isinstance(value, tuple):
        for item in filter(is_dataclass, value):
            yield from _time_parts(item)
    elif is_dataclass(value):
        for field in fields(value):
            yield from _time_parts(getattr(value, field.name))
