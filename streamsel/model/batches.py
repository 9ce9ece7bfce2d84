"""A model on a long table, one batch of rows at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Self

import numpy as np
import pyarrow as pa

from streamsel.connectors.rows import row_batches
from streamsel.connectors.stacking import stack
from streamsel.data.frame import Floats, Frame, as_numbers
from streamsel.data.source import Source
from streamsel.errors import StreamselError, warn
from streamsel.inference.families.binomial import auc
from streamsel.inference.family import Family
from streamsel.inference.roles import TARGET_ROLES, WEIGHING_ROLES
from streamsel.inference.sample import Sample, later_sample
from streamsel.inference.target import Label, Mask, present
from streamsel.model.drift import warn_of_drift
from streamsel.model.labelled import assessment
from streamsel.model.recipe import Recipe, frame_for, linear_scores
from streamsel.model.scores import Assessment, assess

#: A batch has about this many cells, and at least this many rows.
_BATCH_CELLS, _FEWEST_ROWS = 1 << 21, 1 << 12
#: Drift is judged on at most this many rows, which are kept in at most this many pieces.
_DRIFT_ROWS, _MOST_KEPT = 1 << 15, 64
#: Up to this many rows are scored all at once.
_EXACT_ROWS = 1 << 20
#: Beyond that, predictions are ranked in up to this many groups: an AUC to about four decimals.
_GROUPS, _TENTHS = 1 << 13, 10


def batch_rows(model: Recipe) -> int:
    return max(_BATCH_CELLS // (1 + len(model.columns) + len(model.terms)), _FEWEST_ROWS)


def frames_for(model: Recipe, source: Source) -> Iterator[Frame]:
    if source.n_rows <= batch_rows(model) or not model.columns:
        return iter([frame_for(model, source)])
    return map(Frame, row_batches(source, model.columns, batch_rows(model)))


def predictions(model: Recipe, frames: Iterable[Frame]) -> Iterator[Floats]:
    """The means of each batch. At the end, evenly spaced rows of them all are checked for drift."""
    kept: list[Frame] = []
    stride, before = 1, 0
    for frame in frames:
        means = model.distribution.mean(linear_scores(model, frame))
        yield means if model.distribution.per_class else means[:, 0]
        kept.append(
            frame.take(np.arange(-before % stride, frame.n_rows, stride)) if before else frame
        )
        before += frame.n_rows
        if len(kept) >= _MOST_KEPT or (len(kept) > 1 and before > stride * _DRIFT_ROWS):
            kept = [_joined(kept)]
            while before > stride * _DRIFT_ROWS:
                kept, stride = [kept[0].take(np.arange(0, kept[0].n_rows, 2))], 2 * stride
    if kept:
        warn_of_drift(model, kept[0] if len(kept) == 1 else _joined(kept))


def _joined(frames: Sequence[Frame]) -> Frame:
    table = stack([pa.table(frame.columns) for frame in frames]).combine_chunks()
    return Frame(table, sum(frame.n_rows for frame in frames))


def can_tally(model: Recipe) -> bool:
    """Whether the target and its roles are columns, and the scores add up over batches."""
    return bool(model.target) and not model.array_roles and not model.distribution.censored


def scoring_roles(model: Recipe) -> dict[str, str]:
    named = {role: getattr(model, role) for role in ("target", *TARGET_ROLES, *WEIGHING_ROLES)}
    return {role: name for role, name in named.items() if name is not None}


def assessed(model: Recipe, sources: Iterable[Source]) -> Assessment:
    """Scores on the rows of all the sources. One that is not long is scored whole, and exactly."""
    sources = iter(sources)
    first = list(islice(sources, 2))
    if len(first) == 1 and first[0].n_rows <= _EXACT_ROWS:
        return assessment(model, first[0], None)
    total, lost = None, 0
    for source in chain(first, sources):
        every = scoring_roles(model).items()
        roles = {r: name for r, name in every if r not in WEIGHING_ROLES or name in source.names}
        names = list(dict.fromkeys([*model.columns, *roles.values()]))
        for table in row_batches(source, names, batch_rows(model)):
            counted = table.filter(counted_rows(table, roles))
            lost += len(table) - len(counted)
            if len(counted):
                batch = labelled_batch(counted, roles, model.distribution, model.classes)
                tally = Tally.of(model, *batch)
                total = tally if total is None else total + tally
    if total is None:
        raise StreamselError(f"The target {model.target!r} has no values. Give labelled rows.")
    if lost:
        warn(
            f"{lost:,} rows have a missing target {model.target!r}, or no weight, and are left out."
        )
    return total.assessment()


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
    tied: Floats = np.array([np.bincount(ranks, row) for row in groups], float)
    return tied if tied.shape[1] <= _GROUPS else _merged(tied, _GROUPS)


def _merged(groups: Floats, most: int) -> Floats:
    middles = np.cumsum(groups[0]) - groups[0] / 2
    places = np.unique((most * middles / groups[0].sum()).astype(np.intp), return_inverse=True)[1]
    return np.array([np.bincount(places, row) for row in groups])
