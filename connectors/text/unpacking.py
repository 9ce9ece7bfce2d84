"""Pipes, compressed files and other encodings, turned into a plain file that can be read again."""

import codecs
import os
import re
import shutil
import sys
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import IO, Any

import pyarrow as pa

from streamsel.connectors.limits import MAX_ROW_BYTES
from streamsel.connectors.reading import option
from streamsel.connectors.spool import Scratch, scratch_space
from streamsel.errors import StreamselError

_CHUNK = 1 << 20
_COMPRESSIONS = {
    rb"\x1f\x8b\x08": "gzip",
    rb"BZh\d1AY&SY": "bz2",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"\xfd7zXZ\x00": "xz",
    rb"PK\x03\x04": "zip",
}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True)
class Local:
    """A regular file. `origin` is what messages call it; `name` is where its suffix comes from."""

    path: str
    origin: str
    name: str
    scratch: Scratch | None = None

    @property
    def suffix(self) -> str:
        return PurePath(self.name).suffix.lower()

    def head(self, size: int = 4096) -> bytes:
        with open(self.path, "rb") as file:
            return file.read(size)

    def chunks(self) -> Iterator[bytes]:
        with open(self.path, "rb") as file:
            while chunk := file.read(_CHUNK):
                yield chunk

    def contains(self, *needles: bytes) -> bool:
        before = b""
        for chunk in self.chunks():
            if any(needle in chunk or needle in before + chunk[:8] for needle in needles):
                return True
            before = chunk[-8:]
        return False

    def lines(self) -> Generator[str, None, None]:
        """The lines of a UTF-8 file, with their ends."""
        with open(self.path, encoding="utf-8-sig", newline="") as file:
            number = 1
            while line := file.readline(MAX_ROW_BYTES + 1):
                if len(line) > MAX_ROW_BYTES:
                    raise StreamselError(
                        f"Line {number:,} of {self.origin} is over the limit of "
                        f"{MAX_ROW_BYTES >> 20} MiB. Save the table as Parquet."
                    )
                yield line
                number += 1


def fetch(path: str) -> Local:
    """The content of `path`, or of standard input for "-", uncompressed."""
    origin = "standard input" if path == "-" else path
    try:
        if path == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise StreamselError("Nothing is piped to standard input. Give a file's path.")
            file = _copied(sys.stdin.buffer, origin, "")
        elif os.path.isfile(path):
            file = Local(path, origin, path)
        else:
            with open(path, "rb") as pipe:
                file = _copied(pipe, origin, path)
        head = file.head()
    except OSError as error:
        raise StreamselError(f"Cannot read {origin}: {error.strerror or error}.") from error
    method = next((m for magic, m in _COMPRESSIONS.items() if re.match(magic, head)), None)
    return file if method is None else _decompressed(file, method)


def as_utf8(file: Local, encoding: str | None, trained: str | None) -> tuple[Local, str]:
    """The file in UTF-8, and the encoding that it had: as given or marked, UTF-8, or cp1252."""
    head = file.head()
    marked = next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)
    encoding = codecs.lookup(encoding).name if encoding else marked
    if encoding is None:
        if 8 * head.count(0) > len(head):
            raise StreamselError(
                f"{file.origin} is not text, Parquet, Arrow or a workbook. If it is text with two "
                f"bytes to a letter, give {option('encoding', 'utf-16-le')}."
            )
        try:
            return as_utf8(file, "utf-8", None)
        except StreamselError:
            encoding = trained if trained and not trained.startswith("utf") else "cp1252"
    scratch = None if encoding == "utf-8" else Scratch()
    decoder, done = codecs.getincrementaldecoder(encoding)(), 0
    try:
        with scratch_space(), open(scratch.path if scratch else os.devnull, "wb") as target:
            for chunk in file.chunks():
                text = decoder.decode(chunk)
                if scratch:
                    target.write(text.encode())
                done += text.count("\n")
            decoder.decode(b"", final=True)
    except UnicodeError as error:
        before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        line = done + before.count(b"\n") + 1
        raise StreamselError(
            f"Line {line:,} of {file.origin} is not {encoding} text. Save the file as UTF-8, or "
            f"name its encoding with {option('encoding')}."
        ) from error
    return replace(file, path=scratch.path, scratch=scratch) if scratch else file, encoding


def _copied(stream: IO[bytes] | Any, origin: str, name: str) -> Local:
    scratch = Scratch()
    with open(scratch.path, "wb") as target:
        shutil.copyfileobj(stream, target, _CHUNK)
    return Local(scratch.path, origin, name, scratch)


def _decompressed(file: Local, method: str) -> Local:
    import lzma
    import zipfile
    import zlib

    inner = str(PurePath(file.name).with_suffix("")) if file.name else ""
    try:
        if method != "zip":
            with (
                lzma.open(file.path) if method == "xz" else pa.input_stream(file.path, method) as s
            ):
                return _copied(s, file.origin, inner)
        with zipfile.ZipFile(file.path) as archive:
            members = [n for n in archive.namelist() if not re.search(r"/$|^__MACOSX/", n)]
            if "[Content_Types].xml" in members or "mimetype" in members:
                return file  # A workbook.
            if len(members) != 1:
                raise StreamselError(
                    f"The archive {file.origin} holds {len(members)} files. Unpack it first."
                )
            with archive.open(members[0]) as member:
                return _copied(member, file.origin, members[0])
    except (
        OSError,
        EOFError,
        RuntimeError,
        lzma.LZMAError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise StreamselError(
            f"Cannot unpack {file.origin} ({error}). If it is cut short or damaged, get it again."
        ) from error
