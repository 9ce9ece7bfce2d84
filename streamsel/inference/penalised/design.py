"""Blocks of features with their priors, and the sums over rows that a fit needs of them.

Coefficients are C × k arrays, and predictors C × n. Features are held in single precision.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices, Singles

#: The size of a batch of features, and of the largest design that is kept in memory.
_BATCH_CELLS, _KEPT_CELLS = 1 << 22, 1 << 26
#: The Gram matrix is estimated from this share of the rows, within these limits. It steers the
#: steps and counts the degrees of freedom, but all the rows' score sets the optimum.
_GRAM_SHARE, _FEWEST_GRAM_ROWS, _MOST_GRAM_ROWS = 0.125, 4000, 60_000
#: A sample may miss a rare feature, whose diagonal is then this share of what is expected.
_LEAST_SHARE = 0.25

Rows = slice | Indices


class Component(NamedTuple):
    """One variance τ, shared by the blocks that name it. It starts at `start` × the target's."""

    name: Hashable
    start: float
    #: It survives only if its part of the fit is this many times what noise would give.
    hurdle: float = 1.0


class Block:
    """Features × rows, as `values`. A subclass may compute just those that a fit chooses."""

    values: Singles
    #: Each feature's mean square over the rows, roughly.
    squares: Floats
    #: Each component's share in the prior variance of each feature.
    prior: Mapping[Component, Floats]

    def features(self, chosen: Indices, rows: Rows) -> Singles:
        """The chosen features × these rows."""
        return self.values[:, rows][chosen]

    def add_to(self, predictor: Floats, chosen: Indices, coefficients: Floats) -> None:
        """Add Xβ."""
        predictor += np.dot(coefficients, self.values[chosen])

    def score(self, chosen: Indices, residuals: Floats) -> Floats:
        """Xᵀr."""
        return residuals @ self.values[chosen].T

    def constraints(self, chosen: Indices) -> Floats | None:
        """A matrix A for which the chosen features' coefficients must have Aβ ≥ 0."""
        return None


class Part(NamedTuple):
    """A block, those of its features that a design has, and their positions there."""

    block: Any
    chosen: Indices
    places: Indices


class Design:
    """The `active` features, counted through a constant and then all the blocks."""

    def __init__(self, blocks: Sequence[Block], active: Indices, n_rows: int) -> None:
        self.active, self.n_rows = active, n_rows
        edges = np.cumsum([1, *(len(block.squares) for block in blocks)])
        cuts = np.searchsorted(active, edges)
        self.parts = [
            Part(block, active[first:last] - edge, np.arange(first, last))
            for block, edge, first, last in zip(blocks, edges, cuts, cuts[1:], strict=False)
        ]
        self._used = [part for part in self.parts if len(part.chosen)]
        self._kept: Singles | None = None
        if n_rows * len(active) <= _KEPT_CELLS:
            self._kept = self.features(slice(0, n_rows))

    def features(self, rows: Rows) -> Singles:
        if self._kept is not None:
            return self._kept[:, rows] if isinstance(rows, slice) else self._kept.take(rows, axis=1)
        features = np.empty((len(self.active), len(np.empty(self.n_rows, bool)[rows])), np.float32)
        features[0] = 1
        for block, chosen, places in self._used:
            features[places] = block.features(chosen, rows)
        return features

    def gram(self, weights: Floats) -> Singles:
        """XᵀWX, for `weights` whose mean is 1."""
        most = int(np.clip(_GRAM_SHARE * self.n_rows, _FEWEST_GRAM_ROWS, _MOST_GRAM_ROWS))
        rows, own = _sampled(weights, most) if self.n_rows > most else (None, weights)
        roots, step = np.sqrt(own).astype(np.float32), _BATCH_CELLS // len(self.active)
        total = np.zeros((len(self.active),) * 2, np.float32)
        for first in range(0, len(own), step):
            batch = slice(first, first + step)
            weighted = self.features(batch if rows is None else rows[batch]) * roots[batch]
            total += weighted @ weighted.T
        if rows is not None:
            squares = np.concatenate([[1.0], *(p.block.squares[p.chosen] for p in self._used)])
            least = _LEAST_SHARE * self.n_rows * squares
            np.fill_diagonal(total, np.maximum(total.diagonal(), least))
        return total

    def score(self, residuals: Floats) -> Floats:
        """Xᵀr."""
        if self._kept is not None:
            return times(residuals, self._kept.T)
        sums = (part.block.score(part.chosen, residuals) for part in self._used)
        return np.hstack([residuals.sum(axis=1, keepdims=True), *sums])

    def predictor(self, coefficients: Floats) -> Floats:
        """Xβ."""
        if self._kept is not None:
            return times(coefficients, self._kept)
        values = np.repeat(coefficients[:, :1], self.n_rows, axis=1)
        for block, chosen, places in self._used:
            block.add_to(values, chosen, coefficients[:, places])
        return values

    def constraints(self) -> list[tuple[Floats, Indices]]:
        """The matrix A of each block that has one, and the positions of its features."""
        found = ((p.block.constraints(p.chosen), p.places) for p in self._used)
        return [(rules, places) for rules, places in found if rules is not None and rules.any()]


def prior_shares(blocks: Sequence[Block]) -> tuple[sparse.csr_array, list[Component]]:
    """The features × components matrix of the shares, whose first row is the constant's."""
    numbers: dict[Component, int] = {}
    rows, columns, shares, first = [np.arange(0)], [np.arange(0)], [np.empty(0)], 1
    for block in blocks:
        for component, share in block.prior.items():
            rows.append(first + np.arange(len(share)))
            columns.append(np.full(len(share), numbers.setdefault(component, len(numbers))))
            shares.append(share)
        first += len(block.squares)
    entries = np.concatenate(shares), (np.concatenate(rows), np.concatenate(columns))
    return sparse.csr_array(entries, shape=(first, len(numbers))), list(numbers)


def times(values: Floats, matrix: Singles) -> Floats:
    """The product in single precision, with a scale taken out so that nothing overflows."""
    scale = float(np.abs(values).max(initial=0)) or 1.0
    return ((values / scale).astype(np.float32) @ matrix).astype(np.float64) * scale


def _sampled(weights: Floats, count: int) -> tuple[Indices, Floats]:
    """Evenly spaced rows, with heavy ones more often, and the weights that stand for all rows."""
    ends = np.cumsum(chances := weights + 1)
    stride = ends[-1] / count
    # One draw in each stride, at a place that never falls in step with a pattern in the rows.
    places = np.arange(count) + np.random.default_rng(0).random(count)
    rows = np.minimum(np.searchsorted(ends, places * stride), len(ends) - 1)
    return rows, weights[rows] * stride / chances[rows]
