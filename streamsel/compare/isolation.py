"""Where a method runs: in this process under an alarm, or in one that can be killed."""

import math
import os
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

from joblib.externals import loky

from streamsel.compare.measuring import Outcome
from streamsel.compare.methods import Method
from streamsel.compare.protocol import Trial
from streamsel.errors import StreamselError, log

#: An outcome, and the warnings that came with it.
Result = tuple[Outcome, list[str]]

#: The time limit of a run, unless `max_seconds` is given.
DEFAULT_SECONDS = 60.0
_LONGEST_REASON = 300
_POLL_SECONDS = 0.01


class Failure(Exception):
    """A run gave no outcome. The message is the method's status."""


class _TimeIsUp(BaseException):
    """Raised inside a method, whose `except Exception` must not catch it."""


def limit_of(max_seconds: float | None) -> float | None:
    """The seconds that a run may take, or None for no limit."""
    return None if max_seconds == math.inf else max_seconds or DEFAULT_SECONDS


class Runner:
    """Runs one method. Under a `max_seconds`, or where no alarm can be set, it keeps a process."""

    def __init__(self, method: Method, max_seconds: float | None) -> None:
        self.method, self._seconds = method, limit_of(max_seconds)
        can_ring = os.name == "posix" and threading.current_thread() is threading.main_thread()
        self._in_process = self._seconds is None or (max_seconds is None and can_ring)
        self._worker: Any = None

    def run(self, trial: Trial, *, limited: bool = True) -> Result:
        _ = trial.rows.encoded  # Encoding the rows does not count as the method's time.
        seconds = self._seconds if limited else None
        try:
            if not self._in_process:
                return self._run_apart(trial, seconds)
            with _alarm(seconds) if seconds else nullcontext():
                return _attempt(self.method, trial)
        except (_TimeIsUp, TimeoutError):
            self.close()
            raise Failure(f"timed out after {seconds:g} s") from None

    def _run_apart(self, trial: Trial, seconds: float | None) -> Result:
        self._worker = self._worker or loky.ProcessPoolExecutor(1)
        try:
            # Nor does starting the worker, or sending it the rows.
            with tempfile.TemporaryDirectory() as folder:
                started = Path(folder, "started")
                future = self._worker.submit(_signal_and_attempt, started, self.method, trial)
                while not (started.exists() or future.done()):
                    time.sleep(_POLL_SECONDS)
            result: Result = future.result(seconds)
        except (Failure, TimeoutError):
            raise
        except Exception as error:
            self.close()
            died = isinstance(error, loky.process_executor.TerminatedWorkerError)
            raise Failure("failed: its process died" if died else _reason(error)) from error
        return result

    def close(self) -> None:
        if self._worker is not None:
            self._worker.shutdown(kill_workers=True)
            self._worker = None


@contextmanager
def quietly() -> Iterator[list[warnings.WarningMessage]]:
    """Collect warnings, and keep notes and printing away from the results."""
    level = log.level
    log.setLevel("WARNING")  # The classes are codes here, so notes on them would only mislead.
    try:
        with warnings.catch_warnings(record=True) as caught, redirect_stdout(sys.stderr):
            warnings.simplefilter("always")
            yield caught
    finally:
        log.setLevel(level)


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Raise `_TimeIsUp` in the block, and again each second in case that was swallowed."""

    def ring(*_: object) -> None:
        raise _TimeIsUp

    handler = signal.signal(signal.SIGALRM, ring)
    pending = signal.setitimer(signal.ITIMER_REAL, seconds, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *pending)
        signal.signal(signal.SIGALRM, handler)


def _attempt(method: Method, trial: Trial) -> Result:
    try:
        with quietly() as caught:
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
