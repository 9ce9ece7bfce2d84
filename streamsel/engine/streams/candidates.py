"""Candidates from one window to the next, and the evidence that adds up for those that fail.

A candidate is *promising* once it has shown more than the best of its generator would by chance.
Those are tested first and apart, so at far higher levels. The evidence only steers the bids of
later windows, whose rows are fresh, so nothing is paid for it.
"""

import heapq
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamsel.data.frame import Floats
from streamsel.engine.rounds import Sweep
from streamsel.engine.search import Search
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.pooled import Pooled
from streamsel.features.expressions.variables import Column, TimePart
from streamsel.inference.screen import score_needed

#: Evidence for a candidate is an even mixture of these effects, in standard errors of one window.
_EFFECTS = np.array([1.5, 3.0])
#: Evidence stops this far above what is enough, so that it fades soon after the effect does.
_SURPLUS = 3.0
#: Each window adds this many of its strongest failures, and this many are followed in all.
_NEW, _FOLLOWED = 8, 32
#: In long windows, which have power enough of their own, fewer are followed: this many cells.
_FOLLOWED_CELLS = 1 << 17
#: A classical score above this may be the work of a few rows, so the honest one is taken.
_SUSPECT = 12.0


@dataclass(frozen=True)
class NearMiss:
    expression: Expression
    generator: str
    #: The log of its Bayes factor, and the value that makes it promising.
    evidence: float = 0.0
    enough: float = math.inf


def near_misses(
    earlier: Sequence[NearMiss], search: Search, failed: Sweep, stake: float
) -> list[NearMiss]:
    """The best of the `earlier` ones and of a sweep's losers, with this window's evidence added."""
    known = {identity(miss.expression): miss for miss in earlier}
    room = min(_FOLLOWED_CELLS // len(search.problem.sample) + 1, _FOLLOWED)
    # A pooled candidate has no values but those that it learns from a window.
    losers = [loser for loser in failed.last.losers() if loser.forward is None]
    for loser in losers[: min(_NEW, room)]:
        known.setdefault(identity(loser.expression), NearMiss(loser.expression, loser.generator))
    for term in search.selection.expressions:
        known.pop(identity(term), None)
    if not (misses := list(known.values())):
        return []
    bars = {name: math.log(max(count, 1) / stake) for name, count in failed.counts.items()}
    updated = []
    for miss, gain in zip(misses, _log_bayes_factors(misses, search).tolist(), strict=True):
        enough = bars.get(miss.generator, miss.enough)
        if (evidence := min(miss.evidence + gain, enough + _SURPLUS)) > 0:
            updated.append(replace(miss, evidence=evidence, enough=enough))
    return heapq.nlargest(room, updated, lambda miss: miss.evidence - miss.enough)


def identity(expression: Expression) -> Hashable:
    """What is equal for the same candidate in any window."""
    return expression.columns if _is_plain(expression) else expression


def renewed(expression: Expression, search: Search) -> Expression:
    """The term on the rows of this window, which may lack some of the stream's classes."""
    search.store.borrow(expression.columns)
    if isinstance(expression, Pooled) and expression.of_class:
        last = len(search.rows.response.likelihood.start) - 1
        return replace(expression, of_class=min(expression.of_class, last))  # type: ignore[type-var]
    return search.rows.plain(expression.columns[0]) if _is_plain(expression) else expression


def _is_plain(expression: Expression) -> bool:
    """Whether it is a column as given, whose fill and limits each window learns anew."""
    days = isinstance(expression, TimePart) and expression.part == "days"
    return days or isinstance(expression, Column)


def _log_bayes_factors(misses: Sequence[NearMiss], search: Search) -> Floats:
    """In this window: the log of the mean of e^(−μ²/2)·cosh(μz) over the effects μ."""
    values = np.array([search.rows.values(renewed(miss.expression, search)) for miss in misses]).T
    # With several classes the score is the largest of theirs, which is that much larger by chance.
    scores = search.tester.classical(values) - 2 * math.log(len(search.fit.coefficients))
    if (suspect := scores > _SUSPECT).any():
        scores[suspect] = score_needed(np.exp(search.tester.log_p(values[:, suspect])) + 1e-300)
    shifts = np.outer(np.sqrt(np.maximum(scores, 0.0)), _EFFECTS)
    each = np.logaddexp(shifts, -shifts) - math.log(2) - _EFFECTS**2 / 2
    return np.asarray(np.logaddexp.reduce(each, axis=1) - math.log(len(_EFFECTS)))
