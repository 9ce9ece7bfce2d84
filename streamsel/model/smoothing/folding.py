"""A fitted design, folded into terms: all that reads the same column or pair becomes one shape."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from streamsel.data.frame import Floats
from streamsel.features.expressions.shapes import Background, Outline, Shape
from streamsel.inference.penalised import Estimate, Part
from streamsel.model.smoothing.blocks import Formula, Lattice
from streamsel.model.terms import Coefficient, Term, coefficient, unique_names

#: A shape, or a direction of one among the classes, is left out if its standard deviation is
#: below this share of the whole model's.
_NEGLIGIBLE = 0.01


def folded(
    estimate: Estimate, n_named: int, selected: Sequence[Term]
) -> tuple[tuple[Term, ...], Coefficient]:
    """The terms, most important first and the background last, and the intercept.

    The blocks after the first `n_named` make up the background.
    """
    named, rest = estimate.design.parts[:n_named], estimate.design.parts[n_named:]
    shapes = {part.block.columns for part in named if isinstance(part.block, Lattice)}
    groups: dict[Any, list[Part]] = {}
    for part in sorted(named, key=lambda part: isinstance(part.block, Formula)):
        columns = part.block.columns
        groups.setdefault(columns if columns in shapes else part.block, []).append(part)
    folds = [_Fold(parts, estimate) for parts in groups.values()]
    terms = [term for fold in folds for term in fold.terms(selected)]
    terms.sort(key=lambda term: -(term.importance or 0.0))
    if rest := [part for part in rest if len(part.chosen)]:
        folds.append(_Fold(rest, estimate))
        terms += folds[-1].terms(None)
    names = unique_names([term.name for term in terms])
    intercept = estimate.intercept + sum(fold.constant for fold in folds)
    if len(intercept) > 1:
        intercept -= intercept.mean()
    return tuple(replace(t, name=n) for t, n in zip(terms, names, strict=True)), coefficient(
        intercept
    )


class _Fold:
    """Some parts of the design, and the C × n `values` that they add to the predictor."""

    def __init__(self, parts: Sequence[Part], estimate: Estimate) -> None:
        self._parts, self._estimate = parts, estimate
        self._places = np.concatenate([part.places for part in parts])
        values = estimate.design.predictor(estimate.coefficients[:, self._places], self._places)
        #: What the terms leave for the intercept.
        self.constant = values.mean(axis=1)
        self._values = values - self.constant[:, None]

    def terms(self, selected: Sequence[Term] | None) -> Iterator[Term]:
        """The background, if no terms were `selected` for it."""
        first = self._parts[0].block
        if isinstance(first, Formula):
            yield self._as_it_is(first)
            return
        entry = None if selected is None else _entry(first.columns, selected)
        for rank, (direction, spread) in enumerate(self._directions()):
            # A selected column keeps a term, however flat. Nothing else does.
            needed = entry is not None and not rank and set(entry.columns) == first.columns
            if needed or spread > _NEGLIGIBLE * self._estimate.spread:
                shape = self._shape(direction, Background if entry is None else Shape)
                term = entry or Term(shape, shape.name, 1.0, math.nan, math.nan, None)
                yield replace(
                    term,
                    expression=shape,
                    name=shape.name,
                    coef=coefficient(direction),
                    std_error=None,
                    interval=None,
                    importance=spread,
                )

    def _as_it_is(self, block: Formula) -> Term:
        slopes = self._estimate.coefficients[:, self._places].sum(axis=1) / block.scale
        self.constant = -slopes * block.centre
        spread = float(np.linalg.norm(slopes)) * block.scale
        return replace(
            block.term, coef=coefficient(slopes), std_error=None, interval=None, importance=spread
        )

    def _directions(self) -> list[tuple[Floats, float]]:
        """The principal directions among the classes, each with the spread of the values on it."""
        if len(self._values) == 1:
            return [(np.ones(1), float(self._values.std()))]
        variances, vectors = np.linalg.eigh(np.cov(self._values, bias=True))
        vectors *= np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(vectors))])
        return [(v, math.sqrt(max(s, 0))) for s, v in zip(variances, vectors.T, strict=True)][:0:-1]

    def _shape(self, direction: Floats, kind: type[Shape]) -> Shape:
        coefficients = direction @ self._estimate.coefficients
        grids, parts, weights, centre = [], [], [], float(direction @ self.constant)
        for block, chosen, places in self._parts:
            if not isinstance(block, Formula):
                grids += block.grids(chosen, coefficients[places])
            elif len(chosen):
                parts.append(block.term.expression)
                weights.append(float(coefficients[places[0]]) / block.scale)
                centre += weights[-1] * block.centre
        outline = Outline() if kind is Background else self._outline(direction @ self._values)
        return kind(tuple(grids), tuple(parts), tuple(weights), centre, outline)

    def _outline(self, values: Floats) -> Outline:
        shares = self._parts[0].block.shares()
        rows = shares.sum(axis=0)
        averages = sparse.csr_array(shares / np.maximum(rows, 1e-300))
        errors = np.empty(0)
        if len(self._parts[0].block.bases) == 1:
            errors = self._estimate.errors(averages, self._places)
        return Outline(*(tuple(v.tolist()) for v in (rows, values @ averages, errors)))


def _entry(columns: frozenset[str], selected: Sequence[Term]) -> Term:
    """The first term of just these columns, or failing that the first that has them."""
    having = [
        term for term in selected if not term.is_background and columns.issubset(term.columns)
    ]
    return min(having, key=lambda term: len(term.columns) > len(columns))
