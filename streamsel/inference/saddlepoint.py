"""Saddlepoint tails of S = Σ aᵢεᵢ, where the aᵢ are fixed and the εᵢ are independent.

The cumulant function of S is a sum over the rows and, for an empirical law, again over the
residuals. Both sums are first compressed: values are binned, and each bin is replaced by the two
atoms that share its count and its first three moments. The bins are fixed, so their moments add
up over tiles of rows. A row that is alone in its bin is kept exactly.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices
from streamsel.kernels.jit import kernel

Strata = NDArray[np.uint8]

# On each side of zero, bins end at 3/16, 1/4, 3/8, 1/2, … times a typical value. A float32's
# exponent and first digit give the bin, and those of 1/8 are this number.
_BINS, _FIRST_BIN = 40, 248
_CELLS = 2 * _BINS
_TILE = 1024
NO_CHANCES = np.empty(0)
NO_GROUPS = np.empty(0, dtype=np.uint8)


class Atoms(NamedTuple):
    """Values that stand for many, with their counts, their bins' mean chances and their groups."""

    values: Floats
    counts: Floats
    chances: Floats
    groups: Indices


class Root(NamedTuple):
    """The tilt t that moves the mean of S to s; K(t) − ts; K″(t); and the largest possible S."""

    tilt: float
    exponent: float
    curvature: float
    end: float

    @property
    def log_p(self) -> float:
        """ln P(S ≥ s): Barndorff-Nielsen's r*, or Chernoff's bound at the end of the range."""
        w, u = math.sqrt(max(-2 * self.exponent, 0.0)), self.tilt * math.sqrt(self.curvature)
        if not (w > 1e-4 and u > 0):
            return min(self.exponent, 0.0)
        return min(float(log_ndtr(-w - math.log(u / w) / w)), self.exponent)


def binned(
    values: Floats,
    scale: float,
    groups: Strata = NO_GROUPS,
    n_groups: int = 1,
    chances: Floats = NO_CHANCES,
) -> Floats:
    """Groups × bins × 5: Σ1, Σx, Σx², Σx³ and Σx·chance, for x = values × scale, of size near 1."""
    moments = np.zeros((n_groups * _CELLS, 5))
    _add_moments(values, scale, groups, chances, moments)
    return moments.reshape(n_groups, _CELLS, 5)


def atoms_of(moments: Floats) -> Atoms:
    found = _quadrature(moments.reshape(-1, 5))
    return Atoms(found[0], found[1], found[2], found[3].astype(np.intp))


def upper_root(
    outcomes: Floats, chances: Floats, counts: Floats, score: float, *, poisson: bool = False
) -> Root:
    """S is the sum, over i, of `counts[i]` draws from `outcomes[i]` with `chances[i]`.

    With `poisson`, each count is the mean of a Poisson number of draws, and S is less its mean.
    """
    return Root(*_solve(outcomes, chances, counts, score, poisson))


def both_tails(
    outcomes: Floats, chances: Floats, counts: Floats, score: float
) -> tuple[float, Root]:
    """ln P(S ≥ score) + P(S ≤ −score), for a positive score, and the root of the upper tail."""
    near, far = (upper_root(side, chances, counts, score) for side in (outcomes, -outcomes))
    # Beyond the end of the range the far tail is empty. The near one is not: it was observed.
    if score > far.end * (1 + 1e-9):
        return near.log_p, near
    return min(float(np.logaddexp(near.log_p, far.log_p)), 0.0), near


