"""Honest tests of one candidate on independent rows. Each is the most cautious of a few views.

The candidate z comes swept of the model and scaled so that Σ w·z² is about 1. Its score is
S = Σ z·r. A test takes `sums` from each tile of rows, and gives a p-value from their total.
Once that is above `enough`, the costlier views are skipped.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from streamsel.data.frame import Floats
from streamsel.inference.likelihood import Observed, Point
from streamsel.inference.saddlepoint import (
    NO_GROUPS,
    Strata,
    atoms_of,
    binned,
    both_tails,
    upper_root,
)
from streamsel.inference.tails import (
    LOG_2,
    log_student_tail,
)
from streamsel.kernels.jit import kernel

#: Saddlepoint tails are for the tail: a p-value above this is always `enough`.
CENTRE = math.log(0.25)
#: A stratum has about this many rows or more, so that its residuals can stand for a law.
_STRATUM_ROWS, _MOST_STRATA = 100, 8


class Scored(NamedTuple):
    """One channel of a fit, on some rows. A test reads only the fields that it needs."""

    residual: Floats
    weight: Floats
    dispersion: float
    leverage: Any = None
    #: The rows' weights without their sizes, or None.
    own_weights: Floats | None = None
    #: Whether each row had the event, the events that the fit expects of it, and its predictor.
    events: Any = None
    mean: Any = None
    predictor: Any = None


class RowTest(ABC):
    #: Whether `sums` reads the rows' leverage.
    needs_leverage = False

    @abstractmethod
    def sums(self, rows: Scored, swept: Floats) -> tuple[Floats, ...]: ...

    @abstractmethod
    def log_p(self, sums: tuple[Floats, ...], score: float, rank: int, enough: float) -> float:
        """`score` is S over the root of the dispersion, in a model of `rank` coefficients."""


def scored(observed: Observed, point: Point, channel: int, dispersion: float) -> Scored:
    """A channel of a fit on some rows, as the tests read it."""
    events = observed.events
    if events is None:
        events = observed.y == (channel if len(point.eta) > 1 else 1)
    weight = point.information[channel]
    weight = weight if point.mean is point.eta else np.maximum(weight, 1e-300)
    residual, mean, eta = point.score[channel], point.mean[channel], point.eta[channel]
    return Scored(residual, weight, dispersion, None, observed.own_weights, events, mean, eta)


@dataclass(frozen=True, eq=False)
class ContinuousTest(RowTest):
    """For numbers and counts: a skew-corrected HC2 t test, and a tail under the residuals' own law.

    Both are on Pearson residuals, which keep the rows' own weights. A count over a day's exposure
    is nearly always 0, and one over a century's is nearly normal. So rows that have sizes draw
    their errors from strata of like information, which end at the `edges`.
    """

    n_rows: int
    edges: Floats | None = None
    most_freedom: float = math.inf
    needs_leverage = True

    def sums(self, rows: Scored, swept: Floats) -> tuple[Floats, ...]:
        roots = information_roots(rows)
        unit = 1 / math.sqrt(rows.dispersion)
        moments = _sandwich_sums(swept, rows.residual, roots, rows.weight, rows.leverage, unit)
        strata = NO_GROUPS
        if self.edges is not None and len(self.edges):
            # The lowest stratum has sizes down to nothing, so its rows all take the largest.
            strata, roots = strata_of(roots, self.edges), np.maximum(roots, self.edges[0])
        count = 1 if self.edges is None else len(self.edges) + 1
        multipliers = binned(swept * roots, math.sqrt(self.n_rows), strata, count)
        return moments, multipliers, binned(rows.residual / roots, unit, strata, count)

    def log_p(self, sums: tuple[Floats, ...], score: float, rank: int, enough: float) -> float:
        t, freedom = sandwich_t(sums[0], score)
        freedom = min(freedom, max(self.n_rows - rank - 1, 1), self.most_freedom)
        if (log_p := log_student_tail(t, freedom)) > enough:
            return log_p
        law = EmpiricalLaw(sums[1], sums[2], score)
        # A sample that misses the long tail has both a shifted mean and too small a variance.
        log_p = log_student_tail(t / (1 - min(law.skewness, 0.0) * t / 3), freedom)
        if log_p > enough:
            return log_p
        size = abs(score) * math.sqrt(max(self.n_rows - rank, 1))
        return max(log_p, law.both_tails(size) if self.edges is None else law.twice_tail(size))


class EmpiricalLaw:
    """The law of ±S, with the sign of `score`, if errors are drawn from their stratum's residuals.

    It is made from the binned moments of the multipliers and of the residuals.
    """

    def __init__(self, multipliers: Floats, residuals: Floats, score: float) -> None:
        atoms, errors = atoms_of(multipliers), atoms_of(residuals)
        values, chances = _laws(errors.values, errors.counts, errors.groups, len(residuals))
        self._outcomes = math.copysign(1.0, score) * atoms.values[:, None] * values[atoms.groups]
        self._chances, self._counts = chances[atoms.groups], atoms.counts
        squares = self._chances * self._outcomes * self._outcomes
        second = float(self._counts @ squares.sum(axis=1))
        third = float(self._counts @ np.vecdot(squares, self._outcomes))
        self.skewness = third / second**1.5 if second > 0 else 0.0

    def both_tails(self, size: float) -> float:
        return both_tails(self._outcomes, self._chances, self._counts, size)[0]

    def twice_tail(self, size: float) -> float:
        """For a law so skewed that its other tail may be far longer."""
        return min(LOG_2 + upper_root(self._outcomes, self._chances, self._counts, size).log_p, 0.0)


def information_roots(rows: Scored) -> Floats:
    """What a residual is divided by to make it Pearson's, with the row's own weight left in it."""
    return np.sqrt(rows.weight if rows.own_weights is None else rows.weight / rows.own_weights)


def stratum_edges(key: Floats) -> Floats:
    """The upper ends of all strata but the last, which hold equal numbers of rows."""
    count = min(max(len(key) // _STRATUM_ROWS, 1), _MOST_STRATA)
    edges = np.unique(np.quantile(key[:: len(key) // 10_000 + 1], np.arange(1, count) / count))
    return np.asarray(edges[edges < key.max()])


def strata_of(key: Floats, edges: Floats) -> Strata:
    return np.searchsorted(edges, key).astype(np.uint8)


def sandwich_t(moments: Floats, score: float) -> tuple[float, float]:
    """The score over its HC2 error after fitting the candidate, and (Σa²)²/Σa⁴, its freedom."""
    own_score, second, fourth, plain, cross, squared = moments.tolist()
    if not (second > 0 and fourth > 0 and abs(score) > 0):
        return 0.0, 1.0
    slope = own_score / second
    variance = max(plain - slope * (2 * cross - slope * squared), 1e-14 * plain, 1e-300)
    return abs(score) / math.sqrt(variance), second * second / fourth


def one_sided(log_p: float, score: float, second: float, third: float) -> float:
    """The upper tail's part of a two-sided p-value, given the sums of the rows' scores' powers.

    It is half for a symmetric score. With a skewness γ, the odds at a deviate t are exp(γt³/3).
    """
    if not (score > 0 and second > 0):
        return 0.0
    odds = max(third / second**1.5, 0.0) * (-2 * log_p) ** 1.5 / 3
    return log_p + math.log(expit(odds))


@kernel(fastmath=True)
def _sandwich_sums(
    z: Floats, r: Floats, roots: Floats, w: Floats, leverage: Floats, unit: float
) -> Floats:
    """For a = z·root and e = r·unit/root: Σae, Σa², Σa⁴, and Σa²e², Σa³e and Σa⁴ over 1 − h."""
    score = second = fourth = plain = cross = squared = 0.0
    for i in range(len(z)):
        part, square = z[i] * r[i] * unit, (z[i] * roots[i]) ** 2
        free = 1 - leverage[i] - w[i] * z[i] * z[i]
        # A row that would be fitted exactly says nothing of its own variance.
        inflation = 1 / free if free > 1e-5 else 0.0
        score += part
        second += square
        fourth += square * square
        plain += part * part * (inflation if free > 1e-5 else 1.0)
        cross += part * square * inflation
        squared += square * square * inflation
    return np.array([score, second, fourth, plain, cross, squared])


@kernel
def _laws(values: Floats, counts: Floats, groups: Any, n_groups: int) -> tuple[Floats, Floats]:
    """Groups × atoms: each group's centred values and their chances, padded with zeros."""
    ends = np.searchsorted(groups, np.arange(n_groups + 1))
    laws = np.zeros((2, n_groups, np.diff(ends).max()))
    for group in range(n_groups):
        own = values[ends[group] : ends[group + 1]]
        chances = counts[ends[group] : ends[group + 1]].copy()
        chances /= max(chances.sum(), 1e-300)
        centred = own - (chances * own).sum()
        # What the model misses in a whole stratum varies the score as much as noise does.
        ratio = (chances * own * own).sum() / max((chances * centred * centred).sum(), 1e-300)
        laws[0, group, : len(own)] = centred * min(math.sqrt(ratio), 2.0)
        laws[1, group, : len(own)] = chances
    return laws[0], laws[1]
