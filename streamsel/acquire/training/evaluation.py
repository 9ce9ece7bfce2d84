"""The frontier of a trained agent: what each effort costs, and what it scores on held-out rows."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from streamsel.acquire.serving.agent import IDLE, Agent
from streamsel.acquire.serving.environment import Environment, FullRows
from streamsel.acquire.serving.frontier import (
    FINEST_STEP,
    MODEST_SHARE,
    NEAR_SHARE,
    NEGLIGIBLE_SHARE,
    SMOOTH_RATIO,
    Frontier,
    FrontierPoint,
)
from streamsel.acquire.training.method import TrainingData
from streamsel.data.frame import Floats

#: Interpolation also joins neighbours within this ratio, where the curve was seen to be straight.
_STRAIGHT_RATIO = 1.2
#: With this many held-out rows of the rarest class, errors count as much as found as believed.
_AMPLE_CASES = 200
#: The search for jumps in cost ends at this many plays of the rows.
_MOST_POINTS = 110
#: One of the first fixed sets may yet beat the curve, if its loss is within this ratio of it.
_MOST_CONTENDERS, _CONTENDING_LOSS = 10, 1.15
#: A score's interval is from a jackknife over this many blocks, and this is Student's t for it.
_BLOCKS, _T = 20, 2.093


@dataclass(frozen=True)
class Trial:
    """The loss saved and the cost of errors by the predictor's own account, without label noise."""

    point: FrontierPoint
    believed: float
    risk: float = 0.0


@dataclass(frozen=True)
class Evaluation:
    """Costs need no label and are of the `costed` rows, in which every question has an answer.

    Scores are of the `held` rows as they really are. Rows that may depend on each other are
    neighbours there.
    """

    agent: Agent
    environment: Environment
    data: TrainingData
    costed: FullRows
    held: FullRows
    held_y: Floats

    def fixed(self) -> list[Trial]:
        """A trial of each of the agent's fixed sets."""
        efforts = (IDLE - k for k in range(1, len(self.agent.fixed_sets)))
        return [self._scored(self._trial(effort, self.costed)) for effort in efforts]

    def frontier(self, curve: list[Trial]) -> Frontier:
        fixed = self.fixed()
        trials = with_fixed_sets(curve, fixed)
        points, beside = (tuple(trial.point for trial in some) for some in (trials, fixed))
        if self.data.outcome.error_costs:
            best = _least_total(trials, self.held_y)
            return Frontier(points, best.cost, best.effort, beside)
        default = points[-1] if len(self.agent.efforts) == 1 else _modest(trials)
        return Frontier(points, default.cost, None, beside)

    def curve(self, fair_effort: float | None) -> list[Trial]:
        """Trials of rising cost, close enough to interpolate wherever the cost does not jump."""
        agent, trials = self.agent, dict[float, Trial]()

        def attempt(effort: float) -> None:
            trials[effort] = self._trial(effort, self.costed)
            self.data.progress("Pricing the budgets", len(trials), None)

        for effort in (IDLE, *agent.efforts, *filter(None, [fair_effort])):
            attempt(effort)
        enough = (1 - NEGLIGIBLE_SHARE) * max(trial.believed for trial in trials.values())
        # An agent trained for one price is left as it was trained, and error costs say what helps.
        if len(agent.efforts) == 1 or self.data.outcome.error_costs:
            enough = math.inf
        straight: set[tuple[float, float]] = set()

        def smooth(low: FrontierPoint, high: FrontierPoint) -> bool:
            ratio = _STRAIGHT_RATIO if (low.effort, high.effort) in straight else SMOOTH_RATIO
            return agent.continuous and low.effort != IDLE and high.cost <= low.cost * ratio

        while agent.continuous and len(trials) < _MOST_POINTS:
            gaps = [
                (low, high)
                for low, high in pairwise(trial.point for trial in rising(trials, enough)[1:])
                if not smooth(low, high)
                and high.effort - low.effort > FINEST_STEP
                and (low.effort + high.effort) / 2 not in trials
            ]
            if not gaps:
                break
            low, high = max(gaps, key=lambda gap: gap[1].effort - gap[0].effort)
            attempt(middle := (low.effort + high.effort) / 2)
            if math.isclose(
                2 * trials[middle].point.cost, low.cost + high.cost, rel_tol=NEAR_SHARE
            ):
                straight |= {(low.effort, middle), (middle, high.effort)}
        self.data.progress("Pricing the budgets", len(trials), len(trials))
        kept = [self._scored(trial) for trial in rising(trials, enough)]
        return [kept[0], *(_changed(b, smooth=smooth(a.point, b.point)) for a, b in pairwise(kept))]

    def _trial(self, effort: float, rows: FullRows) -> Trial:
        data, final = self.data, self.agent.play(self.environment, rows, effort)
        outputs, columns = self.agent.outputs(final), float((final.turn > 0).sum() / len(rows))
        prior = data.loss.prior(data.targets)[None]
        believed = float(data.loss_saved(data.environment.numbers(outputs), prior).mean())
        point = FrontierPoint(effort, float(final.spent.mean()), columns)
        if not data.outcome.error_costs:
            return Trial(point, believed)
        risks = data.outcome.means(outputs) @ data.outcome.penalties
        return Trial(point, believed, float(risks.min(1).mean()))

    def _scored(self, trial: Trial) -> Trial:
        outcome, loss, y = self.data.outcome, self.data.loss, self.held_y
        final = self.agent.play(self.environment, self.held, trial.point.effort)
        outputs = self.agent.final_outputs(final)
        prediction = outcome.prediction(outputs)
        blocks = np.arange(len(y)) * _BLOCKS // len(y)
        without = [outcome.score(prediction[blocks != b], y[blocks != b]) for b in set(blocks)]
        trial = _changed(
            trial,
            loss=float(loss(torch.from_numpy(outputs), loss.targets(y)).mean()),
            score=outcome.score(prediction, y),
            margin=_T * math.sqrt((len(without) - 1) * np.var(without)),
        )
        if not outcome.error_costs:
            return trial
        truth, decided = y.astype(np.intp), outcome.decide(prediction)
        hits = [decided[truth == k] == k for k in range(outcome.width)]
        return _changed(
            trial,
            error_cost=float(outcome.penalties[truth, decided].mean()),
            recalls=tuple(float(hit.mean()) if len(hit) else None for hit in hits),
        )


