"""A pool for several classes at once: n × K scores, which enter a fit as an offset.

They are learnt forward to test and cross-fitted to fit, as in `pooling.py`, by a ridge-penalised
softmax on top of the model. One number multiplies them, so they have one test.
"""

import math
from collections.abc import Callable

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import standardise
from streamsel.inference.fit import Fit
from streamsel.inference.pooling import FOLDS, Turns
from streamsel.inference.saddlepoint import upper_root
from streamsel.inference.tails import LOG_2, log_student_tail
from streamsel.kernels.block import Indices, Singles
from streamsel.kernels.forward import Design, Pool, softmax_pass

#: The prior variance of a row's score in one class. A test is for weak signal, so it takes less.
_VARIANCE, _FORWARD_VARIANCE = 16.0, 2.0
_PASSES = 5
#: Two designs are compared, each at the best of these multiples of its scores.
_MULTIPLES = 1.3 ** np.arange(-5, 5)
#: The multiplier is fitted once its squared deviate is below this, or after so many steps.
_SETTLED, _MOST_STEPS = 0.5, 8


class _Softmax:
    def __init__(self, design: Design, fit: Fit, variance: float) -> None:
        observed, base = fit.response.observed, np.ascontiguousarray(fit.linear(), np.float32)
        size = float(design.entries @ design.entries) / len(base) or 1.0
        weights = np.ones(len(base)) if observed.weights is None else observed.weights
        self._design, self._rows = (
            design,
            (observed.y.astype(np.intp), base, weights * variance / size),
        )
        self.values = np.zeros((design.width, base.shape[1]), np.float32)
        self._duals = np.zeros_like(base)

    def learn(self, order: Indices, turns: Indices) -> Singles:
        """One pass over the rows `order`, and their scores from the turns before their own."""
        found: Singles = softmax_pass(
            self._design, order, turns, self._rows, self.values, self._duals
        )
        return found


def forward_classes(design: Design, fit: Fit, turns: Turns) -> Floats:
    return _Softmax(design, fit, _FORWARD_VARIANCE).learn(turns.order, turns.turns).astype(float)


def cross_fit_classes(pool: Pool, fit: Fit, turns: Turns) -> tuple[Floats, Floats]:
    """The width × K values, and each row's scores from the folds that it is not in."""
    rng, order = np.random.default_rng(0), np.argsort(turns.turns, kind="stable")
    base, y, family = fit.linear(), fit.response.observed.y, fit.response.family

    def solved(design: Design, without: int) -> Singles:
        softmax, rows = _Softmax(design, fit, _VARIANCE), order[turns.folds[order] != without]
        for _ in range(_PASSES):
            softmax.learn(rng.permutation(rows), np.arange(len(order)))
        return softmax.values

    def held_out(design: Design, fold: int) -> Floats:
        return np.asarray(design.matrix()[turns.folds == fold] @ solved(design, fold))

    def deviance(design: Design) -> float:
        own, rows = held_out(design, 0), turns.folds == 0
        means = (family.mean(base[rows] + multiple * own) for multiple in _MULTIPLES)
        return min(float(family.deviance(y[rows], mean).sum()) for mean in means)

    designs, scores = pool.designs(), np.zeros(base.shape)
    design = min(designs, key=deviance) if designs[1:] else pool.design
    for fold in range(FOLDS):
        scores[turns.folds == fold] = held_out(design, fold)
    return solved(design, -1).astype(float), scores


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

    def log_p(self, turns: Turns) -> float:
        """One-sided: the more cautious of the fit's own law, and a t test of the sums by turn."""
        sums = np.bincount(turns.turns, self._parts)
        if self.statistic < 1 or len(sums) < 3:
            return 0.0
        t = self.score / math.sqrt(float(sums.var(ddof=1)) * len(sums) + 1e-300)
        exact = upper_root(self._outcomes, self._chances, np.ones(len(self._parts)), self.score)
        return max(exact.log_p, log_student_tail(t, len(sums) - 1) - LOG_2)


def best_multiple(
    scores: Floats, multiple: float, fit_with: Callable[[float], Fit]
) -> tuple[float, float, Fit]:
    """Newton's steps for what multiplies the scores. It gives that, its error, and the fit."""
    for left in reversed(range(_MOST_STEPS)):
        test = OffsetTest(scores, fit := fit_with(multiple))
        if test.score**2 < _SETTLED * test.information or not left:
            break
        multiple += min(max(test.score / test.information, -0.75 * multiple), multiple)
    return multiple, test.information**-0.5, fit
