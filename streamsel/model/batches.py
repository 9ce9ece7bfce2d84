"""A model on a long table, one batch of rows at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamsel.connectors.rows import row_batches
from streamsel.data.frame import Floats, Frame
from streamsel.data.source import Source
from streamsel.model.drift import Monitor
from streamsel.model.recipe import Recipe, frame_for, linear_scores, open_for

#: A batch has about this many cells, and at least this many rows.
_BATCH_CELLS, _FEWEST_ROWS = 1 << 21, 1 << 12


def batch_rows(model: Recipe) -> int:
    return max(_BATCH_CELLS // (1 + len(model.columns) + len(model.terms)), _FEWEST_ROWS)


def frames_for(model: Recipe, source: Source) -> Iterator[Frame]:
    if source.n_rows <= batch_rows(model) or not model.columns:
        return iter([frame_for(model, source)])
    return map(Frame, row_batches(source, model.columns, batch_rows(model)))


def checked_scores(model: Recipe, data: Any) -> Floats:
    """The n × C linear scores. Unusable input is refused, and drift is warned of."""
    row, monitor = model._row_reader.frame(data), Monitor(model)
    frames = frames_for(model, open_for(model, data)) if row is None else [row]
    scores = np.concatenate([linear_scores(model, monitor.check(frame)) for frame in frames])
    monitor.warn()
    return scores


def means_of(model: Recipe, scores: Floats) -> Floats:
    """One prediction a row, or one for each class, from the n × C linear scores."""
    means = model.distribution.mean(scores)
    return means if model.distribution.per_class else means[:, 0]
