"""Online false discovery rate procedures, written as spending rules.

Let c count the past tests that were paid for, and c_k be its value just after rejection k. Then

    B = w₀·γ(c+1) + (α−w₀)·γ(c−c₁+1) + α·Σ_{k≥2} γ(c−c_k+1)

spreads the initial wealth and each payout over the tests that follow it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamsel.errors import StreamselError
from streamsel.investing.accounting import Account, Accounting, Amount, Floats
from streamsel.investing.spending import SpendingRule, fraction


def gamma_lord(j: Floats) -> Floats:
    return 0.07720838 * np.log(np.maximum(j, 2)) / (j * np.exp(np.sqrt(np.log(j))))


def gamma_saffron(j: Floats) -> Floats:
    return 0.4374901658 * j**-1.6


class PaidRange(Accounting):
    """A failure with low < p ≤ high costs a/(high − low), and all other tests are free."""

    name = "window"  # Saved in an investor's state.

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high, self.selective = low, high, low > 0

    def cost(self, level: Amount) -> Amount:
        return level / (self.high - self.low)

    def level_for(self, cost: Amount) -> Amount:
        return cost * (self.high - self.low)

    def charges(self, p: Floats) -> NDArray[np.bool_]:
        return (self.low < p) & (p <= self.high) if self.selective else super().charges(p)

    def rejection_cost(self, level: float) -> float:
        # Levels never pass a positive `low`, so only the full range holds rejections.
        return 0.0 if self.low else level

    def payout(self, account: Account) -> float:
        return account.alpha if account.rejected else max(account.alpha - account.initial, 0.0)


class _OnlineRule(SpendingRule):
    """A procedure whose guarantee rests on its own accounting."""

    def own_accounting(self) -> Accounting:
        return Accounting()

    def accounting(self, name: str | None) -> Accounting:
        own = self.own_accounting()
        if name not in (None, own.name):
            raise StreamselError(
                f"The rule {self.name!r} has an accounting of its own. Leave `accounting` out."
            )
        return own


def _budget(
    gamma: Callable[[Floats], Floats], account: Account, paid: int, marks: list[int], m: int
) -> Floats:
    """B for the next m tests, if each is paid for. `paid` is c, and `marks` are the c_k."""
    starts = np.array([0, *marks], dtype=np.float64)
    amounts = np.full(len(starts), account.alpha)
    amounts[0] = account.initial
    amounts[1:2] = max(account.alpha - account.initial, 0.0)
    budget = np.empty(m)
    step = max(1, (1 << 16) // len(starts))
    for first in range(0, m, step):
        j = paid + 1 + np.arange(first, min(first + step, m), dtype=np.float64)
        budget[first : first + step] = (gamma(j[:, None] - starts) * amounts).sum(axis=1)
    return budget


@dataclass(frozen=True)
class Lord(_OnlineRule):
    """LORD++: a = B, every test being paid for. The initial wealth defaults to α/10."""

    name = "lord++"

    def initial_wealth(self, alpha: float) -> float:
        return alpha / 10

    def own_accounting(self) -> Accounting:
        return PaidRange(0.0, 1.0)

    def levels(self, account: Account, m: int) -> Floats:
        return _budget(gamma_lord, account, account.tested, account.memory or [], m)

    def remember(self, account: Account, p: float | None) -> Any:
        return [*(account.memory or []), account.tested]


@dataclass(frozen=True)
class Lond(_OnlineRule):
    """LOND: a = α·γ(j)·(rejections + 1)."""

    name = "lond"

    def levels(self, account: Account, m: int) -> Floats:
        j = account.tested + 1 + np.arange(m, dtype=np.float64)
        return (account.initial + account.alpha * account.rejected) * gamma_lord(j)


class _AdaptiveRule(_OnlineRule):
    """a = min(λ, (τ−λ)·B), only tests with λ < p ≤ τ being paid for."""

    needs_p_values = True
    candidate: float

    def initial_wealth(self, alpha: float) -> float:
        return alpha / 2

    def levels(self, account: Account, m: int) -> Floats:
        budget = _budget(gamma_saffron, account, account.paid, account.memory or [], m)
        return np.minimum(self.candidate, account.level_for(budget))

    def remember(self, account: Account, p: float | None) -> Any:
        return account.memory if account.since else [*(account.memory or []), account.paid]


@dataclass(frozen=True)
class Saffron(_AdaptiveRule):
    """SAFFRON: p-values up to λ (`candidate`) look like signals and cost nothing."""

    name = "saffron"
    candidate: float = 0.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "candidate", fraction("candidate", self.candidate))

    def own_accounting(self) -> Accounting:
        return PaidRange(self.candidate, 1.0)


@dataclass(frozen=True)
class Addis(_AdaptiveRule):
    """ADDIS: as SAFFRON, and p-values above τ (`discard`) are free too: for conservative nulls."""

    name = "addis"
    candidate: float = 0.25
    discard: float = 0.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "candidate", fraction("candidate", self.candidate))
        object.__setattr__(self, "discard", fraction("discard", self.discard))
        if self.discard <= self.candidate:
            raise StreamselError(
                f"discard ({self.discard}) must be larger than candidate ({self.candidate})."
            )

    def own_accounting(self) -> Accounting:
        return PaidRange(self.candidate, self.discard)
