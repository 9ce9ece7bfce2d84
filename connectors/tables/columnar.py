"""Files that can be read a few columns at a time: Parquet, Arrow IPC and Arrow datasets."""

import hashlib
import mmap
import os
import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.types import is_primitive

from streamsel.connectors.limits import check_width, shard_spans
from streamsel.connectors.tables.cells import ordinary, ordinary_field
from streamsel.data.source import Shard
from streamsel.errors import StreamselError

#: Rows from which the decoded size of a column of text is estimated.
_SAMPLE_ROWS = 1024
#: Above this many columns, setting up a Parquet reader costs enough to keep it open.
_WIDE = 500
#: In a scan, each column of a Parquet file is read this many bytes at a time.
_BUFFER_BYTES = 1 << 16


@contextmanager
def explained(origin: str, format: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise StreamselError(
            f"Cannot read {error.filename or origin}: {error.strerror}."
        ) from error
    except MemoryError:
        raise
    except (OSError, pa.ArrowException) as error:
        remedy = "If it is cut short or damaged, save it again."
        if "more than 64 bits" in str(error):
            remedy = "Cast its Int128 columns to Decimal or Float64, or give the polars frame."
        raise StreamselError(
            f"Cannot read {origin} as {format}: {str(error)[:300].rstrip('. ')}. {remedy}"
        ) from error


class Store(ABC):
    """An open file or folder as a part of a source, with its metadata parsed once."""

    #: What messages call it, and its format.
    origin: str
    format: str

    def _describe(self, schema: pa.Schema, groups: Iterable[int]) -> None:
        """`groups` are the numbers of rows that are stored together."""
        check_width(len(schema), self.origin)
        self.schema, self._starts = schema, [0, *accumulate(groups)]
        self.n_rows = self._starts[-1]
        self.cuts: Sequence[int] = self._starts
        # pandas saves row labels under such names; they are not data.
        self.fields = [ordinary_field(f) for f in schema if not f.name.startswith("__index_level_")]
        self.names: Sequence[str] = [field.name for field in self.fields]

    def type(self, position: int) -> pa.DataType:
        return self.fields[position].type

    def read(self, names: Sequence[str]) -> pa.Table:
        """The named columns, which are given in the order of the schema."""
        with explained(self.origin, self.format):
            self.check_unchanged()
            return ordinary(self._read(names))

    def take(self, positions: Sequence[int]) -> list[Any]:
        return list(self.read([self.names[at] for at in positions]).columns)

    def scan(self, positions: Sequence[int], rows: range, size: int) -> Iterator[pa.Table]:
        names = [self.names[at] for at in positions]
        groups = range(bisect_right(self._starts, rows.start) - 1, len(self._starts) - 1)
        before = self._starts[groups.start]
        with explained(self.origin, self.format):
            self.check_unchanged()
            for batch in self._batches(names, groups, size):
                wanted = batch[max(rows.start - before, 0) : rows.stop - before]
                yield ordinary(pa.table(wanted).select(names))
                if (before := before + len(batch)) >= rows.stop:
                    return

    def shards(self) -> Iterator[Shard]:
        return (StoredShard(self, self.names[span.start : span.stop]) for span in self._spans)

    def fingerprint(self) -> str | None:
        return None

    def check_unchanged(self) -> None:
        return None

    @abstractmethod
    def _read(self, names: Sequence[str]) -> pa.Table: ...

    @abstractmethod
    def _batches(self, names: Sequence[str], groups: range, size: int) -> Iterator[pa.RecordBatch]:
        """The rows of some groups, at most `size` at a time."""

    def _row_bytes(self, names: Sequence[str]) -> Iterator[float]:
        """An estimate of the decoded size of one value of each named column."""
        step = max(16, len(names) // 16)
        for start in range(0, len(names), step):
            some, groups = names[start : start + step], range(len(self._starts) - 1)
            sample = next(filter(len, self._batches(some, groups, _SAMPLE_ROWS))).select(some)
            yield from (column.nbytes / len(column) for column in sample.columns)

    @cached_property
    def _spans(self) -> list[range]:
        sizes = {f.name: f.type.bit_width / 8 if is_primitive(f.type) else 0 for f in self.fields}
        if self.n_rows and (varying := [name for name, size in sizes.items() if not size]):
            with explained(self.origin, self.format):
                sizes.update(zip(varying, self._row_bytes(varying), strict=True))
        # Narrow types count as the float64 that they may be widened to.
        return list(shard_spans(max(size, 8) * self.n_rows for size in sizes.values()))


@dataclass(frozen=True)
class StoredShard:
    store: Store
    names: Sequence[str]

    def load(self) -> pa.Table:
        return self.store.read(self.names)


class _PathStore(Store):
    """Pickles as its path. Each process opens its own copy once, when that is first used."""

    def __init__(self, path: str, origin: str | None = None, owner: object = None) -> None:
        self.origin = origin or path
        # A temporary file must last as long as the source or any of its shards.
        self._owner = owner
        self.path = os.path.abspath(path)
        with explained(self.origin, self.format):
            self.stamp = self._stamp()
            self._open()

    @abstractmethod
    def _open(self) -> None: ...

    def _files(self) -> Sequence[str]:
        return [self.path]

    def fingerprint(self) -> str | None:
        digest = hashlib.sha256()
        with explained(self.origin, self.format):
            for name in self._files():
                with open(name, "rb") as file:
                    digest.update(os.path.relpath(name, self.path).encode())
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def check_unchanged(self) -> None:
        if self.stamp != self._stamp():
            raise StreamselError(f"{self.origin} changed while it was being read. Run again.")

    def _stamp(self) -> tuple[int, int]:
        stats = [os.stat(name) for name in self._files()]
        return sum(s.st_size for s in stats), max(s.st_mtime_ns for s in stats)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "path": self.path,
            "origin": self.origin,
            "expected": vars(self).get("expected") or self.identity,
        }

    def __getattr__(self, name: str) -> Any:
        if "expected" not in vars(self) or "stamp" in vars(self):
            raise AttributeError(name)
        with explained(self.origin, self.format):
            opened = _opened(type(self), self.path, self._stamp())
            if opened.identity != self.expected:
                raise StreamselError(f"A worker's copy of {self.origin} differs. Copy it again.")
        vars(self).update(vars(opened))
        return getattr(self, name)

    @cached_property
    def identity(self) -> str:
        """A digest of the files' sizes and footers, which a copy shares."""
        digest = hashlib.sha256()
        for name in self._files():
            with open(name, "rb") as file:
                digest.update(b"%d" % file.seek(max(0, os.path.getsize(name) - _BUFFER_BYTES)))
                digest.update(file.read())
        return digest.hexdigest()


@lru_cache(maxsize=8)
def _opened(kind: type[_PathStore], path: str, stamp: tuple[int, int]) -> _PathStore:
    return kind(path)


class ParquetStore(_PathStore):
    format = "Parquet"

    def _open(self) -> None:
        self.metadata: Any = None
        self._idle: list[Any] = []
        with self._reader() as reader:
            self.metadata = reader.metadata
            self._groups = list(map(self.metadata.row_group, range(reader.num_row_groups)))
            self._describe(reader.schema_arrow, (group.num_rows for group in self._groups))

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        """A reader that no other thread is using."""
        import pyarrow.parquet as pq

        try:
            reader = self._idle.pop()
        except IndexError:
            reader = pq.ParquetFile(
                self.path,
                metadata=self.metadata,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                thrift_string_size_limit=2**31 - 1,
                thrift_container_size_limit=2**31 - 1,
            )
        yield reader
        if reader.metadata.num_columns > _WIDE:
            self._idle.append(reader)
        else:
            reader.close()

    def _read(self, names: Sequence[str]) -> pa.Table:
        with self._reader() as reader:
            return reader.read(columns=names).select(names)

    def _batches(self, names: Sequence[str], groups: range, size: int) -> Iterator[pa.RecordBatch]:
        with self._reader() as reader:
            for group in groups:
                yield from reader.iter_batches(size, [group], names, use_threads=False)

    def _row_bytes(self, names: Sequence[str]) -> Iterator[float]:
        # A sample misses long values further down, and the footer misses repeated ones.
        stored, layout = dict.fromkeys(names, 0), self.metadata.schema
        leaves = [i for i in range(len(layout)) if layout.column(i).path in stored]
        for group in self._groups:
            for chunk in map(group.column, leaves):
                stored[chunk.path_in_schema] += chunk.total_uncompressed_size
        return map(max, super()._row_bytes(names), (size / self.n_rows for size in stored.values()))


class IpcStore(_PathStore):
    """Mapped, since a plain read allocates a whole batch for the sake of any column of it."""

    format = "Arrow IPC"

    def _open(self) -> None:
        with pa.OSFile(self.path) as file:
            reader = pa.ipc.open_file(file)
        self._positions = {name: at for at, name in enumerate(reader.schema.names)}
        batches = self._batches(reader.schema.names[:1], range(reader.num_record_batches), 2**62)
        self._describe(reader.schema, map(len, batches))
        self.cuts = ()

    def _batches(self, names: Sequence[str], groups: range, size: int) -> Iterator[pa.RecordBatch]:
        """Copies, so that the file's pages can be let go as it is read and memory stays flat."""
        options = pa.ipc.IpcReadOptions(included_fields=[self._positions[n] for n in names])
        with open(self.path, "rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        reader = pa.ipc.open_file(pa.py_buffer(mapped), options=options)
        for batch in map(reader.get_batch, groups):
            for start in range(0, max(len(batch), 1), size):
                yield pa.concat_batches([batch.slice(start, size)])
            if hasattr(mmap, "MADV_DONTNEED"):
                mapped.madvise(mmap.MADV_DONTNEED)

    def _read(self, names: Sequence[str]) -> pa.Table:
        schema = pa.schema([self.schema.field(self._positions[name]) for name in names])
        batches = self._batches(names, range(len(self._starts) - 1), 2**62)
        return pa.Table.from_batches(batches, schema)


class DatasetStore(Store):
    """An Arrow dataset. `groups` are its row groups, if it is made of Parquet files."""

    origin, format = "the dataset", "one table"

    def __init__(self, dataset: Any, groups: Sequence[Any] = ()) -> None:
        self._dataset, self._groups = dataset, groups or [dataset]
        self._describe(dataset.schema, (group.count_rows() for group in self._groups))

    def _read(self, names: Sequence[str]) -> pa.Table:
        return self._dataset.to_table(columns=self._columns(names))

    def _batches(self, names: Sequence[str], groups: range, size: int) -> Iterator[pa.RecordBatch]:
        import pyarrow.dataset as ds

        options = {"columns": self._columns(names), "batch_size": size, "use_threads": False}
        options |= {"batch_readahead": 0, "fragment_readahead": 0}
        if self._groups[0] is not self._dataset:
            options["schema"] = self.schema
            options["fragment_scan_options"] = ds.ParquetFragmentScanOptions(
                use_buffered_stream=True, buffer_size=_BUFFER_BYTES, pre_buffer=False
            )
        for group in groups:
            yield from self._groups[group].to_batches(**options)

    @staticmethod
    def _columns(names: Sequence[str]) -> dict[str, Any]:
        """Arrow would take a plain name with a dot in it for a path into a struct."""
        return {name: pc.field(name) for name in names}


class FolderStore(_PathStore, DatasetStore):
    """Parquet files stacked in the order of their paths. `key=value` folders give columns."""

    format = "a folder of Parquet files"

    def _files(self) -> Sequence[str]:
        files = sorted(
            (
                str(file)
                for file in _visible_files(Path(self.path))
                if file.suffix.lower() in (".parquet", ".pq", ".parq", "")
                and (file.suffix or _starts_as_parquet(file))
            ),
            # part-2 comes before part-10.
            key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name),
        )
        if not files:
            raise StreamselError(f"The folder {self.origin} has no Parquet files. Name a file.")
        return files

    def _open(self) -> None:
        import pyarrow.dataset as ds

        files = self._files()
        folders = (os.path.relpath(os.path.dirname(file), self.path) for file in files)
        keys = (part.partition("=") for folder in folders for part in Path(folder).parts)
        # polars writes the keys into the files too, with their types.
        stored = ds.dataset(files[0], format="parquet").schema.names
        # The columns that only the folders' names hold are text, so that 020 is not 20.
        texts = {
            unquote(k): pa.string() for k, mark, _ in keys if mark and unquote(k) not in stored
        }
        as_text = ds.HivePartitioning(pa.schema(texts))
        found = ds.dataset(
            files, format="parquet", partitioning=as_text, partition_base_dir=self.path
        )
        fragments = list(found.get_fragments())
        for fragment in fragments:
            fragment.ensure_complete_metadata()
        try:
            schemas = [found.schema, *(fragment.physical_schema for fragment in fragments)]
            schema = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise StreamselError(
                f"The files in {self.origin} do not form one table: {error}. "
                "Save them with the same column types."
            ) from error
        dataset = ds.FileSystemDataset(fragments, schema, found.format, found.filesystem)
        DatasetStore.__init__(self, dataset, [g for f in fragments for g in f.split_by_row_group()])


def _visible_files(folder: Path) -> Iterator[Path]:
    """Unlike `rglob`, this does not pass over a folder that it may not read."""
    for entry in folder.iterdir():
        if entry.name[0] in "._":
            continue
        if entry.is_file():
            yield entry
        elif entry.is_dir() and not entry.is_symlink():
            yield from _visible_files(entry)


def _starts_as_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"
