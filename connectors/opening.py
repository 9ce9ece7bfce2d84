"""Any kind of data that a user may give, opened as a source."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import pyarrow as pa

from streamsel.connectors.codes import without_trained_codes
from streamsel.connectors.columns import with_types, without_index
from streamsel.connectors.database.queries import is_database, reopen
from streamsel.connectors.files import FileSource, cells_of, without_names
from streamsel.connectors.iterator import IteratorSource, collect
from streamsel.connectors.naming import names_for
from streamsel.connectors.reading import Reading, Request
from streamsel.connectors.spool import spool
from streamsel.connectors.tables import frames as tables
from streamsel.connectors.tables.columnar import DatasetStore
from streamsel.connectors.tables.source import MemorySource, TableSource
from streamsel.data.schema import Schema
from streamsel.data.source import Source, index_of
from streamsel.data.storage import PathLike
from streamsel.errors import StreamselError, unknown


def open_source(
    data: Any,
    *,
    names: Sequence[str] | None = None,
    schema: Schema | None = None,
    reading: Reading | None = None,
    unused: Collection[str] = (),
) -> Source:
    """`data` as a source. With a model's `schema`, columns are read as they were in training.

    `unused` columns, such as a key, lose no cell and cause no refusal.
    """
    if is_database(data, schema):
        return reopen(data, schema)
    reading = reading or Reading()
    if isinstance(data, FileSource):
        if schema is None and names is None and reading == Reading() and not unused:
            return data
        data, reading = data.path, data.reading.overridden(reading)
    source = data if isinstance(data, Source) else _opened(data, Request(reading, schema, names))
    if not isinstance(source, TableSource):
        return without_trained_codes(source, schema) if schema else source
    return with_types(source, reading, schema, unused=unused)


def file(path: PathLike, **options: Any) -> Source:
    """A file, or "-" for standard input, with any fields of `Reading` in place of guesses.

    The result can be given wherever a path can, to select or to predict.
    """
    known = [field.name for field in fields(Reading)]
    for name in options:
        if name not in known:
            raise unknown("option", name, known)
    return FileSource(os.fspath(path), Reading(**options))


def as_held(table: Any, schema: Schema | None = None) -> TableSource:
    """A table in memory, with its text untyped. Columns that `schema` lacks may be left null."""
    source: TableSource = MemorySource(tables.table_parts(table, _wanted(schema)))
    indexes = map(index_of, table.values() if isinstance(table, Mapping) else [table])
    source.index = next((index for index in indexes if index is not None), None)
    return source if schema else without_index(source)


def _wanted(schema: Schema | None) -> tables.Wanted:
    if schema is None:
        return None
    forms = {c.name: c.parse.get("form") for c in schema.columns}
    return forms | dict.fromkeys(schema.vectors, "list")


def _opened(data: Any, request: Request) -> Source:
    if isinstance(data, str | os.PathLike):
        return cells_of(os.fspath(data), request)
    names, schema, wanted = request.names, request.schema, _wanted(request.schema)
    rows = data if isinstance(data, list | tuple) else ()
    if rows and all(tables.is_record(row, wanted) for row in rows):
        keys = dict.fromkeys(key for record in data for key in record)
        data = {key: [record.get(key) for record in data] for key in keys}
    if tables.is_a(data, "pyarrow.dataset", "InMemoryDataset"):
        data = data.to_table()
    if tables.is_table(data):
        return without_names(as_held(data, schema), names)
    if tables.is_a(data, "pyarrow.dataset", "Dataset"):
        return TableSource([DatasetStore(data)], DatasetStore.origin)
    if _is_array(data):
        array = tables.as_array(data)
        names = names_for(array.shape[1], request, "the array")
        return MemorySource([tables.array_part(array, names, wanted)], "the array")
    if hasattr(data, "__arrow_c_stream__"):
        reader = pa.RecordBatchReader.from_stream(data)
        return spool(reader, reader.schema)
    if isinstance(data, Iterable) and not isinstance(data, bytes | set):
        return IteratorSource(data, names) if schema is None else collect(data, names, schema)
    raise StreamselError(
        f"Cannot read columns from a value of type {type(data).__name__}. Give a path, a table, "
        "a 2-D array or an iterator of column blocks."
    )


def _is_array(data: Any) -> bool:
    if isinstance(data, list | tuple):  # Its items are rows, unless they are blocks.
        return not data or not (tables.is_table(data[0]) or getattr(data[0], "ndim", 1) == 2)
    return tables.is_sparse(data) or hasattr(data, "__array__")
