"""Candidates that the clock alone determines: trends, steps and exact cycles.

Such a candidate has no noise of its own for a filter to compare with the residuals', and sliding it
along in time gives much the same candidate. It is recognised from its own values.
"""

import math

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats
from streamsel.inference.channel import Channel
from streamsel.inference.dependence.timeline import STRETCHES, Groups, Timeline
from streamsel.inference.tails import log_student_tail

#: The share of its variance that such a candidate keeps in its means over stretches, or that it
#: has in common with itself one cycle earlier. It is under 1 to allow for holidays.
_DETERMINED = 0.7
#: A slow candidate turns from rising to falling, or back, at most this often.
_MOST_TURNS = STRETCHES // 4
#: Standard errors added to an autocorrelation, besides its bias, to allow for a random walk.
_CAUTION = 2.5
#: The same for the straight trend. A few years of growth look too like a walk to pass otherwise,
#: and it is one candidate among the many curves and steps.
_CAUTION_FOR_TREND = 1.0
#: A direction of the model is slow if its means over stretches keep this share of its variance.
_SLOW_SHARE = 0.2
#: The squared correlation with time from which a candidate is the trend.
_STRAIGHT = 0.999
#: A cycle is sharp if its power is this many times the median of so many frequencies each side.
_SHARP, _NEIGHBOURS, _MOST_CYCLES = 25.0, 12, 3
#: The periodogram is this many times finer than the series alone gives, to place a cycle exactly.
_PADDING = 3


def is_trend(timeline: Timeline, columns: Floats) -> NDArray[np.bool_]:
    """Whether each standardised column is a straight line in time."""
    trend = timeline.trend
    return np.asarray(np.square(columns @ trend) > _STRAIGHT * (trend @ trend))


def is_slow(timeline: Timeline, column: Floats) -> bool:
    """Whether a centred column is a smooth function of time, or has a few steps."""
    if len(timeline.stretches) < STRETCHES or not _determined(timeline.stretches, column):
        return False
    changes = np.diff(timeline.clock.cells.means(column))
    rises = changes[np.abs(changes) > 1e-9 * np.abs(column).max()] > 0
    return bool(np.count_nonzero(np.diff(rises)) <= _MOST_TURNS)


def is_cyclic(timeline: Timeline, column: Floats) -> bool:
    """Whether a centred column, after moving away, mostly returns to exactly what it was."""
    clock = timeline.clock
    if not _determined(clock.cells, column):
        return False
    values = clock.cells.means(column)
    alike = clock.autocorrelations(values)[: clock.slots[-1] // 4]
    alike *= np.cumsum(alike < 0) > 0
    if not (alike > 0).any():
        return False
    earlier = clock.before(int(alike.argmax()))
    changes = (values - values[earlier])[earlier >= 0]
    repeats = np.median(np.abs(changes)) <= 1e-9 * np.abs(values).max()
    return bool(repeats and np.mean(np.square(changes)) < 2 * (1 - _DETERMINED) * values.var())


def clock_patterns(timeline: Timeline, column: Floats) -> Floats:
    """n × m: the trend, and a sine and a cosine for each of the sharpest cycles in a column."""
    clock = timeline.clock
    power = clock.spectrum(clock.cells.sums(column), padding=_PADDING)
    length, patterns = len(power), [timeline.trend]
    power, reach = power[: length // 2 + 1], _NEIGHBOURS * _PADDING
    rest = np.where(np.arange(len(power)) < reach, 0.0, power)
    for _ in range(_MOST_CYCLES):
        peak = int(rest.argmax())
        near = slice(max(peak - reach, 0), peak + reach)
        if not rest[peak] > _SHARP * np.median(power[near]):
            break
        low, top, high = np.sqrt(np.take(power, [peak - 1, peak, peak + 1], mode="clip"))
        place = peak + (high - low) / (2 * max(2 * top - low - high, abs(high - low), 1e-300))
        angles = timeline.trend * (2 * np.pi * place / length)
        patterns += [np.sin(angles), np.cos(angles)]
        rest[near] = 0.0
    return np.transpose(patterns)


class SlowTest:
    """A regression of the residuals' means over stretches of time on the candidate's.

    Its errors are an AR(1), estimated with the candidate fitted, so that a trend is not taken for
    persistence. That estimate is too low for a random walk, and is raised.
    """

    def __init__(self, channel: Channel, timeline: Timeline) -> None:
        self._stretches = stretches = timeline.stretches
        self._weight = np.ones(len(channel.residual)) if channel.weight is None else channel.weight
        self._mass = stretches.sums(self._weight)
        self._means = stretches.sums(channel.residual) / self._mass
        # The model's slow directions are fitted again with the candidate. Otherwise the steps of a
        # term that stood in for it would be found in both the candidate and the residuals.
        roots = np.sqrt(self._mass)[:, None]
        sums = stretches.sums(channel.basis() * self._weight[:, None])
        directions, sizes, _ = np.linalg.svd(sums[:, 1:] / roots, full_matrices=False)
        shares = np.square(sizes)
        self._model = (directions / roots)[:, shares > _SLOW_SHARE].T
        self._freedom = len(stretches) - 3 - float(np.where(shares > _SLOW_SHARE, 1, shares).sum())

    def log_p(self, swept: Floats, *, trend: bool) -> float:
        x, y = self._stretches.sums(swept * self._weight) / self._mass, self._means
        errors = _regress(np.vstack([self._model, x, y]))[1]
        if self._freedom < 2 or not errors.any():
            return 0.0
        rho = float(errors[1:] @ errors[:-1] / (errors @ errors))
        caution = _CAUTION_FOR_TREND if trend else _CAUTION
        rho += (2 + 4 * rho) / self._freedom + caution / math.sqrt(self._freedom)
        rho = min(max(rho, 0.0), 1.0)
        rows = np.vstack([self._model, x, y])
        score, errors = _regress(rows[:, 1:] - rho * rows[:, :-1], centre=rho < 1)
        if not score * (x @ y) > 0:
            return 0.0
        variance = max(float(errors @ errors), 1e-30 * score**2) / self._freedom
        # The steps between a walk's means are correlated by ¼, which adds half to their variance.
        return log_student_tail(abs(score) / math.sqrt(variance * (1 + rho**4 / 2)), self._freedom)


def _determined(groups: Groups, column: Floats) -> bool:
    return bool(groups.sums(column) @ groups.means(column) >= _DETERMINED * (column @ column))


def _regress(rows: Floats, *, centre: bool = True) -> tuple[float, Floats]:
    """The length of the last row along the one before, and its rest, given the other rows."""
    if centre:
        rows = rows - rows.mean(axis=1, keepdims=True)
    others = np.linalg.qr(rows[:-2].T)[0]
    x, y = rows[-2:] - rows[-2:] @ others @ others.T
    x = x / max(float(np.linalg.norm(x)), 1e-300)
    return float(x @ y), y - (x @ y) * x
