"""Temporary files."""

import errno
import os
import tempfile
import weakref
from pathlib import Path
from typing import Self

from streamsel.errors import StreamselError


class Scratch:
    """A private temporary file, written in a `with` block. It lasts as long as this object."""

    def __enter__(self) -> Self:
        descriptor, self.path = tempfile.mkstemp(prefix="streamsel-")
        os.close(descriptor)
        self._remove = weakref.finalize(self, _remove, self.path, os.getpid())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._remove()
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise StreamselError(
                f"Cannot write a temporary file: {error.strerror or error}. "
                "Set TMPDIR to a folder with enough free space."
            ) from error


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker inherits the finalizer.
        Path(path).unlink(missing_ok=True)
