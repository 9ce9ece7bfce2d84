"""From training rows to a measured policy, with what its report shows and its simulations need."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from streamsel.acquire.serving.budget import GROUPS, QUANTILES, SUMMARY
from streamsel.acquire.serving.environment import IDLE, STOP, CaseState, Tensors, queries_of
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.serving.scales import LabelScale
from streamsel.acquire.serving.strategy import Strategy
from streamsel.acquire.training.boosting import Boosting
from streamsel.acquire.training.data import TrainingData
from streamsel.acquire.training.evaluation import Evaluation, contenders
from streamsel.acquire.training.method import Method, seeded
from streamsel.data.frame import Floats
from streamsel.data.storage import Json
from streamsel.errors import FEWEST_NAMED, abridged
from streamsel.kernels.block import Indices

#: Rows are alike if they agree in their prediction and in this many of the columns most asked for.
_COLUMNS_COMPARED = 24
_PATHS, _DEPTH, _BINS = 12, 3, 10
#: A branch of the tree has at least this share of the cases. A branch or a path has this many.
_LEAST_SHARE, _LEAST_CASES = 0.03, 10


def train(method: Method[Any], data: TrainingData, seed: int) -> Strategy:
    """Train in torch, and then measure the agent as it is served from the stored weights."""
    pool, outcome = data.pool, data.outcome
    with seeded(seed):
        trained = method.build(pool, outcome).to(data.environment.device)
    method.train(trained, data)
    weights = {name: tensor.cpu().numpy() for name, tensor in trained.state_dict().items()}
    boosting: Boosting | None = getattr(trained, "boosting", None)

    def tensors() -> Tensors:
        return {**weights, **(boosting.tensors() if boosting else {})}

    evaluation = Evaluation(method.serve(tensors(), pool, outcome), data)
    curve, n_sets = evaluation.curve(trained.fair_effort), len(evaluation.agent.fixed_sets)
    fixed = [evaluation.scored(evaluation.priced(IDLE - k)) for k in range(1, n_sets)]
    if boosting:
        for k in contenders(curve, fixed):
            boosting.grow(k)
            evaluation.agent = method.serve(tensors(), pool, outcome)
            fixed[k - 1] = evaluation.scored(fixed[k - 1])
    frontier = evaluation.frontier(curve, fixed)
    provenance = replace(data.provenance, **review(evaluation, frontier.default.effort))
    if boosting:
        boosting.regrow({IDLE - point.effort for point in frontier.points if point.effort < 0})
    agent = method.serve(tensors(), pool, outcome)
    stored = {**tensors(), SUMMARY: _summary(evaluation, frontier.top_effort)}
    return Strategy(method.name, vars(method), stored, agent, pool, outcome, frontier, provenance)


def _summary(evaluation: Evaluation, effort: float) -> Any:
    """What synthetic rows are drawn from: each input's quantiles in groups of like rows."""
    agent, rows = evaluation.agent, evaluation.filled
    final = agent.play(evaluation.environment, rows, effort)
    usage = (final.turn > 0).mean(0)
    asked = np.argsort(-usage)[:_COLUMNS_COMPARED]
    values = np.nan_to_num(rows[:, asked])
    values = values / (values.std(0) + 1e-9) * np.sqrt(usage[asked])
    means = evaluation.data.outcome.means(agent.outputs(final))
    likeness = np.hstack([values, 2 * means / (means.std(0).max() + 1e-9)])
    groups = [np.arange(len(rows))]
    # A group of under twice as many rows would have its rows' own values as quantiles.
    while len(groups) < GROUPS and len(groups[-1]) >= 4 * QUANTILES:
        ordered = (one[np.argsort(_main_axis(likeness[one]), kind="stable")] for one in groups)
        groups = [half for one in ordered for half in np.array_split(one, 2)]
    shares = (np.arange(QUANTILES) + 0.5) / QUANTILES
    # Sorting puts NaN last, and never blends a null's slot or a label's with its neighbour.
    picked = [np.sort(rows[one], 0)[(shares * len(one)).astype(int)] for one in groups]
    return np.array(picked, np.float32)


def _main_axis(points: Floats) -> Floats:
    centred = points - points.mean(0)
    return np.asarray(centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1])


