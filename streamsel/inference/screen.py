"""Screens: cheap scores that pick which candidates get the exact test. A screen only says no."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import special

from streamsel.data.frame import Floats
from streamsel.inference.basis import Reals
from streamsel.inference.channel import Channel
from streamsel.kernels.block import Probes, aligned_lanes
from streamsel.kernels.dense import VECTORS, DenseColumns, Vectors, chunks
from streamsel.kernels.lanes import LANES
from streamsel.kernels.sparse import SparseColumns

Noise = NDArray[np.int8] | Floats

_MIXTURES = VECTORS - 2
#: A column is in doubt above this R² on the model: as estimated, and as known to float32.
_DOUBT, _DOUBT_IF_KNOWN = 0.05, 0.99
#: So is one whose variation is under this share of its sum of squares, as the two cancel.
_CANCELLED = 1e-3
#: Sums of squares outside this range have lost precision in float32.
_LEAST, _MOST = 1e-24, 1e36
#: The share of a column's variation below which what is left after the model is rounding.
_ROUNDING = 1e-14
#: Six probes put a statistic of 15, about the least that can pass, below this once in 1,000 times.
_PLAINLY_WEAK = 4.0


class Screen(Protocol):
    def scores(
        self, columns: DenseColumns | SparseColumns, in_model: Callable[[int], bool]
    ) -> tuple[Floats, Floats]:
        """Each column's classical squared statistic, and a cautious one to rank it by."""


@dataclass(frozen=True)
class ColumnScreen:
    """Scores source columns against one channel of a fit, in one pass over them.

    `vectors` holds the residual, the weights, and six random mixtures of the model's
    orthonormal directions. A column's squared products with the mixtures estimate its R² on
    the model, and any column in doubt is scored again exactly. So a column that is nearly
    collinear with the model, yet significant given it, is not hidden.
    """

    vectors: Vectors
    residual: Floats
    weight: Floats
    basis: Reals
    #: The rows of `mixer @ basis` are the directions.
    mixer: Floats
    doubt: float

    @classmethod
    def of(cls, channel: Channel, rng: np.random.Generator, *, exact: bool) -> "ColumnScreen":
        """With `exact`, every column is scored exactly."""
        basis, weight = channel.vectors, channel.weight
        size, n_rows = len(basis) - 1, len(channel.residual)
        # Weights are scaled to mean 1 and residuals to match, so that they suit float32.
        unit = 1.0 if weight is None else float(weight.mean())
        residual = channel.residual / np.sqrt(channel.dispersion * unit)
        weight = np.ones(n_rows) if weight is None else weight / unit
        whitener = np.eye(size + 1) if channel.whitener is None else channel.whitener
        mixtures = mixer = whitener[1:] * np.sqrt(unit)
        doubt = _DOUBT_IF_KNOWN
        if size > _MIXTURES:
            mixtures = rng.standard_normal((_MIXTURES, size)) / np.sqrt(_MIXTURES) @ mixtures
            doubt = -1.0 if exact else _DOUBT
        mixtures = mixtures.astype(basis.dtype)

        def on(rows: slice) -> list[Reals]:
            return [residual[rows], weight[rows], *(mixtures @ basis[:, rows] * weight[rows])]

        return cls(Vectors(n_rows, on), residual, weight, basis, mixer, doubt)

    def scores(
        self, columns: DenseColumns | SparseColumns, in_model: Callable[[int], bool]
    ) -> tuple[Floats, Floats]:
        """Both are NaN for a column that is not finite, or whose scale does not suit float32."""
        sums = columns.moments(self.vectors)
        with np.errstate(all="ignore"):
            score, raw, mixed = sums[:, 0], sums[:, VECTORS], sums[:, 2:VECTORS]
            total = raw - sums[:, 1] ** 2 / len(self.weight)
            explained = np.einsum("ij,ij->i", mixed, mixed)
            fits = (raw > _LEAST) & (raw < _MOST)
            doubtful = fits & ((explained > self.doubt * total) | (total < _CANCELLED * raw))
            positions = np.flatnonzero(doubtful)
            score[positions] = 0.0
            if len(positions := positions[[not in_model(at) for at in positions.tolist()]]):
                found = columns.exact(positions, self.residual, self.weight, self.basis, self.mixer)
                score[positions], total[positions], explained[positions] = found
            classical = score**2 / np.maximum(total - explained, _ROUNDING * raw)
            classical[~fits] = np.nan
            if isinstance(columns, DenseColumns):
                return classical, classical
            classical[raw == 0] = 0.0
            # A word in two documents can have a huge classical score, and never an honest one.
            spread = np.fmax(sums[:, VECTORS + 1] / raw, 1.0)
            return classical, classical * 2 / (1 + spread)


