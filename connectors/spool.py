"""Rows that arrive once, kept in a temporary file so that columns can be read many times."""

import os
import tempfile
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import pyarrow as pa

from streamsel.connectors.limits import SHARD_BYTES
from streamsel.connectors.tables.columnar import IpcStore
from streamsel.connectors.tables.memory import MemoryPart
from streamsel.connectors.tables.source import TableSource
from streamsel.errors import StreamselError

#: Small batches are merged up to this size, since each costs a seek for every shard.
BATCH_BYTES = 16 << 20


class Scratch:
    """A private temporary file, removed when this object is collected or at exit."""

    def __init__(self) -> None:
        with scratch_space():
            descriptor, self.path = tempfile.mkstemp(prefix="streamsel-")
        os.close(descriptor)
        self.remove = weakref.finalize(self, _remove, self.path, os.getpid())


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker inherits the finalizer.
        Path(path).unlink(missing_ok=True)


@contextmanager
def scratch_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StreamselError(
            f"Cannot write a temporary file: {error.strerror or error}. "
            "Set TMPDIR to a folder with enough free space."
        ) from error


class _SpooledStore(IpcStore):
    def fingerprint(self) -> None:
        """The bytes depend on how the rows were batched, so the values are hashed instead."""


def hold(tables: Iterable[pa.Table], schema: pa.Schema, origin: str) -> TableSource:
    """Tables as one source: in memory while they are small, else in a temporary file."""
    held: deque[pa.Table] = deque()
    size, rest = 0, iter(tables)
    for table in rest:
        held.append(table)
        if (size := size + table.get_total_buffer_size()) > SHARD_BYTES:
            released = chain((held.popleft() for _ in range(len(held))), rest)
            return spool((b for one in released for b in one.to_batches()), schema, origin=origin)
    return TableSource(
        [MemoryPart(pa.concat_tables(held) if held else schema.empty_table())], origin
    )


def spool(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, *, origin: str = "the data"
) -> TableSource:
    """A source over `batches`, of which only a few are in memory at a time.

    Dictionary columns become text: a file has one dictionary, and each batch may bring its own.
    """
    plain = (f.with_type(pa.string()) if pa.types.is_dictionary(f.type) else f for f in schema)
    schema = pa.schema(plain, schema.metadata)
    scratch = Scratch()
    try:
        with pa.OSFile(scratch.path, "wb") as file:
            with scratch_space():
                writer = pa.ipc.new_file(file, schema)
            # Only the writes are guarded: an OSError of the producer's is not about disk space.
            for table in _merged(batches, schema):
                with scratch_space():
                    writer.write_table(table)
            with scratch_space():
                writer.close()
        return TableSource([_SpooledStore(scratch.path, origin, owner=scratch)], origin)
    except BaseException:
        scratch.remove()
        raise


def _merged(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    pending: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        pending.append(batch if batch.schema.equals(schema) else batch.cast(schema))
        size += batch.get_total_buffer_size() + 256 * batch.num_columns
        if size >= BATCH_BYTES:
            yield pa.Table.from_batches(pending, schema).combine_chunks()
            pending, size = [], 0
    if pending:
        yield pa.Table.from_batches(pending, schema).combine_chunks()
