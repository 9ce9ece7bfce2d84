"""A smooth fit: from a plan, through its blocks, to one term for each column and pair."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from streamsel.data.frame import Frame
from streamsel.data.schema import ColumnSpec
from streamsel.inference.penalised import penalised_fit
from streamsel.inference.sample import Sample
from streamsel.model.final import settled
from streamsel.model.profiles import profile
from streamsel.model.recipe import Recipe
from streamsel.model.smoothing import blocks
from streamsel.model.smoothing.bases import Basis, Reading, basis_of
from streamsel.model.smoothing.folding import folded
from streamsel.model.smoothing.plan import Plan, Span, plan_for
from streamsel.model.smoothing_options import Smoothing

K = dict(ck=2.0, sk=16, bk=12, bsk=8, wk=5, many=300)
_MOST_LEVELS, _MOST_KNOTS = 200, 100


def smoothed(
    model: Recipe,
    frame: Frame,
    sample: Sample,
    smoothing: Smoothing,
    others: Sequence[ColumnSpec] = (),
) -> Recipe:
    """A plain model as a smooth one. `others` are the further columns that its background may use.

    `frame` holds all of those columns on the rows of `sample`, and `model.schema` describes them.
    """
    plan = plan_for(model, others if smoothing.background else None)
    return shaped(
        replace(model, plain=model.terms, smoothing=smoothing), frame, sample, smoothing, plan
    )


def shaped(model: Recipe, frame: Frame, sample: Sample, smoothing: Smoothing, plan: Plan) -> Recipe:
    """The model's selected terms and the plan's curves and surfaces, fitted together."""
    signs = _signs(smoothing.monotone, sample)
    # No bound on a term's coefficient makes it monotone, so curves and surfaces stand in for it.
    free = [term for term in model.selected if signs.keys().isdisjoint(term.columns)]
    lattices = _Lattices(frame, signs)
    named = [*(blocks.Formula(term, frame) for term in free), *lattices.named(plan.named)]
    rest = list(lattices.background(plan.background))
    estimate = penalised_fit([*named, *rest], sample)
    terms, intercept = folded(estimate, len(named), (*model.selected, *model.terms))
    model = replace(model, terms=terms, intercept=intercept, smoothing=smoothing)
    selected = [name for term in model.selected for name in term.columns]
    return replace(
        settled(model, frame, sample),
        schema=model.schema.only([*model.columns, *selected, *model.role_columns]),
        profiles=tuple(profile(frame, spec) for spec in model.schema.only(model.columns).columns),
    )


def _signs(monotone: Mapping[str, int], sample: Sample) -> dict[str, int]:
    """The directions of the linear score, which a falling link reverses."""
    if not monotone:
        return {}
    start = float(sample.likelihood().start[0])
    nudge = 1e-6 * (abs(start) or 1.0)
    low, high = sample.family.mean(np.array([[start - nudge], [start + nudge]]))[:, 0]
    return {name: sign if high >= low else -sign for name, sign in monotone.items()}


class _Lattices:
    """The blocks of a plan's spans. Spans that read a column alike share its basis."""

    def __init__(self, frame: Frame, signs: Mapping[str, int]) -> None:
        self._signs, self._n_rows = signs, frame.n_rows
        self._basis = cache(lambda reading, most: basis_of(frame, reading, most))

    def named(self, spans: Sequence[Span]) -> Iterator[blocks.Lattice]:
        knots = min(math.ceil(K["ck"] * self._n_rows ** (1 / 3)), _MOST_KNOTS)
        for span in spans:
            if bases := self._bases(span, knots if len(span) == 1 else K["sk"]):
                yield blocks.lattice(bases, self._directions(span), background=False)

    def background(self, spans: Sequence[Span]) -> Iterator[blocks.Lattice | blocks.Principal]:
        free = [span for span in spans if len(span) == 1 and not any(self._directions(span))]
        if len(free) > min(K["many"], self._n_rows):
            curves = [bases[0] for span in free if (bases := self._bases(span, K["wk"]))]
            yield from [blocks.Principal(curves, self._n_rows)] if curves else []
            spans = [span for span in spans if len(span) > 1 or any(self._directions(span))]
        for span in spans:
            if bases := self._bases(span, K["bk"] if len(span) == 1 else K["bsk"]):
                yield blocks.lattice(bases, self._directions(span), background=True)

    def _directions(self, span: Span) -> list[int]:
        return [self._signs.get(reading.column, 0) for reading in span]

    def _bases(self, span: Span, knots: int) -> list[Basis]:
        """None at all if an axis is constant, or if the span is a monotone time's calendar part."""
        bases = []
        for reading in span:
            if reading.column in self._signs and reading.way not in ("number", "days"):
                if len(span) > 1:
                    return []
                reading = Reading(reading.column, "days")
            alone = reading.way == "category" and len(span) == 1
            if (basis := self._basis(reading, _MOST_LEVELS if alone else knots)) is None:
                return []
            bases.append(basis)
        return bases
