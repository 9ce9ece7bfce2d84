"""A path opened in the format that its content shows."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from streamsel.connectors.named import check_no_names
from streamsel.connectors.reading import Reading, option
from streamsel.connectors.spool import spool
from streamsel.connectors.tables.columnar import (
    FolderStore,
    IpcStore,
    ParquetStore,
    StoredSource,
    explained,
)
from streamsel.connectors.tables.index import without_index
from streamsel.connectors.tables.statistical import PACKAGES, read_arff, read_package
from streamsel.connectors.text.conversion import conformed, typed
from streamsel.connectors.text.delimited import read_delimited
from streamsel.connectors.text.json_lines import read_json_lines
from streamsel.connectors.text.svmlight import read_svmlight
from streamsel.connectors.text.unpacking import Local, as_utf8, fetch
from streamsel.connectors.text.workbook import read_workbook
from streamsel.data.schema import Schema
from streamsel.data.source import ForwardingSource, Source
from streamsel.errors import StreamselError

_MAGIC = {
    rb"PAR1[\x00-\x1f]": "parquet",
    rb"ARROW1\0|\xff\xff\xff\xff": "arrow",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "xlsx",
    rb"<stata_dta>": "stata",
    rb"\$FL[23]@": "spss",
    rb"HEADER RECORD\*{7}LIB|\0{12}\xc2\xea\x81\x60": "sas",
}
_DATABASES = {rb"SQLite format 3\0": "sqlite", rb"(?s).{8}DUCK.\0": "duckdb"}
_SUFFIXES = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".svm", ".svmlight", ".libsvm"), "svmlight"),
    **dict.fromkeys((".sav", ".zsav"), "spss"),
    **dict.fromkeys((".sas7bdat", ".xpt"), "sas"),
    ".dta": "stata",
    ".arff": "arff",
}
_TEXT = {
    rb"(?i)(\s|%.*\n)*@relation\s": "arff",
    rb'\s*(\[\s*)?\{\s*"': "jsonl",
    rb"(#.*\n|[-+.\de]+ *\r?\n)*[-+.\de]+( +qid:\d+)? +\d+:[-+.\de]+( +\d+:| *[#\r\n])": "svmlight",
}


class FileSource(ForwardingSource):
    """A path with options. It is read at first use, so that a model can read it in its own way."""

    def __init__(self, path: str, reading: Reading) -> None:
        self.path, self.reading = path, reading

    @cached_property
    def inner(self) -> Source:  # type: ignore[override]
        return open_file(self.path, self.reading, None, None)


def open_file(
    path: str, reading: Reading, names: Sequence[str] | None, schema: Schema | None
) -> Source:
    if scheme := re.match(r"\w[\w+]+://", path):  # The rest of an address may hold a password.
        raise StreamselError(
            f"Cannot read a {scheme[0]} address. Download the file, and give its path."
        )
    path = os.path.expanduser(path)
    if os.path.isdir(path):
        folder = FolderStore(path)
        return _stored(StoredSource(folder), reading, names, schema, folder.keys)
    file = fetch(path)
    head = file.head()
    if database := _recognised(head, _DATABASES):
        raise StreamselError(
            f"{path} is a database. Give it as {database}:///{path}, with a query."
        )
    form = reading.format or _recognised(head, _MAGIC) or _SUFFIXES.get(file.suffix)
    if form in ("parquet", "arrow"):
        return _stored(_open_columnar(file, form), reading, names, schema)
    if form in PACKAGES:
        source = read_package(file.path, file.origin, form, reading.encoding, schema)
        return conformed(check_no_names(source, names), reading, schema)
    if form == "xlsx":
        return typed(read_workbook(file, reading, names, schema), reading, schema)
    trained = schema.reading.get("encoding") if schema else None
    file, encoding = as_utf8(file, reading.encoding, trained)
    if form is None and file.suffix not in (".csv", ".tsv"):
        form = _recognised(file.head().removeprefix(b"\xef\xbb\xbf"), _TEXT)
    # An ARFF file's rows can also be read as CSV without a header, and a model may expect that.
    as_rows = names is not None or (schema is not None and schema.reading.get("header") is False)
    if form == "arff" and (reading.format or not as_rows):
        return conformed(check_no_names(read_arff(file.path, file.origin), names), reading, schema)
    if form == "svmlight":
        return conformed(read_svmlight(file, names, schema), reading, schema)
    if form == "jsonl":
        table = read_json_lines(file, schema)
        check_no_names(table.cells, names)
    else:
        table = read_delimited(file, reading, names, schema)
    notes = list(table.notes)
    if reading.encoding is None and not encoding.startswith("utf"):
        notes.insert(
            0, f"Read the text as {encoding}, as it is not UTF-8; see {option('encoding')}."
        )
    table = replace(table, notes=notes, settings={**table.settings, "encoding": encoding})
    return typed(table, reading, schema)


def _stored(
    stored: StoredSource,
    reading: Reading,
    names: Sequence[str] | None,
    schema: Schema | None,
    untyped: Sequence[str] = (),
) -> Source:
    source = conformed(check_no_names(stored, names), reading, schema, untyped)
    return source if schema else without_index(source, stored.store.schema)


def _recognised(head: bytes, patterns: dict[bytes, str]) -> str | None:
    return next((name for pattern, name in patterns.items() if re.match(pattern, head)), None)


def _open_columnar(file: Local, form: str) -> StoredSource:
    if form == "parquet" or file.head().startswith(b"ARROW1"):
        store = ParquetStore if form == "parquet" else IpcStore
        return StoredSource(store(file.path, file.origin, owner=file.scratch))
    with explained(file.origin, IpcStore.format), pa.OSFile(file.path) as stream:
        reader = pa.ipc.open_stream(stream)
        return spool(reader, reader.schema, origin=file.origin)
