"""The background: one shrunken linear score of all the features, for what no term has caught.

Each weight has a normal posterior of its own, which every row updates (assumed density
filtering). It counts in proportion to the posterior chance that it is not 0, so a column of noise
fades as its rows add up, while a word that was seen twice still has a say.
"""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices
from streamsel.kernels.jit import kernel
from streamsel.river.rows import Row

#: Before any row, a standardised feature's weight has this variance, unless it is 0, and these
#: are the odds that it is 0.
_PRIOR_VARIANCE, _ODDS_OF_NONE = 1.0, 3.0
#: The prior variance of an intercept.
_LEVEL_VARIANCE = 10.0
#: With each row a posterior gives up this share of its precision, so that it can follow a drift.
_FORGOTTEN = 1e-4
#: Standard values are cut off here, so that one wild value cannot undo what was learnt.
_WIDEST = 5.0
#: When there are more features than this, the rarer half is let go.
_MOST_FEATURES = 1 << 16
_HOUR, _DAY = 3600, 86_400


class Scored(NamedTuple):
    """One row against the background. Each array has a column for each channel."""

    slots: Indices
    values: Floats
    standard: Floats
    #: The chance that each weight is not 0.
    included: Floats
    #: Without the intercepts.
    score: Floats


class Background:
    """A *channel* is one predictor: the only one of a regression, or that of a class."""

    def __init__(self) -> None:
        self._slots: dict[Hashable, int] = {}
        self._rows = 0
        #: For each feature: the rows that had it, and its mean and sum of squares in those.
        self._moments = np.zeros((0, 3))
        self._means, self._variances = np.zeros((0, 0)), np.zeros((0, 0))
        self.levels, self._level_variances = np.zeros(0), np.zeros(0)

    def add_channel(self) -> None:
        self.levels = np.append(self.levels, 0.0)
        self._level_variances = np.append(self._level_variances, _LEVEL_VARIANCE)
        wider = ((0, 0), (0, 1))
        self._means = np.pad(self._means, wider)
        self._variances = np.pad(self._variances, wider, constant_values=_PRIOR_VARIANCE)

    def score(self, row: Row, dispersion: float) -> Scored:
        features, known = _features(row), self._slots
        slots = np.array([known.get(key, -1) for key in features], np.intp)
        values = np.array(list(features.values()), float)
        state = self._moments, self._means, self._variances, self._rows
        return Scored(slots, values, *_score(slots, values, *state, dispersion))

    def meet(self, row: Row, scored: Scored, dispersion: float) -> Scored:
        """Take note of a row's values. If it has new features, they are scored too."""
        self._rows += 1
        if not _met(self._moments, scored.slots, scored.values):
            self._make_room(len(scored.slots))
            slots = [self._slots.setdefault(key, len(self._slots)) for key in _features(row)]
            _met(self._moments, np.array(slots, np.intp), scored.values)
            return self.score(row, dispersion)
        return scored

    def learn(self, scored: Scored, residual: Floats, curvature: Floats, weight: float) -> None:
        """Take one Newton step on the row's log-likelihood, damped by the doubt in its score."""
        state = self.levels, self._level_variances, self._means, self._variances
        _step(*state, scored.slots, scored.standard, scored.included, residual, curvature, weight)

    def _make_room(self, coming: int) -> None:
        held = len(self._slots)
        if held > _MOST_FEATURES:
            kept = np.argsort(-self._moments[:held, 0], kind="stable")[: _MOST_FEATURES // 2]
            keys = list(self._slots)
            self._slots = {keys[at]: slot for slot, at in enumerate(kept.tolist())}
            self._moments, self._means = self._moments[kept], self._means[kept]
            self._variances = self._variances[kept]
        if len(self._slots) + coming > len(self._moments):
            longer = ((0, len(self._slots) + coming), (0, 0))
            self._moments, self._means = np.pad(self._moments, longer), np.pad(self._means, longer)
            self._variances = np.pad(self._variances, longer, constant_values=_PRIOR_VARIANCE)


@kernel
def _met(moments: Floats, slots: Indices, values: Floats) -> bool:
    """Add a row to the moments, unless it has an unknown feature, whose slot is -1."""
    if len(slots) and slots.min() < 0:
        return False
    for at, slot in enumerate(slots):
        value = min(max(values[at], -1e150), 1e150)
        moments[slot, 0] += 1
        step = value - moments[slot, 1]
        moments[slot, 1] += step / moments[slot, 0]
        moments[slot, 2] += step * (value - moments[slot, 1])
    return True


@kernel
def _score(
    slots: Indices,
    values: Floats,
    moments: Floats,
    means: Floats,
    variances: Floats,
    rows: int,
    dispersion: float,
) -> tuple[Floats, Floats, Floats]:
    standard, score = np.zeros(len(slots)), np.zeros(means.shape[1])
    included = np.zeros((len(slots), len(score)))
    for at, slot in enumerate(slots):
        if slot < 0:
            continue
        count, mean, squares = moments[slot, 0], moments[slot, 1], moments[slot, 2]
        # A feature that most rows lack stays uncentred, so that those rows need not visit it.
        centre = mean * count / rows
        spread = math.sqrt(squares / count + (mean - centre) ** 2)
        if spread > 0:
            standard[at] = min(max((values[at] - centre) / spread, -_WIDEST), _WIDEST)
        for channel in range(len(score)):
            weight, variance = means[slot, channel], variances[slot, channel]
            against = _ODDS_OF_NONE * math.exp(-weight * weight / (2 * variance * dispersion))
            included[at, channel] = 1 / (1 + against * math.sqrt(_PRIOR_VARIANCE / variance))
            score[channel] += standard[at] * weight * included[at, channel]
    return standard, included, score


@kernel
def _step(
    levels: Floats,
    level_variances: Floats,
    means: Floats,
    variances: Floats,
    slots: Indices,
    standard: Floats,
    included: Floats,
    residuals: Floats,
    curvatures: Floats,
    weight: float,
) -> None:
    for c in range(len(levels)):
        residual, curvature, doubt = (
            weight * residuals[c],
            weight * curvatures[c],
            level_variances[c],
        )
        for at, slot in enumerate(slots):
            doubt += variances[slot, c] * standard[at] ** 2 * included[at, c]
        gain = level_variances[c] / (1 + curvature * doubt)
        levels[c] += gain * residual
        level_variances[c] *= (1 - gain * curvature) * (1 + _FORGOTTEN)
        for at, slot in enumerate(slots):
            x, variance, left_out = standard[at], variances[slot, c], 1 - included[at, c]
            damping = 1 / (1 + curvature * (doubt + variance * x * x * left_out))
            # Each weight is estimated as if it were in the score in full.
            own = residual - curvature * left_out * means[slot, c] * x
            means[slot, c] += variance * x * own * damping
            variance *= 1 - variance * x * x * curvature * damping
            variances[slot, c] = variance * (1 + _FORGOTTEN * (1 - variance / _PRIOR_VARIANCE))


def _features(row: Row) -> dict[Hashable, float]:
    """The numbers, and an indicator for each label and for each time's hour and weekday."""
    if not row.category and not row.time:
        return row.number
    features = dict(row.number)
    for key, label in row.category.items():
        features[Row, key, label] = 1.0
    for key, seconds in row.time.items():
        features[Row, key, "hour", seconds // _HOUR % 24] = 1.0
        features[Row, key, "weekday", seconds // _DAY % 7] = 1.0
    return features
