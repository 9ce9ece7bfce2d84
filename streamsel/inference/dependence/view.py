"""One channel of a fit, with all that scores and tests columns against it on the rows in memory."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import Standardised
from streamsel.inference.channel import Channel
from streamsel.inference.honest import ContinuousTest, RowTest, Scored, one_sided
from streamsel.inference.screen import ColumnScreen, Noise, Screen, probes_for
from streamsel.inference.tails import log_normal_tail
from streamsel.kernels.block import Probes


class Test(Protocol):
    def log_p(self, swept: Floats, log_p: float, enough: float) -> float:
        """A log p-value no smaller than `log_p`. Above `enough`, the costlier views are skipped."""


@dataclass(frozen=True, eq=False)
class ChannelTest:
    """The test of independent rows, where they are all at hand. The model has `rank` columns."""

    test: RowTest
    rows: Scored
    rank: int

    def log_p(self, swept: Floats, log_p: float, enough: float) -> float:
        rows, test = self.rows, self.test
        if log_p > enough and not isinstance(test, ContinuousTest):
            return log_p
        swept = swept / math.sqrt((swept * rows.weight) @ swept)
        score = float(swept @ rows.residual) / math.sqrt(rows.dispersion)
        return max(log_p, test.log_p(test.sums(rows, swept), score, self.rank, enough))


def continuous_test(channel: Channel) -> ChannelTest:
    """For a channel without weights."""
    ones = np.ones(len(channel.residual))
    rows = Scored(channel.residual, ones, channel.dispersion, channel.leverage)
    return ChannelTest(ContinuousTest(len(ones)), rows, channel.rank)


class View(Protocol):
    def statistic(self, columns: Standardised) -> Floats:
        """Each candidate's classical squared statistic. No honest test gives more evidence."""

    def log_p(self, columns: Standardised, enough: float, *, upper: bool) -> Floats:
        """Each candidate's honest log p-value; with `upper`, for a positive coefficient."""

    def screen(self, rng: np.random.Generator, *, exact: bool) -> Screen:
        """What scores source columns."""

    def probes(self, noise: Noise, *, events: bool) -> list[Probes]:
        """What scores generated candidates."""


class PlainView:
    """The channel's own score, under one honest test or none."""

    def __init__(self, channel: Channel, test: Test | None) -> None:
        self.channel, self._test = channel, test

    def statistic(self, columns: Standardised) -> Floats:
        return self.channel.statistic(columns)

    def log_p(self, columns: Standardised, enough: float, *, upper: bool) -> Floats:
        residual = self.channel.residual
        swept, left = self._swept(columns)
        log_p = log_normal_tail(self.channel.ratio(swept @ residual, left))
        for j in np.flatnonzero(left):
            log_p[j] = self._honest(columns.values[j], swept[j], float(log_p[j]), enough)
            if upper:
                parts = swept[j] * residual / math.sqrt(self.channel.dispersion * left[j])
                log_p[j] = one_sided(log_p[j], parts.sum(), parts @ parts, parts**2 @ parts)
        return log_p

    def screen(self, rng: np.random.Generator, *, exact: bool) -> Screen:
        return ColumnScreen.of(self.channel, rng, exact=exact)

    def probes(self, noise: Noise, *, events: bool) -> list[Probes]:
        return [probes_for(self.channel, noise, events=events)]

    def _swept(self, columns: Standardised) -> tuple[Floats, Floats]:
        return self.channel.swept(columns)

    def _honest(self, column: Floats, swept: Floats, log_p: float, enough: float) -> float:
        return log_p if self._test is None else self._test.log_p(swept, log_p, enough)
