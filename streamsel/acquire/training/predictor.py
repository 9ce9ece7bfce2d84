"""A predictor for any subset of the inputs.

A state is the sum of its known inputs' embeddings, so the next state costs one addition. The
first K coordinates of the sum are an additive model; a small network reads the rest, damps the
additive part where inputs repeat each other, and adds what they say only together.
"""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from streamsel.acquire.serving.agent import Agent
from streamsel.acquire.serving.environment import CaseState
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.serving.scales import NumberScale
from streamsel.acquire.training.method import Lesson, descend
from streamsel.data.frame import Floats

#: Draws the columns to show for each of some rows; the flag says that they are held out.
Masks = Callable[[Tensor, bool], Tensor]

#: The additive coordinates are multiplied by this, so that Adam moves them that much faster.
_ADDITIVE_PACE = 5.0
_BATCH, _CHECK_EVERY = 256, 50
#: The prior's weights on the jumps of an additive curve, and on the norms of the network's inputs.
_JUMPS, _NORMS = 1.5, 8.0
#: Pretraining passes through these multiples of the prior, and keeps the one that does best.
_WEAKEST, _STRONGEST = 0.15, 2.0


class Embedding(nn.Module):
    """A table with a row for each slot, read by linear interpolation.

    A curve's rows are a cosine series whose k-th amplitude falls as 1/k, so that smooth shapes
    are both learnt first and penalised least.
    """

    basis: Tensor
    offsets: Tensor

    def __init__(self, pool: Pool, n_additive: int, width: int) -> None:
        super().__init__()
        curves = [i for i, scale in enumerate(pool.scales) if isinstance(scale, NumberScale)]
        others = [i for i, scale in enumerate(pool.scales) if not isinstance(scale, NumberScale)]
        offsets, n_slots = [0] * len(pool.scales), 0
        for i in curves + others:
            offsets[i], n_slots = n_slots, n_slots + pool.scales[i].n_slots
        size = pool.scales[curves[0]].n_slots if curves else 2
        k = torch.arange(size - 1.0)
        cosines = torch.cos(math.pi * torch.outer((k + 0.5) / (size - 1), k))
        amplitudes = (1 + (k / 3) ** 2).rsqrt()
        basis = torch.block_diag(cosines * amplitudes, torch.ones(1, 1))
        self.register_buffer("basis", basis)
        self.register_buffer("offsets", torch.tensor(offsets), persistent=False)
        spread = torch.cat([torch.zeros(n_additive), torch.full((width,), 0.1)])
        # The spare last row lets the last slot interpolate like any other.
        n_levels = n_slots - len(curves) * size + 1
        smooth = (torch.arange(size) < 3)[:, None]
        self.series = nn.Parameter(torch.randn(len(curves), size, len(spread)) * spread * smooth)
        self.levels = nn.Parameter(torch.randn(n_levels, len(spread)) * spread)
        self.n_additive = n_additive
        self.frozen: Tensor | None = None

    def table(self) -> Tensor:
        if self.frozen is not None:
            return self.frozen
        return torch.cat([(self.basis @ self.series).flatten(0, 1), self.levels])

    def penalty(self) -> Tensor:
        """Total variation for the additive part, and a group lasso for the rest.

        The first lets a curve jump where the data insist; the second switches idle inputs off.
        """
        series, levels, k = self.series, self.levels, self.n_additive
        steps = self.basis[:-1].diff(dim=0) @ series[..., :k]
        jumps = torch.cat([steps.flatten(0, 1), series[:, -1, :k], levels[:, :k]]) * _ADDITIVE_PACE
        squares = torch.cat([series.flatten(0, 1), levels])[:, k:].square().sum(1)
        return _JUMPS * (jumps**2 + 1e-3).sqrt().sum() + _NORMS * (squares + 1e-6).sqrt().sum()

    def forward(self, positions: Tensor, known: Tensor) -> Tensor:
        """The sum of each row's known embeddings."""
        rows, inputs = known.nonzero().unbind(1)
        counts = 2 * known.sum(1)
        return self._read(positions[rows, inputs], inputs, counts.cumsum(0) - counts)

    def each(self, positions: Tensor, inputs: Tensor) -> Tensor:
        """The embeddings of `inputs` at `positions`, one by one."""
        starts = 2 * torch.arange(positions.numel(), device=positions.device)
        read = self._read(positions.flatten(), inputs.flatten(), starts)
        return torch.unflatten(read, 0, inputs.shape)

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
        self.strength = _WEAKEST

    def forward(self, state: CaseState) -> Tensor:
        return self.read(self.embedding(state.positions, state.known))[0]

    def read(self, sums: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs for these sums of embeddings, and the hidden units behind them."""
        additive = sums[..., : self.outcome.width] * _ADDITIVE_PACE
        hidden = self.middle(sums.relu()).relu()
        last = self.last(hidden)
        evidence = additive * 2 * last[..., :1].sigmoid() + last[..., 1:]
        return self.prior + self.sharpness * evidence, hidden

    def train(self, mode: bool = True) -> "Predictor":
        """Out of training, the table is computed once."""
        self.embedding.frozen = None
        if not mode:
            self.embedding.frozen = self.embedding.table().detach()
        return super().train(mode)


class PredictorAgent(Agent):
    """An agent that predicts with a `Predictor`."""

    def __init__(self, pool: Pool, outcome: Outcome, width: int) -> None:
        super().__init__()
        self.predictor = Predictor(pool, outcome, width)

    def outputs(self, state: CaseState) -> Tensor:
        return self.predictor.forward(state)


def pretrain(predictor: Predictor, lesson: Lesson, steps: int | None) -> None:
    """Learn from random subsets, under a prior that tightens as training goes on.

    It starts weak, since a product such as x₁·x₂ cannot be found once its inputs are switched off.
    """
    predictor.prior.copy_(lesson.outcome.prior(lesson.targets))
    strengths = np.geomspace(_WEAKEST, _STRONGEST, steps or _usual_steps(lesson))
    _train(predictor, lesson, _random_masks(lesson), strengths, 6e-3, "Learning to predict")


def refine(predictor: Predictor, lesson: Lesson, own: Masks, steps: int | None) -> None:
    """Go on with mostly the subsets that a policy really meets."""
    random = _random_masks(lesson)

    def mixed(rows: Tensor, held: bool) -> Tensor:
        at_random = lesson.uniform(len(rows), 1) < 0.3
        return torch.where(at_random, random(rows, held), own(rows, held))

    strengths = np.full(math.ceil((steps or _usual_steps(lesson)) / 2), predictor.strength)
    _train(predictor, lesson, mixed, strengths, 3e-3, "Refining the predictions")


def _usual_steps(lesson: Lesson) -> int:
    return min(max(round(22 * math.sqrt(lesson.n_distinct)), 400), 4000)


def _random_masks(lesson: Lesson) -> Masks:
    """The number of columns shown is log-uniform, so that small subsets are well covered."""
    environment = lesson.environment
    n_columns, free = environment.n_columns, environment.cost == 0

    def draw(rows: Tensor, held: bool) -> Tensor:
        rate = ((n_columns + 1) ** lesson.uniform(len(rows), 1) - 0.5) / n_columns
        return lesson.uniform(len(rows), n_columns) < torch.where(free, rate.clamp(min=0.8), rate)

    return draw


def _train(
    predictor: Predictor, lesson: Lesson, masks: Masks, strengths: Floats, rate: float, stage: str
) -> None:
    """One update for each strength. Keep the running average at its held-out best, calibrated."""
    environment, outcome = lesson.environment, lesson.outcome
    repeats = min(max(6000 // len(lesson.held), 1), 32)
    rows = torch.arange(len(lesson.held), device=environment.device).repeat(repeats)
    held = environment.given(lesson.held.positions[rows], masks(rows, True))
    held_targets = lesson.held_targets[rows]

    predictor.sharpness.fill_(1)
    learner, average = (copy.deepcopy(predictor).train() for _ in range(2))
    pairs = list(zip(average.parameters(), learner.parameters(), strict=True))
    optimiser = torch.optim.Adam(learner.parameters(), rate, fused=True)

    def held_loss() -> float:
        with torch.no_grad():
            return float(outcome.loss(average(held), held_targets).mean())

    best = held_loss()
    for step, strength in enumerate(strengths.tolist(), 1):
        rows = lesson.integers(len(lesson.train), _BATCH)
        state = environment.given(lesson.train.positions[rows], masks(rows, False))
        loss = outcome.loss(learner(state), lesson.targets[rows]).mean()
        descend(optimiser, loss + strength / lesson.n_distinct * learner.embedding.penalty())
        with torch.no_grad():
            for slow, fast in pairs:
                slow.lerp_(fast, min(1, 8 / step))
        if step % _CHECK_EVERY == 0 or step == len(strengths):
            lesson.progress(stage, step, len(strengths))
            if (found := held_loss()) < best:
                best, predictor.strength = found, strength
                predictor.load_state_dict(average.state_dict())
    with torch.no_grad():
        outputs = predictor.eval()(held)
        predictor.sharpness.copy_(_sharpness(outcome, outputs, predictor.prior, held_targets))


def _sharpness(outcome: Outcome, outputs: Tensor, prior: Tensor, targets: Tensor) -> Tensor:
    """The multiple of the evidence, outputs − prior, with the least loss: 1/temperature."""
    grid = 2 ** torch.linspace(-2, 1, 61, device=outputs.device)
    losses = [outcome.loss(prior + factor * (outputs - prior), targets).mean() for factor in grid]
    return grid[torch.stack(losses).argmin()]
