"""One channel of a fit, with all that scores and tests candidates against it."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import expit

from streamsel.data.frame import Floats
from streamsel.inference.basis import Standardised
from streamsel.inference.channel import Channel
from streamsel.inference.honest import Test
from streamsel.inference.screen import ColumnScreen, Noise, Screen, probes_for
from streamsel.inference.tails import log_normal_tail
from streamsel.kernels.block import Probes


class View(Protocol):
    def quick_statistic(self, columns: Floats) -> Floats:
        """`statistic` of raw n × m columns, with NaN wherever that needs more care."""

    def statistic(self, columns: Standardised) -> Floats:
        """Each candidate's classical squared statistic. No honest test gives more evidence."""

    def log_p(self, columns: Standardised, enough: float, *, upper: bool) -> Floats:
        """Each candidate's honest log p-value; with `upper`, for a positive coefficient."""

    def given(self, column: Standardised, *, estimate_dispersion: bool) -> "View":
        """The view with one more column in the model."""

    def screen(self, rng: np.random.Generator, *, exact: bool) -> Screen:
        """What scores source columns."""

    def probes(self, noise: Noise, *, events: bool) -> list[Probes]:
        """What scores generated candidates."""


class PlainView:
    """The channel's own score, under the test that `make_test` gives for the channel."""

    def __init__(self, channel: Channel, make_test: Callable[[Channel], Test]) -> None:
        self.channel, self._make_test = channel, make_test

    @cached_property
    def _test(self) -> Test:
        return self._make_test(self.channel)

    def quick_statistic(self, columns: Floats) -> Floats:
        return self.channel.quick_statistic(columns)

    def statistic(self, columns: Standardised) -> Floats:
        return self.channel.statistic(columns)

    def log_p(self, columns: Standardised, enough: float, *, upper: bool) -> Floats:
        residual = self.channel.residual
        swept, left = self._swept(columns)
        log_p = log_normal_tail(self.channel.ratio(swept @ residual, left))
        for j in np.flatnonzero(left):
            log_p[j] = self._honest(columns.values[j], swept[j], float(log_p[j]), enough)
            if upper:
                log_p[j] = _one_sided(swept[j] * residual, float(log_p[j]))
        return log_p

    def given(self, column: Standardised, *, estimate_dispersion: bool) -> "PlainView":
        channel = self.channel.given(column, estimate_dispersion=estimate_dispersion)
        return PlainView(channel, self._make_test)

    def screen(self, rng: np.random.Generator, *, exact: bool) -> Screen:
        return ColumnScreen.of(self.channel, rng, exact=exact)

    def probes(self, noise: Noise, *, events: bool) -> list[Probes]:
        return [probes_for(self.channel, noise, events=events)]

    def _swept(self, columns: Standardised) -> tuple[Floats, Floats]:
        return self.channel.swept(columns)

    def _honest(self, column: Floats, swept: Floats, log_p: float, enough: float) -> float:
        return self._test.log_p(swept, log_p, enough)


def _one_sided(scores: Floats, log_p: float) -> float:
    """The upper tail's part of a two-sided p-value, from each row's part of the score.

    It is half for a symmetric score. With a skewness γ, the odds at a deviate t are exp(γt³/3).
    """
    if not scores.sum() > 0:
        return 0.0
    scores = scores / np.abs(scores).max()
    scores /= np.linalg.norm(scores)
    odds = max(float(np.square(scores) @ scores), 0.0) * (-2 * log_p) ** 1.5 / 3
    return log_p + float(np.log(expit(odds)))