@kernel(fastmath=True)
def _solve(
    outcomes: Floats, chances: Floats, counts: Floats, s: float, poisson: bool
) -> tuple[float, float, float, float]:
    """The root of K′(t) = s, by bracketed Newton steps."""
    tops, curvature = np.zeros(len(counts)), 0.0
    for i in range(len(counts)):
        for j in range(outcomes.shape[1]):
            curvature += counts[i] * chances[i, j] * outcomes[i, j] * outcomes[i, j]
            tops[i] = max(tops[i], outcomes[i, j])
    end, reach = math.inf if poisson else (counts * tops).sum(), tops.max()
    s = end if s > end else s
    t, low, high, exponent, gap = 0.0, 0.0, math.inf, 0.0, s
    for _ in range(80):
        if not (curvature > 0 and reach > 0):
            return t, exponent, 0.0, end
        # K′ may grow exponentially, so a full step from below can land absurdly far out.
        t = min(t + gap / curvature, (t + 2 / reach) * (1.5 if poisson else 3.0))
        if not low <= t < high:
            t = (low + high) / 2
        gap = s if poisson else s - end
        exponent, curvature = -t * gap, 0.0
        for i in range(len(counts)):
            top = 0.0 if poisson else tops[i]  # Taking it off keeps the exponentials finite.
            total = first = second = mean = 0.0
            for j in range(outcomes.shape[1]):
                x = outcomes[i, j] - top
                mass = chances[i, j] * math.exp(t * x)
                total, first, second = total + mass, first + mass * x, second + mass * x * x
                mean += chances[i, j] * x
            if poisson:
                value, slope, bend = total - 1 - t * mean, first - mean, second
            else:
                value, slope = math.log(total), first / total
                bend = second / total - slope * slope
            exponent += counts[i] * value
            gap -= counts[i] * slope
            curvature += counts[i] * bend
        if gap * gap < 1e-7 * curvature:
            break
        low, high = (t, high) if gap > 0 else (low, t)
    return t, exponent, curvature if curvature > 0 else 0.0, end


@kernel(fastmath=True)
def _add_moments(x: Floats, scale: float, groups: Strata, chances: Floats, sums: Floats) -> None:
    singles, cells = np.empty(_TILE, np.float32), np.empty(_TILE, np.uint32)
    bits = singles.view(np.int32)
    for top in range(0, len(x), _TILE):
        tile = x[top : top + _TILE]
        for i in range(len(tile)):  # Loops of their own, so that they run in vectors.
            singles[i] = tile[i] * scale
        for i in range(len(tile)):
            size = min(max((bits[i] >> 22 & 511) - _FIRST_BIN, 0), _BINS - 1)
            cells[i] = 2 * size + (bits[i] < 0)
        for i in range(len(groups[top : top + _TILE])):
            cells[i] += _CELLS * groups[top + i]
        for i in range(len(chances[top : top + _TILE])):
            sums[np.uint64(cells[i]), 4] += tile[i] * scale * chances[top + i]
        for i in range(len(tile)):
            cell, value = np.uint64(cells[i]), tile[i] * scale
            sums[cell, 0] += 1.0
            sums[cell, 1] += value
            sums[cell, 2] += value * value
            sums[cell, 3] += value * value * value


@kernel
def _quadrature(sums: Floats) -> Floats:
    """Two-point Gauss quadrature in each bin: 4 × atoms, with the fields of `Atoms`."""
    atoms, used = np.empty((2 * np.count_nonzero(sums[:, 0]), 4)), 0
    for cell in range(len(sums)):
        count = sums[cell, 0]
        if count == 0:
            continue
        mean, square = sums[cell, 1] / count, sums[cell, 2] / count
        variance = square - mean * mean
        atoms[used : used + 2, 2] = sums[cell, 4] / sums[cell, 1] if mean != 0 else 0.5
        atoms[used : used + 2, 3] = cell // _CELLS
        if variance > 1e-8 * square:
            shift = (sums[cell, 3] / count - mean * (3 * variance + mean * mean)) / (2 * variance)
            half = math.sqrt(shift * shift + variance)
            share = 0.5 - shift / (2 * half)
            atoms[used, 0], atoms[used, 1] = mean + shift + half, count * share
            mean, count, used = mean + shift - half, count * (1 - share), used + 1
        atoms[used, 0], atoms[used, 1] = mean, count
        used += 1
    return np.ascontiguousarray(atoms[:used].T)
