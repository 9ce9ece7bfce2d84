"""The paper's objective, loss + cost, for the methods that are trained at one price."""

import copy
import math

import torch
from torch import Tensor

from streamsel.acquire.agent import Agent, Problem
from streamsel.acquire.environment import State
from streamsel.acquire.frontier import play_all

#: How many times in a training the agent is tried on the held-out rows.
CHECKS = 20


class Objective:
    """Weighs the classes and the money, and remembers the agent at its held-out best.

    A classifier trained on balanced classes has logits for an even prior. Adding `shift` gives
    those for the real one.
    """

    def __init__(self, problem: Problem, cost_weight: float, *, balanced: bool) -> None:
        self.problem = problem
        self.per_money = cost_weight / problem.environment.mean_price
        prior = problem.outcome.prior(problem.targets)
        self.balanced = balanced and bool(problem.outcome.classes)
        self.shift = prior + math.log(len(prior)) if self.balanced else torch.zeros_like(prior)
        self._best, self._kept = math.inf, dict[str, Tensor]()

    def weights(self, targets: Tensor) -> Tensor:
        """One over K times the share of each row's class, or ones."""
        if self.balanced:
            return (-self.shift).exp()[targets]
        return torch.ones_like(targets, dtype=self.shift.dtype)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.problem.outcome.loss(outputs, targets) * self.weights(targets)

    def errors(self, choices: Tensor, targets: Tensor) -> Tensor:
        return (choices != targets) * self.weights(targets)

    def check(self, agent: Agent, done: int, total: int, *, by_errors: bool = False) -> None:
        """Call after each of `total` stretches of training. The last restores the best agent."""
        problem = self.problem
        problem.progress("Learning what to ask", done, total)
        if done * CHECKS // total == (done - 1) * CHECKS // total:
            return
        with torch.no_grad():
            value = self._value(agent, play_all(agent, problem, problem.held, 1.0), by_errors)
        if value < self._best or not self._kept:
            self._best, self._kept = value, copy.deepcopy(agent.state_dict())
        if done == total:
            agent.load_state_dict(self._kept)

    def _value(self, agent: Agent, final: State, by_errors: bool) -> float:
        outputs, targets = agent.outputs(final) - self.shift, self.problem.held_targets
        loss = self.errors(outputs.argmax(1), targets) if by_errors else self.loss(outputs, targets)
        return float((loss + self.per_money * final.spent).mean())
