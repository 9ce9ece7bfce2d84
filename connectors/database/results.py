"""The rows of a query, kept on disk, with each column settled to one plain Arrow type."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.limits import shard_spans
from streamsel.connectors.reading import Reading
from streamsel.connectors.spool import spool
from streamsel.connectors.tables.cells import array_of
from streamsel.connectors.tables.source import TableSource
from streamsel.connectors.values.columns import with_types
from streamsel.data.frame import as_labels, as_numbers
from streamsel.data.schema import Schema, kind_of

_CELLS_PER_BATCH = 500_000
#: Whole numbers are kept exact, since they may be keys of 20 digits.
_WHOLE, _LONG_WHOLE = r"^-?\d{1,38}$", pa.decimal128(38, 0)


def stored(batches: Iterable[pa.RecordBatch], title: str) -> TableSource:
    """At least one batch. A column's type may change from one to the next."""
    alike = groupby(map(plain, batches), lambda batch: batch.schema)
    runs = [spool(run, schema, origin=title) for schema, run in alike]
    runs, names = [run for run in runs if run.n_rows] or runs[:1], runs[0].names
    types = pa.schema({name: _common({run.type_of(name) for run in runs}) for name in names})
    if len(runs) == 1 and runs[0].parts[0].schema == types:
        return runs[0]
    tables = (table.columns for run in runs for table in run.scan(names))
    settled = (pa.record_batch(list(map(_cast, one, types)), schema=types) for one in tables)
    return spool(settled, types, origin=title)


def typed(rows: TableSource, trained: Schema | None, keys: Sequence[str] = ()) -> TableSource:
    """With their text read as a file's is, or as it was when a model was `trained`."""
    return with_types(rows, Reading(), trained, unused=keys)


def taken(
    source: TableSource, names: Mapping[str, str], rows: Any, title: str
) -> Iterator[TableSource]:
    """Some `rows` of the columns that `names` has new names for, a few columns at a time."""
    for slab in slabs(list(names), max(source.n_rows, len(rows))):
        table = source.read([names[name] for name in slab])
        table = pa.table({name: table[names[name]] for name in slab}).take(rows)
        yield spool(table.to_batches(), table.schema, origin=title)


def slabs(names: Sequence[str], n_rows: int) -> Iterator[Sequence[str]]:
    """The names in runs whose columns fit in memory together."""
    return (names[s.start : s.stop] for s in shard_spans([8.0 * n_rows] * len(names)))


def batches_of_rows(cursor: Any) -> Iterator[pa.RecordBatch]:
    """A DB-API cursor's rows, after an empty batch that has the driver's code of each type."""
    fields = [pa.field(c[0], pa.null(), metadata={"code": str(c[1])}) for c in cursor.description]
    names = [field.name for field in fields]
    yield pa.RecordBatch.from_pylist([], pa.schema(fields))
    while rows := cursor.fetchmany(max(1, _CELLS_PER_BATCH // len(names))):
        if isinstance(rows[0], Mapping):
            rows = [[row[name] for name in names] for row in rows]
        yield pa.record_batch(list(map(array_of, zip(*rows, strict=True))), names=names)


def plain(batch: pa.RecordBatch) -> pa.RecordBatch:
    """With numbers and text in place of a driver's own types."""
    columns = []
    for column in batch.columns:
        is_numeric = getattr(column.type, "type_name", None) == "numeric"
        column = getattr(column, "storage", column)
        if is_numeric:
            whole = pc.all(pc.match_substring_regex(column, _WHOLE), min_count=0).as_py()
            column = column.cast(_LONG_WHOLE if whole else pa.float64())
        columns.append(column)
    return pa.record_batch(columns, names=batch.schema.names)


def _common(types: set[pa.DataType]) -> pa.DataType:
    types -= {pa.null()}
    if types == {pa.int64(), _LONG_WHOLE}:
        return _LONG_WHOLE
    if len(types) == 1:
        return types.pop()
    return pa.float64() if all(kind_of(one) == "number" for one in types) else pa.string()


def _cast(column: pa.ChunkedArray, field: pa.Field) -> pa.Array:
    if field.type == pa.float64():
        return pa.array(as_numbers(column, field.name), from_pandas=True)
    if field.type == pa.string() and kind_of(column.type) is None:
        return pa.array(map(repr, column.to_pylist()))
    whole = as_labels(column, field.name) if field.type == pa.string() else column.combine_chunks()
    return whole.cast(field.type)
