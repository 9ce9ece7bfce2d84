"""What a reviewer is shown of a policy: how it asks, and whether its predictions come true."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from streamsel.acquire.serving.environment import STOP, CaseState, queries_of
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.serving.scales import LabelScale
from streamsel.acquire.training.evaluation import Evaluation
from streamsel.data.frame import Floats
from streamsel.data.storage import Json
from streamsel.errors import FEWEST_NAMED, abridged
from streamsel.kernels.block import Indices

_PATHS, _DEPTH, _BINS = 12, 3, 10
#: A branch of the tree has at least this share of the cases. A branch or a path has this many.
_LEAST_SHARE, _LEAST_CASES = 0.03, 10


def review(evaluation: Evaluation, effort: float) -> dict[str, Any]:
    """The `paths`, `usage`, `questions` and `calibration` of a `Provenance`, at one effort."""
    agent, environment = evaluation.agent, evaluation.environment
    held, final = (agent.play(environment, r, effort) for r in (evaluation.held, evaluation.costed))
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
