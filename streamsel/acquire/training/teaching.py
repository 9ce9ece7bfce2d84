"""How a `Predictor` is trained.

It first learns from whole rows: an additive model, and then whatever interactions held-out rows
bear out. Those predictions then stand in for the labels while it learns to do with subsets. They
have the labels' mean and far less of their noise, which the many subsets would otherwise fit.
The additive model stays as whole rows left it, and subsets learn a correction beside it.
"""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from streamsel.acquire.serving.environment import FullRows
from streamsel.acquire.serving.planner import ADDITIVE_SCALE
from streamsel.acquire.training.method import Lesson
from streamsel.acquire.training.predictor import Predictor
from streamsel.acquire.training.sampling import Sampler
from streamsel.acquire.training.shapes import Features, additive_model
from streamsel.acquire.training.soap import Soap
from streamsel.data.frame import Floats

#: Draws the columns to show for each of some rows; the flag says that they are held out.
Masks = Callable[[Tensor, bool], Tensor]

_BATCH, _CHECK_EVERY, _RATE = 256, 40, 3e-3
#: The group lasso on the network's inputs, times the rows. It starts weak, since a product such
#: as x₁·x₂ cannot be found once its inputs are switched off.
_WEAKEST, _STRONGEST = 1.0, 16.0
#: Its strength on subsets. Where interactions saved a clear share of the held-out loss, it is
#: weakened by the share of the loss that whole rows leave.
_ON_SUBSETS, _CLEAR_SHARE = 10.0, 0.02
#: On subsets an input is known in about this share of the rows, and its ridge is as much weaker.
_SHOWN = 0.4
#: An input that others make redundant still needs a shape without them, of this prior variance.
_LEAST_VARIANCE = 0.01
#: With this many rows, the labels count as much as the predictions that stand in for them.
_AMPLE_ROWS = 50_000
#: In refining, this share of the subsets is still drawn at random.
_AT_RANDOM = 0.3
#: The prior standard deviation of the log of the factor that calibrates the evidence.
_MISCALIBRATION = 0.05
_CHECKED_ROWS = 4000


