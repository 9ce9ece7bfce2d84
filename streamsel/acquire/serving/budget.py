"""From a budget and the day's prices to the effort that each case makes.

At other prices than the fit's, the frontier's costs do not hold, so they are simulated. A policy
keeps no training rows for that. It keeps the quantiles of each input within groups of like rows,
and a synthetic row joins quantiles of one group at random.
"""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from streamsel.acquire.serving.costs import UNAVAILABLE, Price, amount, changed_prices, total_price
from streamsel.acquire.serving.environment import IDLE, Agent, Chooser, Environment
from streamsel.acquire.serving.frontier import FINEST_STEP, MODEST_SHARE, Frontier, Plan, Point
from streamsel.acquire.serving.planner import LARGEST_SHIFT
from streamsel.acquire.serving.scales import UNPAID
from streamsel.acquire.serving.strategy import Strategy
from streamsel.data.frame import Floats

#: The tensor of groups × quantiles × inputs, and the most of the first two.
SUMMARY, GROUPS, QUANTILES = "stand_ins", 64, 16
_PLANS_KEPT = 256
#: The default at other prices is found to this step in effort, and with error costs to the second.
_DEFAULT_STEP, _TOTAL_STEP = 1 / 64, 1 / 48
#: A column whose price has risen past the others' needs this much more effort than the frontier's.
_HEADROOM = 0.2
#: Cost does not always rise with effort, so a search goes on until this many times the best.
_DITHER = 1.25
#: In the level of prices, a column that is never bought counts as one that this share buys.
_LEAST_USAGE = 0.01


@dataclass(frozen=True, eq=False)
class Budget:
    """A policy at some `prices`. An effort values a unit of its training money at `level`.

    No case spends more than `cap`. What the plan leaves of that is spent at the effort `spare`.
    """

    strategy: Strategy
    prices: tuple[Price, ...]
    level: float = 1.0
    plan: Plan = Plan(IDLE, IDLE)  # noqa: RUF009 (it is frozen)
    cap: float = math.inf
    spare: float = IDLE

    @cached_property
    def changed(self) -> bool:
        return self.prices != self.strategy.pool.prices

    @cached_property
    def environment(self) -> Environment:
        strategy = self.strategy
        return Environment(strategy.pool, self.prices) if self.changed else strategy.environment

    @cached_property
    def ratios(self) -> Floats:
        """Today's prices over the fit's. A column that was free moves with the level."""
        today, before = self.environment.cost, self.strategy.environment.cost
        ratios = np.full(len(today), self.level)
        np.divide(today, before, out=ratios, where=before > 0)
        return ratios

    @cached_property
    def agent(self) -> Agent:
        agent = self.strategy.agent
        return agent.repriced(self.ratios, self.level) if self.changed else agent

    def chooser(self, efforts: Floats) -> Chooser:
        return self.agent.chooser(self.environment, efforts, self.spare, self.cap)


def resolve_budget(
    strategy: Strategy, mean_cost: float | None, max_cost: float | None, costs: Any
) -> Budget:
    """The budget that `run` and `start` are given."""
    pool, frontier, facts = strategy.pool, strategy.frontier, strategy.provenance
    today = usual = dict(zip(pool.columns, pool.prices, strict=True))
    if costs is not None:
        today = changed_prices(costs, usual, facts.other_columns)
        # What every case arrives with stays free, whatever a price list says.
        today |= {name: usual[name] for name in facts.known if today[name] != UNAVAILABLE}
    cap = math.inf if max_cost in (None, math.inf) else amount(max_cost, "max_cost")
    budget = Budget(strategy, tuple(today.values()), cap=cap)
    if mean_cost is None and frontier.default_effort is not None:
        return _planned(budget, None)  # Errors cost what they did, so the level stays.
    if budget.changed:
        budget = replace(budget, level=_level(budget))
    if mean_cost is None and cap == math.inf:
        return _planned(_without_the_dearest(budget), None)
    if mean_cost == math.inf:
        mean_cost = total_price(budget.prices)
    if mean_cost is not None and (mean := amount(mean_cost, "mean_cost")) < cap:
        return _planned(budget, mean)
    # Where only the cap binds, saving gains nothing. The thrifty plan still sets the order.
    thrifty, spare = frontier.within(cap / budget.level).effort, frontier.top_effort
    if budget.changed:  # A fixed set is the best only at its own prices.
        thrifty, spare = frontier.adaptive(thrifty), _efforts(strategy, _DEFAULT_STEP)[-1]
    return replace(budget, plan=Plan(thrifty, thrifty), spare=spare)


def _level(budget: Budget) -> float:
    """A price index: the median change of price, by what the policy usually spends on each column.

    A mean would let one very dear column make all the others, and itself, look cheap.
    """
    before = budget.strategy.environment.cost
    priced = np.isfinite(budget.ratios) & (before > 0)
    if not priced.any():
        return 1.0
    spending = ((np.array(budget.strategy.provenance.usage) + _LEAST_USAGE) * before)[priced]
    median = np.quantile(budget.ratios[priced], 0.5, weights=spending, method="inverted_cdf")
    return float(median) or 1.0


