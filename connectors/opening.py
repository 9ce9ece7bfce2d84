"""Any kind of data that a user may give, opened as a source."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import pyarrow as pa

from streamsel.connectors.database.queries import is_database, reopen
from streamsel.connectors.files import FileSource, open_file
from streamsel.connectors.named import NamedSource, check_no_names, given_names, names_by_position
from streamsel.connectors.reading import Reading
from streamsel.connectors.spool import spool
from streamsel.connectors.tables import frames as tables
from streamsel.connectors.tables.columnar import DatasetStore, StoredSource
from streamsel.connectors.tables.index import without_index
from streamsel.connectors.tables.iterator import IteratorSource, collect
from streamsel.connectors.tables.memory import MemorySource
from streamsel.connectors.text.conversion import conformed
from streamsel.data.schema import Schema
from streamsel.data.source import Numbered, Source, index_of
from streamsel.data.storage import PathLike
from streamsel.errors import StreamselError, unknown


def open_source(
    data: Any,
    *,
    names: Sequence[str] | None = None,
    schema: Schema | None = None,
    reading: Reading | None = None,
) -> Source:
    """`data` as a source. With a model's `schema`, columns are read as they were in training."""
    if is_database(data, schema):
        return reopen(data, schema)
    if isinstance(data, FileSource):
        if schema is None and names is None and reading in (None, Reading()):
            return data
        data, reading = data.path, data.reading.overridden(reading)
    if isinstance(data, str | os.PathLike):
        return open_file(os.fspath(data), reading or Reading(), names, schema)
    source = data if isinstance(data, Source) else _open_object(data, names, schema)
    if not isinstance(source, NamedSource):
        return source
    source = conformed(source, reading or Reading(), schema)
    described = (
        getattr(data, "schema", None) if type(data).__module__.startswith("pyarrow") else None
    )
    return source if schema or described is None else without_index(source, described)


def file(path: PathLike, **options: Any) -> Source:
    """A file, or "-" for standard input, with any fields of `Reading` in place of guesses.

    The result can be given wherever a path can, to select or to predict.
    """
    known = [field.name for field in fields(Reading)]
    for name in options:
        if name not in known:
            raise unknown("option", name, known)
    return FileSource(os.fspath(path), Reading(**options))


def _open_object(data: Any, names: Sequence[str] | None, schema: Schema | None) -> Source:
    wanted = None if schema is None else {c.name: c.parse.get("form") for c in schema.columns}
    if (
        isinstance(data, list | tuple)
        and data
        and all(tables.is_record(row, wanted) for row in data)
    ):
        keys = dict.fromkeys(key for record in data for key in record)
        data = {key: [record.get(key) for record in data] for key in keys}
    if tables.is_table(data):
        source = MemorySource(tables.table_parts(data, wanted))
        source.index = _index(data)
        return check_no_names(source, names)
    if tables.is_a(data, "pyarrow.dataset", "InMemoryDataset"):
        return MemorySource(tables.table_parts(data.to_table()))
    if tables.is_a(data, "pyarrow.dataset", "Dataset"):
        return StoredSource(DatasetStore(data))
    if _is_array(data):
        array = tables.as_array(data)
        if names is not None:
            names = given_names(names, array.shape[1], "the array")
        elif schema is not None:
            names = names_by_position(array.shape[1], schema, "the array")
        else:
            names = Numbered(range(array.shape[1]))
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


def _index(table: Any) -> Any:
    """The labels of a pandas frame's rows, or of the first series in a dict."""
    indexes = map(index_of, table.values() if isinstance(table, Mapping) else [table])
    return next((index for index in indexes if index is not None), None)


def _is_array(data: Any) -> bool:
    if isinstance(data, list | tuple):  # Its items are rows, unless they are blocks.
        return not data or not (tables.is_table(data[0]) or getattr(data[0], "ndim", 1) == 2)
    return tables.is_sparse(data) or hasattr(data, "__array__")
