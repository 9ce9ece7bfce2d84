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
from scipy import sparse

from streamsel.data.frame import Floats
from streamsel.inference.basis import Standardised, standardise, weighted
from streamsel.inference.channel import Channel
from streamsel.inference.dependence.calendar import (
    clock_patterns,
    is_cyclic,
    is_determined,
    is_slow,
    is_trend,
)
from streamsel.inference.dependence.clusters import PanelTest
from streamsel.inference.dependence.filtered import Filtered, row_scales
from streamsel.inference.dependence.filters import Filter, serial_filter
from streamsel.inference.dependence.guards import Guards
from streamsel.inference.dependence.trends import TrendTest
from streamsel.inference.dependence.view import PlainView, Test, View, continuous_test
from streamsel.inference.screen import (
    Noise,
    ProbedScreen,
    Screen,
    as_probes,
    probe_noise,
    probes_for,
)
from streamsel.inference.tails import log_normal_tail
from streamsel.inference.timeline import MANY_GROUPS, Groups, Series, Timeline
from streamsel.kernels.block import Probes

#: The share of the level that goes to the test on levels: in a long series, and in other rows.
_LEVELS_SHARE, _EVEN_SHARE = 0.1, 0.5
#: One projection on a filtered model is good to this share of a sum of squares.
_ROUNDING = 1e-9


def serial_view(channel: Channel, row_test: Test, timeline: Timeline) -> View:
    # In a short panel of many units, a filter would remove the differences that are the signal.
    wide = timeline.short and len(timeline.units or ()) >= MANY_GROUPS
    filters = [] if wide else serial_filters(channel, timeline.series)
    levels = Levels(channel, row_test, timeline, filters)
    if not filters:
        return levels
    # Differencing turns a drift into a constant, which two unrelated series would have in common.
    return SerialView(levels, Filtered.of(channel, filters, nuisance=timeline.trend))


def serial_filters(channel: Channel, each: Sequence[Series]) -> list[Filter]:
    """Those that the residuals need, along each of these series in turn."""
    residuals, filters = channel.residual / row_scales(channel), []
    for series in each:
        if (found := serial_filter(series, residuals)) is not None:
            filters.append(found)
            residuals = found(residuals[:, None])[:, 0]
    return filters


class _Guarded(PlainView):
    """The test of single rows, weakened for the dependence that is left in the residuals."""

    def __init__(
        self, channel: Channel, test: Test | None, timeline: Timeline, filters: Sequence[Filter]
    ) -> None:
        """`filters` are those that the fit's residuals were found to need."""
        super().__init__(channel, test)
        self.timeline, self._filters = timeline, filters

    @cached_property
    def _guards(self) -> Guards:
        return Guards(self.channel, self.timeline, self._filters)

    def _guarded(self, column: Floats, swept: Floats, log_p: float, enough: float) -> float:
        """An exact cycle, a curve or a step is no chance likeness, so it is not slid along."""
        if (grouped := self._guards.grouped(swept, log_p)) > enough:
            return grouped
        if is_slow(self.timeline, column) or is_cyclic(self.timeline, column):
            return grouped
        if (log_p := max(grouped, self._guards.shifted(swept, log_p))) > enough:
            return log_p
        patterns = self._swept(standardise(clock_patterns(self.timeline, column)))
        return self._guards.beyond(swept, log_p, *patterns)


class Levels(_Guarded):
    """The test on unfiltered rows. Which one it is depends on how the candidate varies."""

    @cached_property
    def _trends(self) -> TrendTest:
        return TrendTest(self.channel, self.timeline)

    @cached_property
    def _panel(self) -> PanelTest | None:
        units = self.timeline.units
        return None if units is None else PanelTest(self.channel, units, self.timeline.clock.cells)

    def _honest(self, column: Floats, swept: Floats, log_p: float, enough: float) -> float:
        timeline = self.timeline
        if (log_p := super()._honest(column, swept, log_p, enough)) > enough:
            return log_p
        if (self._filters or timeline.short) and is_slow(timeline, column):
            return max(log_p, self._trends.log_p(swept, trend=bool(is_trend(timeline, column))))
        if self._panel is not None and not is_determined(timeline.clock.cells, column):
            return self._panel.log_p(swept, log_p, enough)
        return self._guarded(column, swept, log_p, enough)


class _Innovations(_Guarded):
    """The test for numbers on filtered rows, whatever the family."""

    def __init__(self, filtered: Filtered, timeline: Timeline) -> None:
        test = continuous_test(filtered.channel)
        super().__init__(filtered.channel, test, timeline, filtered.filters)
        self._filtered = filtered

    def _swept(self, columns: Standardised) -> tuple[Floats, Floats]:
        return self.channel.swept(self._filtered.enter(columns))

    def _honest(self, column: Floats, swept: Floats, log_p: float, enough: float) -> float:
        if self.timeline.short and is_slow(self.timeline, column):
            return 0.0  # The test of trends has made the most of so few times.
        if (log_p := super()._honest(column, swept, log_p, enough)) > enough:
            return log_p
        return self._guarded(column, swept, log_p, enough)