def contenders(curve: list[Trial], fixed: list[Trial]) -> list[int]:
    """The numbers of the fixed sets that are near enough to the curve to merit their own trees."""
    costs, losses = [t.point.cost for t in curve], [t.point.loss for t in curve]
    return [
        k
        for k, trial in enumerate(fixed[:_MOST_CONTENDERS], 1)
        if trial.point.loss < _CONTENDING_LOSS * np.interp(trial.point.cost, costs, losses)
    ]


def with_fixed_sets(curve: list[Trial], fixed: list[Trial]) -> list[Trial]:
    """The curve, with each fixed set that beats it at its cost in both score and loss.

    Such a set takes the place of the dearer trials that do no better.
    """
    for trial in fixed:
        mine, costs = trial.point, [other.point.cost for other in curve]
        loss = np.interp(mine.cost, costs, [other.point.loss for other in curve])
        score = np.interp(mine.cost, costs, [other.point.score for other in curve])
        if mine.loss < loss and mine.score > score:
            cheaper = [
                other for other in curve if other.point.cost < mine.cost or other is curve[0]
            ]
            later = curve[len(cheaper) :]
            while later and (later[0].point.loss >= mine.loss or later[0].point.cost == mine.cost):
                del later[0]
            curve = [
                *cheaper,
                trial,
                *(_changed(one, smooth=False) for one in later[:1]),
                *later[1:],
            ]
    return curve


def rising(trials: dict[float, Trial], enough: float) -> list[Trial]:
    """The trials in order of effort along which cost never falls, until `enough` is saved.

    Where the first purchase is barely worth its price, an agent may dither at a high cost. A
    later trial that does about as well for clearly less takes the place of such ones.
    """
    kept: list[Trial] = []
    for _, trial in sorted(trials.items()):
        while (
            len(kept) > 1
            and trial.point.cost < (1 - NEAR_SHARE) * kept[-1].point.cost
            and trial.believed >= (1 - MODEST_SHARE) * kept[-1].believed
        ):
            kept.pop()
        if not kept or trial.point.cost >= kept[-1].point.cost:
            kept.append(trial)
    last = next((k for k, trial in enumerate(kept) if trial.believed >= enough), len(kept))
    return kept[: last + 1]


def _modest(trials: list[Trial]) -> FrontierPoint:
    gain = trials[-1].believed - trials[0].believed
    modest = next(t for t in trials if trials[-1].believed - t.believed <= MODEST_SHARE * abs(gain))
    # The predictor may believe in gains that held-out rows do not bear out.
    best = min(trials, key=lambda trial: trial.point.loss)
    return min(modest.point, best.point, key=lambda point: point.cost)


def _least_total(trials: list[Trial], held_y: Floats) -> FrontierPoint:
    """The errors found among few rows are a noisy guide, so they lean on the errors believed."""
    rarest = np.unique(held_y, return_counts=True)[1].min()
    trust = rarest / (rarest + _AMPLE_CASES)

    def total(trial: Trial) -> float:
        found = trial.point.error_cost or 0
        return float(trial.point.cost + trust * found + (1 - trust) * trial.risk)

    return min(trials, key=total).point


def _changed(trial: Trial, **figures: Any) -> Trial:
    return replace(trial, point=replace(trial.point, **figures))
