"""Cost against score at each effort, and the effort that meets a budget."""

import math
from dataclasses import asdict, dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from streamsel.acquire.agent import IDLE, Agent, Problem
from streamsel.acquire.environment import Rows, State
from streamsel.frame import Floats
from streamsel.storage import Json

#: Neighbouring points this near in cost are joined by interpolation; others by a lottery.
SMOOTH_RATIO = 1.06
#: A point this near to a budget meets it.
NEAR_SHARE = 0.02
#: More spending "would not help" once it could add only this share to the loss saved.
NEGLIGIBLE_SHARE = 0.003
#: The default budget gives up at most this share of the loss that can be saved.
MODEST_SHARE = 0.03
_FINEST_STEP = 1 / 1500
_MOST_POINTS = 110
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Point:
    """`cost` and `columns` are means over rows; `loss` and `score` are of held-out rows."""

    effort: float
    cost: float
    columns: float
    loss: float
    score: float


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
    continuous: bool
    default_cost: float

    def plan(self, mean_cost: float) -> Plan:
        nearest = min(self.points, key=lambda point: abs(point.cost - mean_cost))
        for low, high in pairwise(self.points):
            if not low.cost <= mean_cost < high.cost:
                continue
            share = (mean_cost - low.cost) / (high.cost - low.cost)
            if self.continuous and high.cost <= low.cost * SMOOTH_RATIO:
                effort = low.effort + share * (high.effort - low.effort)
                return Plan(effort, effort)
            if abs(nearest.cost - mean_cost) > NEAR_SHARE * mean_cost:
                return Plan(low.effort, high.effort, share)
        return Plan(nearest.effort, nearest.effort)

    def within(self, cost: float) -> Plan:
        """The greatest effort whose mean cost is at most `cost`, for every case alike."""
        effort = max(point.effort for point in self.points if point.cost <= cost)
        return Plan(effort, effort)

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
    while agent.continuous and len(trials) < _MOST_POINTS:
        gaps = [
            (high.effort - low.effort, (low.effort + high.effort) / 2)
            for low, high in pairwise(t.point for t in _rising(trials, enough))
            if low.effort != IDLE and high.cost > low.cost * SMOOTH_RATIO
        ]
        width, middle = max((gap for gap in gaps if gap[1] not in trials), default=(0.0, 0.0))
        if width < _FINEST_STEP:
            break
        attempt(middle)
    problem.progress("Pricing the budgets", len(trials), len(trials))

    kept = _rising(trials, enough)
    gain = kept[-1].believed - kept[0].believed
    modest = next(t for t in kept if kept[-1].believed - t.believed <= MODEST_SHARE * abs(gain))
    # The predictor may believe in gains that held-out rows do not bear out.
    best = min(kept, key=lambda trial: trial.point.loss)
    default = kept[-1] if len(agent.efforts) == 1 else min(modest, best, key=lambda t: t.point.cost)
    return Frontier(tuple(t.point for t in kept), agent.continuous, default.point.cost)


def _rising(trials: dict[float, _Trial], enough: float) -> list[_Trial]:
    """The trials in order of effort along which cost never falls, until `enough` is saved."""
    kept: list[_Trial] = []
    for _, trial in sorted(trials.items()):
        if not kept or trial.point.cost >= kept[-1].point.cost:
            kept.append(trial)
            if trial.believed >= enough:
                break
    return kept


def thinned(points: tuple[Point, ...], most: int) -> list[Point]:
    """About `most` points of distinct cost, closest together at the cheap end."""
    distinct = list({point.cost: point for point in points}.values())
    if len(distinct) <= most:
        return distinct
    roots = np.sqrt([point.cost for point in distinct])
    picks = {int(np.abs(roots - goal).argmin()) for goal in np.linspace(0, roots[-1], most)}
    return [distinct[k] for k in sorted(picks)]
