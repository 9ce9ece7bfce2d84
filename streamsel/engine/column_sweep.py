"""The sweep of a source's numeric columns: here, or on an executor's workers."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamsel.data.source import LoadedShard, Matrix, Shard
from streamsel.engine.problem import Layout, Problem
from streamsel.engine.runs import Other, Run, Screens, pieces, split
from streamsel.engine.workers import in_order, shards_a_task
from streamsel.kernels.block import Indices

#: The most columns that a sweep puts forward, and the fewest, which explain an empty model.
MOST_LEADS, FEWEST_LEADS = 2048, 5
#: A source of up to this many cells is read once and kept.
_KEPT_CELLS = 1 << 24
#: A worker's task is worth sending from this size, and this many may wait for a worker.
_TASK_CELLS = 1 << 23
_TASKS_IN_FLIGHT = 256


class Lead(NamedTuple):
    """A column that the screen lets through. Leads sort best first, and then by name."""

    minus_cautious_score: float
    name: str
    score: float


@dataclass
class Scores:
    """All that a worker returns for a shard, whatever its size."""

    count: int = 0
    leads: list[Lead] = field(default_factory=list)
    others: list[Other] = field(default_factory=list)


def score_shards(layout: Layout, screens: Screens, floor: float, shards: list[Shard]) -> Scores:
    return score_parts((part for s in shards for part in split(s.load(), layout)), screens, floor)


def score_parts(parts: Iterable[Run | Other], screens: Screens, floor: float) -> Scores:
    found = Scores()
    for part in parts:
        if isinstance(part, Other):
            found.others.append(part)
            continue
        found.count += len(part.names)
        scores, ranks = part.scores(screens)
        chosen = np.union1d(
            top(np.where(scores >= floor, ranks, 0.0), MOST_LEADS), top(ranks, FEWEST_LEADS)
        )
        for at, rank in zip(chosen.tolist(), ranks[chosen].tolist(), strict=True):
            found.leads.append(Lead(-rank, part.names[at], float(scores[at])))
    return found


def top(values: NDArray[np.floating], most: int) -> Indices:
    """The positions of the `most` largest positive values, and of any that tie with them."""
    chosen = np.flatnonzero(values > 0)
    if len(chosen) > most:
        cut = np.partition(values[chosen], -most)[-most]
        chosen = chosen[values[chosen] >= cut * (1 - 1e-6)]
    return chosen


class ColumnSweeper:
    """Sweeps a source that can be read again."""

    def __init__(self, problem: Problem, executor: Executor | None) -> None:
        self._source, self._layout, self._executor = problem.source, problem.layout, executor
        self.width = len(self._source.names)
        self.cells = self.width * self._source.n_rows
        self._kept: list[list[Run | Other]] | None = None

    def sparse_parts(self) -> Iterator[Run | Other]:
        """The runs of the sparse matrices that are in memory. No file is read for them."""
        for shard in self._source.shards():
            columns = shard.columns if isinstance(shard, LoadedShard) else None
            if isinstance(columns, Matrix) and not isinstance(columns.values, np.ndarray):
                yield from split(columns, self._layout)

    def parts(self) -> Iterator[list[Run | Other]]:
        """Each shard's runs. The next shard is read while this one is in use."""
        if self._kept is None and self.cells <= _KEPT_CELLS:
            self._kept = [list(split(s.load(), self._layout)) for s in self._source.shards()]
        if self._kept is not None:
            yield from self._kept
            return
        with ThreadPoolExecutor(1, "streamsel-reader") as reader:
            for columns in in_order(reader, lambda s: s.load(), self._source.shards(), 2):
                yield list(split(columns, self._layout))

    def sweep(self, screens: Screens, floor: float, tick: Callable[[int], None]) -> Scores:
        """The columns whose classical score reaches `floor`. `tick` hears how many are done."""
        results: Iterable[Scores]
        if self._executor is None:
            results = (score_parts(parts, screens, floor) for parts in self.parts())
        else:
            tasks = self._tasks(shards_a_task(self._executor, self.cells // _TASK_CELLS))
            work = partial(score_shards, self._layout, screens, floor)
            results = in_order(self._executor, work, tasks, _TASKS_IN_FLIGHT)
        total = Scores()
        for scores in results:
            total.count += scores.count
            total.others += scores.others
            leads = sorted(total.leads + scores.leads)
            strong = [lead for lead in leads[FEWEST_LEADS:] if lead.score >= floor]
            total.leads = (leads[:FEWEST_LEADS] + strong)[:MOST_LEADS]
            tick(total.count)
        return total

    def _tasks(self, size: int) -> Iterator[list[Shard]]:
        """Shards that a worker reads itself go `size` at a time."""
        for loaded, shards in groupby(self._source.shards(), lambda s: isinstance(s, LoadedShard)):
            if loaded:
                for piece in (p for shard in shards for p in pieces(shard.load(), _TASK_CELLS)):
                    yield [LoadedShard(piece)]
            else:
                while some := list(islice(shards, size)):
                    yield some
