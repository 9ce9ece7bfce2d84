"""What one run of a method gives, and its cost in time and memory."""

import ctypes
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from streamsel.data.frame import Floats


@dataclass
class Cost:
    seconds: float = 0.0
    #: The most memory that was resident, above that at the start. Only Linux tells it.
    megabytes: float | None = None


@dataclass(frozen=True)
class Outcome:
    """`picked` are the columns that the method singled out, best first. `reads` counts all used.

    They differ where a term pools many columns. `means` are its predictions for the test rows,
    which a ranking does not have.
    """

    picked: tuple[str, ...]
    reads: int
    terms: int | None
    means: Floats | None
    cost: Cost


@contextmanager
def measured() -> Iterator[Cost]:
    """The cost of the block, filled in when it ends."""
    cost, before = Cost(), _reset_peak()
    started = time.perf_counter()
    yield cost
    cost.seconds = time.perf_counter() - started
    if before is not None and (peak := peak_megabytes()) is not None:
        cost.megabytes = max(0.0, peak - before)


def peak_megabytes() -> float | None:
    """The most memory that this process has had resident, interpreter and libraries included."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            return int(found[1]) * 1024 / 1e6
    return None


def _reset_peak() -> float | None:
    """Bring the peak down to what is resident, and return that."""
    if peak_megabytes() is None:
        return None
    with suppress(AttributeError):  # Memory that was freed but kept would be reused unseen.
        ctypes.CDLL(None).malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    return peak_megabytes()
