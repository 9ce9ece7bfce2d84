"""Coefficients of a series. A level that wanders may be no discovery, and must not bias them."""

import math
from dataclasses import replace

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import standardise, weighted
from streamsel.inference.channel import Channel
from streamsel.inference.dependence.serial import Levels, serial_filters
from streamsel.inference.dependence.view import Filtered, row_scales
from streamsel.inference.fit import Fit, fit_at
from streamsel.inference.target import Mask
from streamsel.inference.timeline import FEW_GROUPS, Timeline

#: Filtered rows decide a coefficient if the plain fit's variance is this many times theirs, or if
#: the level wanders: the means of stretches hold this share of the residuals' variance.
_GAIN, _WANDERS = 4.0, 0.5
#: They do not, if the levels then call for more or less of the term at this p-value. A slow cause
#: that is measured with noise predicts more than its innovations show.
_CONTRADICTED = math.log(0.01)
_NEWTON_STEPS = 8


def filtered_fit(fit: Fit) -> Filtered | None:
    """Generalised least squares, one step on from the fit, if its residuals need a filter."""
    timeline = fit.response.sample.dependence.timeline
    family = fit.response.family
    if timeline is None or not fit.size or fit.saturated or family.per_class or family.censored:
        return None
    # The levels of many units are independent, and bias nothing. What tells them apart predicts.
    many = len(timeline.clusters or ()) >= FEW_GROUPS
    filters = serial_filters(fit.channels[0], [timeline.clock] if many else timeline.series)
    return Filtered.of(fit.channels[0], filters) if filters else None


def for_series(fit: Fit, variances: Floats, filtered: Filtered) -> tuple[Fit, Mask]:
    """The fit with some coefficients from the filtered rows, and which. The rest fit around them.

    `variances` are the plain fit's, by a sandwich. The constant comes first.
    """
    (channel,), timeline = fit.channels, fit.response.sample.dependence.timeline
    assert timeline is not None
    slow = timeline.stretches.share(channel.residual / row_scales(channel))
    taken, step = (_GAIN * filtered.variances < variances) | (slow > _WANDERS), filtered.step
    taken &= np.r_[False, np.abs(filtered.back[1:]).any(axis=1)]
    for term in np.flatnonzero(taken).tolist():
        taken[term] = _on_levels(channel, timeline, filtered, term, step[term]) > _CONTRADICTED
    if not taken.any():
        return fit, taken
    moved, free = fit_at(fit.design, fit.coefficients + step * taken), np.flatnonzero(~taken)
    for _ in range(1 if fit.response.family.quadratic else _NEWTON_STEPS):
        curvature, step = moved.curvature[0][np.ix_(free, free)], np.zeros(len(taken))
        step[free] = np.linalg.lstsq(curvature, moved.gradient.scores[0, free], 1e-12)[0]
        moved = fit_at(fit.design, moved.coefficients + step)
        if not math.isfinite(moved.gradient.loss):
            return fit, taken & False
    return moved, taken


def _on_levels(
    channel: Channel, timeline: Timeline, filtered: Filtered, term: int, step: float
) -> float:
    """The log p-value of a term against the residuals that its filtered coefficient leaves."""
    others = np.delete(np.asarray(channel.vectors, float), term, axis=0)
    root = np.linalg.inv(np.linalg.cholesky(weighted(others, channel.weight) @ others.T))
    without = replace(channel, vectors=others, whitener=root)
    column = standardise(channel.vectors[term][:, None])
    moved = weighted(without.swept(column)[0][0], channel.weight) * (step * column.scale[0])
    without = replace(without, residual=channel.residual - moved)
    view = Levels(without, lambda _, log_p, __: log_p, timeline, filtered.filters)
    return float(view.log_p(column, _CONTRADICTED, upper=False)[0])
