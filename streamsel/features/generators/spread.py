"""Where the values of one variable lie: what its limits, knots and bins are made from."""

from dataclasses import dataclass, field

import numpy as np

from streamsel.data.frame import Floats
from streamsel.features.expressions.variables import Column, TimePart, Variable
from streamsel.kernels.binned import BINS
from streamsel.kernels.block import Indices

_QUANTILES = np.array([0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99])
#: The squares of a wider range would overflow.
_WIDEST = 1e150


@dataclass
class Spread:
    """A variable that does not vary has the defaults.

    `variable` is limited to fences one 98% range beyond that range, which leaves ordinary data
    alone and tames wild outliers. `mean` and `scale` are those of its values within the fences.
    """

    variable: Variable
    distinct: int = 0
    least: float = 0.0
    first_percentile: float = 0.0
    least_positive: float = 0.0
    most: float = 0.0
    mean: float = 0.0
    scale: float = 1.0
    #: The upper ends of the bins, padded with infinity, and the number of rows up to each.
    knots: Floats = field(default_factory=lambda: np.full(BINS - 1, np.inf))
    below: Indices = field(default_factory=lambda: np.zeros(BINS - 1, np.intp))
    #: Two values inside each bin, through which its chords are drawn.
    points: Floats = field(default_factory=lambda: np.zeros((BINS, 2)))

    @property
    def fenced(self) -> bool:
        return self.variable.low > self.least or self.variable.high < self.most


def spread_of(name: str, part: str | None, values: Floats) -> tuple[Spread, Floats]:
    """The spread of a column or of a part of a time, and its values with none missing."""
    ordered, n = np.sort(values), len(values)
    first, end = np.searchsorted(ordered, -np.inf, "right"), np.searchsorted(ordered, np.inf)
    finite = ordered[first:end] if end > first else np.zeros(1)
    fill, least, most = float(finite[len(finite) // 2]), float(finite[0]), float(finite[-1])
    if end - first < n:
        values = np.nan_to_num(values, nan=fill, neginf=least, posinf=most)
        ordered = np.sort(values)
    bottom, top = float(ordered[n // 100]), float(ordered[-1 - n // 100])
    reach = top - bottom if top > bottom else np.inf
    low, high = max(least, bottom - reach), min(most, top + reach)
    limits = (name, fill, low, high)
    variable = Column(*limits) if part is None else TimePart(*limits, part)
    if not 0 < high - low < _WIDEST:
        return Spread(variable), values
    changes = ordered[1:] != ordered[:-1]
    distinct = 1 + np.count_nonzero(changes)
    least_positive = float(ordered[min(int(np.searchsorted(ordered, 0, "right")), n - 1)])
    spread = Spread(variable, int(distinct), least, bottom, least_positive, most)
    knots = ordered[:-1][changes] if distinct <= BINS else _quantile_knots(ordered)
    spread.knots[: len(knots)] = knots
    spread.below = np.searchsorted(ordered, spread.knots, "right")
    edges = np.concatenate([[0], spread.below, [n]])
    inside = edges[:-1, None] + np.diff(edges)[:, None] * [0.2, 0.8]
    spread.points = ordered[np.minimum(inside.astype(int), n - 1)]
    return spread, values


def _quantile_knots(ordered: Floats) -> Floats:
    least, most = ordered[0], ordered[-1]
    knots = np.append(ordered[(_QUANTILES * (len(ordered) - 1)).astype(int)], least)
    if ordered[-2] == most:  # A pile at the top, such as a cap, gets a step of its own.
        knots = np.append(knots, ordered[np.searchsorted(ordered, most) - 1])
    return np.unique(knots[knots < most])
