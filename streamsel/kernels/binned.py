"""Piecewise-linear functions of binned columns, scored from histograms.

A function that is a + b·x within each bin of x needs only Σv and Σv·x for each bin. One pass
over a column therefore scores all its hinges, steps and levels, whatever their number.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from streamsel.kernels.block import LinearBlock, Singles, aligned_lanes
from streamsel.kernels.jit import kernel
from streamsel.kernels.lanes import add_lanes

BINS = 32
_TILE = 512
#: Float32 sums may be wrong by this share of the largest of them.
_ROUNDING = 1e-5


class BinnedBlock(LinearBlock):
    """`codes` and `values` are p × n: each row's bin, and x on a scale near 1.

    `pieces` has one row a candidate, and columns indexed by (variable, bin, {a, b}). It holds
    the change in a and b on entering each bin, so a hinge has two entries and a step has one.
    """

    def __init__(self, codes: NDArray[np.uint8], values: Singles, pieces: sparse.csr_array) -> None:
        self.width = pieces.shape[0]
        self._codes = codes
        self._values = values
        self._pieces = pieces

    def project(self, lanes: Singles, scale: Singles | None = None) -> Singles:
        pieces, sums = self._pieces, aligned_lanes(self.width)
        scale = np.ones(len(lanes), np.float32) if scale is None else scale
        tails = aligned_lanes((len(self._codes) + 1) * BINS * 2)  # One spare, for an odd number.
        _tail_sums(self._codes, self._values, scale, lanes, tails)
        _combine(pieces.indptr, pieces.indices, pieces.data, tails, sums)
        return sums


@kernel
def bin_codes(values: Any, knots: Any, codes: Any) -> None:
    """Write into `codes` how many of the knots each value exceeds."""
    for top in range(0, len(values), 1024):
        part, counts = values[top : top + 1024], codes[top : top + 1024]
        for i in range(len(part)):
            counts[i] = 0
        for knot in knots:
            for i in range(len(part)):
                counts[i] += np.uint8(part[i] > knot)


@kernel(fastmath=True)
def _tail_sums(codes: Any, values: Any, scale: Any, lanes: Any, tails: Any) -> None:
    """Σv and Σv·x over each bin and all the bins above it."""
    # Rows go in tiles, so that their lanes stay in cache from one variable to the next.
    rows = np.empty(_TILE, np.uint32)
    for top in range(0, len(scale), _TILE):
        count = 0
        for i in range(top, min(top + _TILE, len(scale))):
            rows[count] = i
            count += (scale[i] != 0) & ((lanes[i, 0] != 0) | (lanes[i, 1] != 0))
        tile = rows[:count]
        # Two variables take turns, or rows of one bin would each wait for the last one's sum.
        for j in range(0, len(codes), 2):
            k = min(j + 1, len(codes) - 1)
            own, other, x, z = codes[j], codes[k], values[j], values[k]
            for i in tile:
                slot, weight = 2 * (j * BINS + np.intp(own[i])), scale[i]
                next_slot = 2 * ((j + 1) * BINS + np.intp(other[i]))
                slope, next_slope = weight * x[i], weight * z[i]
                add_lanes(tails, slot, lanes, i, weight)
                add_lanes(tails, slot + 1, lanes, i, slope)
                add_lanes(tails, next_slot, lanes, i, weight)
                add_lanes(tails, next_slot + 1, lanes, i, next_slope)
    for j in range(len(codes)):
        for below in range((j + 1) * BINS * 2 - 3, j * BINS * 2 - 1, -1):
            add_lanes(tails, below, tails, below + 2, np.float32(1))


@kernel(fastmath=True)
def _combine(starts: Any, slots: Any, changes: Any, tails: Any, sums: Any) -> None:
    """A score that the tails' rounding could account for is 0, as its variance may be too."""
    rounding = _ROUNDING * np.abs(tails[:, :2]).max()
    for j in range(len(starts) - 1):
        doubt = 0.0
        for entry in range(starts[j], starts[j + 1]):
            add_lanes(sums, j, tails, slots[entry], changes[entry])
            doubt += rounding * abs(changes[entry])
        if abs(sums[j, 0]) < doubt:
            sums[j, 0] = 0
