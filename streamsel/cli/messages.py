"""Standard error: notes, warnings, errors and progress, without passwords or terminal escapes."""

import io
import logging
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from streamsel.data.printing import printable
from streamsel.data.progress import Progress, progress_display
from streamsel.errors import StreamselWarning, log

#: What a shell reports for a program stopped by Ctrl-C: 128 + SIGINT.
INTERRUPTED = 130

shown = printable
_SECONDS_BETWEEN_LINES = 10.0
#: The arguments that may hold a password.
_addresses: list[str] = []


def tell(message: str) -> None:
    """Write to standard error."""
    for address in _addresses:
        from streamsel.connectors.database.credentials import scrubbed

        message = scrubbed(message, address)
    sys.stderr.write("".join(f"{printable(line)}\n" for line in message.split("\n")))


class _ClosedOutput(io.StringIO):
    def write(self, text: str) -> int:
        raise OSError("Standard output is closed")


@contextmanager
def telling(arguments: Sequence[str]) -> Iterator[None]:
    """While a command runs, print what is logged at INFO and what is warned of."""
    marks = ("@", "passw", "pwd")
    values = (a.partition("=")[2] if a.startswith("--") else a for a in arguments)
    _addresses[:] = [v for v in values if any(mark in v.lower() for mark in marks)]
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal's encoding has × or é.
        sys.stdout.reconfigure(errors="backslashreplace")
    said, level = set[str](), log.level

    def once(kind: str, message: object) -> Any:
        """However many parts repeat it. As a filter it passes no record on to any handler."""
        if (topic := getattr(message, "topic", str(message))) not in said:
            said.add(topic)
            tell(f"{kind}: {printable(message)}")

    log.addFilter(note := lambda record: once("note", record.getMessage()))
    log.setLevel(logging.INFO)
    try:
        # Python has None for a stream that was closed before it started.
        output, errors = sys.stdout or _ClosedOutput(), sys.stderr or io.StringIO()
        with warnings.catch_warnings(), redirect_stdout(output), redirect_stderr(errors):
            warnings.simplefilter("always", StreamselWarning)
            warnings.showwarning = lambda message, *_, **__: once("warning", message)
            yield
    finally:
        log.removeFilter(note)
        log.setLevel(level)
        _addresses.clear()


@contextmanager
def progress() -> Iterator[Progress]:
    """A callback for long work: a bar on a terminal, and elsewhere a line every ten seconds."""
    if sys.stderr.isatty():
        with progress_display(True) as draw:
            assert draw is not None
            yield lambda doing, done, total: draw(printable(doing), done, total)
        return
    due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def line(doing: str, done: int, total: int | None) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            tell(f"progress: {printable(doing)} ({done:,}{f' of {total:,}' if total else ''})")

    yield line
