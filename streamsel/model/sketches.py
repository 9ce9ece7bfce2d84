"""A few hashes by which a model knows its training rows again, in any order and in part.

A row is hashed by its target and its linear score. The least hashes are a random sample of the
rows, and any later row whose hash is as small is a training row if and only if it is among them.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats

_KEPT, _COMPARED = 256, 1 << 14
#: An estimate of the overlap needs this many telling rows.
_FEWEST_PROBES = 5
#: Where more of the rows than this have a twin, a match says too little.
_MOST_TWINS = 0.5
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Sketch:
    #: The sum of all the rows' hashes, and of the hashes of their targets alone.
    rows: int
    targets: int
    least: tuple[int, ...]
    #: The share of rows that equal another, which is the chance that a fresh row equals one.
    twins: float

    def overlap(self, linear: Floats, y: Floats) -> float | None:
        """About what share of these rows were training rows; None if that cannot be told."""
        hashes = _hashes(y, *linear.T)
        if _total(hashes) == self.rows:
            return 1.0
        probes = hashes if len(self.least) < _KEPT else hashes[hashes <= self.least[-1]]
        if self.twins > _MOST_TWINS or len(np.unique(probes)) < _FEWEST_PROBES:
            return None
        excess = float(np.isin(probes, self.least).mean()) - self.twins
        by_chance = 4 * np.sqrt(self.twins * (1 - self.twins) / min(len(probes), len(self.least)))
        if excess > by_chance:
            return excess / (1 - self.twins)
        return 0.0 if by_chance < (1 - self.twins) / 2 else None


def sketch(linear: Floats, y: Floats) -> Sketch:
    hashes = _hashes(y, *linear.T)
    # Twins have the same hash, so the low hashes have their share of them.
    low = hashes[hashes <= (1 << 40) * _COMPARED // len(y)]
    distinct, copies = np.unique(low, return_counts=True)
    if len(distinct) < _COMPARED // 2:
        distinct, copies = np.unique(hashes, return_counts=True)
    twins = float(copies[copies > 1].sum() / copies.sum())
    return Sketch(_total(hashes), _total(_hashes(y)), tuple(distinct[:_KEPT].tolist()), twins)


def _hashes(*columns: Floats) -> NDArray[np.uint64]:
    """Of 40 bits, from each number's first seven digits, on which all machines agree."""
    every = np.zeros(len(columns[0]), np.uint64)
    for first in range(0, len(every), _COMPARED):  # So many rows stay in the processor's cache.
        rows = slice(first, first + _COMPARED)
        state = every[rows]
        for values in columns:
            state += ((values[rows] + 0.0).view(np.uint64) + np.uint64(1 << 27)) >> np.uint64(28)
            for _ in range(2):
                state += _GOLDEN
                state *= _GOLDEN
                state ^= state >> np.uint64(31)
        state >>= np.uint64(24)
    return every


def _total(hashes: NDArray[np.uint64]) -> int:
    return int(hashes.sum()) % (1 << 40)
