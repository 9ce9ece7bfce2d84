"""The tests of candidates against one state of the working fit."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import Standardised, standardise
from streamsel.inference.channel import Channel
from streamsel.inference.covariance import design_effects
from streamsel.inference.dependence.clusters import ClusterTest
from streamsel.inference.dependence.description import Dependence
from streamsel.inference.dependence.serial import SerialView, serial_view
from streamsel.inference.honest import CENTRE, Test
from streamsel.inference.screen import Screen, probe_noise
from streamsel.inference.tails import LOG_2, log_normal_tail, squared_deviate
from streamsel.inference.view import PlainView, View
from streamsel.kernels.block import Indices, Probes, Singles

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

    def classical(self, candidates: Floats) -> Floats:
        """Each candidate's classical squared score statistic, the largest over the channels."""
        if self.saturated or candidates.shape[1] == 0:
            return np.zeros(candidates.shape[1])
        return np.asarray(self._statistics(candidates).max(axis=0))

    def rough(self, sketches: Singles) -> Floats:
        """About what `classical` gives, for m × n values on a scale near 1, and sooner."""
        if self.saturated or self._dependence.timeline is not None:
            return self.classical(sketches.T.astype(float))
        return np.asarray(np.max([c.rough_statistic(sketches) for c in self.channels], axis=0))

    def log_p(
        self,
        candidates: Floats,
        *,
        given: Floats | None = None,
        level: float = 1.0,
        upper: bool = False,
    ) -> Floats:
        """Each candidate's honest log p-value, which is never below that of `classical`.

        With `given`, the test is whether a candidate adds to the model and that column together.
        A p-value above `level` may be understated, though never so far as to reach it. With
        `upper`, the test is one-sided, for a positive coefficient, and may give half as much.
        """
        log_p = np.zeros(candidates.shape[1])
        enough = min(CENTRE, math.log((1 + upper) * level + 1e-300))
        if self.saturated:
            return log_p
        views = self._views
        if given is not None:
            column = self._standardise(np.asarray(given)[:, None])
            views = [v.given(column, estimate_dispersion=self._free_dispersion) for v in views]
        for part, columns in self._chunks(candidates):
            if len(views) == 1:
                log_p[part] = views[0].log_p(columns, enough, upper=upper)
            else:
                log_p[part] = self._strongest_class(views, columns, enough, upper=upper)
        if given is not None:
            log_p = np.maximum(log_p, log_normal_tail(self.classical(candidates)) - LOG_2 * upper)
        return np.minimum(log_p + math.log(len(views)), 0.0)

    def column_screens(self, rng: np.random.Generator, *, exact: bool) -> list[Screen]:
        """What scores source columns. A column's score is the largest of theirs."""
        return [view.screen(rng, exact=exact) for view in self._views]

    def probes(self, rng: np.random.Generator, ranks: Indices | None = None) -> list[Probes]:
        """What scores generated candidates. A candidate's score is the largest of theirs.

        `ranks` give each row its noise, so that the order of the rows need not matter.
        """
        noise, events = probe_noise(self.n, rng), not self._free_dispersion
        if ranks is not None:
            noise = noise.take(ranks, axis=0)
        return [probes for view in self._views for probes in view.probes(noise, events=events)]

    def dropping_log_p(
        self, wald: Floats, contrasts: Floats, coordinates: Callable[[], Floats], *, weighted: bool
    ) -> Floats:
        """Each term's log p-value for pruning, from its classical `wald` one.

        That overstates the evidence of dependent or weighted rows, so for those its statistic is
        divided by the design effect, where that exceeds 1 for every class. A term also stays if
        the innovations of a series speak for it.
        """
        dependence = self._dependence
        if dependence.independent and not weighted:
            return wald
        effects = np.min([design_effects(c, contrasts, dependence) for c in self.channels], 0)
        statistics = np.array([squared_deviate(value) for value in wald.tolist()])
        statistics /= np.maximum(effects, 1.0)
        for index, view in enumerate(self._views):
            if isinstance(view, SerialView):
                filtered = view.innovations.wald(contrasts, coordinates()[index])
                np.maximum(statistics, filtered, out=statistics)
        return log_normal_tail(statistics)

    @cached_property
    def _views(self) -> list[View]:
        return [
            _view(channel, index, self._row_test, self._dependence)
            for index, channel in enumerate(self.channels)
        ]

    def _strongest_class(
        self, views: list[View], columns: Standardised, enough: float, *, upper: bool
    ) -> Floats:
        """The least log p-value over classes. Most are ruled out by their classical bound."""
        bounds = log_normal_tail(self._statistics(columns.values.T)) - LOG_2 * upper
        best = np.full(bounds.shape[1], -math.log(len(views)))
        for index in np.argsort(bounds.min(axis=1)).tolist():
            if (open_ := bounds[index] < best).any():
                some = Standardised._make(part[open_] for part in columns)
                found = views[index].log_p(some, enough, upper=upper)
                best[open_] = np.minimum(best[open_], np.maximum(found, bounds[index, open_]))
        return best

    def _statistics(self, candidates: Floats) -> Floats:
        statistics = np.array([view.quick_statistic(candidates) for view in self._views])
        if len(doubtful := np.flatnonzero(np.isnan(statistics).any(axis=0))):
            for part, columns in self._chunks(candidates[:, doubtful]):
                statistics[:, doubtful[part]] = [view.statistic(columns) for view in self._views]
        return statistics

    def _chunks(self, candidates: Floats) -> Iterator[tuple[slice, Standardised]]:
        width = max(_CHUNK_ENTRIES // self.n, 8)
        for start in range(0, candidates.shape[1], width):
            part = slice(start, start + width)
            yield part, self._standardise(candidates[:, part])

    def _standardise(self, columns: Floats) -> Standardised:
        standard = standardise(columns)
        return standard._replace(rounding=np.maximum(standard.rounding, self._rounding))


def _view(
    channel: Channel, index: int, row_test: Callable[[Channel, int], Test], dependence: Dependence
) -> View:
    partitions = dependence.partitions
    if dependence.timeline is not None:
        return serial_view(channel, lambda c: row_test(c, index), dependence.timeline)
    if partitions:
        return PlainView(channel, lambda c: ClusterTest(row_test(c, index), c, partitions[0]))
    return PlainView(channel, lambda c: row_test(c, index))
