"""One score of the working fit: its residual, its weights, and the sweep that they define."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats
from streamsel.inference.basis import CANCELLATION, Standardised, weighted
from streamsel.kernels.block import Singles

_TILE_ENTRIES = 1 << 17
#: Below this share of a column's sum of squares, what float32 leaves of it is rounding.
_SINGLE_CANCELLATION = 2e-5


@dataclass(frozen=True, eq=False)
class Channel:
    """The score of a candidate z is z @ residual, with classical variance φ·Σ w·z̃².

    Here z̃ is z with the model swept out, w is `weight` (None for all ones) and φ is `dispersion`.
    A multinomial fit has one channel a class. A channel is valid until its fit changes.
    """

    residual: Floats
    weight: Floats | None
    dispersion: float
    #: The rows of `whitener @ vectors` are orthonormal under w; None stands for the identity.
    vectors: Floats = field(repr=False)
    whitener: Floats | None = field(default=None, repr=False)
    known_leverage: Floats | None = field(default=None, repr=False)
    #: One more orthonormal vector to sweep out.
    extra: Floats | None = field(default=None, repr=False)

    @property
    def rank(self) -> int:
        return len(self.vectors) + (self.extra is not None)

    def basis(self) -> Floats:
        """B, n × (terms + 1), with Bᵀ·diag(w)·B = I and a constant first column."""
        return self._orthonormal.T

    def whole_basis(self) -> Floats:
        """`basis`, and then the `extra` vector if there is one."""
        return self.basis() if self.extra is None else np.column_stack([self.basis(), self.extra])

    def coordinates(self, heavy: Floats) -> Floats:
        """Those in the whole basis of m × n columns, which are given times the weights."""
        found = self._coordinates(heavy)
        return found if self.extra is None else np.column_stack([found, heavy @ self.extra])

    def sweep(self, columns: Floats) -> Floats:
        """The w-weighted residuals, on the model, of one column or of an n × m array of them."""
        values = np.array(np.atleast_2d(np.transpose(columns)), dtype=np.float64, order="C")
        values -= values.mean(axis=1, keepdims=True)
        self._sweep_in_place(values)
        return values.T.reshape(np.shape(columns))

    def sweep_scores(self, scores: NDArray[np.floating]) -> None:
        """Take from n × m residuals the part that a fit of the model would take from each."""
        tiles = self._tiles(max(scores.shape[1], len(self.vectors)))
        step = np.sum([self.vectors[:, tile] @ scores[tile] for tile in tiles], axis=0)
        if self.whitener is not None:
            step = self.whitener.T @ (self.whitener @ step)
        for tile in tiles:
            fitted = self.vectors[:, tile].T @ step
            scores[tile] -= fitted if self.weight is None else fitted * self.weight[tile, None]

    def swept(self, columns: Standardised) -> tuple[Floats, Floats]:
        """Each z̃, and its Σ w·z̃², which is 0 for a column in the span."""
        values = columns.values.copy()
        left, total = self._sweep_in_place(values)
        return values, np.where(left > columns.rounding * total, left, 0.0)

    def statistic(self, columns: Standardised) -> Floats:
        """Each squared score over its classical variance."""
        swept, left = self.swept(columns)
        return self.ratio(swept @ self.residual, left)

    def quick_statistic(self, columns: Floats) -> Floats:
        """`statistic` of raw n × m columns in one pass, with NaN where too many digits are lost."""
        n, m = columns.shape
        score, total, coordinates = np.zeros(m), np.zeros(m), np.zeros((m, len(self.vectors)))
        with np.errstate(all="ignore"):
            centre = columns[:: n // 64 + 1].astype(np.float64).mean(axis=0)[:, None]
            for part in self._tiles(m):
                tile = columns[part].T - centre
                heavy = tile if self.weight is None else tile * self.weight[part]
                total += np.vecdot(heavy, tile)
                score += tile @ self.residual[part]
                coordinates += (self.vectors[:, part] @ heavy.T).T
            if self.whitener is not None:
                coordinates = coordinates @ self.whitener.T
            left = total - np.vecdot(coordinates, coordinates)
            mass = n if self.weight is None else self.weight.sum()
            least = CANCELLATION * total + mass * np.square(1e-12 * centre[:, 0]) + 1e-200
            statistic = self.ratio(score, left)
            return np.where((left > least) & np.isfinite(statistic), statistic, np.nan)

    def rough_statistic(self, sketches: Singles) -> Floats:
        """`statistic` of m × n values on a scale near 1, in float32.

        It understates that of a column which is all but in the model's span.
        """
        vectors, residual, weight, unit = self._singles
        heavy = sketches if weight is None else sketches * weight
        coordinates = (vectors @ heavy.T).astype(float)
        if self.whitener is not None:
            coordinates = self.whitener @ coordinates
        total = np.vecdot(heavy, sketches).astype(float)
        left = total - unit * np.square(coordinates).sum(axis=0)
        score = (sketches @ residual).astype(float)
        return np.asarray(score**2 / np.maximum(left, _SINGLE_CANCELLATION * total + 1e-300))

    def ratio(self, score: Floats, left: Floats) -> Floats:
        """The classical statistic, from the score and Σ w·z̃²."""
        deviate = score / np.sqrt(np.where(left > 0, left, np.inf)) / np.sqrt(self.dispersion)
        return np.asarray(deviate * deviate)

    def given(self, column: Standardised, *, estimate_dispersion: bool) -> "Channel":
        """This channel one Newton step after adding the column to the model."""
        (swept,), (left,) = self.swept(column)
        if left == 0:
            return self
        extra = swept / np.sqrt(left)
        step = float(extra @ self.residual)
        dispersion, leverage = self.dispersion, self.known_leverage
        if estimate_dispersion:
            leverage = self.leverage  # The tests of these families need it, and it is cached.
            freedom = len(extra) - self.rank
            unexplained = max(dispersion * freedom - step**2, 1e-14 * dispersion * freedom)
            dispersion = unexplained / max(freedom - 1, 1)
        residual = self.residual - step * weighted(extra, self.weight)
        return replace(
            self, residual=residual, dispersion=dispersion, known_leverage=leverage, extra=extra
        )

    @cached_property
    def leverage(self) -> Floats:
        leverage = self.known_leverage
        if leverage is None:
            leverage = np.empty(len(self.residual))
            for tile in self._tiles(len(self.vectors)):
                part = self.vectors[:, tile]
                part = part if self.whitener is None else self.whitener @ part
                leverage[tile] = np.einsum("ki,ki->i", part, part)
            leverage = weighted(leverage, self.weight)
        if self.extra is None:
            return leverage
        return leverage + weighted(np.square(self.extra), self.weight)

    @cached_property
    def _singles(self) -> tuple[Singles, Singles, Singles | None, float]:
        """The vectors, residual and weights, scaled to suit float32, and the weights' unit."""
        unit = 1.0 if self.weight is None else float(self.weight.mean())
        residual = (self.residual / np.sqrt(self.dispersion * unit)).astype(np.float32)
        weight = None if self.weight is None else (self.weight / unit).astype(np.float32)
        return self.vectors.astype(np.float32), residual, weight, unit

    @cached_property
    def _orthonormal(self) -> Floats:
        if self.whitener is None:
            return self.vectors
        # SciPy's triangular product does half the work, but its BLAS threads fight NumPy's.
        return self.whitener @ self.vectors

    def _tiles(self, width: int) -> list[slice]:
        """Runs of rows that stay in the cache."""
        rows = max(_TILE_ENTRIES // width, 256)
        return [slice(top, top + rows) for top in range(0, len(self.residual), rows)]

    def _coordinates(self, heavy: Floats) -> Floats:
        coordinates = (self.vectors @ heavy.T).T  # BLAS is quicker this way round.
        return coordinates if self.whitener is None else coordinates @ self.whitener.T

    def _sweep_in_place(self, values: Floats) -> tuple[Floats, Floats]:
        heavy = weighted(values, self.weight)
        total = left = np.vecdot(heavy, values)
        for _ in range(2):
            step = self._coordinates(heavy)
            if self.extra is not None:
                values -= np.outer(heavy @ self.extra, self.extra)
            values -= (step if self.whitener is None else step @ self.whitener) @ self.vectors
            heavy = weighted(values, self.weight)
            left = np.vecdot(heavy, values)
            if (left >= CANCELLATION * total).all():
                break
        return left, total
