"""The targets of the nearest recent rows, which follow a local pattern that no term has caught."""

import numpy as np

from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices
from streamsel.kernels.jit import kernel
from streamsel.river.background import Scored

#: The rows that are kept, and how many of them are a row's neighbours.
_KEPT, _NEAREST = 400, 7
#: Distances are between the first features of the stream. Among more, all rows are equally far.
_WIDTH = 24


class Neighbours:
    def __init__(self) -> None:
        self._points, self._targets = np.zeros((_WIDTH, _KEPT)), np.zeros((0, _KEPT))
        self._count = 0

    def add_channel(self) -> None:
        self._targets = np.pad(self._targets, ((0, 1), (0, 0)))

    def score(self, scored: Scored) -> Floats:
        """The neighbours' mean target, less that of all the rows that are kept."""
        kept = min(self._count, _KEPT)
        return _score(self._points, self._targets, kept, scored.slots, scored.standard)

    def add(self, scored: Scored, target: Floats) -> None:
        at, self._count = self._count % _KEPT, self._count + 1
        self._points[:, at], self._targets[:, at] = _point(scored.slots, scored.standard), target


@kernel
def _point(slots: Indices, standard: Floats) -> Floats:
    point = np.zeros(_WIDTH)
    for at, slot in enumerate(slots):
        if 0 <= slot < _WIDTH:
            point[slot] = standard[at]
    return point


@kernel(fastmath=True)
def _score(points: Floats, targets: Floats, kept: int, slots: Indices, standard: Floats) -> Floats:
    distances, score = np.zeros(kept), np.zeros(len(targets))
    if kept <= _NEAREST:
        return score
    for feature, value in enumerate(_point(slots, standard)):
        for row in range(kept):
            distances[row] += (points[feature, row] - value) ** 2
    for _ in range(_NEAREST):
        nearest = distances.argmin()
        distances[nearest] = np.inf
        for channel in range(len(targets)):
            score[channel] += targets[channel, nearest] / _NEAREST
    for channel in range(len(targets)):
        score[channel] -= targets[channel, :kept].sum() / kept
    return score
