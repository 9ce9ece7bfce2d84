"""Passes over all the rows. Each shard is read in batches, and only a sum of them is sent back."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from streamsel.connectors.rows import RowShard
from streamsel.data.frame import Floats, Frame
from streamsel.engine.workers import in_order
from streamsel.errors import StreamselError
from streamsel.inference.family import Family
from streamsel.inference.sample import Sample
from streamsel.inference.target import Label
from streamsel.kernels.threads import serial_blas, thread_count
from streamsel.model.labelled import counted_rows, labelled_batch

R = TypeVar("R")

#: This many tasks may wait for a worker. Here, at most this many threads each hold a batch.
_TASKS_IN_FLIGHT, _MOST_THREADS = 256, 4


@dataclass(frozen=True)
class Task:
    """A shard of rows, with its part of the roles that were given as arrays."""

    shard: RowShard
    arrays: Mapping[str, Any]


@dataclass(frozen=True)
class Reader:
    """How a task's rows are read. `roles` has the column of each, which may be among its arrays."""

    roles: Mapping[str, str]
    batch_rows: int
    held_share: float
    seed: int

    def batches(self, task: Task, columns: Iterable[str]) -> Iterator[tuple[pa.Table, Floats]]:
        """The rows that count, each with a uniform draw. Those under `held_share` are held out.

        A row's draw depends only on the seed and its position.
        """
        shard, done = task.shard, 0
        names = [n for n in dict.fromkeys([*columns, *self.roles.values()]) if n not in task.arrays]
        draws = np.random.Generator(np.random.PCG64(self.seed).advance(shard.start))
        tables = shard.batches(names, self.batch_rows) if names else [pa.table(task.arrays)]
        for table in tables:
            for name, values in task.arrays.items() if names else ():
                table = table.append_column(name, values.slice(done, len(table)))
            done, drawn = done + len(table), draws.random(len(table))
            counted = counted_rows(table, self.roles)
            yield (table, drawn) if counted.all() else (table.filter(counted), drawn[counted])


@dataclass(frozen=True)
class Labelling:
    """A reader of samples, once the family and the classes are settled."""

    reader: Reader
    family: Family
    classes: Sequence[Label]

    def total(
        self, work: Callable[[Frame, Sample], R], columns: Sequence[str], held: bool, task: Task
    ) -> R | None:
        """The sum of `work` over the task's training rows, or over its `held` ones."""
        return added(work(*batch) for batch in self._batches(task, columns, held))

    def _batches(
        self, task: Task, columns: Sequence[str], held: bool
    ) -> Iterator[tuple[Frame, Sample]]:
        reader = self.reader
        for table, drawn in reader.batches(task, columns):
            if reader.held_share:
                table = table.filter((drawn < reader.held_share) == held)
            if not len(table):
                continue
            try:
                yield labelled_batch(table, reader.roles, self.family, self.classes)
            except StreamselError as error:
                shard = task.shard
                where = f"In a batch of the rows {shard.start + 1:,} to {shard.stop:,}"
                raise StreamselError(f"{where}: {error}") from error


class Passes:
    """`tick` hears what is being done, and how many of how many shards are."""

    def __init__(
        self,
        tasks: Sequence[Task],
        executor: Executor | None,
        tick: Callable[[str, int, int], None],
    ) -> None:
        self.tasks, self.executor, self.tick = tasks, executor, tick

    def each(self, work: Callable[[Task], R], doing: str) -> Iterator[R]:
        results = (
            here(work, self.tasks)
            if self.executor is None
            else in_order(self.executor, work, self.tasks, _TASKS_IN_FLIGHT)
        )
        for done, result in enumerate(results, 1):
            self.tick(doing, done, len(self.tasks))
            yield result

    def total(
        self,
        labelling: Labelling,
        work: Callable[[Frame, Sample], R],
        columns: Iterable[str],
        doing: str,
        *,
        held: bool = False,
    ) -> R:
        """Sums are added in the order of the rows, so workers do not change even their rounding."""
        summed = partial(labelling.total, work, list(dict.fromkeys(columns)), held)
        if (total := added(self.each(summed, doing))) is None:
            raise StreamselError("holdout leaves no row on one side. Change its share.")
        return total

    def once(self, work: Callable[[], R]) -> R:
        """Work that reads rows, and so belongs on a worker if there are any."""
        if self.executor is None:
            return work()
        (result,) = in_order(self.executor, operator.call, [work], 1)
        return result


def here(work: Callable[[Task], R], tasks: Sequence[Task]) -> Iterator[R]:
    threads = min(thread_count(), _MOST_THREADS)
    with serial_blas, ThreadPoolExecutor(threads, "streamsel-rows") as pool:
        yield from in_order(pool, work, tasks, 2 * threads)


def added(parts: Iterable[R | None]) -> R | None:
    """The sum of those that are not None; None if all are."""
    present = (part for part in parts if part is not None)
    first = next(present, None)
    return None if first is None else reduce(operator.add, present, first)
