"""Blocks of features with their priors, and the sums over rows that a fit needs of them.

Coefficients are C × k arrays, and predictors C × n. Features are held in single precision.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices, Singles

#: The size of a batch, and of all the batches that are kept instead of being computed again.
_BATCH_CELLS, _KEPT_CELLS = 1 << 22, 1 << 26


class Component(NamedTuple):
    """One variance τ, shared by the blocks that name it. It starts at `start` × the target's."""

    name: Hashable
    start: float
    #: It survives only if its part of the fit is this many times what noise would give.
    hurdle: float = 1.0


class Block(Protocol):
    """Features, of which only those that the rows can tell something about are ever computed."""

    #: Each feature's mean square over the rows, roughly.
    squares: Floats
    #: Each component's share in the prior variance of each feature.
    prior: Mapping[Component, Floats]

    def features(self, chosen: Indices, rows: slice) -> Singles:
        """The chosen features × these rows."""

    def constraints(self, chosen: Indices) -> Floats | None:
        """A matrix A for which the chosen features' coefficients must have Aβ ≥ 0."""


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
        self._step = _BATCH_CELLS // len(active)
        self._kept: dict[int, Singles] = {}

    def batches(self) -> Iterator[tuple[slice, Singles]]:
        for first in range(0, self.n_rows, self._step):
            rows = slice(first, min(first + self._step, self.n_rows))
            if (features := self._kept.get(first)) is None:
                features = np.empty((len(self.active), rows.stop - first), np.float32)
                features[0] = 1
                for block, chosen, places in self.parts:
                    if len(chosen):
                        features[places] = block.features(chosen, rows)
                if rows.stop * len(self.active) <= _KEPT_CELLS:
                    self._kept[first] = features
            yield rows, features

    def gram(self, weights: Floats) -> Floats:
        """XᵀWX."""
        roots, scale = _single(np.sqrt(weights))
        total = np.zeros((len(self.active),) * 2)
        for rows, features in self.batches():
            weighted = features * roots[rows]
            total += weighted @ weighted.T
        return total * scale**2

    def score(self, residuals: Floats) -> Floats:
        """Xᵀr."""
        single, scale = _single(residuals)
        total = np.zeros((len(residuals), len(self.active)))
        for rows, features in self.batches():
            total += np.ascontiguousarray(single[:, rows]) @ features.T
        return total * scale

    def predictor(self, coefficients: Floats) -> Floats:
        """Xβ."""
        single, scale = _single(coefficients)
        return np.hstack([single @ features for _, features in self.batches()]) * np.float64(scale)

    def constraints(self) -> list[tuple[Floats, Indices]]:
        """The matrix A of each block that has one, and the positions of its features."""
        found = ((p.block.constraints(p.chosen), p.places) for p in self.parts if len(p.chosen))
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


def _single(values: Floats) -> tuple[Singles, float]:
    """In single precision, with the scale that was taken out so that nothing overflows."""
    scale = float(np.abs(values).max(initial=0)) or 1.0
    return (values / scale).astype(np.float32), scale
