"""A predictor for any subset of the inputs.

A state is the sum of its known inputs' embeddings, so the next state costs one addition. The
first K coordinates of the sum are an additive model; a small network reads the rest, damps the
additive part where inputs repeat each other, and adds what they say only together.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamsel.acquire.agent import Problem, descend
from streamsel.acquire.environment import State
from streamsel.acquire.outcome import Outcome
from streamsel.acquire.pool import Pool
from streamsel.acquire.scales import Curve

#: Draws the columns to show for each of some rows; the flag says that they are held out.
Masks = Callable[[Tensor, bool], Tensor]


class Embedding(nn.Module):
    """A table with a row for each slot, read by linear interpolation.

    A curve's rows are a cosine series whose k-th amplitude is about 1/k. Adam moves every
    coefficient at one pace, so smooth shapes are learnt first and early stopping smooths.
    """

    basis: Tensor
    offsets: Tensor

    def __init__(self, pool: Pool, n_additive: int, width: int) -> None:
        super().__init__()
        curves = [i for i, scale in enumerate(pool.scales) if isinstance(scale, Curve)]
        others = [i for i, scale in enumerate(pool.scales) if not isinstance(scale, Curve)]
        offsets, n_slots = [0] * len(pool.scales), 0
        for i in curves + others:
            offsets[i], n_slots = n_slots, n_slots + pool.scales[i].n_slots
        size = pool.scales[curves[0]].n_slots if curves else 2
        k = torch.arange(size - 1.0)
        cosines = torch.cos(math.pi * torch.outer((k + 0.5) / (size - 1), k))
        amplitudes = 1 / (1 + (k / 2) ** 2) ** (1 / 2)
        basis = torch.block_diag(cosines * amplitudes, torch.ones(1, 1) * 0.7)
        self.register_buffer("basis", basis)
        self.register_buffer("offsets", torch.tensor(offsets), persistent=False)
        spread = torch.cat([torch.zeros(n_additive), torch.full((width,), 0.1)])
        # The spare last row lets the last slot interpolate like any other.
        n_levels = n_slots - len(curves) * size + 1
        smooth = (torch.arange(size) < 3)[:, None]
        self.series = nn.Parameter(torch.randn(len(curves), size, len(spread)) * spread * smooth)
        self.levels = nn.Parameter(torch.randn(n_levels, len(spread)) * spread)
        self.frozen: Tensor | None = None

    def table(self) -> Tensor:
        if self.frozen is not None:
            return self.frozen
        return torch.cat([(self.basis @ self.series).flatten(0, 1), self.levels])

    def forward(self, positions: Tensor, known: Tensor) -> Tensor:
        """The sum of each row's known embeddings."""
        rows, inputs = known.nonzero().unbind(1)
        counts = 2 * known.sum(1)
        return self._read(positions[rows, inputs], inputs, counts.cumsum(0) - counts)

    def each(self, positions: Tensor, inputs: Tensor) -> Tensor:
        """The embeddings of `inputs` at `positions`, one by one."""
        starts = 2 * torch.arange(positions.numel(), device=positions.device)
        return self._read(positions.flatten(), inputs.flatten(), starts).unflatten(0, inputs.shape)

    def _read(self, positions: Tensor, inputs: Tensor, starts: Tensor) -> Tensor:
        low = positions.long()
        above, slot = positions - low, low + self.offsets[inputs]
        return functional.embedding_bag(
            torch.stack([slot, slot + 1], 1).flatten(),
            self.table(),
            starts,
            mode="sum",
            per_sample_weights=torch.stack([1 - above, above], 1).flatten(),
        )


