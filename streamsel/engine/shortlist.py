"""The survivors of a sweep, and the search among them for a round's winner.

A shortlist serves several rounds. That is a screen saying no to everything else for a while,
and each of those rounds still pays for every candidate of every generator.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats
from streamsel.data.trail import Miss
from streamsel.engine.problem import Store
from streamsel.engine.selection import MISSES, Selection
from streamsel.features.expressions.expression import Expression
from streamsel.inference.screen import score_needed
from streamsel.investing.auction import OPENING
from streamsel.kernels.block import Indices

#: A score from probes is looked at again if this many times it would pass.
OPTIMISM = 2.0
#: The same for a source column's score, and for an exact one from an earlier round.
_SLACK = 1.4
#: Each unit of complexity costs a candidate this share of its score when choosing among passes.
_HANDICAP = 0.03
_BATCH_CELLS, _FIRST_BATCH, _LARGEST_BATCH = 1 << 20, 4, 64
_KEPT_CELLS = 1 << 23
#: A round takes what it has after honest tests of this many cells, or candidates, have failed.
_FAILED_CELLS, _FAILURES = 1 << 21, 32
#: On a shortlist of more cells than that, the failures allowed in search of a lower price.
_HAGGLES = 8


@dataclass(frozen=True)
class Survivor:
    """A candidate with its screen's estimates. `make` gives None for one that is not wanted."""

    generator: str
    score: float
    rank: float
    make: Callable[[], Expression | None]
    #: Its name, if it is a source column.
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
        #: How many times its `_gain` a survivor's exact gain might be.
        self._doubt = np.array([OPTIMISM if s.column is None else _SLACK for s in survivors])
        #: The share of its classical score that a survivor is thought to keep in an honest test.
        self._trust = np.array([s.rank / s.score for s in survivors], float)
        self._failed = np.zeros(len(survivors), bool)
        self._handicap = np.ones(len(survivors))
        self._alive = np.ones(len(survivors), bool)
        self._expressions: dict[int, Expression] = {}
        self._values: dict[int, Floats] = {}
        self._seen: set[Expression] = set(selection.expressions)

    def winner(self, limit: float, least_gain: float = 0.0, *, last: bool = False) -> Bid | None:
        """The best candidate that passes at the opening price, or else the cheapest to `limit`.

        Scores are brought up to date lazily, best first, so most are never computed. Call it once
        for each state of the model, and admit the winner. With `last`, selection ends if there
        is none, so every hopeful candidate is tested, and the best of the others are looked at.
        """
        auction, n_rows = self._selection.auction, self._selection.fit.n
        dispersion, penalty, needed = self._dispersion(), self._needed(1.0), self._needed(limit)
        np.maximum(self._doubt, _SLACK, out=self._doubt)
        open_, best, tested = self._alive.copy(), None, dict[int, float]()
        batch, largest = _FIRST_BATCH, int(np.clip(_BATCH_CELLS // n_rows, 1, _LARGEST_BATCH))
        failures, second_look = max(_FAILURES, _FAILED_CELLS // n_rows), last
        # A lower price is not worth a search of many long columns that only might offer it.
        costly = n_rows * len(self._survivors) > _FAILED_CELLS
        while failures > 0 or (last and best is None):
            score = self._gain / dispersion
            hope = self._doubt * np.where(self._failed, np.minimum(1, OPTIMISM * self._trust), 1)
            if best is not None and costly:
                hope, failures = np.minimum(hope, 1.0), min(failures, _HAGGLES)
            open_ &= self._alive & (score * hope >= needed) & (self._gain >= least_gain)
            if not len(hopeful := np.flatnonzero(open_)):
                if best is not None or not second_look:
                    break
                open_[self._look_again(needed, dispersion)], second_look = True, False
                continue
            merit, doubt = (score * self._trust * self._handicap)[hopeful], self._doubt[hopeful]
            # A rough estimate is looked at ahead of its turn, and an outdated score just before.
            priority = merit * np.where(doubt > _SLACK, 1.25, 1 + (doubt > 1) / 100)
            priority -= penalty[hopeful]
            if doubt[priority.argmax()] > 1:
                order = np.argsort(-priority, kind="stable")
                self._rescore(hopeful[order[doubt[order] > 1]][: min(batch, largest)], dispersion)
                batch *= 2
                continue
            tied = hopeful[(doubt == 1) & (priority >= priority.max() - 1e-7 * merit.max())]
            at = min(tied.tolist(), key=lambda i: self._expressions[i].name)
            open_[at] = False
            if at not in tested:
                # After failures more are likely, and one product with the basis serves several.
                ranked = hopeful[np.argsort(-priority, kind="stable")]
                ahead = [i for i in ranked[self._doubt[ranked] == 1].tolist() if i not in tested]
                size = min(len(tested), largest)
                tested |= self._test([at, *(i for i in ahead[:size] if i != at)], limit)
            bid = self._bid(at, tested[at], limit)
            price = auction.price(bid.generator, bid.log_p)
            if price < limit:
                best, limit, needed = (at, bid), price, self._needed(price)
            if price <= OPENING:
                break
            self._failed[at], failures = True, failures - 1
            self._trust[at] = min(1.0, float(score_needed(math.exp(bid.log_p))) / score[at])
        if best is None:
            return None
        self._alive[best[0]] = False
        self._values.pop(best[0], None)
        return best[1]

    def misses(self, limit: float) -> list[Miss]:
        """The strongest candidates of a round that nobody won, with the level that they missed."""
        nearest = self._nearest(self._doubt == 1, self._needed(limit), MISSES + 2)
        found = []
        for at, values in self._evaluate(nearest).items():
            bid = self._bid(at, float(self._selection.fit.tester.log_p(values[:, None])[0]), limit)
            level = self._selection.auction.level(bid.generator, limit)
            found.append(Miss(bid.expression.name, bid.generator, bid.log_p, level))
        return found

    def _look_again(self, needed: Floats, dispersion: float) -> Indices:
        """Give exact scores to the best of those that were turned away on an estimate."""
        nearest = self._nearest(self._doubt > 1, needed, _LARGEST_BATCH)
        self._rescore(nearest, dispersion)
        return nearest

    def _nearest(self, among: NDArray[np.bool_], needed: Floats, most: int) -> Indices:
        order = np.argsort(needed - self._gain * self._trust / self._dispersion(), kind="stable")
        affordable = int(np.clip(_BATCH_CELLS // self._selection.fit.n, 2, most))
        return order[(self._alive & among)[order]][:affordable]

    def _test(self, positions: list[int], limit: float) -> dict[int, float]:
        """Honest log p-values against the model, exact for those that could pass at `limit`."""
        auction, values = self._selection.auction, self._evaluate(np.array(positions))
        level = max(auction.level(self._survivors[at].generator, limit) for at in positions)
        log_p = self._selection.fit.tester.log_p(_side_by_side(values.values()), level=level)
        return dict(zip(values, log_p.tolist(), strict=True))

    def _bid(self, at: int, log_p: float, limit: float) -> Bid:
        expression, generator = self._expressions[at], self._survivors[at].generator
        values = self._evaluate(np.array([at]))[at]
        self._store.fetch(expression.columns, passing=True)
        level = self._selection.auction.level(generator, limit)
        log_p = self._selection.against_rivals(expression, values, level, log_p)
        return Bid(expression, values, generator, log_p, float(self._gain[at]))

    def _rescore(self, positions: Indices, dispersion: float) -> None:
        if values := self._evaluate(positions):
            chosen, stacked = np.array(list(values)), _side_by_side(values.values())
            self._gain[chosen] = self._selection.fit.tester.classical(stacked) * dispersion
            self._trust[chosen] = np.where(self._failed[chosen], self._trust[chosen], 1.0)
            self._doubt[chosen] = 1.0

    def _evaluate(self, positions: Indices) -> dict[int, Floats]:
        """The values of some survivors. One that repeats another is struck off instead."""
        wanted = positions.tolist()
        if any(at not in self._values for at in wanted):
            if len(self._values) * self._selection.fit.n > _KEPT_CELLS:
                self._values.clear()
            self._store.trim()
            self._fetch([at for at in wanted if at not in self._values])
        for at in wanted:
            if at not in self._values and (expression := self._expression(at)) is not None:
                self._store.fetch(expression.columns, passing=True)
                self._values[at] = self._selection.values(expression)
        return {at: self._values[at] for at in wanted if at in self._values}

    def _fetch(self, positions: Sequence[int]) -> None:
        """A read has a fixed cost, so the next source columns in line come with these."""
        names = [name for at in positions if (name := self._survivors[at].column) is not None]
        if any(name not in self._store.whole for name in names):
            ahead = self._survivors[: min(_LARGEST_BATCH, _KEPT_CELLS // self._selection.fit.n)]
            names += [
                s.column for s, alive in zip(ahead, self._alive, strict=False) if alive and s.column
            ]
            self._store.fetch(names, passing=True)

    def _expression(self, at: int) -> Expression | None:
        if at not in self._expressions:
            expression = self._survivors[at].make()
            if not expression or expression in self._seen or self._selection.barred(expression):
                self._alive[at] = False
                return None
            self._seen.add(expression)
            self._expressions[at] = expression
            self._handicap[at] = (1 - _HANDICAP) ** expression.complexity
        return self._expressions[at]

    def _needed(self, fraction: float) -> Floats:
        """The classical score without which each survivor cannot pass at this price."""
        auction, classes = self._selection.auction, len(self._selection.fit.channels)
        levels = np.array([auction.level(name, fraction) for name in self._names])
        return score_needed(np.maximum(levels / classes, 1e-300))[self._generator]

    def _dispersion(self) -> float:
        return float(self._selection.fit.channels[0].dispersion) or 1.0


def _side_by_side(columns: Iterable[Floats]) -> Floats:
    first, *rest = columns
    return np.stack([first, *rest]).T if rest else first[:, None]
