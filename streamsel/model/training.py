"""What a model keeps of its training rows: enough to notice drift, and to be reviewed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import Kind, Schema
from streamsel.features.expressions.pooled import Pooled
from streamsel.inference.family import Family
from streamsel.inference.sample import Sample
from streamsel.kernels.threads import in_threads
from streamsel.model.marginals import Marginal, marginal, values_of
from streamsel.model.ranking import Gains
from streamsel.model.scores import assess
from streamsel.model.sketches import Sketch, sketch
from streamsel.model.terms import Term

PREDICTION = "(prediction)"
#: The quantiles kept of a column: enough to draw it or, with very many columns, to find drift.
_STEPS, _FEWER_STEPS, _MANY_COLUMNS = 50, 10, 200
#: Scoring more training rows than this would take time, and change little that can be seen.
_SCORED_ROWS = 50_000
#: Sorting a column of more rows than this is worth a thread.
_THREADED_ROWS = 50_000


@dataclass(frozen=True, kw_only=True)
class Training:
    """Counts are of the data's rows, whatever their weights and frequencies.

    Some files of version 1 and 2 have only `columns`, which then give a shape but count no rows.
    """

    columns: tuple[Marginal, ...]
    prediction: Marginal | None = None
    scores: dict[str, float] = field(default_factory=dict)
    gains: Gains = ()
    #: For each text, the standard deviation of what its terms add to the linear score.
    text_sizes: dict[str, float] = field(default_factory=dict)
    sketch: Sketch | None = None
    #: Whether the terms were chosen on other rows than these.
    refitted: bool = False

    @property
    def counted(self) -> bool:
        return self.prediction is not None


def training_of(
    terms: Sequence[Term],
    schema: Schema,
    frame: Frame,
    sample: Sample,
    linear: Floats,
    earlier: Training | None,
    fitted: Floats,
) -> Training:
    """`linear` holds the final scores of the rows. `earlier` is the record of an earlier fit.

    `fitted` holds the fit's own scores, in which pooled terms are cross-fitted. A pooled term is
    surer of the rows that it learnt from than of fresh ones, so fresh predictions look like these.
    """
    pooled = any(isinstance(term.expression, Pooled) for term in terms)
    typical = fitted if pooled else linear
    rows, used = once_each(sample), {name for term in terms for name in term.columns}
    steps = _STEPS if len(used) <= _MANY_COLUMNS else _FEWER_STEPS
    specs = schema.only(used).columns
    columns = [(spec.name, spec.kind, values_of(frame, spec.name, spec.kind)) for spec in specs]
    predicted = (PREDICTION, *predictions(sample.family, sample.classes, typical))

    def summary(column: tuple[str, Kind, Any]) -> Marginal:
        name, kind, values = column
        return marginal(
            name, kind, values if len(rows) == len(sample) else values.take(rows), steps
        )

    every, long = [*columns, predicted], len(rows) > _THREADED_ROWS
    *marginals, prediction = in_threads(summary, every) if long else map(summary, every)
    once = slice(None) if len(rows) == len(sample) else rows
    hashes, scored = sketch(linear[once], sample.y[once]), np.arange(len(sample))
    if len(sample) > _SCORED_ROWS:
        scored = np.sort(np.random.default_rng(0).choice(len(sample), _SCORED_ROWS, replace=False))
    fit = assess(linear[scored], sample.take(scored))
    other_rows = earlier and earlier.sketch and earlier.sketch.targets != hashes.targets
    return Training(
        scores=fit.scores,
        gains=fit.gains,
        columns=tuple(marginals),
        prediction=prediction,
        text_sizes={s.name: _size(s.name, terms, frame) for s in specs if s.kind == "text"},
        sketch=hashes,
        refitted=earlier is not None and (earlier.refitted or bool(other_rows)),
    )


def once_each(sample: Sample) -> Any:
    """The places in `sample` of its distinct rows. A frequency repeats a row in a run."""
    return np.flatnonzero(np.diff(sample.rows, prepend=-1))


def predictions(family: Family, classes: Sequence[Any], linear: Floats) -> tuple[Kind, Any]:
    """The predictions as a column and its kind: the means, or else the likeliest classes."""
    if family.per_class:
        return "category", pa.array(list(map(str, classes))).take(linear.argmax(axis=1))
    return "number", family.mean(linear)[:, 0]


def _size(name: str, terms: Sequence[Term], frame: Frame) -> float:
    own = (term for term in terms if name in term.columns)
    added = sum(term.added(frame) for term in own)
    return float(np.std(added, axis=0).max())
