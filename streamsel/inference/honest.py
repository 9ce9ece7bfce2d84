"""Honest tests of one candidate on independent rows. Each is the most cautious of a few views.

The candidate z comes swept of the model and scaled so that Σ w·z² is about 1. Its score is
S = Σ z·r. A test takes `sums` from each tile of rows, and gives a p-value from their total.
Once that is above `enough`, the costlier views are skipped.

The tests for events take the score's tail from what the fit expects of each row. They widen it if
the rows vary more than that law says, and doubt the fit where it is sure that nothing will happen.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from streamsel.data.frame import Floats
from streamsel.inference.basis import weighted
from streamsel.inference.fit import Fit
from streamsel.inference.likelihood import Observed, Point
from streamsel.inference.saddlepoint import (
    NO_GROUPS,
    Atoms,
    Strata,
    atoms_of,
    binned,
    both_tails,
    upper_root,
)
from streamsel.inference.tails import (
    LOG_2,
    log_bennett_bound,
    log_normal_tail,
    log_student_tail,
    squared_deviate,
)
from streamsel.kernels.jit import kernel

#: Saddlepoint tails are for the tail: a p-value above this is always `enough`.
CENTRE = math.log(0.25)
#: A stratum has about this many rows or more, so that its residuals can stand for a law.
_STRATUM_ROWS, _MOST_STRATA = 100, 8
#: Expected events are trusted down to this share of the overall rate of the rarer outcome.
_TRUSTED_SHARE = 0.1
#: Rows are grouped by their outcome, and by what is expected of them: from 4 down to ⅛ by half
#: octaves, and then by octaves.
_GROUPS = 24
_SMALLEST_CHANCE = 1e-12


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


def row_test(fit: Fit, channel: int) -> tuple[RowTest, Scored]:
    """The family's test in one channel, and the rows in memory, which give it its constants."""
    response, point = fit.response, fit.design.held().point(fit.coefficients)
    rows = scored(response.observed, point, channel, fit.dispersion)
    family, n_rows, weights = response.family, response.n_rows, rows.own_weights
    if family.has_classes:
        rate, balance = float(rows.events.mean()), (1.0, 1.0)
        if weights is not None:
            balance = float(weights[rows.events].mean()), float(weights[~rows.events].mean())
        return BernoulliTest(n_rows, max(min(rate, 1 - rate), 1 / n_rows), *balance), rows
    if family.censored:
        unended = response.observed.events is not None
        return HazardTest(n_rows, float(rows.mean.mean()), _edges(rows.predictor), unended), rows
    sized = response.observed.sizes is not None
    return ContinuousTest(n_rows, _edges(_information_roots(rows)) if sized else None), rows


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
        roots = _information_roots(rows)
        unit = 1 / math.sqrt(rows.dispersion)
        moments = _sandwich_sums(swept, rows.residual, roots, rows.weight, rows.leverage, unit)
        strata = NO_GROUPS
        if self.edges is not None and len(self.edges):
            # The lowest stratum has sizes down to nothing, so its rows all take the largest.
            strata, roots = _strata(roots, self.edges), np.maximum(roots, self.edges[0])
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


@dataclass(frozen=True)
class BernoulliTest(RowTest):
    """`rate` is that of the rarer outcome. `on` and `off` are the mean weights of the two."""

    n_rows: int
    rate: float
    on: float = 1.0
    off: float = 1.0

    def sums(self, rows: Scored, swept: Floats) -> tuple[Floats, ...]:
        chance = rows.mean
        if rows.own_weights is not None:
            # Weights that depend on the outcome, as in class balancing, shift the fitted odds.
            # A row's score is then factor·(Y − π), where π is its chance among the actual rows.
            span = self.on * (1 - chance) + self.off * chance
            swept = swept * rows.own_weights / np.where(rows.events, self.on, self.off) * span
            chance = self.off * chance / span
        multipliers, chance, surprises = _turned(swept, chance, rows.events)
        return (binned(multipliers, self._scale, _groups(chance, surprises), 2 * _GROUPS, chance),)

    def log_p(self, sums: tuple[Floats, ...], score: float, rank: int, enough: float) -> float:
        atoms = atoms_of(sums[0])
        a, mu = math.copysign(1.0, score) * atoms.values, atoms.chances
        size = abs(score) * self._scale * math.sqrt(max(1 - rank / self.n_rows, 0.0))
        log_p, tilt = _bernoulli_tail(a, mu, atoms.counts, size)
        odds = mu * np.exp(np.minimum(tilt * a, 300.0))
        tilted = odds / (odds + 1 - mu)
        log_p = _widened(log_p, atoms, tilted, tilted * (1 - tilted))
        if log_p > enough or mu.min() >= _TRUSTED_SHARE * self.rate:
            return log_p
        # The multipliers stretch, so that a surprise keeps its size.
        raised = np.maximum(mu, _TRUSTED_SHARE * self.rate)
        doubted = _bernoulli_tail(a * (1 - mu) / (1 - raised), raised, atoms.counts, size)[0]
        return max(log_p, doubted)

    @property
    def _scale(self) -> float:
        return math.sqrt(self.n_rows * self.rate / 4)


