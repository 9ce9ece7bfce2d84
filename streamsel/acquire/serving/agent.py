"""What every method learns: an agent that decides what to ask, and predicts."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from streamsel.acquire.serving.environment import STOP, CaseState, Chooser, greedy

#: The effort at which any agent buys nothing.
IDLE = -1.0


class Agent(nn.Module, ABC):
    """Decides what to ask and predicts, at an *effort* that grows with what it spends."""

    #: The efforts at which the frontier is first measured, and whether those between are valid.
    efforts: tuple[float, ...] = (1.0,)
    continuous: bool = False

    @abstractmethod
    def advantages(self, state: CaseState, prices: Tensor, effort: Tensor) -> Tensor:
        """For each column, how much better it is to ask for it than to stop."""

    @abstractmethod
    def outputs(self, state: CaseState) -> Tensor:
        """The prediction, on the scale of `Outcome`."""

    def attention(self, state: CaseState) -> Tensor | None:
        """The weight given to each input, where the method has such a thing."""
        return None

    def chooser(self, effort: Tensor, spare: float = IDLE) -> Chooser:
        """Acts at each row's `effort`, and where that stops, goes on at the effort `spare`."""

        def act(state: CaseState, offers: Tensor, level: Tensor) -> Tensor:
            actions = greedy(self.advantages(state, offers, level.clamp(min=0)), offers)
            return actions.masked_fill(level == IDLE, STOP)

        def choose(state: CaseState, rows: Tensor, offers: Tensor) -> Tensor:
            actions = act(state, offers, effort[rows])
            if spare == IDLE:
                return actions
            further = act(state, offers, torch.full_like(state.spent, spare))
            return torch.where(actions == STOP, further, actions)

        return choose


@contextmanager
def one_thread() -> Iterator[None]:
    """The tensors are too small for threads to pay, and sums then round alike on any machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
