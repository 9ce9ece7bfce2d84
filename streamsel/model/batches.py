"""A model on a long table, one batch of rows at a time."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from streamsel.connectors.rows import row_batches
from streamsel.connectors.stacking import stack
from streamsel.data.frame import Floats, Frame
from streamsel.data.source import Source
from streamsel.model.drift import refuse_unusable, warn_of_drift
from streamsel.model.recipe import Recipe, frame_for, linear_scores

#: A batch has about this many cells, and at least this many rows.
_BATCH_CELLS, _FEWEST_ROWS = 1 << 21, 1 << 12
#: Drift is judged on at most this many rows, which are kept in at most this many pieces.
_DRIFT_ROWS, _MOST_KEPT = 1 << 15, 64


def batch_rows(model: Recipe) -> int:
    return max(_BATCH_CELLS // (1 + len(model.columns) + len(model.terms)), _FEWEST_ROWS)


def frames_for(model: Recipe, source: Source) -> Iterator[Frame]:
    if source.n_rows <= batch_rows(model) or not model.columns:
        return iter([frame_for(model, source)])
    return map(Frame, row_batches(source, model.columns, batch_rows(model)))


def predictions(
    model: Recipe, frames: Iterable[Frame], as_is: Collection[str] = ()
) -> Iterator[Floats]:
    """The means of each batch. At the end, evenly spaced rows of them all are checked for drift."""
    kept: list[Frame] = []
    stride, before = 1, 0
    for frame in frames:
        refuse_unusable(model, frame, as_is)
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
