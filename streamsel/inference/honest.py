"""Honest tests of one swept candidate. Each is the most cautious of a few views of its score.

Every test takes `log_p`, the largest log p-value found so far, and returns one no smaller.
Once that is above `enough`, the costlier views are skipped.
"""

import math
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats
from streamsel.inference.basis import weighted
from streamsel.inference.channel import Channel
from streamsel.inference.saddlepoint import BernoulliLaw, EmpiricalLaw
from streamsel.inference.tails import (
    log_normal_tail,
    log_student_tail,
    squared_deviate,
)
from streamsel.kernels.jit import kernel

#: Saddlepoint tails are for the tail: a p-value above this is always `enough`.
CENTRE = math.log(0.25)
# Fitted chances are trusted down to this share of the rarer outcome's overall rate.
_TRUSTED_SHARE = 0.1
_SMALLEST_CHANCE = 1e-12


class Test(Protocol):
    def log_p(self, swept: Floats, log_p: float, enough: float) -> float: ...


class Residuals:
    """Independent rows with unknown laws: S = Σ aᵢrᵢ, with leverages from the model."""

    def __init__(self, residuals: Floats, leverage: Floats, rank: int) -> None:
        n = len(residuals)
        self._residuals = residuals / max(residuals.max(), -residuals.min(), 1e-300)
        self._leverage = leverage
        self._freedom = max(n - rank - 1, 1)
        self._shrinkage = math.sqrt(max(n - rank, 1) / n)
        self._skew = _skewness(self._residuals)

    @cached_property
    def _law(self) -> EmpiricalLaw:
        return EmpiricalLaw(self._residuals)

    def log_p(
        self, multipliers: Floats, log_p: float, enough: float, most_freedom: float = math.inf
    ) -> float:
        """The larger of a skew-corrected HC2 t test, and a tail under the residuals' own law."""
        score, variance, lean, freedom = sandwich(multipliers, self._residuals, self._leverage)
        if not abs(score) > 0:
            return 0.0
        t = abs(score) / math.sqrt(max(variance, 1e-30 * score * score))
        # A sample that misses the long tail has both a shifted mean and too small a variance.
        kappa = math.copysign(1.0, score) * self._skew * lean
        t /= 1 - min(kappa, 0.0) * t / 3
        log_p = max(log_p, log_student_tail(t, min(freedom, self._freedom, most_freedom)))
        if log_p > enough:
            return log_p
        return max(log_p, self._law.tail(multipliers, score * self._shrinkage).log_p)


class ContinuousTest:
    """For numbers and counts, on Pearson residuals. Row weights go with the residuals."""

    def __init__(self, channel: Channel, weights: Floats | None) -> None:
        self._root = None
        residuals = channel.residual
        if channel.weight is not None and channel.weight is not weights:
            self._root = np.sqrt(channel.weight if weights is None else channel.weight / weights)
            residuals = residuals / self._root
        self._rows = Residuals(residuals, channel.leverage, channel.rank)

    def log_p(self, swept: Floats, log_p: float, enough: float) -> float:
        return self._rows.log_p(weighted(swept, self._root), log_p, enough)


class BernoulliTest:
    """For an event, or one class against the rest, under the fitted chances and doubts of them."""

    def __init__(
        self, channel: Channel, event: NDArray[np.bool_], chance: Floats, weights: Floats | None
    ) -> None:
        factor: Floats | float = 1.0
        if weights is not None:
            # Weights that depend on the outcome, as in class balancing, shift the fitted odds.
            # A row's score is then factor·(Y − π), where π is its chance among the actual rows.
            on, off = weights[event].mean(), weights[~event].mean()
            span = on * (1 - chance) + off * chance
            factor = weights / np.where(event, on, off) * span
            chance = off * chance / span
        # Each row is turned so that its outcome 1 is the less likely one.
        turned = chance > 0.5
        self._factor = np.where(turned, -factor, factor)
        self._chance = np.maximum(np.minimum(chance, 1 - chance), _SMALLEST_CHANCE)
        self._surprise = event != turned
        self._residual = channel.residual
        self._shrinkage = math.sqrt(max(1 - channel.rank / len(event), 0.0))
        rate = float(event.mean())
        self._floor = _TRUSTED_SHARE * min(rate, 1 - rate)

    @cached_property
    def _fitted(self) -> BernoulliLaw:
        return BernoulliLaw(self._chance)

    @cached_property
    def _doubted(self) -> tuple[BernoulliLaw, Floats] | None:
        """The law with no chance below the floor, and the stretch that keeps a surprise's size."""
        if self._chance.min() >= self._floor:
            return None
        raised = np.maximum(self._chance, self._floor)
        return BernoulliLaw(raised), (1 - self._chance) / (1 - raised)

    def log_p(self, swept: Floats, log_p: float, enough: float) -> float:
        if log_p > enough:
            return log_p
        multipliers = swept * self._factor
        score = float(swept @ self._residual) * self._shrinkage
        fitted = self._fitted.tail(multipliers, score)
        excess = _excess_variance(multipliers, self._chance, self._surprise, fitted.tilt)
        widened = float(log_normal_tail(squared_deviate(fitted.log_p) / max(excess, 1.0)))
        log_p = max(log_p, widened)
        if self._doubted is None or log_p > enough:
            return log_p
        law, stretch = self._doubted
        return max(log_p, law.tail(multipliers * stretch, score).log_p)


@kernel(fastmath=True)
def _skewness(x: Floats) -> float:
    mean = second = third = 0.0
    for i in range(len(x)):
        mean += x[i]
    mean /= len(x)
    for i in range(len(x)):
        second += (x[i] - mean) * (x[i] - mean)
        third += (x[i] - mean) * (x[i] - mean) * (x[i] - mean)
    return third / second * math.sqrt(len(x) / second) if second > 0 else 0.0


@kernel(fastmath=True)
def sandwich(a: Floats, r: Floats, leverage: Floats) -> tuple[float, float, float, float]:
    """S, its HC2 variance after fitting a, Σa³/(Σa²)^1.5, and (Σa²)²/Σa⁴."""
    score = second = third = fourth = variance = 0.0
    for i in range(len(a)):
        square = a[i] * a[i]
        score += a[i] * r[i]
        second += square
        third += square * a[i]
        fourth += square * square
    slope = score / second
    for i in range(len(a)):
        square = a[i] * a[i]
        free = 1 - leverage[i] - square / second
        error = r[i] - slope * a[i]
        # A row that would be fitted exactly says nothing of its own variance.
        variance += square * (error * error / free if free > 1e-6 else r[i] * r[i])
    return score, variance, third / (second * math.sqrt(second)), second * second / fourth


@kernel(fastmath=True)
def _excess_variance(a: Floats, chance: Floats, outcome: NDArray[np.bool_], tilt: float) -> float:
    """Σa²(y − μ)²/Σa²μ(1 − μ), at the chances μ of the model that includes the candidate."""
    seen = expected = 0.0
    for i in range(len(a)):
        step = tilt * a[i]
        odds = chance[i] * math.exp(step if step < 300 else 300.0)
        mu = odds / (odds + 1 - chance[i])
        error = outcome[i] - mu
        seen += a[i] * a[i] * error * error
        expected += a[i] * a[i] * mu * (1 - mu)
    return seen / expected if expected > 0 else 1.0
