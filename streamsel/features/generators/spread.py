"""Where the values of one variable lie: what its limits, knots and bins are made from."""

from dataclasses import dataclass, field, replace

import numpy as np

from streamsel.data.codes import uncoded
from streamsel.data.frame import Floats
from streamsel.features.expressions.variables import Variable
from streamsel.kernels.binned import BINS
from streamsel.kernels.block import Indices

_QUANTILES = np.array([0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99])
#: Where in its bin's rows a chord meets the function.
_CHORD = np.array([0.2, 0.8])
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
    #: The least value above each knot.
    successors: Floats = field(default_factory=lambda: np.zeros(BINS - 1))
    #: Two values inside each bin, through which its chords are drawn.
    points: Floats = field(default_factory=lambda: np.zeros((BINS, 2)))

    @property
    def fenced(self) -> bool:
        return any(self.variable.cuts)


def spread_of(unlimited: Variable, values: Floats) -> tuple[Spread, Floats]:
    """The spread of a variable's observed values, and all its values with the others filled."""
    ordered = np.sort(values)
    first, end = ordered.searchsorted(-np.inf, "right"), ordered.searchsorted(np.inf)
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
    least_positive = float(seen[min(int(seen.searchsorted(0, "right")), len(seen) - 1)])
    spread = Spread(variable, distinct, least, bottom, least_positive, most, observed=len(seen))
    knots = seen[:-1][changes] if distinct <= BINS else _quantile_knots(seen, usual)
    spread.knots[: len(knots)] = knots
    spread.below = seen.searchsorted(spread.knots, "right")
    spread.successors = seen.take(spread.below, mode="clip")
    if len(seen) < len(values):
        values = np.where(np.isfinite(values), values, fill)
        ordered = np.sort(values)
    spread.points = _chord_points(ordered, spread.knots)
    return spread, values


def step_between(low: float, high: float) -> float:
    """Only whole numbers survive a change of precision, so a step keeps clear of any other."""
    return float(low if float(low).is_integer() else low / 2 + high / 2)


def _chord_points(ordered: Floats, knots: Floats) -> Floats:
    edges = np.concatenate([[0], ordered.searchsorted(knots, "right"), [len(ordered)]])
    inside = edges[:-1, None] + (edges[1:] - edges[:-1])[:, None] * _CHORD
    return np.asarray(ordered.take(inside.astype(int), mode="clip"))


def _quantile_knots(seen: Floats, usual: Floats) -> Floats:
    """Codes at either end, or a pile such as a cap, get a step of their own."""
    knots = set(usual[(_QUANTILES * (len(usual) - 1)).astype(int)].tolist())
    knots.add(seen[max(0, seen.searchsorted(usual[0]) - 1)])
    if usual[-1] < seen[-1]:
        knots.add(usual[-1])
    elif seen[-2] == seen[-1]:
        knots.add(seen[seen.searchsorted(seen[-1]) - 1])
    return np.array(sorted(knots - {seen[-1]}))