def _without_the_dearest(budget: Budget) -> Budget:
    """The default seeks its usual accuracy, and would pay any price beyond the trained range."""
    if not budget.changed or not budget.strategy.agent.continuous:
        return budget
    pairs = zip(budget.prices, budget.ratios > math.exp(LARGEST_SHIFT) * budget.level, strict=True)
    return replace(budget, prices=tuple(UNAVAILABLE if dear else price for price, dear in pairs))


def _planned(budget: Budget, mean_cost: float | None) -> Budget:
    """With the plan for a mean cost, or for the default. A simulated one is remembered."""
    frontier, plans = budget.strategy.frontier, budget.strategy.plans
    plan: Plan | None = None
    if mean_cost is None and (effort := frontier.default_effort) is not None:
        if not (budget.changed and budget.strategy.agent.continuous):
            plan = Plan(effort, effort)
    elif not budget.changed or _only_rescaled(budget):
        cost = frontier.default_cost if mean_cost is None else mean_cost / budget.level
        plan = frontier.plan(cost)
    if (plan := plan or plans.get((budget.prices, mean_cost))) is None:
        if len(plans) >= _PLANS_KEPT:
            plans.clear()
        plan = plans[budget.prices, mean_cost] = _Simulation(budget).plan(mean_cost)
    return replace(budget, plan=plan)


def _only_rescaled(budget: Budget) -> bool:
    return all(
        (today.group, today.requires) == (usual.group, usual.requires)
        and math.isclose(today.cost, budget.level * usual.cost, rel_tol=1e-5)
        and math.isclose(today.discounted, budget.level * usual.discounted, rel_tol=1e-5)
        for today, usual in zip(budget.prices, budget.strategy.pool.prices, strict=True)
    )


class _Simulation:
    """Plays synthetic rows at `today`'s prices, and to compare with, at the `usual` ones."""

    def __init__(self, today: Budget) -> None:
        self.strategy = strategy = today.strategy
        self.today, self.usual = today, Budget(strategy, strategy.pool.prices)
        self.frontier, pool = strategy.frontier, strategy.pool
        if SUMMARY not in strategy.tensors:  # In format 1 the inputs are taken to be independent.
            self.rows = pool.typical_positions(GROUPS * QUANTILES)
            return
        summary = strategy.tensors[SUMMARY].astype(np.float64)
        repeated = summary.repeat(GROUPS // len(summary), axis=1)
        self.rows = np.concatenate(np.random.default_rng(0).permuted(repeated, axis=1))
        if strategy.provenance.missing != "result":
            np.nan_to_num(self.rows[:, : len(pool.columns)], copy=False, nan=UNPAID)

    def play(self, budget: Budget, effort: float) -> Point:
        """The variance of the predictions, which grows as they learn, stands for the saving."""
        final = budget.agent.play(budget.environment, self.rows, effort)
        outcome, outputs = self.strategy.outcome, budget.agent.outputs(final)
        variance, cost = float(outcome.means(outputs).var(0).sum()), float(final.spent.mean())
        return Point(effort, cost, expected_saving=variance, expected_errors=outcome.risk(outputs))

    def plan(self, mean_cost: float | None) -> Plan:
        if mean_cost is not None:
            return self._meeting(mean_cost)
        effort = self._modest() if self.frontier.default_effort is None else self._least_total()
        return Plan(effort, effort)

    def _meeting(self, mean_cost: float) -> Plan:
        points = [point for point in self.frontier.points if not point.is_fixed]
        # Synthetic rows are easier or harder than real. At the usual prices, it is known how much.
        like = next((p for p in points if p.cost > mean_cost / self.today.level), points[-1])
        simulated = self.play(self.usual, like.effort).cost
        correction = like.cost / simulated if simulated else 1.0
        cost = cache(lambda effort: correction * self.play(self.today, effort).cost)
        efforts = _efforts(self.strategy, FINEST_STEP)
        above = bisect_right(efforts, mean_cost, lo=1, key=cost)
        nearest = tuple(Point(effort, cost(effort)) for effort in efforts[above - 1 : above + 1])
        return Frontier(nearest, 0).plan(mean_cost)

    def _modest(self) -> float:
        """The least effort that gives up as much as the default did or may, of what is learnt."""
        efforts = _efforts(self.strategy, _DEFAULT_STEP)
        usual, most = (
            self.play(self.usual, e).expected_saving
            for e in (self.frontier.default.effort, efforts[-1])
        )

        def learnt(effort: float) -> float:
            return self.play(self.today, effort).expected_saving

        goal = min(usual / most if most else 0, 1 - MODEST_SHARE) * learnt(efforts[-1])
        return efforts[bisect_left(efforts, goal, hi=len(efforts) - 1, key=learnt)]

    def _least_total(self) -> float:
        least, best = math.inf, IDLE
        for effort in _efforts(self.strategy, _TOTAL_STEP):
            point = self.play(self.today, effort)
            if point.cost > _DITHER * least:
                break
            least, best = min((least, best), (point.cost + point.expected_errors, effort))
        return best


def _efforts(strategy: Strategy, step: float) -> list[float]:
    """The efforts to choose among, in rising order."""
    if not strategy.agent.continuous:
        return [point.effort for point in strategy.frontier.points]
    top = min(max(strategy.frontier.top_effort, 0) + _HEADROOM, 1)
    return [IDLE, *np.arange(0, top, step).tolist()]
