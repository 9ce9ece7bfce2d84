"""Checks on a score S = Σ aᵢeᵢ whose rows were tested as independent, and may not be."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import weighted
from streamsel.inference.channel import Channel
from streamsel.inference.dependence.filters import Filter
from streamsel.inference.dependence.view import row_scales
from streamsel.inference.tails import log_normal_tail, log_student_tail, squared_deviate
from streamsel.inference.timeline import FEW_GROUPS, Groups, Series, Timeline

#: Standard errors by which groups must vary more than their rows, where there is no other sign of
#: trouble. Chance gives that about 2% of the time.
_DOUBT = 2.0
#: Stretches of time miss the dependence across their borders, about this share of what they show.
_MISSED = 0.3
#: With fewer degrees of freedom no candidate would pass, so groups count only if they plainly vary.
_LEAST_FREEDOM = 4
#: A sandwich variance over the classical one has a standard error of 2/√n. This is two of them.
_ALIGNED = 4.0


class Guards:
    """Weakens a p-value by as much as the dependence of these residuals widens the score.

    A filter that is more than an AR(1) is no more than an approximation, and is trusted less.
    """

    def __init__(self, channel: Channel, timeline: Timeline, filters: Sequence[Filter]) -> None:
        self._channel, self._timeline = channel, timeline
        self._dependent, self._intricate = bool(filters), any(one.intricate for one in filters)
        self._scales = row_scales(channel)
        self._residuals = channel.residual / self._scales
        self._variance = float(np.mean(np.square(self._residuals)))

    def shifted(self, swept: Floats, log_p: float) -> float:
        """Allow for the variance that S would have if the candidate were slid along in time.

        That is the sum, over all lags, of the products of the two autocovariances. Evidence that
        rests on a few cycles, as that of a shared trend or season does, is reduced to nothing.
        """
        multipliers = swept * self._scales
        excess = max(part.excess(multipliers) for part in self._parts)
        ratio = 1 + excess / (self._variance * float(multipliers @ multipliers))
        return _widened(log_p, ratio)

    def grouped(self, swept: Floats, log_p: float) -> float:
        """Allow for a slope that differs between stretches of time, or between series.

        A t test on the sums of S over groups is used if they vary more than chance explains, and
        always if there is other cause for doubt.
        """
        multipliers = swept * self._scales
        squares, scores = np.square(multipliers), multipliers * self._residuals
        scores -= squares * (scores.sum() / squares.sum())
        by_rows, deviate = float(scores @ scores), math.sqrt(squared_deviate(log_p))
        if self._dependent and len(cells := self._timeline.clock.cells) < len(swept):
            # The rows of one time share a shock, so a few times may hold all of the evidence.
            shared = np.square(cells.sums(multipliers)) / cells.sizes / squares.sum()
            log_p = max(log_p, log_student_tail(deviate, 1 / max(float(shared @ shared), 1e-9)))
        # A candidate that is large where the residuals are, as when both jump at the same times,
        # has a likeness to them that sliding it along would miss.
        aligned = by_rows / (self._variance * squares.sum()) > 1 + _ALIGNED / math.sqrt(len(swept))
        wary = self._intricate or (self._dependent and aligned)
        for groups in self._timeline.partitions:
            shares = groups.sums(squares) / squares.sum()
            if (freedom := 1 / float(shares @ shares) - 1) < 1 or not by_rows > 0:
                continue
            ratio = float(np.square(groups.sums(scores)) @ (1 / (1 - shares))) / by_rows
            plainly = ratio > 1 + _DOUBT * math.sqrt(2 / freedom) + 4 / freedom
            if plainly or (wary and len(groups) >= FEW_GROUPS and freedom >= _LEAST_FREEDOM):
                ratio += _MISSED * max(ratio - 1, 0.0) * (groups is not self._timeline.clusters)
                log_p = max(log_p, log_student_tail(deviate / math.sqrt(ratio + 1e-9), freedom))
        return log_p

    def beyond(self, swept: Floats, log_p: float, patterns: Floats, left: Floats) -> float:
        """Keep the share of the evidence that remains with some swept `patterns` in the model."""
        weight, residual = self._channel.weight, self._channel.residual
        patterns = patterns[left > 0] / np.sqrt(left[left > 0])[:, None]
        heavy = weighted(patterns, weight)
        rest = swept - np.linalg.lstsq(heavy @ patterns.T, heavy @ swept, 1e-9)[0] @ patterns
        before, after = (
            z @ residual / math.sqrt(max(weighted(z, weight) @ z, 1e-9 * (swept @ swept)))
            for z in (swept, rest)
        )
        return _widened(log_p, float(before / after) ** 2) if before * after > 0 else 0.0

    @cached_property
    def _parts(self) -> list["_Shared"]:
        timeline, residuals = self._timeline, self._residuals
        parts = [_Shared(series.cells, residuals, series) for series in timeline.series]
        if timeline.clusters is not None:
            parts.append(_Shared(timeline.clusters, residuals))
        return parts


def _widened(log_p: float, ratio: float) -> float:
    """The p-value if the score's variance is `ratio` times as large, and never a smaller one."""
    return float(log_normal_tail(squared_deviate(log_p) / ratio)) if ratio > 1 else log_p


class _Shared:
    """What the rows of a group add to the variance of S, and those of a series's other cells."""

    def __init__(self, groups: Groups, residuals: Floats, series: Series | None = None) -> None:
        self._groups, self._series = groups, series
        means = groups.means(residuals)
        self._together = np.square(means) - groups.means(np.square(residuals)) / groups.sizes
        if series is not None:
            spectrum = series.spectrum(means)
            self._lagged = (spectrum - spectrum.mean()) / (len(spectrum) * len(series))

    def excess(self, multipliers: Floats) -> float:
        sums = self._groups.sums(multipliers)
        excess = float(np.square(sums) @ self._together)
        if self._series is not None:
            excess += float(self._series.spectrum(sums) @ self._lagged)
        return excess
