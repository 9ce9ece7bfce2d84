"""The survivors of a sweep, and the search among them for a round's winner.

A shortlist serves several rounds. That is a screen saying no to everything else for a while,
and each of those rounds still pays for every candidate of every generator.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from streamsel.engine.problem import Store
from streamsel.engine.selection import MISSES, Selection
from streamsel.features.expression import Expression
from streamsel.frame import Floats
from streamsel.inference.screen import score_needed
from streamsel.investing.auction import OPENING
from streamsel.trail import Miss

#: An estimated or outdated score is looked at again if this many times it would pass.
OPTIMISM = 2.0
#: Each unit of complexity costs a candidate this share of its score when choosing among passes.
_HANDICAP = 0.03
_BATCH_CELLS, _MOST_IN_BATCH = 1 << 19, 48
#: A round gives up after honest tests of this many cells have failed, or of 32 candidates.
_FAILED_CELLS = 1 << 21


@dataclass(frozen=True)
class Survivor:
    """A candidate with its screen's estimates. `make` gives None for one that is not wanted."""

    generator: str
    score: float
    rank: float
    make: Callable[[], Expression | None]
    #: The source column that must be read first, if any.
    column: str | None = None


@dataclass(frozen=True)
class Bid:
    expression: Expression
    values: Floats
    generator: str
    log_p: float
    #: The classical score, in units of deviance, so that it compares across rounds.
    gain: float


class Shortlist:
    def __init__(self, survivors: Sequence[Survivor], selection: Selection, store: Store) -> None:
        self._survivors, self._selection, self._store = survivors, selection, store
        self._names = list(selection.auction.purses)
        self._generator = np.array([self._names.index(s.generator) for s in survivors], np.intp)
        self._gain = np.array([s.score for s in survivors], float) * self._dispersion()
        #: The share of its classical score that a candidate is thought to keep in an honest test.
        self._trust = np.array([s.rank / s.score for s in survivors], float)
        self._failed = np.zeros(len(survivors), bool)
        self._handicap = np.ones(len(survivors))
        self._alive = np.ones(len(survivors), bool)
        self._expressions: dict[int, Expression] = {}
        self._seen: set[Expression] = set(selection.expressions)
        self._batch = int(np.clip(_BATCH_CELLS // selection.fit.n, 2, _MOST_IN_BATCH))

    def winner(self, limit: float, least_gain: float = 0.0) -> Bid | None:
        """The best candidate that passes at the opening price, or else the cheapest to `limit`.

        Scores are brought up to date lazily, best first, so most are never computed.
        """
        auction, dispersion = self._selection.auction, self._dispersion()
        penalty = self._needed(1.0)
        exact, open_ = np.zeros(len(self._alive), bool), self._alive.copy()
        failures = max(32, _FAILED_CELLS // self._selection.fit.n)
        needed, best, recent = self._needed(limit), None, {}
        while failures:
            score = self._gain / dispersion
            hope = np.where(self._failed, np.minimum(1, OPTIMISM * self._trust), 1)
            hope *= np.where(exact, 1, OPTIMISM)
            open_ &= self._alive & (score * hope >= needed) & (self._gain >= least_gain)
            if not len(hopeful := np.flatnonzero(open_)):
                break
            merit = (score * self._trust * self._handicap)[hopeful]
            priority = merit * np.where(exact[hopeful], 1, 1.05) - penalty[hopeful]
            order = hopeful[np.argsort(-priority, kind="stable")]
            if not exact[order[0]]:
                stale = order[~exact[order]][: self._batch]
                recent, exact[stale] = self._rescore(stale, dispersion), True
                continue
            tied = hopeful[exact[hopeful] & (priority >= priority.max() - 1e-7 * merit.max())]
            at = int(min(tied, key=lambda i: self._expressions[i].name))
            open_[at] = False
            bid = self._test(at, recent.get(at), limit)
            price = auction.price(bid.generator, bid.log_p)
            if price <= OPENING:
                return bid
            self._failed[at], failures = True, failures - 1
            self._trust[at] = min(1.0, float(score_needed(math.exp(bid.log_p))) / score[at])
            if price < limit:
                best, limit, needed = bid, price, self._needed(price)
        return best

    def misses(self, limit: float) -> list[Miss]:
        """The strongest candidates of a round that nobody won, with the level that they missed."""
        auction, found = self._selection.auction, []
        merit = np.where(self._alive, self._gain * self._trust, -np.inf) / self._dispersion()
        order = np.argsort(self._needed(limit) - merit, kind="stable")
        chosen = order[self._alive[order]][: MISSES if self._batch < MISSES else 2 * MISSES]
        for at, values in self._evaluate(chosen).items():
            bid = self._test(at, values, limit)
            level = auction.level(bid.generator, limit)
            if math.exp(bid.log_p) > level:
                found.append(Miss(bid.expression.name, bid.generator, bid.log_p, level))
        return found

    def _test(self, at: int, values: Floats | None, limit: float) -> Bid:
        expression, generator = self._expressions[at], self._survivors[at].generator
        values = self._evaluate(np.array([at]))[at] if values is None else values
        level = self._selection.auction.level(generator, limit)
        log_p = self._selection.test(expression, values, level)
        return Bid(expression, values, generator, log_p, float(self._gain[at]))

    def strike(self, expression: Expression) -> None:
        self._alive[[at for at, known in self._expressions.items() if known is expression]] = False

    def _rescore(self, positions: np.ndarray, dispersion: float) -> dict[int, Floats]:
        values = self._evaluate(positions)
        if values:
            chosen = np.array(list(values))
            classical = self._selection.fit.classical(np.stack(list(values.values())).T)
            self._gain[chosen] = classical * dispersion
            self._trust[chosen] = np.where(self._failed[chosen], self._trust[chosen], 1.0)
        return values

    def _evaluate(self, positions: np.ndarray) -> dict[int, Floats]:
        """The values of some survivors. One that repeats another is struck off instead."""
        self._store.trim()
        wanted = positions.tolist()
        columns = [name for at in wanted if (name := self._survivors[at].column) is not None]
        self._store.fetch(columns, passing=True)
        values = {}
        for at in wanted:
            if at not in self._expressions:
                expression = self._survivors[at].make()
                if not expression or expression in self._seen or self._selection.barred(expression):
                    self._alive[at] = False
                    continue
                self._seen.add(expression)
                self._expressions[at] = expression
                self._handicap[at] = (1 - _HANDICAP) ** expression.complexity
            self._store.fetch(self._expressions[at].columns, passing=True)
            values[at] = self._selection.values(self._expressions[at])
        return values

    def _needed(self, fraction: float) -> Floats:
        """The classical score without which each survivor cannot pass at this price."""
        auction, classes = self._selection.auction, len(self._selection.fit.channels)
        levels = np.array([auction.level(name, fraction) for name in self._names])
        return score_needed(np.maximum(levels / classes, 1e-300))[self._generator]

    def _dispersion(self) -> float:
        return float(self._selection.fit.channels[0].dispersion) or 1.0
