"""The game that every method plays: ask for a column, pay for it, or stop and predict.

Episodes advance in lockstep, as rows of arrays. A `CaseState` holds only what was asked for, so no
agent can depend on anything else. The rules use only functions that numpy and torch share, so a
policy is served by the same code that it was trained against.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from streamsel.acquire.serving.costs import Price, prerequisites
from streamsel.acquire.serving.pool import Pool
from streamsel.data.frame import Frame

#: A numpy array in serving, and a tensor in training.
Array: TypeAlias = Any

#: Sums of money are rounded to this many places, so that 0.1 + 0.2 fits under a cap of 0.3.
MONEY_DECIMALS = 10
#: The action of an episode that asks for nothing more.
STOP = -1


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


@dataclass(frozen=True)
class FullRows:
    """Rows whose values are all in hand. With `charged`, a False entry costs nothing."""

    positions: Array
    charged: Array | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Array | slice) -> "FullRows":
        return FullRows(self.positions[rows], None if self.charged is None else self.charged[rows])

    def reveal(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        charged = columns != STOP if self.charged is None else self.charged[rows, columns]
        return self.positions[rows], charged


#: Given rows and a column for each: their inputs' positions, and whether each is to be paid for.
Oracle = Callable[[Array, Array], tuple[Array, Array]]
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

    def encode(self, frame: Frame, missing: str) -> FullRows:
        """An unavailable value is asked for in vain, and not paid for."""
        positions, null = self.pool.encode(frame)
        if missing == "result":
            return FullRows(self.numbers(positions))
        positions[:, : self.n_columns][null] = np.nan
        return FullRows(self.numbers(positions), self.numbers(null) == 0)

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

    def price(self, paid: Array, columns: Array) -> Array:
        """The price of one column in each row."""
        return self.xp.where(columns[:, None] == self._columns, self.prices(paid), 0).sum(1)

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

    def step(self, state: CaseState, columns: Array, positions: Array, charged: Array) -> CaseState:
        asked = columns[:, None] == self._columns
        spent = state.spent + self.price(state.paid, columns) * charged
        return CaseState(
            *self._see(positions, state.known[:, : self.n_columns] | asked),
            closed=state.closed | asked,
            paid=state.paid | (asked & charged[:, None]),
            turn=state.turn + asked * (self.xp.amax(state.turn, 1)[:, None] + 1),
            spent=spent.round(decimals=MONEY_DECIMALS),
        )

    def play(
        self, choose: Chooser, oracle: Oracle, start: CaseState, max_cost: float = math.inf
    ) -> CaseState:
        """The final states."""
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
                state = self.step(state, actions, *oracle(rows, actions))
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
        known = self.with_terms(shown & ~self.xp.isnan(positions[:, : self.n_columns]))
        return self.xp.where(known, positions, 0), known


def queries_of(turns: Array, columns: Sequence[str]) -> list[list[str]]:
    """Each row's columns, in the order asked."""
    counts = (turns > 0).sum(1)
    order = np.argsort(np.where(turns > 0, turns, len(columns) + 1), axis=1)
    named = np.array(columns, object)[order[:, : counts.max(initial=0)]]
    return [row[:count] for row, count in zip(named.tolist(), counts.tolist(), strict=True)]