class Predictor(nn.Module):
    prior: Tensor
    sharpness: Tensor

    def __init__(self, pool: Pool, outcome: Outcome, width: int) -> None:
        super().__init__()
        self.outcome = outcome
        self.embedding = Embedding(pool, outcome.width, width)
        self.middle = nn.Linear(width + outcome.width, width)
        self.last = nn.Linear(width, outcome.width + 1)
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)
        self.register_buffer("prior", torch.zeros(outcome.width))
        self.register_buffer("sharpness", torch.ones(()))

    def forward(self, state: State) -> Tensor:
        return self.read(self.embedding(state.positions, state.known))[0]

    def read(self, sums: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The outputs for these sums of embeddings, and the hidden units behind them."""
        additive = sums[..., : self.outcome.width] * 3
        hidden = self.middle(sums.relu() if noise is None else sums.relu() * noise).relu()
        last = self.last(hidden)
        evidence = additive * 2 * last[..., :1].sigmoid() + last[..., 1:]
        return self.prior + self.sharpness * evidence, hidden

    def train(self, mode: bool = True) -> "Predictor":
        """Out of training, the table is computed once."""
        self.embedding.frozen = None
        if not mode:
            self.embedding.frozen = self.embedding.table().detach()
        return super().train(mode)


@dataclass(frozen=True)
class Schedule:
    steps: int
    rate: float = 3e-3
    batch: int = 256
    dropout: float = 0.2
    decay: float = 0.05
    check_every: int = 50
    patience: int = 8


def random_masks(problem: Problem) -> Masks:
    """The number of columns shown is log-uniform, so that small subsets are well covered."""
    environment = problem.environment
    n_columns, free = environment.n_columns, environment.cost == 0

    def draw(rows: Tensor, held: bool) -> Tensor:
        rate = ((n_columns + 1) ** problem.uniform(len(rows), 1) - 0.5) / n_columns
        return problem.uniform(len(rows), n_columns) < torch.where(free, rate.clamp(min=0.8), rate)

    return draw


def train_predictor(
    predictor: Predictor, problem: Problem, masks: Masks, schedule: Schedule, stage: str
) -> None:
    """Train on masked rows, keep the running average that does best held out, and calibrate it."""
    environment, outcome = problem.environment, problem.outcome
    repeats = min(max(6000 // len(problem.held), 1), 32)
    rows = torch.arange(len(problem.held), device=environment.device).repeat(repeats)
    held = environment.given(problem.held.positions[rows], masks(rows, True))
    held_targets = problem.held_targets[rows]

    predictor.prior.copy_(outcome.prior(problem.targets))
    predictor.sharpness.fill_(1)
    learner, average = (copy.deepcopy(predictor).train() for _ in range(2))
    optimiser = torch.optim.AdamW(
        learner.parameters(), schedule.rate, weight_decay=schedule.decay, fused=True
    )

    def held_loss(candidate: Predictor) -> float:
        with torch.no_grad():
            return float(outcome.loss(candidate(held), held_targets).mean())

    best, waited = held_loss(average), 0
    for step in range(1, schedule.steps + 1):
        rows = problem.integers(len(problem.train), schedule.batch)
        state = environment.given(problem.train.positions[rows], masks(rows, False))
        sums = learner.embedding(state.positions, state.known)
        noise = (problem.uniform(*sums.shape) > schedule.dropout) / (1 - schedule.dropout)
        descend(optimiser, outcome.loss(learner.read(sums, noise)[0], problem.targets[rows]).mean())
        with torch.no_grad():
            for slow, fast in zip(average.parameters(), learner.parameters(), strict=True):
                slow.lerp_(fast, min(1, 4 / step))
        if step % schedule.check_every == 0:
            problem.progress(stage, step, schedule.steps)
            loss, waited = held_loss(average), waited + 1
            if loss < best:
                waited = 0 if loss < best * (1 - 3e-4) else waited
                best = loss
                predictor.load_state_dict(average.state_dict())
            if waited >= schedule.patience:
                break
    problem.progress(stage, schedule.steps, schedule.steps)
    with torch.no_grad():
        predictor.eval()
        predictor.sharpness.copy_(
            sharpness(outcome, predictor(held), predictor.prior, held_targets)
        )


def sharpness(outcome: Outcome, outputs: Tensor, prior: Tensor, targets: Tensor) -> Tensor:
    """The multiple of the evidence, outputs − prior, with the least loss: 1/temperature."""
    grid = 2 ** torch.linspace(-2, 1, 61, device=outputs.device)
    losses = [outcome.loss(prior + factor * (outputs - prior), targets).mean() for factor in grid]
    return grid[torch.stack(losses).argmin()]
