"""One score of a fit on the rows in memory: its residual, its weights, and their sweep."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import CANCELLATION, Reals, Standardised, weighted


@dataclass(frozen=True, eq=False)
class Channel:
    """The score of a candidate z is z @ residual, with classical variance φ·Σ w·z̃².

    Here z̃ is z with the model swept out, w is `weight` (None for all ones) and φ is `dispersion`.
    A multinomial fit has one channel a class.
    """

    residual: Floats
    weight: Floats | None
    dispersion: float
    #: The rows of `whitener @ vectors` are orthonormal under w.
    vectors: Reals = field(repr=False)
    whitener: Floats = field(repr=False)

    @property
    def rank(self) -> int:
        return len(self.whitener)

    @property
    def row_weights(self) -> Floats:
        return np.ones(len(self.residual)) if self.weight is None else self.weight

    def basis(self) -> Floats:
        """B, n × (terms + 1), with Bᵀ·diag(w)·B = I and a constant first column."""
        return self._orthonormal.T

    def swept(self, columns: Standardised) -> tuple[Floats, Floats]:
        """Each z̃, and its Σ w·z̃², which is 0 for a column in the span."""
        values = columns.values.copy()
        heavy = weighted(values, self.weight)
        total = np.vecdot(heavy, values)
        for _ in range(2):
            products = (self.vectors @ heavy.T).T  # BLAS is quicker this way round.
            values -= products @ self.whitener.T @ self.whitener @ self.vectors
            heavy = weighted(values, self.weight)
            left = np.vecdot(heavy, values)
            if (left >= CANCELLATION * total).all():
                break
        return values, np.where(left > columns.rounding * total, left, 0.0)

    def variance(self, values: Floats) -> float:
        """One column's Σ w·z̃², to the precision of the model's columns."""
        heavy = weighted(values, self.weight)
        unit = 1.0 if self.weight is None else float(self.weight.mean())
        shared = self.whitener @ (self.vectors @ (heavy / unit).astype(self.vectors.dtype)) * unit
        return float(heavy @ values - shared @ shared)

    def ratio(self, score: Floats, left: Floats) -> Floats:
        """The classical statistic, from the score and Σ w·z̃²."""
        deviate = score / np.sqrt(np.where(left > 0, left, np.inf)) / np.sqrt(self.dispersion)
        return np.asarray(deviate * deviate)

    def sweep_scores(self, scores: Reals) -> None:
        """Take from n × m residuals the part that a fit of the model would take from each."""
        step = self.whitener.T @ (self.whitener @ (self.vectors @ scores))
        unit = 1.0 if self.weight is None else float(self.weight.mean())
        fitted = self.vectors.T @ (unit * step).astype(self.vectors.dtype)
        if self.weight is not None:
            fitted *= (self.weight / unit).astype(fitted.dtype)[:, None]
        scores -= fitted

    @cached_property
    def leverage(self) -> Floats:
        return weighted(np.einsum("ki,ki->i", self._orthonormal, self._orthonormal), self.weight)

    @cached_property
    def _orthonormal(self) -> Floats:
        # SciPy's triangular product does half the work, but its BLAS threads fight NumPy's.
        return self.whitener @ self.vectors
