"""From a budget and the day's prices to the effort that each case makes."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from streamsel.acquire.serving.agent import IDLE, Agent
from streamsel.acquire.serving.costs import UNAVAILABLE, Price, amount, changed_prices, total_price
from streamsel.acquire.serving.environment import Environment, FullRows
from streamsel.acquire.serving.frontier import (
    FINEST_STEP,
    MODEST_SHARE,
    Frontier,
    FrontierPoint,
    Plan,
)
from streamsel.acquire.serving.planner import LARGEST_SHIFT
from streamsel.acquire.serving.strategy import Strategy
from streamsel.acquire.serving.synthetic import synthetic_rows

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
class Pricing:
    """A policy at some `prices`. An effort values a unit of its training money at `level`."""

    strategy: Strategy
    prices: tuple[Price, ...]
    level: float = 1.0

    @cached_property
    def changed(self) -> bool:
        return self.prices != self.strategy.pool.prices

    @cached_property
    def environment(self) -> Environment:
        strategy = self.strategy
        return Environment(strategy.pool, self.prices) if self.changed else strategy.environment

    @cached_property
    def agent(self) -> Agent:
        if not self.changed:
            return self.strategy.agent
        today, before = self.environment.cost, self.strategy.environment.cost
        ratios = np.divide(today, before, out=np.full_like(today, self.level), where=before > 0)
        return self.strategy.agent.repriced(ratios, self.level)

    def play(self, rows: FullRows, effort: float) -> "_Play":
        final, outcome = self.agent.play(self.environment, rows, effort), self.strategy.outcome
        means = outcome.means(self.agent.outputs(final))
        errors = (means @ outcome.penalties).min(1).mean()
        return _Play(float(final.spent.mean()), float(means.var(0).sum()), float(errors))


class _Play(NamedTuple):
    cost: float
    #: The variance of the predictions, which grows with what they know.
    variance: float
    #: The mean cost of the errors, by the predictor's own account.
    errors: float


@dataclass(frozen=True)
class Budget:
    """A plan, a cap on each case, and the effort at which to spend what is left under the cap."""

    pricing: Pricing
    plan: Plan
    cap: float
    spare: float = IDLE


def resolve_budget(
    strategy: Strategy, mean_cost: float | None, max_cost: float | None, costs: Any
) -> Budget:
    pool, frontier = strategy.pool, strategy.frontier
    pricing = Pricing(strategy, pool.prices)
    if costs is not None:
        facts, usual = strategy.provenance, dict(zip(pool.columns, pool.prices, strict=True))
        today = changed_prices(costs, usual, facts.other_columns)
        # What every case arrives with stays free, whatever a price list says.
        today |= {name: usual[name] for name in facts.known if today[name] != UNAVAILABLE}
        pricing = Pricing(strategy, tuple(today.values()))
    cap = math.inf if max_cost in (None, math.inf) else amount(max_cost, "max_cost")
    if mean_cost is None and frontier.default_effort is not None:
        # Errors cost what they did, so the level stays. The best effort may still move.
        plan = Plan(frontier.default_effort, frontier.default_effort)
        if pricing.changed and strategy.agent.continuous:
            plan = _remembered(pricing, None, lambda: _simulated_least_total(pricing))
        return Budget(pricing, plan, cap)
    if pricing.changed:
        pricing = replace(pricing, level=_level(pricing))
    if mean_cost is None and cap == math.inf:
        pricing = _without_the_dearest(pricing)
        return Budget(pricing, _plan(pricing, None), cap)
    if mean_cost == math.inf:
        mean_cost = total_price(pricing.prices)
    if mean_cost is not None and (mean := amount(mean_cost, "mean_cost")) < cap:
        return Budget(pricing, _plan(pricing, mean), cap)
    # Where only the cap binds, saving gains nothing. The thrifty plan still sets the order.
    thrifty = frontier.within(cap / pricing.level).effort
    if pricing.changed:  # A fixed set is the best only at its own prices.
        thrifty = frontier.adaptive(thrifty)
    spare = _efforts(strategy, _DEFAULT_STEP)[-1] if pricing.changed else frontier.top_effort
    return Budget(pricing, Plan(thrifty, thrifty), cap, spare)


def _level(pricing: Pricing) -> float:
    """A price index: the median change of price, by what the policy usually spends on each column.

    A mean would let one very dear column make all the others, and itself, look cheap.
    """
    today, before = pricing.environment.cost, pricing.strategy.environment.cost
    priced = np.isfinite(today) & (before > 0)
    basket = (np.array(pricing.strategy.provenance.usage) + _LEAST_USAGE)[priced]
    if not priced.any():
        return 1.0
    ratios, spending = today[priced] / before[priced], basket * before[priced]
    return float(np.quantile(ratios, 0.5, weights=spending, method="inverted_cdf")) or 1.0


def _without_the_dearest(pricing: Pricing) -> Pricing:
    """The default seeks its usual accuracy, and would pay any price beyond the trained range."""
    if not pricing.changed or not pricing.strategy.agent.continuous:
        return pricing
    today, before = pricing.environment.cost, pricing.strategy.environment.cost
    beyond = (before > 0) & (today > math.exp(LARGEST_SHIFT) * pricing.level * before)
    pairs = zip(pricing.prices, beyond, strict=True)
    return replace(pricing, prices=tuple(UNAVAILABLE if dear else price for price, dear in pairs))


def _plan(pricing: Pricing, mean_cost: float | None) -> Plan:
    """For a mean cost, or for the default. At other prices the measured costs do not hold."""
    frontier = pricing.strategy.frontier
    if not pricing.changed or _only_rescaled(pricing):
        return frontier.plan(
            frontier.default_cost if mean_cost is None else mean_cost / pricing.level
        )
    if mean_cost is None:
        return _remembered(pricing, None, lambda: _simulated_default(pricing))
    return _remembered(pricing, mean_cost, lambda: _simulated(pricing, mean_cost))


def _remembered(pricing: Pricing, mean_cost: float | None, simulate: Callable[[], Plan]) -> Plan:
    plans, question = pricing.strategy.plans, (pricing.prices, mean_cost)
    if (plan := plans.get(question)) is None:
        if len(plans) >= _PLANS_KEPT:
            plans.clear()
        plan = plans[question] = simulate()
    return plan


def _simulated_least_total(pricing: Pricing) -> Plan:
    rows, least, best = synthetic_rows(pricing.strategy), math.inf, IDLE
    for effort in _efforts(pricing.strategy, _TOTAL_STEP):
        cost, _, errors = pricing.play(rows, effort)
        if cost > _DITHER * least:
            break
        if cost + errors < least:
            least, best = cost + errors, effort
    return Plan(best, best)


def _only_rescaled(pricing: Pricing) -> bool:
    today, before = pricing.environment, pricing.strategy.environment
    return (
        np.array_equal(today.panels, before.panels)
        and all(
            a.requires == b.requires
            for a, b in zip(pricing.prices, before.pool.prices, strict=True)
        )
        and np.allclose(today.cost, pricing.level * before.cost, atol=0)
        and np.allclose(today.discounted, pricing.level * before.discounted, atol=0)
    )


def _simulated_default(pricing: Pricing) -> Plan:
    """The least effort that gives up as much as the default did or may, of what can be learnt."""
    strategy, efforts = pricing.strategy, _efforts(pricing.strategy, _DEFAULT_STEP)
    rows, trained = synthetic_rows(strategy), Pricing(strategy, strategy.pool.prices)
    usual, most = (
        trained.play(rows, e).variance for e in (strategy.frontier.default.effort, efforts[-1])
    )
    goal = (
        min(usual / most if most else 0, 1 - MODEST_SHARE)
        * pricing.play(rows, efforts[-1]).variance
    )
    least = bisect_left(
        efforts, goal, hi=len(efforts) - 1, key=lambda e: pricing.play(rows, e).variance
    )
    return Plan(efforts[least], efforts[least])


def _simulated(pricing: Pricing, mean_cost: float) -> Plan:
    strategy, efforts = pricing.strategy, _efforts(pricing.strategy, FINEST_STEP)
    rows, points = synthetic_rows(strategy), [p for p in strategy.frontier.points if not p.is_fixed]
    # Synthetic rows are easier or harder than real. At the training prices, it is known how much.
    like = next((p for p in points if p.cost > mean_cost / pricing.level), points[-1])
    simulated = Pricing(strategy, strategy.pool.prices).play(rows, like.effort).cost
    correction = like.cost / simulated if simulated else 1.0
    cost = cache(lambda effort: correction * pricing.play(rows, effort).cost)
    above = bisect_right(efforts, mean_cost, lo=1, key=cost)
    low, high = efforts[above - 1], efforts[min(above, len(efforts) - 1)]
    return Frontier((FrontierPoint(low, cost(low)), FrontierPoint(high, cost(high))), 0).plan(
        mean_cost
    )


def _efforts(strategy: Strategy, step: float) -> list[float]:
    """The efforts to choose among, in rising order."""
    if not strategy.agent.continuous:
        return [point.effort for point in strategy.frontier.points]
    top = min(max(strategy.frontier.top_effort, 0) + _HEADROOM, 1)
    return [IDLE, *np.arange(0, top, step).tolist()]
