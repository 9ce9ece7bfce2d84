"""Where the values of one variable lie: what its limits, knots and bins are made from."""

from dataclasses import dataclass, field, replace

import numpy as np

from streamsel.data.codes import uncoded
from streamsel.data.frame import Floats
from streamsel.features.expressions.variables import Variable
from streamsel.kernels.binned import BINS
from streamsel.kernels.block import Indices

_QUANTILES = np.array([0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99])
#: The squares of a wider range would overflow.
_WIDEST = 1e150


@dataclass
class Spread:
    """A variable that does not vary has the defaults.

    `variable` is limited to fences one 98% range beyond that range, which leaves ordinary data
    alone and tames wild outliers. Codes such as -999 lie outside the fences however many they
    are. `mean` and `scale` are those of its values once filled and fenced.
    """

    variable: Variable
    distinct: int = 0
    least: float = 0.0
    first_percentile: float = 0.0
    least_positive: float = 0.0
    most: float = 0.0
    observed: int = 0
    mean: float = 0.0
    scale: float = 1.0
    #: The upper ends of the bins, padded with infinity, and the observed values up to each.
    knots: Floats = field(default_factory=lambda: np.full(BINS - 1, np.inf))
    below: Indices = field(default_factory=lambda: np.zeros(BINS - 1, np.intp))
    #: Where a step after each knot is put.
    steps: Floats = field(default_factory=lambda: np.zeros(BINS - 1))
    #: Two values inside each bin, through which its chords are drawn.
    points: Floats = field(default_factory=lambda: np.zeros((BINS, 2)))

    @property
    def fenced(self) -> bool:
        return any(self.variable.cuts)


def spread_of(unlimited: Variable, values: Floats) -> tuple[Spread, Floats]:
    """The spread of a variable's observed values, and all its values with the others filled."""
    ordered = np.sort(values)
    first, end = np.searchsorted(ordered, -np.inf, "right"), np.searchsorted(ordered, np.inf)
    seen = ordered[first:end] if end > first else np.zeros(1)
    least, most = float(seen[0]), float(seen[-1])
    usual = uncoded(seen)
    fill, tail = float(usual[len(usual) // 2]), len(usual) // 100
    bottom, top = float(usual[tail]), float(usual[-1 - tail])
    reach = top - bottom if top > bottom else np.inf
    low, high = max(float(usual[0]), bottom - reach), min(float(usual[-1]), top + reach)
    infinite = bool(first or (end < len(ordered) and ordered[end] == np.inf))
    variable = replace(
        unlimited, fill=fill, low=low, high=high, trained=(least, most), fills_infinite=infinite
    )
    if not 0 < high - low < _WIDEST:
        return Spread(variable), values
    changes = seen[1:] != seen[:-1]
    distinct = 1 + int(np.count_nonzero(changes))
    least_positive = float(seen[min(int(np.searchsorted(seen, 0, "right")), len(seen) - 1)])
    spread = Spread(variable, distinct, least, bottom, least_positive, most, observed=len(seen))
    knots = seen[:-1][changes] if distinct <= BINS else _quantile_knots(seen, usual)
    spread.knots[: len(knots)] = knots
    spread.below = np.searchsorted(seen, spread.knots, "right")
    spread.steps = step_between(spread.knots, seen[np.minimum(spread.below, len(seen) - 1)])
    if len(seen) < len(values):
        values = np.nan_to_num(values, nan=fill, neginf=fill, posinf=fill)
        ordered = np.sort(values)
    spread.points = _chord_points(ordered, spread.knots)
    return spread, values


def step_between(low: Floats, high: Floats) -> Floats:
    """Only whole numbers survive a change of precision, so a step keeps clear of any other."""
    return np.where(low == np.rint(low), low, low / 2 + high / 2)


def _chord_points(ordered: Floats, knots: Floats) -> Floats:
    edges = np.concatenate([[0], np.searchsorted(ordered, knots, "right"), [len(ordered)]])
    inside = edges[:-1, None] + np.diff(edges)[:, None] * [0.2, 0.8]
    points: Floats = ordered[np.minimum(inside.astype(int), len(ordered) - 1)]
    return points


def _quantile_knots(seen: Floats, usual: Floats) -> Floats:
    """Codes at either end, or a pile such as a cap, get a step of their own."""
    below = seen[max(0, np.searchsorted(seen, usual[0]) - 1)]
    knots = np.append(usual[(_QUANTILES * (len(usual) - 1)).astype(int)], below)
    if usual[-1] < seen[-1]:
        knots = np.append(knots, usual[-1])
    elif seen[-2] == seen[-1]:
        knots = np.append(knots, seen[np.searchsorted(seen, seen[-1]) - 1])
    return np.unique(knots[knots < seen[-1]])
