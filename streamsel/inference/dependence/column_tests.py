"""Screens and tests of whole columns against a fit, allowing for how its rows depend on each other.

Each begins with the family's test of single rows, and weakens it as the dependence requires.
"""

import math
from collections.abc import Iterator
from functools import cache, cached_property, partial

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import Standardised, rounding_of, standardise
from streamsel.inference.dependence.clusters import ClusterTest
from streamsel.inference.dependence.serial import SerialView, serial_view
from streamsel.inference.dependence.view import Test, View, rows_log_p
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.fit import Fit
from streamsel.inference.honest import CENTRE
from streamsel.inference.row_tests import row_test
from streamsel.inference.screen import Noise, Screen
from streamsel.inference.tails import LOG_2, log_normal_tail
from streamsel.kernels.block import Probes

# Candidates are copied this many entries at a time, but no fewer than eight columns.
_CHUNK_ENTRIES = 1 << 19


class ColumnTests:
    """Works on the fit's rows in memory. Candidates are n × m arrays of finite numbers."""

    def __init__(self, fit: Fit, dependence: Dependence | None = None) -> None:
        self.fit, self._dependence = fit, dependence or fit.response.sample.dependence

    def of_candidate(self, columns: tuple[str, ...]) -> "ColumnTests":
        """The tests for a candidate that reads these columns."""
        dependence = self._dependence.for_candidate(columns)
        return self if dependence is self._dependence else ColumnTests(self.fit, dependence)

    @cached_property
    def views(self) -> list[View]:
        """One for each channel."""
        dependence, views = self._dependence, list[View]()
        for index, channel in enumerate(self.fit.channels):
            test = _rows_test(self.fit, index)
            if dependence.timeline is not None:
                views.append(serial_view(channel, test, dependence.timeline))
                continue
            if dependence.partitions:
                own = bool(dependence.found.get("cluster"))
                test = ClusterTest(test, channel, dependence.partitions[0], own)
            views.append(View(channel, test))
        return views

    @property
    def filtered(self) -> bool:
        """Whether residuals so depend on earlier ones that candidates are scored on innovations."""
        serial = self._dependence.times is not None
        return serial and any(isinstance(view, SerialView) for view in self.views)

    def classical(self, candidates: Floats) -> Floats:
        """Each candidate's classical squared score statistic, the largest over the channels."""
        found = np.zeros(candidates.shape[1])
        for part, columns in self._chunks(candidates):
            found[part] = np.max([view.statistic(columns) for view in self.views], axis=0)
        return found

    def log_p(self, candidates: Floats, *, level: float = 1.0, upper: bool = False) -> Floats:
        """Each candidate's honest log p-value, which is never below that of `classical`.

        A p-value above `level` may be understated, though never so far as to reach it. With
        `upper`, the test is one-sided, for a positive coefficient, and may give half as much.
        """
        log_p = np.zeros(candidates.shape[1])
        enough = min(CENTRE, math.log((1 + upper) * level + 1e-300))
        for part, columns in self._chunks(candidates):
            if len(self.views) == 1:
                log_p[part] = self.views[0].log_p(columns, enough, upper=upper)
            else:
                log_p[part] = self._strongest_class(columns, enough, upper=upper)
        return np.minimum(log_p + math.log(len(self.fit.coefficients)), 0.0)

    def column_screens(self, rng: np.random.Generator, *, exact: bool) -> list[Screen]:
        """What scores source columns. A column's score is the largest of theirs."""
        return [view.screen(rng, exact=exact) for view in self.views]

    def probes(self, noise: Noise) -> list[Probes]:
        """What scores generated candidates. A candidate's score is the largest of theirs."""
        events = not self.fit.response.likelihood.free_dispersion
        return [probes for view in self.views for probes in view.probes(noise, events=events)]

    def innovation_statistics(self) -> Floats:
        """Each term's largest squared t statistic on the innovations, or 0 if there are none."""
        found = np.zeros(self.fit.size)
        for view, coefficients in zip(self.views, self.fit.coefficients, strict=True):
            if isinstance(view, SerialView):
                squares = np.square(coefficients + view.innovations.step)
                found = np.maximum(found, (squares / (view.innovations.variances + 1e-300))[1:])
        return found

    def _strongest_class(self, columns: Standardised, enough: float, *, upper: bool) -> Floats:
        """The least log p-value over classes. Most are ruled out by their classical bound."""
        views = self.views
        bounds = log_normal_tail(np.array([view.statistic(columns) for view in views]))
        bounds -= LOG_2 * upper
        best = np.full(bounds.shape[1], -math.log(len(views)))
        for index in np.argsort(bounds.min(axis=1)).tolist():
            if (open_ := bounds[index] < best).any():
                some = Standardised._make(part[open_] for part in columns)
                found = views[index].log_p(some, enough, upper=upper)
                best[open_] = np.minimum(best[open_], np.maximum(found, bounds[index, open_]))
        return best

    def _chunks(self, candidates: Floats) -> Iterator[tuple[slice, Standardised]]:
        """None at all if the fit leaves nothing to test with."""
        width = max(_CHUNK_ENTRIES // len(candidates), 8)
        least = min(float(rounding_of(*self.fit.design.standards()).max()), 1e-8)
        for start in range(0, 0 if self.fit.saturated else candidates.shape[1], width):
            standard = standardise(candidates[:, start : start + width])
            rounding = np.maximum(standard.rounding, least)
            yield slice(start, start + width), standard._replace(rounding=rounding)


def _rows_test(fit: Fit, index: int) -> Test:
    """The family's test in one channel. It is made when first needed, as screens need none."""

    @cache
    def made() -> Test:
        channel, (test, rows) = fit.channels[index], row_test(fit, index)
        leverage = channel.leverage if test.needs_leverage else None
        rows = rows._replace(residual=channel.residual, leverage=leverage)
        return partial(rows_log_p, test, rows, channel.rank)

    return lambda *arguments: made()(*arguments)
