"""The targets of the nearest recent rows, which follow a local pattern that no term has caught."""

import numpy as np

from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices
from streamsel.kernels.jit import kernel

#: The rows that are kept, and how many of them are a row's neighbours.
KEPT, _NEAREST = 400, 7
#: Distances are between the first features of the stream. Among more, all rows are equally far.
WIDTH = 24


@kernel(fastmath=True)
def neighbours_score(
    points: Floats, targets: Floats, kept: int, slots: Indices, standard: Floats
) -> tuple[Floats, Floats]:
    """A row as a point; and its neighbours' mean target, less that of all the `kept` rows.

    `points` is features × rows, and `targets` channels × rows.
    """
    point, distances, score = np.zeros(WIDTH), np.zeros(kept), np.zeros(len(targets))
    for at, slot in enumerate(slots):
        if 0 < slot <= WIDTH:  # Slot 0 is the constant.
            point[slot - 1] = standard[at]
    if kept <= _NEAREST:
        return point, score
    for feature, value in enumerate(point):
        for row in range(kept):
            distances[row] += (points[feature, row] - value) ** 2
    for _ in range(_NEAREST):
        nearest = distances.argmin()
        distances[nearest] = np.inf
        for channel in range(len(targets)):
            score[channel] += targets[channel, nearest] / _NEAREST
    for channel in range(len(targets)):
        score[channel] -= targets[channel, :kept].sum() / kept
    return point, score
