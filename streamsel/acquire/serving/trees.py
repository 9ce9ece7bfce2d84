"""Boosted trees that finish a network's prediction, from what is known of a case."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamsel.acquire.serving.pool import Flags
from streamsel.data.frame import Floats

DEPTH = 8
#: This many rows × trees are walked at once, which stays within the processor's cache.
_CELLS_AT_ONCE = 1 << 15


@dataclass(frozen=True)
class Trees:
    """All nodes, end to end. `roots` are rounds × the last outputs, each with a tree a round.

    A row goes from a node to `left`, or to the node after that if its input is above the
    threshold. Of I inputs, i is input i with unknown values lowest, and I + i the same with them
    highest. A leaf is its own `left`, with an infinite threshold.
    """

    roots: NDArray[Any]
    inputs: NDArray[Any]
    thresholds: NDArray[Any]
    left: NDArray[Any]
    values: NDArray[Any]
    #: The share of the network's evidence to which the leaves are added.
    network_share: NDArray[Any]

    def outputs(self, start: Floats, positions: Floats, known: Flags) -> Floats:
        """`start`, plus the leaves that each row's known inputs lead to."""
        table = np.hstack([np.where(known, positions, end) for end in (-np.inf, np.inf)])
        table = table.astype(np.float32)  # As they were grown, or a tie could fall the other way.
        outputs, size = start.copy(), max(_CELLS_AT_ONCE // self.roots.size, 1)
        for first in range(0, len(table), size):
            rows = np.arange(first, min(first + size, len(table)))
            nodes, starts = self.roots[None], table.shape[1] * rows[:, None, None]
            for _ in range(DEPTH):
                above = table.take(starts + self.inputs.take(nodes)) > self.thresholds.take(nodes)
                nodes = self.left.take(nodes) + above
            outputs[rows, -self.roots.shape[1] :] += self.values.take(nodes).sum(1, dtype=float)
        return outputs
