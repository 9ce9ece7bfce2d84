"""Tasks on an executor's workers, with their results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import suppress
from typing import TypeVar

from streamsel.engine.cluster import ClusterExecutor
from streamsel.errors import StreamselError

T = TypeVar("T")
R = TypeVar("R")

#: The errors by which Dask says that a task kept killing workers, or that its scheduler is gone.
_LOST_IN_DASK = (
    "KilledWorker",
    "FutureCancelledError",
    "FuturesCancelledError",
    "ClosedClientError",
    "CommClosedError",
    "NoWorkerError",
    "NoValidWorkerError",
)
#: A pass has this many tasks for each worker, so that none waits long for the last.
_TASKS_EACH = 2
#: With more shards in a task, progress would be heard of seldom, and a lost worker cost much.
_MOST_SHARDS = 16


def shards_a_task(executor: Executor, shards: int) -> int:
    """Each task costs Dask's one scheduler some milliseconds, so a long pass has few of them."""
    if not isinstance(executor, ClusterExecutor):
        return 1
    try:
        threads = executor.threads
    except Exception as error:
        raise _lost(error) from error
    return min(max(shards // (_TASKS_EACH * threads), 1), _MOST_SHARDS) if threads else 1


def in_order(
    executor: Executor, work: Callable[[T], R], items: Iterable[T], ahead: int
) -> Iterator[R]:
    """Like `Executor.map`, with at most `ahead` tasks unfinished or unclaimed."""
    waiting: deque[Future[R]] = deque()
    try:
        for item in items:
            waiting.append(_submitted(executor, work, item))
            if len(waiting) >= ahead:
                yield _result(waiting.popleft())
        while waiting:
            yield _result(waiting.popleft())
    finally:
        for future in waiting:
            with suppress(Exception):  # A lost cluster cannot be told.
                future.cancel()


def _submitted(executor: Executor, work: Callable[[T], R], item: T) -> Future[R]:
    try:
        return executor.submit(work, item)
    except Exception as error:  # It is shut down, or has lost its scheduler.
        raise _lost(error) from error


def _result(future: Future[R]) -> R:
    try:
        return future.result()
    except Exception as error:
        named = type(error).__name__ in _LOST_IN_DASK
        if named or isinstance(error, BrokenExecutor | CancelledError):
            raise _lost(error) from error
        raise


def _lost(error: Exception) -> StreamselError:
    cause = " ".join(f"{type(error).__name__}: {error}".split())[:200].rstrip(":. ")
    return StreamselError(
        f"The executor has failed ({cause}). If its workers ran out of memory, give them more or "
        "lower max_memory. Start it again; with a checkpoint, selection carries on from its last "
        "pass."
    )
