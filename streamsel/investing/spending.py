"""What a test costs and earns, the account of both, and what every spending rule provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Amount = TypeVar("Amount", float, Floats)


@dataclass(frozen=True)
class Accounting:
    """What a test at the level a costs. An investor's state records the `name`.

    - "level": W ← W − a + α·[p ≤ a].
    - "odds", of Foster and Stine (2008): a failure costs a/(1−a), and a rejection is free.
    - "window", of online FDR: only a test with low < p ≤ high is paid for, at a/(high − low).
      The first payout repays the initial wealth.
    """

    name: str
    low: float = 0.0
    high: float = 1.0

    def cost(self, level: Amount) -> Amount:
        """The most that a failure at `level` can cost."""
        return level / (1 - level) if self.name == "odds" else level / (self.high - self.low)

    def level_for(self, cost: Amount) -> Amount:
        """The level whose failure costs `cost`, before any cap."""
        return cost / (1 + cost) if self.name == "odds" else cost * (self.high - self.low)

    def charges(self, p: Floats) -> NDArray[np.bool_]:
        """Which failures with these p-values are paid for."""
        return (self.low < p) & (p <= self.high) | (self.low == 0)

    def rejection_cost(self, level: Amount) -> Amount:
        # Levels never pass a positive `low`, so only the full range holds rejections.
        return 0 * level if self.low or self.name == "odds" else level


LEVEL, ODDS = Accounting("level"), Accounting("odds")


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

    @property
    def payout(self) -> float:
        """What the next rejection earns."""
        repays = self.accounting.name == "window" and not self.rejected
        return max(self.alpha - self.initial, 0.0) if repays else self.alpha


class SpendingRule(ABC):
    """A policy for investing wealth in tests. A rule of your own needs only `levels`.

    A rule never changes: what it knows of the past is in the `Account` that it is handed.

    >>> class Halving(SpendingRule):
    ...     def levels(self, account, m):
    ...         return account.stake * 0.5 ** (account.since + 1 + np.arange(m))
    """

    #: Set this if `remember` must see the p-values of failures too. `select` refuses such a rule.
    needs_p_values: ClassVar[bool] = False
    #: Those that it can run under, the usual one first.
    accountings: tuple[Accounting, ...] = (LEVEL, ODDS)

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def levels(self, account: Account, m: int) -> Floats:
        """The levels of the next m tests, assuming that none of them rejects."""

    def remember(self, account: Account, p: float | None) -> Any:
        """The JSON value that `account.memory` holds from now on.

        It is called with the updated account after each rejection, and after each failure too if
        `needs_p_values`. `p` is None where the caller reported the outcome alone.
        """
        return account.memory

    def initial_wealth(self, alpha: float) -> float:
        return alpha

    def __repr__(self) -> str:
        # Checkpoints compare this text, so it holds no memory address.
        plain = {k: v for k, v in vars(self).items() if " at 0x" not in repr(v)}
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in plain.items())})"
