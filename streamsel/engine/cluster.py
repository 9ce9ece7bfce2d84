"""A Dask client as an executor, which sends the work of a pass once rather than with each task."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any


class ClusterExecutor(Executor):
    """The function of a pass holds the residuals and the basis, and its tasks only name shards.

    The function becomes the result of a task of its own. Workers then copy it from each other,
    and the scheduler makes it again if it is lost with a worker.
    """

    def __init__(self, client: Any) -> None:
        self._client, self._executor = client, client.get_executor(pure=False)
        self._work: Callable[..., Any] | None = None
        self._sent: Any = None

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        if work is not self._work:
            self._work, self._sent = work, self._client.submit(_Sealed(work), pure=False)
        future: Future[Any] = self._executor.submit(_call, self._sent, *arguments, **named)
        return future

    @property
    def threads(self) -> int:
        """How many tasks its workers can run at once."""
        return int(sum(self._client.nthreads().values()))


class _Sealed:
    """Gives back what it holds. Dask would search a bare argument for futures and keys."""

    def __init__(self, work: Callable[..., Any]) -> None:
        self._work = work

    def __call__(self) -> Callable[..., Any]:
        return self._work


def _call(work: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    return work(*arguments, **named)
