"""What a model keeps of its training rows: enough to notice drift, and to be reviewed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import Kind, Schema
from streamsel.inference.family import Family
from streamsel.inference.sample import Sample
from streamsel.kernels.threads import in_threads
from streamsel.model.marginals import Marginal, marginal, values_of
from streamsel.model.scores import Gains, assess
from streamsel.model.terms import Term

#: The hashes that a sketch keeps, and the rows that are hashed at a time.
_KEPT, _HASHED = 256, 1 << 14
#: An estimate of the overlap needs this many telling rows.
_FEWEST_PROBES = 5
#: Where more of the rows than this have a twin, a match says too little.
_MOST_TWINS = 0.5
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
PREDICTION = "(prediction)"
#: The quantiles kept of a column: enough to draw it or, with very many columns, to find drift.
_STEPS, _FEWER_STEPS, _MANY_COLUMNS = 50, 10, 200
#: Scoring more training rows than this would take time, and change little that can be seen.
_SCORED_ROWS = 50_000


@dataclass(frozen=True)
class Sketch:
    """A few hashes by which a model knows its training rows again, in any order and in part.

    A row is hashed by its target and its linear score. The least hashes are a random sample of the
    rows, and any later row whose hash is as small is a training row just when it is among them.
    """

    #: The sum of all the rows' hashes, and of the hashes of their targets alone.
    rows: int
    targets: int
    least: tuple[int, ...]
    #: The share of rows that equal another, which is the chance that a fresh row equals one.
    twins: float

    def overlap(self, linear: Floats, y: Floats) -> float | None:
        """About what share of these rows were training rows; None if that cannot be told."""
        hashes = _hashes(y, *linear.T)
        if _total(hashes) == self.rows:
            return 1.0
        probes = hashes if len(self.least) < _KEPT else hashes[hashes <= self.least[-1]]
        if self.twins > _MOST_TWINS or len(np.unique(probes)) < _FEWEST_PROBES:
            return None
        excess = float(np.isin(probes, self.least).mean()) - self.twins
        by_chance = 4 * np.sqrt(self.twins * (1 - self.twins) / min(len(probes), len(self.least)))
        if excess > by_chance:
            return excess / (1 - self.twins)
        return 0.0 if by_chance < (1 - self.twins) / 2 else None


def _sketch(linear: Floats, y: Floats) -> Sketch:
    hashes = _hashes(y, *linear.T)
    distinct, copies = np.unique(hashes, return_counts=True)
    twins = float(copies[copies > 1].sum() / copies.sum())
    return Sketch(_total(hashes), _total(_hashes(y)), tuple(distinct[:_KEPT].tolist()), twins)


def _hashes(*columns: Floats) -> NDArray[np.uint64]:
    """Of 40 bits, from each number's first seven digits, on which all machines agree."""
    every = np.zeros(len(columns[0]), np.uint64)
    for first in range(0, len(every), _HASHED):  # So many rows stay in the processor's cache.
        rows = slice(first, first + _HASHED)
        state = every[rows]
        for values in columns:
            state += ((values[rows] + 0.0).view(np.uint64) + np.uint64(1 << 27)) >> np.uint64(28)
            for _ in range(2):
                state += _GOLDEN
                state *= _GOLDEN
                state ^= state >> np.uint64(31)
        state >>= np.uint64(24)
    return every


def _total(hashes: NDArray[np.uint64]) -> int:
    return int(hashes.sum()) % (1 << 40)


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
    fresh: Floats,
    earlier: Training | None,
) -> Training:
    """`linear` holds the model's scores of the rows, and `fresh` those of rows just like them.

    `earlier` is the record of an earlier fit.
    """
    once, used = once_each(sample), {name for term in terms for name in term.columns}
    steps = _STEPS if len(used) <= _MANY_COLUMNS else _FEWER_STEPS
    specs = schema.only(used).columns
    columns = [(spec.name, spec.kind, values_of(frame, spec.name, spec.kind)) for spec in specs]
    columns.append((PREDICTION, *predictions(sample.family, sample.classes, fresh)))
    if len(once) < len(sample):
        columns = [(name, kind, values.take(once)) for name, kind, values in columns]
    each = in_threads if len(sample) > _SCORED_ROWS else map
    *marginals, prediction = each(lambda c: marginal(c[0], c[1], c[2], steps), columns)
    hashes, scored = _sketch(linear[once], sample.y[once]), np.arange(len(sample))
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
