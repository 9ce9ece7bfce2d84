"""Revisiting, with one account of wealth for each generator.

In a round, every candidate is tested against the same model. Each generator stakes the same
fraction f of its wealth W on its m candidates, so it tests them at the level t for which
m·t/(1−t) = f·W. The fraction rises until a candidate passes, and then everyone pays. Once the
model has changed the tests are new, and the next round pays for them again.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any

#: Every round costs at least this fraction. It is fixed before anything is looked at, so any of
#: the candidates that pass at it may be chosen.
OPENING = 0.002
#: The last round stops here, which leaves some wealth for columns that arrive later.
CLOSING = 0.9


@dataclass
class Purse:
    """One generator's wealth, and its totals."""

    share: float
    wealth: float = 0.0
    candidates: int = 0
    tested: int = 0
    spent: float = 0.0
    earned: float = 0.0


class Auction:
    """The generators' purses. Together they never hold more than one budget has earned."""

    def __init__(
        self, shares: Mapping[str, float], breeders: Collection[str], alpha: float, wealth: float
    ) -> None:
        self.alpha = alpha
        self.purses = {name: Purse(share) for name, share in shares.items()}
        self._breeders = tuple(breeders)
        self.deposit(wealth)

    @property
    def wealth(self) -> float:
        return sum(purse.wealth for purse in self.purses.values())

    def deposit(self, amount: float, among: Collection[str] | None = None) -> None:
        """Divide `amount` by share, among all the purses or the named ones."""
        purses = [self.purses[name] for name in among or self.purses]
        total = sum(purse.share for purse in purses)
        for purse in purses:
            purse.wealth += amount * purse.share / total

    def reweigh(self, shares: Mapping[str, float]) -> None:
        """Change these shares. Until the first round is paid, the wealth is divided anew too."""
        for name, share in shares.items():
            self.purses[name].share = share
        if shares and not any(purse.tested for purse in self.purses.values()):
            wealth = self.wealth
            for purse in self.purses.values():
                purse.wealth = 0.0
            self.deposit(wealth)

    def open(self, candidates: Mapping[str, int]) -> None:
        """Set how many candidates each generator has. One with none hands its wealth on."""
        for name, purse in self.purses.items():
            purse.candidates = candidates.get(name, 0)
        if bidders := [name for name, purse in self.purses.items() if purse.candidates]:
            for purse in self.purses.values():
                if not purse.candidates:
                    idle, purse.wealth = purse.wealth, 0.0
                    self.deposit(idle, bidders)

    def level(self, name: str, fraction: float) -> float:
        """The level at which a generator tests when it stakes `fraction`; at most alpha."""
        purse = self.purses[name]
        odds = fraction * purse.wealth / purse.candidates if purse.candidates else 0.0
        return min(odds / (1 + odds), self.alpha)

    def price(self, name: str, log_p: float) -> float:
        """The least fraction at which a candidate with this p-value passes."""
        purse, p = self.purses[name], math.exp(log_p)
        if p > self.alpha or purse.wealth <= 0:
            return math.inf
        return max(OPENING, purse.candidates * p / (1 - p) / purse.wealth)

    def pay(self, fraction: float) -> None:
        """Charge every generator for testing all its candidates at its level."""
        for name, purse in self.purses.items():
            level = self.level(name, fraction)
            cost = min(purse.candidates * level / (1 - level), purse.wealth)
            purse.wealth -= cost
            purse.spent += cost
            purse.tested += purse.candidates

    def reward(self, winner: str) -> None:
        """Pay out alpha: a quarter to all, up to a quarter to breeders, the rest to the winner."""
        purse = self.purses[winner]
        bred = self.alpha * min(sum(self.purses[name].share for name in self._breeders), 1 / 4)
        purse.earned += self.alpha
        purse.wealth += self.alpha * 3 / 4 - bred
        self.deposit(self.alpha / 4, [name for name, p in self.purses.items() if p.candidates])
        self.deposit(bred, self._breeders)

    def forfeit(self, amount: float) -> None:
        """Give up `amount`, or all the wealth if it is less, from each purse in proportion."""
        kept = max(0.0, 1 - amount / self.wealth) if self.wealth > 0 else 0.0
        for purse in self.purses.values():
            purse.spent += purse.wealth * (1 - kept)
            purse.wealth *= kept

    def state(self) -> dict[str, Any]:
        return {name: asdict(purse) for name, purse in self.purses.items()}

    def restore(self, state: Mapping[str, Any]) -> dict[str, Purse]:
        """Give the purses of generators that are not in use, whose wealth the others share."""
        saved = {name: Purse(**fields) for name, fields in state.items()}
        self.purses = {name: saved.pop(name, Purse(p.share)) for name, p in self.purses.items()}
        self.deposit(sum(purse.wealth for purse in saved.values()))
        return saved
