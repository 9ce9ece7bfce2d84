"""The built-in rules, and their names."""

import math
import re
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np

from streamsel.errors import StreamselError, fraction, unknown, whole
from streamsel.investing.online import Addis, Lond, Lord, Saffron
from streamsel.investing.spending import LEVEL, ODDS, Account, Floats, SpendingRule
from streamsel.kernels.jit import kernel

# Each bid of a wealth rule depends on the last, so longer runs are worth loading the compiler for.
_LONGEST_UNCOMPILED = 256


@dataclass(frozen=True)
class Universal(SpendingRule):
    """After i failures it spends the share 1 / (S·(i+d)·ln²(i+d+1)) of the stake: Rissanen's prior.

    S makes the shares add up to 1, so a stream of any length leaves some wealth. Offset d = 1
    spends 61% on the first test; a larger one suits a stream whose order says little.
    """

    offset: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "offset", whole("The universal rule's offset", self.offset, 1))

    @property
    def name(self) -> str:
        return "universal" if self.offset == 1 else f"universal-{self.offset}"

    def levels(self, account: Account, m: int) -> Floats:
        k = account.since + self.offset + np.arange(m, dtype=np.float64)
        shares = np.reciprocal(universal_sum(self.offset) * k * np.square(np.log(k + 1)))
        return account.level_for(account.stake * shares)


@cache
def universal_sum(offset: int) -> float:
    """S = Σ 1/(k·ln²(k+1)) over k ≥ offset."""
    k = offset + np.arange(20_000.0)
    # The rest is the integral from `edge` on, split by 1/x = 1/(x+1) + 1/(x(x+1)). The first part
    # is 1/ln(edge+1); with x = edge·eᵗ the second suits Gauss–Laguerre quadrature.
    edge = k[-1] + 0.5
    t, weights = np.polynomial.laguerre.laggauss(16)
    x = edge * np.exp(t)
    rest = 1 / math.log1p(edge) + weights @ (x / (edge * (x + 1) * np.log1p(x) ** 2))
    return float(np.sum(1 / (k * np.log1p(k) ** 2)) + rest)


@dataclass(frozen=True)
class Uniform(SpendingRule):
    """Divides the stake equally among the tests that are left. Until a rejection it is Bonferroni.

    Tests beyond `n_tests`, which defaults to the investor's, have level 0.
    """

    n_tests: int | None = None

    def __post_init__(self) -> None:
        if self.n_tests is not None:
            object.__setattr__(self, "n_tests", whole("n_tests", self.n_tests, 1))

    @property
    def name(self) -> str:
        return "uniform" if self.n_tests is None else f"uniform-{self.n_tests}"

    def levels(self, account: Account, m: int) -> Floats:
        if (n_tests := self.n_tests or account.n_tests) is None:
            raise StreamselError(
                "The uniform rule must know how many tests there are. Give "
                "rules.Uniform(n_tests=…), or use the universal rule, which needs no count."
            )
        left = n_tests - account.tested
        share = 1 / max(left + account.since, 1)
        return account.level_for(account.stake * np.where(np.arange(m) < left, share, 0.0))


class WealthRule(SpendingRule):
    """Bids a function of the wealth in hand, cut to what the accounting allows."""

    _bids_a_cost: ClassVar[bool] = False

    def divisors(self, account: Account, m: int) -> Floats:
        """The next m tests bid W/divisor; a divisor of 0 stands for the wealth-only rule."""
        return np.zeros(m)

    def levels(self, account: Account, m: int) -> Floats:
        bids = _wealth_bids if m <= _LONGEST_UNCOMPILED else _compiled_bids
        odds = account.accounting == ODDS
        return bids(account.wealth, self.divisors(account, m), odds, self._bids_a_cost)


