"""Which curves and surfaces a smooth fit has, and which of them belong to the background."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

from streamsel.data.schema import ColumnSpec
from streamsel.features.expressions.expression import Expression, inside
from streamsel.features.expressions.shapes import Shape
from streamsel.features.expressions.variables import TimePart
from streamsel.model.recipe import Recipe
from streamsel.model.smoothing.bases import Coordinate

#: The coordinates of a curve's axis, or of a surface's two.
Span = tuple[Coordinate, ...]
#: The spans of the named shapes, and those of the background.
Plan = tuple[list[Span], list[Span]]

#: How the background reads a time.
_CALENDAR = ("days", "month", "weekday", "hour")


def apart_from(spans: Iterable[Span], taken: Sequence[frozenset[str]]) -> list[Span]:
    """Less those that read just one of these sets of columns."""
    return [span for span in spans if {coordinate.column for coordinate in span} not in taken]


def plan_for(model: Recipe, others: Sequence[ColumnSpec]) -> Plan:
    """A curve for whatever the terms read, and a surface for each two things that one term reads.

    The background has a curve for each of the `others`.
    """
    read = [sorted(_coordinates(term.expression, model)) for term in model.terms]
    curves = dict.fromkeys((coordinate,) for coordinates in read for coordinate in coordinates)
    surfaces = dict.fromkeys(pair for coordinates in read for pair in combinations(coordinates, 2))
    used = set(model.columns)
    rest = (way for spec in others if spec.name not in used for way in _ways(spec, _CALENDAR))
    return [*curves, *surfaces], [(coordinate,) for coordinate in rest]


def plan_of(model: Recipe) -> Plan:
    """The curves and surfaces that a smooth model has."""
    spans: dict[bool, dict[Span, None]] = {False: {}, True: {}}
    for term in model.terms:
        if isinstance(shape := term.expression, Shape):
            # A pair's shape also has curves, which only take out what its columns do singly.
            own = [g for g in shape.grids if term.is_background or g.columns == shape.columns]
            spans[term.is_background] |= {tuple(map(Coordinate.of, g.axes)): None for g in own}
    return list(spans[False]), list(spans[True])


def _coordinates(expression: Expression, model: Recipe) -> Iterator[Coordinate]:
    for spec in model.schema.only(expression.columns).columns:
        times = inside(expression, TimePart) if spec.kind == "time" else ()
        parts = sorted({time.part for time in times if time.column == spec.name})
        yield from _ways(spec, parts or ["days"])


def _ways(spec: ColumnSpec, parts: Iterable[str]) -> list[Coordinate]:
    if spec.kind == "time":
        return [Coordinate(spec.name, part) for part in parts]
    return [] if spec.kind == "text" else [Coordinate(spec.name, spec.kind)]
