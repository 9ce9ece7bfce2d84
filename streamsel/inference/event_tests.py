"""The honest tests for events, which take the score's tail from what the fit expects of each row.

They widen it if the rows vary more than that law says, and doubt the fit where it is sure that
nothing will happen.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import weighted
from streamsel.inference.honest import EmpiricalLaw, RowTest, Scored, strata_of
from streamsel.inference.saddlepoint import (
    Atoms,
    atoms_of,
    binned,
    both_tails,
    upper_root,
)
from streamsel.inference.tails import (
    LOG_2,
    log_bennett_bound,
    log_normal_tail,
    squared_deviate,
)
from streamsel.kernels.jit import kernel

#: Expected events are trusted down to this share of the overall rate of the rarer outcome.
_TRUSTED_SHARE = 0.1
#: Rows are grouped by their outcome, and by what is expected of them: from 4 down to ⅛ by half
#: octaves, and then by octaves.
_GROUPS = 24
_SMALLEST_CHANCE = 1e-12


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
        scale, strata = math.sqrt(self.n_rows * self.rate), strata_of(rows.predictor, self.edges)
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
