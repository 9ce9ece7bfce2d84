"""A fitted design, folded into terms: all that reads the same column or pair becomes one shape."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.features.expressions.shapes import Background, Grid, Outline, Shape
from streamsel.inference.penalised.design import Part
from streamsel.inference.penalised.fit import PenalisedFit
from streamsel.kernels.block import Indices
from streamsel.model.smoothing.blocks import Formula, Lattice
from streamsel.model.terms import Coefficient, Term, coefficient

#: A shape, or a direction of one among the classes, is left out if its standard deviation is
#: below this share of the noise in one row, and of the whole model's.
_NEGLIGIBLE = 0.005
#: The background leaves out its faintest parts, up to this share of the same all together, and
#: all but this many surfaces. They would lengthen the SQL, and call for more columns.
_FAINT, _BACKGROUND_SURFACES = 0.02, 60
#: A pair's term gives up what its columns explain singly, judged on this many rows, with a ridge
#: on each wave of this share of them, times its order.
_JUDGED_ROWS, _RIDGE = 3000, 0.001


def folded(
    fit: PenalisedFit, n_named: int, entered: Sequence[Term]
) -> tuple[tuple[Term, ...], Coefficient]:
    """The terms, most important first and the background last, and the intercept.

    The blocks after the first `n_named` make up the background. `entered` has the entry records.
    """
    folds = [_Fold(parts, fit) for parts in _grouped(fit.design.parts[:n_named], fit.design.n_rows)]
    terms = [term for fold in folds for term in fold.named(entered)]
    terms.sort(key=lambda term: -(term.importance or 0.0))
    rest, faint = _strongest([part for part in fit.design.parts[n_named:] if len(part.chosen)], fit)
    folds += [_Fold(parts, fit) for parts in (faint, rest) if parts]
    if rest:
        terms += folds[-1].background()
    intercept = fit.intercept + sum(fold.constant for fold in folds)
    if len(intercept) > 1:
        intercept -= intercept.mean()
    return tuple(terms), coefficient(intercept)


def _strongest(parts: Sequence[Part], fit: PenalisedFit) -> tuple[list[Part], list[Part]]:
    """The parts that the background keeps, and the faint ones that it leaves out."""
    spreads = np.array([fit.spread_of(part) for part in parts])
    order = np.argsort(spreads, kind="stable")
    surfaces = np.array([len(getattr(parts[at].block, "bases", ())) == 2 for at in order], bool)
    faint = np.empty(len(parts), bool)
    faint[order] = np.hypot.accumulate(spreads[order]) < _FAINT * fit.resolution
    faint[order[surfaces][:-_BACKGROUND_SURFACES]] = True
    return list(compress(parts, ~faint)), list(compress(parts, faint))


def _grouped(parts: Sequence[Part], n_rows: int) -> list[list[Part]]:
    """By their columns, with a lattice first. A term that has no lattice stays by itself."""
    groups: dict[Any, list[Part]] = {}
    for part in parts:
        if isinstance(part.block, Lattice):
            groups.setdefault(part.block.columns, []).append(part)
    curves = [p.block for p in parts if isinstance(p.block, Lattice) and len(p.block.bases) == 1]
    for part in parts:
        if isinstance(block := part.block, Formula):
            groups.setdefault(block.columns if block.columns in groups else block, []).append(part)
        if len(block.columns) != 2 or block.columns not in groups or not len(part.chosen):
            continue
        # What a pair's columns do singly moves to their own shapes, or those could lie flat.
        own = [curve for curve in curves if curve.columns < block.columns]
        singly = _explained(part, own, n_rows) if isinstance(block, Formula) else _constant(part)
        for curve, places in singly:
            if curve.columns in groups:
                chosen = np.arange(len(places))
                groups[curve.columns].append(Part(curve, chosen, places))
                groups[block.columns].append(Part(curve.negated(), chosen, places))
    return list(groups.values())


def _constant(surface: Part) -> Iterator[tuple[Lattice, Indices]]:
    """The curve in a surface along each monotone axis, and the places of its features."""
    lattice = surface.block
    factors = lattice.factors(surface.chosen)
    for sign, (basis, picks), (_, other) in zip(lattice.signs, factors, factors[::-1], strict=True):
        if sign and (alone := other == 0).any():
            curve = replace(basis, matrix=basis.matrix[picks[alone]])
            yield Lattice([curve], [sign], {}), surface.places[alone]


def _explained(
    term: Part, curves: Sequence[Lattice], n_rows: int
) -> Iterator[tuple[Lattice, Indices]]:
    """The curves whose sum comes nearest to a selected term, each as one feature in its place."""
    if not curves:
        return
    rows, bases = slice(None, None, 1 + n_rows // _JUDGED_ROWS), [c.bases[0] for c in curves]
    waves = np.vstack([basis.features(rows) for basis in bases], dtype=np.float64)
    orders = np.concatenate([np.maximum(basis.orders, 1) for basis in bases])
    gram = waves @ waves.T + np.diag(_RIDGE * waves.shape[1] * orders)
    slopes = np.linalg.solve(gram, waves @ term.block.features(term.chosen, rows)[0])
    edges = np.cumsum([len(basis.matrix) for basis in bases])[:-1]
    for basis, own in zip(bases, np.split(slopes, edges), strict=True):
        yield Lattice([replace(basis, matrix=own[None] @ basis.matrix)], [0], {}), term.places


class _Fold:
    """Some parts of the design, and the C × n values that they add to the predictor."""

    def __init__(self, parts: Sequence[Part], fit: PenalisedFit) -> None:
        self._parts, self._fit = parts, fit
        self._places = np.concatenate([part.places for part in parts])
        self._slopes = fit.coefficients[:, self._places]
        values = np.zeros(fit.point.eta.shape)
        for block, chosen, places in parts:
            if len(chosen):
                block.add_to(values, chosen, fit.coefficients[:, places])
        #: What the terms leave for the intercept.
        self.constant = values.mean(axis=1)
        self._values = values - self.constant[:, None]

    def named(self, entered: Sequence[Term]) -> Iterator[Term]:
        first = self._parts[0].block
        if isinstance(first, Formula):
            slopes = self._slopes.sum(axis=1) / first.scale
            self.constant = -slopes * first.centre
            yield _estimated(first.term, slopes, float(np.linalg.norm(self._slopes)))
            return
        having = [t for t in entered if not t.is_background and first.columns.issubset(t.columns)]
        entry = min(having, key=lambda term: len(term.columns) > len(first.columns))
        # What was selected keeps its term, however flat. So does a curve that surfaces rest on.
        needed = len(entry.columns) == len(first.columns) or first.signs in ([1], [-1])
        for direction, spread in self._directions(int(needed)):
            shape = self._shape(direction, Shape, self._outline(direction))
            yield _estimated(replace(entry, expression=shape, name=shape.name), direction, spread)

    def background(self) -> Iterator[Term]:
        for direction, spread in self._directions(0):
            shape = self._shape(direction, Background, Outline())
            untested = Term(shape, shape.name, 1, math.nan, math.nan, None)
            yield _estimated(untested, direction, spread)

    def _directions(self, fewest: int) -> list[tuple[Floats, float]]:
        """The principal directions among the classes, each with the spread of the values on it."""
        largest = float(np.abs(self._values).max()) or 1.0
        scaled = self._values / largest
        variances, vectors = np.linalg.eigh(scaled @ scaled.T / scaled.shape[1])
        spreads, vectors = largest * np.sqrt(np.maximum(variances[::-1], 0)), vectors.T[::-1]
        count = max(fewest, np.count_nonzero(spreads > _NEGLIGIBLE * self._fit.resolution))
        signed = [vector * np.sign(vector[np.abs(vector).argmax()]) for vector in vectors[:count]]
        return list(zip(signed, spreads.tolist(), strict=False))

    def _shape(self, direction: Floats, kind: type[Shape], outline: Outline) -> Shape:
        coefficients = direction @ self._fit.coefficients
        tables: dict[Any, Any] = {}
        parts, weights, centre = [], [], float(direction @ self.constant)
        for block, chosen, places in self._parts:
            if not isinstance(block, Formula):
                for grid in block.grids(chosen, coefficients[places]):
                    tables[grid.axes] = np.add(tables.get(grid.axes, 0.0), grid.values)
            elif len(chosen):
                parts.append(block.term.expression)
                weights.append(float(coefficients[places[0]]) / block.scale)
                centre += weights[-1] * block.centre
        grids = tuple(Grid(axes, tuple(values.tolist())) for axes, values in tables.items())
        return kind(grids, tuple(parts), tuple(weights), centre, outline)

    def _outline(self, direction: Floats) -> Outline:
        first = self._parts[0].block
        counts = first.totals(np.ones(self._fit.design.n_rows)).ravel()
        divisors, errors = np.maximum(counts, 1e-300), np.empty(0)
        if len(first.bases) == 1:
            sums = np.vstack([_totals(part, first) for part in self._parts])
            means = sums / divisors - sums.sum(axis=1, keepdims=True) / counts.sum()
            errors = np.linalg.norm(self._fit.root(self._places) @ means, axis=0)
        found = (counts, first.totals(direction @ self._values).ravel() / divisors, errors)
        return Outline(*(tuple(values.tolist()) for values in found))


def _totals(part: Part, curve: Lattice) -> Floats:
    """The sum of each of a part's features at each node of a curve."""
    block, (basis,) = part.block, curve.bases
    if isinstance(block, Lattice) and len(block.bases) == 1:
        both = Lattice([*block.bases, basis], [0, 0], {}).totals(np.ones(len(basis.places.node)))
        return np.asarray(block.bases[0].matrix[part.chosen] @ both)
    sums = [curve.totals(values) for values in block.features(part.chosen, slice(None))]
    return np.reshape(sums, (len(sums), len(basis.axis)))


def _estimated(term: Term, slopes: Floats, spread: float) -> Term:
    return replace(term, coef=coefficient(slopes), std_error=None, interval=None, importance=spread)
