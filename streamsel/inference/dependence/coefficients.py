"""Coefficients of a series. A level that wanders may be no discovery, and must not bias them."""

import math
from dataclasses import replace

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import standardise, weighted
from streamsel.inference.channel import Channel
from streamsel.inference.covariance import sandwich_variances, std_errors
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


def allowing_for_time(fit: Fit) -> tuple[Fit, Floats | None]:
    """The fit whose coefficients a model keeps. If its residuals need a filter, their errors too.

    Some coefficients then come from generalised least squares, one step on from the fit.
    Stretches of a wandering level are not independent, so no error is below the filtered one.
    """
    dependence, family = fit.response.sample.dependence, fit.response.family
    timeline = dependence.timeline
    if timeline is None or not fit.size or fit.saturated or family.per_class or family.censored:
        return fit, None
    # The levels of many units are independent, and bias nothing. What tells them apart predicts.
    (channel,), many = fit.channels, len(timeline.clusters or ()) >= FEW_GROUPS
    if not (filters := serial_filters(channel, [timeline.clock] if many else timeline.series)):
        return fit, None
    filtered, scales = Filtered.of(channel, filters), fit.design.standards()[1]
    plain = np.square(np.r_[0.0, std_errors(fit)[:, 0]] * scales)
    slow = timeline.stretches.share(channel.residual / row_scales(channel))
    taken = (_GAIN * filtered.variances < plain) | (slow > _WANDERS)
    taken &= np.r_[False, filtered.back[1:].any(axis=1)]
    for term in np.flatnonzero(taken).tolist():
        taken[term] = _on_levels(channel, timeline, filtered, term) > _CONTRADICTED
    moved = _fitted_around(fit, filtered.step, taken)
    basis, residuals = filtered.channel.basis().T, filtered.channel.residual[None]
    own = sandwich_variances(filtered.back, basis, residuals, dependence)
    variances = np.max([own, filtered.variances, plain * (~taken if moved else 1)], axis=0)
    return moved or fit, (np.sqrt(variances) / scales)[1:, None]


def _fitted_around(fit: Fit, step: Floats, taken: Mask) -> Fit | None:
    """The `taken` coefficients make this step, and the rest are fitted. None if that diverges."""
    if not taken.any():
        return None
    moved, free = fit_at(fit.design, fit.coefficients + step * taken), np.flatnonzero(~taken)
    for _ in range(1 if fit.response.family.quadratic else _NEWTON_STEPS):
        curvature, step = moved.curvature[0][np.ix_(free, free)], np.zeros(len(taken))
        step[free] = np.linalg.lstsq(curvature, moved.gradient.scores[0, free], 1e-12)[0]
        moved = fit_at(fit.design, moved.coefficients + step)
        if not math.isfinite(moved.gradient.loss):
            return None
    return moved


def _on_levels(channel: Channel, timeline: Timeline, filtered: Filtered, term: int) -> float:
    """The log p-value of a term against the residuals that its filtered coefficient leaves."""
    others = np.delete(np.asarray(channel.vectors, float), term, axis=0)
    root = np.linalg.inv(np.linalg.cholesky(weighted(others, channel.weight) @ others.T))
    without = replace(channel, vectors=others, whitener=root)
    column = standardise(channel.vectors[term][:, None])
    moved = without.swept(column)[0][0] * (filtered.step[term] * column.scale[0])
    without = replace(without, residual=channel.residual - weighted(moved, channel.weight))
    view = Levels(without, lambda _, log_p, __: log_p, timeline, filtered.filters)
    return float(view.log_p(column, _CONTRADICTED, upper=False)[0])
