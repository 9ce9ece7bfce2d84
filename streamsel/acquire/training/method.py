"""What a method is given, and what it gives back."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from streamsel.acquire.serving.agent import Agent, Tensors
from streamsel.acquire.serving.environment import CaseState, Environment, FullRows
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.training.loss import Loss
from streamsel.data.frame import Floats
from streamsel.data.progress import Progress
from streamsel.errors import StreamselError

#: A free column is nearly always known.
_FREE_SHOWN = 0.8
_MAY_BE_ZERO = ("cost_weight", "discount", "early_stops", "pretraining", "shared_layers")
_SEEDING = threading.RLock()


class TorchEnvironment(Environment):
    xp: ClassVar[Any] = torch
    dtype: ClassVar[Any] = torch.float32

    def brought(self, actions: Tensor) -> Tensor:
        """For each action, the columns that come with it: its own, its prerequisites, and those
        that their panels then give free."""
        columns = self.numbers(actions[..., None] == self._columns)
        if self.requires is not None:
            columns = columns + self.requires[actions]
        if self.panels.shape[1]:
            free = (columns @ self.panels @ self.panels.T) * (self.discounted == 0)
            if self.requires is not None:
                free = free * ((columns + free + self.free == 0).float() @ self.requires.T == 0)
            columns = columns + free
        return torch.gt(columns, 0)

    @cached_property
    def mean_price(self) -> float:
        return float(self.cost[self.cost > 0].mean()) if self.cost.any() else 1.0


class TorchAgent(nn.Module, Agent):
    #: With error costs, the effort at which it values money as they do, if it has one.
    fair_effort: float | None = None


Trained = TypeVar("Trained", bound=TorchAgent)


@dataclass(frozen=True)
class TrainingData:
    """Training rows with every value filled in, and held-out rows for stopping and calibration."""

    environment: TorchEnvironment
    loss: Loss
    train: FullRows
    targets: Tensor
    held: FullRows
    held_targets: Tensor
    n_distinct: int  # Filling nulls may repeat the training rows.
    observed: Tensor  # The share of each input's values that were not filled in.
    generator: torch.Generator
    progress: Progress

    @property
    def outcome(self) -> Outcome:
        return self.loss.outcome

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.generator.device)

    def integers(self, below: int, *shape: int) -> Tensor:
        return torch.randint(below, shape, generator=self.generator, device=self.generator.device)

    def shuffled(self, n: int) -> Tensor:
        return torch.randperm(n, generator=self.generator, device=self.generator.device)

    def subsets(self, n: int) -> Tensor:
        """Random sets of columns. Their size is log-uniform, so small ones are well covered."""
        n_columns = self.environment.n_columns
        rate = ((n_columns + 1) ** self.uniform(n, 1) - 0.5) / n_columns
        rates = torch.where(self.environment.free, rate.clamp(min=_FREE_SHOWN), rate)
        return self.uniform(n, n_columns) < rates

    def explore(self, actions: Tensor, offers: Tensor, share: float, *, stop: bool) -> Tensor:
        """Replace a `share` of the actions by valid ones drawn evenly, with or without STOP."""
        draws = self.uniform(*offers.shape) - (self.uniform(len(offers), 1) if stop else 0)
        return torch.where(
            self.uniform(len(actions)) < share, self.environment.greedy(draws, offers), actions
        )


class Sampler:
    """Most is learnt from a few rows, such as those of a rare class or near a boundary.

    They are drawn more often, and count for less by their `odds`, which takes noise out of a mean
    and leaves it unbiased. Each `importance` steers as many draws as are left to chance.
    """

    def __init__(self, data: TrainingData, *importance: Tensor) -> None:
        shares = torch.stack([one / (one.mean() + 1e-9) for one in importance])
        odds = 1 + shares.sum(0)
        self.data, self.odds = data, odds / odds.mean()
        self._cumulative = (odds.double().cumsum(0) / odds.double().sum()).float()

    def draw(self, n: int) -> Tensor:
        rows = torch.searchsorted(self._cumulative, self.data.uniform(n))
        return rows.clamp(max=len(self.odds) - 1)


class Method(ABC, Generic[Trained]):
    """A frozen dataclass of hyperparameters, which builds an agent and trains it."""

    name: ClassVar[str]
    needs_classes: ClassVar[bool] = False
    #: Whether its scales put knots at the thresholds where the target jumps.
    finds_jumps: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for option, value in vars(self).items():
            default = getattr(type(self), option)
            if isinstance(default, str | bool) or (value is None and default is None):
                continue
            whole, zero = not isinstance(default, float), option in _MAY_BE_ZERO
            number = isinstance(value, int if whole else int | float)
            if not number or not (0 < value < math.inf or (zero and value == 0)):
                raise StreamselError(
                    f"{option} is {value!r}. Give a {'whole ' if whole else ''}number, "
                    f"{'0 or more' if zero else 'above 0'}."
                )

    def check(self, outcome: Outcome) -> None:
        if self.needs_classes and not outcome.classes:
            raise StreamselError(
                f"The method {self.name!r} chooses among classes, and the target is "
                f"{outcome.family}. Use the default method."
            )

    @abstractmethod
    def build(self, pool: Pool, outcome: Outcome) -> Trained:
        """An untrained agent, whose tensors have the shapes of a trained one's."""

    @abstractmethod
    def train(self, agent: Trained, data: TrainingData) -> None: ...

    def serve(self, weights: Tensors, pool: Pool, outcome: Outcome) -> Agent:
        """The agent with these `weights`, for states in numpy."""
        with seeded(0):
            return _Served(self.build(pool, outcome), weights)


def perceptron(*sizes: int, last_active: bool = False) -> nn.Sequential:
    layers: list[nn.Module] = []
    for n_in, n_out in pairwise(sizes):
        layers += [nn.Linear(n_in, n_out), nn.ReLU()]
    return nn.Sequential(*(layers if last_active else layers[:-1]))


def descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Lend torch's own generator, from which layers draw their first weights, and put it back."""
    with _SEEDING, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """The tensors are too small for threads to pay, and sums then round alike on any machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class _Served(Agent):
    """A torch agent behind the numpy interface that serving speaks."""

    def __init__(self, agent: TorchAgent, weights: Tensors) -> None:
        self._agent, self.continuous = agent.double().requires_grad_(False).eval(), agent.continuous
        self.efforts = agent.efforts
        agent.load_state_dict({name: torch.tensor(np.array(w)) for name, w in weights.items()})

    @one_thread()
    def advantages(self, state: CaseState, prices: Floats, effort: Floats) -> Floats:
        tensors = _tensors(state), torch.from_numpy(prices), torch.from_numpy(effort)
        return np.asarray(self._agent.advantages(*tensors).numpy())

    @one_thread()
    def outputs(self, state: CaseState) -> Floats:
        return np.asarray(self._agent.outputs(_tensors(state)).numpy())

    def attention(self, state: CaseState) -> Floats | None:
        weights = self._agent.attention(_tensors(state))
        return None if weights is None else np.asarray(weights.numpy())


def _tensors(state: CaseState) -> CaseState:
    return CaseState(*map(torch.from_numpy, state.parts()))
