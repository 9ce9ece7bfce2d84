"""The game that every method plays: ask for a column, pay for it, or stop and predict.

Episodes advance in lockstep, as rows of tensors. A `CaseState` holds only what was asked for, so no
agent can depend on anything else.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from streamsel.acquire.serving.pool import Pool
from streamsel.data.frame import Frame

#: Sums of money are rounded to this many places, so that 0.1 + 0.2 fits under a cap of 0.3.
MONEY_DECIMALS = 10
#: The action of an episode that asks for nothing more.
STOP = -1


@dataclass(frozen=True)
class CaseState:
    """What is known of some cases, one a row. Columns are P, and inputs I."""

    positions: Tensor  # I: the position of each known input, else 0
    known: Tensor  # I: the input is known
    closed: Tensor  # P: the column cannot be asked for (again)
    paid: Tensor  # P: the column was bought
    turn: Tensor  # P: 1 for the first column asked for, 2 for the next, …; else 0
    spent: Tensor

    def __len__(self) -> int:
        return len(self.spent)

    def __getitem__(self, rows: Tensor | slice) -> "CaseState":
        return CaseState(*(part[rows] for part in self.parts()))

    def __setitem__(self, rows: Tensor | slice, other: "CaseState") -> None:
        for mine, theirs in zip(self.parts(), other.parts(), strict=True):
            mine[rows] = theirs

    def parts(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)]

    @staticmethod
    def join(states: list["CaseState"]) -> "CaseState":
        return CaseState(*(torch.cat(p) for p in zip(*(s.parts() for s in states), strict=True)))


class Oracle(Protocol):
    def reveal(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """For each row, the positions of its inputs and whether its column is to be paid for."""


@dataclass(frozen=True)
class FullRows:
    """An oracle that holds every value already. With `charged`, a False entry costs nothing."""

    positions: Tensor
    charged: Tensor | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Tensor | slice) -> "FullRows":
        return FullRows(self.positions[rows], None if self.charged is None else self.charged[rows])

    def reveal(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        if self.charged is None:
            return self.positions[rows], torch.ones_like(rows, dtype=torch.bool)
        return self.positions[rows], self.charged[rows, columns]


#: Given states, their rows, and the prices of their columns (∞ if barred), picks the actions.
Chooser = Callable[[CaseState, Tensor, Tensor], Tensor]


class Environment:
    def __init__(
        self, pool: Pool, dtype: torch.dtype = torch.float32, device: torch.device | str = "cpu"
    ) -> None:
        self.pool, self.dtype, self.device = pool, dtype, torch.device(device)
        self.n_columns, self.n_inputs = len(pool.columns), len(pool.scales)
        groups = sorted({price.group for price in pool.prices if price.group is not None})
        self.panels = self.tensor([[price.group == g for g in groups] for price in pool.prices])
        self.cost = self.tensor([price.cost for price in pool.prices])
        self.discounted = self.tensor([price.discounted for price in pool.prices])
        self.needs = self.tensor(pool.needs)
        self.n_needed = self.needs.sum(1)
        self.mean_price = float(self.cost[self.cost > 0].mean()) if self.cost.any() else 1.0

    def tensor(self, values: object) -> Tensor:
        return torch.tensor(values, dtype=self.dtype, device=self.device)

    def start(self, n: int) -> CaseState:
        return self.given(
            torch.zeros(n, self.n_inputs, dtype=self.dtype, device=self.device),
            torch.zeros(n, self.n_columns, dtype=torch.bool, device=self.device),
        )

    def given(self, positions: Tensor, shown: Tensor) -> CaseState:
        """The states in which the `shown` columns are known without having been bought."""
        positions, known = self._see(positions, shown)
        turn = torch.zeros_like(shown, dtype=torch.int16)
        return CaseState(
            positions, known, shown.clone(), torch.zeros_like(shown), turn, 0 * positions[:, 0]
        )

    def prices(self, paid: Tensor) -> Tensor:
        """The price of each column, once the `paid` ones are bought."""
        if not self.panels.numel():
            return self.cost.expand_as(paid)
        opened = paid.to(self.dtype) @ self.panels @ self.panels.T
        return torch.where(opened > 0, self.discounted, self.cost)

    def offers(self, state: CaseState, max_cost: float = math.inf) -> Tensor:
        """The price of each column, or ∞ if it is closed or would pass `max_cost`."""
        prices, barred = self.prices(state.paid), state.closed
        if max_cost < math.inf:
            total = (state.spent[:, None] + prices).round(decimals=MONEY_DECIMALS)
            barred = barred | (total > max_cost)
        return prices.masked_fill(barred, math.inf)

    def step(
        self, state: CaseState, columns: Tensor, positions: Tensor, charged: Tensor
    ) -> CaseState:
        asked = torch.zeros_like(state.closed).scatter_(1, columns[:, None], True)
        price = self.prices(state.paid).gather(1, columns[:, None])[:, 0] * charged
        return CaseState(
            *self._see(positions, state.known[:, : self.n_columns] | asked),
            closed=state.closed | asked,
            paid=state.paid | (asked & charged[:, None]),
            turn=state.turn + asked * (state.turn.amax(1, keepdim=True) + 1),
            spent=(state.spent + price).round(decimals=MONEY_DECIMALS),
        )

    def play(
        self,
        choose: Chooser,
        oracle: Oracle,
        start: CaseState,
        max_cost: float = math.inf,
        watch: Callable[[CaseState, Tensor, Tensor], None] | None = None,
    ) -> CaseState:
        """The final states. `watch` sees the states, rows and actions of every step."""
        final = CaseState(*(part.clone() for part in start.parts()))
        state, rows = start, torch.arange(len(start), device=self.device)
        while len(rows):
            actions = self.decide(choose, state, rows, max_cost)
            if watch:
                watch(state, rows, actions)
            stopping = actions == STOP
            if stopping.any():
                done, going = stopping.nonzero()[:, 0], (~stopping).nonzero()[:, 0]
                final[rows[done]] = state[done]
                state, rows, actions = state[going], rows[going], actions[going]
            if len(rows):
                state = self.step(state, actions, *oracle.reveal(rows, actions))
        return final

    def decide(self, choose: Chooser, state: CaseState, rows: Tensor, max_cost: float) -> Tensor:
        """The chooser's actions, except that whatever is free is asked for first."""
        offers = self.offers(state, max_cost)
        lowest, cheapest = offers.min(1)
        return torch.where(lowest == 0, cheapest, choose(state, rows, offers))

    def _see(self, positions: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
        known = shown & ~positions[:, : self.n_columns].isnan()
        if len(self.needs):
            known = torch.cat([known, known.to(self.dtype) @ self.needs.T == self.n_needed], 1)
        return torch.where(known, positions, 0), known


def greedy(advantages: Tensor, offers: Tensor) -> Tensor:
    """The open column with the largest advantage over stopping, if that is positive."""
    best, columns = advantages.masked_fill(offers.isinf(), -math.inf).max(1)
    return columns.masked_fill(best <= 0, STOP)


def encode_rows(frame: Frame, missing: str, environment: Environment) -> FullRows:
    """The rows as an oracle. An unavailable value is asked for in vain, and not paid for."""
    positions, null = environment.pool.encode(frame)
    if missing == "result":
        return FullRows(environment.tensor(positions))
    positions[:, : environment.n_columns][null] = np.nan
    return FullRows(environment.tensor(positions), environment.tensor(~null).bool())


def queries_of(final: CaseState, columns: Sequence[str]) -> list[list[str]]:
    turns = final.turn.cpu().numpy()
    counts = (turns > 0).sum(1)
    order = np.argsort(np.where(turns > 0, turns, len(columns) + 1), axis=1)
    named = np.array(columns, object)[order[:, : counts.max(initial=0)]]
    return [row[:count] for row, count in zip(named.tolist(), counts.tolist(), strict=True)]
