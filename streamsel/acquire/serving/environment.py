"""The game that every method plays: an agent asks for a column and pays, or stops and predicts.

Episodes advance in lockstep, as rows of arrays. A `CaseState` holds only what was asked for, so no
agent can depend on anything else. The rules use only functions that numpy and torch share, so a
policy is served by the same code that it was trained against.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamsel.acquire.serving.costs import Price, prerequisites
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.serving.scales import UNPAID
from streamsel.data.frame import Floats

#: A numpy array in serving, and a tensor in training.
Array: TypeAlias = Any

#: Sums of money are rounded to this many places, so that 0.1 + 0.2 fits under a cap of 0.3.
MONEY_DECIMALS = 10
#: The action of an episode that asks for nothing more.
STOP = -1
#: An agent's weights, by name.
Tensors: TypeAlias = Mapping[str, NDArray[Any]]
#: The effort at which any agent buys nothing. At IDLE − k, it buys its k-th fixed set of columns.
IDLE = -1.0


@dataclass(frozen=True)
class CaseState:
    """What is known of some cases, one a row. Columns are P, and inputs I."""

    positions: Array  # I: the position of each known input, else 0
    known: Array  # I: the input is known
    closed: Array  # P: the column cannot be asked for (again)
    paid: Array  # P: the column was bought
    turn: Array  # P: 1 for the first column asked for, 2 for the next, …; else 0
    spent: Array

    def __len__(self) -> int:
        return len(self.spent)

    def __getitem__(self, rows: Array | slice) -> "CaseState":
        return CaseState(*(part[rows] for part in self.parts()))

    def __setitem__(self, rows: Array | slice, other: "CaseState") -> None:
        for mine, theirs in zip(self.parts(), other.parts(), strict=True):
            mine[rows] = theirs

    def parts(self) -> list[Array]:
        return list(vars(self).values())


#: Given states, their rows, and the prices of their columns (∞ if barred), picks the actions.
Chooser = Callable[[CaseState, Array, Array], Array]


class Environment:
    """The game at the pool's prices, or at others."""

    xp: ClassVar[Any] = np
    dtype: ClassVar[Any] = np.float64

    def __init__(
        self, pool: Pool, prices: Sequence[Price] | None = None, device: Any = "cpu"
    ) -> None:
        self.pool, self.device, prices = pool, device, prices or pool.prices
        self.n_columns, self.n_inputs = len(pool.columns), len(pool.scales)
        groups = sorted({price.group for price in prices if price.group is not None})
        self.panels = self.numbers([[price.group == g for g in groups] for price in prices])
        self.cost = self.numbers([price.cost for price in prices])
        self.discounted = self.numbers([price.discounted for price in prices])
        self.needs = self.numbers(pool.needs)
        self.n_needed = self.needs.sum(1)
        self._columns = self.xp.arange(self.n_columns, device=device)
        self._any_first = any(p.cost == 0 or p.discounted == 0 for p in (*prices, *pool.prices))
        #: Columns × columns: what must be known before each. None if nothing must.
        self.requires: Array | None = None
        #: The columns that were free from the start in training. No case does without them.
        self.free = self.numbers([price.cost for price in pool.prices]) == 0
        if any(price.requires for price in prices):
            before = prerequisites(dict(zip(pool.columns, prices, strict=True)))
            self.requires = self.numbers(
                [[b in before[a] for b in pool.columns] for a in pool.columns]
            )
            self._requires_in_panel = self.requires * (self.panels @ self.panels.T)
            self.free = self.free & (self.requires @ self.numbers(~self.free) == 0)

    def numbers(self, values: object) -> Array:
        return self.xp.asarray(values, dtype=self.dtype, device=self.device)

    def start(self, n: int) -> CaseState:
        blank = self.xp.zeros((n, self.n_inputs), dtype=self.dtype, device=self.device)
        return self.given(blank, blank[:, : self.n_columns] != 0)

    def given(self, positions: Array, shown: Array) -> CaseState:
        """The states in which the `shown` columns are known without having been bought."""
        xp = self.xp
        positions, known = self._see(positions, shown)
        closed, paid = xp.asarray(shown, copy=True), xp.zeros_like(shown)
        turn = xp.zeros_like(shown, dtype=xp.int16)
        return CaseState(positions, known, closed, paid, turn, 0 * positions[:, 0])

    def prices(self, paid: Array) -> Array:
        """The price of each column, once the `paid` ones are bought. Without panels, one row."""
        if not self.panels.shape[1]:
            return self.cost[None]
        opened = self.numbers(paid) @ self.panels @ self.panels.T
        return self.xp.where(opened > 0, self.discounted, self.cost)

    def offers(self, state: CaseState, max_cost: float = math.inf) -> Array:
        """The price of each column with the prerequisites that it lacks, or ∞ if one of them is
        closed or they would pass `max_cost`."""
        xp, prices, barred = self.xp, self.prices(state.paid), state.closed
        if self.requires is not None:
            lacking = self.lacking(state)
            prices = xp.where(lacking @ self._requires_in_panel.T > 0, self.discounted, prices)
            gone = barred | (prices == math.inf)
            barred = gone | ((lacking * gone) @ self.requires.T > 0)
            prices = prices + (lacking * xp.where(gone, 0, prices)) @ self.requires.T
        if max_cost < math.inf:
            total = (state.spent[:, None] + prices).round(decimals=MONEY_DECIMALS)
            barred = barred | (total > max_cost)
        return xp.where(barred, math.inf, prices)

    def lacking(self, state: CaseState) -> Array:
        """1 for each column that has no result yet, and else 0."""
        return self.numbers(~(state.known[:, : self.n_columns] | state.paid))

    def step(self, state: CaseState, columns: Array, positions: Array) -> CaseState:
        asked = columns[:, None] == self._columns
        bought = asked & (positions[:, : self.n_columns] != UNPAID)
        spent = state.spent + self.xp.where(bought, self.prices(state.paid), 0).sum(1)
        return CaseState(
            *self._see(positions, state.known[:, : self.n_columns] | asked),
            closed=state.closed | asked,
            paid=state.paid | bought,
            turn=state.turn + asked * (self.xp.amax(state.turn, 1)[:, None] + 1),
            spent=spent.round(decimals=MONEY_DECIMALS),
        )

    def play(
        self,
        choose: Chooser,
        positions: Array,
        start: CaseState | None = None,
        max_cost: float = math.inf,
        fetch: Callable[[Array, Array], None] | None = None,
    ) -> CaseState:
        """The final states. `fetch(rows, columns)` fills in `positions` as they are asked for."""
        start = self.start(len(positions)) if start is None else start
        final = CaseState(*(self.xp.asarray(part, copy=True) for part in start.parts()))
        state, rows = start, self.xp.arange(len(start), device=self.device)
        while len(rows):
            actions = self.decide(choose, state, rows, max_cost)
            stopping = actions == STOP
            if stopping.any():
                (done,), (going,) = self.xp.where(stopping), self.xp.where(~stopping)
                final[rows[done]] = state[done]
                state, rows, actions = state[going], rows[going], actions[going]
            if len(rows):
                if fetch:
                    fetch(rows, actions)
                state = self.step(state, actions, positions[rows])
        return final

    def decide(self, choose: Chooser, state: CaseState, rows: Array, max_cost: float) -> Array:
        offers = self.offers(state, max_cost)
        return self.in_order(choose(state, rows, offers), state, offers)

    def in_order(self, actions: Array, state: CaseState, offers: Array) -> Array:
        """The `actions`, except that free columns and prerequisites are asked for first."""
        xp = self.xp
        if self._any_first:
            first = (offers == 0) | (self.free & (offers < math.inf))
            actions = xp.where(first.any(1), self.numbers(first).argmax(1), actions)
        if self.requires is not None:
            lacking = self.lacking(state)
            ready = self.requires[actions] * lacking * (lacking @ self.requires.T == 0)
            actions = xp.where((actions != STOP) & (ready.sum(1) > 0), ready.argmax(1), actions)
        return actions

    def greedy(self, advantages: Array, offers: Array) -> Array:
        """The open column with the largest advantage over stopping, if that is positive."""
        advantages = self.xp.where(offers < math.inf, advantages, -math.inf)
        return self.xp.where(self.xp.amax(advantages, 1) > 0, advantages.argmax(1), STOP)

    def with_terms(self, known: Array) -> Array:
        """Which inputs are known, given which columns are."""
        if not len(self.needs):
            return known
        complete = self.numbers(known) @ self.needs.T == self.n_needed
        return self.xp.concatenate([known, complete], -1)

    def _see(self, positions: Array, shown: Array) -> tuple[Array, Array]:
        known = self.with_terms(shown & (positions[:, : self.n_columns] < UNPAID))
        return self.xp.where(known, positions, 0), known


