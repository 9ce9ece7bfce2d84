"""The test of a candidate that is the same for all the rows of a time, such as a trend or a step.

It regresses the residuals' means over stretches of time on the candidate's. Few means cannot show
how persistent their errors are, so every law of a grid, the random walk included, has its say.
"""

import math

import numpy as np
from scipy import special

from streamsel.data.frame import Floats
from streamsel.inference.channel import Channel
from streamsel.inference.tails import LOG_2, log_normal_tail
from streamsel.inference.timeline import Timeline

#: A direction of the model is slow if its means over stretches keep this share of its variance.
_SLOW_SHARE = 0.2


class TrendTest:
    """Each law of the errors costs the candidate's squared deviate under it, plus its own misfit.

    The misfit is twice its restricted log likelihood below the best, with the candidate fitted.
    Under the true law the two are independent, and their sum lies between χ²(1) and χ²(2). So the
    least sum is a valid statistic, whichever law is true.
    """

    def __init__(self, channel: Channel, timeline: Timeline) -> None:
        self._timeline, stretches = timeline, timeline.stretches
        self._weight = np.ones(len(channel.residual)) if channel.weight is None else channel.weight
        self._mass, self._residuals = stretches.sums(self._weight), channel.residual
        self._means = stretches.sums(channel.residual) / self._mass
        # The model's slow directions are fitted again with the candidate. Otherwise the steps of a
        # term that stood in for it would be found in both the candidate and the residuals.
        roots = np.sqrt(self._mass)[:, None]
        sums = stretches.sums(channel.basis() * self._weight[:, None])
        directions, sizes, _ = np.linalg.svd(sums[:, 1:] / roots, full_matrices=False)
        self._model = (directions / roots)[:, np.square(sizes) > _SLOW_SHARE]

    def log_p(self, swept: Floats, *, trend: bool) -> float:
        """Any other candidate must add to the `trend`, or two drifts would explain each other.

        A walk that is buried in noise is as good as a trend, so only the others face such laws.
        """
        stretches, laws = self._timeline.stretches, self._timeline.laws
        whiteners, log_scales = (part[0] if trend else np.concatenate(part) for part in laws)
        x, y = stretches.sums(swept * self._weight) / self._mass, self._means
        others = [] if trend else [stretches.means(self._timeline.trend)]
        columns = np.diff(np.column_stack([self._model, *others, x, y]), axis=0)
        columns /= np.linalg.norm(columns, axis=0) + 1e-300
        axes, sizes, _ = np.linalg.svd(columns[:, :-2], full_matrices=False)
        columns = np.c_[axes[:, sizes > 1e-3], columns[:, -2:]]
        if (freedom := len(columns) - columns.shape[1] + 1) < 1:
            return 0.0
        roots = np.linalg.qr(whiteners @ columns, mode="r")
        lengths = np.abs(np.diagonal(roots, axis1=1, axis2=2)) + 1e-12
        slopes = roots[:, -2, -1] * np.sign(roots[:, -2, -2]) * np.sign(swept @ self._residuals)
        t = np.maximum(slopes, 0) * (lengths[:, -2] > 1e-6) / lengths[:, -1] * math.sqrt(freedom)
        deviates = special.ndtri(np.maximum(special.stdtr(freedom, -t), 1e-300))
        misfits = log_scales + np.log(lengths) @ np.r_[np.ones(columns.shape[1] - 1), freedom]
        least = float(np.min(np.square(deviates) + 2 * (misfits - misfits.min())))
        return float(np.logaddexp(log_normal_tail(least), -least / 2)) - LOG_2
