"""Batches of rows put one below the other: in memory, or in a temporary file if they are many."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import pyarrow as pa

from streamsel.connectors.scratch import Scratch
from streamsel.connectors.tables.columnar import IpcStore
from streamsel.connectors.tables.source import SHARD_BYTES, MemorySource, TableSource
from streamsel.data.frame import as_labels, as_numbers, as_seconds
from streamsel.data.schema import kind_of

#: Small batches are merged up to this size, since each costs a seek for every shard.
BATCH_BYTES = 16 << 20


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
    return MemorySource([pa.concat_tables(held) if held else schema.empty_table()], origin)


def spool(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, *, origin: str = "the data"
) -> TableSource:
    """A source over `batches`, of which only a few are in memory at a time.

    Dictionary columns become text: a file has one dictionary, and each batch may bring its own.
    """
    plain = (f.with_type(pa.string()) if pa.types.is_dictionary(f.type) else f for f in schema)
    schema = pa.schema(plain, schema.metadata)
    with Scratch() as scratch, pa.OSFile(scratch.path, "wb") as file:
        writer, pending, size = pa.ipc.new_file(file, schema), [], 0
        for batch in batches:
            pending.append(batch if batch.schema.equals(schema) else batch.cast(schema))
            if (size := size + batch.get_total_buffer_size() + 256 * len(schema)) >= BATCH_BYTES:
                writer.write_table(pa.Table.from_batches(pending, schema).combine_chunks())
                pending, size = [], 0
        writer.write_table(pa.Table.from_batches(pending, schema).combine_chunks())
        writer.close()
    return TableSource([_SpooledStore(scratch.path, origin, owner=scratch)], origin)


def stack(tables: Sequence[pa.Table]) -> pa.Table:
    """A column is missing in the rows of a table that lacks it."""
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    types = defaultdict(set)
    for field in (field for table in tables for field in table.schema):
        types[field.name].add(field.type)
    return pa.concat_tables((_in_common(t, types) for t in tables), promote_options="default")


def _in_common(table: pa.Table, types: Mapping[str, set[pa.DataType]]) -> pa.Table:
    """A column that has several `types` becomes numbers, times, or else labels."""
    for at, name in enumerate(table.column_names):
        if len(types[name]) == 1:
            continue
        if (kinds := set(map(kind_of, types[name]))) == {"number"}:
            column = pa.array(as_numbers(table[at], name), from_pandas=True)
        elif kinds == {"time"}:
            column = pa.array(as_seconds(table[at], name), pa.int64(), from_pandas=True)
            column = column.cast("timestamp[s]")
        else:
            column = as_labels(table[at], name).cast(pa.string())
        table = table.set_column(at, name, column)
    return table
