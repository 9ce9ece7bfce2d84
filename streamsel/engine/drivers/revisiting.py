"""Revisiting: sweep every candidate, hold rounds on the survivors, and sweep again."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from streamsel.engine.checkpoint import Cursor
from streamsel.engine.round import Round
from streamsel.engine.search import Search
from streamsel.engine.shortlist import Shortlist, Survivor
from streamsel.engine.sweep import Sweeper
from streamsel.features.expressions.pooled import Pooled
from streamsel.inference.bounded import BoundedFit, is_heavy_tailed
from streamsel.investing.auction import CLOSING
from streamsel.kernels.threads import serial_blas

#: A price above this is paid only on a fresh sweep, where something cheaper cannot be waiting.
_STALE_LIMIT = 0.05
#: While other candidates may yet come, a round without a winner ends at this price.
_TENTATIVE = 0.2
#: The same where the tests of the mean give way to those of bounded scores.
_BEFORE_BOUNDING = 0.5
#: A sweep of plain columns counts as fresh while this share of its deviance remains.
_FRESH = 0.9
#: With generators, sweep again once the gains fall below this share of the sweep's first.
_FADED = 0.1
#: Up to this many cells, BLAS's threads double the processor time and save none of the wait.
_SERIAL_CELLS = 1 << 20


class RevisitingDriver:
    """Runs the auction. With `columns`, the source's numeric columns bid in it too."""

    def __init__(self, search: Search, cursor: Cursor, *, columns: bool) -> None:
        self._search, self._cursor, self._columns_bid = search, cursor, columns
        self._selection, self._generating = search.selection, search.options.generating
        self._sweeper = Sweeper(search, columns=columns)
        self._let_down = dict(cursor.let_down)
        if cursor.for_mean is not None:
            search.selection.rebuild(
                BoundedFit(search.problem.sample, cursor.for_mean, cursor.spreaders)
            )

    def run(self, closing: float = CLOSING) -> str:
        """Select until a round has no winner at the price `closing`, and say why it ended."""
        width, n_rows = self._sweeper.width, self._selection.fit.n
        # In a wide table the sweeps are the work, and the fit's small products gain nothing.
        serial = (width > n_rows and not self._generating) or width * n_rows <= _SERIAL_CELLS
        with serial_blas if serial else nullcontext():
            self._grow_while_possible()
            while self._next_step(closing):
                self._grow(exhausted=False)
        if not any(purse.candidates for purse in self._selection.auction.purses.values()):
            return "There were no more candidates."
        return "No remaining candidate passed at a level that the wealth could pay for."

    def _grow_while_possible(self) -> None:
        """With a source that makes columns on request, keep wealth back until it has no more."""
        while self._grows() and (self._advance(_TENTATIVE) or self._grow(exhausted=True)):
            self._grow(exhausted=False)

    def _next_step(self, closing: float) -> bool:
        """Advance, and say whether to go on. Under heavy tails, bounded scores come next."""
        selection = self._selection
        if isinstance(selection.fit, BoundedFit) or not is_heavy_tailed(selection.fit):
            return self._advance(closing)
        if not self._advance(min(closing, _BEFORE_BOUNDING)):
            self._cursor = replace(self._cursor, for_mean=len(selection.terms))
            selection.rebuild(BoundedFit(self._search.problem.sample, len(selection.terms)))
            self._let_down.clear()
        return True

    def _advance(self, limit: float) -> bool:
        """Sweep, hold rounds on the survivors, and say whether anyone passed at `limit`."""
        if isinstance(fit := self._selection.fit, BoundedFit):
            self._cursor = replace(self._cursor, spreaders=sorted(fit.spreaders))
        self._search.save(replace(self._cursor, let_down=self._let_down))
        self._search.stop_if_full()
        counts, survivors = self._sweeper.sweep(self._cursor.sweeps)
        self._selection.announce(counts)
        self._cursor = replace(self._cursor, sweeps=self._cursor.sweeps + 1)
        return self._hold_rounds(self._shortlist(survivors), limit)

    def _shortlist(self, survivors: list[Survivor]) -> Shortlist:
        return Shortlist(survivors, self._selection, self._search.store, self._let_down)

    def _grows(self) -> bool:
        return self._columns_bid and hasattr(self._search.problem.source, "grow")

    def _grow(self, *, exhausted: bool) -> bool:
        """Tell a source that can make columns which ones have won, and say whether it made any."""
        if not self._grows():
            return False
        source: Any = self._search.problem.source
        winners = [name for term in self._selection.expressions for name in term.columns]
        if added := source.grow(list(dict.fromkeys(winners)), exhausted):
            self._cursor = replace(self._cursor, grown=(*self._cursor.grown, *added))
            self._sweeper = Sweeper(self._search, columns=True)
        return bool(added)

    def _hold_rounds(self, shortlist: Shortlist, limit: float) -> bool:
        """Admit winners until the shortlist is stale, and say whether there was any.

        A later round that finds no winner is not over, and so is not paid for yet: it goes on
        with the next sweep's shortlist, against the same model. Whoever wins it then, it costs
        at least the price that was searched.
        """
        search, selection = self._search, self._selection
        first = Round(shortlist, selection, search.store, limit, thorough=True)
        if (bid := first.winner()) is None and (late := self._sweeper.catch_up()):
            shortlist = self._shortlist(late)
            bid = Round(shortlist, selection, search.store, limit, thorough=True).winner()
        risked, self._cursor = self._cursor.risked, replace(self._cursor, risked=0.0)
        if bid is None:
            selection.settle_unsold(max(limit, risked), first.nearest_misses())
            return False
        new_round = partial(Round, shortlist, selection, search.store)
        least_gain = _FADED * bid.gain if self._generating else 0.0
        deviance = selection.fit.deviance
        while bid is not None:
            search.store.fetch(bid.expression.columns)
            if isinstance(bid.expression, Pooled):
                bid = replace(bid, values=search.pools.cross_fit(bid.expression, selection.fit))
            selection.settle(bid, at_least=risked)
            search.stop_if_full()
            search.tick("testing", selection.position)
            little_changed = not self._generating and selection.fit.deviance > _FRESH * deviance
            price, risked = limit if little_changed else _STALE_LIMIT, 0.0
            bid = new_round(price, least_gain=least_gain).winner()
        self._cursor = replace(self._cursor, risked=price)
        return True
