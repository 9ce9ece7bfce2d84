"""A smooth fit: from a plan, through its blocks, to one term for each column and pair."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np

from streamsel.data.frame import Frame
from streamsel.data.schema import ColumnSpec, Schema
from streamsel.features.expressions.expression import Expression, inside
from streamsel.features.expressions.pooled import ByLevel, Pooled
from streamsel.features.expressions.shapes import Shape
from streamsel.features.expressions.variables import TIME_PARTS, TimePart, Variable
from streamsel.inference.penalised.fit import PenalisedFit, penalised_fit
from streamsel.inference.sample import Sample
from streamsel.model.final import relearnt, settled
from streamsel.model.pooled import learn_all
from streamsel.model.recipe import R, Recipe
from streamsel.model.smoothing.bases import Basis, Coordinate, basis_of, levels_of
from streamsel.model.smoothing.blocks import Formula, Lattice, Principal
from streamsel.model.smoothing.folding import folded
from streamsel.model.smoothing_options import Smoothing
from streamsel.model.terms import Term

#: The most knots on an axis, by the number of axes. A shape's curve also has no more than twice
#: the cube root of the rows. Finer ones gain little, and lengthen the file and the SQL.
_KNOTS, _BACKGROUND_KNOTS = {1: 100, 2: 24}, {1: 12, 2: 8}
_LEVELS, _BACKGROUND_LEVELS = {1: 300, 2: 40}, {1: 300, 2: 8}
#: The background tries a surface for each pair of this many columns, found by a fit this rough.
_PAIRED, _SCOUTING = 24, ((400, 4),)
#: More background columns than this, or than rows, get straight lines with one variance.
_MANY_COLUMNS = 300
#: A curve or a surface replaces a table by levels if its own levels hold this share of the rows.
_COVERED = 0.9
#: The coordinates of a curve's axis, or of a surface's two.
Span = tuple[Coordinate, ...]
#: The spans of the named shapes, and those of the background.
Plan = tuple[list[Span], list[Span]]

#: How the background reads a time.
_CALENDAR = ("days", "month", "weekday", "hour")


def smoothed(
    model: R,
    frame: Frame,
    sample: Sample,
    smoothing: Smoothing,
    others: Sequence[ColumnSpec] = (),
) -> R:
    """The model's selected terms, fitted together with curves and surfaces.

    A smooth model keeps its shapes and directions. The background of a plain one may use the
    `others`. `frame` holds all columns on the rows of `sample`, and `model.schema` describes them.
    """
    spans, background = _plan_of(model) if model.smoothing else _plan_for(model, others)
    seeks_pairs = smoothing.background and not model.smoothing
    if model.smoothing:
        monotone = {**model.smoothing.monotone, **smoothing.monotone}
        smoothing = replace(model.smoothing, monotone=monotone)
    smoothing.check_order(model.schema)
    model = replace(model, plain=model.selected, smoothing=smoothing)
    signs = _signs(smoothing.monotone, sample)
    # No bound on a term's coefficient makes it monotone, so curves and surfaces stand in for it.
    free = [term for term in model.selected if signs.keys().isdisjoint(term.columns)]
    formulas = _formulas(free, spans, frame, sample)
    # A cross-fitted column would reveal each row's target beside a fit of its own levels.
    pooled = [f.columns for f in formulas if isinstance(f.term.expression, Pooled)]
    straight = {f.term.columns[0] for f in formulas if isinstance(f.term.expression, Variable)}
    lattices = _Lattices(frame, signs, model.schema, straight)
    named: list[Formula | Lattice]
    named = [*formulas, *lattices.of(_apart_from(spans, pooled), background=False)]
    rest = lattices.background(background)
    if seeks_pairs:
        leading = sorted(_leading([*named, *rest], sample))
        pairs = (pair for pair in combinations(leading, 2) if pair not in spans)
        rest += lattices.of(_apart_from(pairs, pooled), background=True)
    width, selection_bias = len(background), None
    if any(isinstance(block, Principal) for block in rest) and width > len(sample):
        selection_bias = 2 * math.log(width) * sum(term.discovery is not None for term in free)
    fit = penalised_fit(named, rest, sample, selection_bias)
    shapes, intercept = folded(fit, len(named), (*model.selected, *model.terms))
    model = replace(model, terms=shapes, intercept=intercept)
    model = settled(model, frame, sample, fit.point.eta.T)
    selected = [name for term in model.selected for name in term.columns]
    needed = [*model.columns, *selected, *model.role_columns]
    return replace(model, schema=model.schema.only(needed))


def _signs(monotone: Mapping[str, int], sample: Sample) -> dict[str, int]:
    """The directions of the linear score, which a falling link reverses."""
    if not monotone:
        return {}
    start = float(sample.likelihood().start[0])
    nudge = 1e-6 * (abs(start) or 1.0)
    low, high = sample.family.mean(np.array([[start - nudge], [start + nudge]]))[:, 0]
    return {name: sign if high >= low else -sign for name, sign in monotone.items()}


def _formulas(
    terms: Sequence[Term], spans: list[Span], frame: Frame, sample: Sample
) -> list[Formula]:
    """A block for each term that no span replaces. A pooled one is cross-fitted."""
    own = [term for term in terms if not _fits(term, spans, frame)]
    # Beside a pooled term, the replaced ones still take their part of the target.
    fitted = terms if any(isinstance(term.expression, Pooled) for term in own) else own
    learnt = zip(fitted, learn_all([t.expression for t in fitted], frame, sample), strict=True)
    kept = set(map(id, own))
    return [Formula(relearnt(term, new), new.column) for term, new in learnt if id(term) in kept]


def _fits(term: Term, spans: list[Span], frame: Frame) -> bool:
    """Whether it is a table by levels for which one of the spans has room."""
    table, columns = term.expression, set(term.columns)
    spanned = [{coordinate.column for coordinate in span} for span in spans]
    if not isinstance(table, ByLevel) or columns not in spanned:
        return False
    for name in table.categories:
        if (Coordinate(name, "number"),) in spans:  # A code's levels are not along its curve.
            return False
        levels = levels_of(frame, name)
        if sum(levels.rows[: _LEVELS[len(columns)]]) + levels.missing < _COVERED * frame.n_rows:
            return False
    return True


def _leading(blocks: Sequence[Formula | Lattice | Principal], sample: Sample) -> list[Coordinate]:
    """What the largest curves read. Where there are many, a rough fit of them finds out."""
    curves = [b for b in blocks if isinstance(b, Lattice) and len(b.bases) == 1]
    if len(curves) > _PAIRED:
        fit = PenalisedFit(curves, sample).run(_SCOUTING)
        sizes = [fit.spread_of(part) for part in fit.design.parts]
        curves = [curves[at] for at in np.argsort(sizes, kind="stable")[-_PAIRED:]]
    return [Coordinate.of(curve.bases[0].axis) for curve in curves]


class _Lattices:
    """The blocks of a plan's spans. Spans that read a column alike share its basis.

    Each curve has a straight line, but for the columns that are `straight` by a term of their own.
    """

    def __init__(
        self, frame: Frame, signs: Mapping[str, int], schema: Schema, straight: set[str]
    ) -> None:
        self._signs, self._n_rows, self._straight = signs, frame.n_rows, straight
        ranks = {spec.name: spec.ranks for spec in schema.only(signs).columns}
        self._basis = cache(lambda r, most: basis_of(frame, r, most, ranks.get(r.column, ())))

    def of(self, spans: Sequence[Span], *, background: bool) -> Iterator[Lattice]:
        knots, levels = _BACKGROUND_KNOTS, _BACKGROUND_LEVELS
        if not background:
            knots = _KNOTS | {1: min(math.ceil(2 * self._n_rows ** (1 / 3)), _KNOTS[1])}
            levels = _LEVELS
        for span in dict.fromkeys(map(self._orderly, spans)):
            if bases := self._bases(span, knots[len(span)], levels[len(span)]):
                signs = [self._signs.get(coordinate.column, 0) for coordinate in span]
                if len(span) == 1 and span[0].column not in self._straight:
                    bases = [bases[0].with_line()]
                yield Lattice.of(bases, signs, background=background)

    def background(self, spans: Sequence[Span]) -> list[Lattice | Principal]:
        free = dict.fromkeys(s for s in spans if len(s) == 1 and s[0].column not in self._signs)
        if len(free) <= min(_MANY_COLUMNS, self._n_rows):
            return list(self.of(spans, background=True))
        lines = [basis for span in free for basis in self._bases(span, 2, _LEVELS[2])]
        others = self.of([span for span in spans if span not in free], background=True)
        return [*others, Principal(lines, self._n_rows)] if lines else list(others)

    def _orderly(self, span: Span) -> Span:
        """A monotone time is read as its days, since its calendar parts go round."""
        signed = {r for r in span if r.column in self._signs and r.way in TIME_PARTS}
        return tuple(dict.fromkeys(r._replace(way="days") if r in signed else r for r in span))

    def _bases(self, span: Span, knots: int, levels: int) -> list[Basis]:
        """None at all if an axis is constant."""
        bases = [self._basis(r, levels if r.way == "category" else knots) for r in span]
        return [basis for basis in bases if basis is not None and all(bases)]


def _apart_from(spans: Iterable[Span], taken: Sequence[frozenset[str]]) -> list[Span]:
    """Less those that read just one of these sets of columns."""
    return [span for span in spans if {coordinate.column for coordinate in span} not in taken]


def _plan_for(model: Recipe, others: Sequence[ColumnSpec]) -> Plan:
    """A curve for whatever the terms read, and a surface for each two things that one term reads.

    The background has a curve for each of the `others`.
    """
    read = [sorted(_coordinates(term.expression, model)) for term in model.terms]
    curves = dict.fromkeys((coordinate,) for coordinates in read for coordinate in coordinates)
    surfaces = dict.fromkeys(pair for coordinates in read for pair in combinations(coordinates, 2))
    used = set(model.columns)
    rest = (way for spec in others if spec.name not in used for way in _ways(spec, _CALENDAR))
    return [*curves, *surfaces], [(coordinate,) for coordinate in rest]


def _plan_of(model: Recipe) -> Plan:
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
