"""All that a fitted policy knows. The public `Policy` adds the methods."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch

from streamsel.acquire.serving.agent import IDLE, Agent
from streamsel.acquire.serving.costs import amount, total_price
from streamsel.acquire.serving.environment import Environment
from streamsel.acquire.serving.frontier import Frontier, Plan
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool
from streamsel.data.schema import Schema
from streamsel.data.storage import Json


@dataclass(frozen=True)
class Provenance:
    """What a policy was fitted on. `paths` are the commonest, with their held-out shares."""

    target: str
    missing: str
    schema: Schema
    key: str | None = None
    other_columns: tuple[str, ...] = ()
    n_rows: int = 0
    n_held_out: int = 0
    notes: tuple[str, ...] = ()
    paths: tuple[tuple[tuple[str, ...], float], ...] = ()
    usage: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Strategy:
    method: str
    options: Json
    agent: Agent
    pool: Pool
    outcome: Outcome
    frontier: Frontier
    provenance: Provenance

    @cached_property
    def environment(self) -> Environment:
        return Environment(self.pool, torch.float64)

    def budget(self, mean_cost: float | None, max_cost: float | None) -> tuple[Plan, float, float]:
        """The plan, the effort at which to spend what is left under the cap, and the cap."""
        cap = math.inf if max_cost in (None, math.inf) else amount(max_cost, "max_cost")
        if mean_cost is None:
            budget = self.frontier.default_cost if cap == math.inf else cap
        else:
            budget = (
                total_price(self.pool.prices)
                if mean_cost == math.inf
                else amount(mean_cost, "mean_cost")
            )
        if budget < cap:
            return self.frontier.plan(budget), IDLE, cap
        # Where only the cap binds, saving gains nothing. The thrifty plan still sets the order.
        thrifty = self.frontier.within(cap).effort
        return Plan(thrifty, thrifty), self.frontier.points[-1].effort, cap
