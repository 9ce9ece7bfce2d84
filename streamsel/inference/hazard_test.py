"""The honest test of a candidate in a Cox model.

The score is S = Σ aᵢ(δᵢ − μᵢ), where δᵢ marks an event and μᵢ is the hazard that the row lived
through. Counted in that hazard, events arrive as a Poisson process, so the tail of S is taken
from Poisson counts with those means. A normal tail fails when the events among a rare
indicator's rows are few.
"""

import math
from functools import cached_property

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import weighted
from streamsel.inference.channel import Channel
from streamsel.inference.families.links import LARGEST_EXPONENT
from streamsel.inference.likelihood import Point
from streamsel.inference.saddlepoint import upper_tail
from streamsel.inference.strata import StratifiedLaw
from streamsel.inference.tails import LOG_2, log_normal_tail, squared_deviate
from streamsel.kernels.jit import kernel

# As for classes, fitted hazards are trusted down to this share of the average.
_TRUSTED_SHARE = 0.1


class HazardTest:
    """The Poisson tail, widened if the rows vary more than it says, and doubting tiny hazards.

    Hazards may not be proportional, so it is checked against a tail under the residuals' own law
    among rows of like risk.
    """

    def __init__(
        self, channel: Channel, events: Floats, point: Point, weights: Floats | None
    ) -> None:
        self._residual, self._events, self._weights = channel.residual, events, weights
        self._expected, self._predictor = point.mean[0], point.eta[0]
        self._doubted = np.maximum(self._expected, _TRUSTED_SHARE * self._expected.mean())
        self._shrinkage = math.sqrt(max(1 - channel.rank / len(events), 0.0))

    @cached_property
    def _seen(self) -> StratifiedLaw:
        return StratifiedLaw(self._residual, self._predictor)

    def log_p(self, swept: Floats, log_p: float, enough: float) -> float:
        if log_p > enough:
            return log_p
        multipliers = weighted(swept, self._weights)
        score = float(swept @ self._residual) * self._shrinkage
        multipliers = multipliers * math.copysign(1.0, score)
        tilt, exponent, curvature = _saddlepoint(multipliers, self._doubted, abs(score))
        tail = min(LOG_2 + upper_tail(tilt, exponent, curvature), 0.0)
        # The variance is compared at the hazards of the model that includes the candidate.
        fitted = self._expected * np.exp(np.minimum(tilt * multipliers, LARGEST_EXPONENT))
        squares = np.square(multipliers)
        excess = float(squares @ np.square(self._events - fitted)) / float(squares @ fitted)
        log_p = max(log_p, float(log_normal_tail(squared_deviate(tail) / max(excess, 1.0))))
        return log_p if log_p > enough else max(log_p, self._seen.log_p(swept, score))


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
