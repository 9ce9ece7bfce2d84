"""One channel of a fit, as it is or through filters, with what scores and tests columns in it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import Standardised, weighted
from streamsel.inference.channel import Channel
from streamsel.inference.dependence.filters import Filter
from streamsel.inference.honest import ContinuousTest, RowTest, Scored, one_sided
from streamsel.inference.screen import ColumnScreen, Noise, Screen, probes_for
from streamsel.inference.tails import log_normal_tail
from streamsel.inference.timeline import Groups
from streamsel.kernels.block import Probes

#: From a column that is swept of the model, its log p-value so far, and the one above which
#: costlier checks are skipped: a log p-value that is no smaller.
Test = Callable[[Floats, float, float], float]

#: A row's variance is taken to be at least this share of the average. Otherwise one surprise,
#: where the model is sure, would swamp every row that is predicted from it.
_LEAST_VARIANCE = 0.05
#: A direction of the model is lost if the filters leave less than this share of it.
_LOST = 1e-12


def rows_log_p(
    test: RowTest, rows: Scored, rank: int, swept: Floats, log_p: float, enough: float
) -> float:
    """The test of independent rows, where they are all at hand. The model has `rank` columns."""
    if log_p > enough and not isinstance(test, ContinuousTest):
        return log_p
    swept = swept / math.sqrt((swept * rows.weight) @ swept)
    score = float(swept @ rows.residual) / math.sqrt(rows.dispersion)
    return max(log_p, test.log_p(test.sums(rows, swept), score, rank, enough))


class View:
    """The channel's own score, under an honest test."""

    def __init__(self, channel: Channel, test: Test) -> None:
        self.channel, self._test, self._swept = channel, test, channel.swept

    def statistic(self, columns: Standardised) -> Floats:
        """Each candidate's classical squared statistic. No honest test gives more evidence."""
        swept, left = self._swept(columns)
        return self.channel.ratio(swept @ self.channel.residual, left)

    def log_p(self, columns: Standardised, enough: float, *, upper: bool) -> Floats:
        """Each candidate's honest log p-value; with `upper`, for a positive coefficient."""
        residual = self.channel.residual
        swept, left = self._swept(columns)
        log_p = log_normal_tail(self.channel.ratio(swept @ residual, left))
        for j in np.flatnonzero(left):
            log_p[j] = self._test(swept[j], float(log_p[j]), enough)
            if log_p[j] <= enough:
                log_p[j] = self._guarded(columns.values[j], swept[j], float(log_p[j]), enough)
            if upper:
                parts = swept[j] * residual / math.sqrt(self.channel.dispersion * left[j])
                log_p[j] = one_sided(log_p[j], parts.sum(), parts @ parts, parts**2 @ parts)
        return log_p

    def screen(self, rng: np.random.Generator, *, exact: bool) -> Screen:
        return ColumnScreen.of(self.channel, rng, exact=exact)

    def probes(self, noise: Noise, *, events: bool) -> list[Probes]:
        return [probes_for(self.channel, noise, events=events)]

    def _guarded(self, column: Floats, swept: Floats, log_p: float, enough: float) -> float:
        """After the checks that depend on how the column itself varies."""
        return log_p


def row_scales(channel: Channel) -> Floats:
    """What each residual is divided by, for all to have about one variance."""
    if channel.weight is None:
        return np.ones(len(channel.residual))
    least = _LEAST_VARIANCE * float(channel.weight.mean())
    return np.asarray(np.sqrt(np.maximum(channel.weight, least)))


def less_shocks(channel: Channel, groups: Groups, columns: Floats) -> Floats:
    """n × m columns less each group's mean, under the weights of the fit."""
    weight = np.ones((len(columns), 1)) if channel.weight is None else channel.weight[:, None]
    return np.asarray(columns - (groups.sums(columns * weight) / groups.sums(weight))[groups.codes])


@dataclass(frozen=True, eq=False)
class Filtered:
    """Generalised least squares: `channel` has the Pearson residuals and the model, filtered."""

    channel: Channel
    filters: Sequence[Filter]
    #: What puts a column on the scale of the Pearson residuals.
    factor: Floats
    #: The map from the new channel's coordinates to those of the old channel's `vectors`.
    back: Floats
    #: How far the filters move the coefficients.
    step: Floats

    @classmethod
    def of(
        cls,
        channel: Channel,
        filters: Sequence[Filter],
        nuisance: Floats | None = None,
        shocks: Groups | None = None,
    ) -> "Filtered":
        """A `nuisance` column is swept out with the model, and so are the means of `shocks`."""
        scales = row_scales(channel)
        residual, factor = channel.residual / scales, weighted(1 / scales, channel.weight)
        others = [] if nuisance is None else [nuisance]
        columns = np.column_stack([channel.vectors.T, *others, residual / factor])
        lengths = np.sqrt(np.maximum(np.square(factor) @ np.square(columns[:, :-1]), 1e-300))
        columns = columns if shocks is None else less_shocks(channel, shocks, columns)
        columns *= factor[:, None]
        for one in filters:
            columns = one(columns)
        model, residual = columns[:, :-1], columns[:, -1]
        sizes, axes = np.linalg.eigh(model.T @ model / np.outer(lengths, lengths))
        kept = sizes > _LOST
        back = axes[:, kept] / np.sqrt(sizes[kept]) / lengths[:, None]
        vectors = back.T @ model.T
        step = vectors @ residual
        residual = residual - step @ vectors
        dispersion = max(float(residual @ residual) / max(len(residual) - len(vectors), 1), 1e-300)
        filtered = Channel(residual, None, dispersion, vectors, np.eye(len(vectors)))
        return cls(filtered, filters, factor, back := back[: channel.rank], back @ step)

    @property
    def variances(self) -> Floats:
        """The classical ones of the coefficients."""
        return np.asarray(self.channel.dispersion * np.vecdot(self.back, self.back))

    @cached_property
    def test(self) -> Test:
        """That for numbers, on the filtered rows, whatever the family."""
        channel, ones = self.channel, np.ones(len(self.factor))
        rows = Scored(channel.residual, ones, channel.dispersion, channel.leverage)
        return partial(rows_log_p, ContinuousTest(len(ones)), rows, channel.rank)

    def swept(self, columns: Standardised) -> tuple[Floats, Floats]:
        """As `Channel.swept`, for columns that are yet to be filtered."""
        values = np.ascontiguousarray(self.apply(columns.values.T).T)
        return self.channel.swept(columns._replace(values=values))

    def through(
        self, test: Test, column: Floats, score: float, log_p: float, enough: float
    ) -> float:
        """The test of one filtered column, which must point the way that its plain `score` does."""
        none = np.zeros(1)
        (swept,), (left,) = self.swept(Standardised(column[None], none, none, none + _LOST))
        agrees = left and score * (swept @ self.channel.residual) > 0
        return test(swept, log_p, enough) if agrees else 0.0

    def apply(self, columns: Floats) -> Floats:
        """The filtered columns of an n × m array."""
        columns = np.multiply(columns, self.factor[:, None], order="C")
        for one in self.filters:
            columns = one(columns)
        return columns

    def transposed(self, columns: Floats) -> Floats:
        """For n × m filtered residuals e, the vectors g for which z·g = apply(z)·e."""
        for one in reversed(self.filters):
            columns = one.transposed(columns)
        return np.asarray(columns * self.factor[:, None])
