"""The background: one shrunken linear score of all the features, for what no term has caught.

Each weight has a normal posterior of its own, which every row updates (assumed density
filtering). It counts in proportion to the posterior chance that it is not 0, so a column of noise
fades as its rows add up, while a word that was seen twice still has a say.
"""

import math
from collections.abc import Hashable
from itertools import repeat
from typing import NamedTuple

import numpy as np

from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices
from streamsel.kernels.jit import kernel
from streamsel.river.rows import Row

#: Before any row, a standardised feature's weight has this variance, unless it is 0, and these
#: are the odds that it is 0.
_PRIOR_VARIANCE, _ODDS_OF_NONE = 1.0, 3.0
#: The intercept is the weight in slot 0, and has this prior variance.
_INTERCEPT_VARIANCE = 10.0
#: With each row a posterior gives up this share of its precision, so that it can follow a drift.
_FORGOTTEN = 1e-4
#: Standard values are cut off here, so that one wild value cannot undo what was learnt.
_WIDEST = 5.0
#: When there are more features than this, the rarer half is let go.
_MOST_FEATURES = 1 << 16
_HOUR, _DAY = 3600, 86_400


class Scored(NamedTuple):
    """One row against the background. The slot of a feature that is not known is -1."""

    slots: Indices
    values: Floats
    standard: Floats
    #: For each output: the chance that each weight is not 0, and the score.
    included: Floats
    score: Floats


class Background:
    """It has one output for a regression, and otherwise one for each class."""

    def __init__(self) -> None:
        self._slots: dict[Hashable, int] = {Row: 0}
        #: For each slot: the rows that had its feature, and its mean and sum of squares in those.
        self._moments = np.zeros((1, 3))
        #: For each slot and output: the mean and the variance of the weight.
        self._weights = np.zeros((1, 0, 2))

    def add_output(self) -> None:
        prior = np.tile([0.0, _PRIOR_VARIANCE], (len(self._weights), 1, 1))
        prior[0, 0, 1] = _INTERCEPT_VARIANCE
        self._weights = np.append(self._weights, prior, axis=1)

    def score(self, row: Row, dispersion: float) -> Scored:
        features = _features(row)
        slots = np.fromiter(map(self._slots.get, features, repeat(-1)), np.intp, len(features))
        values = np.fromiter(features.values(), float, len(features))
        return Scored(
            slots, values, *_score(self._moments, self._weights, slots, values, dispersion)
        )

    def meet(self, row: Row, scored: Scored, dispersion: float) -> Scored:
        """Take note of a row's values. If it has new features, they are scored too."""
        if _met(self._moments, scored.slots, scored.values):
            return scored
        self._make_room(len(scored.slots))
        slots = [self._slots.setdefault(key, len(self._slots)) for key in _features(row)]
        _met(self._moments, np.array(slots, np.intp), scored.values)
        return self.score(row, dispersion)

    def learn(self, scored: Scored, residual: Floats, curvature: Floats, weight: float) -> None:
        """Take one Newton step on the row's log-likelihood, damped by the variance of its score."""
        slots, _, standard, included, _ = scored
        _step(self._weights, slots, standard, included, residual, curvature, weight)

    def _make_room(self, coming: int) -> None:
        if (held := len(self._slots)) > _MOST_FEATURES:
            kept = np.argsort(-self._moments[:held, 0], kind="stable")[: _MOST_FEATURES // 2]
            keys = list(self._slots)
            self._slots = {keys[at]: slot for slot, at in enumerate(kept.tolist())}
            self._moments, self._weights = self._moments[kept], self._weights[kept]
        if (needed := len(self._slots) + coming) > len(self._moments):
            prior = np.tile([0.0, _PRIOR_VARIANCE], (needed, self._weights.shape[1], 1))
            self._moments = np.append(self._moments, np.zeros((needed, 3)), axis=0)
            self._weights = np.append(self._weights, prior, axis=0)


@kernel
def _met(moments: Floats, slots: Indices, values: Floats) -> bool:
    """Add a row to the moments, unless it has an unknown feature."""
    if slots.min() < 0:
        return False
    for at, slot in enumerate(slots):
        if not math.isnan(values[at]):
            value = min(max(values[at], -1e150), 1e150)
            moments[slot, 0] += 1
            step = value - moments[slot, 1]
            moments[slot, 1] += step / moments[slot, 0]
            moments[slot, 2] += step * (value - moments[slot, 1])
    return True


@kernel
def _score(
    moments: Floats, weights: Floats, slots: Indices, values: Floats, dispersion: float
) -> tuple[Floats, Floats, Floats]:
    standard, score = np.zeros(len(slots)), weights[0, :, 0].copy()
    included = np.zeros((len(slots), len(score)))
    standard[0], included[0] = 1.0, 1.0
    for at, slot in enumerate(slots):
        if slot <= 0 or math.isnan(values[at]):
            continue
        count, mean, squares = moments[slot, 0], moments[slot, 1], moments[slot, 2]
        # A feature that most rows lack stays uncentred, so that those rows need not visit it.
        centre = mean * count / moments[0, 0]
        spread = math.sqrt(squares / count + (mean - centre) ** 2)
        if spread > 0:
            standard[at] = min(max((values[at] - centre) / spread, -_WIDEST), _WIDEST)
        for output in range(len(score)):
            weight, variance = weights[slot, output, 0], weights[slot, output, 1]
            against = _ODDS_OF_NONE * math.exp(-weight * weight / (2 * variance * dispersion))
            included[at, output] = 1 / (1 + against * math.sqrt(_PRIOR_VARIANCE / variance))
            score[output] += standard[at] * weight * included[at, output]
    return standard, included, score


@kernel
def _step(
    weights: Floats,
    slots: Indices,
    standard: Floats,
    included: Floats,
    residuals: Floats,
    curvatures: Floats,
    weight: float,
) -> None:
    for c in range(len(residuals)):
        residual, curvature, score_variance = weight * residuals[c], weight * curvatures[c], 0.0
        for at, slot in enumerate(slots):
            score_variance += weights[slot, c, 1] * standard[at] ** 2 * included[at, c]
        for at, slot in enumerate(slots):
            x, variance, left_out = standard[at], weights[slot, c, 1], 1 - included[at, c]
            damping = 1 / (1 + curvature * (score_variance + variance * x * x * left_out))
            # Each weight is estimated as if it were in the score in full.
            own = residual - curvature * left_out * weights[slot, c, 0] * x
            weights[slot, c, 0] += variance * x * own * damping
            variance *= 1 - variance * x * x * curvature * damping
            weights[slot, c, 1] = variance * (1 + _FORGOTTEN * (1 - variance / _PRIOR_VARIANCE))


def _features(row: Row) -> dict[Hashable, float]:
    """A constant, the numbers, and indicators of each label and of each time's hour and weekday."""
    features = {Row: 1.0, **row.numbers}
    for (key, kind), value in row.others.items():
        if kind == "category":
            features[Row, key, value] = 1.0
        else:
            features[Row, key, "hour", value // _HOUR % 24] = 1.0
            features[Row, key, "weekday", value // _DAY % 7] = 1.0
    return features
