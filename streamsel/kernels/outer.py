"""The sums of float64 columns with a fit's rows, taken where the columns lie."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.kernels.jit import kernel

#: This many columns share each reading of the fit's rows.
WIDTH = 8
#: This many rows of them stay in the processor's cache.
_TILE = 1024


def outer_sums(
    columns: Sequence[Floats], centres: Floats, inner: Floats, r: Floats, w: Floats
) -> tuple[Floats, ...]:
    """For up to `WIDTH` finite columns z, each less its centre, and p × n `inner` columns x.

    Their least and greatest values; Σ r·z and Σ w·z², each C × m; and Σ w·z·xᵀ, C × m × p.
    """
    m, classes = len(columns), len(r)
    views = [np.ascontiguousarray(column, float).view() for column in columns]
    for view in views:
        view.flags.writeable = False  # The members of a tuple must be of one type.
    lows, highs = np.full(WIDTH, np.inf), np.full(WIDTH, -np.inf)
    sums = np.zeros((classes, WIDTH, 2 + len(inner)))
    padded = (*views, *views[:1] * (WIDTH - m))
    _add_tiles(padded, centres, inner, r, w, lows, highs, sums)
    return lows[:m], highs[:m], sums[:, :m, 0], sums[:, :m, 1], sums[:, :m, 2:]


@kernel(fastmath=True)
def _add_tiles(
    columns: Any,
    centres: Floats,
    inner: Floats,
    r: Floats,
    w: Floats,
    lows: Floats,
    highs: Floats,
    sums: Floats,
) -> None:
    tile, heavy = np.zeros((WIDTH, _TILE)), np.zeros((WIDTH, _TILE))
    for start in range(0, inner.shape[1], _TILE):
        stop = start + _TILE
        for j in range(len(centres)):
            lows[j], highs[j] = _centre(
                columns[j][start:stop], centres[j], lows[j], highs[j], tile[j]
            )
        for c in range(len(r)):
            _add_products(tile, r[c, start:stop], sums[c, :, 0])
            for j in range(len(centres)):
                sums[c, j, 1] += _weigh(tile[j], w[c, start:stop], heavy[j])
            for i in range(len(inner)):
                _add_products(heavy, inner[i, start:stop], sums[c, :, 2 + i])


@kernel(fastmath=True)
def _centre(
    values: Floats, centre: float, low: float, high: float, out: Floats
) -> tuple[float, float]:
    """Give the range, widened to hold the values. Unlike a minimum, a count is vectorised."""
    outside = 0
    for t in range(len(values)):
        out[t] = values[t] - centre
        outside += (values[t] < low) | (values[t] > high)
    for t in range(len(values) if outside else 0):
        low, high = min(low, values[t]), max(high, values[t])
    return low, high


@kernel(fastmath=True)
def _weigh(values: Floats, weights: Floats, out: Floats) -> float:
    square = 0.0
    for t in range(len(weights)):
        out[t] = values[t] * weights[t]
        square += out[t] * values[t]
    return square


@kernel(fastmath=True)
def _add_products(tile: Floats, vector: Floats, out: Floats) -> None:
    a = b = c = d = e = f = g = h = 0.0
    for t in range(len(vector)):
        v = vector[t]
        a, b, c, d = a + tile[0, t] * v, b + tile[1, t] * v, c + tile[2, t] * v, d + tile[3, t] * v
        e, f, g, h = e + tile[4, t] * v, f + tile[5, t] * v, g + tile[6, t] * v, h + tile[7, t] * v
    for j, total in enumerate((a, b, c, d, e, f, g, h)):
        out[j] += total
