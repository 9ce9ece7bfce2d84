"""Deep Q-learning for acquisition: Shim, Hwang and Yang (2018), and their Q-only comparison."""

import copy
import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from streamsel.acquire.baselines.encoders import NaiveEncoder, SetEncoder
from streamsel.acquire.baselines.objective import Objective, ShiftedAgent
from streamsel.acquire.serving.environment import STOP, CaseState
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.training.data import Sampler, TrainingData
from streamsel.acquire.training.method import Method, descend, perceptron
from streamsel.errors import StreamselError, unknown

ENCODERS = ("set", "naive")
#: The hidden layers of the paper's sharing experiment; and of Q and C above the set encoder.
PLAIN_LAYERS, Q_LAYERS, C_LAYERS = (50, 30, 50), (100, 50), (20, 20)
#: Below this `cost_weight`, the joint method learns from its episodes more slowly, down to
#: this share of its rate.
_STEADY_WEIGHT, _SLOWEST = 0.08, 0.1
#: Undiscounted, an idle column is within one price of the best, since that can still follow it.
_DISCOUNT = 0.5
_EPISODES_AT_ONCE, _UPDATES_AT_ONCE = 500, 10


Sizes = tuple[int, ...]


class Dueling(nn.Linear):
    """Q = V + A. What the actions have in common is learnt from every sample, not from 1 in P."""

    def __init__(self, n_in: int, n_actions: int) -> None:
        super().__init__(n_in, 1 + n_actions)
        nn.init.zeros_(self.weight[1:])
        nn.init.zeros_(self.bias[1:])

    def forward(self, input: Tensor) -> Tensor:
        both = super().forward(input)
        return both[:, :1] + both[:, 1:]


class QAgent(ShiftedAgent):
    """An encoder, any `shared` layers, and then Q and a classifier `c` side by side.

    Its actions are the P columns, and then to stop. Without a classifier, there is instead an
    action for naming each class, which earns 0 if right and −1 if wrong.
    """

    def __init__(
        self,
        pool: Pool,
        outcome: Outcome,
        encoder: NaiveEncoder | SetEncoder,
        q: Sizes,
        c: Sizes | None = None,
        shared: Sizes = (),
        dueling: bool = False,
    ) -> None:
        super().__init__(outcome)
        self.n_columns, self.encoder, width = (
            len(pool.columns),
            encoder,
            (encoder.width, *shared)[-1],
        )
        self.shared = perceptron(encoder.width, *shared, last_active=True)
        n_actions = self.n_columns + (outcome.width if c is None else 1)
        last = (Dueling if dueling else nn.Linear)((width, *q)[-1], n_actions)
        self.q = nn.Sequential(*perceptron(width, *q, last_active=True), last)
        self.c = None if c is None else perceptron(width, *c, outcome.width)

    def forward(self, state: CaseState) -> tuple[Tensor, Tensor]:
        """The value of each action, and the classifier's outputs."""
        values = self.q(hidden := self.shared(self.encoder(state)))
        if self.c is not None:
            return values, self.c(hidden)
        # Naming class k is worth P(k) − 1.
        return values, nn.functional.softplus(1 + values[:, self.n_columns :], beta=20).log()

    def advantages(self, state: CaseState, prices: Tensor, effort: Tensor) -> Tensor:
        values = self.forward(state)[0]
        return values[:, : self.n_columns] - values[:, self.n_columns :].amax(1, keepdim=True)

    def outputs(self, state: CaseState) -> Tensor:
        return self.forward(state)[1] + self.shift

    def attention(self, state: CaseState) -> Tensor | None:
        return self.encoder.attend(state)[1] if isinstance(self.encoder, SetEncoder) else None


