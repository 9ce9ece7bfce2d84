"""Rows that do not fit in memory: passes over them in batches, and a random subset to keep."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.rows import RowShard
from streamsel.data.frame import Floats, Frame, as_labels, as_numbers
from streamsel.data.schema import kind_of
from streamsel.data.source import Source
from streamsel.engine.workers import in_order
from streamsel.errors import StreamselError
from streamsel.features.expressions.variables import TimePart
from streamsel.inference.dependence.dates import seconds_of
from streamsel.inference.dependent_rows import times_of
from streamsel.inference.design import added
from streamsel.inference.family import Family
from streamsel.inference.sample import Sample, amounts, repeats
from streamsel.inference.target import Label, Mask
from streamsel.kernels.threads import thread_count
from streamsel.model.labelled import counted_rows, labelled_batch

R = TypeVar("R")

#: The column that gives each row's position in the source, in every batch and in the subset.
ROW = "(row)"
#: This many tasks may wait for a worker. Here, at most this many threads each hold a batch.
_TASKS_IN_FLIGHT, _MOST_THREADS = 256, 4
#: A target with more values than this in a shard has no classes.
_MOST_CLASSES = 1000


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
    #: How many cases a repeat of a row with a frequency stands for.
    thinning: float = 1.0
    #: With a time, the rows after this one are held out.
    cutoff: float = np.inf
    #: The column of each unit, if that time is split over several.
    parts: Mapping[str, str] = field(default_factory=dict)

    def batches(self, task: Task, columns: Iterable[str], held: bool = False) -> Iterator[pa.Table]:
        """The training rows that count, or the `held` ones."""
        shard, done = task.shard, 0
        names = list(dict.fromkeys([*columns, *self.roles.values(), *self.parts.values()]))
        names = [name for name in names if name not in (ROW, *task.arrays)]
        draws = np.random.Generator(np.random.PCG64(self.seed).advance(shard.start))
        tables = shard.batches(names, self.batch_rows) if names else [pa.table(task.arrays)]
        for table in tables:
            for name, values in task.arrays.items() if names else ():
                table = table.append_column(name, values.slice(done, len(table)))
            table = table.append_column(ROW, pa.array(np.arange(len(table)) + shard.start + done))
            done, wanted = done + len(table), counted_rows(table, self.roles)
            if self.held_share:
                wanted = wanted & (self._held_out(table, draws) == held)
            if wanted.any():
                yield from self._cases(table if wanted.all() else table.filter(wanted))

    def _cases(self, table: pa.Table) -> Iterator[pa.Table]:
        """Rows with frequencies are repeated, a batch at a time."""
        if not (name := self.roles.get("frequency")):
            yield table
            return
        cases = amounts({"frequency": (name, table[name])}, "frequency", np.arange(len(table)))
        copies, each = repeats(cases, self.thinning)
        changed = {name: np.ones(len(table))}
        if self.thinning > 1:
            weights = self.roles["weights"]
            changed[weights] = each * as_numbers(table[weights], weights)
        table = pa.table({name: changed.get(name, table[name]) for name in table.column_names})
        ends = np.cumsum(copies)
        for start in range(0, ends[-1], self.batch_rows):
            positions = np.arange(start, min(start + self.batch_rows, ends[-1]))
            yield table.take(np.searchsorted(ends, positions, "right"))

    def _held_out(self, table: pa.Table, draws: np.random.Generator) -> Mask:
        """The latest rows, or whole clusters, or rows that the seed and their positions choose."""
        if self.parts:
            return seconds_of(self.parts, table) > self.cutoff
        if name := self.roles.get("time"):
            return times_of(name, table[name], np.arange(len(table))) > self.cutoff
        if not (name := self.roles.get("cluster")):
            return draws.random(len(table)) < self.held_share
        coded = pc.dictionary_encode(as_labels(table[name], name).fill_null(""))
        keys = np.array([zlib.crc32(label.encode()) for label in coded.dictionary.to_pylist()])
        return np.asarray(uniform(keys + (self.seed << 32))[coded.indices] < self.held_share)


class Survey(NamedTuple):
    """Random training rows; one row of each class; how many rows there are; the columns' ranges."""

    tables: list[pa.Table]
    firsts: dict[Any, pa.Table]
    n_rows: int
    ranges: dict[str, tuple[float, float]]


