"""The screen: it estimates the score of every candidate, and nominates the strongest."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import chain

import numpy as np

from streamsel.data.row_keys import row_keys, row_ranks
from streamsel.data.source import Matrix
from streamsel.engine.column_sweep import ColumnSweeper
from streamsel.engine.nomination import OPTIMISM, Estimate, Nomination
from streamsel.engine.rescreen import Rescreen
from streamsel.engine.runs import Other, Run, Screens
from streamsel.engine.search import Search
from streamsel.engine.shortlist import Nominee
from streamsel.errors import StreamselError
from streamsel.features.catalogue import COLUMNS
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.pooled import Pooled
from streamsel.features.generators.atoms import atoms_of
from streamsel.features.generators.generator import Candidates, Generator
from streamsel.features.generators.pools import PoolGenerator
from streamsel.inference.fit import Fit
from streamsel.inference.screen import Noise, over_classes, probe_noise
from streamsel.kernels.block import ArrayBlock, Indices, Probes, leaders
from streamsel.kernels.sparse import SparseColumns
from streamsel.kernels.threads import in_threads, spans

#: The nominees of a sweep, and the most of them from one block of generated candidates.
_NOMINEES, _OF_A_BLOCK = 64, 24
#: Of the blocks that have been screened before, a quick sweep takes this many of the best.
_PROMISING = 12
#: Up to this many cells, every column gets its exact variance on every sweep.
_EXACT_CELLS = 1 << 20
#: Up to this many, that holds with generators too, as their probes miss a borderline column.
_SMALL_CELLS = 1 << 16
#: From this many, a sweep of the columns is dear. To need fewer sweeps, it then nominates three
#: times as many columns, unless those would have more than the second number of cells.
_DEAR_CELLS, _LONG_SHORTLIST_CELLS = 1 << 24, 1 << 22
#: Generators work on every numeric column of a table up to this many cells.
_RESIDENT_CELLS = 50_000_000
#: A sparse matrix with more than this share of its entries stored may be treated as dense.
_DENSE_ENOUGH = 0.1
_ALL, _NO_GROUPS = np.empty(0, bool), np.empty(0, np.intp)


class Screen:
    """Screens the generators' candidates, and with `columns` the source's numeric columns too."""

    def __init__(self, search: Search, generators: Sequence[Generator], *, columns: bool) -> None:
        self._search, self._generators, self._columns_bid = search, generators, columns
        problem, self._on_subset = search.problem, search.rows.batches is not None
        executor = search.options.executor if problem.batches is None else None
        self._columns = ColumnSweeper(problem, executor) if problem.source.repeatable else None
        self.rescreen = Rescreen(search, columns=columns)
        #: For each block of candidates that has a key, its best score when it was last screened.
        self.promise: dict[str, float] = {}
        #: Whether the last sweep left out any block.
        self.skipped = False
        #: Whether a sweep of the source's columns costs far more than its rounds.
        self.dear = self._columns is not None and self._columns.cells > _DEAR_CELLS
        longer = self.dear and 3 * _NOMINEES * len(problem.sample) <= _LONG_SHORTLIST_CELLS
        self._places = 3 * _NOMINEES if longer and not search.options.generating else _NOMINEES
        #: What each block gave against the present fit, by its identity.
        self._screened: tuple[Fit | None, dict[int, tuple[Candidates, list[Estimate]]]] = None, {}

    def sweep(self, number: int, *, full: bool = True) -> tuple[dict[str, int], list[Nominee]]:
        """How many candidates each generator has, and the strongest of them all.

        `number` counts the sweeps before it. Unless it is `full`, unpromising blocks are left out.
        """
        search, doing = self._search, f"sweep {number + 1}"
        search.tick(doing, 0)
        search.store.trim()
        full = full or self._on_subset
        counts, found, self.skipped = {}, list[Estimate](), False
        terms, blocks = search.selection.expressions, list[tuple[str, Candidates]]()
        if self._columns_bid and self._columns is not None and not self._all_resident:
            counts[COLUMNS], found = self._sweep_columns(self._columns, doing)
        if search.options.generating:
            self._focus_generators()
        if self._columns_bid and self._all_resident:
            blocks = [(COLUMNS, search.inputs.cached(COLUMNS, self._resident_columns))]
            counts[COLUMNS] = blocks[0][1].count
        # Nothing is bred from a pooled term, since a product could undo its cross-fitting.
        named = [term for term in terms if not isinstance(term, Pooled)]
        for generator in self._generators:
            if isinstance(generator, PoolGenerator):
                pools = search.pools.proposed(generator, terms)
                counts[generator.name] = len(pools)
                self.skipped |= generator.costly and bool(pools) and not full
                found += self._sweep_pools(generator.name, pools * (full or not generator.costly))
            else:
                proposed = list(_proposals(generator, search, named))
                counts[generator.name] = sum(candidates.count for candidates in proposed)
                blocks += [(generator.name, candidates) for candidates in proposed]
        nomination = self._nomination(counts, provisional=self._on_subset)
        found += self._sweep_blocks(blocks if full else self._promising(blocks), nomination)
        search.tick(doing, search.selection.position)
        if self._on_subset:
            floors = self._nomination(counts).floors
            found = self.rescreen.sweep(partial(nomination.nominees, found), counts, floors)
            nomination = self._nomination(counts)
        return counts, list(nomination.nominees(found, self._places))

    def _nomination(self, counts: dict[str, int], provisional: bool = False) -> Nomination:
        """A dear sweep lets more through, so that fewer are needed."""
        return Nomination(self._search, counts, OPTIMISM + self.dear, provisional)

    def _sweep_columns(self, sweeper: ColumnSweeper, doing: str) -> tuple[int, list[Estimate]]:
        search = self._search
        screens = Screens.of(search, exact=sweeper.cells <= _EXACT_CELLS)
        tick = partial(search.tick, doing, total=sweeper.width)
        floor = self._nomination({COLUMNS: sweeper.width}, self._on_subset).floors[COLUMNS]
        scores = sweeper.sweep(screens, floor, tick)
        search.enlist((other.name, other.kind) for other in scores.others)
        leads = scores.leads[: 3 * _NOMINEES]
        search.store.borrow([lead.name for lead in leads[: self._places]])

        def plain(at: int) -> Expression:
            return search.rows.plain(leads[at].name)

        ranks = enumerate(-lead.minus_cautious_score for lead in leads)
        return scores.count, [Estimate(rank, COLUMNS, plain, at) for at, rank in ranks]

    def _resident_columns(self) -> Candidates:
        """The generators have their own copy of them, which is quicker to screen."""
        atoms, plain = atoms_of(self._search.inputs), cache(self._search.rows.plain)
        wanted = np.array([getattr(one, "part", "days") == "days" for one in atoms.variables], bool)
        return Candidates(
            ArrayBlock(atoms.standard.T), lambda j: plain(atoms.variables[j].column), wanted
        )

    def _sweep_pools(self, name: str, pools: Sequence[Pooled]) -> list[Estimate]:
        """Each keeps its forward values, so few are kept."""
        search, found = self._search, list[Estimate]()
        promising = search.pools.promising(pools, search.fit)
        for at, pool in enumerate(promising):
            score, forward = search.pools.scored(pool, search.fit)
            if score > 0:
                found.append(Estimate(score, name, promising.__getitem__, at, forward=forward))
            found = sorted(found, key=lambda one: -one.score)[:_OF_A_BLOCK]
        return found

    def _sweep_blocks(
        self, blocks: list[tuple[str, Candidates]], nomination: Nomination
    ) -> list[Estimate]:
        search = self._search
        if self._screened[0] is not search.fit:
            self._screened = search.fit, {}
        done = self._screened[1]
        if new := [(name, block) for name, block in blocks if id(block) not in done]:
            noise = np.roll(self._noise, len(search.selection.discoveries), axis=0)
            probes = search.tester.probes(noise.take(self._ranks, axis=0))

            def screen(waiting: Iterator[tuple[str, Candidates]]) -> None:
                for name, block in waiting:
                    done[id(block)] = (
                        block,
                        _strongest(name, block, probes, nomination.floors[name]),
                    )

            # The threads share one iterator, so whichever is free takes the next block.
            threads = len(spans(len(new), len(noise) * len(search.inputs.names) // 4))
            in_threads(screen, [iter(new)] * threads)
        for name, block in blocks:
            if block.key is not None:
                best = max((one.score for one in done[id(block)][1]), default=0.0)
                self.promise[f"{name} {block.key}"] = best - nomination.hurdles[name]
        return [one for _, block in blocks for one in done[id(block)][1]]

    def _promising(self, blocks: list[tuple[str, Candidates]]) -> list[tuple[str, Candidates]]:
        """The blocks without a key, the new ones, and the best of the others."""
        promise = [self.promise.get(f"{name} {block.key}") for name, block in blocks]
        known = sorted((best for best in promise if best is not None and best > 0), reverse=True)
        least = min(known[:_PROMISING], default=0.0)
        chosen = [
            b for b, best in zip(blocks, promise, strict=True) if best is None or best >= least
        ]
        self.skipped |= len(chosen) < len(blocks)
        return chosen

    @cached_property
    def _noise(self) -> Noise:
        return probe_noise(len(self._search.problem.sample), np.random.default_rng(0))

    @cached_property
    def _ranks(self) -> Indices:
        """Rows draw their noise by their values, so that their order does not change the result."""
        inputs = self._search.inputs
        # Not the columns of accepted terms, as a run from a checkpoint must find the same ranks.
        names = {*self._resident[0], *inputs.times, *inputs.categories, *inputs.texts}
        return row_ranks(row_keys(inputs.frame, sorted(names)), self._search.problem.sample.y)

    def _focus_generators(self) -> None:
        """They work on the resident columns, and on the numeric columns of accepted terms."""
        search, (resident, sparse) = self._search, self._resident
        store, special = search.store, search.problem.layout.special
        used = search.selection.columns
        used = {name for name in used if special.get(name, True) and store.kind(name) == "number"}
        # A sparse column, such as a word's count, gains little from logs and hinges.
        used = {name for name in used if not any(name in matrix.names for matrix in sparse)}
        store.fetch(sorted(used))
        search.inputs.focus(used.union(resident), sparse)

    @property
    def _all_resident(self) -> bool:
        dense, sparse = self._resident
        return not sparse and len(dense) * self._search.inputs.frame.n_rows > _SMALL_CELLS

    @cached_property
    def _resident(self) -> tuple[list[str], list[Matrix]]:
        """The generators' dense and sparse inputs, besides the columns of accepted terms."""
        search, sweeper = self._search, self._columns
        if sweeper is None or not search.options.generating:
            return [], []
        small = sweeper.cells <= min(_RESIDENT_CELLS, search.problem.spare_cells)
        parts = list(chain.from_iterable(sweeper.parts()) if small else sweeper.sparse_parts())
        search.enlist((part.name, part.kind) for part in parts if isinstance(part, Other))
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