@dataclass(frozen=True, kw_only=True)
class _DeepQ(Method[QAgent]):
    """ε-greedy episodes into a replay memory, and minibatches against a delayed target.

    cost_weight: the loss that a column of the mean price is worth.
    balanced: whether each class carries the same total weight in the loss.
    episodes: training episodes. ε falls from 1 to 0.1 over the first half of them.
    updates: minibatches of `batch` transitions, spread evenly among the episodes.
    memory: the transitions kept for replay.
    delay: the updates between copies of Q into the target network.
    double, dueling: double Q-learning and a dueling head, which the paper has not.
    anneal: whether the learning rate falls to 0 over the second half. The paper's is fixed, at
        0.001, and the noise that this leaves in Q is as large as the price of a column.
    early_stops: the share of random actions that end the episode. Even draws would take half of
        the columns, and fill the memory with states that a thrifty policy never meets.
    steady: whether a low `cost_weight` lowers the learning rate after pretraining. Adam leaves
        noise in Q in proportion to its rate, and that noise must stay below a column's price.
    """

    cost_weight: float = 0.05
    balanced: bool = True
    episodes: int = 32_000
    updates: int = 7000
    batch: int = 128
    memory: int = 50_000
    delay: int = 100
    learning_rate: float = 4e-3
    anneal: bool = True
    double: bool = True
    dueling: bool = True
    early_stops: float = 0.0
    steady: bool = False
    shaped = False  # An option only where there is a classifier.

    def train(self, agent: QAgent, data: TrainingData) -> None:
        objective = Objective(agent, data, self.cost_weight, balanced=self.balanced)
        slowing = min(max(self.cost_weight / _STEADY_WEIGHT, _SLOWEST), 1) if self.steady else 1
        rate = self.learning_rate * slowing
        optimiser = torch.optim.Adam(agent.parameters(), rate, fused=True)
        self._prepare(agent, objective)
        delayed, replay = copy.deepcopy(agent), list[Tensor]()
        waves = math.ceil(self.episodes / _EPISODES_AT_ONCE)
        for wave in range(waves):
            epsilon = max(1 - 1.8 * wave / waves, 0.1)
            steps = _episodes(agent, data, epsilon, self.early_stops)
            stored = zip(*([replay] if replay else []), *steps, strict=True)
            replay = [torch.cat(part)[-self.memory :] for part in stored]
            if self.anneal:
                optimiser.param_groups[0]["lr"] = rate * min(1, 2 - 2 * wave / waves)
            updates = range(self.updates * wave // waves, self.updates * (wave + 1) // waves)
            for first in range(0, len(updates), _UPDATES_AT_ONCE):
                stretch = updates[first : first + _UPDATES_AT_ONCE]
                chosen = data.integers(len(replay[0]), len(stretch) * self.batch)
                self._learn(agent, delayed, objective, optimiser, [part[chosen] for part in replay])
                if any((update + 1) % self.delay == 0 for update in stretch):
                    delayed.load_state_dict(agent.state_dict())
            objective.check(wave + 1, waves, by_errors=self.needs_classes)

    def _learn(
        self,
        agent: QAgent,
        delayed: QAgent,
        objective: Objective,
        optimiser: torch.optim.Optimizer,
        transitions: list[Tensor],
    ) -> None:
        """Some updates, whose next states are valued in one pass."""
        data, n_columns = objective.data, agent.n_columns
        rows, shown, actions, prices = transitions
        positions, labels = data.train[rows], data.targets[rows]
        states = data.environment.given(positions, shown)
        with torch.no_grad():
            after = shown.scatter(1, actions.clamp(min=0)[:, None], True)
            following = data.environment.given(positions, after)
            ahead = delayed.forward(following)[0]
            judge, believed = agent.forward(following)
            judge = judge if self.double else ahead.clone()
            judge[:, :n_columns].masked_fill_(after, -math.inf)
            best = ahead.gather(1, judge.argmax(1, keepdim=True))[:, 0]
            if self.shaped:
                before = agent.outputs(states) - agent.shift
                best = objective.saved(believed, before) + _DISCOUNT * best
            going_on = best - objective.per_money * prices
        for first in range(0, len(rows), self.batch):
            part = slice(first, first + self.batch)
            values, outputs = agent.forward(states[part])
            ending = actions[part] == STOP
            way, reward, own_loss = self._ending(
                objective, values[:, n_columns:], outputs, labels[part]
            )
            taken = values.gather(1, torch.where(ending, n_columns + way, actions[part])[:, None])
            errors = taken[:, 0] - torch.where(ending, reward, going_on[part])
            descend(optimiser, (errors**2 + own_loss).mean())

    def _prepare(self, agent: QAgent, objective: Objective) -> None:
        """Whatever comes before the first episode."""

    @abstractmethod
    def _ending(
        self, objective: Objective, values: Tensor, outputs: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Which way each row would end, its reward, and the classifier's own loss."""


def _episodes(
    agent: QAgent, data: TrainingData, epsilon: float, early_stops: float
) -> list[tuple[Tensor, ...]]:
    """The transitions of each step: training rows, the columns known, actions, and prices."""
    environment = data.environment
    rows = data.integers(len(data.train), _EPISODES_AT_ONCE)
    choose = agent.chooser(environment, environment.numbers(1.0).expand(len(rows)))
    steps: list[tuple[Tensor, ...]] = []

    def explore(state: CaseState, episodes: Tensor, offers: Tensor) -> Tensor:
        actions = data.explore(choose(state, episodes, offers), offers, epsilon, stop=True)
        if early_stops:
            actions[data.uniform(len(actions)) < epsilon * early_stops] = STOP
        taken: Tensor = environment.in_order(actions, state, offers)
        prices = environment.prices(state.paid).take_along_dim(taken.clamp(min=0)[:, None], 1)
        steps.append((rows[episodes], state.closed, taken, prices[:, 0]))
        return taken

    with torch.no_grad():
        environment.play(explore, data.train[rows])
    return steps


@dataclass(frozen=True, kw_only=True)
class JointDQN(_DeepQ):
    """The paper's method: Q and a classifier, trained together on replayed transitions.

    encoder: "set", with memories of `set_size` numbers read `reads` times; or "naive".
    shared_layers: how many of three hidden layers Q and C share above the encoder. With the set
        encoder and 0, Q and C have the sizes of the paper's CUBE experiment.
    slopes: whether the set encoder's first layer weighs each input's value by weights of its own.
        In the paper all share them, and effects of opposite sign cancel as it learns.
    pretraining: updates on random subsets before any episode, in which the classifier learns to
        predict and Q learns what stopping earns.
    shaped: whether each purchase earns the loss that the classifier expects it to have saved, with
        later ones discounted, and stopping earns 0. In the paper only stopping earns: minus the
        row's own loss, which for a rare class has far more noise than a column costs.
    """

    name: ClassVar[str] = "joint-dqn"
    encoder: str = "set"
    shared_layers: int = 0
    set_size: int = 20
    reads: int = 3
    slopes: bool = True
    pretraining: int = 800
    shaped: bool = True
    early_stops: float = 0.15
    steady: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoder not in ENCODERS:
            raise unknown("encoder", self.encoder, ENCODERS)
        if self.shared_layers not in range(len(PLAIN_LAYERS) + 1):
            raise StreamselError(f"shared_layers is {self.shared_layers!r}. Give 0, 1, 2 or 3.")

    def build(self, pool: Pool, outcome: Outcome) -> QAgent:
        shared, q = PLAIN_LAYERS[: self.shared_layers], PLAIN_LAYERS[self.shared_layers :]
        if self.encoder == "naive":
            return QAgent(pool, outcome, NaiveEncoder(pool), q, q, shared, self.dueling)
        encoder = SetEncoder(pool, self.set_size, self.reads, slopes=self.slopes)
        own = (q, q) if shared else (Q_LAYERS, C_LAYERS)
        return QAgent(pool, outcome, encoder, *own, shared, self.dueling)

    def _ending(
        self, objective: Objective, values: Tensor, outputs: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        # The reward for stopping is not stored: today's classifier judges the sampled state.
        way, loss = torch.zeros_like(labels, dtype=torch.long), objective.loss(outputs, labels)
        if not self.shaped:
            return way, -loss.detach(), loss
        # This reward is known without stopping, so every sampled state teaches it.
        return way, torch.zeros_like(loss), loss + values[:, 0] ** 2

    def _prepare(self, agent: QAgent, objective: Objective) -> None:
        data, environment = objective.data, objective.data.environment
        optimiser = torch.optim.Adam(agent.parameters(), self.learning_rate, fused=True)
        # A rare class is drawn more often, or a minibatch would hang on a few heavy rows.
        sampler = Sampler(data, objective.weights(data.targets).expand(len(data.train)))
        for update in range(1, self.pretraining + 1):
            pace = min(1, 2.1 - 2 * update / self.pretraining) if self.anneal else 1
            optimiser.param_groups[0]["lr"] = self.learning_rate * pace
            rows = sampler.draw(self.batch)
            state = environment.given(data.train[rows], data.subsets(self.batch))
            values, outputs = agent.forward(state)
            _, reward, loss = self._ending(objective, values[:, -1:], outputs, data.targets[rows])
            asking = reward[:, None] - objective.per_money * environment.cost
            errors = values - torch.cat([asking, reward[:, None]], 1)
            descend(optimiser, ((loss + errors.square().mean(1)) / sampler.odds[rows]).mean())
            data.progress("Learning to predict", update, self.pretraining)


@dataclass(frozen=True, kw_only=True)
class Separate(JointDQN):
    """Q and the classifier with nothing in common: the paper's "no encoding"."""

    name: ClassVar[str] = "separate"
    encoder: str = "naive"


@dataclass(frozen=True, kw_only=True)
class QOnly(_DeepQ):
    """The actions and rewards of DWSC, learnt by deep Q-learning."""

    name: ClassVar[str] = "q-only"
    needs_classes: ClassVar[bool] = True
    cost_weight: float = 0.02
    balanced: bool = False

    def build(self, pool: Pool, outcome: Outcome) -> QAgent:
        return QAgent(pool, outcome, NaiveEncoder(pool), Q_LAYERS, dueling=self.dueling)

    def _ending(
        self, objective: Objective, values: Tensor, outputs: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        # Any class's reward follows from the label, so the one named is drawn when sampled.
        named = objective.data.integers(values.shape[1], len(labels))
        named = torch.where(objective.data.uniform(len(labels)) < 0.5, values.argmax(1), named)
        return named, -objective.errors(named, labels), values.new_zeros(())
