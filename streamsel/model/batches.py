"""A model on a long table, one batch of rows at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from streamsel.connectors.rows import row_batches
from streamsel.data.frame import Floats, Frame, as_numbers
from streamsel.data.source import Source
from streamsel.inference.families.binomial import auc
from streamsel.inference.family import Family
from streamsel.inference.sample import Sample, later_sample
from streamsel.inference.target import Label, Mask, present
from streamsel.model.recipe import Recipe, linear_scores
from streamsel.model.scores import Assessment, assess

#: A batch has about this many cells, and at least this many rows.
_BATCH_CELLS, _FEWEST_ROWS = 1 << 21, 1 << 12
#: Predictions are ranked in up to this many groups, which gives an AUC to about four decimals.
_GROUPS, _TENTHS = 1 << 13, 10


def batch_rows(model: Recipe) -> int:
    return max(_BATCH_CELLS // (1 + len(model.columns) + len(model.terms)), _FEWEST_ROWS)


def frames_for(model: Recipe, source: Source) -> Iterator[Frame]:
    if source.n_rows <= batch_rows(model) or not model.columns:
        return iter([Frame(source.read(model.columns), source.n_rows)])
    return map(Frame, row_batches(source, model.columns, batch_rows(model)))


def counted_rows(table: pa.Table, roles: Mapping[str, str]) -> Mask:
    """Those that have a target, and some weight."""
    counted = present(table[roles["target"]], roles["target"])[1]
    for name in filter(None, map(roles.get, ("weights", "exposure", "trials", "frequency"))):
        counted = counted & (as_numbers(table[name], name) != 0)
    return counted


def labelled_batch(
    table: pa.Table, roles: Mapping[str, str], family: Family, classes: Sequence[Label]
) -> tuple[Frame, Sample]:
    sample = later_sample({role: (n, table[n]) for role, n in roles.items()}, family, classes)
    frame = Frame(table)
    return (frame if len(sample) == len(table) else frame.take(sample.rows)), sample


@dataclass(frozen=True, eq=False)
class Tally:
    """A model's scores on some rows, in a form that adds up."""

    weight: float
    #: The target's weighted mean, and its weighted sum of squares about that.
    mean: float
    scatter: float
    #: The scores that are means over the rows, each times the weight.
    totals: dict[str, float]
    #: For each group of rows, in the order of the prediction: its rows, its weight, and the
    #: weighted sums of the predicted and of the observed.
    groups: Floats

    @classmethod
    def of(cls, model: Recipe, frame: Frame, sample: Sample) -> Self:
        linear = linear_scores(model, frame)
        weights = np.ones(len(sample)) if sample.weights is None else sample.weights
        weight, family = float(weights.sum()), sample.family
        scores = assess(linear, sample).scores
        totals = {name: weight * scores[name] for name in scores if name not in ("auc", "r2")}
        if "rmse" in totals:
            totals["rmse"] *= scores["rmse"]
        predicted, observed, _ = family.calibrated(sample.observed, family.mean(linear))
        rows = np.stack([np.ones(len(sample)), weights, weights * predicted, weights * observed])
        mean = float(weights @ sample.y) / weight
        scatter = float(weights @ np.square(sample.y - mean))
        return cls(weight, mean, scatter, totals, _grouped(rows))

    def __add__(self, other: Self) -> Self:
        weight, gap = self.weight + other.weight, other.mean - self.mean
        return type(self)(
            weight,
            self.mean + gap * other.weight / weight,
            self.scatter + other.scatter + gap * gap * self.weight * other.weight / weight,
            {name: total + other.totals[name] for name, total in self.totals.items()},
            _grouped(np.concatenate([self.groups, other.groups], axis=1)),
        )

    def assessment(self) -> Assessment:
        scores = {name: total / self.weight for name, total in self.totals.items()}
        rows, weights, predicted, observed = self.groups
        if "rmse" in scores:
            explained = {"r2": 1 - self.totals["rmse"] / self.scatter} if self.scatter else {}
            scores = explained | scores | {"rmse": scores["rmse"] ** 0.5}
        if "brier" in scores and 0 < observed.sum() < weights.sum():
            scores = {"auc": auc(observed / weights, predicted / weights, weights)} | scores
        tenths = _merged(self.groups, _TENTHS)
        calibration = tuple((p / w, o / w, round(n)) for n, w, p, o in tenths.T.tolist())
        return Assessment(round(rows.sum()), scores, calibration)


def _grouped(groups: Floats) -> Floats:
    """In order, with ties as one group, which single precision keeps together despite rounding."""
    ranks = np.unique((groups[2] / groups[1]).astype(np.float32), return_inverse=True)[1]
    tied = np.array([np.bincount(ranks, row) for row in groups])
    return tied if tied.shape[1] <= _GROUPS else _merged(tied, _GROUPS)


def _merged(groups: Floats, most: int) -> Floats:
    middles = np.cumsum(groups[0]) - groups[0] / 2
    places = np.unique((most * middles / groups[0].sum()).astype(np.intp), return_inverse=True)[1]
    return np.array([np.bincount(places, row) for row in groups])