@dataclass(frozen=True)
class ProbedScreen:
    """Scores source columns by a `statistic` of n × m values that is too costly for them all.

    Each of the `vectors` holds a residual, ones, and six probes. A column that is plainly weak
    against every one of them keeps that estimate. Without any, all columns are scored.
    """

    vectors: Sequence[Vectors]
    statistic: Callable[[Floats], Floats]

    @classmethod
    def of(cls, probes: Sequence[Probes], statistic: Callable[[Floats], Floats]) -> "ProbedScreen":
        def on(lanes: Reals, rows: slice) -> list[Reals]:
            residual, *nulls = lanes[rows, : 1 + _MIXTURES].T
            return [residual, np.ones(len(residual)), *nulls]

        return cls([Vectors(len(one.lanes), partial(on, one.lanes)) for one in probes], statistic)

    def scores(
        self, columns: DenseColumns | SparseColumns, in_model: Callable[[int], bool]
    ) -> tuple[Floats, Floats]:
        """Both are NaN for a column that is not finite."""
        scores = np.full(columns.width, 0.0 if self.vectors else np.nan)
        for vectors in self.vectors:
            sums = columns.moments(vectors)
            with np.errstate(all="ignore"):
                estimates = sums[:, 0] ** 2 / np.mean(sums[:, 2:VECTORS] ** 2 + 1e-300, axis=1)
            scores = np.maximum(scores, estimates)
        for part in chunks(np.flatnonzero(~(scores < _PLAINLY_WEAK)), columns.height):
            values = columns.take(part)
            finite = np.isfinite(values).all(axis=0)
            scores[part] = np.where(finite, self.statistic(np.where(finite, values, 0.0)), np.nan)
        return scores, scores


def probes_for(channel: Channel, noise: Noise, *, events: bool = False) -> Probes:
    """Probes from `noise`, which is n × 16 with unit variance.

    A row's variance is halfway between the family's and its own squared residual. That ranks
    candidates much as the honest test will, so few places on a shortlist are wasted. One of
    the `events` of chance μ is worth a deviance of −2·ln μ, so where they are rare, a row's own
    residual counts for the reciprocal of that.
    """
    residual = channel.residual / np.sqrt(channel.dispersion)
    weight = np.ones(len(residual)) if channel.weight is None else channel.weight
    own = 1 / max(2.0, -2 * np.log(weight.mean())) if events else 0.5
    variance = (1 - own) * weight + own * residual**2
    unit = float(variance.mean())  # Any scale of the weights must suit float32.
    lanes, variance = aligned_lanes(len(residual)), (variance / unit).astype(np.float32)
    np.multiply(noise, np.sqrt(variance)[:, None], out=lanes)
    channel.sweep_scores(lanes)
    lanes[:, 0] = residual / np.sqrt(unit)
    if events:  # Rows that expect less than one event among them all are not worth visiting.
        lanes[np.flatnonzero(np.maximum(weight, np.abs(residual)) * len(weight) < 1)] = 0
    return Probes(lanes, variance)


def as_probes(residual: Floats, nulls: Noise, variance: Floats) -> Probes:
    lanes = aligned_lanes(len(residual))
    lanes[:, 0], lanes[:, 1:] = residual, nulls[:, 1 - LANES :]
    return Probes(lanes, variance.astype(np.float32))


def probe_noise(n_rows: int, rng: np.random.Generator) -> Noise:
    """Random signs, which estimate a variance with less error than normal draws do."""
    return rng.integers(0, 2, (n_rows, LANES), dtype=np.int8) * np.int8(2) - np.int8(1)


def over_classes(scores: Sequence[Reals] | Reals) -> Reals:
    """What a term gains in its best class, or in all of them beyond chance if that is more."""
    if len(scores) == 1:
        return np.asarray(scores[0])
    return np.asarray(np.fmax(np.fmax.reduce(scores), np.sum(scores, axis=0) - (len(scores) - 1)))


def score_needed(level: Floats | float) -> Floats:
    """The squared normal deviate whose two-sided p-value is `level`."""
    return np.asarray(special.ndtri(np.asarray(level) / 2) ** 2)
