"""A working fit that knows its rows only by their sums, and so can test on any number of them.

It is the likelihood's quadratic expansion at one predictor. A column is given by its coordinates
among the inner columns of the sums, so each of those is a unit vector.

The honest test takes the larger of two variances of the score Σ z̃·r: the classical φ·Σ w·z̃², and
the rows' own Σ z̃²·r², at residuals that have not been fitted to the candidate. Where a few rows
with large residuals make the score, the second grows with it. Where a skewed target's long tail is
missing from a few rows, the first holds. So k rows alone never give a deviate above √k.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.sums import Sums
from streamsel.inference.tails import log_normal_tail

#: A column is in the span if the model leaves less than this share of its sum of squares.
_IN_SPAN = 1e-9
#: Added to a curvature of unit diagonal, so that a separated or repeated term can be solved for.
_RIDGE = 1e-11
#: Beyond this effect on some rows' predictor, a Wald test understates the evidence (Hauck–Donner).
_FAR_OUT = 3.0


class Channel(NamedTuple):
    dispersion: float


class SummedFit:
    """`coefficients` are C × p, for the columns as they are, at the predictor of `sums`."""

    separated = saturated = False

    def __init__(self, sums: Sums, coefficients: Floats, *, quadratic: bool) -> None:
        self._sums, self._start, self._quadratic = sums.centred(), coefficients, quadratic
        sums = self._sums
        self.n = sums.products.shape[2]
        self.channels = [Channel(sums.dispersion)] * len(coefficients)
        # Each channel's columns are scaled to unit length, and constant ones to nothing.
        varies = np.append(True, sums.highs[1:] > sums.lows[1:]) & (sums.squares > 0)
        self._scales = varies / np.sqrt(np.where(varies, sums.squares, 1.0))
        own = self._scales[:, : self.n]
        self._gram = sums.products * self._scales[:, :, None] * own[:, None]
        self._scores = sums.scores * self._scales
        # The scores of a predictor of 0, which the columns that are inside then fit.
        slopes = np.divide(coefficients, own, out=np.zeros_like(own), where=own > 0)
        slopes[:, 0] = 0.0
        self._targets = self._scores + (self._gram @ slopes[:, :, None])[:, :, 0]
        self._inside = [0]
        self._solve()

    @property
    def tester(self) -> "SummedFit":
        return self

    @property
    def size(self) -> int:
        return len(self._inside) - 1

    def unit(self, position: int) -> Floats:
        """The coordinates of an inner column."""
        return np.asarray(np.arange(self.n) == position, float)

    def add(self, column: Floats) -> bool:
        at = int(column.argmax())
        if new := bool(self._swept([at], self._inside, self._inverse)[1].min() > _IN_SPAN):
            self._inside.append(at)
            self._solve()
        return new

    def extend(self, columns: Floats) -> list[bool]:
        return [self.add(column) for column in columns.T]

    def remove(self, term: int) -> None:
        del self._inside[term + 1]
        self._solve()

    def screened(self) -> Floats:
        """The classical score of every outer column."""
        return self._classical(list(range(self.n, self._gram.shape[1])))

    def classical(self, candidates: Floats) -> Floats:
        return self._classical(candidates.argmax(axis=0).tolist())

    def log_p(
        self, candidates: Floats, *, given: Floats | None = None, level: float = 1.0
    ) -> Floats:
        chosen, inside, inverse = candidates.argmax(axis=0).tolist(), self._inside, self._inverse
        if given is not None and (rival := int(given.argmax())) not in inside:
            inverse = self._inverted(inside := [*inside, rival])
        scores, left, pulls = self._swept(chosen, inside, inverse)
        contrasts = np.zeros((len(scores), len(chosen), self.n))
        contrasts[:, :, inside] = -pulls
        contrasts[:, np.arange(len(chosen)), chosen] += 1.0
        contrasts *= self._scales[:, None, : self.n]
        assert self._sums.spreads is not None
        own = np.vecdot(contrasts @ self._sums.spreads, contrasts)
        variances = np.maximum(own, left * self._sums.dispersion)
        statistics = np.square(scores) / np.where(left > _IN_SPAN, variances, np.inf)
        return np.minimum(log_normal_tail(statistics.max(axis=0)) + math.log(len(scores)), 0.0)

    def wald_log_p(self) -> Floats:
        """The log p-value for dropping each term, from the class that speaks most for it."""
        variances = np.diagonal(self._inverse, axis1=1, axis2=2)
        statistics = np.square(self._fitted) / variances / self._sums.dispersion
        if not self._quadratic:
            statistics[self._effects(self._fitted) > _FAR_OUT] = np.inf
        return log_normal_tail(statistics.max(axis=0)[1:])

    def step(self) -> tuple[Floats, float]:
        """The C × (1 + terms) coefficients that the expansion favours, and how far that goes.

        The distance is the most that any term, beyond what the others undo, moves a predictor.
        """
        inside, scales = self._inside, self._scales[:, self._inside]
        start = self._start[:, inside]
        before = np.divide(start, scales, out=np.zeros_like(start), where=scales > 0)
        before[:, 0] = 0.0
        change = self._fitted - before
        if self._sums.joint is not None and len(inside) == self.n:
            change = self._joint_change()
        elif (classes := len(change)) > 1:  # While one class steps up, the others step down.
            change *= (classes - 1) / classes
        moved = float(
            (np.linalg.norm(change[:, None] @ self._root(), axis=2)[:, 0] * scales[:, 0]).max()
        )
        found = (before + change) * scales
        centres = self._sums.centres[: self.n]
        found[:, 0] += (
            self._start[:, 0] + self._start @ centres - found[:, 1:] @ centres[inside[1:]]
        )
        return found, max(moved, float(self._effects(change).max()))

    def _root(self) -> Floats:
        return np.asarray(np.linalg.cholesky(self._curvature(self._inside)), float)

    def _effects(self, slopes: Floats) -> Floats:
        """How far each slope moves the predictor over its column's range, given the others."""
        ranges = (self._sums.highs - self._sums.lows)[self._inside] * self._scales[:, self._inside]
        inflation = np.diagonal(self._inverse, axis1=1, axis2=2)
        return np.asarray(np.abs(slopes) * ranges / np.sqrt(inflation))

    def _joint_change(self) -> Floats:
        """Newton's step for all classes at once, whose curvature is Σ (μ_c·δ_cd − μ_c·μ_d)·x·xᵀ."""
        assert self._sums.joint is not None
        scales, classes = self._scales[:, : self.n], np.arange(len(self._scales))
        curvature = -self._sums.joint * scales[:, :, None, None] * scales
        curvature[classes, :, classes] = self._gram[:, : self.n]
        curvature = curvature.reshape(scales.size, -1) + math.sqrt(_RIDGE) * np.eye(scales.size)
        return np.linalg.solve(curvature, self._scores[:, : self.n].ravel()).reshape(scales.shape)

    def _solve(self) -> None:
        self._inverse = self._inverted(self._inside)
        self._fitted = (self._inverse @ self._targets[:, self._inside, None])[:, :, 0]

    def _curvature(self, inside: Sequence[int]) -> Floats:
        return np.asarray(self._gram[:, inside][:, :, inside] + _RIDGE * np.eye(len(inside)))

    def _inverted(self, inside: Sequence[int]) -> Floats:
        return np.asarray(np.linalg.inv(self._curvature(inside)), float)

    def _swept(
        self, chosen: list[int], inside: list[int], inverse: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Each column's score and Σ w·z̃² given those `inside`, and its regression on them."""
        products = self._gram[:, chosen][:, :, inside]
        pulls = products @ inverse
        scores = self._targets[:, chosen] - np.vecdot(pulls, self._targets[:, None, inside])
        return scores, (self._scales[:, chosen] > 0) - np.vecdot(pulls, products), pulls

    def _classical(self, chosen: list[int]) -> Floats:
        scores, left, _ = self._swept(chosen, self._inside, self._inverse)
        statistics = np.square(scores) / np.where(left > _IN_SPAN, left, np.inf)
        return np.asarray(statistics.max(axis=0) / self._sums.dispersion)
