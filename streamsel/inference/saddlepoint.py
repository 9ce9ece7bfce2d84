"""Saddlepoint tails of S = Σ aᵢεᵢ, where the aᵢ are fixed and the εᵢ are independent.

The cumulant function of S is a sum over the rows and, for an empirical law, again over the
residuals. Both sums are first compressed: values are binned, and each bin is replaced by the two
atoms that share its count and its first three moments. One pass over the rows is then the whole
cost. A row that is alone in its bin is kept exactly, as is the range of a Bernoulli sum.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from streamsel.data.frame import Floats
from streamsel.inference.tails import LOG_2, log_bennett_bound
from streamsel.kernels.jit import kernel

# Bins on each side of zero. They are even in √|x|, so an outlier does not flatten the rest.
_BINS = 12
_CELLS = 2 * _BINS
# Bernoulli rows are also grouped by their chance: by half octaves down to ⅛, then by octaves.
_GROUPS = 20
_TILE = 1024
_NO_CHANCES = np.empty(0)
_NO_GROUPS = np.empty(0, dtype=np.int32)


class Tail(NamedTuple):
    """ln P(|S| ≥ |s|), and the exponential tilt that moves the mean of S to s, if one does."""

    log_p: float
    tilt: float
    has_root: bool


class EmpiricalLaw:
    """Errors drawn with replacement from the centred residuals."""

    def __init__(self, residuals: Floats) -> None:
        values, counts, _ = atoms_of(residuals)
        self._chances = counts / len(residuals)
        self._values = values - self._chances @ values

    def tail(self, multipliers: Floats, score: float) -> Tail:
        atoms, counts, _ = atoms_of(multipliers)
        chances = self._chances[None].repeat(len(atoms), axis=0)
        return both_tails(atoms[:, None] * self._values, chances, counts, score)


class BernoulliLaw:
    """Errors Yᵢ − μᵢ, for chances 0 < μᵢ ≤ ½."""

    def __init__(self, chances: Floats) -> None:
        self._chances = chances
        halves = -np.frexp(np.square(chances) * 3.999)[1]
        self._groups = np.minimum(np.minimum(halves, halves // 2 + 2), _GROUPS - 1)

    def tail(self, multipliers: Floats, score: float) -> Tail:
        atoms, counts, mu = atoms_of(multipliers, self._chances, self._groups)
        outcomes, chances = np.empty((2, len(atoms), 2))
        chances[:, 0], chances[:, 1] = 1 - mu, mu
        outcomes[:, 0], outcomes[:, 1] = -atoms * mu, atoms * (1 - mu)
        tail = both_tails(outcomes, chances, counts, score)
        return tail if tail.has_root else tail._replace(log_p=self._bound(multipliers, score))

    def _bound(self, multipliers: Floats, score: float) -> float:
        """Bennett's bound on both tails, from the rows themselves."""
        spread = math.sqrt(np.square(multipliers) @ (self._chances * (1 - self._chances)))
        reach = float(np.abs(multipliers * (1 - self._chances)).max())
        return min(LOG_2 + log_bennett_bound(abs(score) / spread, reach / spread), 0.0)


def both_tails(outcomes: Floats, chances: Floats, counts: Floats, score: float) -> Tail:
    """S is the sum, over i, of `counts[i]` draws from `outcomes[i]` with `chances[i]`."""
    sign, size = math.copysign(1.0, score), abs(score)
    near = solve(sign * outcomes, chances, counts, size)
    far = solve(-sign * outcomes, chances, counts, size)
    log_p = upper_tail(*near[:3])
    # Beyond the end of the range the far tail is empty. The near one is not: it was observed.
    if size <= far[3] * (1 + 1e-9):
        log_p = float(np.logaddexp(log_p, upper_tail(*far[:3])))
    return Tail(min(log_p, 0.0), sign * near[0], size < near[3])


def upper_tail(tilt: float, exponent: float, curvature: float) -> float:
    """Barndorff-Nielsen's r*, or Chernoff's bound at the end of the range, where r* fails."""
    w, u = math.sqrt(max(-2 * exponent, 0.0)), tilt * math.sqrt(curvature)
    if not (w > 1e-4 and u > 0):
        return min(exponent, 0.0)
    return min(float(log_ndtr(-w - math.log(u / w) / w)), exponent)


