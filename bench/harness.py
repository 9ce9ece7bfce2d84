"""What every workload shares: its setting, its result tables, the real data and the clock."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamsel.compare import measuring

T = TypeVar("T")


class Skipped(Exception):
    """A workload cannot run here; the message says what it lacks."""


@dataclass(frozen=True)
class Setting:
    quick: bool
    data: Path | None
    out: Path

    def path(self, name: str) -> Path:
        if self.data is None or not (self.data / name).exists():
            raise Skipped(f"needs {name} in the folder given by --data")
        return self.data / name

    def table(self, name: str) -> pa.Table:
        return pq.read_table(self.path(f"{name}.parquet"))


@dataclass(frozen=True)
class Table:
    """Rows of figures. With `plot`, a (label column, value column) pair is drawn as bars."""

    title: str
    rows: list[dict[str, Any]]
    plot: tuple[str, str] | None = None


def split(table: pa.Table, seed: int = 0) -> tuple[pa.Table, pa.Table]:
    """Three quarters of the shuffled rows to train on, and the rest to test on."""
    order = np.random.RandomState(seed).permutation(table.num_rows)
    cut = table.num_rows * 3 // 4
    return table.take(order[:cut]), table.take(order[cut:])


def timed(work: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """The median wall-clock seconds of `work`, and its last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), result


def in_fresh_process(work: Callable[..., T], *arguments: Any) -> T:
    """Run a module-level function in a new interpreter, whose peak memory is then its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def peak_megabytes() -> float:
    """The most memory that this process has had resident, interpreter and libraries included."""
    if (peak := measuring.peak_megabytes()) is None:
        raise Skipped("reads peak memory from /proc, which this system lacks")
    return peak
