"""CSV, JSON lines or Arrow batches from a pipe, read as they arrive and never held whole."""

import csv
import io
import os
import re
import select
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import pyarrow as pa

from streamsel.connectors.limits import MAX_ROW_BYTES
from streamsel.connectors.reading import Reading, option
from streamsel.connectors.spool import Scratch, scratch_space
from streamsel.connectors.tables.columnar import explained
from streamsel.connectors.tables.memory import MemorySource
from streamsel.connectors.text.body import batched, text_schema
from streamsel.connectors.text.conversion import TextTable, conformed, typed
from streamsel.connectors.text.delimited import find_punctuation, unshielded
from streamsel.connectors.text.json_lines import record_of
from streamsel.connectors.text.layout import SAMPLE_ROWS, Row, column_names, find_layout
from streamsel.data.schema import Schema
from streamsel.data.source import Source
from streamsel.errors import StreamselError

_BLOCK_BYTES = 1 << 20
#: Input that ends within this size, and without a pause this long, can be read as a whole file.
_WHOLE_BYTES, _PAUSE_SECONDS = 16 << 20, 0.25
#: A quotation mark that stays open for this many lines is taken for a stray one.
_LONGEST_CELL_LINES = 100
_ARROW_STREAM = b"\xff\xff\xff\xff"
_JSON_LINES = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"')
#: What starts a file that can be read only as a whole: bytes that are not text, a compressed file,
#: a JSON array, or an ARFF or svmlight file.
_WHOLE_ONLY = re.compile(
    rb"(?s).{0,200}?[\0-\x08]|BZh\d1AY|PAR1|\s*\[\s*\{"
    rb"|(?i:(\s|%[^\n]*\n)*@relation)|\S+ +\w+:[-.\d]"
)
_COMPRESSED = (".gz", ".bz2", ".zst")


class Pipe(io.RawIOBase):
    """Bytes as they come, of which the first can be looked at before they are read."""

    def __init__(self, path: str) -> None:
        self.origin, self.head, self.ended = "standard input" if path == "-" else path, b"", False
        self._file: IO[bytes]
        try:
            if path == "-":
                if sys.stdin is None or sys.stdin.isatty():
                    raise StreamselError("Nothing is piped to standard input. Give a file's path.")
                self._file = sys.stdin.buffer
            elif path.endswith(_COMPRESSED):
                self._file = pa.input_stream(os.path.expanduser(path))
            else:
                self._file = open(os.path.expanduser(path), "rb")  # noqa: SIM115
        except OSError as error:
            raise StreamselError(f"Cannot read {path}: {error.strerror or error}.") from error

    def look(self, lines: int) -> None:
        """Wait until the head has this many lines, or is plainly not text."""
        while not self.ended and self.head.count(b"\n") < lines and len(self.head) < _WHOLE_BYTES:
            if b"\0" in self.head or (_JSON_LINES.match(self.head) and b"\n" in self.head):
                return
            self.head += self._next()

    def drain(self) -> None:
        """Add to the head what comes without a pause."""
        while not self.ended and len(self.head) < _WHOLE_BYTES:
            with suppress(OSError):  # Where a pipe cannot be polled, it is read to the size.
                if not select.select([self._file], [], [], _PAUSE_SECONDS)[0]:
                    return
            self.head += self._next()

    def form(self, reading: Reading) -> str | None:
        """The format in which it can be read as it arrives, if there is one."""
        if self.head.startswith(_ARROW_STREAM):
            return "arrow"
        if reading.skip_footer or _WHOLE_ONLY.match(self.head):
            return None
        form = reading.format or ("jsonl" if _JSON_LINES.match(self.head) else "csv")
        return form if form in ("csv", "jsonl") else None

    def saved(self) -> Scratch:
        """A copy of all that is left."""
        scratch = Scratch()
        with scratch_space(), open(scratch.path, "wb") as copy:
            shutil.copyfileobj(self, copy)
        return scratch

    def block(self) -> bytes:
        """Whatever has come, once something has. It is empty at the end."""
        block, self.head = self.head[:_BLOCK_BYTES], self.head[_BLOCK_BYTES:]
        return block or self._next()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self.block()
        size = min(len(block), len(buffer))
        buffer[:size], self.head = block[:size], block[size:] + self.head
        return size

    def close(self) -> None:
        if self.origin != "standard input" and hasattr(self, "_file"):
            self._file.close()

    def _next(self) -> bytes:
        with explained(self.origin, "a stream of rows"):
            block: bytes = b"" if self.ended else self._file.read1(_BLOCK_BYTES)  # type: ignore[attr-defined]
        self.ended = not block
        return block


