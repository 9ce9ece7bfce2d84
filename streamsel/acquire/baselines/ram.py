"""The recurrent attention model (Mnih et al., 2014), with a column as its glimpse."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from streamsel.acquire.baselines.encoders import NaiveEncoder
from streamsel.acquire.baselines.objective import Objective, ShiftedAgent
from streamsel.acquire.serving.environment import CaseState
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.training.data import TrainingData
from streamsel.acquire.training.method import Method, descend, perceptron


class Recurrent(ShiftedAgent):
    """Takes `glimpses` columns, or with None may stop. The last action of `locate` is to stop."""

    needs: Tensor

    def __init__(self, pool: Pool, outcome: Outcome, width: int, glimpses: int | None) -> None:
        super().__init__(outcome)
        self.glimpses, self.width, self.encoder = glimpses, width, NaiveEncoder(pool)
        self.glimpse = perceptron(self.encoder.width, width, width)
        self.core = nn.Linear(width, width)
        with torch.no_grad():  # A core that starts by remembering learns far sooner.
            self.core.weight.copy_(0.9 * torch.eye(width))
        self.locate = nn.Linear(width, len(pool.columns) + 1)
        self.classify, self.baseline = nn.Linear(width, outcome.width), nn.Linear(width, 1)
        self.register_buffer("needs", torch.tensor(pool.needs), persistent=False)

    def advance(self, hidden: Tensor, positions: Tensor, new: Tensor) -> Tensor:
        """The core after a glimpse of the `new` inputs: a column, and the terms it completes."""
        moved = (self.core(hidden) + self.glimpse(self.encoder.of(positions, new))).relu()
        return torch.where(new.any(1, keepdim=True), moved, hidden)

    def advantages(self, state: CaseState, prices: Tensor, effort: Tensor) -> Tensor:
        logits = self.locate(self._recall(state))
        columns = logits[:, :-1].masked_fill(prices.isinf(), -1e9)
        if self.glimpses is None:
            go_on = columns.logsumexp(1) - logits[:, -1]
        else:
            go_on = self.glimpses - 0.5 - state.paid.sum(1)
        advantages: Tensor = columns - columns.amax(1, keepdim=True) + go_on[:, None]
        return advantages

    def outputs(self, state: CaseState) -> Tensor:
        outputs: Tensor = self.classify(self._recall(state)) + self.shift
        return outputs

    def _recall(self, state: CaseState) -> Tensor:
        turns = torch.cat([state.turn, (state.turn[:, None] * self.needs).amax(2)], 1)
        hidden: Tensor = state.positions.new_zeros(len(state), self.width)
        for turn in turns[state.known].unique().tolist():
            hidden = self.advance(hidden, state.positions, state.known & (turns == turn))
        return hidden


@dataclass(frozen=True, kw_only=True)
class _Reinforce(Method[Recurrent]):
    """REINFORCE with a learnt baseline for the glimpses, and the loss itself for the classifier.

    Each of the `updates` plays `batch` episodes. `entropy` rewards trying other columns, and
    fades to 0 over the training.
    """

    balanced: bool = True
    width: int = 64
    updates: int = 2500
    batch: int = 128
    entropy: float = 0.02
    learning_rate: float = 1e-3

    def build(self, pool: Pool, outcome: Outcome) -> Recurrent:
        return Recurrent(pool, outcome, self.width, getattr(self, "glimpses", None))

    def train(self, agent: Recurrent, data: TrainingData) -> None:
        cost_weight = getattr(self, "cost_weight", 0.0)
        objective = Objective(agent, data, cost_weight, balanced=self.balanced)
        optimiser = torch.optim.Adam(agent.parameters(), self.learning_rate, fused=True)
        for update in range(1, self.updates + 1):
            entropy = self.entropy * (1 - update / self.updates)
            descend(optimiser, self._loss(agent, objective, entropy))
            objective.check(update, self.updates)

    def _loss(self, agent: Recurrent, objective: Objective, entropy: float) -> Tensor:
        data = objective.data
        rows = data.integers(len(data.train), self.batch)
        labels = data.targets[rows]
        hidden, log_chances, actions, alive, spent = _unroll(agent, data, rows)
        outputs = agent.classify(hidden)
        losses = objective.loss(outputs, labels.expand(len(hidden), -1))
        if agent.glimpses is None:
            # In the paper's framework the classifier learns from every state on the way.
            fit = (losses * alive).sum(0) / alive.sum(0) + losses[-1]
            returns = -losses[-1] - objective.per_money * (spent[-1] - spent)
        else:
            fit, returns = losses[-1], -losses[-1]
            if data.outcome.classes:
                returns = -objective.errors(outputs[-1].argmax(1), labels)
        surprise = returns.detach() - agent.baseline(hidden.detach())[..., 0]
        chosen = log_chances.gather(2, actions[..., None])[..., 0]
        spread = -(log_chances.exp() * log_chances).sum(2)
        control = (surprise**2 / 2 - surprise.detach() * chosen - entropy * spread) * alive
        total: Tensor = (fit + control.sum(0)).mean()
        return total


def _unroll(agent: Recurrent, data: TrainingData, rows: Tensor) -> list[Tensor]:
    """Steps × episodes of: the core, the policy, its action, still playing, and money spent."""
    environment, positions = data.environment, data.train[rows]
    stop, free = environment.n_columns, environment.free
    state = environment.start(len(rows))
    hidden = positions.new_zeros(len(rows), agent.width)
    alive, steps = torch.ones_like(rows, dtype=torch.bool), []
    last = stop if agent.glimpses is None else min(agent.glimpses, stop)
    for step in range(last + 1):
        barred = nn.functional.pad(state.closed, (0, 1), value=agent.glimpses is not None)
        if step == last or step < int(free.sum()):
            forced = stop if step == last else int(free.nonzero()[step])
            barred = torch.arange(stop + 1, device=rows.device).expand_as(barred) != forced
        log_chances = agent.locate(hidden).masked_fill(barred, -1e4).log_softmax(1)
        noise = -(-data.uniform(*barred.shape).clamp(min=1e-20).log()).log()  # Gumbel
        actions = (log_chances.detach() + noise).masked_fill(barred, -math.inf).argmax(1)
        steps.append((hidden, log_chances, actions, alive, state.spent))
        alive = alive & (actions != stop)
        if not alive.any():
            break
        after = environment.step(state, actions.clamp(max=stop - 1), positions)
        after.spent[~alive] = state.spent[~alive]
        hidden = agent.advance(hidden, positions, after.known & ~state.known & alive[:, None])
        state = after
    return [torch.stack(part) for part in zip(*steps, strict=True)]


@dataclass(frozen=True, kw_only=True)
class RAM(_Reinforce):
    """Every case gets `glimpses` columns, whatever they cost. The reward is being right."""

    name: ClassVar[str] = "ram"
    glimpses: int = 6


@dataclass(frozen=True, kw_only=True)
class ModifiedRAM(_Reinforce):
    """RAM with an action that stops, and the paper's reward: −(loss + cost)."""

    name: ClassVar[str] = "modified-ram"
    cost_weight: float = 0.05