@dataclass
class Batches:
    """Passes over a source's rows. `tick` hears how many of how many shards are done."""

    source: Source
    tasks: Sequence[Task]
    reader: Reader
    executor: Executor | None
    #: The most rows of a few columns that may be gathered.
    narrow_rows: int
    #: The rows in the source, with their repeats.
    cases: int
    tick: Callable[[int, int], None] = lambda done, total: None
    #: What the survey and the subset settle.
    n_rows: int = 0
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    family: Family | None = None
    classes: Sequence[Label] = ()

    def draw(self, columns: Sequence[str], size: int) -> pa.Table:
        """About `size` random rows, and one of any class that they lack. It surveys them all."""
        share = size / self.cases / (1 - self.reader.held_share)
        tables, firsts, self.n_rows = [], dict[Any, pa.Table](), 0
        for survey in self._each(partial(_survey, self.reader, columns, share)):
            tables += survey.tables
            firsts = survey.firsts | firsts if len(firsts) <= _MOST_CLASSES else firsts
            self.n_rows += survey.n_rows
            _widen(self.ranges, survey.ranges)
        if not tables:
            raise StreamselError("No row has a target and a weight. Check the file or the query.")
        table = pa.concat_tables(tables).combine_chunks()
        drawn = set(pc.unique(table[self.reader.roles["target"]]).to_pylist()) if firsts else ()
        if lacking := [row for label, row in firsts.items() if label not in drawn]:
            table = pa.concat_tables([table, *lacking]).combine_chunks()
            return table.sort_by(ROW)
        return table

    def total(
        self, work: Callable[[Frame, Sample], R], columns: Iterable[str], *, held: bool = False
    ) -> R:
        """Sums are added in the order of the rows, so workers do not change even their rounding."""
        assert self.family is not None
        sampled = partial(_sampled, self.reader.roles, self.family, self.classes, work)
        summed = partial(_total, self.reader, list(dict.fromkeys(columns)), held, sampled)
        if (total := added(self._each(summed))) is None:
            raise StreamselError("holdout leaves no row on one side. Change its share.")
        return total

    def _each(self, work: Callable[[Task], R]) -> Iterator[R]:
        threads = min(thread_count(), _MOST_THREADS)
        with ThreadPoolExecutor(threads, "streamsel-kernel-rows") as here:
            ahead = 2 * threads if self.executor is None else _TASKS_IN_FLIGHT
            for done, result in enumerate(in_order(self.executor or here, work, self.tasks, ahead)):
                self.tick(done + 1, len(self.tasks))
                yield result


def uniform(keys: Any) -> Floats:
    """A fixed number from 0 to 1 for each whole number, by the SplitMix64 hash."""
    mixed = np.asarray(keys).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray(mixed / 2.0**64)


def _survey(reader: Reader, columns: Sequence[str], share: float, task: Task) -> Survey:
    tables, n_rows, ranges = [], 0, dict[str, tuple[float, float]]()
    firsts, seen = dict[Any, pa.Table](), set[Any]()
    for table in reader.batches(task, columns):
        keys, target = table[ROW].to_numpy(), table[reader.roles["target"]]
        if "frequency" in reader.roles:  # Each repeat has a draw of its own.
            keys = keys + (np.arange(n_rows, n_rows + len(table)) << 36)
        if len(seen) <= _MOST_CLASSES:
            new = [label for label in pc.unique(target).to_pylist() if label not in seen]
            seen.update(new)
            if 0 < len(new) <= len(table) // 10:
                places = pc.index_in(pa.array(new), pa.array(target.to_pylist()))
                rows = table.take(places)
                firsts |= {label: rows.slice(at, 1) for at, label in enumerate(new)}
        tables.append(table.take(np.flatnonzero(uniform(keys) < share)))
        n_rows += len(table)
        _widen(ranges, dict(_ranges(table, columns)))
    return Survey(tables, firsts, n_rows, ranges)


def _ranges(table: pa.Table, columns: Sequence[str]) -> Iterator[tuple[str, tuple[float, float]]]:
    for name in columns:
        if (kind := kind_of(table[name].type)) == "number":
            values = as_numbers(table[name], name)
        elif kind == "time":
            frame = Frame({name: table[name]})
            values = TimePart.unlimited(frame, name, "days").compute(frame)
        else:
            continue
        if not np.isfinite(ends := (values.min(), values.max())).all():
            values = values[np.isfinite(values)]
            ends = values.min(initial=np.inf), values.max(initial=-np.inf)
        if ends[0] <= ends[1]:
            yield name, (float(ends[0]), float(ends[1]))


def _widen(ranges: dict[str, tuple[float, float]], more: Mapping[str, tuple[float, float]]) -> None:
    for name, (low, high) in more.items():
        least, most = ranges.get(name, (low, high))
        ranges[name] = min(least, low), max(most, high)


def _total(
    reader: Reader, columns: Sequence[str], held: bool, work: Callable[[pa.Table], R], task: Task
) -> R | None:
    total = None
    for table in reader.batches(task, columns, held):
        try:
            total = added([total, work(table)])
        except StreamselError as error:
            where = f"In the batch from row {table[ROW][0].as_py() + 1:,}"
            raise StreamselError(f"{where}: {error}") from error
    return total


def _sampled(
    roles: Mapping[str, str],
    family: Family,
    classes: Sequence[Label],
    work: Callable[[Frame, Sample], R],
    table: pa.Table,
) -> R:
    """Sums take the rows as independent. How they depend on each other is for the tests."""
    roles = {role: name for role, name in roles.items() if role not in ("cluster", "time")}
    return work(*labelled_batch(table, roles, family, classes))
