"""A model as its report speaks of it, and its fit on given rows, also by segments."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import kind_of
from streamsel.data.source import Source
from streamsel.errors import FEWEST_NAMED, StreamselError
from streamsel.inference.roles import ROLES
from streamsel.inference.sample import Sample
from streamsel.kernels.block import Indices
from streamsel.model.labelled import scoring_rows
from streamsel.model.recipe import Recipe, linear_scores, open_for
from streamsel.model.scores import Assessment, assess
from streamsel.model.training import once_each
from streamsel.report.page import number

_MOST_SEGMENTS = 24
#: A number with more values than this is cut in fifths, and such a category is no default.
_FEW = 12
#: Rows count as the training rows, or as none of them, within this share.
_NEARLY = 0.05


@dataclass(frozen=True)
class Segment:
    label: str
    n_rows: int
    observed: float
    predicted: float
    scores: Mapping[str, float]


@dataclass(frozen=True)
class Fit:
    """How a model does on some rows. `rows` says what they are to it, such as "held-out"."""

    assessment: Assessment
    rows: str = "held-out"
    remark: str = ""
    #: The column that parts the rows into `segments`.
    by: str | None = None
    segments: Sequence[Segment] = ()


class Subject:
    """A model as its report speaks of it. `fit` is by default that on its held-out rows."""

    def __init__(self, model: Recipe, fit: Fit | None = None) -> None:
        self.model, self.family = model, model.family
        self.fit = fit or (Fit(model.holdout) if model.holdout else None)
        self.training = model.training if model.training and model.training.counted else None
        #: The labels of a model with more than two classes; otherwise empty.
        self.classes = list(map(str, model.classes)) if model.distribution.per_class else []
        #: The columns that had a role besides the target.
        self.roles = {role: getattr(model, role) for role in ROLES if getattr(model, role)}
        self.roles |= dict.fromkeys(model.array_roles, "an array")
        #: What is predicted, and what the terms add up to.
        self.mean = model.distribution.mean_name(model.target, model.classes)
        if "exposure" in self.roles:
            self.mean += f" per unit of {model.exposure or 'exposure'}"
        self.score = model.distribution.score_name(self.mean)
        #: What the rows are weighed by, and what their outcomes add up to.
        weights = [role for role in ("exposure", "trials", "weights") if role in self.roles]
        self.weight = "time at risk" if self.family == "cox" else [*weights, "rows"][0]
        self.total = "the events" if self.family in ("binomial", "cox") else "the total"


def fit_on(model: Recipe, data: Any, by: str | None, target: Any = None, **given: Any) -> Fit:
    """Without `by`, the segments are periods of the model's time, or levels of a category."""
    if by is not None and not isinstance(by, str):
        raise StreamselError(f"by takes the name of one column of the data, not {by!r:.60}.")
    named = [name for name in (by, target, *given.values()) if isinstance(name, str)]
    source = open_for(model, data, [*model.role_columns, *named])
    rows = scoring_rows(model, source, target, **given)
    linear, by = linear_scores(model, rows.frame), by or _default_segments(model, source)
    segments = [] if by is None else list(_segments(source, by, linear, rows.sample))
    return Fit(assess(linear, rows.sample), *_standing(model, linear, rows.sample), by, segments)


def _standing(model: Recipe, linear: Floats, sample: Sample) -> tuple[str, str]:
    """What to call the rows, and a sentence on it. They are held out only if that is known."""
    once, training = once_each(sample), model.training
    sketch = training.sketch if training else None
    share = sketch.overlap(linear[once], sample.y[once]) if sketch else None
    if share is not None and share >= 1 - _NEARLY:
        return "training", "These are rows that the model was fitted to, so the scores flatter it."
    if share is not None and share > 0:
        about = "about" if _knows_every_row(model) else "at least"
        said = f"The model was fitted to {about} {share:.0%} of these rows, so scores flatter it."
        return "partly training", said
    if training is not None and training.refitted and share is not None:
        return "given", "The refit did not see these rows. They are held out unless selection did."
    if share is None or model.origin is None or not _knows_every_row(model):
        return "given", "The model cannot tell whether it was fitted to these rows."
    return "held-out", ""


