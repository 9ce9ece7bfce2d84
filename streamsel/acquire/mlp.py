"""The comparison that pays for everything: a perceptron on all the columns."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from streamsel.acquire.agent import Agent, Method, Problem, descend, perceptron
from streamsel.acquire.encoders import NaiveEncoder
from streamsel.acquire.environment import State
from streamsel.acquire.objective import Objective
from streamsel.acquire.outcome import Outcome
from streamsel.acquire.pool import Pool


class Exhaustive(Agent):
    shift: Tensor

    def __init__(self, pool: Pool, outcome: Outcome, width: int) -> None:
        super().__init__()
        self.encoder = NaiveEncoder(pool)
        self.layers = perceptron(self.encoder.width, width, width, outcome.width)
        self.register_buffer("shift", torch.zeros(outcome.width))

    def advantages(self, state: State, prices: Tensor, effort: Tensor) -> Tensor:
        return 1 / (1 + prices)  # The cheapest first, which opens each panel at its lowest price.

    def outputs(self, state: State) -> Tensor:
        outputs: Tensor = self.layers(self.encoder(state)) + self.shift
        return outputs


@dataclass(frozen=True, kw_only=True)
class MLP(Method):
    """Two hidden layers of `width`, trained for `epochs` and kept at its held-out best."""

    name: ClassVar[str] = "mlp"
    balanced: bool = True
    width: int = 100
    epochs: int = 40
    batch: int = 128
    learning_rate: float = 1e-3

    def build(self, pool: Pool, outcome: Outcome) -> Exhaustive:
        return Exhaustive(pool, outcome, self.width)

    def train(self, agent: Agent, problem: Problem) -> None:
        assert isinstance(agent, Exhaustive)
        objective = Objective(problem, 0.0, balanced=self.balanced)
        agent.shift.copy_(objective.shift)
        positions = problem.train.positions
        inputs = agent.encoder.of(positions, torch.ones_like(positions, dtype=torch.bool))
        optimiser = torch.optim.Adam(agent.parameters(), self.learning_rate, fused=True)
        for epoch in range(1, self.epochs + 1):
            for rows in problem.shuffled(len(inputs)).split(self.batch):
                loss = objective.loss(agent.layers(inputs[rows]), problem.targets[rows])
                descend(optimiser, loss.mean())
            objective.check(agent, epoch, self.epochs)
