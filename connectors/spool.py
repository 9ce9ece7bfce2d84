"""Batches of rows put one below the other: in memory, or in a temporary file if they are many."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, groupby
from typing import Any, TypeAlias

import pyarrow as pa

from streamsel.connectors.scratch import Scratch
from streamsel.connectors.tables.cells import LONG_WHOLE, as_label_array
from streamsel.connectors.tables.columnar import IpcStore
from streamsel.connectors.tables.source import SHARD_BYTES, MemorySource, TableSource
from streamsel.data.frame import as_labels, as_numbers
from streamsel.data.schema import kind_of

#: Small batches are merged up to this size, since each costs a seek for every shard.
BATCH_BYTES = 16 << 20

Rows: TypeAlias = pa.RecordBatch | pa.Table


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
            return spool(chain((held.popleft() for _ in range(len(held))), rest), schema, origin)
    return MemorySource([pa.concat_tables(held) if held else schema.empty_table()], origin)


def spool(batches: Iterable[Rows], schema: pa.Schema, origin: str = "the data") -> TableSource:
    """A source over `batches`, of which only a few are in memory at a time.

    Dictionary columns become text: a file has one dictionary, and each batch may bring its own.
    """
    plain = (f.with_type(pa.string()) if pa.types.is_dictionary(f.type) else f for f in schema)
    schema = pa.schema(plain, schema.metadata)
    pieces = (one.to_batches() if isinstance(one, pa.Table) else [one] for one in batches)
    with Scratch() as scratch, pa.OSFile(scratch.path, "wb") as file:
        writer, pending, size = pa.ipc.new_file(file, schema), [], 0
        for batch in chain.from_iterable(pieces):
            pending.append(batch if batch.schema.equals(schema) else batch.cast(schema))
            if (size := size + batch.get_total_buffer_size() + 256 * len(schema)) >= BATCH_BYTES:
                writer.write_table(pa.Table.from_batches(pending, schema).combine_chunks())
                pending, size = [], 0
        writer.write_table(pa.Table.from_batches(pending, schema).combine_chunks())
        writer.close()
    return TableSource([_SpooledStore(scratch.path, origin, owner=scratch)], origin)


def stack(tables: Sequence[pa.Table]) -> pa.Table:
    """One below the other. A column is missing in the rows of a table that lacks it."""
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    common = _common_schema(table.schema for table in tables)
    return pa.concat_tables(_conformed(table, common) for table in tables)


def stacked(batches: Iterable[Rows], origin: str, keep: Callable[..., TableSource]) -> TableSource:
    """As `stack`, for more rows than fit in memory. `keep` is `hold` or `spool`."""
    runs = [keep(run, schema, origin) for schema, run in groupby(batches, lambda b: b.schema)]
    common = _common_schema(run.parts[0].schema for run in runs)
    runs = [run for run in runs if run.n_rows]
    if len(runs) == 1 and runs[0].parts[0].schema == common:
        return runs[0]
    tables = (_conformed(table, common) for run in runs for table in run.scan(run.names))
    return keep(tables, common, origin)


def _common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    types = defaultdict(set)
    for field in chain.from_iterable(schemas):
        types[field.name].add(field.type)
    return pa.schema({name: _common_type(some - {pa.null()}) for name, some in types.items()})


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    """A column of several types becomes numbers, times, or else labels."""
    if len(types) == 1:
        return types.pop()
    if types == {pa.int64(), LONG_WHOLE}:
        return LONG_WHOLE
    if (kinds := set(map(kind_of, types))) == {"time"}:
        return pa.timestamp("us", max(getattr(one, "tz", None) or "" for one in types))
    return pa.float64() if kinds <= {"number"} else pa.string()


def _conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    own, absent = set(table.column_names), pa.nulls(len(table))
    return pa.table({f.name: _cast(table[f.name] if f.name in own else absent, f) for f in schema})


def _cast(column: Any, field: pa.Field) -> Any:
    if column.type not in (field.type, pa.null()):
        if field.type == pa.float64():
            return pa.array(as_numbers(column, field.name), from_pandas=True)
        if kind_of(column.type) is None:
            return as_label_array(column.to_pylist())
        column = as_labels(column, field.name) if field.type == pa.string() else column
    return column.cast(field.type, safe=False)