def _knows_every_row(model: Recipe) -> bool:
    """Of a table beyond memory, only some rows are summarised."""
    repeated = model.frequency or "frequency" in model.array_roles
    known = model.training and model.training.prediction
    return bool(repeated or (known and known.n_rows == model.n_rows))


def _default_segments(model: Recipe, source: Source) -> str | None:
    if model.time is not None and model.time in source.names:
        return model.time
    columns = model.training.columns if model.training else ()
    levels = {known.column: len(known.points) for known in columns if known.kind == "category"}
    named = (name for term in model.selected for name in term.columns)
    return next((name for name in named if 2 <= levels.get(name, 0) < _FEW), None)


def _segments(source: Source, by: str, linear: Floats, sample: Sample) -> Iterator[Segment]:
    codes, labels = _parted(Frame(source.read([by])).take(sample.rows), by)
    family, means = sample.family, sample.family.mean(linear)
    predicted, observed, counts = family.calibrated(sample.observed, means)
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights
    for code, label in enumerate([*labels, "(missing)"]):
        if not len(rows := np.flatnonzero(codes == code)):
            continue
        part, counted = sample.take(rows), (counts * weights)[rows]
        shares = weights[rows] / weights[rows].sum()
        seen, told = (
            float(np.average(values[rows], weights=counted)) if counted.any() else np.nan
            for values in (observed, predicted)
        )
        scores = family.held_scores(part.y, means[rows], shares, part.events)
        yield Segment(label, len(rows), seen, told, scores)


def _parted(frame: Frame, name: str) -> tuple[Indices, list[str]]:
    """Each row's segment, and the segments' labels. A missing value is one past the last."""
    kind = kind_of(frame.raw(name).type)
    if kind not in ("time", "number"):
        return _levels(frame.labels(name))
    values = frame.ordered(name)
    known = np.isfinite(values)
    found, labels = (_periods if kind == "time" else _ranges)(values[known])
    codes = np.full(len(values), len(labels))
    codes[known] = found
    return codes, labels


def _levels(values: Any) -> tuple[Indices, list[str]]:
    levels, counts = pc.value_counts(values.drop_null()).flatten()
    named = min(np.count_nonzero(np.asarray(counts) >= FEWEST_NAMED), _MOST_SEGMENTS)
    common = levels.take(np.argsort(-np.asarray(counts), kind="stable")[:named]).sort()
    codes = np.asarray(pc.index_in(values, common).fill_null(len(common)), np.intp)
    return codes + np.asarray(values.is_null()), [*common.to_pylist(), "(other levels)"]


def _periods(seconds: Floats) -> tuple[Indices, list[str]]:
    """The shortest calendar periods of which there are few enough."""
    moments = seconds.astype(np.int64).astype("datetime64[s]")
    for unit in ("D", "W", "M", "3M", "Y", "10Y"):
        starts, codes = np.unique(moments.astype(f"datetime64[{unit}]"), return_inverse=True)
        if len(starts) <= _MOST_SEGMENTS:
            break
    lead = "" if unit in ("D", "M", "Y") else "from "
    return codes, [f"{lead}{start}" for start in starts]


def _ranges(values: Floats) -> tuple[Indices, list[str]]:
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) <= _FEW:
        return codes, [f"{value:.10g}" for value in distinct]
    tops = np.unique(np.quantile(values, np.arange(1, 6) / 5, method="lower"))
    firsts = distinct[np.append(0, np.searchsorted(distinct, tops[:-1], side="right"))]
    labels = [f"{number(a, 6)} to {number(b, 6)}" for a, b in zip(firsts, tops, strict=True)]
    return np.searchsorted(tops, values), labels
