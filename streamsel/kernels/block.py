"""The block protocol, and the probes from which a block estimates its candidates' scores.

The score of a candidate z is S = zᵀr. Its variance needs z swept of the model, which would
cost a product with every model term. A probe g is instead a simulated null residual, itself
swept of the model, so (zᵀg)² is an unbiased estimate of that variance. The estimate's error is
relative, however collinear z is with the model, and it is linear in z, so products and hinges
can be scored without being built.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamsel.kernels.jit import kernel
from streamsel.kernels.lanes import LANES

Singles = NDArray[np.float32]
Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Probes:
    """`lanes` is n × 16: the residual, then 15 probes, whose rows have this `variance`."""

    lanes: Singles
    variance: Singles


class Block(ABC):
    """Many numeric candidates that can be scored together."""

    width: int

    @abstractmethod
    def scores(self, probes: Probes) -> Singles:
        """An estimate of each candidate's squared score statistic."""


class LinearBlock(Block):
    """A block Z that offers a transposed product."""

    @abstractmethod
    def project(self, lanes: Singles, scale: Singles | None = None) -> Singles:
        """Zᵀ·diag(scale)·lanes, up to a positive factor for each candidate."""

    def scores(self, probes: Probes) -> Singles:
        return statistics(self.project(probes.lanes))


class ProductBlock(Block):
    """One column, on a scale near 1, times each candidate of another block."""

    def __init__(self, parent: Singles, block: LinearBlock) -> None:
        self.width = block.width
        self._parent = parent
        self._block = block

    def scores(self, probes: Probes) -> Singles:
        return statistics(self._block.project(probes.lanes, self._parent))


class ArrayBlock(LinearBlock):
    """Candidates given as the columns of an n × m array, on a scale near 1."""

    def __init__(self, values: Singles) -> None:
        self.width = values.shape[1]
        self._values = values

    def project(self, lanes: Singles, scale: Singles | None = None) -> Singles:
        if scale is None:
            return self._values.T @ lanes
        if self.width < 2 * LANES:
            return (self._values.T * scale) @ lanes
        return self._values.T @ (lanes * scale[:, None])


class ContrastBlock(Block):
    """Column `left[i]` of an array less `rate[i]` times its column `right[i]`, for each i."""

    def __init__(
        self, block: ArrayBlock, left: Indices, right: Indices, rate: NDArray[np.floating]
    ) -> None:
        self.width = len(left)
        self._block = block
        self._left, self._right, self._rate = left, right, rate.astype(np.float32)[:, None]

    def scores(self, probes: Probes) -> Singles:
        projected = self._block.project(probes.lanes)
        return statistics(projected[self._left] - self._rate * projected[self._right])


@kernel(fastmath=True)
def statistics(projected: Singles) -> Singles:
    """S² over the probes' estimate of its variance; 0 where a candidate is identically 0."""
    ratios = np.empty(len(projected), np.float32)
    for j in range(len(ratios)):
        variance = np.float32(1e-30)
        for lane in range(1, LANES):
            variance += projected[j, lane] * projected[j, lane]
        ratios[j] = np.float32(LANES - 1) * projected[j, 0] * projected[j, 0] / variance
    return ratios


@kernel
def leaders(scores: Singles, allowed: NDArray[np.bool_], groups: Indices, floor: float) -> Indices:
    """The allowed positions that reach `floor` and lead their group, or else the best one.

    Either array may be empty, if all are allowed or each stands alone. Of scores that differ by no
    more than rounding, the first leads.
    """
    best = np.full(groups.max() + 1 if len(groups) else len(scores), -1)
    overall = -1
    for j in range(len(scores)):
        if (len(allowed) and not allowed[j]) or not scores[j] > 0:
            continue
        if overall < 0 or scores[j] > 1.001 * scores[overall]:
            overall = j
        group = groups[j] if len(groups) else j
        if scores[j] >= floor and (best[group] < 0 or scores[j] > 1.001 * scores[best[group]]):
            best[group] = j
    found = best[best >= 0]
    return found if len(found) or overall < 0 else np.array([overall])


def unit(values: NDArray[np.floating]) -> Singles:
    """Each column over its largest magnitude, so that any scale fits in float32."""
    largest = np.maximum(values.max(axis=0, initial=0), -values.min(axis=0, initial=0))
    return np.asarray(values / np.where(largest > 0, largest, 1), dtype=np.float32)


def aligned_lanes(rows: int) -> Singles:
    """Zeros, rows × 16, with each row on its own cache line."""
    spare = np.zeros((rows + 1) * LANES, np.float32)
    skip = -spare.ctypes.data % 64 // 4
    return spare[skip : skip + rows * LANES].reshape(rows, LANES)
