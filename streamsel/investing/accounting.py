"""What a test costs and what a rejection earns, and the account that records both."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamsel.errors import unknown

Floats = NDArray[np.float64]
Amount = TypeVar("Amount", float, Floats)


class Accounting:
    """W ← W − a + α·[p ≤ a]: every test costs its level a.

    Given a range, only a test with low < p ≤ high is paid for, and it costs a/(high − low).
    """

    name = "level"

    def __init__(self, low: float = 0.0, high: float = 1.0) -> None:
        self.low, self.high = low, high

    def cost(self, level: Amount) -> Amount:
        """The most that a failure at `level` can cost."""
        return level / (self.high - self.low)

    def level_for(self, cost: Amount) -> Amount:
        """The level whose failure costs `cost`, before any cap."""
        return cost * (self.high - self.low)

    def charges(self, p: Floats) -> NDArray[np.bool_]:
        """Which failures with these p-values are paid for."""
        return (self.low < p) & (p <= self.high) | (self.low == 0)

    def rejection_cost(self, level: float) -> float:
        # Levels never pass a positive `low`, so only the full range holds rejections.
        return 0.0 if self.low else level

    def payout(self, account: "Account") -> float:
        return account.alpha


class Odds(Accounting):
    """Foster and Stine (2008): a failure costs a/(1−a), and a rejection is free and earns α."""

    name = "odds"

    def cost(self, level: Amount) -> Amount:
        return level / (1 - level)

    def level_for(self, cost: Amount) -> Amount:
        return cost / (1 + cost)

    def rejection_cost(self, level: float) -> float:
        return 0.0


def accounting_named(name: str) -> Accounting:
    known = {books.name: books for books in (Accounting(), Odds())}
    if not isinstance(name, str) or name not in known:
        raise unknown("accounting", name, known)
    return known[name]


@dataclass(frozen=True, slots=True, kw_only=True)
class Account:
    """All that a spending rule may know of the tests so far."""

    alpha: float
    accounting: Accounting
    #: The length of the stream, where it is known.
    n_tests: int | None
    #: The wealth before the first test.
    initial: float
    wealth: float
    #: The wealth just after the last rejection, shrunk in proportion by any forfeit since.
    stake: float
    tested: int = 0
    rejected: int = 0
    #: The failures since the last rejection.
    since: int = 0
    #: The failures that were paid for.
    paid: int = 0
    spent: float = 0.0
    forfeited: float = 0.0
    #: The rule's own JSON state: whatever its `remember` last returned.
    memory: Any = None

    def level_for(self, cost: Amount) -> Amount:
        """The level of a test that costs `cost` if it fails."""
        return self.accounting.level_for(cost)
