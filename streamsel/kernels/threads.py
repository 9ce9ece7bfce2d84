"""The threads that kernels run on."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from itertools import pairwise
from typing import TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

_NAME = "streamsel-kernel"
#: Below this many cells, handing work to a thread costs more than it saves.
_SMALL = 1 << 18


def thread_count() -> int:
    """OMP_NUM_THREADS where it is set, as joblib and Dask workers do; else the usable cores."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`work` on each item, with the results in order."""
    tasks = list(items)
    nested = threading.current_thread().name.startswith(_NAME)
    if nested or len(tasks) < 2 or thread_count() == 1:
        return [work(task) for task in tasks]
    return list(_pool(thread_count(), os.getpid()).map(work, tasks))


def spans(length: int, cells_each: int) -> list[slice]:
    """`range(length)` cut into one span a thread, or left whole if the work is small."""
    parts = max(1, min(thread_count(), length, length * cells_each // _SMALL))
    return [slice(a, b) for a, b in pairwise(length * i // parts for i in range(parts + 1))]


class _SerialBlas:
    """A context in which BLAS has one thread.

    Its idle threads spin after each call, and would take cores from the kernels. SciPy and NumPy
    each bring a BLAS, so they also stall one another where a loop calls both. The setting
    belongs to the process, so only the last of several threads to leave puts it back.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(_libraries().limit(limits=1, user_api="blas"))
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


serial_blas = _SerialBlas()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    # A forked child inherits a pool without its threads, so each process makes its own.
    return ThreadPoolExecutor(threads, thread_name_prefix=_NAME)