def _proposals(
    generator: Generator, search: Search, terms: Sequence[Expression]
) -> Iterator[Candidates]:
    for candidates in generator.propose(search.inputs, terms):
        if not isinstance(candidates, Candidates):
            raise StreamselError(
                f"The generator {generator.name!r} proposed a {type(candidates).__name__}. "
                "It must yield Candidates, such as Candidates.of(expressions, inputs)."
            )
        if candidates.count:
            yield candidates


def _strongest(
    generator: str, candidates: Candidates, probes: Sequence[Probes], floor: float
) -> list[Estimate]:
    with np.errstate(all="ignore"):
        scores = over_classes([candidates.block.scores(channel) for channel in probes])
    allowed = _ALL if candidates.allowed is None else candidates.allowed
    groups = _NO_GROUPS if candidates.groups is None else candidates.groups
    chosen = leaders(scores, allowed, groups, floor)
    most = _OF_A_BLOCK if candidates.key else _NOMINEES
    if len(chosen) > most:
        chosen = chosen[np.argsort(-scores[chosen], kind="stable")[:most]]
    found = zip(chosen.tolist(), np.minimum(scores[chosen], np.float32(1e30)).tolist(), strict=True)
    make, neighbours = candidates.expression, candidates.neighbours
    return [Estimate(score, generator, make, at, neighbours) for at, score in found]
