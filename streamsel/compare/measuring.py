"""The cost of a run in time and memory."""

import ctypes
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Cost:
    seconds: float = 0.0
    #: The most memory that was resident, above that at the start. Only Linux tells it.
    megabytes: float | None = None


@contextmanager
def measured() -> Iterator[Cost]:
    """The cost of the block, filled in when it ends."""
    cost, before = Cost(), None
    if peak_megabytes() is not None:
        with suppress(AttributeError):  # Memory that was freed but kept would be reused unseen.
            ctypes.CDLL(None).malloc_trim(0)
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # The peak falls to what is resident.
            before = peak_megabytes()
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
