"""Screens: cheap scores that pick which candidates get the exact test. A screen only says no."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from streamsel.blocks.block import Probes, aligned_lanes
from streamsel.blocks.dense import VECTORS, DenseColumns
from streamsel.blocks.intrinsics import LANES
from streamsel.blocks.sparse import SparseColumns
from streamsel.frame import Floats

if TYPE_CHECKING:
    from streamsel.inference.fit import Channel

_DIRECTIONS = VECTORS - 2
#: A column whose R² on the model is estimated above this gets its exact R².
_DOUBT = 0.05
#: The share of a column's variance below which what is left after the model is rounding.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class ColumnScreen:
    """Scores source columns against one channel of a fit, in one pass over them.

    `vectors` holds the residual, the weights, and six random mixtures of the model's
    orthonormal `directions`. A column's squared products with the mixtures estimate its R² on
    the model, and any column in doubt gets the exact value. So a column that is nearly
    collinear with the model, yet significant given it, is not hidden.
    """

    vectors: Floats
    directions: Floats
    dispersion: float
    doubt: float

    @classmethod
    def of(cls, channel: "Channel", rng: np.random.Generator, *, exact: bool) -> "ColumnScreen":
        """With `exact`, every column gets its exact R²."""
        directions, weight = channel.basis()[:, 1:], channel.weight
        if weight is not None:
            directions = directions * weight[:, None]
        vectors = np.zeros((VECTORS, len(directions)))
        vectors[0], vectors[1] = channel.residual, 1.0 if weight is None else weight
        size = directions.shape[1]
        if size <= _DIRECTIONS:
            vectors[2 : 2 + size] = directions.T
            return cls(vectors, directions, channel.dispersion, np.inf)
        mixtures = rng.standard_normal((_DIRECTIONS, size)) / np.sqrt(_DIRECTIONS)
        np.matmul(mixtures, directions.T, out=vectors[2:])
        return cls(vectors, directions, channel.dispersion, -1.0 if exact else _DOUBT)

    def scores(self, columns: DenseColumns | SparseColumns) -> tuple[Floats, Floats]:
        """Each column's classical squared statistic, and a cautious one to rank it by.

        Both are NaN for a column with a value that is not finite.
        """
        sums = columns.moments(self.vectors)
        with np.errstate(all="ignore"):
            raw = sums[:, VECTORS]
            total = raw - sums[:, 1] ** 2 / self.vectors[1].sum()
            mixed = sums[:, 2:VECTORS]
            explained = np.einsum("ij,ij->i", mixed, mixed)
            gain = sums[:, 0] ** 2 / self.dispersion
            if self.doubt < np.inf:
                # A column of the model has no score, so nothing could hide behind its R².
                doubtful = (explained > self.doubt * total) & (gain > _ROUNDING * total)
                if len(positions := np.flatnonzero(doubtful)):
                    explained[positions] = columns.explained(positions, self.directions)
            classical = gain / np.maximum(total - explained, _ROUNDING * raw)
            classical[raw == 0] = 0.0
            classical[~np.isfinite(raw)] = np.nan
            if sums.shape[1] == VECTORS + 1:
                return classical, classical
            # A word in two documents can have a huge classical score, and never an honest one.
            spread = np.fmax(sums[:, VECTORS + 1] / (self.dispersion * raw), 1.0)
            return classical, classical * 2 / (1 + spread)


def probes_for(channel: "Channel", noise: Floats) -> Probes:
    """Probes from `noise`, which is n × 15 with unit variance.

    A row's variance is halfway between the family's and its own squared residual. That ranks
    candidates much as the honest test will, so few places on a shortlist are wasted.
    """
    residual = channel.residual / np.sqrt(channel.dispersion)
    weight = np.ones(len(residual)) if channel.weight is None else channel.weight
    variance = (weight + residual**2) / 2
    nulls = noise * np.sqrt(variance)[:, None]
    basis = channel.basis()
    nulls -= weight[:, None] * (basis @ (basis.T @ nulls))
    lanes = aligned_lanes(len(residual))
    lanes[:, 0], lanes[:, 1:] = residual, nulls
    return Probes(lanes, variance.astype(np.float32))


def probe_noise(n_rows: int, rng: np.random.Generator) -> Floats:
    """Random signs, which estimate a variance with less error than normal draws do."""
    return rng.integers(0, 2, (n_rows, LANES - 1), dtype=np.int8) * 2.0 - 1.0


def score_needed(level: Floats | float) -> Floats:
    """The squared normal deviate whose two-sided p-value is `level`."""
    return np.asarray(special.ndtri(np.asarray(level) / 2) ** 2)
