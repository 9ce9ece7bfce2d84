"""The frontier of a trained agent: what each effort costs, and what it scores on held-out rows."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch

from streamsel.acquire.serving.environment import IDLE, Agent, Environment
from streamsel.acquire.serving.frontier import (
    FINEST_STEP,
    MODEST_SHARE,
    NEAR_SHARE,
    NEGLIGIBLE_SHARE,
    SMOOTH_RATIO,
    Frontier,
    Point,
)
from streamsel.acquire.training.data import TrainingData
from streamsel.data.frame import Floats

#: Mean costs are of the held-out rows, since the policy is surer of its training rows and asks
#: less. Those only make up the first number, or the second where paths are described.
_COSTED_ROWS, _DESCRIBED_ROWS = 200, 1200
#: Interpolation also joins neighbours within this ratio, where the curve was seen to be straight.
_STRAIGHT_RATIO = 1.2
#: With this many held-out rows of the rarest class, errors count as much as found as expected.
_AMPLE_CASES = 200
#: The search for jumps in cost ends at this many plays of the rows.
_MOST_POINTS = 110
#: One of the first fixed sets may yet beat the curve, if its loss is within this ratio of it.
_MOST_CONTENDERS, _CONTENDING_LOSS = 10, 1.15
#: A score's interval is from a jackknife over this many blocks, and this is Student's t for it.
_BLOCKS, _T = 20, 2.093


class Evaluation:
    """Costs need no label and are of the `costed` rows, in which every question has an answer.

    Scores are of the `held` rows as they really are. Rows that may depend on each other are
    neighbours there.
    """

    def __init__(self, agent: Agent, data: TrainingData) -> None:
        self.agent, self.data, self.environment = agent, data, Environment(data.pool)
        self.held, self.held_y, n_held = data.real, data.real_y, len(data.real)
        filled = torch.cat([data.held[:n_held], data.train[: max(_DESCRIBED_ROWS - n_held, 0)]])
        self.filled = filled.cpu().double().numpy()
        self.costed = self.filled[: max(_COSTED_ROWS, n_held)]

    def frontier(self, curve: list[Point], fixed: list[Point]) -> Frontier:
        points = tuple(with_fixed_sets(curve, fixed))
        if self.data.outcome.error_costs:
            best = _least_total(points, self.held_y)
            return Frontier(points, best.cost, best.effort, tuple(fixed))
        default = points[-1] if len(self.agent.efforts) == 1 else _modest(points)
        return Frontier(points, default.cost, None, tuple(fixed))

    def curve(self, fair_effort: float | None) -> list[Point]:
        """Points of rising cost, close enough to interpolate wherever the cost does not jump."""
        agent, points = self.agent, dict[float, Point]()

        def attempt(effort: float) -> None:
            points[effort] = self.priced(effort)
            self.data.progress("Pricing the budgets", len(points), None)

        for effort in (IDLE, *agent.efforts, *filter(None, [fair_effort])):
            attempt(effort)
        enough = (1 - NEGLIGIBLE_SHARE) * max(point.expected_saving for point in points.values())
        # An agent trained for one price is left as it was trained, and error costs say what helps.
        if len(agent.efforts) == 1 or self.data.outcome.error_costs:
            enough = math.inf
        straight: set[tuple[float, float]] = set()

        def smooth(low: Point, high: Point) -> bool:
            ratio = _STRAIGHT_RATIO if (low.effort, high.effort) in straight else SMOOTH_RATIO
            return agent.continuous and low.effort != IDLE and high.cost <= low.cost * ratio

        while agent.continuous and len(points) < _MOST_POINTS:
            gaps = [
                (low, high)
                for low, high in pairwise(rising(points, enough)[1:])
                if not smooth(low, high)
                and high.effort - low.effort > FINEST_STEP
                and (low.effort + high.effort) / 2 not in points
            ]
            if not gaps:
                break
            low, high = max(gaps, key=lambda gap: gap[1].effort - gap[0].effort)
            attempt(middle := (low.effort + high.effort) / 2)
            if math.isclose(2 * points[middle].cost, low.cost + high.cost, rel_tol=NEAR_SHARE):
                straight |= {(low.effort, middle), (middle, high.effort)}
        self.data.progress("Pricing the budgets", len(points), len(points))
        kept = [self.scored(point) for point in rising(points, enough)]
        return [kept[0], *(replace(b, smooth=smooth(a, b)) for a, b in pairwise(kept))]

    def priced(self, effort: float) -> Point:
        data, final = self.data, self.agent.play(self.environment, self.costed, effort)
        outputs, columns = self.agent.outputs(final), float((final.turn > 0).sum() / len(final))
        saving = float(data.loss.saved(data.environment.numbers(outputs)).mean())
        risk = data.outcome.risk(outputs) if data.outcome.error_costs else 0.0
        cost = float(final.spent.mean())
        return Point(effort, cost, columns, expected_saving=saving, expected_errors=risk)

    def scored(self, point: Point) -> Point:
        outcome, loss, y = self.data.outcome, self.data.loss, self.held_y
        final = self.agent.play(self.environment, self.held, point.effort)
        outputs = self.agent.final_outputs(final)
        prediction = outcome.prediction(outputs)
        blocks = np.arange(len(y)) * _BLOCKS // len(y)
        without = [outcome.score(prediction[blocks != b], y[blocks != b]) for b in set(blocks)]
        point = replace(
            point,
            loss=float(loss(torch.from_numpy(outputs), loss.targets(y)).mean()),
            score=outcome.score(prediction, y),
            margin=_T * math.sqrt((len(without) - 1) * np.var(without)),
        )
        if not outcome.error_costs:
            return point
        truth, decided = y.astype(np.intp), outcome.decide(prediction)
        hits = [decided[truth == k] == k for k in range(outcome.width)]
        return replace(
            point,
            error_cost=float(outcome.penalties[truth, decided].mean()),
            recalls=tuple(float(hit.mean()) if len(hit) else None for hit in hits),
        )


def contenders(curve: list[Point], fixed: list[Point]) -> list[int]:
    """The numbers of the fixed sets that are near enough to the curve to merit their own trees."""
    costs, losses = [t.cost for t in curve], [t.loss for t in curve]
    return [
        k
        for k, point in enumerate(fixed[:_MOST_CONTENDERS], 1)
        if point.loss < _CONTENDING_LOSS * np.interp(point.cost, costs, losses)
    ]


def with_fixed_sets(curve: list[Point], fixed: list[Point]) -> list[Point]:
    """The curve, with each fixed set that beats it at its cost in both score and loss.

    Such a set takes the place of the dearer points that do no better. Beyond the curve's end,
    where more was not expected to help, it must win by a margin, or it would by chance.
    """
    most, margin = curve[-1].cost, MODEST_SHARE * abs(curve[0].loss - curve[-1].loss)
    for mine in fixed:
        costs = [other.cost for other in curve]
        loss = np.interp(mine.cost, costs, [other.loss for other in curve])
        score = np.interp(mine.cost, costs, [other.score for other in curve])
        if mine.cost > most:
            loss -= margin
        if mine.loss < loss and mine.score > score:
            n_cheaper = max(bisect_left(costs, mine.cost), 1)
            later = curve[n_cheaper:]
            while later and (later[0].loss >= mine.loss or later[0].cost == mine.cost):
                del later[0]
            later[:1] = [replace(point, smooth=False) for point in later[:1]]
            curve = [*curve[:n_cheaper], mine, *later]
    return curve


def rising(points: dict[float, Point], enough: float) -> list[Point]:
    """The points in order of effort along which cost never falls, until `enough` is saved.

    Where the first purchase is barely worth its price, an agent may dither at a high cost. A
    later point that does about as well for clearly less takes the place of such ones.
    """
    kept: list[Point] = []
    for _, point in sorted(points.items()):
        while (
            len(kept) > 1
            and point.cost < (1 - NEAR_SHARE) * kept[-1].cost
            and point.expected_saving >= (1 - MODEST_SHARE) * kept[-1].expected_saving
        ):
            kept.pop()
        if not kept or point.cost >= kept[-1].cost:
            kept.append(point)
    last = next((k for k, point in enumerate(kept) if point.expected_saving >= enough), len(kept))
    return kept[: last + 1]


def _modest(points: Sequence[Point]) -> Point:
    gain = points[-1].expected_saving - points[0].expected_saving
    modest = next(
        t
        for t in points
        if points[-1].expected_saving - t.expected_saving <= MODEST_SHARE * abs(gain)
    )
    # The predictor may believe in gains that held-out rows do not bear out.
    best = min(points, key=lambda point: point.loss)
    return min(modest, best, key=lambda point: point.cost)


def _least_total(points: Sequence[Point], held_y: Floats) -> Point:
    """The errors found among few rows are a noisy guide, so they lean on the errors expected."""
    rarest = np.unique(held_y, return_counts=True)[1].min()
    trust = rarest / (rarest + _AMPLE_CASES)

    def total(point: Point) -> float:
        found = point.error_cost or 0
        return float(point.cost + trust * found + (1 - trust) * point.expected_errors)

    return min(points, key=total)
