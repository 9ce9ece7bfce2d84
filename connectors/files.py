"""A path opened in the format that its content shows."""

import os
from collections.abc import Sequence

from streamsel.connectors.columnar import FolderStore, IpcStore, ParquetStore, StoredSource
from streamsel.connectors.reading import Reading
from streamsel.errors import StreamselError
from streamsel.schema import Schema
from streamsel.source import Source


def open_file(
    path: str, reading: Reading, names: Sequence[str] | None, schema: Schema | None
) -> Source:
    if os.path.isdir(path):
        return StoredSource(FolderStore(path))
    try:
        with open(path, "rb") as file:
            head = file.read(8)
    except OSError as error:
        raise StreamselError(f"Cannot read {path}: {error.strerror}.") from error
    return StoredSource(IpcStore(path) if head.startswith(b"ARROW1") else ParquetStore(path))