class _Learner(nn.Module):
    """A predictor whose embeddings are weighted sums of `Features`."""

    def __init__(self, predictor: Predictor, additive: Tensor, hidden: Tensor) -> None:
        super().__init__()
        self.head = copy.deepcopy(predictor)
        del self.head.embedding
        self.additive, self.hidden = nn.Parameter(additive), nn.Parameter(hidden)
        blank = torch.zeros_like(additive).repeat(1, predictor.n_additive - 1)
        self.correction = nn.Parameter(blank, requires_grad=False)

    def weights(self) -> Tensor:
        return torch.cat([self.additive, self.correction, self.hidden], 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.head.read(features @ self.weights())[0]


class Teaching:
    """Pretrains a predictor on random subsets, and can then refine it on others."""

    def __init__(self, predictor: Predictor, lesson: Lesson, steps: int | None) -> None:
        self.predictor, self.lesson, self.features = predictor, lesson, Features(lesson)
        self.steps = steps or min(max(round(10 * math.sqrt(lesson.n_distinct)), 300), 2400)
        self.targets = lesson.targets, lesson.held_targets
        predictor.prior.copy_(lesson.loss.prior(lesson.targets))
        additive, penalties = additive_model(self.features, lesson)
        draws = lesson.uniform(len(additive), predictor.middle.out_features) - 0.5
        hidden = 0.35 * draws * (self.features.ranks < 3)[:, None]
        self.learner = _Learner(predictor, self._spread(additive) / ADDITIVE_SCALE, hidden)

        outputs = self._whole(lesson.train)
        misses = lesson.loss(outputs, lesson.targets).clamp(min=0).sqrt()
        self.sampler = Sampler(lesson, misses, lesson.worth(outputs, predictor.prior[None]))
        self.strength = self._on_whole_rows(penalties)
        outputs, held = self._whole(lesson.train), self._whole(lesson.held)
        #: How much it is worth to know each training row in full.
        self.surprises = lesson.worth(outputs, predictor.prior[None])
        self.ridge = _SHOWN * penalties / (1 + _LEAST_VARIANCE * lesson.n_distinct * penalties)
        self.targets = (
            self._softened(outputs, lesson.targets),
            self._softened(held, lesson.held_targets),
        )
        if self.learner.correction.numel():
            self.learner.additive.requires_grad_(False)
            self.learner.correction.requires_grad_(True)
        self._on_subsets(self._random_masks, self.steps, _RATE, "Learning to do with less")

    def refine(self, own: Masks) -> None:
        """Go on with mostly the subsets that a policy really meets."""

        def mixed(rows: Tensor, held: bool) -> Tensor:
            at_random = self.lesson.uniform(len(rows), 1) < _AT_RANDOM
            return torch.where(at_random, self._random_masks(rows, held), own(rows, held))

        self._on_subsets(mixed, math.ceil(self.steps * 0.6), _RATE / 2, "Refining the predictions")

    def _on_whole_rows(self, ridge: Tensor) -> float:
        """Look for interactions. Gives the strength of the group lasso on subsets."""
        lesson = self.lesson
        before = lesson.loss(self._whole(lesson.held), lesson.held_targets).mean()
        strengths = np.geomspace(_WEAKEST, _STRONGEST, math.ceil(self.steps / 2))
        self._train(None, strengths, ridge, _RATE, "Learning to predict")
        after = lesson.loss(self._whole(lesson.held), lesson.held_targets).mean()
        if after >= (1 - _CLEAR_SHARE) * before:
            return _ON_SUBSETS
        outputs = self._whole(lesson.train)
        left, total = (
            float(lesson.loss(o, lesson.targets).mean())
            for o in (outputs, self.predictor.prior.expand_as(outputs))
        )
        return _ON_SUBSETS * left / total

    def _spread(self, additive: Tensor) -> Tensor:
        """Share the intercept among the inputs by their size, so that none known means none."""
        constants = self.features.ranks == 0
        sizes = self.features.total(additive.square() * ~constants[:, None]).sum(1) + 1e-12
        additive[constants] = torch.outer(sizes / sizes.sum(), additive[0])
        return additive

    def _random_masks(self, rows: Tensor, held: bool) -> Tensor:
        return self.lesson.subsets(len(rows))

    @torch.no_grad()
    def _whole(self, rows: FullRows) -> Tensor:
        return torch.cat(
            [self.learner(self.features(some)) for some in rows.positions.split(_BATCH)]
        )

    def _softened(self, outputs: Tensor, labels: Tensor) -> Tensor:
        lesson, means = self.lesson, self.lesson.loss.means(outputs)
        trust = lesson.n_distinct / (lesson.n_distinct + _AMPLE_ROWS)
        if lesson.outcome.classes:
            return means.lerp(nn.functional.one_hot(labels, lesson.outcome.width).float(), trust)
        return means[:, 0].lerp(labels, trust)

    def _on_subsets(self, masks: Masks, steps: int, rate: float, stage: str) -> None:
        rows, features = self._train(masks, np.full(steps, self.strength), self.ridge, rate, stage)
        with torch.no_grad():
            predictor, learner = self.predictor, self.learner
            predictor.load_state_dict(learner.head.state_dict(), strict=False)
            predictor.embedding.fill(self.features.tables(learner.weights()))
            predictor.sharpness.copy_(self._sharpness(learner(features), rows))

    def _shown(self, positions: Tensor, masks: Masks | None, rows: Tensor, held: bool) -> Tensor:
        if masks is None:
            return self.features(positions[rows])
        state = self.lesson.environment.given(positions[rows], masks(rows, held))
        return self.features(state.positions, state.known)

    def _train(
        self, masks: Masks | None, strengths: Floats, ridge: Tensor, rate: float, stage: str
    ) -> tuple[Tensor, Tensor]:
        """One update for each strength. Keep the running average at its held-out best.

        Gives the held-out rows that it was checked on, and the features that they showed.
        """
        lesson, (targets, held_targets) = self.lesson, self.targets
        n_checked = max(_CHECKED_ROWS * (masks is not None), len(lesson.held))
        checked = torch.arange(n_checked, device=ridge.device) % len(lesson.held)
        held = self._shown(lesson.held.positions, masks, checked, True)
        learner, average = (copy.deepcopy(self.learner) for _ in range(2))
        fast, slow = list(learner.parameters()), list(average.parameters())
        optimiser = Soap(fast)
        ridge, varying = ridge * ADDITIVE_SCALE**2 / 2, self.features.ranks > 0

        @torch.no_grad()
        def held_loss() -> float:
            return float(lesson.loss(average(held), held_targets[checked]).mean())

        best = held_loss()
        shapes = learner.additive if learner.additive.requires_grad else learner.correction
        for step, strength in enumerate(strengths.tolist(), 1):
            rows = self.sampler.draw(_BATCH)
            outputs = learner(self._shown(lesson.train.positions, masks, rows, False))
            lasso = (learner.hidden.square().sum(1) + 1e-6).sqrt() @ varying.float()
            penalty = strength / lesson.n_distinct * lasso + (ridge * shapes.square()).sum()
            loss = (lesson.loss(outputs, targets[rows]) / self.sampler.odds[rows]).mean()
            optimiser.descend(loss + penalty, rate * min(1, 2.1 - 2 * step / len(strengths)))
            with torch.no_grad():
                for lagging, leading in zip(slow, fast, strict=True):
                    lagging.lerp_(leading, min(1, 8 / step))
            if step % _CHECK_EVERY == 0 or step == len(strengths):
                lesson.progress(stage, step, len(strengths))
                if (found := held_loss()) < best:
                    best = found
                    self.learner.load_state_dict(average.state_dict())
        return checked, held

    def _sharpness(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """The multiple of the evidence that real labels favour: 1/temperature, shrunk towards 1."""
        lesson, prior = self.lesson, self.predictor.prior
        logs = torch.linspace(-1.4, 0.7, 85, device=outputs.device)
        scaled = (prior + log.exp() * (outputs - prior) for log in logs)
        losses = torch.stack([lesson.loss(o, lesson.held_targets[rows]).mean() for o in scaled])
        dispersion = 1.0 if lesson.outcome.classes else 2 * losses.min()
        n_held = len(lesson.held) * lesson.n_distinct / len(lesson.train)
        return logs[
            (n_held * losses / dispersion + (logs / _MISCALIBRATION) ** 2 / 2).argmin()
        ].exp()
