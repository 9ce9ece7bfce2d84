"""Candidates that have failed their tests, and the evidence that later windows add for them.

A *lead* is one that has shown more than the best of its generator would by chance. Leads are
tested first and apart, so at far higher levels. The evidence only steers the bids of later
windows, whose rows are fresh, so nothing is paid for it.
"""

import heapq
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamsel.data.storage import Json
from streamsel.engine.rounds import Sweep
from streamsel.engine.search import Search
from streamsel.engine.shortlist import Nominee
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.pooled import Pooled
from streamsel.features.expressions.variables import Column, TimePart
from streamsel.inference.screen import score_needed

#: Evidence for a candidate is an even mixture of these effects, in standard errors of one window.
_EFFECTS = np.array([1.5, 3.0])
#: Evidence stops this far above what makes a lead, so that a lead fades soon after its effect.
_SURPLUS = 3.0
#: Each window nominates this many of its strongest failures, and this many are watched in all.
_NOMINEES, _WATCHED = 8, 32
#: In long windows, which have power enough of their own, fewer are watched: this many cells.
_WATCHED_CELLS = 1 << 17
#: A classical score above this may be the work of a few rows, so the honest one is taken.
_SUSPECT = 12.0


@dataclass(frozen=True)
class _Watched:
    expression: Expression
    generator: str
    #: The log of its Bayes factor, and the value that makes it a lead.
    evidence: float = 0.0
    enough: float = math.inf


class Watchlist:
    def __init__(self) -> None:
        self._watched: list[_Watched] = []

    @property
    def columns(self) -> list[str]:
        return [name for one in self._watched for name in one.expression.columns]

    def leads(self, search: Search) -> list[Nominee]:
        leads = [one for one in self._watched if one.evidence >= one.enough]
        return [Nominee(one.generator, renewed(one.expression, search)) for one in leads]

    def update(self, search: Search, failed: Sweep, stake: float) -> None:
        """Add a window's evidence, for those watched and for the best of its last shortlist."""
        enough = {name: math.log(max(count, 1) / stake) for name, count in failed.counts.items()}
        known = {identity(one.expression): one for one in self._watched}
        room = min(_WATCHED_CELLS // len(search.problem.sample) + 1, _WATCHED)
        # A pooled candidate has no values but those that it learns from a window.
        losers = [loser for loser in failed.last.losers() if loser.forward is None]
        for generator, expression, _ in losers[: min(_NOMINEES, room)]:
            known.setdefault(identity(expression), _Watched(expression, generator))
        for term in search.selection.expressions:
            known.pop(identity(term), None)
        watched = list(known.values())
        for at, gain in enumerate(_log_factors(watched, search)):
            bar = enough.get(watched[at].generator, watched[at].enough)
            evidence = min(watched[at].evidence + gain, bar + _SURPLUS)
            watched[at] = replace(watched[at], evidence=evidence, enough=bar)
        hopeful = (one for one in watched if one.evidence > 0)
        self._watched = heapq.nlargest(room, hopeful, lambda one: one.evidence - one.enough)

    def state(self) -> list[Json]:
        return [vars(one) | {"expression": one.expression.to_json()} for one in self._watched]

    def restore(self, state: Iterable[Json]) -> None:
        self._watched = [
            replace(_Watched(**saved), expression=Expression.from_json(saved["expression"]))
            for saved in state
        ]


def is_plain(expression: Expression) -> bool:
    """Whether it is a column as given, whose fill and limits each window learns anew."""
    return isinstance(expression, Column) or (
        isinstance(expression, TimePart) and expression.part == "days"
    )


def identity(expression: Expression) -> Hashable:
    return expression.columns if is_plain(expression) else expression


def renewed(expression: Expression, search: Search) -> Expression:
    """The term on the rows of this window, which may lack some of the stream's classes."""
    search.store.borrow(expression.columns)
    if isinstance(expression, Pooled) and expression.channel:
        last = len(search.rows.response.likelihood.start) - 1
        return replace(expression, of_class=min(expression.channel, last))  # type: ignore[type-var]
    return search.rows.plain(expression.columns[0]) if is_plain(expression) else expression


def _log_factors(watched: Sequence[_Watched], search: Search) -> list[float]:
    """Each one's log Bayes factor in this window: the mean of e^(−μ²/2)·cosh(μz) over effects μ."""
    if not watched:
        return []
    values = np.array([search.rows.values(renewed(one.expression, search)) for one in watched]).T
    # With several classes the score is the largest of theirs, which is that much larger by chance.
    scores = search.tester.classical(values) - 2 * math.log(len(search.fit.coefficients))
    if (suspect := scores > _SUSPECT).any():
        scores[suspect] = score_needed(np.exp(search.tester.log_p(values[:, suspect])) + 1e-300)
    shifts = np.outer(np.sqrt(np.maximum(scores, 0.0)), _EFFECTS)
    log_cosh = np.logaddexp(shifts, -shifts) - math.log(2)
    factors = np.logaddexp.reduce(log_cosh - _EFFECTS**2 / 2, axis=1) - math.log(len(_EFFECTS))
    return list(factors.tolist())
