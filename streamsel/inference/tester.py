"""The tests of candidates against one state of the working fit."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from streamsel.inference.basis import Standardised, standardise
from streamsel.inference.channel import Channel
from streamsel.inference.covariance import design_effects
from streamsel.inference.dependence.description import Dependence
from streamsel.inference.family import Floats
from streamsel.inference.honest import CENTRE, ClusterTest, Test
from streamsel.inference.screen import ColumnScreen, Screen, probe_noise, probes_for
from streamsel.inference.tails import log_normal_tail, squared_deviate
from streamsel.kernels.block import Probes

# Candidates are copied this many entries at a time, but no fewer than eight columns.
_CHUNK_ENTRIES = 1 << 19


class Tester:
    """`row_test` gives the family's test for a channel, as if the rows were independent.

    Candidates are n × m arrays of finite numbers.
    """

    def __init__(
        self,
        channels: list[Channel],
        row_test: Callable[[Channel, int], Test],
        dependence: Dependence,
        *,
        rounding: float,
        free_dispersion: bool,
        saturated: bool,
    ) -> None:
        self.channels = channels
        self.n, self.saturated = len(channels[0].residual), saturated
        self._row_test, self._dependence = row_test, dependence
        self._rounding, self._free_dispersion = rounding, free_dispersion
        self._tests: dict[int, Test] = {}

    def classical(self, candidates: Floats) -> Floats:
        """Each candidate's classical squared score statistic, the largest over the channels."""
        if self.saturated or candidates.shape[1] == 0:
            return np.zeros(candidates.shape[1])
        return np.asarray(self._statistics(candidates).max(axis=0))

    def log_p(
        self, candidates: Floats, *, given: Floats | None = None, level: float = 1.0
    ) -> Floats:
        """Each candidate's honest log p-value, which is never below that of `classical`.

        With `given`, the test is whether a candidate adds to the model and that column together.
        A p-value above `level` may be understated, though never so far as to reach it.
        """
        log_p, enough = np.zeros(candidates.shape[1]), min(CENTRE, math.log(level + 1e-300))
        if self.saturated:
            return log_p
        channels, tests = self.channels, self._tests
        if given is not None:
            column = self._standardise(np.asarray(given)[:, None])
            free = self._free_dispersion
            channels, tests = [c.given(column, estimate_dispersion=free) for c in channels], {}
        for part, columns in self._chunks(candidates):
            if len(channels) == 1:
                log_p[part] = self._channel_log_p(channels, tests, 0, columns, enough)
            else:
                log_p[part] = self._strongest_class(channels, tests, columns, enough)
        if given is not None:
            log_p = np.maximum(log_p, log_normal_tail(self.classical(candidates)))
        return np.minimum(log_p + math.log(len(channels)), 0.0)

    def column_screens(self, rng: np.random.Generator, *, exact: bool) -> list[Screen]:
        """What scores source columns. A column's score is the largest of theirs."""
        return [ColumnScreen.of(channel, rng, exact=exact) for channel in self.channels]

    def probes(self, rng: np.random.Generator) -> list[Probes]:
        """What scores generated candidates. A candidate's score is the largest of theirs."""
        noise, events = probe_noise(self.n, rng), not self._free_dispersion
        return [probes_for(channel, noise, events=events) for channel in self.channels]

    def dropping_log_p(
        self, wald: Floats, contrasts: Floats, coordinates: Callable[[], Floats], *, weighted: bool
    ) -> Floats:
        """Each term's log p-value for pruning, from its classical `wald` one.

        That overstates the evidence of clustered or weighted rows, so for those its statistic is
        divided by the design effect, where that exceeds 1 for every class.
        """
        members = self._dependence.members
        if members is None and not weighted:
            return wald
        effects = np.min([design_effects(c, contrasts, members) for c in self.channels], 0)
        statistics = np.array([squared_deviate(value) for value in wald.tolist()])
        return log_normal_tail(statistics / np.maximum(effects, 1.0))

    def _strongest_class(
        self, channels: list[Channel], tests: dict[int, Test], columns: Standardised, enough: float
    ) -> Floats:
        """The least log p-value over classes. Most are ruled out by their classical bound."""
        bounds = log_normal_tail(self._statistics(columns.values.T))
        best = np.full(bounds.shape[1], -math.log(len(channels)))
        for index in np.argsort(bounds.min(axis=1)).tolist():
            if (open_ := bounds[index] < best).any():
                some = Standardised._make(part[open_] for part in columns)
                found = self._channel_log_p(channels, tests, index, some, enough)
                best[open_] = np.minimum(best[open_], np.maximum(found, bounds[index, open_]))
        return best

    def _channel_log_p(
        self,
        channels: list[Channel],
        tests: dict[int, Test],
        index: int,
        columns: Standardised,
        enough: float,
    ) -> Floats:
        channel = channels[index]
        swept, left = channel.swept(columns)
        log_p = log_normal_tail(channel.ratio(swept @ channel.residual, left))
        if index not in tests:
            tests[index] = self._test(channel, index)
        for j in np.flatnonzero(left):
            log_p[j] = tests[index].log_p(swept[j], float(log_p[j]), enough)
        return log_p

    def _test(self, channel: Channel, index: int) -> Test:
        test = self._row_test(channel, index)
        members = self._dependence.members
        return test if members is None else ClusterTest(test, channel, members)

    def _statistics(self, candidates: Floats) -> Floats:
        statistics = np.array([channel.quick_statistic(candidates) for channel in self.channels])
        if len(doubtful := np.flatnonzero(np.isnan(statistics).any(axis=0))):
            for part, columns in self._chunks(candidates[:, doubtful]):
                statistics[:, doubtful[part]] = [c.statistic(columns) for c in self.channels]
        return statistics

    def _chunks(self, candidates: Floats) -> Iterator[tuple[slice, Standardised]]:
        width = max(_CHUNK_ENTRIES // self.n, 8)
        for start in range(0, candidates.shape[1], width):
            part = slice(start, start + width)
            yield part, self._standardise(candidates[:, part])

    def _standardise(self, columns: Floats) -> Standardised:
        standard = standardise(columns)
        return standard._replace(rounding=np.maximum(standard.rounding, self._rounding))
