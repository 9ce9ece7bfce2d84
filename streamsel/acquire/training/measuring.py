"""The frontier of a trained agent, measured on held-out rows."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

from streamsel.acquire.serving.agent import IDLE, Agent
from streamsel.acquire.serving.environment import FullRows
from streamsel.acquire.serving.frontier import NEAR_SHARE, Frontier, FrontierPoint
from streamsel.acquire.training.method import Lesson
from streamsel.data.frame import Floats

#: Interpolation joins neighbours this near in cost, and those within the second ratio where
#: the curve was seen to be straight. A lottery joins the others.
SMOOTH_RATIO, STRAIGHT_RATIO = 1.05, 1.2
#: More spending "would not help" once it could add only this share to the loss saved.
NEGLIGIBLE_SHARE = 0.003
#: The default budget gives up at most this share of the loss that can be saved.
MODEST_SHARE = 0.03
#: The search for jumps in cost ends at this step in effort, or at this many plays of the rows.
_FINEST_STEP, _MOST_POINTS = 1 / 1500, 110


@dataclass(frozen=True)
class _Trial:
    point: FrontierPoint
    believed: float  # The loss saved, by the predictor's own account, which has no label noise.


def measure(agent: Agent, lesson: Lesson, rows: FullRows, held_y: Floats) -> Frontier:
    """The frontier of a trained agent. `rows` begin with the held-out ones.

    Cost needs no label, so the training rows among them make its mean more exact.
    """
    outcome, n_held = lesson.outcome, len(held_y)
    targets = outcome.targets(held_y).to(lesson.environment.device)
    prior = outcome.prior(lesson.targets)
    trials: dict[float, _Trial] = {}

    def attempt(effort: float) -> None:
        final = lesson.play(agent, rows, effort)
        outputs = agent.outputs(final)
        point = FrontierPoint(
            effort,
            cost=float(final.spent.cpu().double().mean()),
            columns=float((final.turn > 0).sum()) / len(rows),
            loss=float(outcome.loss(outputs[:n_held], targets).mean()),
            score=outcome.score(outcome.prediction(outputs[:n_held]), held_y),
        )
        trials[effort] = _Trial(point, float(outcome.divergence(outputs, prior[None]).mean()))
        lesson.progress("Pricing the budgets", len(trials), None)

    for effort in (IDLE, *agent.efforts):
        attempt(effort)
    enough = (1 - NEGLIGIBLE_SHARE) * max(trial.believed for trial in trials.values())
    if len(agent.efforts) == 1:
        enough = math.inf  # An agent trained for one price is left as it was trained.
    straight: set[tuple[float, float]] = set()

    def smooth(low: FrontierPoint, high: FrontierPoint) -> bool:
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
    lesson.progress("Pricing the budgets", len(trials), len(trials))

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
