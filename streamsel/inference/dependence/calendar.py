"""Candidates that the clock alone determines: trends, steps and exact cycles.

Such a candidate has no noise of its own for a filter to compare with the residuals', and sliding it
along in time gives much the same candidate. It is recognised from its own values, and a
slow one has a test of its own.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import special

from streamsel.data.frame import Floats
from streamsel.inference.channel import Channel
from streamsel.inference.tails import LOG_2, log_normal_tail
from streamsel.inference.timeline import STRETCHES, Timeline

#: The share of its variance that such a candidate keeps in its means over stretches, or that it
#: has in common with itself one cycle earlier. It is under 1 to allow for holidays.
DETERMINED = 0.7
#: A slow candidate turns from rising to falling, or back, at most this often.
_MOST_TURNS = STRETCHES // 4
#: The squared correlation with time from which a candidate is the trend.
_STRAIGHT = 0.999
#: A cycle is sharp if its power is this many times the median of so many frequencies each side.
_SHARP, _NEIGHBOURS, _MOST_CYCLES = 25.0, 12, 3
#: The periodogram is this many times finer than the series alone gives, to place a cycle exactly.
_PADDING = 3
#: A direction of the model is slow if its means over stretches keep this share of its variance.
_SLOW_SHARE = 0.2
#: The laws of errors: an AR(1) with one of these correlations between stretches, plus noise with
#: one of these multiples of the variance of its steps.
_PERSISTENCE, _NOISE = (0.0, 0.5, 0.75, 0.9, 1 - 1e-6), (1e-6, 1.0, 6.0)


def is_trend(timeline: Timeline, columns: Floats) -> NDArray[np.bool_]:
    """Whether each standardised column is a straight line in time."""
    trend = timeline.trend
    return np.asarray(np.square(columns @ trend) > _STRAIGHT * (trend @ trend))


def is_slow(timeline: Timeline, column: Floats) -> bool:
    """Whether a centred column is a smooth function of time, or has a few steps.

    Over few times, any column that is nearly the same for all the rows of a time counts as one.
    """
    if timeline.stretches.share(column) < DETERMINED:
        return False
    changes = np.diff(timeline.clock.cells.means(column))
    rises = changes[np.abs(changes) > 1e-9 * np.abs(column).max()] > 0
    return timeline.short or bool(np.count_nonzero(np.diff(rises)) <= _MOST_TURNS)


def is_cyclic(timeline: Timeline, column: Floats) -> bool:
    """Whether a centred column, after moving away, mostly returns to exactly what it was."""
    clock = timeline.clock
    if clock.cells.share(column) < DETERMINED:
        return False
    values = clock.cells.means(column)
    alike = clock.correlations(values, values)[: clock.slots[-1] // 4]
    alike *= np.cumsum(alike < 0) > 0
    if not (alike > 0).any():
        return False
    earlier = clock.before(int(alike.argmax()))
    changes = (values - values[earlier])[earlier >= 0]
    repeats = np.median(np.abs(changes)) <= 1e-9 * np.abs(values).max()
    return bool(repeats and np.mean(np.square(changes)) < 2 * (1 - DETERMINED) * values.var())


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


def slow_log_p(channel: Channel, timeline: Timeline, swept: Floats, *, trend: bool) -> float:
    """A regression of the residuals' means over stretches of time on a slow candidate's.

    Few means cannot show how persistent their errors are, so every law of a grid has its say, the
    random walk included. Each costs the candidate's squared deviate under it, plus its own misfit:
    twice its restricted log likelihood below the best, with the candidate fitted.
    Under the true law the two are independent, and their sum lies between χ²(1) and χ²(2). So the
    least sum is a valid statistic, whichever law is true.

    Any other candidate must add to the `trend`, or two drifts would explain each other. A walk
    that is buried in noise is as good as a trend, so only the others face such laws.
    """
    stretches, weight = timeline.stretches, channel.row_weights
    mass = stretches.sums(weight)[:, None]
    # The model's slow directions are fitted again with the candidate. Otherwise the steps of a
    # term that stood in for it would be found in both the candidate and the residuals.
    sums = stretches.weighing(weight) @ channel.basis()[:, 1:]
    model = _span(sums / np.sqrt(mass), math.sqrt(_SLOW_SHARE)) / np.sqrt(mass)
    others = [] if trend else [stretches.means(timeline.trend)]
    means = stretches.sums(np.c_[swept * weight, channel.residual]) / mass
    columns = np.diff(np.column_stack([model, *others, means]), axis=0)
    columns /= np.linalg.norm(columns, axis=0) + 1e-300
    columns = np.c_[_span(columns[:, :-2], 1e-3), columns[:, -2:]]
    if (freedom := len(columns) - columns.shape[1] + 1) < 1:
        return 0.0
    laws = _laws(timeline, _NOISE[:1] if trend else _NOISE)
    roots = np.asarray(np.linalg.qr(np.linalg.solve(laws, columns[None]), mode="r"))
    lengths = np.abs(np.diagonal(roots, axis1=1, axis2=2)) + 1e-12
    slopes = roots[:, -2, -1] * np.sign(roots[:, -2, -2]) * np.sign(swept @ channel.residual)
    t = np.maximum(slopes, 0) * (lengths[:, -2] > 1e-6) / lengths[:, -1] * math.sqrt(freedom)
    deviates = special.ndtri(np.maximum(special.stdtr(freedom, -t), 1e-300))
    misfits = np.log(np.diagonal(laws, axis1=1, axis2=2)).sum(axis=1)
    misfits += np.log(lengths) @ np.r_[np.ones(columns.shape[1] - 1), freedom]
    least = float(np.min(np.square(deviates) + 2 * (misfits - misfits.min())))
    return float(np.logaddexp(log_normal_tail(least), -least / 2)) - LOG_2


def _laws(timeline: Timeline, noises: tuple[float, ...]) -> Floats:
    """For each law, the Cholesky factor of the covariance of the steps between stretches' means."""
    stretches, parts = timeline.stretches, timeline.clock.cells.merged(4 * STRETCHES)
    shares = (stretches.members @ parts.members.T).toarray() / stretches.sizes[:, None]
    steps, places = np.diff(shares, axis=0), parts.means(timeline.trend)
    distances = np.abs(places - places[:, None]) * ((len(stretches) - 1) / np.ptp(places))
    noise = steps * (stretches.sizes.mean() / parts.sizes) @ steps.T
    paths = [steps @ (rho**distances - 1) @ steps.T / (1 - rho) for rho in _PERSISTENCE]
    return np.linalg.cholesky([path + size * noise for size in noises for path in paths])


def _span(columns: Floats, least: float) -> Floats:
    """Orthonormal columns for the directions whose singular values exceed `least`."""
    directions, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(directions[:, sizes > least])
