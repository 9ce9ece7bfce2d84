"""The background: one shrunken linear score of all the features, for what no term has caught.

Each weight has a normal posterior of its own, which every row updates (assumed density
filtering). It counts in proportion to the posterior chance that it is not 0, so a column of noise
fades as its rows add up, while a word that was seen twice still has a say.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices
from streamsel.river.rows import Row
from streamsel.river.tracking import Link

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
        self._levels, self._level_variances = np.zeros(0), np.zeros(0)

    def add_channel(self) -> None:
        self._levels = np.append(self._levels, 0.0)
        self._level_variances = np.append(self._level_variances, _LEVEL_VARIANCE)
        wider = ((0, 0), (0, 1))
        self._means = np.pad(self._means, wider)
        self._variances = np.pad(self._variances, wider, constant_values=_PRIOR_VARIANCE)

    def score(self, row: Row, dispersion: float) -> Scored:
        known = {self._slots[key]: v for key, v in _features(row).items() if key in self._slots}
        slots = np.fromiter(known, np.intp, len(known))
        return self._scored(slots, np.fromiter(known.values(), float, len(known)), dispersion)

    def meet(self, row: Row, dispersion: float) -> Scored:
        """`score`, after taking note of the row's values. Its target plays no part."""
        features = _features(row)
        self._make_room(len(features))
        numbered = (self._slots.setdefault(key, len(self._slots)) for key in features)
        slots = np.fromiter(numbered, np.intp, len(features))
        values = np.clip(np.fromiter(features.values(), float, len(features)), -1e150, 1e150)
        count, mean, squares = self._moments[slots].T
        step = (values - mean) / (count + 1)
        squares = squares + step * step * count * (count + 1)
        self._moments[slots] = np.stack([count + 1, mean + step, squares], axis=1)
        self._rows += 1
        return self._scored(slots, values, dispersion)

    def learn(self, scored: Scored, observed: Floats, link: Link) -> None:
        """Take one Newton step on the row's log-likelihood, damped by the doubt in its score."""
        expected = link.means(self._levels + scored.score)
        residual, curvature = observed - expected, link.curvatures(expected)
        slots, x = scored.slots, scored.standard[:, None]
        variances = self._variances[slots]
        doubts = variances * x * x
        doubt = self._level_variances + (doubts * scored.included).sum(axis=0)
        gain = self._level_variances / (1 + curvature * doubt)
        self._levels += gain * residual
        self._level_variances *= (1 - gain * curvature) * (1 + _FORGOTTEN)
        damping = 1 / (1 + curvature * (doubt + doubts * (1 - scored.included)))
        # Each weight is estimated as if it were in the score in full.
        own = residual - curvature * (1 - scored.included) * self._means[slots] * x
        self._means[slots] += variances * x * own * damping
        variances *= 1 - doubts * curvature * damping
        self._variances[slots] = variances * (1 + _FORGOTTEN * (1 - variances / _PRIOR_VARIANCE))

    def _scored(self, slots: Indices, values: Floats, dispersion: float) -> Scored:
        count, mean, squares = self._moments[slots].T
        # A feature that most rows lack stays uncentred, so that those rows need not visit it.
        centre = mean * count / max(self._rows, 1)
        spread = np.sqrt(squares / count + np.square(mean - centre))
        standard = np.clip(
            (values - centre) / np.where(spread > 0, spread, np.inf), -_WIDEST, _WIDEST
        )
        means, variances = self._means[slots], self._variances[slots]
        against = np.exp(-means * means / (2 * variances * dispersion))
        included = 1 / (1 + _ODDS_OF_NONE * against * np.sqrt(_PRIOR_VARIANCE / variances))
        return Scored(slots, standard, included, standard @ (means * included))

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