def _wealth_bids(wealth: float, divisors: Floats, odds: bool, as_cost: bool) -> Floats:
    levels = np.zeros(len(divisors))
    for j in range(len(divisors)):
        if wealth < 1e-300:
            break
        if divisors[j] > 0:
            level = wealth / divisors[j]
        else:
            # W − ln2/ln(1+2^(1/W)), rearranged so that it neither overflows nor cancels.
            exponent = math.log(2.0) / wealth
            excess = math.log1p(math.exp(-exponent))
            level = wealth * excess / (exponent + excess)
        if odds and as_cost:
            level /= 1 + level
        level = min(level, wealth / (1 + wealth) if odds else 1.0)
        levels[j] = level
        wealth -= level / (1 - level) if odds else level
    return levels


_compiled_bids = kernel(_wealth_bids)


@dataclass(frozen=True)
class Geometric(WealthRule):
    """Each test costs the share ψ of the wealth that is left."""

    share: float = 0.1

    _bids_a_cost = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "share", fraction("The geometric rule's share", self.share))

    @property
    def name(self) -> str:
        return "geometric" if self.share == Geometric.share else f"geometric-{self.share!r}"

    def divisors(self, account: Account, m: int) -> Floats:
        # Taken from the wealth in hand, levels stay exact long after stake − Σ costs is rounding.
        return np.full(m, 1 / self.share)


@dataclass(frozen=True)
class Zhou(WealthRule):
    """a = W/(2j) for the j-th test of the stream, as in Zhou's streamwise regression."""

    name = "zhou"

    def divisors(self, account: Account, m: int) -> Floats:
        return 2 * (account.tested + 1 + np.arange(m, dtype=np.float64))


@dataclass(frozen=True)
class FosterStine(WealthRule):
    """a = W/(1 + j − last rejection), from Foster and Stine (2008), with their odds accounting."""

    name, accountings = "foster-stine", (ODDS, LEVEL)

    def divisors(self, account: Account, m: int) -> Floats:
        return account.since + 2 + np.arange(m, dtype=np.float64)


@dataclass(frozen=True)
class WealthUniversal(WealthRule):
    """a = W − ln2/ln(1 + 2^(1/W)): the universal rule as a function of the wealth alone.

    It is made for the study of risk, with wealth near 1. At W = 0.05 it bids only 3.4e-9.
    """

    name = "wealth-universal"


@dataclass(frozen=True)
class Revisiting:
    """Asks `select` to test all candidates at one level, which rises until one of them passes.

    It sets no levels for a stream: they come from the auction, which sees the candidates again.
    """

    name = "revisiting"


Rule = SpendingRule | Revisiting


def built_in() -> dict[str, Rule]:
    shares = [Universal(), Universal(20), Geometric(), Uniform()]
    others = [Zhou(), FosterStine(), WealthUniversal(), Lord(), Lond(), Saffron(), Addis()]
    rules: list[Rule] = [*shares, *others, Revisiting()]
    return {rule.name: rule for rule in rules}


def rule_named(rule: str | Rule) -> Rule:
    """The rule itself, or the one that a name such as "zhou" or "geometric-0.25" stands for."""
    if isinstance(rule, Rule):
        return rule
    if isinstance(rule, type) and issubclass(rule, Rule):
        raise StreamselError(f"Give a rule, not its class: write {rule.__name__}().")
    if not isinstance(rule, str):
        raise StreamselError(
            f"A rule is a name or an instance of streamsel.rules.SpendingRule, not {rule!r}."
        )
    known, name = built_in(), rule.strip().lower().replace("_", "-")
    if name in known:
        return known[name]
    family, _, argument = name.partition("-")
    if family in ("universal", "uniform") and argument.isdecimal():
        return (Universal if family == "universal" else Uniform)(int(argument))
    if family == "geometric" and re.fullmatch(r"\d*\.?\d+(e-?\d+)?", argument):
        return Geometric(float(argument))
    raise unknown("spending rule", rule, known)


def check_for_selection(rule: str | Rule) -> Rule:
    """The rule that is named, unless it cannot run inside `select`."""
    rule = rule_named(rule)
    if not isinstance(rule, Revisiting) and rule.needs_p_values:
        raise StreamselError(
            f"The rule {rule.name!r} needs the exact p-value of every test, and select computes "
            "only those that are small enough to pass. Use it through Investor, or select with "
            "'revisiting', 'universal-20' or 'lord++'."
        )
    return rule
