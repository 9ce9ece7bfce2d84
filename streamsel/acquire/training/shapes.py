"""Each input as a few smooth features, and the additive model that shrinks them input by input."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional

from streamsel.acquire.serving.scales import LabelScale, NumberScale, Scale
from streamsel.acquire.training.data import TrainingData
from streamsel.data.frame import Floats

#: Features come in blocks of this many, so that one look-up reads inputs of any rank.
_BLOCK = 8
#: A wide pool's numbers get fewer features each, to keep to about this many.
_MOST_FEATURES = 12_000
#: The additive model is fitted to at most this many values of features.
_MOST_CELLS = 40_000_000
#: A jump has passed a test, so its prior is this much wider than a smooth feature's.
_JUMP_AMPLITUDE = 3.0
_LARGEST_Z = 5.0
#: A number's tails are heavy if its correlation with its rank is below this.
_STRAIGHT = 0.85
_ROUNDS, _ITERATIONS = 14, 15
#: An input's trend, bends and detail end at these ranks. One may be strong and the others idle.
_BANDS = (1, 3)
_FIRST_VARIANCE = 0.1


class Features:
    """A constant for each input, and the principal components of a prior for its shape.

    They are uncorrelated within an input, and scaled so that the prior's weights are alike.
    """

    def __init__(self, data: TrainingData) -> None:
        scales, numbers = data.pool.scales, data.environment.numbers
        slots = data.train.round().long().cpu().numpy()
        most = max(_MOST_FEATURES // len(scales), _BLOCK)
        self.bases = [
            numbers(
                _basis(scale, np.bincount(slots[:, i], minlength=scale.n_slots).astype(float), most)
            )
            for i, scale in enumerate(scales)
        ]
        blocks = [(i, b) for i, basis in enumerate(self.bases) for b in basis.split(_BLOCK, 1)]
        sizes = numbers([len(block) for _, block in blocks]).long()
        self._inputs = numbers([i for i, _ in blocks]).long()
        self._offsets = sizes.cumsum(0) - sizes
        self._table = functional.pad(torch.cat([block for _, block in blocks]), (0, 0, 0, 1))
        self._steps = self._table.diff(dim=0)
        #: The input of each feature, and its place among that input's.
        self.owners = self._inputs.repeat_interleave(_BLOCK)
        self.ranks = torch.cat([numbers(range(basis.shape[1])) for basis in self.bases])

    def __call__(self, positions: Tensor, known: Tensor | None = None) -> Tensor:
        at = positions.index_select(1, self._inputs)
        low = at.long()
        slots = low + self._offsets
        if known is not None:  # An unknown input is at 0, and reads the row of zeros instead.
            slots.masked_fill_(~known.index_select(1, self._inputs), len(self._table) - 1)
        above = functional.embedding(slots.clamp(max=len(self._steps) - 1), self._steps)
        return (
            functional.embedding(slots, self._table)
            .addcmul_(above, (at - low)[..., None])
            .flatten(1)
        )

    def tables(self, weights: Tensor) -> list[Tensor]:
        """For each input, what the `weights` of the features come to in each of its slots."""
        parts = weights.split([basis.shape[1] for basis in self.bases])
        return [basis @ part for basis, part in zip(self.bases, parts, strict=True)]

    def total(self, values: Tensor) -> Tensor:
        """Sums over each input's features."""
        return values.new_zeros(len(self.bases), values.shape[1]).index_add_(0, self.owners, values)


