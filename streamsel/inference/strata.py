"""Tests that draw each row's residual from those of rows like it.

A count over a day's exposure is nearly always 0, and one over a century's is nearly normal. One
law for both would put the rare leaps of the first on the large multipliers of the second.
"""

import math
from functools import cached_property
from itertools import pairwise

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.channel import Channel
from streamsel.inference.honest import sandwich
from streamsel.inference.saddlepoint import atoms_of, solve, upper_tail
from streamsel.inference.tails import LOG_2, log_student_tail

# A stratum has about this many rows or more, so that its residuals can stand for a law.
_STRATUM_ROWS = 100
_MOST_STRATA = 8
# Quantiles are taken from about this many rows.
_SAMPLE_ROWS = 10_000


def edges_of(key: Floats) -> Floats:
    """The upper ends of all strata but the last, which hold equal numbers of rows."""
    count = min(max(len(key) // _STRATUM_ROWS, 1), _MOST_STRATA)
    edges = np.unique(
        np.quantile(key[:: len(key) // _SAMPLE_ROWS + 1], np.arange(1, count) / count)
    )
    return np.asarray(edges[edges < key.max()])


class StratifiedLaw:
    """Errors drawn with replacement from the residuals of the row's own stratum."""

    def __init__(self, residuals: Floats, key: Floats) -> None:
        self._strata = np.searchsorted(edges_of(key), key).astype(np.int8)
        self._order = np.argsort(self._strata, kind="stable")
        ends = np.unique(np.cumsum([0, *np.bincount(self._strata)]))
        self._parts = [slice(start, stop) for start, stop in pairwise(ends.tolist())]
        ordered = residuals[self._order]
        laws = [atoms_of(ordered[part])[:2] for part in self._parts]
        self._values, self._chances = np.zeros((2, len(laws), max(len(law[0]) for law in laws)))
        for stratum, (values, counts) in enumerate(laws):
            chances = counts / counts.sum()
            centred = values - chances @ values
            # What the model misses in a whole stratum varies the score as much as noise does.
            stretch = math.sqrt(chances @ values**2 / max(chances @ centred**2, 1e-300))
            self._values[stratum, : len(values)] = centred * min(stretch, 2.0)
            self._chances[stratum, : len(values)] = chances

    def skewness(self, multipliers: Floats) -> float:
        """That of the score."""
        ordered, second, third = multipliers[self._order], 0.0, 0.0
        for part, values, chances in zip(self._parts, self._values, self._chances, strict=True):
            squares = np.square(ordered[part])
            second += squares.sum() * (chances @ values**2)
            third += (squares @ ordered[part]) * (chances @ values**3)
        return third / second**1.5 if second > 0 else 0.0

    def log_p(self, multipliers: Floats, score: float) -> float:
        """Twice the tail on the score's side, as a skewed law's other tail may be far longer."""
        ordered = multipliers[self._order] * math.copysign(1.0, score)
        found = [atoms_of(ordered[part]) for part in self._parts]
        strata = np.repeat(np.arange(len(found)), [len(atoms) for atoms, _, _ in found])
        atoms, counts = (np.concatenate([one[i] for one in found]) for i in (0, 1))
        outcomes = atoms[:, None] * self._values[strata]
        root = solve(outcomes, self._chances[strata], counts, abs(score))
        return min(LOG_2 + upper_tail(*root[:3]), 0.0)


class SizedTest:
    """For rates and shares: the test of numbers, with the residuals' law taken by strata of size.

    Row weights go with the residuals.
    """

    def __init__(self, channel: Channel, weights: Floats | None) -> None:
        n = len(channel.residual)
        information = np.ones(n) if channel.weight is None else channel.weight
        self._information = information if weights is None else information / weights
        self._residual = channel.residual / max(np.abs(channel.residual).max(), 1e-300)
        self._root = np.sqrt(self._information / self._information.mean())
        self._pearson, self._leverage = self._residual / self._root, channel.leverage
        self._freedom = max(n - channel.rank - 1, 1)
        self._shrinkage = math.sqrt(max(n - channel.rank, 1) / n)

    @cached_property
    def _law(self) -> tuple[StratifiedLaw, Floats]:
        """The lowest stratum has sizes down to nothing, so its rows all take the largest."""
        scale = np.maximum(self._root, np.append(edges_of(self._root), 0.0)[0])
        return StratifiedLaw(self._residual / scale, self._root), scale

    def log_p(self, swept: Floats, log_p: float, enough: float) -> float:
        score, variance, _, freedom = sandwich(swept * self._root, self._pearson, self._leverage)
        if not abs(score) > 0:
            return 0.0
        t = abs(score) / math.sqrt(max(variance, 1e-30 * score * score))
        freedom = min(freedom, self._freedom)
        log_p = max(log_p, log_student_tail(t, freedom))
        if log_p > enough:
            return log_p
        law, scale = self._law
        multipliers = swept * scale
        # A sample that misses the long tail has both a shifted mean and too small a variance.
        t /= 1 - min(math.copysign(1.0, score) * law.skewness(multipliers), 0.0) * t / 3
        tail = law.log_p(multipliers, score * self._shrinkage)
        return max(log_p, log_student_tail(t, freedom), tail)
