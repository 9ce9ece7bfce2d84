"""Where a method runs: in this process under an alarm, or in one that can be killed."""

import math
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

from joblib.externals import loky

from streamsel.compare.methods import Method, Outcome, Trial
from streamsel.errors import StreamselError, log

#: An outcome, and the warnings that came with it.
Result = tuple[Outcome, list[str]]

#: The time limit of a run, unless `max_seconds` is given.
DEFAULT_SECONDS = 60.0
_LONGEST_REASON = 300


class Failure(Exception):
    """A run gave no outcome. The message is the method's status."""


class _TimeIsUp(BaseException):
    """Raised inside a method, whose `except Exception` must not catch it."""


def limit_of(max_seconds: float | None) -> float | None:
    """The seconds that a run may take, or None for no limit."""
    return None if max_seconds == math.inf else float(max_seconds or DEFAULT_SECONDS)


class Runner:
    """Runs one method. Under a `max_seconds`, or where no alarm can be set, it keeps a process.

    A `cold` one is first run on a toy table, to keep importing and compiling out of its time.
    """

    def __init__(self, method: Method, max_seconds: float | None, *, cold: bool) -> None:
        self.method, self._seconds, self.cold = method, limit_of(max_seconds), cold
        can_ring = os.name == "posix" and threading.current_thread() is threading.main_thread()
        self._in_process = self._seconds is None or (max_seconds is None and can_ring)
        self._worker: Any = None

    def run(self, trial: Trial, *, limited: bool = True) -> Result:
        seconds = self._seconds if limited else None
        try:
            if self._in_process:
                with _alarm(seconds) if seconds else nullcontext():
                    return _attempt(self.method, trial)
            if self._worker is None:  # Its start and its imports do not count as the method's time.
                self._worker = loky.ProcessPoolExecutor(1)
                self._worker.submit(id, self.method).result()
            result: Result = self._worker.submit(_attempt, self.method, trial).result(seconds)
        except (_TimeIsUp, TimeoutError):
            self.close()
            raise Failure(f"timed out after {seconds:g} s") from None
        except Failure:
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
            outcome = method(trial)
    except (Exception, SystemExit) as error:  # One failure must not lose the others' results.
        raise Failure(_reason(error)) from error
    return outcome, list(dict.fromkeys(str(warning.message) for warning in caught))


def _reason(error: BaseException) -> str:
    kind = "" if isinstance(error, StreamselError) else f"{type(error).__name__}: "
    return f"failed: {kind}{' '.join(str(error).split())[:_LONGEST_REASON]}".removesuffix(": ")
