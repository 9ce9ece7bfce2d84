"""One sweep: the screen estimates the score of every candidate, and keeps the strongest."""

from collections.abc import Callable
from functools import cache, partial
from itertools import chain

import numpy as np

from streamsel.data.row_keys import row_keys, row_ranks
from streamsel.data.source import Matrix
from streamsel.engine.column_sweep import ColumnSweeper
from streamsel.engine.generator_sweep import sweep_generator
from streamsel.engine.runs import Run
from streamsel.engine.search import Search
from streamsel.engine.shortlist import OPTIMISM, Survivor
from streamsel.features.catalogue import COLUMNS
from streamsel.features.expressions.pooled import Pooled
from streamsel.features.expressions.variables import as_given
from streamsel.features.generators.pools import PoolGenerator
from streamsel.inference.screen import score_needed
from streamsel.kernels.block import Indices, Probes
from streamsel.kernels.sparse import SparseColumns

#: Up to this many cells, every column gets its exact variance on every sweep.
_EXACT_CELLS = 1 << 20
#: Generators work on every numeric column of a table up to this size.
_RESIDENT_CELLS, _RESIDENT_COLUMNS = 50_000_000, 5000
#: A sparse matrix with more than this share of its entries stored may be treated as dense.
_DENSE_ENOUGH = 0.1


class Sweeper:
    """Sweeps the generators' candidates, and with `columns` the source's numeric columns too."""

    def __init__(self, search: Search, *, columns: bool) -> None:
        self._search, self._columns_bid = search, columns
        self._selection, self._generating = search.selection, search.options.generating
        problem, executor = search.problem, search.options.executor
        self._columns = ColumnSweeper(problem, executor) if problem.source.repeatable else None
        self.width = 0 if self._columns is None else self._columns.width
        self._ranks: Indices | None = None
        self._put_off: list[Callable[[], list[Survivor]]] = []
        #: The numeric inputs of the generators, besides the columns of accepted terms.
        self._resident, self._sparse = self._choose_resident()

    def sweep(
        self, number: int, floor: float | None = None
    ) -> tuple[dict[str, int], list[Survivor]]:
        """How many candidates each generator has, and the strongest of them all.

        `number` counts the sweeps before it. `floor` is the least score of a survivor.
        """
        search, selection = self._search, self._selection
        doing = f"sweep {number + 1}"
        search.tick(doing, 0)
        counts, survivors, self._put_off = {}, list[Survivor](), []
        if self._columns_bid and self._columns is not None:
            counts[COLUMNS], survivors = self._sweep_columns(self._columns, doing, floor)
        if self._generating:
            self._focus_generators()
        probes, terms = cache(partial(self._probes, number)), selection.expressions
        # Nothing is bred from a pooled term, since a product could undo its cross-fitting.
        named = [term for term in terms if not isinstance(term, Pooled)]
        tick = partial(search.tick, doing, selection.position)
        for generator in search.options.generators:
            least = floor or self._floor(selection.auction.purses[generator.name].candidates)
            if isinstance(generator, PoolGenerator):
                pools = search.pools.proposed(generator, terms, selection.fit)
                score = partial(search.pools.strongest, generator.name, pools, selection.fit, least)
                counts[generator.name], due = len(pools), number % generator.period == 0
                survivors += score() if due else []
                self._put_off += [] if due else [score]
            else:
                swept = sweep_generator(generator, search.inputs, named, probes, least, tick)
                counts[generator.name], survivors = swept[0], survivors + swept[1]
        return counts, survivors

    def catch_up(self) -> list[Survivor]:
        """The strongest of the candidates that the last sweep counted, and did not score."""
        return [survivor for score in self._put_off for survivor in score()]

    def _sweep_columns(
        self, sweeper: ColumnSweeper, doing: str, floor: float | None
    ) -> tuple[int, list[Survivor]]:
        search = self._search
        screens = search.screens(exact=sweeper.cells <= _EXACT_CELLS)
        tick = partial(search.tick, doing, total=sweeper.width)
        scores = sweeper.sweep(screens, floor or self._floor(sweeper.width), tick)
        search.enlist((other.name, other.kind) for other in scores.others)
        frame = search.store.frame
        return scores.count, [
            Survivor(COLUMNS, score, -minus_cautious, partial(as_given, frame, name), name)
            for minus_cautious, name, score in scores.leads
        ]

    def _probes(self, number: int) -> list[Probes]:
        """Rows draw their noise by their values, so that their order does not change the result."""
        inputs = self._search.inputs
        # Not the columns of accepted terms, as a run from a checkpoint must find the same ranks.
        names = {*self._resident, *inputs.times, *inputs.categories, *inputs.texts}
        if self._ranks is None:
            self._ranks = row_ranks(
                row_keys(inputs.frame, sorted(names)), self._search.problem.sample.y
            )
        return self._selection.fit.tester.probes(self._search.random(1, number), self._ranks)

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
        search, sweeper = self._search, self._columns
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
