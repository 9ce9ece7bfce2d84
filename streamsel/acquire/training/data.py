"""What a method learns from: the rows, the loss, the game in torch, and their random draws."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from streamsel.acquire.missing import completed, strata_of
from streamsel.acquire.serving.environment import Environment
from streamsel.acquire.serving.outcome import LARGEST_LOG_MEAN, Outcome
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.serving.scales import UNPAID
from streamsel.acquire.serving.strategy import Provenance
from streamsel.data.frame import Floats, Frame
from streamsel.data.progress import Progress
from streamsel.errors import StreamselError

#: With error costs, and for accuracy, this share of a value's worth is the errors that it saves.
#: They alone are 0 for most single values, so the rest is the deviance saved.
_PRICED_SHARE, _ACCURACY_SHARE = 0.75, 0.3
#: No class counts for less than this share of the weightiest.
_LEAST_STAKE = 1e-4
#: A free column is nearly always known.
_FREE_SHOWN = 0.8
#: Nulls are filled again until there are this many rows.
_FILLED_ROWS = 12_000


class Loss:
    """Half the deviance of each row. A class is given by its number, or by probabilities.

    The training rows' `y` sets the `prior`, the outputs for a case of which nothing is known, and
    `unit`, the loss of such a case. With classes, `risk` is its expected cost of error.
    """

    def __init__(self, outcome: Outcome, y: Floats, device: Any = "cpu") -> None:
        self.outcome, self.risk, self._share = outcome, 0.0, 0.0
        targets = self.targets(y).to(device)
        if not outcome.classes:
            self.prior = torch.zeros(1, device=device)
            self.unit = float(self(self.prior.expand(len(y), -1), targets).mean())
            return
        counts = targets.bincount(minlength=outcome.width) + 0.5
        self.prior = prior = (counts / counts.sum()).log()
        penalties = prior.new_tensor(outcome.penalties)
        self._regrets = regrets = penalties - penalties.amin(1, keepdim=True)
        self.risk = float((prior.exp() @ regrets).min())
        self._share = _PRICED_SHARE if outcome.error_costs else _ACCURACY_SHARE
        self._stakes = regrets.amax(1).clamp(min=_LEAST_STAKE * float(regrets.max()))
        if outcome.metric == "AUC" and not outcome.error_costs:
            self._stakes, self._share = (-prior).exp(), 0.0
        tilted = log_shares(prior + self._stakes.log())
        self.unit = -float((prior.exp() * self._stakes * tilted).sum())

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.outcome.classes:
            if targets.is_floating_point():
                return -(log_shares(outputs) * targets).sum(-1)
            return -log_shares(outputs).gather(-1, targets[..., None])[..., 0]
        y, mean, power = targets, self.means(outputs)[..., 0], self.outcome.power
        if self.outcome.family == "gaussian":
            return (mean - y) ** 2 / 2
        if power == 1:
            return torch.xlogy(y, y) - y * outputs[..., 0] - y + mean
        if power == 2:
            return y / mean - y.log() + outputs[..., 0] - 1
        a, b = 1 - power, 2 - power
        return y**b / (a * b) - y * mean**a / a + mean**b / b

    def targets(self, y: Floats) -> Tensor:
        if self.outcome.classes:
            return torch.tensor(y, dtype=torch.long)
        return torch.tensor((y - self.outcome.centre) / self.outcome.scale, dtype=torch.float32)

    def means(self, outputs: Tensor) -> Tensor:
        if self.outcome.classes:
            return log_shares(outputs).exp()
        if self.outcome.family == "gaussian":
            return outputs
        return outputs.clamp(-LARGEST_LOG_MEAN, LARGEST_LOG_MEAN).exp()

    def curvature(self, outputs: Tensor) -> Tensor:
        """The expected second derivative of the loss in each output."""
        means = self.means(outputs)
        if self.outcome.classes:
            return means * (1 - means)
        return means ** (0 if self.outcome.family == "gaussian" else 2 - self.outcome.power)

    def saved(self, after: Tensor, before: Tensor | None = None) -> Tensor:
        """The loss saved by a move from one belief, or the prior, to another, in `unit`s.

        If the later belief is calibrated, the mean of this is the loss really saved, but it is
        never negative and has none of the label's noise: a divergence such as KL(after ‖ before).
        Classes are weighted by what an error costs in each, and for AUC so that both count alike.
        """
        means, before = self.means(after), self.prior[None] if before is None else before
        if not self.outcome.classes:
            return self(before, means[..., 0]).clamp(min=0) / self.unit
        new, old = (log_shares(outputs + self._stakes.log()) for outputs in (after, before))
        deviance = ((means * (new - old)) @ self._stakes).clamp(min=0) / self.unit
        if not self._share:
            return deviance
        risks, decided = means @ self._regrets, (self.means(before) @ self._regrets).argmin(-1)
        regret = risks.take_along_dim(decided[..., None], -1)[..., 0] - risks.amin(-1)
        return deviance.lerp(regret / self.risk, self._share)


def log_shares(logits: Tensor) -> Tensor:
    # log_softmax over a short last axis is not vectorised; over the first it is.
    return logits.movedim(-1, 0).log_softmax(0).movedim(0, -1)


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
