"""A channel seen through filters: generalised least squares on its Pearson residuals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import Standardised, weighted
from streamsel.inference.channel import Channel
from streamsel.inference.dependence.filters import Filter
from streamsel.inference.timeline import Groups

#: A row's variance is taken to be at least this share of the average. Otherwise one surprise,
#: where the model is sure, would swamp every row that is predicted from it.
_LEAST_VARIANCE = 0.05
#: A direction of the model is lost if the filters leave less than this share of it.
_LOST = 1e-12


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
    """`channel` has the filtered residuals and model. Candidates reach it by `enter`."""

    channel: Channel
    filters: Sequence[Filter]
    #: What puts a column on the scale of the Pearson residuals.
    factor: Floats
    #: The map from the new channel's coordinates to those of the old channel's `vectors`.
    back: Floats
    #: How far the filters move the fit, in the new coordinates.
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
        before = np.square(factor) @ np.square(columns[:, :-1])
        columns = columns if shocks is None else less_shocks(channel, shocks, columns)
        columns *= factor[:, None]
        for one in filters:
            columns = one(columns)
        model, residual = columns[:, :-1], columns[:, -1]
        gram = model.T @ model
        lengths = np.sqrt(np.maximum(before, 1e-300))
        sizes, axes = np.linalg.eigh(gram / np.outer(lengths, lengths))
        kept = sizes > _LOST
        back = axes[:, kept] / np.sqrt(sizes[kept]) / lengths[:, None]
        vectors = back.T @ model.T
        step = vectors @ residual
        residual = residual - step @ vectors
        dispersion = max(float(residual @ residual) / max(len(residual) - len(vectors), 1), 1e-300)
        filtered = Channel(residual, None, dispersion, vectors)
        return cls(filtered, filters, factor, back[: len(channel.vectors)], step)

    def enter(self, columns: Standardised) -> Standardised:
        return columns._replace(values=np.ascontiguousarray(self.apply(columns.values.T).T))

    def swept(self, column: Floats) -> Floats | None:
        """One column, filtered and swept of the model; None if nothing is left of it."""
        none = np.zeros(1)
        entered = self.enter(Standardised(column[None], none, none, none + _LOST))
        (swept,), (left,) = self.channel.swept(entered)
        return np.asarray(swept) if left else None

    def apply(self, columns: Floats) -> Floats:
        """The filtered columns of an n × m array."""
        columns = np.multiply(columns, self.factor[:, None], order="C")
        for one in self.filters:
            columns = one(columns)
        return columns

    def leave(self, columns: Floats) -> Floats:
        """For n × m filtered residuals e, the vectors g for which z·g = apply(z)·e."""
        for one in reversed(self.filters):
            columns = one.transposed(columns)
        return np.asarray(columns * self.factor[:, None])

    def wald(self, contrasts: Floats, coordinates: Floats) -> Floats:
        """Each term's squared t statistic, one filtered step on from the fit's `coordinates`."""
        influence, step = contrasts @ self.back, self.back @ self.step
        variances = self.channel.dispersion * np.vecdot(influence, influence)
        return np.asarray(np.square(contrasts @ (coordinates + step)) / (variances + 1e-300))
