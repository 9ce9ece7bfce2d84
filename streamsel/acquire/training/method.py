"""What a method is given, and what it gives back."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn

from streamsel.acquire.serving.agent import Agent
from streamsel.acquire.serving.environment import CaseState, Environment, FullRows, greedy
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool
from streamsel.data.progress import Progress
from streamsel.errors import StreamselError

Trained = TypeVar("Trained", bound=Agent)
_SEEDING = threading.RLock()


@dataclass(frozen=True)
class Lesson:
    """Training rows with every value filled in, and held-out rows for stopping and calibration."""

    environment: Environment
    outcome: Outcome
    train: FullRows
    targets: Tensor
    held: FullRows
    held_targets: Tensor
    n_distinct: int  # Filling nulls may repeat the training rows.
    generator: torch.Generator
    progress: Progress

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.generator.device)

    def integers(self, below: int, *shape: int) -> Tensor:
        return torch.randint(below, shape, generator=self.generator, device=self.generator.device)

    def shuffled(self, n: int) -> Tensor:
        return torch.randperm(n, generator=self.generator, device=self.generator.device)

    def play(
        self, agent: Agent, rows: FullRows, effort: float = 1.0, start: CaseState | None = None
    ) -> CaseState:
        choose = agent.chooser(self.environment.tensor(effort).expand(len(rows)))
        return self.environment.play(choose, rows, start or self.environment.start(len(rows)))

    def explore(self, actions: Tensor, offers: Tensor, share: float, *, stop: bool) -> Tensor:
        """Replace a `share` of the actions by valid ones drawn evenly, with or without STOP."""
        draws = self.uniform(*offers.shape) - (self.uniform(len(offers), 1) if stop else 0)
        return torch.where(self.uniform(len(actions)) < share, greedy(draws, offers), actions)


class Method(ABC, Generic[Trained]):
    """A frozen dataclass of hyperparameters, which builds an agent and trains it."""

    name: ClassVar[str]
    needs_classes: ClassVar[bool] = False
    may_be_zero: ClassVar[tuple[str, ...]] = ("cost_weight", "discount", "shared_layers")

    def __post_init__(self) -> None:
        for option, value in vars(self).items():
            default = getattr(type(self), option)
            if isinstance(default, str | bool) or (value is None and default is None):
                continue
            whole, zero = not isinstance(default, float), option in self.may_be_zero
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
    def train(self, agent: Trained, lesson: Lesson) -> None: ...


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
