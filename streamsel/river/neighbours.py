"""The targets of the nearest recent rows, which follow a local pattern that no term has caught."""

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices
from streamsel.kernels.jit import kernel

#: The rows that are kept, and how many of them are a row's neighbours.
KEPT, _NEAREST = 400, 7
#: Distances are between the first features of the stream. Among more, all rows are equally far.
WIDTH = 24

Points = NDArray[np.float32]


@kernel(fastmath=True)
def neighbours_score(
    points: Points, targets: Floats, kept: int, slots: Indices, standard: Floats
) -> tuple[Points, Floats]:
    """A row as a point; and its neighbours' mean target, less that of all the `kept` rows.

    `points` is features × rows, and `targets` outputs × rows.
    """
    point, distances = np.zeros(WIDTH, np.float32), np.zeros(kept, np.float32)
    for at, slot in enumerate(slots):
        if 0 < slot <= WIDTH:  # Slot 0 is the constant.
            point[slot - 1] = standard[at]
    if kept <= _NEAREST:
        return point, np.zeros(len(targets))
    for feature, value in enumerate(point):
        for row in range(kept):
            distances[row] += (points[feature, row] - value) * (points[feature, row] - value)
    nearest, furthest = np.arange(_NEAREST), distances[:_NEAREST].argmax()
    least = distances[:_NEAREST].copy()
    for row in range(_NEAREST, kept):
        if distances[row] < least[furthest]:
            nearest[furthest], least[furthest] = row, distances[row]
            furthest = least.argmax()
    return point, np.array([one[nearest].mean() - one[:kept].mean() for one in targets])
