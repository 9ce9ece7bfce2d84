"""Files that are written whole or not at all, and documents that carry a format version."""

import hashlib
import json
import math
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from streamsel.errors import StreamselError

PathLike = str | os.PathLike[str]
Json = dict[str, Any]

MAX_DOCUMENT_BYTES = 1 << 30
MAX_NESTING = 64

#: How a file of each kind begins. Any other file counts as a table.
_BEGINNINGS = {
    "model": rb'\{\s*"format": "streamsel-model"',
    "checkpoint": rb'\{\s*"format": "streamsel-[a-z-]*checkpoint"',
    "case": rb'\{\s*"format": "streamsel-case"',
    "JSON document": rb"\{\r?\n",
    "policy": rb'(?s:.{4})\0{4}\{"',
    "report": rb"\s*<!doctype html",
    "picture": rb"\x89PNG|\xff\xd8\xff|%PDF|<\?xml|<svg",
    "query": rb"(WITH|SELECT)\s",
    "database": rb"SQLite format 3|(?s:.{8})DUCK",
}


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block ends without an error.

    A file of another kind than the new one is never replaced. The new file has the owner, group
    and mode of the old one, and is private until then.
    """
    check_writable(path)
    target = Path(path)
    if target.exists() and not target.is_file():
        yield target  # A device or a pipe cannot be replaced, only written to.
        return
    target = target.resolve()
    scratch = target.with_name(f".{secrets.token_hex(4)}.{target.name[-100:]}")
    with _writing(path):
        old = target.stat() if target.exists() else None
        scratch.touch(0o600 if old else 0o666, exist_ok=False)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if old:
                check_writable(path, _kind_of(scratch))
                _inherit(scratch, old)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


def check_writable(path: PathLike, kind: str | None = None) -> None:
    """Refuse a path for an output, such as a "model", before long work is done for it."""
    target = Path(path)
    with _writing(path):
        if target.is_dir():
            raise StreamselError(f"Cannot write {path}: it is a folder. Give a file name.")
        if target.exists() and not target.is_file():
            return
        folder = target.resolve().parent if target.is_symlink() else target.parent
        if not folder.is_dir():
            raise StreamselError(f"Cannot write {path}: the folder {folder} does not exist.")
        if not _may_write(folder):
            raise StreamselError(f"Cannot write {path}: the folder {folder} is read-only.")
        # The system lets root write anything, but a file that nobody may write is meant to stay.
        if target.exists() and not (_may_write(target) and target.stat().st_mode & 0o222):
            raise StreamselError(
                f"Cannot write {path}: it is read-only. Give another name, or make it writable."
            )
        if kind and target.exists() and _kind_of(target) not in (kind, None):
            raise StreamselError(
                f"Cannot write {path}: it holds something other than a {kind}, which would be "
                "lost. Give another name, or delete that file first."
            )


def _kind_of(path: Path) -> str | None:
    """None for an empty file."""
    with path.open("rb") as file:
        head = file.read(100)
    kinds = (kind for kind, beginning in _BEGINNINGS.items() if re.match(beginning, head))
    return next(kinds, "table" if head else None)


def _may_write(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StreamselError(f"Cannot write {path}: {error.strerror or error}.") from error


def _inherit(scratch: Path, old: os.stat_result) -> None:
    """Only root may give a file away, and only a member may give it to a group."""
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(scratch, owner, group)
    same_group = scratch.stat().st_gid == old.st_gid
    scratch.chmod(old.st_mode if same_group else old.st_mode & ~0o070 | (old.st_mode & 0o007) << 3)


def seal(kind: str, version: int, body: Mapping[str, Any], *, indent: int | None = None) -> str:
    """The JSON text of `body`, with its kind, format version and checksum."""
    document = {"format": f"streamsel-{kind}", "version": version, "sha256": _digest(body), **body}
    return json.dumps(document, indent=indent, allow_nan=False)


def unseal(text: str | bytes, kind: str, newest: int, origin: PathLike) -> tuple[int, Json]:
    """The format version and body of a sealed document, which must be whole and unedited."""
    too_deep = StreamselError(f"{origin} is nested more than {MAX_NESTING} levels deep.")
    try:
        document = json.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise StreamselError(
            f"{origin} is not a whole streamsel {kind} file: it is cut short, or not JSON."
        ) from error
    found = document.pop("format", None) if isinstance(document, dict) else None
    if found != f"streamsel-{kind}":
        holds = f" It holds a {found}." if str(found).startswith("streamsel-") else ""
        raise StreamselError(f"{origin} is not a streamsel {kind} file.{holds}")
    version, digest = document.pop("version", None), document.pop("sha256", None)
    if type(version) is int and version > newest:
        raise StreamselError(
            f"{origin} has {kind} format {version}, and this release reads up to {newest}. "
            "Upgrade streamsel."
        )
    if _nests_too_deep(document):
        raise too_deep
    if type(version) is not int or version < 1 or digest != _digest(document):
        raise StreamselError(
            f"{origin} was edited or damaged after it was saved: its checksum does not match. "
            "Restore the original file."
        )
    return version, document


def write_document(path: PathLike, kind: str, version: int, body: Mapping[str, Any]) -> None:
    text = seal(kind, version, body, indent=1)
    with atomic(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


def read_document(path: PathLike, kind: str, newest: int) -> tuple[int, Json]:
    return unseal(read_bytes(path, kind), kind, newest, path)


def read_bytes(path: PathLike, kind: str) -> bytes:
    try:
        if Path(path).stat().st_size > MAX_DOCUMENT_BYTES:
            raise StreamselError(f"{path} is over the limit of 1 GiB for a {kind} file.")
        return Path(path).read_bytes()
    except OSError as error:
        raise StreamselError(f"Cannot read {path}: {error.strerror or error}.") from error


def finite(value: Any, infinity: Callable[[float], Any] = lambda _: None) -> Any:
    """`value` as JSON can hold it: with null for NaN, and a stand-in for each infinity."""
    if isinstance(value, dict):
        return {key: finite(item, infinity) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item, infinity) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else infinity(value)
    return value


def _digest(body: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def _nests_too_deep(document: Json) -> bool:
    layer: list[Any] = [document]
    for _ in range(MAX_NESTING):
        children = (node.values() if isinstance(node, dict) else node for node in layer)
        layer = [child for group in children for child in group if isinstance(child, dict | list)]
    return bool(layer)