class SerialView:
    """Both tests, for residuals that plainly depend on each other."""

    def __init__(self, levels: Levels, innovations: Filtered) -> None:
        self._levels, self.innovations = levels, innovations
        self._filtered = _Innovations(innovations, levels.timeline)
        self._scorer = _Scorer(levels.channel, innovations, levels.timeline.pieces)

    def statistic(self, columns: Standardised) -> Floats:
        return self._scorer.statistic(columns)

    def log_p(self, columns: Standardised, enough: float, *, upper: bool) -> Floats:
        timeline = self._levels.timeline
        part = _EVEN_SHARE if timeline.short or timeline.units else _LEVELS_SHARE
        trend = is_trend(timeline, columns.values)  # It has no innovations to test.
        log_p = self._filtered.log_p(columns, enough, upper=upper) - math.log(1 - part)
        log_p[trend], share = 0.0, np.where(trend, 0.0, math.log(part))
        bound = log_normal_tail(self._scorer.on_levels(columns)) - share
        bound -= math.log(2) * upper
        if (open_ := bound < np.minimum(log_p, enough)).any():
            some = Standardised._make(part[open_] for part in columns)
            found = self._levels.log_p(some, enough, upper=upper)
            found = np.maximum(found - share[open_], bound[open_])
            log_p[open_] = np.minimum(log_p[open_], found)
        return np.minimum(log_p, 0.0)

    def screen(self, rng: np.random.Generator, *, exact: bool) -> Screen:
        n = len(self._levels.channel.residual)
        probes = [] if exact else self.probes(probe_noise(n, rng), events=False)
        return ProbedScreen.of(probes, self._scorer)

    def probes(self, noise: Noise, *, events: bool) -> list[Probes]:
        return [self._innovation_probes(noise), self._level_probes(noise)]

    def _innovation_probes(self, noise: Noise) -> Probes:
        lanes = self.innovations.leave(
            probes_for(self.innovations.channel, noise).lanes.astype(float)
        )
        return as_probes(lanes[:, 0], lanes[:, 1:], np.square(lanes[:, 1:]).mean(axis=1))

    def _level_probes(self, noise: Noise) -> Probes:
        """The residuals themselves, with a random sign for each piece."""
        channel, pieces = self._levels.channel, self._scorer.pieces
        residual = channel.residual / math.sqrt(channel.dispersion)
        signs = np.sign(pieces.sums(np.multiply(noise, np.abs(residual)[:, None])))
        nulls = signs[pieces.codes] * residual[:, None]
        channel.sweep_scores(nulls)
        # Pairs are scored by this variance alone, so it is that of a persistent candidate.
        variance = np.square(pieces.sums(residual)).sum() / len(residual)
        return as_probes(residual, nulls, np.full(len(residual), variance))


@dataclass(frozen=True, eq=False)
class _Scorer:
    """The classical statistics of both tests. It holds no test, so it can be sent to a worker."""

    channel: Channel
    innovations: Filtered
    pieces: Groups

    def __call__(self, columns: Floats) -> Floats:
        return self.statistic(standardise(columns))

    def statistic(self, columns: Standardised) -> Floats:
        channel, values = self.innovations.channel, self.innovations.apply(columns.values.T)
        total, coordinates = np.einsum("ij,ij->j", values, values), channel.coordinates(values.T)
        left = _remainder(total, coordinates, columns)
        return np.maximum(channel.ratio(channel.residual @ values, left), self.on_levels(columns))

    def on_levels(self, columns: Standardised) -> Floats:
        """At most that of the sums over pieces, so that persistent noise crowds no screen."""
        channel, (summing, spanned) = self.channel, self._sums
        heavy = weighted(columns.values, channel.weight)
        coordinates = channel.coordinates(heavy)
        left = _remainder(np.vecdot(heavy, columns.values), coordinates, columns)
        sums = summing @ columns.values.T - spanned @ coordinates.T
        by_pieces = np.square(sums).sum(axis=0) / channel.dispersion
        return channel.ratio(sums.sum(axis=0), np.maximum(left, by_pieces) * (left > 0))

    @cached_property
    def _sums(self) -> tuple[sparse.csr_array, Floats]:
        """The map from a column to each piece's score, and those scores for the model's basis."""
        summing = sparse.csr_array(self.pieces.members * self.channel.residual)
        return summing, summing @ self.channel.basis()


def _remainder(total: Floats, coordinates: Floats, columns: Standardised) -> Floats:
    """What the model leaves of each sum of squares, or 0 if that may be rounding."""
    left = total - np.vecdot(coordinates, coordinates)
    return np.where(left > np.maximum(columns.rounding, _ROUNDING) * total, left, 0.0)
