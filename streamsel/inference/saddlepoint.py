"""Saddlepoint tails of S = Σ aᵢεᵢ, where the aᵢ are fixed and the εᵢ are independent.

The cumulant function of S is a sum over the rows and, for an empirical law, again over the
residuals. Both sums are first compressed: values are binned, and each bin is replaced by the two
atoms that share its first three moments. One pass over the rows is then the whole cost.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from streamsel.blocks.jit import kernel
from streamsel.inference.family import Floats

# Bins on each side of zero. They are even in √|x|, so an outlier does not flatten the rest.
_BINS = 12
# Bernoulli rows are grouped by their variance, in steps of a factor of two.
_GROUPS = 24
_NO_MASSES = np.empty(0)
_NO_GROUPS = np.empty(0, dtype=np.int32)


class Tail(NamedTuple):
    """ln P(|S| ≥ |s|), and the exponential tilt that moves the mean of S to s."""

    log_p: float
    tilt: float


@dataclass(frozen=True)
class Law:
    """The law of the errors: in group g, ε is `values[g, j]` with probability `chances[g, j]`.

    Row i belongs to `groups[i]` and counts as `masses[i]` rows of it. Both are empty if there is
    only one group.
    """

    values: Floats
    chances: Floats
    groups: NDArray[np.int32]
    masses: Floats

    @classmethod
    def empirical(cls, residuals: Floats) -> "Law":
        """Errors drawn from the centred residuals."""
        values, counts, _ = _atoms(residuals, _NO_MASSES, _NO_GROUPS, 1)
        chances = counts / counts.sum()
        return cls((values - chances @ values)[None], chances[None], _NO_GROUPS, _NO_MASSES)

    @classmethod
    def bernoulli(cls, chance: Floats) -> "Law":
        """Errors Yᵢ − μᵢ, for 0 < μᵢ ≤ ½. The masses keep each row's own variance exact."""
        variance = chance * (1 - chance)
        groups = np.clip(-np.frexp(4 * variance)[1], 0, _GROUPS - 1).astype(np.int32)
        totals = np.bincount(groups, chance)
        typical = np.where(totals > 0, totals / np.maximum(np.bincount(groups), 1), 0.5)
        values = np.column_stack([-typical, 1 - typical])
        chances = np.column_stack([1 - typical, typical])
        return cls(values, chances, groups, variance / (typical * (1 - typical))[groups])

    def tail(self, multipliers: Floats, score: float) -> Tail:
        """Both tails of S beyond the observed score, added."""
        atoms, counts, groups = _atoms(multipliers, self.masses, self.groups, len(self.values))
        sign, size = math.copysign(1.0, score), abs(score)
        outcomes = sign * atoms[:, None] * self.values[groups]
        chances = self.chances[groups]
        # The observed score is possible, even if compression has drawn the support in.
        reached = min(size, float(counts @ outcomes.max(axis=1)))
        near, tilt = _upper_tail(outcomes, chances, counts, reached)
        far = -math.inf
        if size <= -float(counts @ outcomes.min(axis=1)) * (1 + 1e-9):
            far, _ = _upper_tail(-outcomes, chances, counts, size)
        return Tail(min(float(np.logaddexp(near, far)), 0.0), sign * tilt)


def _upper_tail(outcomes: Floats, chances: Floats, counts: Floats, s: float) -> tuple[float, float]:
    """Barndorff-Nielsen's r*, or Chernoff's bound at the edge of the support, where r* fails."""
    tilt, exponent, curvature = _solve(outcomes, chances, counts, s)
    w, u = math.sqrt(max(-2 * exponent, 0.0)), tilt * math.sqrt(curvature)
    if not (w > 1e-4 and u > 0):
        return min(exponent, 0.0), tilt
    return min(float(log_ndtr(-w - math.log(u / w) / w)), exponent), tilt


@kernel(fastmath=True)
def _solve(
    outcomes: Floats, chances: Floats, counts: Floats, s: float
) -> tuple[float, float, float]:
    """The root t of K′(t) = s by bracketed Newton steps, with K(t) − ts and K″(t)."""
    t, low, high = 0.0, 0.0, math.inf
    exponent = curvature = reach = 0.0
    for iteration in range(80):
        level = slope = curvature = 0.0
        for i in range(len(counts)):
            top = 0.0
            for j in range(outcomes.shape[1]):
                if outcomes[i, j] > top:
                    top = outcomes[i, j]
            if top > reach:
                reach = top
            total = first = second = 0.0
            for j in range(outcomes.shape[1]):
                x = outcomes[i, j] - top
                mass = chances[i, j] * math.exp(t * x)
                total += mass
                first += mass * x
                second += mass * x * x
            first /= total
            level += counts[i] * (math.log(total) + t * top)
            slope += counts[i] * (first + top)
            curvature += counts[i] * (second / total - first * first)
        exponent = level - t * s
        gap = s - slope
        if not curvature > 0:
            return t, exponent, 0.0
        if (iteration > 0 and gap * gap < 1e-8 * curvature) or iteration == 79:
            break
        if gap > 0:
            low = t
        else:
            high = t
        # K′ may grow exponentially, so a full step from below can land absurdly far out.
        limit = 3 * t + 6 / reach
        t += gap / curvature
        if t > limit:
            t = limit
        if not low <= t < high:
            t = (low + high) / 2
    return t, exponent, curvature


def _atoms(
    x: Floats, masses: Floats, groups: NDArray[np.int32], n_groups: int
) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """Two-point Gauss quadrature of x within each bin of each group: atoms, counts, groups."""
    reach = max(float(x.max()), -float(x.min()), 1e-300)
    sums = np.zeros((n_groups * 2 * _BINS, 4))
    _bin_moments(x, masses, groups, 1 / reach, sums)
    (bins,) = np.nonzero(sums[:, 0] > 0)
    count, first, second, third = sums[bins].T
    mean, square = first / count, second / count
    variance = square - mean * mean
    spread = variance > 1e-8 * square
    skew = (third / count - mean * (3 * variance + mean * mean)) * spread
    shift = skew / np.where(spread, 2 * variance, 1.0)
    half = np.sqrt(shift * shift + variance * spread)
    upper = np.where(spread, 0.5 - shift / np.where(spread, 2 * half, 1.0), 1.0)
    atoms = np.concatenate([mean + shift + half, mean + shift - half]) * reach
    counts = np.concatenate([count * upper, count * (1 - upper)])
    used = counts > 0
    return atoms[used], counts[used], np.concatenate([bins, bins])[used] // (2 * _BINS)


@kernel(fastmath=True)
def _bin_moments(
    x: Floats, masses: Floats, groups: NDArray[np.int32], scale: float, sums: Floats
) -> None:
    grouped = len(groups) > 0
    for i in range(len(x)):
        value = x[i] * scale
        cell = int(_BINS + math.copysign(math.sqrt(abs(value)), value) * (_BINS - 1e-6))
        mass = 1.0
        if grouped:
            cell += 2 * _BINS * groups[i]
            mass = masses[i]
        row = np.uint64(cell)
        sums[row, 0] += mass
        sums[row, 1] += mass * value
        sums[row, 2] += mass * value * value
        sums[row, 3] += mass * value * value * value
