"""Cost against score at each effort, and the effort that meets a budget."""

import math
from dataclasses import asdict, dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from streamsel.acquire.agent import IDLE, Agent, Problem
from streamsel.acquire.environment import Rows, State
from streamsel.data.frame import Floats
from streamsel.data.storage import Json

#: Interpolation joins neighbours this near in cost, and those within the second ratio where
#: the curve was seen to be straight. A lottery joins the others.
SMOOTH_RATIO, STRAIGHT_RATIO = 1.05, 1.2
#: A point this near to a budget meets it.
NEAR_SHARE = 0.02
#: More spending "would not help" once it could add only this share to the loss saved.
NEGLIGIBLE_SHARE = 0.003
#: The default budget gives up at most this share of the loss that can be saved.
MODEST_SHARE = 0.03
_ALIKE_SHARE = 0.002
_FINEST_STEP = 1 / 1500
_MOST_POINTS = 110
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Point:
    """`cost` and `columns` are means over rows; `loss` and `score` are of held-out rows.

    `smooth` says that cost is near enough linear in effort from the point before.
    """

    effort: float
    cost: float
    columns: float
    loss: float
    score: float
    smooth: bool = False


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

    points: tuple[Point, ...]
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

    def within(self, cost: float) -> Point:
        """The point of greatest effort whose mean cost is at most `cost`."""
        return [point for point in self.points if point.cost <= cost][-1]

    def shown(self, most: int) -> list[Point]:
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

    def to_json(self) -> Json:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: Json) -> "Frontier":
        return cls(**{**saved, "points": tuple(Point(**point) for point in saved["points"])})


@dataclass(frozen=True)
class _Trial:
    point: Point
    believed: float  # The loss saved, by the predictor's own account, which has no label noise.


def play_all(agent: Agent, problem: Problem, rows: Rows, effort: float) -> State:
    environment = problem.environment
    efforts = environment.tensor(effort).expand(len(rows))
    return environment.play(agent.chooser(efforts), rows, environment.start(len(rows)))


def measure(agent: Agent, problem: Problem, rows: Rows, held_y: Floats) -> Frontier:
    """The frontier of a trained agent. `rows` begin with the held-out ones.

    Cost needs no label, so the training rows among them make its mean more exact.
    """
    outcome, n_held = problem.outcome, len(held_y)
    targets = outcome.targets(held_y).to(problem.environment.device)
    prior = outcome.prior(problem.targets)
    trials: dict[float, _Trial] = {}

    def attempt(effort: float) -> None:
        final = play_all(agent, problem, rows, effort)
        outputs = agent.outputs(final)
        point = Point(
            effort,
            cost=float(final.spent.cpu().double().mean()),
            columns=float((final.turn > 0).sum()) / len(rows),
            loss=float(outcome.loss(outputs[:n_held], targets).mean()),
            score=outcome.score(outcome.prediction(outputs[:n_held]), held_y),
        )
        trials[effort] = _Trial(point, float(outcome.divergence(outputs, prior[None]).mean()))
        problem.progress("Pricing the budgets", len(trials), None)

    for effort in (IDLE, *agent.efforts):
        attempt(effort)
    enough = (1 - NEGLIGIBLE_SHARE) * max(trial.believed for trial in trials.values())
    if len(agent.efforts) == 1:
        enough = math.inf  # An agent trained for one price is left as it was trained.
    straight: set[tuple[float, float]] = set()

    def smooth(low: Point, high: Point) -> bool:
        ratio = STRAIGHT_RATIO if (low.effort, high.effort) in straight else SMOOTH_RATIO
        return agent.continuous and low.effort != IDLE and high.cost <= low.cost * ratio

    while agent.continuous and len(trials) < _MOST_POINTS:
        gaps = [
            (low, high)
            for low, high in pairwise(trial.point for trial in _rising(trials, enough)[1:])
            if not smooth(low, high)
            and high.effort - low.effort > _FINEST_STEP
            and (low.effort + high.effort) / 2 not in trials
        ]
        if not gaps:
            break
        low, high = max(gaps, key=lambda gap: gap[1].effort - gap[0].effort)
        attempt(middle := (low.effort + high.effort) / 2)
        if math.isclose(2 * trials[middle].point.cost, low.cost + high.cost, rel_tol=NEAR_SHARE):
            straight |= {(low.effort, middle), (middle, high.effort)}
    problem.progress("Pricing the budgets", len(trials), len(trials))

    kept = _rising(trials, enough)
    gain = kept[-1].believed - kept[0].believed
    modest = next(t for t in kept if kept[-1].believed - t.believed <= MODEST_SHARE * abs(gain))
    # The predictor may believe in gains that held-out rows do not bear out.
    best = min(kept, key=lambda trial: trial.point.loss)
    default = kept[-1] if len(agent.efforts) == 1 else min(modest, best, key=lambda t: t.point.cost)
    joined = (replace(b.point, smooth=smooth(a.point, b.point)) for a, b in pairwise(kept))
    return Frontier((kept[0].point, *joined), default.point.cost)


def _rising(trials: dict[float, _Trial], enough: float) -> list[_Trial]:
    """The trials in order of effort along which cost never falls, until `enough` is saved."""
    kept: list[_Trial] = []
    for _, trial in sorted(trials.items()):
        if not kept or trial.point.cost >= kept[-1].point.cost:
            kept.append(trial)
            if trial.believed >= enough:
                break
    return kept
