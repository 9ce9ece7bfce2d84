"""What every method learns: an agent that decides what to ask, and predicts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamsel.acquire.serving.environment import (
    STOP,
    Array,
    CaseState,
    Chooser,
    Environment,
    FullRows,
)
from streamsel.data.frame import Floats

#: An agent's weights, by name.
Tensors: TypeAlias = Mapping[str, NDArray[Any]]
#: The effort at which any agent buys nothing. At IDLE − k, it buys its k-th fixed set of columns.
IDLE = -1.0


class Agent(ABC):
    """Decides what to ask and predicts, at an *effort* from 0 to 1 that grows with its spending."""

    #: The efforts at which the frontier is first measured, and whether those between are valid.
    efforts: tuple[float, ...] = (1.0,)
    continuous: bool = False
    #: Sets × columns, 1 for a member. The first set is empty.
    fixed_sets: Array = np.zeros((1, 1))

    @abstractmethod
    def advantages(self, state: CaseState, prices: Array, effort: Array) -> Array:
        """For each column, how much better it is to ask for it than to stop."""

    @abstractmethod
    def outputs(self, state: CaseState) -> Array:
        """The prediction that guides the asking, on the scale of `Outcome`."""

    def final_outputs(self, state: CaseState) -> Array:
        """The prediction that the user gets."""
        return self.outputs(state)

    def attention(self, state: CaseState) -> Array | None:
        """The weight given to each input, where the method has such a thing."""
        return None

    def gains(self, state: CaseState, effort: Array, *, alone: bool = False) -> Array | None:
        """The most that it would pay for each column, where the method has such a thing.

        With `alone`, what a column may lead on to does not count.
        """
        return None

    def repriced(self, ratios: Floats, level: float) -> "Agent":
        """The agent for prices that are `ratios` times the training ones, in units of `level`."""
        return self

    def play(
        self,
        environment: Environment,
        rows: FullRows,
        effort: float = 1.0,
        start: CaseState | None = None,
    ) -> CaseState:
        """The final states of `rows` at one effort."""
        choose = self.chooser(environment, environment.numbers(np.full(len(rows), effort)))
        return environment.play(choose, rows.reveal, start or environment.start(len(rows)))

    def chooser(
        self, environment: Environment, effort: Array, spare: float = IDLE, cap: float = math.inf
    ) -> Chooser:
        """Acts at each row's `effort`. Where that stops, it uses up `cap` at the effort `spare`."""
        xp, working, fixed = environment.xp, effort.clip(min=0), effort < 0
        some_fixed = bool(fixed.any())

        def choose(state: CaseState, rows: Array, offers: Array) -> Array:
            actions = environment.greedy(self.advantages(state, offers, working[rows]), offers)
            if some_fixed:
                members = self.fixed_sets[(IDLE - effort[rows]).clip(min=0).astype(int)]
                cheapest = environment.greedy(members / (1 + offers), offers)
                actions = xp.where(fixed[rows], cheapest, actions)
            if spare == IDLE:
                return actions
            utmost = xp.full_like(state.spent, spare)
            if (actions == STOP).any():
                further = environment.greedy(self.advantages(state, offers, utmost), offers)
                actions = xp.where(actions == STOP, further, actions)
            if (gains := self.gains(state, utmost, alone=True)) is None:
                return actions
            return np.where(
                fixed[rows], actions, _saving_up(actions, gains, offers, cap - state.spent)
            )

        return choose


def _saving_up(actions: Array, gains: Floats, offers: Floats, left: Floats) -> Array:
    """The `actions`, or the column of greatest gain where an action would put it out of reach.

    That column must gain more than the action and all that would still fit in the money `left`,
    taken in order of gain for money as in a knapsack.
    """
    rows, gains = np.arange(len(actions)), np.where(offers < math.inf, gains, 0)
    best, room = gains.argmax(1), (left - offers[rows, actions])[:, None]
    crowded_out = (actions != STOP) & (offers[rows, best] > room[:, 0])
    if not crowded_out.any():
        return actions
    others = np.where(offers <= room, offers, math.inf)
    others[rows, actions] = math.inf
    order = np.argsort(others / gains.clip(min=1e-12), axis=1)
    fits = np.take_along_axis(others, order, 1).cumsum(1) <= room
    instead = gains[rows, actions] + (np.take_along_axis(gains, order, 1) * fits).sum(1)
    return np.where(crowded_out & (gains[rows, best] > instead), best, actions)
