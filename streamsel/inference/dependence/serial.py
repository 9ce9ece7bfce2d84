"""Tests of rows in time order.

A candidate is tested on the innovations of the residuals, which is the most powerful test of an
effect that acts at once. It is also tested on their levels, which finds what a filter removes: a
trend, a slow cause that is measured with noise, or the target's own past. The two share the level.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import Standardised, standardise
from streamsel.inference.channel import Channel
from streamsel.inference.dependence import calendar
from streamsel.inference.dependence.clusters import panel_test
from streamsel.inference.dependence.filters import Filter, serial_filter
from streamsel.inference.dependence.guards import Guarded
from streamsel.inference.dependence.view import Filtered, Test, View, row_scales
from streamsel.inference.screen import (
    Noise,
    ProbedScreen,
    Screen,
    as_probes,
    probe_noise,
    probes_for,
)
from streamsel.inference.tails import LOG_2, log_normal_tail
from streamsel.inference.timeline import MANY_GROUPS, Groups, Series, Timeline
from streamsel.kernels.block import Indices, Probes

#: The share of the level that goes to the test on levels: in a long series, and in other rows.
_LEVELS_SHARE, _EVEN_SHARE = 0.1, 0.5
#: A column may repeat the target's past at the lags at which residuals have this correlation.
_LAG_CORRELATION = 0.5


def serial_view(channel: Channel, row_test: Test, timeline: Timeline) -> View:
    # In a short panel of many units, a filter would remove the differences that are the signal.
    wide = timeline.short and len(timeline.units or ()) >= MANY_GROUPS
    filters = [] if wide else serial_filters(channel, timeline.series)
    levels = Levels(channel, row_test, timeline, filters)
    return SerialView(levels) if filters else levels


def serial_filters(channel: Channel, each: Sequence[Series]) -> list[Filter]:
    """Those that the residuals need, along each of these series in turn."""
    residuals, filters = channel.residual / row_scales(channel), []
    for series in each:
        if (found := serial_filter(series, residuals)) is not None:
            filters.append(found)
            residuals = found(residuals[:, None])[:, 0]
    return filters


class Levels(Guarded):
    """The test on unfiltered rows. Which one it is depends on how the candidate varies."""

    @cached_property
    def _panel(self) -> Test | None:
        units = self.timeline.units
        return None if units is None else panel_test(self.channel, units, self.timeline.clock.cells)

    def _guarded(self, column: Floats, swept: Floats, log_p: float, enough: float) -> float:
        timeline = self.timeline
        if (self.filters or timeline.short) and calendar.is_slow(timeline, column):
            trend = bool(calendar.is_trend(timeline, column))
            return max(log_p, calendar.slow_log_p(self.channel, timeline, swept, trend=trend))
        if self._panel is not None and timeline.clock.cells.share(column) < calendar.DETERMINED:
            return self._panel(swept, log_p, enough)
        return super()._guarded(column, swept, log_p, enough)


class SerialView(Guarded):
    """The test on innovations, and that on `levels`, for residuals that plainly need a filter."""

    def __init__(self, levels: Levels) -> None:
        timeline, self._levels = levels.timeline, levels
        # Differencing turns a drift into a constant, which two unrelated series would share.
        self.innovations = filtered = Filtered.of(levels.channel, levels.filters, timeline.trend)
        super().__init__(filtered.channel, lambda *of: filtered.test(*of), timeline, levels.filters)
        self._swept = filtered.swept
        self._scorer = _Scorer(levels.channel, filtered, timeline.pieces)

    def statistic(self, columns: Standardised) -> Floats:
        return self._scorer.statistic(columns)

    def log_p(self, columns: Standardised, enough: float, *, upper: bool) -> Floats:
        timeline = self.timeline
        part = _EVEN_SHARE if timeline.short or timeline.units else _LEVELS_SHARE
        trend = calendar.is_trend(timeline, columns.values)  # It has no innovations to test.
        log_p = super().log_p(columns, enough, upper=upper) - math.log(1 - part)
        log_p[trend], share = 0.0, np.where(trend, 0.0, math.log(part))
        bound = log_normal_tail(self._scorer.on_levels(columns)) - share
        bound -= LOG_2 * upper
        if (open_ := bound < np.minimum(log_p, enough)).any():
            some = Standardised._make(part[open_] for part in columns)
            found = self._levels.log_p(some, enough, upper=upper)
            # Pooled values, which are `upper`, are made from earlier residuals in any case.
            if len(self._lags) and not upper:
                for j in np.flatnonzero(~trend[open_]):
                    found[j] = min(found[j], self._lag_log_p(some.values[j], enough)) + LOG_2
            found = np.maximum(found - share[open_], bound[open_])
            log_p[open_] = np.minimum(log_p[open_], found)
        return np.minimum(log_p, 0.0)

    def screen(self, rng: np.random.Generator, *, exact: bool) -> Screen:
        n = len(self._levels.channel.residual)
        probes = [] if exact else self.probes(probe_noise(n, rng), events=False)
        return ProbedScreen.of(probes, self._scorer)

    def probes(self, noise: Noise, *, events: bool) -> list[Probes]:
        """For the levels, they are the residuals themselves, with a random sign for each piece."""
        lanes = self.innovations.transposed(probes_for(self.channel, noise).lanes.astype(float))
        innovations = as_probes(lanes[:, 0], lanes[:, 1:], np.square(lanes[:, 1:]).mean(axis=1))
        channel, pieces = self._levels.channel, self._scorer.pieces
        residual = channel.residual / math.sqrt(channel.dispersion)
        signs = np.sign(pieces.sums(np.multiply(noise, np.abs(residual)[:, None])))
        nulls = signs[pieces.codes] * residual[:, None]
        channel.sweep_scores(nulls)
        # Pairs are scored by this variance alone, so it is that of a persistent candidate.
        variance = np.square(pieces.sums(residual)).sum() / len(residual)
        return [innovations, as_probes(residual, nulls, np.full(len(residual), variance))]

    @cached_property
    def _lags(self) -> Indices:
        series = self.timeline.series[0]
        levels = series.cells.means(self._levels.residuals)
        correlations = series.correlations(levels, levels)[1 : len(series) // 4]
        return 1 + np.flatnonzero(correlations > _LAG_CORRELATION)

    def _lag_log_p(self, column: Floats, enough: float) -> float:
        """The test of a column that may repeat the target's past, as its lag or recent mean does.

        Its levels look like a chance likeness, but it has the target's innovations some steps late.
        So it is moved back by the likeliest of those steps, and each of them is paid for.
        """
        series, channel = self.timeline.series[0], self._levels.channel
        (swept,), (left,) = channel.swept(standardise(column[:, None]))
        score = swept @ channel.residual
        if not score**2 > _LAG_CORRELATION**2 * left * channel.dispersion * len(column):
            return 0.0
        cells, column = series.cells, np.sign(score) * column
        filtered = cells.means(self.innovations.apply(column[:, None])[:, 0])
        alike = series.correlations(cells.means(self.channel.residual), filtered)[self._lags]
        later = series.before(-int(self._lags[alike.argmax()]))[cells.codes]
        moved = np.where(later < 0, column, cells.means(column)[later])
        log_p = super().log_p(standardise(moved[:, None]), enough, upper=True)[0]
        return float(log_p) + math.log(len(self._lags))

    def _guarded(self, column: Floats, swept: Floats, log_p: float, enough: float) -> float:
        if self.timeline.short and calendar.is_slow(self.timeline, column):
            return 0.0  # The test of trends has made the most of so few times.
        return super()._guarded(column, swept, log_p, enough)


@dataclass(frozen=True, eq=False)
class _Scorer:
    """The classical statistics of both tests. It holds no test, so it can be sent to a worker."""

    channel: Channel
    innovations: Filtered
    pieces: Groups

    def __call__(self, columns: Floats) -> Floats:
        return self.statistic(standardise(columns))

    def statistic(self, columns: Standardised) -> Floats:
        channel, (swept, left) = self.innovations.channel, self.innovations.swept(columns)
        return np.maximum(channel.ratio(swept @ channel.residual, left), self.on_levels(columns))

    def on_levels(self, columns: Standardised) -> Floats:
        """At most that of the sums over pieces, so that persistent noise crowds no screen."""
        channel, (swept, left) = self.channel, self.channel.swept(columns)
        sums = self.pieces.weighing(channel.residual) @ swept.T
        by_pieces = np.square(sums).sum(axis=0) / channel.dispersion
        return channel.ratio(sums.sum(axis=0), np.maximum(left, by_pieces) * (left > 0))
