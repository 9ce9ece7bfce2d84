"""A method: its options, and the torch agent that it builds, trains and serves."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from streamsel.acquire.serving.environment import Agent, CaseState, Tensors
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.training.data import TrainingData
from streamsel.data.frame import Floats
from streamsel.errors import StreamselError
from streamsel.kernels.threads import serial_blas

_MAY_BE_ZERO = ("cost_weight", "discount", "early_stops", "pretraining", "shared_layers")
_SEEDING = threading.RLock()


class TorchAgent(nn.Module, Agent):
    #: With error costs, the effort at which it values money as they do, if it has one.
    fair_effort: float | None = None


Trained = TypeVar("Trained", bound=TorchAgent)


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
def training() -> Iterator[None]:
    """Gradients and one thread, whatever the caller has set."""
    with one_thread(), serial_blas, torch.enable_grad():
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
