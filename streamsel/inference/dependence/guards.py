"""Checks on a score S = Σ aᵢeᵢ whose rows were tested as independent, and may not be."""

import math
from collections.abc import Sequence

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import standardise, weighted
from streamsel.inference.channel import Channel
from streamsel.inference.dependence import calendar
from streamsel.inference.dependence.filters import Filter
from streamsel.inference.dependence.view import Test, View, row_scales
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


class Guarded(View):
    """The test of single rows, weakened by as much as the residuals' dependence widens the score.

    `filters` are those that the fit's residuals were found to need. One that is more than an AR(1)
    is no more than an approximation, and is trusted less.
    """

    def __init__(
        self, channel: Channel, test: Test, timeline: Timeline, filters: Sequence[Filter]
    ) -> None:
        super().__init__(channel, test)
        self.timeline, self.filters = timeline, filters
        self._scales = row_scales(channel)
        self.residuals = channel.residual / self._scales
        self._variance = float(np.mean(np.square(self.residuals)))

    def _guarded(self, column: Floats, swept: Floats, log_p: float, enough: float) -> float:
        """An exact cycle is not slid along, nor is a curve or a step if no filter was needed."""
        if (grouped := self._grouped(swept, log_p)) > enough:
            return grouped
        slow = not self.filters and calendar.is_slow(self.timeline, column)
        if slow or calendar.is_cyclic(self.timeline, column):
            return grouped
        log_p = max(grouped, self._shifted(swept, log_p))
        return log_p if log_p > enough else self._beside_cycles(column, swept, log_p)

    def _shifted(self, swept: Floats, log_p: float) -> float:
        """Allow for the variance that S would have if the candidate were slid along in time.

        That is the sum, over all lags, of the products of the two autocovariances. Evidence that
        rests on a few cycles, as that of a shared trend or season does, is reduced to nothing.
        """
        multipliers, timeline = swept * self._scales, self.timeline
        added = [self._excess(multipliers, series.cells, series) for series in timeline.series]
        if timeline.clusters is not None:
            added.append(self._excess(multipliers, timeline.clusters))
        return _widened(log_p, 1 + max(added) / (self._variance * float(multipliers @ multipliers)))

    def _excess(self, multipliers: Floats, groups: Groups, series: Series | None = None) -> float:
        """What the rows of a group add to the variance of S, and the other cells of a series."""
        sums, means = groups.sums(multipliers), groups.means(self.residuals)
        together = np.square(means) - groups.means(np.square(self.residuals)) / groups.sizes
        excess = np.square(sums) @ together
        if series is not None:
            spectrum = series.spectrum(means)
            excess += np.mean(series.spectrum(sums) * (spectrum - spectrum.mean())) / len(series)
        return float(excess)

    def _grouped(self, swept: Floats, log_p: float) -> float:
        """Allow for a slope that differs between stretches of time, or between series.

        A t test on the sums of S over groups is used if they vary more than chance explains, and
        always if there is other cause for doubt.
        """
        multipliers = swept * self._scales
        squares, scores = np.square(multipliers), multipliers * self.residuals
        scores -= squares * (scores.sum() / squares.sum())
        by_rows, deviate = float(scores @ scores), math.sqrt(squared_deviate(log_p))
        if self.filters and len(cells := self.timeline.clock.cells) < len(swept):
            # The rows of one time share a shock, so a few times may hold all of the evidence.
            shared = np.square(cells.sums(multipliers)) / cells.sizes / squares.sum()
            log_p = max(log_p, log_student_tail(deviate, 1 / max(float(shared @ shared), 1e-9)))
        # A candidate that is large where the residuals are, as when both jump at the same times,
        # has a likeness to them that sliding it along would miss.
        aligned = by_rows / (self._variance * squares.sum()) > 1 + _ALIGNED / math.sqrt(len(swept))
        wary = any(aligned or one.beyond_ar1 for one in self.filters)
        for groups in self.timeline.partitions:
            shares = groups.sums(squares) / squares.sum()
            if (freedom := 1 / float(shares @ shares) - 1) < 1 or not by_rows > 0:
                continue
            ratio = float(np.square(groups.sums(scores)) @ (1 / (1 - shares))) / by_rows
            plainly = ratio > 1 + _DOUBT * math.sqrt(2 / freedom) + 4 / freedom
            if plainly or (wary and len(groups) >= FEW_GROUPS and freedom >= _LEAST_FREEDOM):
                ratio += _MISSED * max(ratio - 1, 0.0) * (groups is not self.timeline.clusters)
                log_p = max(log_p, log_student_tail(deviate / math.sqrt(ratio + 1e-9), freedom))
        return log_p

    def _beside_cycles(self, column: Floats, swept: Floats, log_p: float) -> float:
        """Keep the share of the evidence that is left beside a trend and the column's cycles."""
        weight, residual = self.channel.weight, self.channel.residual
        patterns, left = self._swept(standardise(calendar.clock_patterns(self.timeline, column)))
        patterns = patterns[left > 0] / np.sqrt(left[left > 0])[:, None]
        heavy = weighted(patterns, weight)
        rest = swept - np.linalg.lstsq(heavy @ patterns.T, heavy @ swept, 1e-9)[0] @ patterns
        before, after = (
            z @ residual / math.sqrt(max(weighted(z, weight) @ z, 1e-9 * (swept @ swept)))
            for z in (swept, rest)
        )
        return _widened(log_p, float(before / after) ** 2) if before * after > 0 else 0.0


def _widened(log_p: float, ratio: float) -> float:
    """The p-value if the score's variance is `ratio` times as large, and never a smaller one."""
    return float(log_normal_tail(squared_deviate(log_p) / ratio)) if ratio > 1 else log_p