@kernel(fastmath=True)
def solve(
    outcomes: Floats, chances: Floats, counts: Floats, s: float
) -> tuple[float, float, float, float]:
    """The root t of K′(t) = s by bracketed Newton steps, K(t) − ts, K″(t), and the largest S."""
    tops = np.zeros(len(counts))
    end = reach = variance = 0.0
    for i in range(len(counts)):
        for j in range(outcomes.shape[1]):
            variance += counts[i] * chances[i, j] * outcomes[i, j] * outcomes[i, j]
            if outcomes[i, j] > tops[i]:
                tops[i] = outcomes[i, j]
        end += counts[i] * tops[i]
        if tops[i] > reach:
            reach = tops[i]
    if s > end:
        s = end
    t, low, high = 0.0, 0.0, math.inf
    exponent, gap, curvature = 0.0, s, variance
    for _ in range(80):
        if not curvature > 0:
            return t, exponent, 0.0, end
        # K′ may grow exponentially, so a full step from below can land absurdly far out.
        limit = 3 * t + 6 / reach
        t += gap / curvature
        if t > limit:
            t = limit
        if not low <= t < high:
            t = (low + high) / 2
        exponent, gap, curvature = t * (end - s), s - end, 0.0
        for i in range(len(counts)):
            total = first = second = 0.0
            for j in range(outcomes.shape[1]):
                x = outcomes[i, j] - tops[i]
                mass = chances[i, j] * math.exp(t * x)
                total += mass
                first += mass * x
                second += mass * x * x
            first /= total
            exponent += counts[i] * math.log(total)
            gap -= counts[i] * first
            curvature += counts[i] * (second / total - first * first)
        if gap * gap < 1e-7 * curvature:
            break
        if gap > 0:
            low = t
        else:
            high = t
    return t, exponent, curvature if curvature > 0 else 0.0, end


def atoms_of(
    x: Floats, chances: Floats = _NO_CHANCES, groups: NDArray[np.int32] = _NO_GROUPS
) -> tuple[Floats, Floats, Floats]:
    """The atoms that stand for x, their counts, and their bins' |x|-weighted mean chances."""
    reach = max(float(x.max()), -float(x.min()), 1e-300)
    sums = np.zeros((_CELLS * (_GROUPS if len(groups) else 1), 5))
    _bin_moments(x, chances, groups, 1 / reach, sums)
    atoms = np.empty((3, 2 * len(sums)))
    used = _quadrature(sums, atoms)
    return atoms[0, :used] * reach, atoms[1, :used], atoms[2, :used]


@kernel(fastmath=True)
def _bin_moments(
    x: Floats, chances: Floats, groups: NDArray[np.int32], scale: float, sums: Floats
) -> None:
    grouped, cells = len(groups) > 0, np.empty(_TILE, np.uint32)
    for top in range(0, len(x), _TILE):
        tile = x[top : top + _TILE]
        for i in range(len(tile)):  # A loop of its own, so that the roots are taken in vectors.
            root = math.copysign(math.sqrt(abs(tile[i] * scale)), tile[i])
            cells[i] = np.int32(_BINS + root * (_BINS - 1e-6))
        for i in range(len(tile)):
            cell, value = np.uint64(cells[i]), tile[i] * scale
            if grouped:
                cell += np.uint64(_CELLS * groups[top + i])
                sums[cell, 4] += value * chances[top + i]
            sums[cell, 0] += 1.0
            sums[cell, 1] += value
            sums[cell, 2] += value * value
            sums[cell, 3] += value * value * value


@kernel
def _quadrature(sums: Floats, atoms: Floats) -> int:
    """Two-point Gauss quadrature in each bin. Returns the number of atoms written."""
    used = 0
    for cell in range(len(sums)):
        count = sums[cell, 0]
        if count == 0:
            continue
        mean, square = sums[cell, 1] / count, sums[cell, 2] / count
        variance = square - mean * mean
        chance = abs(sums[cell, 4] / sums[cell, 1]) if mean != 0 else 0.5
        chance = chance if 0 < chance < 0.5 else 0.5
        if variance > 1e-8 * square:
            shift = (sums[cell, 3] / count - mean * (3 * variance + mean * mean)) / (2 * variance)
            half = math.sqrt(shift * shift + variance)
            share = 0.5 - shift / (2 * half)
            atoms[0, used], atoms[1, used] = mean + shift + half, count * share
            atoms[2, used] = chance
            mean, count, used = mean + shift - half, count * (1 - share), used + 1
        atoms[0, used], atoms[1, used], atoms[2, used] = mean, count, chance
        used += 1
    return used
