"""Comparisons that do not adapt what they ask: a fixed subset, a fixed order, and everything.

The first two use the default method's predictor, refined on their own columns, so that a
difference from the default is owed to the asking alone.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor

from streamsel.acquire.baselines.encoders import NaiveEncoder
from streamsel.acquire.baselines.objective import Objective, ShiftedAgent
from streamsel.acquire.serving.environment import CaseState
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.training.data import TrainingData
from streamsel.acquire.training.method import Method, descend, perceptron
from streamsel.acquire.training.predictor import PredictorAgent, PredictorTrainer
from streamsel.acquire.training.subsets import SubsetSearch

_MOST_SUBSETS = 48
_LONGEST_ORDER = 64


class Subsets(PredictorAgent):
    """Each effort has its subset, of which the cheapest open column is asked for next."""

    efforts = tuple(k / (_MOST_SUBSETS - 1) for k in range(_MOST_SUBSETS))
    members: Tensor

    def __init__(self, pool: Pool, outcome: Outcome, width: int) -> None:
        super().__init__(pool, outcome, width)
        self.register_buffer("members", torch.zeros(_MOST_SUBSETS, len(pool.columns)))

    def advantages(self, state: CaseState, prices: Tensor, effort: Tensor) -> Tensor:
        return self.members[(effort * (_MOST_SUBSETS - 1)).round().long()] / (1 + prices)


class Order(PredictorAgent):
    """Asks in order of `priority` until the entropy falls below a threshold set by the effort."""

    efforts = tuple(k / 12 for k in range(13))
    continuous = True
    priority: Tensor

    def __init__(self, pool: Pool, outcome: Outcome, width: int) -> None:
        super().__init__(pool, outcome, width)
        self.register_buffer("priority", torch.zeros(len(pool.columns)))

    def advantages(self, state: CaseState, prices: Tensor, effort: Tensor) -> Tensor:
        log_shares = self.outputs(state).log_softmax(1)
        entropy = -(log_shares.exp() * log_shares).sum(1)
        unsure = entropy > math.log(log_shares.shape[1]) * 10 ** (-4 * effort**2)
        return self.priority * unsure[:, None]


def _refine_on(trainer: PredictorTrainer, masks: Tensor) -> None:
    trainer.refine(lambda rows, held: masks[trainer.data.integers(len(masks), len(rows))])


@dataclass(frozen=True, kw_only=True)
class FixedSubset(Method[Subsets]):
    """The best subset for each budget: a forward search, then `expansions` of a local one.

    The local search adds or removes one column of each subset on, or next behind, the front of
    price against loss.
    """

    name: ClassVar[str] = "fixed-subset"
    finds_jumps: ClassVar[bool] = True
    width: int = 64
    steps: int | None = None
    expansions: int = 100

    def build(self, pool: Pool, outcome: Outcome) -> Subsets:
        return Subsets(pool, outcome, self.width)

    def train(self, agent: Subsets, data: TrainingData) -> None:
        trainer = PredictorTrainer(agent.predictor, data, self.steps)
        search = SubsetSearch(agent.predictor, data)
        search.forward_path(_LONGEST_ORDER)
        for done in range(1, self.expansions + 1):
            front = search.front()
            waiting = [
                s for s in front + search.front(frozenset(front)) if s not in search.expanded
            ]
            if waiting:
                search.expand(min(waiting, key=search.prices.__getitem__))
            data.progress("Searching subsets", done, self.expansions)
        front = search.front()
        while len(front) > _MOST_SUBSETS:
            gains = [search.losses[a] - search.losses[b] for a, b in pairwise(front[:-1])]
            del front[1 + gains.index(min(gains))]
        agent.members.copy_(search.masks(front + front[-1:] * (_MOST_SUBSETS - len(front))))
        _refine_on(trainer, search.masks(front))


@dataclass(frozen=True, kw_only=True)
class FixedOrder(Method[Order]):
    """The order of a forward search, and a stop as soon as the prediction is sure enough."""

    name: ClassVar[str] = "fixed-order"
    needs_classes: ClassVar[bool] = True
    finds_jumps: ClassVar[bool] = True
    width: int = 64
    steps: int | None = None

    def build(self, pool: Pool, outcome: Outcome) -> Order:
        return Order(pool, outcome, self.width)

    def train(self, agent: Order, data: TrainingData) -> None:
        trainer = PredictorTrainer(agent.predictor, data, self.steps)
        search = SubsetSearch(agent.predictor, data)
        masks = search.masks(search.forward_path(_LONGEST_ORDER))
        agent.priority.copy_(masks.sum(0))
        _refine_on(trainer, masks)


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
        positions = data.train
        inputs = agent.encoder.of(positions, torch.ones_like(positions, dtype=torch.bool))
        optimiser = torch.optim.Adam(agent.parameters(), self.learning_rate, fused=True)
        for epoch in range(1, self.epochs + 1):
            for rows in data.shuffled(len(inputs)).split(self.batch):
                loss = objective.loss(agent.layers(inputs[rows]), data.targets[rows])
                descend(optimiser, loss.mean())
            objective.check(epoch, self.epochs)