def queries_of(turns: Array, columns: Sequence[str]) -> list[list[str]]:
    """Each row's columns, in the order asked."""
    counts = (turns > 0).sum(1)
    order = np.argsort(np.where(turns > 0, turns, len(columns) + 1), axis=1)
    named = np.array(columns, object)[order[:, : counts.max(initial=0)]]
    return [row[:count] for row, count in zip(named.tolist(), counts.tolist(), strict=True)]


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
        game: Environment,
        positions: Array,
        effort: float = 1.0,
        start: CaseState | None = None,
    ) -> CaseState:
        """The final states of some rows at one effort."""
        choose = self.chooser(game, game.numbers(np.full(len(positions), effort)))
        return game.play(choose, positions, start)

    def chooser(
        self, game: Environment, effort: Array, spare: float = IDLE, cap: float = math.inf
    ) -> Chooser:
        """Acts at each row's `effort`. Where that stops, it uses up `cap` at the effort `spare`."""
        xp, working, fixed = game.xp, effort.clip(min=0), effort < 0
        some_fixed, all_fixed = bool(fixed.any()), bool(fixed.all())

        def choose(state: CaseState, rows: Array, offers: Array) -> Array:
            advantages = offers if all_fixed else self.advantages(state, offers, working[rows])
            actions = game.greedy(advantages, offers)
            if some_fixed:
                members = self.fixed_sets[(IDLE - effort[rows]).clip(min=0).astype(int)]
                cheapest = game.greedy(members / (1 + offers), offers)
                actions = xp.where(fixed[rows], cheapest, actions)
            if spare == IDLE:
                return actions
            utmost = xp.full_like(state.spent, spare)
            if (actions == STOP).any():
                further = game.greedy(self.advantages(state, offers, utmost), offers)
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
