"""Where a method runs: in this process, or under a time limit in one that can be killed."""

import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from streamsel.compare.measuring import Outcome
from streamsel.compare.methods import Method
from streamsel.compare.protocol import Trial
from streamsel.errors import StreamselError, log, require

#: An outcome, and the warnings that came with it.
Result = tuple[Outcome, list[str]]

_LONGEST_REASON = 300
_POLL_SECONDS = 0.01


class Failure(Exception):
    """A run gave no outcome. The message is the method's status."""


class Runner:
    """Runs one method. With `max_seconds`, it keeps a worker process until it is closed."""

    def __init__(self, method: Method, max_seconds: float | None) -> None:
        self.method, self._max_seconds = method, max_seconds
        self._loky = None if max_seconds is None else require("joblib.externals.loky", "sklearn")
        self._worker: Any = None

    def run(self, trial: Trial, *, limited: bool = True) -> Result:
        if self._loky is None:
            return _attempt(self.method, trial)
        self._worker = self._worker or self._loky.ProcessPoolExecutor(1)
        try:
            # Encoding the rows, starting the worker and sending them do not count as its time.
            _ = trial.rows.encoded
            with tempfile.TemporaryDirectory() as folder:
                started = Path(folder, "started")
                future = self._worker.submit(_signal_and_attempt, started, self.method, trial)
                while not (started.exists() or future.done()):
                    time.sleep(_POLL_SECONDS)
            result: Result = future.result(self._max_seconds if limited else None)
        except Failure:
            raise
        except Exception as error:
            self.close()
            if isinstance(error, TimeoutError):
                raise Failure(f"timed out after {self._max_seconds:g} s") from None
            died = isinstance(error, self._loky.process_executor.TerminatedWorkerError)
            raise Failure("failed: its process died" if died else _reason(error)) from error
        return result

    def close(self) -> None:
        if self._worker is not None:
            self._worker.shutdown(kill_workers=True)
            self._worker = None


@contextmanager
def hushed() -> Iterator[list[warnings.WarningMessage]]:
    """Collect warnings, and keep notes and printing away from the results."""
    level = log.level
    log.setLevel("WARNING")  # The classes are codes here, so notes on them would only mislead.
    try:
        with warnings.catch_warnings(record=True) as caught, redirect_stdout(sys.stderr):
            warnings.simplefilter("always")
            yield caught
    finally:
        log.setLevel(level)


def _attempt(method: Method, trial: Trial) -> Result:
    try:
        with hushed() as caught:
            outcome = method.run(trial)
    except (Exception, SystemExit) as error:  # One failure must not lose the others' results.
        raise Failure(_reason(error)) from error
    return outcome, list(dict.fromkeys(str(warning.message) for warning in caught))


def _reason(error: BaseException) -> str:
    kind = "" if isinstance(error, StreamselError) else f"{type(error).__name__}: "
    return f"failed: {kind}{' '.join(str(error).split())[:_LONGEST_REASON]}".removesuffix(": ")


def _signal_and_attempt(started: Path, method: Method, trial: Trial) -> Result:
    started.touch()
    return _attempt(method, trial)
