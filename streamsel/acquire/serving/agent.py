"""What every method learns: an agent that decides what to ask, and predicts."""

from abc import ABC, abstractmethod

from streamsel.acquire.serving.environment import STOP, Array, CaseState, Chooser, Environment
from streamsel.data.frame import Floats

#: The effort at which any agent buys nothing.
IDLE = -1.0


class Agent(ABC):
    """Decides what to ask and predicts, at an *effort* that grows with what it spends."""

    #: The efforts at which the frontier is first measured, and whether those between are valid.
    efforts: tuple[float, ...] = (1.0,)
    continuous: bool = False

    @abstractmethod
    def advantages(self, state: CaseState, prices: Array, effort: Array) -> Array:
        """For each column, how much better it is to ask for it than to stop."""

    @abstractmethod
    def outputs(self, state: CaseState) -> Array:
        """The prediction, on the scale of `Outcome`."""

    def attention(self, state: CaseState) -> Array | None:
        """The weight given to each input, where the method has such a thing."""
        return None

    def gains(self, state: CaseState, effort: Array) -> Array | None:
        """The most that it would pay for each column, where the method has such a thing."""
        return None

    def repriced(self, ratios: Floats, level: float) -> "Agent":
        """The agent for prices that are `ratios` times the training ones, in units of `level`."""
        return self

    def chooser(self, environment: Environment, effort: Array, spare: float = IDLE) -> Chooser:
        """Acts at each row's `effort`, and where that stops, goes on at the effort `spare`."""
        xp, working = environment.xp, effort.clip(min=0)
        some_idle = bool((effort == IDLE).any())

        def choose(state: CaseState, rows: Array, offers: Array) -> Array:
            actions = environment.greedy(self.advantages(state, offers, working[rows]), offers)
            if some_idle:
                actions = xp.where(effort[rows] == IDLE, STOP, actions)
            if spare == IDLE or (actions != STOP).all():
                return actions
            further = self.advantages(state, offers, xp.full_like(state.spent, spare))
            return xp.where(actions == STOP, environment.greedy(further, offers), actions)

        return choose
