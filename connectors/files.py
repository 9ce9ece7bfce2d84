"""A path opened in the format that its content shows: whole, or as its rows arrive."""

import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import TypeAlias

import pyarrow as pa

from streamsel.connectors import programs
from streamsel.connectors.columns import with_types, without_unnamed
from streamsel.connectors.reading import Reading, Request, explained
from streamsel.connectors.spool import spool
from streamsel.connectors.tables.cells import ordinary
from streamsel.connectors.tables.columnar import IpcStore, ParquetStore
from streamsel.connectors.tables.source import MemorySource, TableSource
from streamsel.connectors.text.delimited import Delimited
from streamsel.connectors.text.json_lines import Record, read_json, record_blocks, table_of
from streamsel.connectors.text.pipe import Fault, Pipe, checked, open_pipe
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
        return with_types(cells_of(self.path, Request(self.reading)), self.reading, None)

    def on_disk(self, names: Sequence[str]) -> TableSource:
        return self.inner


def cells_of(file: str | Pipe, request: Request) -> TableSource:
    """The columns as the file or the folder holds them, with their text not yet typed."""
    if isinstance(file, str) and os.path.isdir(folder := os.path.expanduser(file)):
        return without_names(TableSource([ParquetStore(folder)], folder), request.names)
    with open_pipe(file) if isinstance(file, str) else file as pipe:
        pipe.live, form = False, format_of(pipe, request.reading)
        # An ARFF file's rows can also be read as CSV without a header, and a model may expect that.
        as_rows = request.names is not None or request.trained("header") is False
        form = "csv" if form == "arff" and as_rows and not request.reading.format else form
        source = _READERS[form](pipe, request)
    return source if form == "svmlight" else without_names(source, request.names)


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


def _read_delimited(pipe: Pipe, request: Request) -> TableSource:
    rows = Delimited(pipe, request)
    return rows.body.held(rows)


def _read_columnar(
    kind: type[IpcStore | ParquetStore], pipe: Pipe, request: Request
) -> TableSource:
    if kind is ParquetStore or pipe.head.startswith(b"ARROW1"):
        return TableSource([kind(pipe.saved(), pipe.origin, owner=pipe.scratch)], pipe.origin)
    with explained(pipe.origin, IpcStore.format):
        reader = pa.ipc.open_stream(io.BufferedReader(pipe))
        return spool(reader, reader.schema, origin=pipe.origin)


_READERS: dict[str, Callable[[Pipe, Request], TableSource]] = {
    "csv": _read_delimited,
    "jsonl": read_json,
    "parquet": partial(_read_columnar, ParquetStore),
    "arrow": partial(_read_columnar, IpcStore),
    "xlsx": programs.read_sheet,
    "svmlight": programs.read_svmlight,
    "arff": programs.read_arff,
    "matlab": programs.read_matlab,
    **{name.lower(): partial(programs.read_package, name) for name in ("Stata", "SPSS", "SAS")},
}


def arriving_format(pipe: Pipe, reading: Reading, lines: int) -> str | None:
    """The format, if its rows can be read as they arrive. CSV is judged by `lines` lines."""
    if format_of(pipe, reading) == "csv":
        pipe.look((reading.skip_rows or 0) + lines)
    whole = re.match(rb"ARROW1|\W*\[\s*\{", pipe.head[:200].replace(b"\0", b""))
    form = format_of(pipe, reading)
    return form if form in ("csv", "jsonl", "arrow") and not whole else None


class Arrivals:
    """Tables, lists of JSON's records, and faults. Text is left as it is written."""

    def __init__(self, pipe: Pipe, form: str, request: Request) -> None:
        self._pipe, self._form, self._request = pipe, form, request
        #: How the text is laid out, as a schema records it, and its columns without a name.
        self.settings: Json = {"format": form} | ({"header": True} if form == "jsonl" else {})
        self._unnamed: list[str] = []

    def __iter__(self) -> Iterator[Block]:
        with self._pipe as pipe:
            if self._form == "csv":
                rows = Delimited(pipe, self._request)
                self.settings, self._unnamed = rows.layout.settings, rows.layout.unnamed
                yield from rows
            elif self._form == "jsonl":
                yield from filter(len, record_blocks(pipe, self._request))
            else:
                with explained(pipe.origin, IpcStore.format):
                    for batch in filter(len, pa.ipc.open_stream(io.BufferedReader(pipe))):
                        yield ordinary(pa.table(batch))

    def cells(self, table: pa.Table) -> TableSource:
        """Some of its rows and columns as a source, to be typed."""
        source = MemorySource([table], self._pipe.origin).changed(settings=self.settings)
        unnamed = [] if self._request.schema else list(filter(source.has, self._unnamed))
        return without_unnamed(source, unnamed)

    def source(self, block: Block, schema: Schema) -> Source:
        """A block with its columns read as in training. A fault is an error."""
        if isinstance(block, list):
            block = table_of(list(map(checked, block)), schema.names or [""])
        return with_types(self.cells(checked(block)), self._request.reading, schema)