def _basis(scale: Scale, counts: Floats, most: int) -> Floats:
    """Slots × features, in whole blocks."""
    shares = counts / counts.sum()
    if isinstance(scale, LabelScale):
        shapes = _components(np.eye(scale.n_slots), shares)
    else:
        rank = min(max(scale.n_slots // 2, _BLOCK), most) // _BLOCK * _BLOCK - 1
        shapes = _curves(scale, shares)[:, :rank]
    basis = np.column_stack([np.ones(scale.n_slots), shapes])
    return np.pad(basis, ((0, 0), (0, -basis.shape[1] % _BLOCK)))


def _curves(scale: NumberScale, shares: Floats) -> Floats:
    """From cosines that fade with their frequency, the number itself, each jump, and the null.

    Unless its tails are heavy, the number itself comes first, so that a straight line is one
    feature. A boundary between two numbers, such as their ratio, then takes few rows to learn.
    """
    slots = np.arange(scale.n_slots - 1)
    waves = np.cos(np.pi * np.outer((slots + 0.5) / len(slots), slots[1:]))
    values = scale.slot_values()
    line = _standard(values / (np.abs(values).max() or 1), shares).clip(-_LARGEST_Z, _LARGEST_Z)
    steps = _JUMP_AMPLITUDE * (slots[:, None] > np.array(scale.jumps))
    shapes = np.column_stack([waves / np.sqrt(1 + (slots[1:] / 2) ** 2), line / 2, steps])
    prior = np.column_stack([np.pad(shapes, ((0, 1), (0, 0))), np.eye(scale.n_slots)[:, -1]])
    line, ranks = (np.append(_standard(v, shares), 0) for v in (line, shares[:-1].cumsum()))
    if shares @ (line * ranks) < _STRAIGHT:
        return _components(prior, shares)
    along = (line * shares) @ prior
    rest = _components(prior - np.outer(line, along), shares)
    return np.column_stack([line * np.linalg.norm(along), rest])


def _standard(values: Floats, shares: Floats) -> Floats:
    """A value for each slot but the null's. With a null at 0, the mean is 0 and the variance 1."""
    centred = values - shares[:-1] @ values / (shares[:-1].sum() or 1)
    spread = np.sqrt(shares[:-1] @ centred**2)
    return centred / spread if spread > 1e-9 else 0 * centred


def _components(prior: Floats, shares: Floats) -> Floats:
    centred = prior - shares @ prior
    spreads, axes = np.linalg.eigh((centred.T * shares) @ centred)
    components: Floats = centred @ axes[:, spreads > 1e-9][:, ::-1]
    return components


def additive_model(features: Features, data: TrainingData) -> tuple[Tensor, Tensor]:
    """The weights of a ridge fit to whole rows, and their penalties. Both are features × outputs.

    Each input's prior variance is estimated by MacKay's rule, v = Σw² / Σγ, in which γ is the
    share of a weight that the data determine. So an idle input's shape shrinks away, and a strong
    one's keeps its detail. Filled-in nulls repeat the observed values, and count for nothing.
    """
    rows = data.shuffled(len(data.train))[: _MOST_CELLS // len(features.owners)]
    design, targets = features(data.train[rows]), data.targets[rows]
    squares, loss, width = design.square(), data.loss, data.outcome.width
    n_rows, prior = min(len(rows), data.n_distinct), loss.prior
    evidence = n_rows * data.observed[features.owners, None]
    varying = (features.ranks > 0)[:, None]
    # Only the differences between logits count, so K of them share K − 1 degrees of freedom.
    sharing = width / max(width - 1, 1)
    weights = design.new_zeros(design.shape[1], width)
    variances = torch.full_like(weights, _FIRST_VARIANCE)
    pooled = features.total(weights) + _FIRST_VARIANCE
    dispersion = 1.0 if data.outcome.classes else 2 * data.loss.unit
    for _ in range(_ROUNDS):
        penalties = dispersion / (variances * evidence)
        # One constant is the intercept. The others stay at 0.
        penalties[0] = 0
        curvatures = squares.T @ loss.curvature(prior + design @ weights) / len(rows)
        reach = varying * (sharing * curvatures + penalties).rsqrt()
        reach[0] = (sharing * curvatures[0] + 1 / n_rows).rsqrt()
        weights = _ridge(
            lambda w: loss(prior + design @ w, targets).mean(), weights, penalties, reach
        )
        determined = varying * curvatures / (sharing * curvatures + penalties)
        pooled, variances = _variances(features, varying * weights**2, determined, pooled)
        if not data.outcome.classes:
            freedom = max(1 - float(determined.sum()) / n_rows, 0.2)
            found = 2 * float(loss(prior + design @ weights, targets).mean()) / freedom
            dispersion = max(found, 1e-4 * data.loss.unit)
    penalties = dispersion / (variances * data.n_distinct)
    return weights, varying * penalties / data.observed[features.owners, None]


def _variances(
    features: Features, squares: Tensor, determined: Tensor, pooled: Tensor
) -> tuple[Tensor, Tensor]:
    """The prior variance of each input, and that of each feature, which is its band's.

    An input's leans on the typical input's, and a band's on its input's, as if on one more feature.
    """
    typical = pooled.log().mean().exp()
    pooled = (features.total(squares) + typical) / (features.total(determined) + 1)
    bands = torch.bucketize(features.ranks, features.ranks.new_tensor(_BANDS))[:, None]
    variances = torch.zeros_like(squares)
    for band in (bands == k for k in range(len(_BANDS) + 1)):
        found = (features.total(squares * band) + pooled) / (features.total(determined * band) + 1)
        variances += band * found[features.owners]
    return pooled, variances


def _ridge(
    loss: Callable[[Tensor], Tensor], start: Tensor, penalties: Tensor, reach: Tensor
) -> Tensor:
    """Some steps of L-BFGS, in units in which the objective is about equally curved."""

    def objective(flat: Floats) -> tuple[float, Floats]:
        move = start.new_tensor(flat).view_as(start).requires_grad_()
        weights = start + reach * move
        value = loss(weights) + (penalties * weights**2).sum() / 2
        return value.item(), torch.autograd.grad(value, move)[0].flatten().double().cpu().numpy()

    options = {"maxiter": _ITERATIONS, "ftol": 0, "gtol": 1e-7}
    found = minimize(
        objective, np.zeros(start.numel()), jac=True, method="L-BFGS-B", options=options
    )
    return start + reach * start.new_tensor(found.x).view_as(start)
