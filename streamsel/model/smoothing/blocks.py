"""The blocks of a smooth fit: selected terms, curves, surfaces, and very many columns at once.

Each has a prior, whose variance is a mixture of components. A wave of order j with a variance of
1/j² makes a random walk over the knots, 1/j⁴ a smooth curve, and a constant variance a value of its
own at each knot. The rows choose the mixture. A component that many blocks share is learnt from
them all, so that a weak effect borrows from its like.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.features.expressions.pooled import Pooled
from streamsel.features.expressions.shapes import Grid
from streamsel.inference.penalised.design import Block, Component, Rows
from streamsel.kernels.block import Indices, Singles
from streamsel.kernels.lattice import add_rows, add_table
from streamsel.model.smoothing.bases import Basis
from streamsel.model.terms import Term

#: Very many columns are seen along this many rows of them, at most.
_LANDMARKS = 1000
#: A direction with less than this share of the largest variance is rounding.
_ROUNDING = 1e-6
Prior = dict[Component, Floats]
#: Of the background's many effects some stand out by luck, so one needs twice the evidence.
_UNTESTED = 2.0


class Formula(Block):
    """A selected term, whose `values` on the rows are standardised."""

    def __init__(self, term: Term, values: Floats) -> None:
        self.term, self.columns = term, frozenset(term.columns)
        self.centre, extent = float(values.mean()), float(np.ptp(values))
        self.scale = float(((values - self.centre) / extent).std()) * extent if extent else np.inf
        self.values = ((values - self.centre) / self.scale).astype(np.float32)[None]
        # Terms share one variance, but for one that gives a text or a category its whole effect.
        own = term.name if isinstance(term.expression, Pooled) else None
        self.squares, self.prior = np.ones(1), {Component(("terms", own), 0.02): np.ones(1)}


class Lattice(Block):
    """The functions of one basis, or their products with those of a second.

    `signs` holds the direction of each monotone axis, and 0 for any other.
    """

    def __init__(
        self, bases: Sequence[Basis], signs: Sequence[int], prior: Mapping[Component, Floats]
    ) -> None:
        self.bases, self.signs, self.prior = bases, signs, prior
        self.columns = frozenset(basis.axis.column for basis in bases)
        first, *second = (basis.squares for basis in bases)
        self.squares = np.outer(first, *second).ravel() if second else first
        # A curve is a surface whose second axis has a single node.
        self._matrices = [*(basis.matrix for basis in bases), np.ones((1, 1))][:2]
        n_rows = len(bases[0].places.node)
        other = bases[1].places if second else (np.zeros(n_rows, np.intp), np.zeros(n_rows))
        self._places: tuple[Any, Any, Any, Any] = (*bases[0].places, other[0], other[1])

    @classmethod
    def of(cls, bases: Sequence[Basis], signs: Sequence[int], *, background: bool) -> "Lattice":
        if len(bases) == 1:
            return cls(bases, signs, _curve_prior(bases[0], background=background))
        # A pure interaction cannot be monotone, so it gets a part of the monotone column's curve.
        bases = [b.with_constant() if s else b for b, s in zip(bases, signs[::-1], strict=True)]
        return cls(bases, signs, _surface_prior(bases, background=background))

    def features(self, chosen: Indices, rows: Rows) -> Singles:
        if len(self.bases) == 1:
            return self.bases[0].features(rows, chosen)
        (first, i), (second, j) = self.factors(chosen)
        values = first.features(rows, slice(i.max(initial=0) + 1))[i]
        values *= second.features(rows, slice(j.max(initial=0) + 1))[j]
        return values

    def add_to(self, predictor: Floats, chosen: Indices, coefficients: Floats) -> None:
        for own, values in zip(coefficients, predictor, strict=True):
            add_table(self._table(chosen, own), *self._places, values)

    def score(self, chosen: Indices, residuals: Floats) -> Floats:
        first, second = self._matrices
        return np.array([(first @ self.totals(r) @ second.T).ravel()[chosen] for r in residuals])

    def totals(self, values: Floats) -> Floats:
        """The sum of the rows' values at each pair of nodes. A row between knots is shared."""
        table = np.zeros([matrix.shape[1] + 1 for matrix in self._matrices])
        add_rows(np.ascontiguousarray(values, float), *self._places, table)
        return table[:-1, :-1]

    def constraints(self, chosen: Indices) -> Floats | None:
        """Each step between the knots of a monotone axis, at every node of the other axis."""
        steps = []
        for axis in np.flatnonzero(self.signs).tolist():
            matrices = list(self._matrices)
            matrices[axis] = self.signs[axis] * np.diff(matrices[axis][:, self.bases[axis].ordered])
            steps.append(np.kron(*matrices)[chosen].T)
        return np.vstack(steps) if steps else None

    def grids(self, chosen: Indices, coefficients: Floats) -> list[Grid]:
        table = self._table(chosen, coefficients)
        for axis, sign in enumerate(self.signs):
            if sign:  # The constraints hold up to rounding, and this makes them exact.
                known = table.swapaxes(axis, -1)[..., self.bases[axis].ordered]
                known[:] = sign * np.maximum.accumulate(sign * known, axis=-1)
        return [Grid(tuple(basis.axis for basis in self.bases), tuple(table.ravel().tolist()))]

    def negated(self) -> "Lattice":
        """Of a curve."""
        (basis,), (sign,) = self.bases, self.signs
        return Lattice([replace(basis, matrix=-basis.matrix)], [-sign], self.prior)

    def factors(self, chosen: Indices) -> list[tuple[Basis, Indices]]:
        """Each basis, with its function in each of the chosen features."""
        picks = np.unravel_index(chosen, [len(basis.matrix) for basis in self.bases])
        return list(zip(self.bases, picks, strict=True))

    def _table(self, chosen: Indices, coefficients: Floats) -> Floats:
        """The sum of the chosen features times their coefficients, at each pair of nodes."""
        first, second = self._matrices
        every = np.bincount(chosen, coefficients, len(self.squares))
        return np.asarray(first.T @ every.reshape(len(first), -1) @ second)


