"""The paper's objective, loss + cost, for the methods that are trained at one price."""

import copy
import math

import torch
from torch import Tensor

from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.training.data import TrainingData, log_shares
from streamsel.acquire.training.method import TorchAgent

#: How many times in a training the agent is tried on the held-out rows.
CHECKS = 20


class ShiftedAgent(TorchAgent):
    """Training on balanced classes gives logits for an even prior. Adding `shift` undoes that."""

    shift: Tensor

    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(outcome.width))


class Objective:
    """Weighs the classes and the money, and remembers the agent at its held-out best."""

    def __init__(
        self, agent: ShiftedAgent, data: TrainingData, cost_weight: float, *, balanced: bool
    ) -> None:
        self.agent, self.data = agent, data
        self.per_money = cost_weight / data.environment.mean_price
        prior = data.loss.prior
        self.balanced = balanced and bool(data.outcome.classes)
        if self.balanced:
            agent.shift.copy_(prior + math.log(len(prior)))
        self._best, self._kept = math.inf, dict[str, Tensor]()

    def weights(self, targets: Tensor) -> Tensor:
        """One over K times the share of each row's class, or ones."""
        return (-self.agent.shift).exp()[targets if self.balanced else 0]

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.data.loss(outputs, targets) * self.weights(targets)

    def saved(self, after: Tensor, before: Tensor) -> Tensor:
        """The mean of the `loss` saved by a change of outputs, if those `after` are calibrated."""
        loss, shift = self.data.loss, self.agent.shift
        if not self.data.outcome.classes:
            return loss(before, loss.means(after)[:, 0])
        return (loss.means(after + shift) * (log_shares(after) - log_shares(before))) @ (
            -shift
        ).exp()

    def errors(self, choices: Tensor, targets: Tensor) -> Tensor:
        return (choices != targets) * self.weights(targets)

    def check(self, done: int, total: int, *, by_errors: bool = False) -> None:
        """Call after each of `total` stretches of training. The last restores the best agent."""
        agent, data = self.agent, self.data
        data.progress("Learning what to ask", done, total)
        if done * CHECKS // total == (done - 1) * CHECKS // total:
            return
        with torch.no_grad():
            final = agent.play(data.environment, data.held)
            outputs, targets = agent.outputs(final) - agent.shift, data.held_targets
        loss = self.errors(outputs.argmax(1), targets) if by_errors else self.loss(outputs, targets)
        value = float((loss + self.per_money * final.spent).mean())
        if value < self._best or not self._kept:
            self._best, self._kept = value, copy.deepcopy(agent.state_dict())
        if done == total:
            agent.load_state_dict(self._kept)
