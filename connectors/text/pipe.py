"""A file or a pipe, compressed or not, read as it comes: as bytes, or as whole lines of text."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import os
import re
import select
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import pyarrow as pa

from streamsel.connectors.reading import Request, explained, option
from streamsel.connectors.scratch import Scratch
from streamsel.errors import StreamselError

BLOCK_BYTES, MAX_ROW_BYTES = 1 << 20, 64 << 20
#: Input that ends within this size, and without a pause this long, can be read as a whole file.
WHOLE_BYTES, _PAUSE_SECONDS = 16 << 20, 0.25
#: Where bad lines are passed over, more than this many at once are a wrong encoding.
_MOST_BROKEN = 2
_BROKEN_LINE = re.compile("(?<![^\r\n])[^\r\n\udc80-\udcff]*+[\udc80-\udcff][^\r\n]*")
_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\x28\xb5\x2f\xfd": lambda file: pa.input_stream(file, "zstd"),
    rb"\xfd7zXZ\x00": lzma.open,
}


class Fault(str):
    """Stands for a row that cannot be read, and says why."""


def checked(item: Any) -> Any:
    """The item, unless it is a fault."""
    if isinstance(item, Fault):
        raise StreamselError(item)
    return item


class Pipe(io.RawIOBase):
    """Bytes as they come, of which the `head` can be looked at before it is read.

    `origin` is what messages call it, and `suffix` that of `name`. `path` is set if it is a
    regular file. One that is `live` hands over whatever has come, and does not wait for more.
    """

    def __init__(self, file: Any, origin: str, name: str, path: str | None, live: bool) -> None:
        self._file, self.origin, self.path, self.live = file, origin, path, live
        self.name, self.suffix = name, PurePath(name).suffix.lower()
        self.head, self.ended, self.block_bytes = b"", False, BLOCK_BYTES
        self.scratch: Scratch | None = None
        #: How many lines `texts` has given.
        self.n_lines = 0
        self.look(1)

    def look(self, lines: int) -> None:
        """Wait until the head has this many lines, or is plainly not text."""
        while not self.ended and self.head.count(b"\n") < lines and len(self.head) < MAX_ROW_BYTES:
            if b"\0\0\0\0" in self.head:
                return
            self.head += self._next()

    def drain(self) -> None:
        """Add to the head what comes without a pause."""
        while not self.ended and len(self.head) < WHOLE_BYTES:
            with suppress(OSError):  # Where a pipe cannot be polled, it is read to the size.
                if not select.select([self._file], [], [], _PAUSE_SECONDS)[0]:
                    return
            self.head += self._next()

    def saved(self) -> str:
        """The path of a file with all the content. A copy lasts as long as `scratch`."""
        if self.path is None:
            with Scratch() as self.scratch, open(self.scratch.path, "wb") as copy:
                shutil.copyfileobj(self, copy, BLOCK_BYTES)
            self.path = self.scratch.path
        return self.path

    def encoding(self, named: str | None) -> str:
        return named or json.detect_encoding(self.head)

    def texts(self, request: Request) -> Iterator[str]:
        """Whole lines, some at a time. If tolerant, a few that are not text are replaced."""
        encoding, tolerant = self.encoding(request.reading.encoding), request.tolerant
        codec = codecs.getincrementaldecoder(encoding)("surrogateescape" if tolerant else "strict")
        decoder, rest = io.IncrementalNewlineDecoder(codec, translate=False), ""
        while self.head or not self.ended:
            block, self.head = self.head or self._next(), b""
            try:
                text = (rest + decoder.decode(block, self.ended)).removeprefix("\ufeff")
            except UnicodeError as error:
                read = block[: getattr(error, "start", 0)]
                raise self._not_text(read.count(b"\n"), encoding) from error
            end = len(text) if self.ended else max(text.rfind("\n"), text.rfind("\r")) + 1
            text, rest = text[:end], text[end:]
            if len(rest) > MAX_ROW_BYTES:
                raise StreamselError(
                    f"Line {self.n_lines + 1:,} of {self.origin} is over the limit of "
                    f"{MAX_ROW_BYTES >> 20} MiB. Save the table as Parquet."
                )
            if tolerant and not text.isascii() and (first := _BROKEN_LINE.search(text)):
                sound = line_count(text[: first.start()])
                # No format takes this for a row.
                text, broken = _BROKEN_LINE.subn(f"(not {encoding} text)", text)
                if broken > max(_MOST_BROKEN, line_count(text) // 100):
                    raise self._not_text(sound, encoding)
            if text:
                if text[-1] not in "\r\n":
                    text += "\r" if "\r" in text and "\n" not in text else "\n"
                self.n_lines += line_count(text)
                yield text

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self.head or self._next()
        size = min(len(block), len(buffer))
        buffer[:size], self.head = block[:size], block[size:]
        return size

    def close(self) -> None:
        if self.origin != "standard input":
            self._file.close()

    def _next(self) -> bytes:
        with explained(self.origin, "a file"):
            read = self._file.read1 if self.live else self._file.read
            block: bytes = b"" if self.ended else read(self.block_bytes)
        self.ended = len(block) < (1 if self.live else self.block_bytes)
        return block

    def _not_text(self, sound: int, encoding: str) -> StreamselError:
        return StreamselError(
            f"Line {self.n_lines + sound + 1:,} of {self.origin} is not {encoding} text. Save the "
            f"file as UTF-8, or name its encoding, as in {option('encoding', 'cp1252')}."
        )


def open_pipe(path: str, *, live: bool = False) -> Pipe:
    """The content of `path`, or of standard input for "-", uncompressed."""
    if scheme := re.match(r"\w[\w+]+://", path):  # The rest of an address may hold a password.
        raise StreamselError(f"Cannot read a {scheme[0]} address. Download it, and give its path.")
    if (path := os.path.expanduser(path)) == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise StreamselError("Nothing is piped to standard input. Give a file's path.")
        pipe = Pipe(sys.stdin.buffer, "standard input", "", None, live)
    else:
        regular = path if os.path.isfile(path) else None
        with explained(path, "a file"):
            pipe = Pipe(open(path, "rb"), path, path, regular, live and not regular)  # noqa: SIM115
    for magic, opened in _COMPRESSIONS.items():
        if re.match(magic, pipe.head):
            name = pipe.name.rpartition(".")[0]
            return Pipe(opened(io.BufferedReader(pipe)), pipe.origin, name, None, pipe.live)
    return _unzipped(pipe) if pipe.head.startswith(b"PK\x03\x04") else pipe


def _unzipped(pipe: Pipe) -> Pipe:
    head = pipe.head
    with explained(pipe.origin, "a zip archive"), zipfile.ZipFile(pipe.saved()) as archive:
        members = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/", name)]
        if "[Content_Types].xml" in members or "mimetype" in members:
            pipe.head = head  # A workbook, which is known by it.
            return pipe
        if len(members) != 1:
            raise StreamselError(
                f"The archive {pipe.origin} holds {len(members)} files. Unpack it first."
            )
        return Pipe(archive.open(members[0]), pipe.origin, members[0], None, live=False)


def lines_of(text: str) -> list[str]:
    """With their ends. `str.splitlines` would also cut at form feeds and the like."""
    return io.StringIO(text, newline="").readlines()


def line_count(text: str) -> int:
    return text.count("\n") or text.count("\r")
