"""Revisiting: sweep every candidate, hold rounds on the survivors, and sweep again."""

from contextlib import nullcontext
from functools import cache, partial
from itertools import chain

import numpy as np

from streamsel.data.source import Matrix
from streamsel.engine.offspring import sweep_generator
from streamsel.engine.runs import Run
from streamsel.engine.scan import Scan
from streamsel.engine.search import Search
from streamsel.engine.shortlist import OPTIMISM, Shortlist, Survivor
from streamsel.features.catalogue import COLUMNS
from streamsel.features.expressions.variables import as_given
from streamsel.inference.family import has_classes
from streamsel.inference.screen import probe_noise, probes_for, score_needed
from streamsel.investing.auction import CLOSING
from streamsel.kernels.block import Probes
from streamsel.kernels.sparse import SparseColumns
from streamsel.kernels.threads import serial_blas

#: A price above this is paid only on a fresh sweep, where something cheaper cannot be waiting.
_STALE_LIMIT = 0.05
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


class Revisit:
    """Runs the auction. With `columns`, the source's numeric columns bid in it too."""

    def __init__(self, search: Search, *, columns: bool) -> None:
        self._search, self._columns = search, columns
        repeatable = search.problem.source.repeatable
        self._scan = Scan(search.problem, search.options.executor) if repeatable else None
        #: The numeric inputs of the generators, besides the columns of accepted terms.
        self._resident = self._choose_resident() if search.options.generating else []

    def run(self) -> str:
        """Select until a round finds no winner, and say why selection ended."""
        search = self._search
        wide = self._scan is not None and self._scan.width > search.selection.fit.n
        # In a wide table the sweeps are the work, and the fit's small products gain nothing.
        with serial_blas if wide and not search.options.generating else nullcontext():
            return self._rounds()

    def _rounds(self) -> str:
        search, selection = self._search, self._search.selection
        while True:
            search.save()
            search.check_room()
            shortlist = self._sweep()
            if not any(purse.candidates for purse in selection.auction.purses.values()):
                return "There were no more candidates."
            if (bid := shortlist.winner(CLOSING, last=True)) is None:
                for miss in shortlist.misses(CLOSING):
                    selection.miss(miss)
                selection.auction.pay(CLOSING)
                return "No remaining candidate passed at a level that the wealth could pay for."
            least_gain = _FADED * bid.gain if search.options.generating else 0.0
            swept = selection.fit.deviance
            while bid is not None:
                search.store.fetch(bid.expression.columns)
                selection.settle(bid.expression, bid.values, bid.generator, bid.log_p)
                search.check_room()
                search.tick("testing", selection.position)
                fresh = not search.options.generating and selection.fit.deviance > _FRESH * swept
                bid = shortlist.winner(CLOSING if fresh else _STALE_LIMIT, least_gain)
            search.cursor.sweeps += 1

    def _sweep(self) -> Shortlist:
        search, selection = self._search, self._search.selection
        doing = f"sweep {search.cursor.sweeps + 1}"
        search.tick(doing, 0)
        counts, survivors = {}, list[Survivor]()
        if self._columns and self._scan is not None:
            counts[COLUMNS], survivors = self._sweep_columns(self._scan, doing)
        if search.options.generating:
            self._enlist_numbers()

        @cache
        def probes() -> list[Probes]:
            noise = probe_noise(selection.fit.n, search.random(1, search.cursor.sweeps))
            events = has_classes(selection.fit.family)
            return [probes_for(c, noise, events=events) for c in selection.fit.channels]

        for generator in search.options.generators:
            purse = selection.auction.purses[generator.name]
            counts[generator.name], found = sweep_generator(
                generator,
                search.inputs,
                selection.expressions,
                probes,
                self._floor(purse.candidates),
                partial(search.tick, doing, selection.position),
            )
            survivors += found
        selection.auction.open(counts)
        return Shortlist(survivors, selection, search.store)

    def _sweep_columns(self, scan: Scan, doing: str) -> tuple[int, list[Survivor]]:
        search = self._search
        screens = search.screens(exact=scan.cells <= _EXACT_CELLS)
        tick = partial(search.tick, doing, total=scan.width)
        scores = scan.sweep(screens, self._floor(scan.width) / OPTIMISM, tick)
        search.enlist((other.name, other.kind) for other in scores.others)
        frame = search.store.frame
        return scores.count, [
            Survivor(COLUMNS, score, -minus_rank, partial(as_given, frame, name), name)
            for minus_rank, name, score in scores.leads
        ]

    def _floor(self, candidates: int) -> float:
        """A score below which none of this many candidates could pass, even with all the wealth."""
        auction = self._search.selection.auction
        level = min(auction.alpha, max(auction.wealth, 1e-300) / max(candidates, 1))
        return float(score_needed(level))

    def _enlist_numbers(self) -> None:
        search = self._search
        used = {name for term in search.selection.expressions for name in term.columns}
        used -= {name for name, kind in search.problem.layout.special.items() if kind is None}
        used = {name for name in used if search.store.kind(name) == "number"}
        if search.inputs.sparse:  # A word's count gains little from logs and hinges.
            used = {n for n in used if not any(n in m.names for m in search.inputs.sparse)}
        search.inputs.numbers = ()
        search.enlist((name, "number") for name in sorted(used.union(self._resident)))

    def _choose_resident(self) -> list[str]:
        search, scan = self._search, self._scan
        if scan is None:
            return []
        small = scan.cells <= _RESIDENT_CELLS and scan.width <= _RESIDENT_COLUMNS
        runs = chain.from_iterable(scan.parts()) if small else scan.sparse_parts()
        names, sparse = list[str](), []
        for run in (part for part in runs if isinstance(part, Run)):
            matrix = run.columns.matrix if isinstance(run.columns, SparseColumns) else None
            if matrix is not None and not (small and matrix.nnz > _DENSE_ENOUGH * scan.cells):
                if np.isfinite(matrix.data).all():
                    sparse.append(Matrix(run.names, matrix))
            elif small:
                names += run.names
        search.inputs.sparse = tuple(sparse)
        if not small and not sparse:
            search.note(
                "The table is too large to transform every column, so features are generated "
                "from the columns of accepted terms."
            )
        search.store.fetch(names)
        return [name for name in names if search.store.kind(name) == "number"]
