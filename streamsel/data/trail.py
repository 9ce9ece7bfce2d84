"""The audit trail of a selection. Its size does not grow with the number of candidates."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Discovery:
    """One accepted candidate. `position` counts the tests paid for, up to and with its own."""

    name: str
    generator: str
    position: int
    level: float
    log_p_value: float
    wealth_before: float
    wealth: float
    #: True if later terms made it redundant, so that it is not in the model.
    pruned: bool = False

    @property
    def p_value(self) -> float:
        return math.exp(self.log_p_value)


@dataclass(frozen=True)
class Totals:
    """What one generator tested, spent and won, and the wealth that it has left."""

    generator: str
    candidates: int
    tested: int
    accepted: int
    spent: float
    earned: float
    wealth: float


@dataclass(frozen=True)
class Miss:
    """A candidate that came close, and the level that it had to reach."""

    name: str
    generator: str
    log_p_value: float
    level: float

    @property
    def p_value(self) -> float:
        return math.exp(self.log_p_value)


@dataclass(frozen=True)
class Trail:
    """How a model's terms were chosen. `stopped` says in a sentence why selection ended."""

    alpha: float
    rule: str
    initial_wealth: float
    discoveries: tuple[Discovery, ...]
    totals: tuple[Totals, ...]
    misses: tuple[Miss, ...]
    stopped: str
    #: False if a limit or an interrupt ended selection while candidates might still have passed.
    complete: bool

    @property
    def n_tested(self) -> int:
        return sum(totals.tested for totals in self.totals)

    @property
    def wealth(self) -> float:
        return sum(totals.wealth for totals in self.totals)
