"""A policy's frontier of cost and loss, and the plan of efforts by which it meets a budget."""

import hashlib
import math
import string
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.acquire.serving.environment import IDLE
from streamsel.data.frame import Floats, as_labels
from streamsel.data.storage import Json

#: Interpolation joins efforts whose costs are within this ratio. A lottery joins the others.
SMOOTH_RATIO = 1.05
#: The search for a jump in cost ends at this step in effort.
FINEST_STEP = 1 / 1500
#: The default budget gives up at most this share of the loss that can be saved.
MODEST_SHARE = 0.03
#: More spending "would not help" once it could add only this share to the loss saved.
NEGLIGIBLE_SHARE = 0.003
#: A point this near to a budget meets it.
NEAR_SHARE = 0.02
#: Costs this close would print alike, so one of them is shown.
_ALIKE_SHARE = 0.002
#: With more digits, a multiple of the golden ratio would have no fraction left.
_COUNTED_DIGITS = 8
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Point:
    """`cost` and `columns` are means over rows; the other figures are of held-out rows.

    `smooth` says that cost is near enough linear in effort from the point before. With error
    costs, `error_cost` is their mean, and a recall is None for a class that no such row had.
    `margin` is half the width of the score's 95% interval. The `expected_saving` in loss and the
    `expected_errors` in money are by the predictor's own account, and free of the labels' noise.
    """

    effort: float
    cost: float
    columns: float = 0.0
    loss: float = 0.0
    score: float = 0.0
    smooth: bool = False
    error_cost: float | None = None
    recalls: tuple[float | None, ...] = ()
    margin: float | None = None
    expected_saving: float = 0.0
    expected_errors: float = 0.0

    @property
    def is_fixed(self) -> bool:
        """Whether every case buys the same set of columns."""
        return self.effort < IDLE

    def row(self, classes: Sequence[Any]) -> Json:
        row: Json = {"mean_cost": self.cost, "mean_columns": self.columns}
        row |= {"score": self.score, "loss": self.loss}
        if self.margin is not None:
            row |= {"margin": self.margin, "fixed_set": self.is_fixed}
        if self.error_cost is not None:
            row |= {f"recall_{c}": recall for c, recall in zip(classes, self.recalls, strict=True)}
            row |= {"error_cost": self.error_cost, "total_cost": self.cost + self.error_cost}
        return row


@dataclass(frozen=True)
class Plan:
    """The cases whose lot is under `share` get the effort `high`, and the others `low`."""

    low: float
    high: float
    share: float = 0.0

    def efforts(self, lots: Floats) -> Floats:
        return np.where(lots < self.share, self.high, self.low)


def lots(numbers: Any, keys: pa.Array | pa.ChunkedArray | None) -> Floats:
    """Each case's lot: from its key's text alone, or else from its number. With neither it is NaN.

    Multiples of the golden ratio spread evenly, so any run of cases has nearly each share. So do
    keys that count up, as "p1" and "p2" do.
    """
    drawn = (np.asarray(numbers, np.float64) * _GOLDEN + 0.5) % 1
    for row, label in enumerate(() if keys is None else as_labels(keys, "key").to_pylist()):
        if label is not None:
            count = label[len(label.rstrip(string.digits)) :][-_COUNTED_DIGITS:]
            stem = hashlib.sha256(label.removesuffix(count).encode()).digest()
            drawn[row] = (int.from_bytes(stem[:6]) / 2**48 + int(count or 0) * _GOLDEN) % 1
    return drawn


@dataclass(frozen=True)
class Frontier:
    """Points of rising cost. The first buys nothing. `fixed` has those of all the fixed sets.

    With error costs, `default_effort` is the one at which prices and errors cost least together.
    """

    points: tuple[Point, ...]
    default_cost: float
    default_effort: float | None = None
    fixed: tuple[Point, ...] = ()

    @property
    def top_effort(self) -> float:
        return max(point.effort for point in self.points)

    def plan(self, mean_cost: float) -> Plan:
        nearest = min(self.points, key=lambda point: abs(point.cost - mean_cost))
        for low, high in pairwise(self.points):
            if not low.cost <= mean_cost < high.cost:
                continue
            share = (mean_cost - low.cost) / (high.cost - low.cost)
            if high.smooth:
                effort = low.effort + share * (high.effort - low.effort)
                return Plan(effort, effort)
            if abs(nearest.cost - mean_cost) > NEAR_SHARE * mean_cost:
                return Plan(low.effort, high.effort, share)
        return Plan(nearest.effort, nearest.effort)

    @property
    def default(self) -> Point:
        chosen = (point for point in self.points if point.effort == self.default_effort)
        return next(chosen, None) or self.within(self.default_cost)

    def adaptive(self, effort: float) -> float:
        """`effort`, or for a fixed set the least that is not one and spends as much."""
        cost = next((p.cost for p in self.points if p.is_fixed and p.effort == effort), None)
        if cost is None:
            return effort
        dearer = (p.effort for p in self.points if p.cost >= cost and not p.is_fixed)
        return next(dearer, self.top_effort)

    def within(self, cost: float) -> Point:
        """The last point whose mean cost is at most `cost`."""
        return [point for point in self.points if point.cost <= cost][-1]

    def shown(self, most: int) -> list[Point]:
        """About `most` points of distinct cost, closest at the cheap end, and the default one."""
        costs = np.unique([point.cost for point in self.points])
        if len(costs) > most:
            goals = np.linspace(np.sqrt(costs[0]), np.sqrt(costs[-1]), max(most, 2))
            costs = costs[np.abs(np.sqrt(costs) - goals[:, None]).argmin(1)]
        kept = [self.default]
        for cost in costs[::-1].tolist():
            if not any(math.isclose(cost, other.cost, rel_tol=_ALIKE_SHARE) for other in kept):
                kept.append(self.within(cost))
        return sorted(kept, key=lambda point: point.cost)
