"""One round of the auction: the search of a shortlist for a winner, against one model."""

import math
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats
from streamsel.engine.selection import MISSES, Bid, Selection
from streamsel.engine.shortlist import LARGEST_BATCH, Precision, Shortlist, side_by_side
from streamsel.engine.store import Store
from streamsel.inference.bounded import BoundedFit
from streamsel.inference.screen import score_needed
from streamsel.investing.auction import OPENING
from streamsel.kernels.block import Indices

#: Without sketches, batches double from the first size, up to this many cells.
_FIRST_BATCH, _BATCH_CELLS = 4, 1 << 20
#: This many survivors are sketched at once, or as many as have this many cells.
_SKETCHES, _SKETCH_CELLS = 24, 1 << 22
#: The honest tests that may fail before a round leaves its search to the next sweep.
_FAILURES = 12
#: Those that may fail, once one has passed, in search of a lower price.
_HAGGLES = 4
#: By `Precision`: a close score is renewed just before its turn, and a rough one well before.
_HEAD_START = np.array([1.0, 1.01, 1.25])
#: Merits within this share of each other may differ by rounding, and the first name goes first.
_TIE = 1e-3


class Round:
    """Seeks the best survivor that passes at the opening price, or else the cheapest to `limit`.

    Survivors are taken best first. A score is renewed only when its turn comes, and the honest
    test is given only to the leader, so most survivors cost nothing. Those whose gain is under
    `least_gain` wait for the next sweep. In a `thorough` round, after which selection may end,
    every hopeful survivor is tested, and the best of the others are looked at again.
    """

    def __init__(
        self,
        shortlist: Shortlist,
        selection: Selection,
        store: Store,
        limit: float,
        *,
        least_gain: float = 0.0,
        thorough: bool = False,
    ) -> None:
        shortlist.age()
        self._list, self._selection, self._store = shortlist, selection, store
        self._limit, self._least_gain, self._thorough = limit, least_gain, thorough
        self._needed = self._needed_at(limit)
        #: A generator with many candidates, or little wealth, needs this much more of a score.
        self._hurdle = self._needed_at(1.0)
        self._batch = _FIRST_BATCH
        self._affordable = min(_BATCH_CELLS // selection.fit.n, LARGEST_BATCH)
        self._patience = _FAILURES
        self._waiting = shortlist.alive.copy()
        self._log_p: dict[int, float] = {}
        self._best: tuple[int, Bid] | None = None

    def winner(self) -> Bid | None:
        """The caller settles it with the selection, which admits it."""
        self._search()
        if self._best is None and self._thorough:
            turned_away = self._nearest(self._list.precision != Precision.FRESH, LARGEST_BATCH)
            self._list.rescore(turned_away)
            self._waiting[turned_away] = True
            self._search()
        if self._best is None:
            return None
        self._list.remove(self._best[0])
        return self._best[1]

    def nearest_misses(self) -> list[Bid]:
        """The strongest survivors of a round that nobody won."""
        nearest = self._nearest(self._list.precision == Precision.FRESH, MISSES + 2)
        return [
            self._bid(
                at,
                float(
                    self._selection.test(values[:, None], pooled=self._list.survivors[at].pooled)[0]
                ),
            )
            for at, values in self._list.evaluate(nearest.tolist()).items()
        ]

    def _search(self) -> None:
        while self._patience > 0 or (self._thorough and self._best is None):
            if not len(hopeful := self._hopeful()):
                return
            queue, tied = self._queue(hopeful)
            fresh = self._list.precision[queue] == Precision.FRESH
            if not fresh[tied].all():
                self._rescore(queue[~fresh])
            elif not self._list.make(queue[tied]):
                leader = min(queue[tied].tolist(), key=self._list.names.__getitem__)
                if self._try(leader, queue[fresh]) <= OPENING:
                    return

    def _rescore(self, stale: Indices) -> None:
        """The first of these, and some more that are scored in the same way."""
        sketches = self._list.sketches[stale]
        if sketches[0]:
            most = min(_SKETCHES, _SKETCH_CELLS // self._selection.fit.n)
        else:
            most, self._batch = min(self._batch, self._affordable), 2 * self._batch
        self._list.rescore(stale[sketches == sketches[0]][: max(most, 1)])

    def _hopeful(self) -> Indices:
        """The untested survivors that might pass at the limit."""
        headroom = self._list.headroom
        if self._best is not None:
            # A lower price is not worth a search of many columns that only might offer it.
            headroom, self._patience = np.minimum(headroom, 1.0), min(self._patience, _HAGGLES)
        self._waiting &= self._list.alive & (self._list.gain >= self._least_gain)
        self._waiting &= self._list.scores * headroom >= self._needed
        return np.flatnonzero(self._waiting)

    def _queue(self, hopeful: Indices) -> tuple[Indices, NDArray[np.bool_]]:
        """The hopeful survivors, best first, and which of them tie with the first."""
        merit = self._list.merits[hopeful]
        precision = self._list.precision[hopeful]
        head_start = _HEAD_START[precision]
        if (sketches := self._list.sketches[hopeful]).any():
            # A stale column must not lose its place to a transform of it that is freshly scored.
            head_start[~sketches & (precision != Precision.FRESH)] = _HEAD_START[Precision.ROUGH]
        priority = merit * head_start - self._hurdle[hopeful]
        order = np.argsort(-priority, kind="stable")
        return hopeful[order], priority[order] >= priority.max() - _TIE * merit.max()

    def _try(self, at: int, queue: Indices) -> float:
        """Test one survivor, keep it if it is the cheapest so far, and give its price."""
        self._waiting[at] = False
        if at not in self._log_p:
            # After failures more are likely, and one product with the basis serves several.
            untested = (i for i in queue.tolist() if i not in self._log_p)
            ahead = islice(untested, min(len(self._log_p) // 2, self._affordable, _FAILURES))
            self._test([at, *(i for i in ahead if i != at)])
        bid = self._bid(at, self._log_p[at])
        price = self._selection.auction.price(bid.generator, bid.log_p)
        if price < self._limit:
            self._best, self._limit, self._needed = (at, bid), price, self._needed_at(price)
        if price > OPENING:
            self._patience = max(self._patience - 1, 0)
            self._list.remember(at, float(score_needed(math.exp(bid.log_p))))
        return price

    def _test(self, positions: list[int]) -> None:
        values, level = self._list.evaluate(positions), max(map(self._level, positions))
        for pooled in (False, True):
            if some := [at for at in values if self._list.survivors[at].pooled == pooled]:
                columns = side_by_side(values[at] for at in some)
                log_p = self._selection.test(columns, level, pooled=pooled)
                self._log_p.update(zip(some, log_p.tolist(), strict=True))

    def _bid(self, at: int, log_p: float) -> Bid:
        expression, values = self._list.expressions[at], self._list.evaluate([at])[at]
        self._store.borrow(expression.columns)
        log_p = self._selection.against_rivals(expression, values, self._level(at), log_p)
        fit = self._selection.fit
        if isinstance(fit, BoundedFit) and math.exp(log_p) <= self._level(at):
            log_p = 0.0 if fit.refuses(expression.columns, values) else log_p
        generator = self._list.survivors[at].generator
        return Bid(expression, values, generator, log_p, float(self._list.gain[at]))

    def _nearest(self, among: NDArray[np.bool_], most: int) -> Indices:
        order = np.argsort(self._needed - self._list.cautious_scores, kind="stable")
        return order[(self._list.alive & among)[order]][: min(max(self._affordable, 2), most)]

    def _level(self, at: int) -> float:
        return self._selection.auction.level(self._list.survivors[at].generator, self._limit)

    def _needed_at(self, price: float) -> Floats:
        """The score without which each survivor cannot pass at this price."""
        auction, classes = self._selection.auction, len(self._selection.fit.channels)
        levels = np.array([auction.level(name, price) for name in self._list.generators])
        return score_needed(np.maximum(levels / classes, 1e-300))[self._list.generator]
