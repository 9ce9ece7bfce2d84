"""One score of the working fit: its residual, its weights, and the sweep that they define."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from streamsel.inference.basis import CANCELLATION, Standardised, weighted
from streamsel.inference.family import Floats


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

    def sweep(self, columns: Floats) -> Floats:
        """The w-weighted residuals, on the model, of one column or of an n × m array of them."""
        values = np.array(np.atleast_2d(np.transpose(columns)), dtype=np.float64, order="C")
        values -= values.mean(axis=1, keepdims=True)
        self._sweep_in_place(values)
        return values.T.reshape(np.shape(columns))

    def swept(self, columns: Standardised) -> tuple[Floats, Floats]:
        """Each z̃, and its Σ w·z̃², which is 0 for a column in the span."""
        values = columns.values.copy()
        left, total = self._sweep_in_place(values)
        return values, np.where(left > columns.rounding * total, left, 0.0)

    def statistic(self, columns: Standardised) -> Floats:
        """Each squared score over its classical variance, without forming z̃ where that is safe."""
        values = columns.values
        heavy = weighted(values, self.weight)
        total = np.vecdot(heavy, values)
        coordinates = self._coordinates(heavy)
        left = total - np.vecdot(coordinates, coordinates)
        score = values @ self.residual
        if (close := left < total * np.maximum(CANCELLATION, 2 * columns.rounding)).any():
            swept, left[close] = self.swept(Standardised._make(part[close] for part in columns))
            score[close] = swept @ self.residual
        return self.ratio(score, left)

    def ratio(self, score: Floats, left: Floats) -> Floats:
        """The classical statistic, from the score and Σ w·z̃²."""
        return np.square(score / np.sqrt(np.where(left > 0, left, np.inf)) / self.dispersion**0.5)

    def given(self, column: Standardised, *, estimate_dispersion: bool) -> "Channel":
        """This channel one Newton step after adding the column to the model."""
        (swept,), (left,) = self.swept(column)
        if left == 0:
            return self
        extra = swept / np.sqrt(left)
        step = float(extra @ self.residual)
        dispersion = self.dispersion
        if estimate_dispersion:
            freedom = len(extra) - self.rank
            unexplained = max(dispersion * freedom - step**2, 1e-14 * dispersion * freedom)
            dispersion = unexplained / max(freedom - 1, 1)
        residual = self.residual - step * weighted(extra, self.weight)
        return replace(self, residual=residual, dispersion=dispersion, extra=extra)

    @cached_property
    def leverage(self) -> Floats:
        leverage = self.known_leverage
        if leverage is None:
            squares = np.einsum("ki,ki->i", self._orthonormal, self._orthonormal)
            leverage = weighted(squares, self.weight)
        if self.extra is None:
            return leverage
        return leverage + weighted(np.square(self.extra), self.weight)

    @cached_property
    def _orthonormal(self) -> Floats:
        return self.vectors if self.whitener is None else self.whitener @ self.vectors

    def _coordinates(self, heavy: Floats) -> Floats:
        coordinates = heavy @ self.vectors.T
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
