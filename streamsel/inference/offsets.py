"""A term of n × K scores, which enters a fit as an offset. One number multiplies it."""

import math
from collections.abc import Callable

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import standardise
from streamsel.inference.fit import Fit
from streamsel.inference.saddlepoint import upper_root
from streamsel.inference.tails import LOG_2, log_student_tail
from streamsel.kernels.block import Indices

#: The multiple is fitted once its squared deviate is below this, or after so many steps.
_SETTLED, _MOST_STEPS = 0.5, 8


class OffsetTest:
    """The score test of adding a multiple of the n × K `scores` to a fit's predictor.

    Each class's scores are swept of the model. Row i then adds one of K `outcomes` to the score,
    whose law is exact under the fit, so the tail is a saddlepoint's.
    """

    def __init__(self, scores: Floats, fit: Fit) -> None:
        swept = np.empty_like(scores)
        for k, channel in enumerate(fit.channels):
            own = standardise(scores[:, k : k + 1])
            swept[:, k] = channel.swept(own)[0][0] * own.scale
        observed = fit.response.observed
        self._weights = np.ones(len(swept)) if observed.weights is None else observed.weights
        self._chances = np.ascontiguousarray(fit.response.family.mean(fit.linear()))
        centred = swept - np.vecdot(swept, self._chances)[:, None]
        self._outcomes = centred * self._weights[:, None]
        self._parts = self._outcomes[np.arange(len(swept)), observed.y.astype(np.intp)]
        self.score = float(self._parts.sum())
        self.information = float(np.vdot(self._outcomes * centred, self._chances)) + 1e-300

    @property
    def statistic(self) -> float:
        """The classical squared deviate, or 0 if the scores mislead."""
        return max(self.score, 0.0) ** 2 / self.information

    def log_p(self, turns: Indices) -> float:
        """One-sided: the more cautious of the fit's own law, and a t test of the sums by turn."""
        sums = np.bincount(turns, self._parts)
        if self.statistic < 1 or len(sums) < 3:
            return 0.0
        t = self.score / math.sqrt(float(sums.var(ddof=1)) * len(sums) + 1e-300)
        exact = upper_root(self._outcomes, self._chances, np.ones(len(self._parts)), self.score)
        return max(exact.log_p, log_student_tail(t, len(sums) - 1) - LOG_2)


def best_multiple(
    scores: Floats, multiple: float, fit_with: Callable[[float], Fit]
) -> tuple[float, float, Fit]:
    """Newton's steps for what multiplies the scores. It gives that, its error, and the fit.

    The multiple has a standard normal prior round 1, which keeps it finite where the scores
    separate the classes.
    """
    for left in reversed(range(_MOST_STEPS)):
        test = OffsetTest(scores, fit := fit_with(multiple))
        score, information = test.score + 1 - multiple, test.information + 1
        if score**2 < _SETTLED * information or not left:
            break
        multiple += min(max(score / information, -0.75 * multiple), multiple)
    return multiple, information**-0.5, fit
