"""A path opened in the format that its content shows: whole, or as its rows arrive."""

import io
import os
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

import pyarrow as pa

from streamsel.connectors import programs
from streamsel.connectors.reading import Reading, explained
from streamsel.connectors.spool import spool
from streamsel.connectors.tables.cells import ordinary
from streamsel.connectors.tables.columnar import IpcStore, ParquetStore
from streamsel.connectors.tables.memory import MemorySource
from streamsel.connectors.tables.source import TableSource
from streamsel.connectors.text.delimited import Delimited
from streamsel.connectors.text.json_lines import Record, read_json, record_blocks, table_of
from streamsel.connectors.text.pipe import Fault, Pipe, checked, open_pipe
from streamsel.connectors.values.columns import with_types
from streamsel.data.schema import Schema
from streamsel.data.source import ForwardingSource, Source
from streamsel.data.storage import Json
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

Block: TypeAlias = pa.Table | list[Record | Fault] | Fault


class FileSource(ForwardingSource):
    """A path with options. It is read at first use, so that a model can read it in its own way."""

    def __init__(self, path: str, reading: Reading) -> None:
        self.path, self.reading = path, reading

    @cached_property
    def inner(self) -> TableSource:  # type: ignore[override]
        return open_file(self.path, self.reading, None, None)

    def on_disk(self, names: Sequence[str]) -> TableSource:
        return self.inner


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
    if form == "csv" or (form == "arff" and as_rows and not reading.format):
        rows = Delimited(pipe, reading, names, schema)
        return rows.body.held(rows)
    if form == "xlsx":
        return programs.read_sheet(pipe, reading, names, schema)
    if form == "svmlight":
        return programs.read_svmlight(pipe, reading.encoding, names, schema)
    if form == "jsonl":
        source = read_json(pipe, reading.encoding, schema)
    elif form == "arff":
        source = programs.read_arff(pipe, reading)
    elif form == "matlab":
        source = programs.read_matlab(pipe.saved(), origin)
    elif form in programs.PACKAGES:
        source = programs.read_package(pipe.saved(), origin, form, reading, schema)
    elif form == "parquet" or pipe.head.startswith(b"ARROW1"):
        store = ParquetStore if form == "parquet" else IpcStore
        source = TableSource([store(pipe.saved(), origin, owner=pipe.scratch)], origin)
    else:
        with explained(origin, IpcStore.format):
            reader = pa.ipc.open_stream(io.BufferedReader(pipe))
            source = spool(reader, reader.schema, origin=origin)
    return without_names(source, names)


def arriving_format(pipe: Pipe, reading: Reading, lines: int) -> str | None:
    """The format, if its rows can be read as they arrive. CSV is judged by `lines` lines."""
    if format_of(pipe, reading) == "csv":
        pipe.look((reading.skip_rows or 0) + lines)
    whole = re.match(rb"ARROW1|\W*\[\s*\{", pipe.head[:200].replace(b"\0", b""))
    form = format_of(pipe, reading)
    return form if form in ("csv", "jsonl", "arrow") and not whole else None


class Arrivals:
    """Tables, lists of JSON's records, and faults. Text is left as it is written."""

    def __init__(
        self, pipe: Pipe, form: str, reading: Reading, schema: Schema | None, *, tolerant: bool
    ) -> None:
        self._pipe, self._reading, self._tolerant = pipe, reading, tolerant
        #: How the text is laid out, as a schema records it, and its columns without a name.
        self.settings: Json = {"format": form} | ({"header": True} if form == "jsonl" else {})
        self.unnamed: list[str] = []
        self._blocks = self._read(form, reading, schema)

    def __iter__(self) -> Iterator[Block]:
        with self._pipe:
            yield from filter(len, self._blocks)

    def source(self, block: Block, schema: Schema) -> Source:
        """A block with its columns read as in training. A fault is an error."""
        if isinstance(block, list):
            block = table_of(list(map(checked, block)), schema.names or [""])
        cells = MemorySource([checked(block)], self._pipe.origin).changed(settings=self.settings)
        return with_types(cells, self._reading, schema)

    def _read(self, form: str, reading: Reading, schema: Schema | None) -> Iterator[Block]:
        pipe = self._pipe
        if form == "csv":
            rows = Delimited(pipe, reading, None, schema, tolerant=self._tolerant)
            self.settings, self.unnamed = rows.body.settings, rows.body.unnamed
            yield from rows
        elif form == "jsonl":
            needed = schema.names if schema else ()
            yield from record_blocks(pipe, reading.encoding, needed, tolerant=self._tolerant)
        else:
            with explained(pipe.origin, IpcStore.format):
                for batch in pa.ipc.open_stream(io.BufferedReader(pipe)):
                    yield ordinary(pa.table(batch))
