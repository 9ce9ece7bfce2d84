"""Rules as a user would write them."""

from dataclasses import dataclass

import numpy as np

from streamsel.rules import SpendingRule


class Halving(SpendingRule):
    def levels(self, account, m):
        return account.level_for(account.stake * 0.5 ** (account.since + 1 + np.arange(m)))


@dataclass(frozen=True)
class Constant(SpendingRule):
    level: float

    def levels(self, account, m):
        return np.full(m, self.level)


class Encouraged(SpendingRule):
    """Spends twice as much just after a p-value below one half."""

    needs_p_values = True

    def levels(self, account, m):
        share = 0.2 if account.memory and account.memory["small"] else 0.1
        return account.level_for(account.wealth * share * (1 - share) ** np.arange(m))

    def remember(self, account, p):
        return {"small": p is None or p < 0.5}
