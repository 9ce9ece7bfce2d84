"""The honest test of a candidate in a Cox model.

The score is S = Σ aᵢ(δᵢ − μᵢ), where δᵢ marks an event and μᵢ is the hazard that the row lived
through. Counted in that hazard, events arrive as a Poisson process, so the tail of S is taken
from Poisson counts with those means. A normal tail fails when the events among a rare
indicator's rows are few.
"""

import math

import numpy as np
from scipy.special import log_ndtr

from streamsel.data.frame import Floats
from streamsel.inference.basis import weighted
from streamsel.inference.channel import Channel
from streamsel.inference.tails import log_normal_tail, squared_deviate
from streamsel.kernels.jit import kernel

# As for classes, fitted hazards are trusted down to this share of the average.
_TRUSTED_SHARE = 0.1


class HazardTest:
    """The Poisson tail, widened if the rows vary more than it says, and doubting tiny hazards."""

    def __init__(
        self, channel: Channel, events: Floats, expected: Floats, weights: Floats | None
    ) -> None:
        self._residual, self._events, self._weights = channel.residual, events, weights
        self._expected = expected
        self._doubted = np.maximum(expected, _TRUSTED_SHARE * expected.mean())
        self._shrinkage = math.sqrt(max(1 - channel.rank / len(events), 0.0))

    def log_p(self, swept: Floats, log_p: float, enough: float) -> float:
        if log_p > enough:
            return log_p
        multipliers = weighted(swept, self._weights)
        score = float(swept @ self._residual) * self._shrinkage
        if score < 0:
            multipliers, score = -multipliers, -score
        upper, tilt = _log_upper_tail(multipliers, self._doubted, score)
        lower, _ = _log_upper_tail(-multipliers, self._doubted, score)
        tail = min(float(np.logaddexp(upper, lower)), 0.0)
        fitted = self._expected * np.exp(np.minimum(tilt * multipliers, 300))
        squares = np.square(multipliers)
        excess = _seen_variance(squares, self._events, fitted) / float(squares @ fitted)
        return max(log_p, float(log_normal_tail(squared_deviate(tail) / max(excess, 1.0))))


def _seen_variance(squares: Floats, events: Floats, fitted: Floats) -> float:
    return float(squares @ np.square(events - fitted))


def _log_upper_tail(multipliers: Floats, means: Floats, score: float) -> tuple[float, float]:
    """ln P(S ≥ score) by Barndorff-Nielsen's r*, at most Chernoff's bound, and the tilt."""
    tilt, exponent, curvature = _saddlepoint(multipliers, means, score)
    w, u = math.sqrt(max(-2 * exponent, 0.0)), tilt * math.sqrt(curvature)
    if not (w > 1e-4 and u > 0):
        return min(exponent, 0.0), tilt
    return min(float(log_ndtr(-w - math.log(u / w) / w)), exponent), tilt


@kernel(fastmath=True)
def _saddlepoint(a: Floats, means: Floats, s: float) -> tuple[float, float, float]:
    """The root t of K′(t) = s for K(t) = Σ μ(e^ta − 1 − ta), and then K(t) − ts and K″(t)."""
    reach = curvature = 0.0
    for i in range(len(a)):
        curvature += means[i] * a[i] * a[i]
        reach = max(reach, a[i])
    t, low, high, exponent, gap = 0.0, 0.0, math.inf, 0.0, s
    for _ in range(80):
        if not (curvature > 0 and reach > 0):
            break
        # K′ grows exponentially, so a full step from below can land absurdly far out.
        t = min(t + gap / curvature, t + 3 / reach + t / 2)
        if not low <= t < high:
            t = (low + high) / 2
        exponent, gap, curvature = -t * s, s, 0.0
        for i in range(len(a)):
            growth = math.exp(t * a[i]) - 1
            exponent += means[i] * (growth - t * a[i])
            gap -= means[i] * a[i] * growth
            curvature += means[i] * a[i] * a[i] * (growth + 1)
        if gap * gap < 1e-7 * curvature:
            break
        if gap > 0:
            low = t
        else:
            high = t
    return t, exponent, curvature