@dataclass(frozen=True, eq=False)
class HazardTest(RowTest):
    """For a Cox model: S = Σ aᵢ(δᵢ − μᵢ), where μᵢ is the hazard that a row lived through.

    Counted in that hazard, events arrive as a Poisson process. Hazards may not be proportional, so
    the tail is checked against the residuals' own law among rows of like risk, up to the `edges`.
    """

    n_rows: int
    rate: float
    edges: Floats
    censored: bool

    def sums(self, rows: Scored, swept: Floats) -> tuple[Floats, ...]:
        scale, strata = math.sqrt(self.n_rows * self.rate), _strata(rows.predictor, self.edges)
        ended = rows.events > 0 if self.censored else np.ones(len(swept), bool)
        multipliers, groups = weighted(swept, rows.own_weights), _groups(rows.mean, ended)
        return (
            binned(multipliers, scale, groups, 2 * _GROUPS, rows.mean),
            binned(swept, scale, strata, len(self.edges) + 1),
            binned(rows.residual, 1 / math.sqrt(self.rate), strata, len(self.edges) + 1),
        )

    def log_p(self, sums: tuple[Floats, ...], score: float, rank: int, enough: float) -> float:
        atoms = atoms_of(sums[0])
        a, size = math.copysign(1.0, score) * atoms.values, abs(score)
        size *= math.sqrt(max(self.n_rows - rank, 0))
        events = atoms.counts * np.maximum(atoms.chances, _TRUSTED_SHARE * self.rate)
        sure = np.ones((len(a), 1))
        root = upper_root(a[:, None], sure, events, size * math.sqrt(self.rate), poisson=True)
        tilted = atoms.chances * np.exp(np.minimum(root.tilt * a, 150.0))
        log_p = _widened(min(LOG_2 + root.log_p, 0.0), atoms, tilted, tilted)
        if log_p > enough:
            return log_p
        return max(log_p, EmpiricalLaw(sums[1], sums[2], score).twice_tail(size))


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


def _information_roots(rows: Scored) -> Floats:
    """What a residual is divided by to make it Pearson's, with the row's own weight left in it."""
    return np.sqrt(rows.weight if rows.own_weights is None else rows.weight / rows.own_weights)


def _edges(key: Floats) -> Floats:
    """The upper ends of all strata but the last, which hold equal numbers of rows."""
    count = min(max(len(key) // _STRATUM_ROWS, 1), _MOST_STRATA)
    edges = np.unique(np.quantile(key[:: len(key) // 10_000 + 1], np.arange(1, count) / count))
    return np.asarray(edges[edges < key.max()])


def _strata(key: Floats, edges: Floats) -> Strata:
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


def _bernoulli_tail(a: Floats, mu: Floats, counts: Floats, size: float) -> tuple[float, float]:
    """Both tails of Σ a(Y − μ), or Bennett's bound at the end of its range; and the tilt."""
    outcomes, chances = np.empty((2, len(a), 2))
    chances[:, 0], chances[:, 1] = 1 - mu, mu
    outcomes[:, 0], outcomes[:, 1] = -a * mu, a * (1 - mu)
    log_p, root = both_tails(outcomes, chances, counts, size)
    if size >= root.end:
        spread = math.sqrt(counts @ (a * a * mu * (1 - mu))) + 1e-300
        reach = float(np.abs(outcomes[:, 1]).max()) + 1e-300
        log_p = min(LOG_2 + log_bennett_bound(size / spread, reach / spread), 0.0)
    return log_p, root.tilt


def _widened(log_p: float, atoms: Atoms, means: Floats, variances: Floats) -> float:
    """Allow for Σa²(y − μ)² beyond Σa²·variance, in the model that includes the candidate."""
    squares = atoms.counts * atoms.values**2
    seen, expected = squares @ np.square(atoms.groups % 2 - means), squares @ variances
    if not seen > expected > 0:
        return log_p
    return float(log_normal_tail(squared_deviate(log_p) * expected / seen))


@kernel(fastmath=True)
def _turned(a: Floats, chance: Floats, events: Any) -> tuple[Floats, Floats, Any]:
    """Each row turned so that its outcome 1 is the less likely one."""
    signed, rarer, surprises = np.empty(len(a)), np.empty(len(a)), np.empty(len(a), np.bool_)
    for i in range(len(a)):
        turned = chance[i] > 0.5
        signed[i] = -a[i] if turned else a[i]
        rarer[i] = max(1 - chance[i] if turned else chance[i], _SMALLEST_CHANCE)
        surprises[i] = events[i] != turned
    return signed, rarer, surprises


@kernel
def _groups(expected: Floats, outcomes: Any) -> Any:
    """The half octaves below 4 are the bits of a float32, counted down from those of 4."""
    bits, groups = expected.astype(np.float32).view(np.int32), np.empty(len(expected), np.uint8)
    for i in range(len(bits)):
        halves = max(258 - (bits[i] >> 22), 0)
        groups[i] = 2 * min(halves, halves // 2 + 5, _GROUPS - 1) + outcomes[i]
    return groups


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
