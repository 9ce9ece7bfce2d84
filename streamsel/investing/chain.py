"""A spending rule as a finite Markov chain, which is what the Bellman recursion can work on.

A rule whose level follows from its wealth has a grid of wealths for states. Any other has pairs
(stake, failures since the last rejection). A move that ends between two nodes goes to either, in
proportion, which is linear interpolation of the value function.
"""

import math
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from streamsel.errors import StreamselError
from streamsel.investing.investor import Investor, plan
from streamsel.investing.spending import Floats, SpendingRule
from streamsel.investing.testimator import threshold

Indices = NDArray[np.int64]
_MOST_NODES = 800
# A smaller level is about to underflow, and counts as 0.
_LEAST_LEVEL = 1e-290


@dataclass(frozen=True)
class Chain:
    """Arrays are indexed [test, state], with one row if the rule ignores the test's number.

    After a failure (outcome 0) or a rejection (1) the state is `targets[test, outcome, state, 1]`,
    the richer neighbour, with the chance `weights[test, outcome, state]`, and else `[..., 0]`.
    """

    levels: Floats
    targets: Indices
    weights: Floats
    start: int
    #: The wealths of the nodes, or their stakes if there is more than one age.
    amounts: Floats
    #: The nodes' numbers of failures since the last rejection. State = age index·amounts + amount.
    ages: Floats = field(default_factory=lambda: np.zeros(1))

    def nearest(self, investor: Investor) -> int:
        account = investor.account
        amount = account.stake if len(self.ages) > 1 else account.wealth
        column = np.abs(self.amounts - amount).argmin()
        return int(np.abs(self.ages - account.since).argmin() * len(self.amounts) + column)


#: The oracle makes no test, so it has one state and never leaves it.
ORACLE = Chain(
    np.zeros((1, 1)), np.zeros((1, 2, 1, 2), np.int64), np.zeros((1, 2, 1)), 0, np.ones(1)
)


def chain_of(investor: Investor, n_tests: int, spacing: float) -> Chain:
    """The chain whose neighbouring nodes differ by about the share `spacing`."""
    paths = _Paths(investor, n_tests)
    timed, aged = paths.dependence()
    times = range(n_tests if timed else 1)
    return (_stake_chain if aged else _wealth_chain)(paths, times, spacing * (1 + timed))


