"""Revisiting: sweep every candidate, hold rounds on the survivors, and sweep again."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np

from streamsel.data.source import Matrix
from streamsel.engine.checkpoint import Cursor
from streamsel.engine.column_sweep import ColumnSweeper
from streamsel.engine.generator_sweep import sweep_generator
from streamsel.engine.round import Round
from streamsel.engine.runs import Run
from streamsel.engine.search import Search
from streamsel.engine.shortlist import OPTIMISM, Shortlist, Survivor
from streamsel.features.catalogue import COLUMNS
from streamsel.features.expressions.pooled import Pooled
from streamsel.features.expressions.variables import as_given
from streamsel.features.generators.pools import PoolGenerator
from streamsel.inference.screen import score_needed
from streamsel.investing.auction import CLOSING
from streamsel.kernels.block import Probes
from streamsel.kernels.sparse import SparseColumns
from streamsel.kernels.threads import serial_blas

#: A price above this is paid only on a fresh sweep, where something cheaper cannot be waiting.
_STALE_LIMIT = 0.05
#: While other candidates may yet come, a round without a winner ends at this price.
_TENTATIVE = 0.2
#: A sweep of plain columns counts as fresh while this share of its deviance remains.
_FRESH = 0.9
#: With generators, sweep again once the gains fall below this share of the sweep's first.
_FADED = 0.4
#: Up to this many cells, every column gets its exact variance on every sweep.
_EXACT_CELLS = 1 << 20
#: Generators work on every numeric column of a table up to this size.
_RESIDENT_CELLS, _RESIDENT_COLUMNS = 50_000_000, 5000
#: A sparse matrix with more than this share of its entries stored may be treated as dense.
_DENSE_ENOUGH = 0.1


class RevisitingDriver:
    """Runs the auction. With `columns`, the source's numeric columns bid in it too."""

    def __init__(self, search: Search, cursor: Cursor, *, columns: bool) -> None:
        self._search, self._cursor, self._columns_bid = search, cursor, columns
        self._selection, self._generating = search.selection, search.options.generating
        self._survey()

    def run(self) -> str:
        """Select until a round finds no winner, and say why selection ended."""
        wide = self._sweeper is not None and self._sweeper.width > self._selection.fit.n
        # In a wide table the sweeps are the work, and the fit's small products gain nothing.
        with serial_blas if wide and not self._generating else nullcontext():
            while self._grows() and (self._advance(_TENTATIVE) or self._grow(exhausted=True)):
                self._grow(exhausted=False)
            while self._advance(CLOSING):
                self._grow(exhausted=False)
        if not any(purse.candidates for purse in self._selection.auction.purses.values()):
            return "There were no more candidates."
        return "No remaining candidate passed at a level that the wealth could pay for."

    def _advance(self, limit: float) -> bool:
        """Sweep, hold rounds on the survivors, and say whether anyone passed at `limit`."""
        self._search.save(self._cursor)
        self._search.stop_if_full()
        counts, survivors = self._sweep()
        self._selection.announce(counts)
        self._cursor = replace(self._cursor, sweeps=self._cursor.sweeps + 1)
        return self._hold_rounds(Shortlist(survivors, self._selection, self._search.store), limit)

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
            self._survey()
        return bool(added)

    def _survey(self) -> None:
        """Take stock of the source's columns."""
        problem, executor = self._search.problem, self._search.options.executor
        self._sweeper = ColumnSweeper(problem, executor) if problem.source.repeatable else None
        #: The numeric inputs of the generators, besides the columns of accepted terms.
        self._resident, self._sparse = self._choose_resident()

    def _hold_rounds(self, shortlist: Shortlist, limit: float) -> bool:
        """Admit winners until the shortlist is stale, and say whether there was any.

        A later round that finds no winner is not over, and so is not paid for yet: it goes on
        with the next sweep's shortlist, against the same model.
        """
        search, selection = self._search, self._selection
        new_round = partial(Round, shortlist, selection, search.store)
        first = new_round(limit, thorough=True)
        if (bid := first.winner()) is None:
            selection.settle_unsold(limit, first.nearest_misses())
            return False
        least_gain = _FADED * bid.gain if self._generating else 0.0
        deviance = selection.fit.deviance
        while bid is not None:
            search.store.fetch(bid.expression.columns)
            if isinstance(bid.expression, Pooled):
                bid = replace(bid, values=search.pools.cross_fit(bid.expression, selection.fit))
            selection.settle(bid)
            search.stop_if_full()
            search.tick("testing", selection.position)
            fresh = not self._generating and selection.fit.deviance > _FRESH * deviance
            bid = new_round(limit if fresh else _STALE_LIMIT, least_gain=least_gain).winner()
        return True

    def _sweep(self) -> tuple[dict[str, int], list[Survivor]]:
        """How many candidates each generator has, and the strongest of them all."""
        search, selection = self._search, self._selection
        doing = f"sweep {self._cursor.sweeps + 1}"
        search.tick(doing, 0)
        counts, survivors = {}, list[Survivor]()
        if self._columns_bid and self._sweeper is not None:
            counts[COLUMNS], survivors = self._sweep_columns(self._sweeper, doing)
        if self._generating:
            self._focus_generators()
        probes, terms = cache(self._probes), selection.expressions
        # Nothing is bred from a pooled term, since a product could undo its cross-fitting.
        named = [term for term in terms if not isinstance(term, Pooled)]
        tick = partial(search.tick, doing, selection.position)
        for generator in search.options.generators:
            floor = self._floor(selection.auction.purses[generator.name].candidates)
            if isinstance(generator, PoolGenerator):
                swept = search.pools.sweep(generator, terms, selection.fit, floor, tick)
            else:
                swept = sweep_generator(generator, search.inputs, named, probes, floor, tick)
            counts[generator.name], found = swept
            survivors += found
        return counts, survivors

    def _sweep_columns(self, sweeper: ColumnSweeper, doing: str) -> tuple[int, list[Survivor]]:
        search = self._search
        screens = search.screens(exact=sweeper.cells <= _EXACT_CELLS)
        tick = partial(search.tick, doing, total=sweeper.width)
        scores = sweeper.sweep(screens, self._floor(sweeper.width), tick)
        search.enlist((other.name, other.kind) for other in scores.others)
        frame = search.store.frame
        return scores.count, [
            Survivor(COLUMNS, score, -minus_cautious, partial(as_given, frame, name), name)
            for minus_cautious, name, score in scores.leads
        ]

    def _probes(self) -> list[Probes]:
        return self._selection.fit.tester.probes(self._search.random(1, self._cursor.sweeps))

    def _floor(self, candidates: int) -> float:
        """The estimate below which none of this many could pass, even with all the wealth."""
        auction = self._selection.auction
        level = min(auction.alpha, max(auction.wealth, 1e-300) / max(candidates, 1))
        return float(score_needed(level)) / OPTIMISM

    def _focus_generators(self) -> None:
        """They work on the resident columns, and on the numeric columns of accepted terms."""
        store, special = self._search.store, self._search.problem.layout.special
        used = {name for term in self._selection.expressions for name in term.columns}
        used = {name for name in used if special.get(name, True) and store.kind(name) == "number"}
        # A sparse column, such as a word's count, gains little from logs and hinges.
        used = {name for name in used if not any(name in m.names for m in self._sparse)}
        store.fetch(sorted(used))
        self._search.inputs.focus(used.union(self._resident), self._sparse)

    def _choose_resident(self) -> tuple[list[str], list[Matrix]]:
        search, sweeper = self._search, self._sweeper
        if sweeper is None or not self._generating:
            return [], []
        small = sweeper.cells <= _RESIDENT_CELLS and sweeper.width <= _RESIDENT_COLUMNS
        parts = chain.from_iterable(sweeper.parts()) if small else sweeper.sparse_parts()
        names, sparse = list[str](), []
        for run in (part for part in parts if isinstance(part, Run)):
            matrix = run.columns.matrix if isinstance(run.columns, SparseColumns) else None
            if matrix is not None and not (small and matrix.nnz > _DENSE_ENOUGH * sweeper.cells):
                if np.isfinite(matrix.data).all():
                    sparse.append(Matrix(run.names, matrix))
            elif small:
                names += run.names
        if not small and not sparse:
            search.journal.note(
                "The table is too large to transform every column, so features are generated "
                "from the columns of accepted terms."
            )
        search.store.fetch(names)
        return [name for name in names if search.store.kind(name) == "number"], sparse