class Arrivals:
    """The tables in a pipe. Those of a text format hold the cells as they are written.

    A malformed line is an error or, if `tolerant`, is counted and left out.
    """

    def __init__(
        self, pipe: Pipe, form: str, reading: Reading, schema: Schema | None, *, tolerant: bool
    ) -> None:
        self._pipe, self._reading, self._schema, self._tolerant = pipe, reading, schema, tolerant
        self.origin, self.text = pipe.origin, form != "arrow"
        trained = schema.reading.get("encoding", "") if schema else ""
        self._encoding = reading.encoding or ("" if trained.startswith("utf") else trained)
        #: How the text is laid out, as a schema records it, and its header if it has one.
        self.settings: dict[str, Any] = {"format": form}
        self.header: Row | None = None
        self.malformed, self.last_fault = 0, ""
        self._lines_before = 0

    def __iter__(self) -> Iterator[pa.Table]:
        readers = {"arrow": self._arrow, "jsonl": self._json_lines, "csv": self._delimited}
        with self._pipe:
            yield from filter(len, readers[self.settings["format"]]())

    def sources(self) -> Iterator[Source]:
        """Each table, with its columns read as the schema's were."""
        for table in self:
            cells, header = MemorySource([table], self.origin), self.header or table.column_names
            if self.text:
                yield typed(
                    TextTable(cells, [], self.settings, header), self._reading, self._schema
                )
            else:
                yield conformed(cells, self._reading, self._schema)

    def _arrow(self) -> Iterator[pa.Table]:
        with explained(self.origin, "Arrow IPC"):
            yield from map(pa.table, pa.ipc.open_stream(io.BufferedReader(self._pipe)))

    def _json_lines(self) -> Iterator[pa.Table]:
        for lines in self._blocks():
            records = []
            for number, line in enumerate(lines, self._lines_before + 1):
                try:
                    if line.strip():
                        records.append(record_of(line, f"Line {number:,} of {self.origin}"))
                except StreamselError as error:
                    self._fault(str(error))
            needed = self._schema.names if self._schema else ()
            names = list(dict.fromkeys([*needed, *(key for record in records for key in record)]))
            yield _cells([[record.get(name, "") for name in names] for record in records], names)

    def _delimited(self) -> Iterator[pa.Table]:
        blocks, skipped = self._blocks(), self._reading.skip_rows or 0
        lines = next(blocks, [])
        sample = lines[skipped : skipped + SAMPLE_ROWS]
        self._marks = find_punctuation(sample, self._reading, self._schema)
        rows: list[Row] = [next(self._marks.reader([line], strict=False), []) for line in sample]
        layout = find_layout(rows, self._reading, self._schema, self.origin)
        names, _ = column_names(layout, None, self._schema, self.origin)
        self.header = layout.header
        self.settings |= {"delimiter": self._marks.delimiter, "quote": self._marks.quote}
        first = skipped + layout.start
        rows, open_ = self._split(lines[first:], first, len(names))
        yield _cells(rows, names)
        for lines in blocks:
            rows, open_ = self._split([*open_, *lines], self._lines_before - len(open_), len(names))
            yield _cells(rows, names)
        before = self._lines_before - len(open_)
        yield _cells(self._split(open_, before, len(names), last=True)[0], names)

    def _split(
        self, lines: list[str], before: int, width: int, *, last: bool = False
    ) -> tuple[list[Row], list[str]]:
        """The rows, and the lines of one whose quoted cell has not ended yet."""
        rows: list[Row] = []
        done = 0
        while done < len(lines):
            start = done
            reader = self._marks.reader(map(lines.__getitem__, range(start, len(lines))))
            try:
                for row in reader:
                    if len(row) == width or (width == 1 and not row):
                        rows += [] if row == self.header else [row or [""]]
                    elif any(row):
                        fault = f"has {len(row):,} cell(s) where the table has {width:,}"
                        break
                    done = start + reader.line_num
                else:
                    break
            except csv.Error as error:
                if "end of data" in str(error) and len(lines) - done < _LONGEST_CELL_LINES * (
                    not last
                ):
                    return rows, lines[done:]
                fault = "has a quotation mark that is not closed at the end of its cell"
            done += 1
            self._fault(f"Line {before + done:,} of {self.origin} {fault}.")
        return rows, []

    def _blocks(self) -> Iterator[list[str]]:
        """The whole lines that have come, with their ends."""
        rest = b""
        while (block := self._pipe.block()) or rest:
            whole, end, rest = (rest + (block or b"\n")).rpartition(b"\n")
            if len(rest) > MAX_ROW_BYTES:
                rest = b""
                self._fault(f"A line of {self.origin} is over {MAX_ROW_BYTES >> 20} MiB long.")
            if end:
                lines = self._decoded(whole + end)
                yield lines
                self._lines_before += len(lines)

    def _decoded(self, block: bytes) -> list[str]:
        lines = []
        for number, line in enumerate(block.splitlines(keepends=True), self._lines_before + 1):
            try:
                lines.append(line.decode(self._encoding or "utf-8").removeprefix("\ufeff"))
            except UnicodeDecodeError as error:
                lines.append("\n")
                where = f"Line {number:,} of {self.origin}"
                self._fault(f"{where} is not {error.encoding}; see {option('encoding')}.")
        return lines

    def _fault(self, message: str) -> None:
        if not self._tolerant:
            raise StreamselError(message)
        self.malformed, self.last_fault = self.malformed + 1, message


def _cells(rows: list[Row], names: list[str]) -> pa.Table:
    schema = text_schema(names)
    return pa.Table.from_batches(map(unshielded, batched(rows, schema)), schema)
