"""The frontier of a trained agent, measured on held-out rows."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from streamsel.acquire.serving.agent import IDLE
from streamsel.acquire.serving.environment import FullRows
from streamsel.acquire.serving.frontier import (
    FINEST_STEP,
    MODEST_SHARE,
    NEAR_SHARE,
    SMOOTH_RATIO,
    Frontier,
    FrontierPoint,
)
from streamsel.acquire.training.method import Lesson, TorchAgent
from streamsel.data.frame import Floats

#: Interpolation also joins neighbours within this ratio, where the curve was seen to be straight.
STRAIGHT_RATIO = 1.2
#: More spending "would not help" once it could add only this share to the loss saved.
NEGLIGIBLE_SHARE = 0.003
#: With this many held-out rows of the rarest class, errors count as much as found as believed.
_AMPLE_CASES = 200
#: The search for jumps in cost ends at this many plays of the rows.
_MOST_POINTS = 110


@dataclass(frozen=True)
class _Trial:
    """The loss saved and the cost of errors by the predictor's own account, without label noise."""

    point: FrontierPoint
    believed: float
    risk: float = 0.0


def measure(agent: TorchAgent, lesson: Lesson, rows: FullRows, held_y: Floats) -> Frontier:
    """The frontier of a trained agent. `rows` begin with the held-out ones.

    Cost needs no label, so the training rows among them make its mean more exact.
    """
    trials: dict[float, _Trial] = {}

    def attempt(effort: float) -> None:
        trials[effort] = _trial(agent, lesson, rows, held_y, effort)
        lesson.progress("Pricing the budgets", len(trials), None)

    for effort in (IDLE, *agent.efforts):
        attempt(effort)
    enough = (1 - NEGLIGIBLE_SHARE) * max(trial.believed for trial in trials.values())
    if agent.fair_effort is not None:
        attempt(agent.fair_effort)
    # An agent trained for one price is left as it was trained, and error costs say what helps.
    if len(agent.efforts) == 1 or lesson.outcome.error_costs:
        enough = math.inf
    straight: set[tuple[float, float]] = set()

    def smooth(low: FrontierPoint, high: FrontierPoint) -> bool:
        ratio = STRAIGHT_RATIO if (low.effort, high.effort) in straight else SMOOTH_RATIO
        return agent.continuous and low.effort != IDLE and high.cost <= low.cost * ratio

    while agent.continuous and len(trials) < _MOST_POINTS:
        gaps = [
            (low, high)
            for low, high in pairwise(trial.point for trial in _rising(trials, enough)[1:])
            if not smooth(low, high)
            and high.effort - low.effort > FINEST_STEP
            and (low.effort + high.effort) / 2 not in trials
        ]
        if not gaps:
            break
        low, high = max(gaps, key=lambda gap: gap[1].effort - gap[0].effort)
        attempt(middle := (low.effort + high.effort) / 2)
        if math.isclose(2 * trials[middle].point.cost, low.cost + high.cost, rel_tol=NEAR_SHARE):
            straight |= {(low.effort, middle), (middle, high.effort)}
    lesson.progress("Pricing the budgets", len(trials), len(trials))

    kept = _rising(trials, enough)
    joined = (replace(b.point, smooth=smooth(a.point, b.point)) for a, b in pairwise(kept))
    points = (kept[0].point, *joined)
    if lesson.outcome.error_costs:
        best = _least_total(kept, held_y)
        return Frontier(points, best.cost, best.effort)
    return Frontier(points, (points[-1] if len(agent.efforts) == 1 else _modest(kept)).cost)


def _trial(
    agent: TorchAgent, lesson: Lesson, rows: FullRows, held_y: Floats, effort: float
) -> _Trial:
    outcome, loss, n_held = lesson.outcome, lesson.loss, len(held_y)
    final = lesson.play(agent, rows, effort)
    outputs = agent.outputs(final)
    prediction = outcome.prediction(outputs.cpu().double().numpy())
    point = FrontierPoint(
        effort,
        cost=float(final.spent.cpu().double().mean()),
        columns=float((final.turn > 0).sum()) / len(rows),
        loss=float(loss(outputs[:n_held], loss.targets(held_y).to(outputs.device)).mean()),
        score=outcome.score(prediction[:n_held], held_y),
    )
    believed = float(lesson.worth(outputs, loss.prior(lesson.targets)[None]).mean())
    if not outcome.error_costs:
        return _Trial(point, believed)
    truth, decided = held_y.astype(np.intp), outcome.decide(prediction[:n_held])
    hits = [decided[truth == k] == k for k in range(outcome.width)]
    point = replace(
        point,
        error_cost=float(outcome.penalties[truth, decided].mean()),
        recalls=tuple(float(hit.mean()) if len(hit) else None for hit in hits),
    )
    risk = (outcome.chances(prediction) @ outcome.penalties).min(1).mean()
    return _Trial(point, believed, float(risk))


def _modest(trials: list[_Trial]) -> FrontierPoint:
    gain = trials[-1].believed - trials[0].believed
    modest = next(t for t in trials if trials[-1].believed - t.believed <= MODEST_SHARE * abs(gain))
    # The predictor may believe in gains that held-out rows do not bear out.
    best = min(trials, key=lambda trial: trial.point.loss)
    return min(modest.point, best.point, key=lambda point: point.cost)


def _least_total(trials: list[_Trial], held_y: Floats) -> FrontierPoint:
    """The errors found among few rows are a noisy guide, so they lean on the errors believed."""
    rarest = np.unique(held_y, return_counts=True)[1].min()
    trust = rarest / (rarest + _AMPLE_CASES)

    def total(trial: _Trial) -> float:
        found = trial.point.error_cost or 0
        return float(trial.point.cost + trust * found + (1 - trust) * trial.risk)

    return min(trials, key=total).point


def _rising(trials: dict[float, _Trial], enough: float) -> list[_Trial]:
    """The trials in order of effort along which cost never falls, until `enough` is saved.

    Where the first purchase is barely worth its price, an agent may dither at a high cost. A
    later trial that does about as well for clearly less takes the place of such ones.
    """
    kept: list[_Trial] = []
    for _, trial in sorted(trials.items()):
        while len(kept) > 1 and _outdoes(trial, kept[-1]):
            kept.pop()
        if not kept or trial.point.cost >= kept[-1].point.cost:
            kept.append(trial)
    last = next((k for k, trial in enumerate(kept) if trial.believed >= enough), len(kept))
    return kept[: last + 1]


def _outdoes(later: _Trial, earlier: _Trial) -> bool:
    cheaper = later.point.cost < (1 - NEAR_SHARE) * earlier.point.cost
    return cheaper and later.believed >= (1 - MODEST_SHARE) * earlier.believed
