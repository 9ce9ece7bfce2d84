"""A column centred and scaled, whatever its magnitude."""

from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.kernels.jit import kernel

EPSILON = float(np.finfo(np.float64).eps)


@kernel(fastmath=True)
def standardise_into(values: Floats, out: Any) -> tuple[float, float]:
    """Write (values − centre)/scale, and give the mean and the mean distance from the first value.

    Neither squares a value, so any finite column is safe. One that is constant but for rounding
    becomes zero, with a scale of 1.
    """
    first, share = values[0] / 2, 1 / len(values)
    offset, distance, moved = 0.0, 0.0, 0
    for i in range(len(values)):
        part = (values[i] / 2 - first) * share
        offset += part
        distance += abs(part)
        moved += abs(part) > 4 * EPSILON * abs(first) * share
    middle = first + offset
    varies = moved > 0 and distance > 1e-300
    stretch = 1 / distance if varies else 0.0
    for i in range(len(values)):
        out[i] = (values[i] / 2 - middle) * stretch
    return 2 * middle, min(2 * distance, 1e308) if varies else 1.0


@kernel
def limit_into(
    raw: Floats,
    fill: float,
    low: float,
    high: float,
    fills_infinite: bool,
    centre: float,
    scale: float,
    out: Any,
) -> None:
    """Fill and clip as `Variable.limit` does, and write (value − centre)/scale, in one pass."""
    stretch = 1 / scale
    for i in range(len(raw)):
        absent = np.isnan(raw[i]) | (fills_infinite & np.isinf(raw[i]))
        out[i] = (min(max(fill if absent else raw[i], low), high) - centre) * stretch
