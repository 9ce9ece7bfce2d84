"""The values of a column at which the target jumps, between which a scale must not interpolate."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices

#: A jump must reach this chi-squared. The best of thousands of cuts in noise stays near 15.
_CONVINCING = 24.0
_MOST_JUMPS, _MOST_CLASSES = 4, 32
#: The rows on each side of a cut that are compared, as a multiple of the root of all the rows.
_WINDOW = 1.5


def responses_of(y: Floats, classes: Sequence[Any]) -> Floats:
    """Whether each row is of each common class; or its rank, so that an outlier is no jump."""
    if not classes:
        ranks: Floats = np.sort(y).searchsorted(y) / len(y)
        return ranks[:, None]
    commonest = np.argsort(-np.bincount(y.astype(np.intp)))[:_MOST_CLASSES]
    return np.asarray(y[:, None] == commonest, dtype=float)


def jumps_in(values: Floats, responses: Floats) -> list[tuple[float, float]]:
    """The pairs of neighbouring values between which a response jumps, the clearest first."""
    finite = np.flatnonzero(np.isfinite(values))
    order = finite[np.argsort(values[finite], kind="stable")]
    values, width = values[order], round(_WINDOW * np.sqrt(len(order)))
    cuts = np.flatnonzero(np.diff(values) > 0) + 1
    evidence = _evidence(responses[order], cuts, width)
    found: list[Any] = []
    while len(found) < _MOST_JUMPS and evidence.max(initial=0) > _CONVINCING:
        cut = cuts[evidence.argmax()]
        found.append((float(values[cut - 1]), float(values[cut])))
        evidence[np.abs(cuts - cut) <= width] = 0
    return found


def _evidence(responses: Floats, cuts: Indices, width: int) -> Floats:
    """For each cut, the largest n·r² of a response with the side of the cut, in its window."""
    sums, squares = (np.pad(r.cumsum(0), ((1, 0), (0, 0))) for r in (responses, responses**2))
    low, high = np.maximum(cuts - width, 0), np.minimum(cuts + width, len(responses))
    left, right = (cuts - low)[:, None], (high - cuts)[:, None]
    n = left + right
    gap = (sums[high] - sums[cuts]) / right - (sums[cuts] - sums[low]) / left
    variance = (squares[high] - squares[low]) / n - ((sums[high] - sums[low]) / n) ** 2
    chi = gap**2 * left * right / n / (variance + 1e-3 * responses.var(0) + 1e-300)
    evidence: Floats = np.where(np.minimum(left, right) >= width // 4, chi, 0).max(1, initial=0)
    return evidence