def review(evaluation: Evaluation, effort: float) -> dict[str, Any]:
    """The `paths`, `usage`, `questions` and `calibration` of a `Provenance`, at one effort."""
    agent, environment = evaluation.agent, evaluation.environment
    held, final = (agent.play(environment, r, effort) for r in (evaluation.held, evaluation.filled))
    queries = queries_of(final.turn, environment.pool.columns)
    paths = Counter(map(tuple, queries)).most_common(_PATHS)
    common = [(path, count) for path, count in paths if count >= _LEAST_CASES]
    outcome, y = evaluation.data.outcome, evaluation.held_y
    predicted = outcome.prediction(agent.final_outputs(held))
    if predicted.ndim == 2:
        predicted, y = predicted.max(1), predicted.argmax(1) == y
    return {
        "paths": tuple((path, count / len(final)) for path, count in common or paths[:1]),
        "usage": tuple((final.turn > 0).mean(0).tolist()),
        "questions": tuple(_questions(environment.pool, final, np.arange(len(final)), 0, "")),
        "calibration": _calibration(predicted, y, shares=bool(outcome.classes)),
    }


def _calibration(predicted: Floats, y: Floats, *, shares: bool) -> tuple[Json, ...]:
    """Bins of like predictions, each with its mean outcome and that mean's 95% margin."""
    bins = np.array_split(np.argsort(predicted), np.clip(len(y) // _LEAST_CASES, 1, _BINS))
    # Agresti and Coull's two cases of each kind, or a bin without an event would have no margin.
    added = [0, 0, 1, 1] if shares else []
    return tuple(
        {
            "predicted": float(predicted[rows].mean()),
            "observed": float(y[rows].mean()),
            "margin": float(1.96 * np.std([*y[rows], *added]) / np.sqrt(len(rows) + len(added))),
        }
        for rows in bins
    )


def _questions(
    pool: Pool, final: CaseState, rows: Indices, depth: int, when: str
) -> Iterator[Json]:
    """A node, then those below. Of the `cases` with the answer `when`, a `share` `ask` this."""
    asked = _asked(final, rows, depth)
    j = _commonest(asked)
    yield {
        "depth": depth,
        "when": when,
        "cases": len(rows) / len(final),
        "ask": None if j == STOP else pool.columns[j],
        "share": float(np.mean(asked == j)),
    }
    if j == STOP or depth == _DEPTH:
        return
    rows, least = rows[asked == j], max(_LEAST_SHARE * len(final), _LEAST_CASES)
    slots, following = final.positions[rows, j].round().astype(int), _asked(final, rows, depth + 1)
    leads_to = {slot: _commonest(following[slots == slot]) for slot in np.unique(slots).tolist()}
    null = pool.scales[j].n_slots - 1

    def branch(slot: int) -> tuple[int, bool]:
        return leads_to[slot], slot == null

    # Labels that lead to one question share a branch, and so do neighbouring numbers.
    order = sorted(leads_to, key=branch) if pool.schema.columns[j].kind == "category" else leads_to
    for _, group in groupby(order, branch):
        members = list(group)
        if len(below := rows[np.isin(slots, members)]) >= least:
            answer = "anything" if len(below) == len(rows) else _in_words(pool, j, members)
            yield from _questions(pool, final, below, depth + 1, f"{pool.columns[j]} is {answer}")


def _in_words(pool: Pool, j: int, slots: list[int]) -> str:
    """The values of column j that are nearest to some slots, which for a number are a run."""
    scale = pool.scales[j]
    if slots[0] == scale.n_slots - 1:
        return "null"
    if isinstance(scale, LabelScale):
        n_named = sum(count >= FEWEST_NAMED for count in scale.counts)
        labels = (scale.labels[slot] if slot < n_named else "a rare label" for slot in slots)
        return abridged(list(dict.fromkeys(labels)), 8)
    ends = np.interp([slots[0] - 0.5, slots[-1] + 0.5], scale.places, scale.knots)
    if pool.schema.columns[j].kind == "time":
        return " to ".join(str(np.datetime64(int(end), "s")) for end in ends)
    if all(knot.is_integer() for knot in scale.knots) and np.ceil(ends[0]) <= ends[1]:
        ends = np.array([np.ceil(ends[0]), np.floor(ends[1])])
    return " to ".join(dict.fromkeys(f"{float(f'{end:.4g}'):g}" for end in ends))


def _asked(final: CaseState, rows: Indices, depth: int) -> Indices:
    turns = final.turn[rows] == depth + 1
    return np.where(turns.any(1), turns.argmax(1), STOP)


def _commonest(actions: Indices) -> int:
    return int(np.bincount(actions - STOP).argmax()) + STOP
