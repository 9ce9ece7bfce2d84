"""A shape in a few characters, for the printed model."""

import numpy as np

from streamsel.data.frame import Floats
from streamsel.features.expressions.grids import Axis, Knots
from streamsel.features.expressions.shapes import Shape

_BARS = "▁▂▃▄▅▆▇█"
_WIDTH = 11


def picture(shape: Shape) -> str:
    """Bars for the averages along the first axis: from low values to high, or level by level.

    A surface has two runs of them, for the lower and the upper half of its second axis.
    """
    if not shape.outline.rows:
        return ""
    axes = shape.grids[0].axes
    rows = np.reshape(shape.outline.rows, (len(axes[0]), -1))
    sums = rows * np.reshape(shape.outline.means, rows.shape)
    halves = [slice(None)]
    if len(axes) == 2:
        ranks = np.cumsum(rows.sum(axis=0))
        middle = int(np.abs(ranks - ranks[-1] / 2).argmin()) + 1
        halves = [slice(middle), slice(middle, None)]
    width = _WIDTH // len(halves)
    runs = [_means(axes[0], sums[:, h].sum(axis=1), rows[:, h].sum(axis=1), width) for h in halves]
    heights = np.concatenate(runs)
    steps = np.linspace(heights.min(), heights.max(), len(_BARS) + 1)[1:-1]
    return " ".join("".join(_BARS[bar] for bar in np.searchsorted(steps, run)) for run in runs)


def _means(axis: Axis, sums: Floats, rows: Floats, width: int) -> Floats:
    """Over up to `width` runs of knots, or of the commonest levels."""
    nodes = np.flatnonzero(rows)
    if not isinstance(axis, Knots):
        nodes = np.sort(np.argsort(-rows, kind="stable")[: min(width, len(nodes))])
    elif len(nodes) > 2:
        nodes = nodes[nodes < len(axis.at)]
    runs = [run for run in np.array_split(nodes, width) if len(run)]
    return np.array([sums[run].sum() / rows[run].sum() for run in runs])
