"""How well a model does on labelled rows, in a form that adds up over batches.

The gains say how well it puts rows in order. ROC, KS, Gini and lift all come from them.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.families.binomial import auc
from streamsel.inference.sample import Sample

#: Predictions are ranked in up to this many groups, which give an AUC to about four decimals.
_GROUPS, _TENTHS = 1 << 13, 10
#: From the highest prediction down, at steps through the rows' weight: the share of it so far, and
#: the sums so far of the observed and the predicted values, each times its row's share.
Gains = tuple[tuple[float, float, float], ...]

_STEPS = 50


@dataclass(frozen=True)
class Assessment:
    """`calibration` holds (mean predicted, mean observed, rows) by tenths of the prediction.

    For a multinomial model it compares the likeliest class's probability with how often that
    class is right. For a Cox model both are relative hazards.
    """

    n_rows: int
    scores: dict[str, float]
    calibration: tuple[tuple[float, float, int], ...]
    gains: Gains = field(default=(), repr=False)


@dataclass(frozen=True, eq=False)
class Tally:
    """The scores of some rows. Tallies add up, but for a Cox model, whose scores compare rows."""

    n_rows: int
    weight: float
    scores: dict[str, float]
    #: The target's weighted mean and variance.
    mean: float
    variance: float
    #: For each group of rows, in the order of the prediction: its rows, its weight, and the
    #: weighted sums of the predicted and of the observed.
    groups: Floats

    @classmethod
    def of(cls, linear: Floats, sample: Sample) -> Self:
        """`linear` holds a model's n × C linear scores on the rows of `sample`."""
        family, y, means = sample.family, sample.y, sample.family.mean(linear)
        weights = np.ones(len(y)) if sample.weights is None else sample.weights
        shares = weights / weights.sum()
        predicted, observed, counts = family.calibrated(sample.observed, means)
        counts = counts * weights
        rows = np.stack([np.ones(len(y)), counts, counts * predicted, counts * observed])
        scores = family.held_scores(y, means, shares, sample.events)
        mean = float(shares @ y)
        variance = float(shares @ np.square(y - mean))
        groups = _grouped(rows[:, counts > 0])
        return cls(len(y), float(weights.sum()), scores, mean, variance, groups)

    def __add__(self, other: Self) -> Self:
        share, gap = other.weight / (self.weight + other.weight), other.mean - self.mean

        def mixed(mine: float, theirs: float) -> float:
            return mine + share * (theirs - mine)

        variance = mixed(self.variance, other.variance) + share * (1 - share) * gap**2
        groups = _grouped(np.concatenate([self.groups, other.groups], axis=1))
        means = (name for name in self.scores if name not in ("auc", "r2"))
        scores = {name: mixed(self.scores[name], other.scores[name]) for name in means}
        if "rmse" in scores:
            square = mixed(self.scores["rmse"] ** 2, other.scores["rmse"] ** 2)
            scores = ({"r2": 1 - square / variance} if variance else {}) | scores
            scores["rmse"] = square**0.5
        _, weights, predicted, observed = groups
        if "brier" in scores and 0 < observed.sum() < weights.sum():
            scores = {"auc": auc(observed / weights, predicted / weights, weights)} | scores
        n_rows, weight = self.n_rows + other.n_rows, self.weight + other.weight
        return type(self)(n_rows, weight, scores, self.mean + share * gap, variance, groups)

    def assessment(self) -> Assessment:
        tenths = _merged(self.groups, _TENTHS).T.tolist()
        calibration = tuple((p / w, o / w, round(n)) for n, w, p, o in tenths)
        return Assessment(self.n_rows, self.scores, calibration, _gains(self.groups))


def assess(linear: Floats, sample: Sample) -> Assessment:
    return Tally.of(linear, sample).assessment()


def _grouped(groups: Floats) -> Floats:
    """In order, with ties as one group, which single precision keeps together despite rounding."""
    with np.errstate(over="ignore"):
        predictions = (groups[2] / groups[1]).astype(np.float32)
    tied = _summed(groups, predictions)
    return tied if tied.shape[1] <= _GROUPS else _merged(tied, _GROUPS)


def _merged(groups: Floats, most: int) -> Floats:
    """As `most` groups of about equal rows, or fewer."""
    middles = np.cumsum(groups[0]) - groups[0] / 2
    return _summed(groups, np.floor(most * middles / groups[0].sum()))


def _summed(groups: Floats, keys: np.ndarray) -> Floats:
    places = np.unique(keys, return_inverse=True)[1]
    return np.array([np.bincount(places, row) for row in groups], float)


def _gains(groups: Floats) -> Gains:
    """A group shares its outcomes evenly. The point of the KS statistic is kept too."""
    if not groups[1].sum() > 0:
        return ()
    _, reach, told, seen = np.c_[np.zeros(4), groups[:, ::-1]].cumsum(axis=1) / groups[1].sum()
    widest = reach[np.abs(seen - reach * seen[-1]).argmax()]
    steps = np.union1d(np.arange(_STEPS + 1) / _STEPS, [min(widest, 1.0)])
    sums = (np.interp(steps, reach, values).tolist() for values in (seen, told))
    return tuple(zip(steps.tolist(), *sums, strict=True))


def captured(found: Gains) -> tuple[Floats, Floats]:
    """The share of the weight, and the share of the outcomes that it holds."""
    reach, seen, _ = np.array(found).T
    return reach, seen / seen[-1]


def roc(found: Gains) -> tuple[Floats, Floats]:
    """The rates of false and of true positives, where outcomes are 0 or 1 or shares of trials."""
    reach, seen, _ = np.array(found).T
    return (reach - seen) / (1 - seen[-1]), seen / seen[-1]


def kolmogorov_smirnov(found: Gains) -> float:
    false, true = roc(found)
    return float(np.abs(true - false).max())


def concentration(found: Gains) -> float:
    """The Gini index of the Lorenz curve: twice the area between `captured` and the diagonal."""
    reach, share = captured(found)
    return float(np.diff(reach) @ (share[1:] + share[:-1]) - 1)


def tenths(found: Gains) -> tuple[Floats, Floats]:
    """The mean observed and the mean predicted value in each tenth, the highest first."""
    reach, seen, told = np.array(found).T
    observed, predicted = (
        10 * np.diff(np.interp(np.arange(11) / 10, reach, v)) for v in (seen, told)
    )
    return observed, predicted
