"""Cost against score at each effort, and the effort that meets a budget."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from streamsel.data.storage import Json

#: A point this near to a budget meets it.
NEAR_SHARE = 0.02
#: Costs this close would print alike, so one of them is shown.
_ALIKE_SHARE = 0.002
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class FrontierPoint:
    """`cost` and `columns` are means over rows; `loss` and `score` are of held-out rows.

    `smooth` says that cost is near enough linear in effort from the point before.
    """

    effort: float
    cost: float
    columns: float
    loss: float
    score: float
    smooth: bool = False

    def row(self) -> Json:
        return {
            "mean_cost": self.cost,
            "mean_columns": self.columns,
            "score": self.score,
            "loss": self.loss,
        }


@dataclass(frozen=True)
class Plan:
    """A `share` of the cases get the effort `high`, and the others `low`."""

    low: float
    high: float
    share: float = 0.0

    def efforts(self, case_numbers: Tensor) -> Tensor:
        # Multiples of the golden ratio spread evenly, so any run of cases has nearly that share.
        lots = (case_numbers.double() * _GOLDEN + 0.5) % 1
        return torch.full_like(lots, self.low).masked_fill(lots < self.share, self.high)


@dataclass(frozen=True)
class Frontier:
    """Points of rising effort and cost. The first buys nothing."""

    points: tuple[FrontierPoint, ...]
    default_cost: float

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

    def within(self, cost: float) -> FrontierPoint:
        """The point of greatest effort whose mean cost is at most `cost`."""
        return [point for point in self.points if point.cost <= cost][-1]

    def shown(self, most: int) -> list[FrontierPoint]:
        """About `most` points of distinct cost, closest at the cheap end, and the default one."""
        costs = np.unique([point.cost for point in self.points])
        if len(costs) > most:
            goals = np.linspace(np.sqrt(costs[0]), np.sqrt(costs[-1]), max(most, 2))
            costs = costs[np.abs(np.sqrt(costs) - goals[:, None]).argmin(1)]
        kept = [self.default_cost]
        for cost in costs[::-1].tolist():
            if not any(math.isclose(cost, other, rel_tol=_ALIKE_SHARE) for other in kept):
                kept.append(cost)
        return [self.within(cost) for cost in sorted(kept)]

    @classmethod
    def from_json(cls, saved: Json) -> "Frontier":
        return cls(
            **{**saved, "points": tuple(FrontierPoint(**point) for point in saved["points"])}
        )