class Principal(Block):
    """A ridge on very many curves, in the directions along which some rows of them lie.

    A ridge estimate is a combination of the rows, so with every row a landmark nothing is lost.
    """

    def __init__(self, bases: Sequence[Basis], n_rows: int) -> None:
        self._bases = bases
        # Straight lines are standardised. Flags are not, or the rarest would count the most.
        spreads = [np.where(b.orders > 0, np.sqrt(b.squares), 1.0) for b in bases]
        self._scales = 1 / (np.concatenate(spreads) * np.sqrt(len(bases)))
        stride = -(-n_rows // _LANDMARKS)
        landmarks = self._stacked(slice(None, None, stride))
        variances, vectors = np.linalg.eigh((landmarks.T @ landmarks).astype(np.float64))
        kept = variances > _ROUNDING * variances[-1]
        rotation = vectors[:, kept] / np.sqrt(variances[kept])
        self._directions = landmarks @ rotation.astype(np.float32)
        self.values = np.empty((rotation.shape[1], n_rows), np.float32)
        for first in range(stride):
            rows = slice(first, None, stride)
            stacked = self._stacked(rows) if first else landmarks
            self.values[:, rows] = self._directions.T @ stacked
        self.squares = np.square(self.values).mean(axis=1, dtype=np.float64)
        self.prior = {Component("ridge", 0.3): np.ones(len(self.squares))}

    def grids(self, chosen: Indices, coefficients: Floats) -> list[Grid]:
        weights = self._scales * (self._directions[:, chosen] @ coefficients)
        pieces = np.split(weights, np.cumsum([len(basis.matrix) for basis in self._bases])[:-1])
        pairs = zip(self._bases, pieces, strict=True)
        return [Grid((b.axis,), tuple((piece @ b.matrix).tolist())) for b, piece in pairs]

    def _stacked(self, rows: Rows) -> Singles:
        stacked = np.vstack([basis.features(rows) for basis in self._bases])
        return np.asarray(np.multiply(stacked, self._scales[:, None], dtype=np.float32))


def _curve_prior(basis: Basis, *, background: bool) -> Prior:
    waves, flags = basis.orders > 0, 1.0 * (basis.orders == 0)
    walk = waves / np.maximum(basis.orders, 1) ** 2
    if background:
        prior = {
            Component("background walks", 1e-4): walk,
            Component("background curves", 1e-3): walk**2,
            Component("background flags", 6e-4): flags,
            Component(("background", basis.axis), 1e-4, _UNTESTED): walk + 4 * flags,
        }
    else:
        prior = {
            Component("walks", 3e-3): walk,
            Component("flags", 0.02): flags,
            Component(("walk", basis.axis), 3e-3): walk,
            Component(("curve", basis.axis), 0.01): walk**2,
            Component(("knots", basis.axis), 1e-4): waves / len(waves),
            Component(("flags", basis.axis), 0.02): flags,
        }
    # This is a ridge regression, which does most of the work where rows are few.
    prior[Component("lines", 0.03)] = 1.0 * (basis.orders <= 0)
    return {component: shares for component, shares in prior.items() if shares.any()}


def _surface_prior(bases: Sequence[Basis], *, background: bool) -> Prior:
    """A random walk along each axis."""
    shares = 1 / np.outer(*(np.maximum(basis.orders, 1) for basis in bases)).ravel() ** 2
    start, hurdle = (2e-4, _UNTESTED) if background else (1e-3, 1.0)
    return {
        Component(("surfaces", background), start): shares,
        Component(tuple(basis.axis for basis in bases), start, hurdle): shares,
    }
