"""A predictor for any subset of the inputs, and how it is trained.

A state is the sum of its known inputs' embeddings, so the next state costs one addition. The
first 2K coordinates of the sum are two additive models: one for whole rows, and its correction
for when other inputs are unknown. A small network reads the sum, says how far each of the two
holds in this state, and adds what the inputs say only together.

It first learns from whole rows: an additive model, and then whatever interactions held-out rows
bear out. Those predictions then stand in for the labels while it learns to do with subsets. They
have the labels' mean and far less of their noise, which the many subsets would otherwise fit.
The additive model stays as whole rows left it, and subsets learn a correction beside it.
"""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamsel.acquire.serving.environment import CaseState
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.planner import ADDITIVE_SCALE
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.serving.scales import NumberScale
from streamsel.acquire.training.data import Sampler, TrainingData
from streamsel.acquire.training.method import TorchAgent
from streamsel.acquire.training.shapes import Features, additive_model
from streamsel.acquire.training.soap import Soap

#: Draws the columns to show for each of some rows; the flag says that they are held out.
Masks = Callable[[Tensor, bool], Tensor]

_BATCH, _CHECK_EVERY, _RATE = 256, 40, 3e-3
#: Learning from whole rows ends after this many checks in a row at which the held-out loss fell by
#: less than this share of itself. The learning rate falls to 0 over this last share of a stage.
_PATIENCE, _PROGRESS, _COOLING = 4, 0.003, 0.3
#: The group lasso on the network's inputs, times the rows. It starts weak, since a product such
#: as x₁·x₂ cannot be found once its inputs are switched off, and doubles at each idle check.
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


class Embedding(nn.Module):
    """A table with a row for each slot, read by linear interpolation."""

    curves: Tensor
    levels: Tensor
    offsets: Tensor

    def __init__(self, pool: Pool, width: int) -> None:
        super().__init__()
        self.numeric = [isinstance(scale, NumberScale) for scale in pool.scales]
        size = next((s.n_slots for s in pool.scales if isinstance(s, NumberScale)), 2)
        n_slots, n_curves = sum(scale.n_slots for scale in pool.scales), sum(self.numeric)
        self.register_buffer("curves", torch.zeros(n_curves, size, width))
        # The spare last row lets the last slot interpolate like any other.
        self.register_buffer("levels", torch.zeros(n_slots - n_curves * size + 1, width))
        self.register_buffer("offsets", torch.tensor(pool.offsets), persistent=False)

    def fill(self, tables: list[Tensor]) -> None:
        """Take each input's rows."""
        ordered = torch.cat([tables[i] for i in self.offsets.argsort().tolist()])
        n_numeric = self.curves.shape[:2].numel()
        self.curves.copy_(ordered[:n_numeric].view_as(self.curves))
        self.levels[:-1] = ordered[n_numeric:]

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
            torch.cat([self.curves.flatten(0, 1), self.levels]),
            starts,
            mode="sum",
            per_sample_weights=torch.stack([1 - above, above], 1).flatten(),
        )


