"""Online false discovery rate procedures, written as spending rules.

Let c count the past tests that were paid for, and c_k be its value just after rejection k. Then

    B = w₀·γ(c+1) + (α−w₀)·γ(c−c₁+1) + α·Σ_{k≥2} γ(c−c_k+1)

spreads the initial wealth and each payout over the tests that follow it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsel.errors import StreamselError, fraction
from streamsel.investing.spending import LEVEL, Account, Accounting, Floats, SpendingRule

_MOST_CELLS = 1 << 16


def gamma_lord(j: Floats) -> Floats:
    return 0.07720838 * np.log(np.maximum(j, 2)) / (j * np.exp(np.sqrt(np.log(j))))


def gamma_saffron(j: Floats) -> Floats:
    return 0.4374901658 * j**-1.6


@dataclass(frozen=True)
class Lond(SpendingRule):
    """LOND: a = α·γ(j)·(rejections + 1)."""

    name, accountings = "lond", (LEVEL,)

    def levels(self, account: Account, m: int) -> Floats:
        j = account.tested + 1 + np.arange(m, dtype=np.float64)
        return (account.initial + account.alpha * account.rejected) * gamma_lord(j)


@dataclass(frozen=True)
class Lord(SpendingRule):
    """LORD++: a = B, and every test is paid for.

    It is the case λ = 0, τ = 1 of a = min(λ, (τ−λ)·B), where tests with λ < p ≤ τ are paid for.
    """

    name, candidate, discard = "lord++", 0.0, 1.0

    @property
    def accountings(self) -> tuple[Accounting, ...]:  # type: ignore[override]
        return (Accounting("window", self.candidate, self.discard),)

    def initial_wealth(self, alpha: float) -> float:
        return alpha / 2 if self.candidate else alpha / 10

    def levels(self, account: Account, m: int) -> Floats:
        gamma = gamma_saffron if self.candidate else gamma_lord
        starts = np.array([0, *(account.memory or [])], dtype=np.float64)
        amounts = np.full(len(starts), account.alpha)
        amounts[0] = account.initial
        amounts[1:2] = max(account.alpha - account.initial, 0.0)
        tests = self._count(account) + 1 + np.arange(m, dtype=np.float64)
        pieces = np.array_split(tests, 1 + m * len(starts) // _MOST_CELLS)
        budget = np.concatenate(
            [(gamma(j[:, None] - starts) * amounts).sum(axis=1) for j in pieces]
        )
        return np.minimum(account.level_for(budget), self.candidate or np.inf)

    def remember(self, account: Account, p: float | None) -> Any:
        """The c_k."""
        return account.memory if account.since else [*(account.memory or []), self._count(account)]

    def _count(self, account: Account) -> int:
        """c. With λ = 0, a rejection is paid for too."""
        return account.paid if self.candidate else account.tested


@dataclass(frozen=True)
class Saffron(Lord):
    """SAFFRON: p-values up to λ (`candidate`) look like signals and cost nothing."""

    name, needs_p_values = "saffron", True
    candidate: float = 0.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "candidate", fraction("candidate", self.candidate))


@dataclass(frozen=True)
class Addis(Saffron):
    """ADDIS: as SAFFRON, and p-values above τ (`discard`) are free too: for conservative nulls."""

    name = "addis"
    candidate: float = 0.25
    discard: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "discard", fraction("discard", self.discard))
        if self.discard <= self.candidate:
            raise StreamselError(
                f"discard ({self.discard}) must be larger than candidate ({self.candidate})."
            )
