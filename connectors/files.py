"""A path opened in the format that its content shows: whole, or as its rows arrive."""

import io
import os
import re
from collections.abc import Collection, Sequence
from functools import cached_property

import pyarrow as pa

from streamsel.connectors.reading import Reading, explained
from streamsel.connectors.spool import hold, spool
from streamsel.connectors.tables.columnar import IpcStore, ParquetStore
from streamsel.connectors.tables.source import TableSource
from streamsel.connectors.tables.statistical import PACKAGES, read_matlab, read_package
from streamsel.connectors.text.arff import read_arff
from streamsel.connectors.text.delimited import Delimited
from streamsel.connectors.text.json_lines import read_json, sound
from streamsel.connectors.text.pipe import Pipe, open_pipe
from streamsel.connectors.text.svmlight import read_svmlight
from streamsel.connectors.text.workbook import Sheet
from streamsel.connectors.values.columns import with_types, without_unnamed
from streamsel.data.schema import Schema
from streamsel.data.source import ForwardingSource, Source
from streamsel.errors import StreamselError

_MAGIC = {
    rb"SQLite format 3\0": "sqlite",
    rb"(?s).{8}DUCK.\0": "duckdb",
    rb"PAR1[\x00-\x1f]": "parquet",
    rb"ARROW1\0|\xff\xff\xff\xff": "arrow",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "xlsx",
    rb"<stata_dta>": "stata",
    rb"\$FL[23]@": "spss",
    rb"HEADER RECORD\*{7}LIB|\0{12}\xc2\xea\x81\x60": "sas",
    rb"MATLAB \d\.\d MAT-file": "matlab",
}
_SUFFIXES = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".svm", ".svmlight", ".libsvm"), "svmlight"),
    **dict.fromkeys((".sav", ".zsav"), "spss"),
    **dict.fromkeys((".sas7bdat", ".xpt"), "sas"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    ".dta": "stata",
    ".arff": "arff",
    ".mat": "matlab",
}
_TEXT = {
    r"(?i)(\s|%.*\n)*@relation\s": "arff",
    r'\s*(\[\s*)?\{\s*"|.*\}\s*\n\{\s*"': "jsonl",  # Its first line may have been cut.
    r"(#.*\n|[-+.\de]+ *\r?\n)*[-+.\de]+( +qid:\d+)? +\d+:[-+.\de]+( +\d+:| *[#\r\n])": "svmlight",
}
_HEAD_BYTES = 1 << 14


class FileSource(ForwardingSource):
    """A path with options. It is read at first use, so that a model can read it in its own way."""

    def __init__(self, path: str, reading: Reading) -> None:
        self.path, self.reading = path, reading

    @cached_property
    def inner(self) -> Source:  # type: ignore[override]
        return open_file(self.path, self.reading, None, None)


def open_file(
    file: str | Pipe,
    reading: Reading,
    names: Sequence[str] | None,
    schema: Schema | None,
    unused: Collection[str] = (),
) -> TableSource:
    if isinstance(file, str):
        if scheme := re.match(r"\w[\w+]+://", file):  # The rest of an address may hold a password.
            raise StreamselError(
                f"Cannot read a {scheme[0]} address. Download the file, and give its path."
            )
        file = os.path.expanduser(file)
    if isinstance(file, str) and os.path.isdir(file):
        source = without_names(TableSource([ParquetStore(file)], file), names)
    else:
        with open_pipe(file) if isinstance(file, str) else file as pipe:
            pipe.live = False
            source = _unread(pipe, reading, names, schema)
    return with_types(source, reading, schema, unused=unused)


def without_names(source: TableSource, names: Sequence[str] | None) -> TableSource:
    """`source`, unless the user has given other names than its own."""
    if names is not None and list(map(str, names)) != list(source.names):
        raise StreamselError(
            f"The columns of {source.origin} have names of their own. Drop names=."
        )
    return source


def format_of(pipe: Pipe, reading: Reading) -> str:
    head = pipe.head[:_HEAD_BYTES]
    known = next((form for magic, form in _MAGIC.items() if re.match(magic, head)), None)
    if known in ("sqlite", "duckdb"):
        raise StreamselError(
            f"{pipe.origin} is a database. Give it as {known}:///{pipe.origin}, with a query."
        )
    text = head.decode(pipe.encoding(reading.encoding), "ignore").removeprefix("\ufeff")
    written = next((form for pattern, form in _TEXT.items() if re.match(pattern, text)), "csv")
    return reading.format or known or _SUFFIXES.get(pipe.suffix) or written


def _unread(
    pipe: Pipe, reading: Reading, names: Sequence[str] | None, schema: Schema | None
) -> TableSource:
    """The columns as the file holds them."""
    form, origin = format_of(pipe, reading), pipe.origin
    # An ARFF file's rows can also be read as CSV without a header, and a model may expect that.
    as_rows = names is not None or (schema is not None and schema.reading.get("header") is False)
    if form in ("csv", "xlsx") or (form == "arff" and as_rows and not reading.format):
        rows = (Sheet if form == "xlsx" else Delimited)(pipe, reading, names, schema)
        body = rows.body
        types = pa.schema(dict.fromkeys(body.names, pa.string()))
        source = hold((sound([table])[0] for table in rows), types, origin)
        source = source.changed(notes=body.notes, settings=body.settings)
        return source if schema else without_unnamed(source, body.unnamed)
    if form == "svmlight":
        return read_svmlight(pipe, reading.encoding, names, schema)
    if form == "jsonl":
        source = read_json(pipe, reading.encoding, schema)
    elif form == "arff":
        source = read_arff(pipe, reading)
    elif form == "matlab":
        source = read_matlab(pipe.saved(), origin)
    elif form in PACKAGES:
        source = read_package(pipe.saved(), origin, form, reading, schema)
    elif form == "parquet" or pipe.head.startswith(b"ARROW1"):
        store = ParquetStore if form == "parquet" else IpcStore
        source = TableSource([store(pipe.saved(), origin, owner=pipe.scratch)], origin)
    else:
        with explained(origin, IpcStore.format):
            reader = pa.ipc.open_stream(io.BufferedReader(pipe))
            source = spool(reader, reader.schema, origin=origin)
    return without_names(source, names)
