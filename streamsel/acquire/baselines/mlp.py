"""The comparison that pays for everything: a perceptron on all the columns."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from streamsel.acquire.baselines.encoders import NaiveEncoder
from streamsel.acquire.baselines.objective import Objective, ShiftedAgent
from streamsel.acquire.serving.environment import CaseState
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.training.method import Method, TrainingData, descend, perceptron


class Exhaustive(ShiftedAgent):
    def __init__(self, pool: Pool, outcome: Outcome, width: int) -> None:
        super().__init__(outcome)
        self.encoder = NaiveEncoder(pool)
        self.layers = perceptron(self.encoder.width, width, width, outcome.width)

    def advantages(self, state: CaseState, prices: Tensor, effort: Tensor) -> Tensor:
        return 1 / (1 + prices)  # The cheapest first, which opens each panel at its lowest price.

    def outputs(self, state: CaseState) -> Tensor:
        outputs: Tensor = self.layers(self.encoder(state)) + self.shift
        return outputs


@dataclass(frozen=True, kw_only=True)
class MLP(Method[Exhaustive]):
    """Two hidden layers of `width`, trained for `epochs` and kept at its held-out best."""

    name: ClassVar[str] = "mlp"
    balanced: bool = True
    width: int = 100
    epochs: int = 40
    batch: int = 128
    learning_rate: float = 1e-3

    def build(self, pool: Pool, outcome: Outcome) -> Exhaustive:
        return Exhaustive(pool, outcome, self.width)

    def train(self, agent: Exhaustive, data: TrainingData) -> None:
        objective = Objective(agent, data, 0.0, balanced=self.balanced)
        positions = data.train.positions
        inputs = agent.encoder.of(positions, torch.ones_like(positions, dtype=torch.bool))
        optimiser = torch.optim.Adam(agent.parameters(), self.learning_rate, fused=True)
        for epoch in range(1, self.epochs + 1):
            for rows in data.shuffled(len(inputs)).split(self.batch):
                loss = objective.loss(agent.layers(inputs[rows]), data.targets[rows])
                descend(optimiser, loss.mean())
            objective.check(epoch, self.epochs)