class _Paths:
    """Runs of failures that follow a rejection, asked of the rule's own investor."""

    def __init__(self, investor: Investor, n_tests: int) -> None:
        self.rule, self.opening, self.n_tests = investor.rule, investor.account, n_tests
        if self.rule.needs_p_values or type(self.rule).remember is not SpendingRule.remember:
            raise self._too_much_memory()
        self.least_stake = min(self.opening.wealth, investor.alpha)
        # Rejecting every time is the way to the most wealth.
        lucky, self.most = copy(investor), max(self.opening.wealth, investor.alpha)
        for _ in range(n_tests - 1):
            lucky.reject()
            self.most = max(self.most, lucky.wealth)

    def after(self, stake: float, tested: int, m: int, rejected: int = 1) -> tuple[Floats, Floats]:
        """The levels of m failures that start with `stake`, and the wealth before each."""
        account = replace(self.opening, wealth=stake, stake=stake, tested=tested, rejected=rejected)
        levels, wealth = plan(self.rule, account, m)
        if not levels.min() > _LEAST_LEVEL:
            raise StreamselError(
                f"The level of the rule {self.rule.name!r} falls to 0 by test "
                f"{tested + int(np.argmin(levels > _LEAST_LEVEL)) + 1}, and from there its risk "
                "has no bound. Use fewer tests, or a rule that spends more slowly."
            )
        return levels, wealth[:-1]

    def reward(self, levels: Floats, wealth: Floats) -> Floats:
        cost = self.opening.accounting.rejection_cost(levels)
        return np.asarray(np.maximum(wealth - cost, 0) + self.opening.payout)

    def dependence(self) -> tuple[bool, bool]:
        """Whether levels depend on the test's number, and on the failures since a rejection."""
        n, timed, aged = self.n_tests, False, False
        same = partial(np.allclose, rtol=1e-7, atol=0)
        for stake in (self.least_stake, self.most):
            levels, wealth = self.after(stake, 0, n, rejected=0)
            for j in {1, 2, n // 3, n - 1} & set(range(1, n)):
                later = self.after(stake, j, n - j)[0]
                if not same(later, self.after(stake, j, n - j, rejected=j + 1)[0]):
                    raise self._too_much_memory()
                timed |= not same(later, levels[: n - j])
                aged |= not same(self.after(wealth[j], j, 1)[0], levels[j : j + 1])
        return timed, aged

    def _too_much_memory(self) -> StreamselError:
        return StreamselError(
            f"The levels of the rule {self.rule.name!r} depend on all of its past "
            "rejections, which is too many states for the Bellman recursion. Use a rule that looks "
            "only at its wealth and its last rejection, such as 'universal' or 'geometric'."
        )


def _wealth_chain(paths: _Paths, times: range, spacing: float) -> Chain:
    least = paths.after(paths.least_stake, 0, paths.n_tests)[1][-1]

    def first_levels(wealths: Floats, tested: int) -> Floats:
        return np.array([paths.after(w, tested, 1)[0][0] for w in wealths])

    # Nodes lie evenly along a scale that counts changes both in the threshold, which sets today's
    # risk, and in the wealth that a rejection would leave.
    fine = np.geomspace(least, paths.most, 400)
    steps = 3 * np.abs(np.diff(np.log1p(threshold(first_levels(fine, 0)))))
    scale = np.append(0, np.cumsum(steps + np.diff(np.log(fine + paths.opening.alpha))))
    marks = np.linspace(0, scale[-1], min(2 + int(scale[-1] / spacing), _MOST_NODES))
    nodes, start = _with(np.exp(np.interp(marks, scale, np.log(fine))), paths.opening.wealth)

    levels = np.array([first_levels(nodes, j) for j in times])
    wealth = np.broadcast_to(nodes, levels.shape)
    failed = np.maximum(wealth - paths.opening.accounting.cost(levels), nodes[0])
    ends = np.stack([failed, paths.reward(levels, wealth)], axis=1)
    return Chain(levels, *_between(np.log(nodes), np.log(ends)), start, nodes)


def _stake_chain(paths: _Paths, times: range, spacing: float) -> Chain:
    n, alpha = paths.n_tests, paths.opening.alpha
    count = 2 + int(math.log(paths.most / alpha) / (2 * spacing))
    stakes, start = _with(np.geomspace(alpha, paths.most, count), paths.opening.wealth)
    steps = [0]
    while steps[-1] < n - 1:
        steps.append(min(n - 1, steps[-1] + max(1, int(3 * spacing * steps[-1]))))
    ages = np.array(steps)

    shape = (len(times), len(ages), len(stakes))
    levels, wealth = np.empty(shape), np.empty(shape)
    for column, stake in enumerate(stakes):
        for last in times:
            run = paths.after(stake, last, n - last)
            # The first run fills every row. Ages above a test's number are only interpolated.
            reached = np.flatnonzero(ages < n - last)
            tests = last + ages[reached] if last else slice(None)
            for table, values in zip((levels, wealth), run, strict=True):
                table[tests, reached, column] = values[ages[reached]]

    older, chance = _between(ages.astype(np.float64), ages + 1.0)
    failed = older[:, None, ::-1] * len(stakes) + np.arange(len(stakes))[:, None]
    rewarded, richer = _between(np.log(stakes), np.log(paths.reward(levels, wealth)))
    targets = np.stack([np.broadcast_to(failed, rewarded.shape), rewarded], axis=1)
    weights = np.stack([np.broadcast_to(1 - chance[:, None], shape), richer], axis=1)
    return Chain(
        levels.reshape(len(times), -1),
        targets.reshape(len(times), 2, -1, 2),
        weights.reshape(len(times), 2, -1),
        start,
        stakes,
        ages.astype(np.float64),
    )


def _with(nodes: Floats, start: float) -> tuple[Floats, int]:
    """Distinct nodes that include `start`, and its index."""
    nodes = np.unique(np.append(nodes[np.abs(nodes - start) > 1e-9 * start], start))
    return nodes, int(np.searchsorted(nodes, start))


def _between(nodes: Floats, values: Floats) -> tuple[Indices, Floats]:
    """The nodes below and above each value, on a last axis, and the weight of the one above."""
    position = np.interp(values, nodes, np.arange(len(nodes)))
    below = position.astype(np.int64)
    return np.stack([below, np.minimum(below + 1, len(nodes) - 1)], axis=-1), position - below
