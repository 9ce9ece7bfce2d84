"""What a method learns from: the rows, the game in torch, and the draws of both."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from streamsel.acquire.missing import completed, strata_of
from streamsel.acquire.serving.environment import Environment
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.serving.scales import UNPAID
from streamsel.acquire.serving.strategy import Provenance
from streamsel.acquire.training.loss import Loss
from streamsel.data.frame import Floats, Frame
from streamsel.data.progress import Progress
from streamsel.errors import StreamselError

#: A free column is nearly always known.
_FREE_SHOWN = 0.8
#: Nulls are filled again until there are this many rows.
_FILLED_ROWS = 12_000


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


class TrainingData:
    """The positions of `train` rows, and of `held` ones for stopping and calibration.

    Both have every value filled in. They come from shuffled rows that begin with the held-out ones.
    """

    def __init__(
        self,
        frame: Frame,
        y: Floats,
        pool: Pool,
        outcome: Outcome,
        provenance: Provenance,
        device: torch.device,
        rng: np.random.Generator,
        progress: Progress | None,
    ) -> None:
        self.pool, self.outcome, self.provenance = pool, outcome, provenance
        self.environment = environment = TorchEnvironment(pool, device=device)
        self.progress = progress or (lambda stage, done, total: None)
        real, n_held = pool.encode(frame, provenance.missing), provenance.n_held_out
        #: The held-out rows as they really are.
        self.real, self.real_y = real[:n_held], y[:n_held]
        self.n_distinct = len(y) - n_held  # Filling nulls may repeat the training rows.
        #: The share of each input's values that were not filled in.
        self.observed = environment.numbers((real < UNPAID).mean(0).clip(min=1 / len(y)))

        def filled(rows: slice) -> tuple[Tensor, Floats]:
            positions, labels = real[rows], y[rows]
            if (positions == UNPAID).any():
                # Each part borrows only from itself, several times over where rows are few.
                copies = min(max(_FILLED_ROWS // len(y), 1), 4)
                part = frame.take(np.arange(len(y))[rows])
                strata = strata_of(labels, outcome, np.clip(len(labels) // 100, 2, 20))
                parts = [completed(part, pool, strata, rng) for _ in range(copies)]
                positions, labels = np.concatenate(parts), np.tile(labels, copies)
            return environment.numbers(positions), labels

        self.train, labels = filled(slice(n_held, None))
        self.held, held_labels = filled(slice(n_held))
        self.loss = loss = Loss(outcome, labels, device)
        self.targets, self.held_targets = (
            loss.targets(v).to(device) for v in (labels, held_labels)
        )
        self.generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))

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


def device_named(device: Any) -> torch.device:
    try:
        chosen = torch.device(device)
        torch.Generator(chosen)
        torch.zeros(1, device=chosen).cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise StreamselError(
            f"The device {device!r} is not available to this build of torch. "
            'Leave device out to train on the CPU, or name another, such as "cuda:0".'
        ) from error
    return chosen