class Predictor(nn.Module):
    prior: Tensor
    sharpness: Tensor

    def __init__(self, pool: Pool, outcome: Outcome, width: int) -> None:
        super().__init__()
        self.embedding = Embedding(pool, 2 * outcome.width + width)
        self.middle = nn.Linear(2 * outcome.width + width, width)
        self.last = nn.Linear(width, 2 + outcome.width)
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)
        self.register_buffer("prior", torch.zeros(outcome.width))
        self.register_buffer("sharpness", torch.ones(()))

    def forward(self, state: CaseState) -> Tensor:
        return self.read(self.embedding(state.positions, state.known))[0]

    def read(self, sums: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs for these sums of embeddings, and the hidden units behind them."""
        k = len(self.prior)
        hidden = self.middle(sums.relu()).relu_()
        last = self.last(hidden)
        gates, evidence = 2 * ADDITIVE_SCALE * last[..., :2].sigmoid(), last[..., 2:]
        for i in range(2):
            evidence = evidence.addcmul(sums[..., i * k : (i + 1) * k], gates[..., i, None])
        return self.prior + self.sharpness * evidence, hidden


class PredictorAgent(TorchAgent):
    """An agent that predicts with a `Predictor`."""

    def __init__(self, pool: Pool, outcome: Outcome, width: int) -> None:
        super().__init__()
        self.predictor = Predictor(pool, outcome, width)

    def outputs(self, state: CaseState) -> Tensor:
        return self.predictor.forward(state)


class _Network(nn.Module):
    """A predictor whose embeddings are weighted sums of `Features`."""

    def __init__(self, predictor: Predictor, additive: Tensor, hidden: Tensor) -> None:
        super().__init__()
        self.head = copy.deepcopy(predictor)
        del self.head.embedding
        self.additive, self.hidden = nn.Parameter(additive), nn.Parameter(hidden)
        self.correction = nn.Parameter(torch.zeros_like(additive), requires_grad=False)

    def weights(self) -> Tensor:
        return torch.cat([self.additive, self.correction, self.hidden], 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.head.read(features @ self.weights())[0]


class PredictorTrainer:
    """Pretrains a predictor on random subsets, and can then refine it on others."""

    def __init__(self, predictor: Predictor, data: TrainingData, steps: int | None) -> None:
        self.predictor, self.data, self.features = predictor, data, Features(data)
        self.steps = steps or min(max(round(25 * math.sqrt(data.n_distinct)), 300), 2400)
        self.targets = data.targets, data.held_targets
        predictor.prior.copy_(data.loss.prior)
        additive, penalties = additive_model(self.features, data)
        draws = data.uniform(len(additive), predictor.middle.out_features) - 0.5
        hidden = 0.35 * draws * (self.features.ranks < 3)[:, None]
        self.network = _Network(predictor, self._spread(additive) / ADDITIVE_SCALE, hidden)

        outputs = self._whole(data.train)
        misses = data.loss(outputs, data.targets).clamp(min=0).sqrt()
        self.sampler = Sampler(data, misses, data.loss.saved(outputs))
        self.strength = self._on_whole_rows(penalties)
        outputs, held = self._whole(data.train), self._whole(data.held)
        #: How much it is worth to know each training row in full.
        self.information = data.loss.saved(outputs)
        self.ridge = _SHOWN * penalties / (1 + _LEAST_VARIANCE * data.n_distinct * penalties)
        self.targets = (
            self._softened(outputs, data.targets),
            self._softened(held, data.held_targets),
        )
        self.network.additive.requires_grad_(False)
        self.network.correction.requires_grad_(True)
        self._on_subsets(
            lambda rows, _: data.subsets(len(rows)), 0.45, _RATE, "Learning to do with less"
        )

    def refine(self, own: Masks) -> None:
        """Go on with mostly the subsets that a policy really meets."""

        def mixed(rows: Tensor, held: bool) -> Tensor:
            at_random = self.data.uniform(len(rows), 1) < _AT_RANDOM
            return torch.where(at_random, self.data.subsets(len(rows)), own(rows, held))

        self._on_subsets(mixed, 0.25, _RATE / 2, "Refining the predictions")

    def _on_whole_rows(self, ridge: Tensor) -> float:
        """Look for interactions. Gives the strength of the group lasso on subsets."""
        data = self.data
        before = data.loss(self._whole(data.held), data.held_targets).mean()
        self._train(None, self.steps, ridge, _RATE, "Learning to predict")
        after = data.loss(self._whole(data.held), data.held_targets).mean()
        if after >= (1 - _CLEAR_SHARE) * before:
            return _ON_SUBSETS
        outputs = self._whole(data.train)
        left, total = (
            float(data.loss(o, data.targets).mean())
            for o in (outputs, self.predictor.prior.expand_as(outputs))
        )
        return _ON_SUBSETS * left / total

    def _spread(self, additive: Tensor) -> Tensor:
        """Share the intercept among the inputs by their size, so that none known means none."""
        constants = self.features.ranks == 0
        sizes = self.features.total(additive.square() * ~constants[:, None]).sum(1) + 1e-12
        additive[constants] = torch.outer(sizes / sizes.sum(), additive[0])
        return additive

    @torch.no_grad()
    def _whole(self, positions: Tensor) -> Tensor:
        return torch.cat([self.network(self.features(some)) for some in positions.split(_BATCH)])

    def _softened(self, outputs: Tensor, labels: Tensor) -> Tensor:
        data, means = self.data, self.data.loss.means(outputs)
        trust = data.n_distinct / (data.n_distinct + _AMPLE_ROWS)
        if data.outcome.classes:
            return means.lerp(nn.functional.one_hot(labels, data.outcome.width).float(), trust)
        return means[:, 0].lerp(labels, trust)

    def _on_subsets(self, masks: Masks, share: float, rate: float, stage: str) -> None:
        rows, features = self._train(masks, round(share * self.steps), self.ridge, rate, stage)
        with torch.no_grad():
            predictor, network = self.predictor, self.network
            predictor.load_state_dict(network.head.state_dict(), strict=False)
            predictor.embedding.fill(self.features.tables(network.weights()))
            predictor.sharpness.copy_(self._sharpness(network(features), rows))

    def _shown(self, positions: Tensor, masks: Masks | None, rows: Tensor, held: bool) -> Tensor:
        if masks is None:
            return self.features(positions[rows])
        state = self.data.environment.given(positions[rows], masks(rows, held))
        return self.features(state.positions, state.known)

    def _train(
        self, masks: Masks | None, end: int, ridge: Tensor, rate: float, stage: str
    ) -> tuple[Tensor, Tensor]:
        """Make up to `end` updates, and keep their running average at its held-out best.

        Gives the held-out rows that it was checked on, and the features that they showed.
        """
        data, (targets, held_targets) = self.data, self.targets
        n_checked = max(_CHECKED_ROWS * (masks is not None), len(data.held))
        checked = torch.arange(n_checked, device=ridge.device) % len(data.held)
        held = self._shown(data.held, masks, checked, True)
        network, average = (copy.deepcopy(self.network) for _ in range(2))
        fast, slow = list(network.parameters()), list(average.parameters())
        optimiser = Soap(fast)
        ridge, varying = ridge * ADDITIVE_SCALE**2 / 2, self.features.ranks > 0

        @torch.no_grad()
        def held_loss() -> float:
            return float(data.loss(average(held), held_targets[checked]).mean())

        best, strength = held_loss(), self.strength if masks else _WEAKEST
        shapes = network.additive if network.additive.requires_grad else network.correction
        step, idle, last = 0, 0, math.inf
        while (step := step + 1) <= end:
            rows = self.sampler.draw(_BATCH)
            outputs = network(self._shown(data.train, masks, rows, False))
            norms = (network.hidden.square().sum(1) + 1e-6).sqrt() @ varying.float()
            penalty = strength / data.n_distinct * norms + (ridge * shapes.square()).sum()
            loss = (data.loss(outputs, targets[rows]) / self.sampler.odds[rows]).mean()
            optimiser.descend(loss + penalty, rate * min(1, 0.1 + (1 - step / end) / _COOLING))
            with torch.no_grad():
                for lagging, leading in zip(slow, fast, strict=True):
                    lagging.lerp_(leading, min(1, 8 / step))
            if step % _CHECK_EVERY and step < end:
                continue
            if (found := held_loss()) < best:
                best = found
                self.network.load_state_dict(average.state_dict())
            # The loss may rise before interactions are found, so a fall from any height counts.
            idle, last = 0 if masks or found < (1 - _PROGRESS) * last else idle + 1, found
            if idle:
                strength = min(2 * strength, _STRONGEST)
            if idle == _PATIENCE:
                end = min(end, round(step / (1 - _COOLING)))
            data.progress(stage, step, end)
        return checked, held

    def _sharpness(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """The multiple of the evidence that real labels favour: 1/temperature, shrunk towards 1."""
        data, prior = self.data, self.predictor.prior
        logs = torch.linspace(-1.4, 0.7, 85, device=outputs.device)
        scaled = (prior + log.exp() * (outputs - prior) for log in logs)
        losses = torch.stack([data.loss(o, data.held_targets[rows]).mean() for o in scaled])
        dispersion = 1.0 if data.outcome.classes else 2 * losses.min()
        n_held = len(data.held) * data.n_distinct / len(data.train)
        return logs[
            (n_held * losses / dispersion + (logs / _MISCALIBRATION) ** 2 / 2).argmin()
        ].exp()
