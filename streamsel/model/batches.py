"""A model on a long table, one batch of rows at a time."""

from collections.abc import Iterator, Sequence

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


class Predictor:
    """Gives the means of one batch after another, and keeps evenly spaced rows of them all."""

    def __init__(self, model: Recipe) -> None:
        self.model, self._kept = model, list[Frame]()
        self._stride, self._n_rows = 1, 0

    def __call__(self, frame: Frame) -> Floats:
        refuse_unusable(self.model, frame)
        means = self.model.distribution.mean(linear_scores(self.model, frame))
        self._keep(frame)
        return means if self.model.distribution.per_class else means[:, 0]

    def warn_of_drift(self) -> None:
        if self._kept:
            warn_of_drift(self.model, _joined(self._kept))

    def _keep(self, frame: Frame) -> None:
        rows = np.arange(-self._n_rows % self._stride, frame.n_rows, self._stride)
        self._kept.append(frame.take(rows) if self._n_rows else frame)
        self._n_rows += frame.n_rows
        if len(self._kept) >= _MOST_KEPT or (self._kept[1:] and self._too_many()):
            kept = _joined(self._kept)
            while self._too_many():
                kept, self._stride = kept.take(np.arange(0, kept.n_rows, 2)), 2 * self._stride
            self._kept = [kept]

    def _too_many(self) -> bool:
        return self._n_rows > self._stride * _DRIFT_ROWS


def _joined(frames: Sequence[Frame]) -> Frame:
    if len(frames) == 1:
        return frames[0]
    table = stack([pa.table(frame.columns) for frame in frames]).combine_chunks()
    return Frame(table, sum(frame.n_rows for frame in frames))
