"""Candidates that the clock alone determines: trends, steps and exact cycles.

Such a candidate has no noise of its own for a filter to compare with the residuals', and sliding it
along in time gives much the same candidate. It is recognised from its own values.
"""

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats
from streamsel.inference.timeline import STRETCHES, Groups, Timeline

#: The share of its variance that such a candidate keeps in its means over stretches, or that it
#: has in common with itself one cycle earlier. It is under 1 to allow for holidays.
_DETERMINED = 0.7
#: A slow candidate turns from rising to falling, or back, at most this often.
_MOST_TURNS = STRETCHES // 4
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
    """Whether a centred column is a smooth function of time, or has a few steps.

    Over few times, any column that is nearly the same for all the rows of a time counts as one.
    """
    if not is_determined(timeline.stretches, column):
        return False
    changes = np.diff(timeline.clock.cells.means(column))
    rises = changes[np.abs(changes) > 1e-9 * np.abs(column).max()] > 0
    return timeline.short or bool(np.count_nonzero(np.diff(rises)) <= _MOST_TURNS)


def is_cyclic(timeline: Timeline, column: Floats) -> bool:
    """Whether a centred column, after moving away, mostly returns to exactly what it was."""
    clock = timeline.clock
    if not is_determined(clock.cells, column):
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
        angles = clock.slots[clock.cells.codes] * (2 * np.pi * place / length)
        patterns += [np.sin(angles), np.cos(angles)]
        rest[near] = 0.0
    return np.transpose(patterns)


def is_determined(groups: Groups, column: Floats) -> bool:
    """Whether a centred column is nearly the same for all the rows of a group."""
    return bool(groups.sums(column) @ groups.means(column) >= _DETERMINED * (column @ column))
