"""Files that can be read a few columns at a time: Parquet, Arrow IPC and Arrow datasets."""

import hashlib
import mmap
import os
import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from streamsel.connectors.limits import check_width, shard_spans
from streamsel.connectors.long_column import LongColumn
from streamsel.connectors.named import NamedSource
from streamsel.connectors.tables.cells import ordinary, ordinary_type
from streamsel.data.source import Shard
from streamsel.errors import StreamselError

#: Rows from which the decoded size of a column of text is estimated.
_SAMPLE_ROWS = 1024
#: Above this many columns, setting up a Parquet reader costs enough to keep it open.
_WIDE = 500
#: A column with more rows than this is looked through without being held, so many at a time.
_LONG_ROWS, _SCANNED_ROWS = 1 << 20, 1 << 16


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
    """An open file or folder, with its metadata parsed once. Threads may share it."""

    #: What messages call it, and its format.
    origin: str
    format: str
    schema: pa.Schema
    n_rows: int

    def read(self, names: Sequence[str]) -> pa.Table:
        """The named columns, which are given in the order of the schema."""
        with explained(self.origin, self.format):
            return ordinary(self._read(names))

    def scan(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """The same columns, some rows at a time."""
        with explained(self.origin, self.format):
            for batch in self._scan(names):
                yield ordinary(pa.table(batch).select(names))

    @abstractmethod
    def _read(self, names: Sequence[str]) -> pa.Table: ...

    @abstractmethod
    def _scan(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]: ...

    @abstractmethod
    def row_bytes(self, names: Sequence[str]) -> list[float]:
        """An estimate of the decoded size of one value of each named column."""

    def fingerprint(self) -> str | None:
        """A digest of the stored bytes, if they identify the data."""
        return None


class _PathStore(Store):
    """Pickles as its path, and is opened once in each process that unpickles it."""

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

    def read(self, names: Sequence[str]) -> pa.Table:
        with explained(self.origin, self.format):
            self.check_unchanged(self._stamp())
            return ordinary(self._read(names))

    def fingerprint(self) -> str | None:
        digest = hashlib.sha256()
        with explained(self.origin, self.format):
            for name in self._files():
                with open(name, "rb") as file:
                    digest.update(os.path.relpath(name, self.path).encode())
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def check_unchanged(self, stamp: tuple[int, int]) -> None:
        if stamp != self.stamp:
            raise StreamselError(f"{self.origin} changed while it was being read. Run again.")

    def _stamp(self) -> tuple[int, int]:
        stats = [os.stat(name) for name in self._files()]
        return sum(s.st_size for s in stats), max(s.st_mtime_ns for s in stats)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (type(self), self.path, self.stamp)


@lru_cache(maxsize=8)
def _reopen(kind: type[_PathStore], path: str, stamp: tuple[int, int]) -> _PathStore:
    store = kind(path)
    store.check_unchanged(stamp)
    return store


class ParquetStore(_PathStore):
    format = "Parquet"

    def _open(self) -> None:
        self.metadata: Any = None
        self._idle: list[Any] = []
        with self._reader() as reader:
            self.metadata = reader.metadata
            self.schema = reader.schema_arrow
        self.n_rows = self.metadata.num_rows

    def open(self, buffer_size: int = 0) -> Any:
        import pyarrow.parquet as pq

        self.check_unchanged(self._stamp())
        return pq.ParquetFile(
            self.path,
            metadata=self.metadata,
            buffer_size=buffer_size,
            pre_buffer=False,
            thrift_string_size_limit=2**31 - 1,
            thrift_container_size_limit=2**31 - 1,
        )

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        """A reader that no other thread is using."""
        try:
            reader = self._idle.pop()
        except IndexError:
            reader = self.open()
        yield reader
        if reader.metadata.num_columns > _WIDE:
            self._idle.append(reader)
        else:
            reader.close()

    def _read(self, names: Sequence[str]) -> pa.Table:
        with self._reader() as reader:
            return reader.read(columns=names).select(names)

    def _scan(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self._reader() as reader:
            yield from reader.iter_batches(_SCANNED_ROWS, columns=names)

    def row_bytes(self, names: Sequence[str]) -> list[float]:
        # A sample misses long values further down, and the footer misses repeated ones.
        stored = dict.fromkeys(names, 0)
        layout = self.metadata.schema
        leaves = [i for i in range(len(layout)) if layout.column(i).path in stored]
        for group in map(self.metadata.row_group, range(self.metadata.num_row_groups)):
            for chunk in map(group.column, leaves):
                stored[chunk.path_in_schema] += chunk.total_uncompressed_size
        sizes = []
        with explained(self.origin, self.format), self._reader() as reader:
            for name in names:
                sample = next(reader.iter_batches(_SAMPLE_ROWS, columns=[name]))
                sizes.append(max(sample.nbytes / len(sample), stored[name] / self.n_rows))
        return sizes


class IpcStore(_PathStore):
    """Mapped, since a plain read allocates a whole batch for the sake of any column of it."""

    format = "Arrow IPC"

    def _open(self) -> None:
        with pa.OSFile(self.path) as file:
            self.schema = pa.ipc.open_file(file).schema
        self._positions = {name: at for at, name in enumerate(self.schema.names)}
        self._starts = [0, *accumulate(map(len, self._batches(self.schema.names[:1])))]
        self.n_rows = self._starts[-1]

    def rows(self, names: Sequence[str], start: int, stop: int) -> Iterator[pa.RecordBatch]:
        """Views of the named columns, in a range of rows."""
        first = bisect_right(self._starts, start) - 1
        for before, batch in zip(self._starts[first:], self._batches(names, first), strict=False):
            if before >= stop:
                return
            yield batch[max(start - before, 0) : stop - before]

    def _batches(
        self, names: Sequence[str], first: int = 0, at_most: int = 2**31
    ) -> Iterator[pa.RecordBatch]:
        """Views of the file. Their pages are let go as it is read, to keep memory flat."""
        options = pa.ipc.IpcReadOptions(included_fields=[self._positions[n] for n in names])
        with open(self.path, "rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        reader = pa.ipc.open_file(pa.py_buffer(mapped), options=options)
        count = reader.num_record_batches
        for index in range(first, count, max(1, count // at_most)):
            yield reader.get_batch(index)
            if hasattr(mmap, "MADV_DONTNEED"):
                mapped.madvise(mmap.MADV_DONTNEED)

    def _read(self, names: Sequence[str]) -> pa.Table:
        schema = pa.schema([self.schema.field(self._positions[name]) for name in names])
        return pa.Table.from_batches(self._scan(names), schema)

    def _scan(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return (pa.concat_batches([batch]) for batch in self._batches(names))

    def row_bytes(self, names: Sequence[str]) -> list[float]:
        sizes: list[float] = []
        step = max(16, len(names) // 16)  # A compressed sample must be decoded to be measured.
        with explained(self.origin, self.format):
            for start in range(0, len(names), step):
                some = names[start : start + step]
                sizes += _mean_bytes(self._batches(some, at_most=4), some)
        return sizes


class DatasetStore(Store):
    """A dataset that the user opened."""

    origin, format = "the dataset", "one table"

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.schema, self.n_rows = dataset, dataset.schema, dataset.count_rows()

    def _read(self, names: Sequence[str]) -> pa.Table:
        return self.dataset.to_table(columns=self.fields(names))

    def _scan(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        options = {"batch_size": _SCANNED_ROWS, "batch_readahead": 0, "fragment_readahead": 0}
        yield from self.dataset.to_batches(columns=self.fields(names), use_threads=False, **options)

    def row_bytes(self, names: Sequence[str]) -> list[float]:
        with explained(self.origin, self.format):
            sample = self.dataset.head(_SAMPLE_ROWS, columns=self.fields(names), batch_size=1024)
        return _mean_bytes(iter(sample.to_batches()), names)

    @staticmethod
    def fields(names: Sequence[str]) -> dict[str, Any]:
        """Arrow would take a plain name with a dot in it for a path into a struct."""
        import pyarrow.compute as pc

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
        #: The columns that only the folders' names hold. They are text, so that 020 is not 20.
        self.keys = list(
            {unquote(k): 0 for k, mark, _ in keys if mark and unquote(k) not in stored}
        )
        as_text = ds.HivePartitioning(pa.schema([(key, pa.string()) for key in self.keys]))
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
        DatasetStore.__init__(self, dataset)


@dataclass(frozen=True)
class StoredShard:
    store: Store
    names: Sequence[str]

    def load(self) -> pa.Table:
        return self.store.read(self.names)


class StoredSource(NamedSource):
    def __init__(self, store: Store) -> None:
        check_width(len(store.schema), store.origin)
        self.store = store
        # pandas saves row labels under such names; they are not data.
        self._fields = [f for f in store.schema if not f.name.startswith("__index_level_")]
        super().__init__([field.name for field in self._fields], store.origin)

    @property
    def n_rows(self) -> int:
        return self.store.n_rows

    def shards(self) -> Iterator[Shard]:
        for span in self._spans:
            yield StoredShard(self.store, self.names[span.start : span.stop])

    def columns_to_scan(self, names: Sequence[str]) -> dict[str, Any]:
        if self.n_rows <= _LONG_ROWS:
            return super().columns_to_scan(names)
        return {
            name: LongColumn(self.type_of(name), self.n_rows, partial(self.store.scan, [name]))
            for name in names
        }

    def fingerprint(self) -> str:
        return self.store.fingerprint() or super().fingerprint()

    @cached_property
    def _spans(self) -> list[range]:
        sizes = {field.name: _fixed_bytes(field.type) for field in self._fields}
        if self.n_rows and (varying := [name for name, size in sizes.items() if not size]):
            sizes.update(zip(varying, self.store.row_bytes(varying), strict=True))
        # Narrow types count as the float64 that they may be widened to.
        return list(shard_spans(max(size, 8) * self.n_rows for size in sizes.values()))

    def _take(self, positions: Sequence[int]) -> list[Any]:
        return list(self.store.read([self.names[at] for at in positions]).columns)

    def _type(self, position: int) -> pa.DataType:
        return ordinary_type(self._fields[position])


def _fixed_bytes(arrow_type: pa.DataType) -> float:
    """The size of one value; 0 if it varies."""
    try:
        return float(arrow_type.bit_width / 8)
    except ValueError:
        return 0.0


def _mean_bytes(batches: Iterator[pa.RecordBatch], names: Sequence[str]) -> list[float]:
    totals, n_rows = [0] * len(names), 0
    for batch in batches:
        totals = [total + c.nbytes for total, c in zip(totals, batch.columns, strict=True)]
        n_rows += len(batch)
    return [total / max(n_rows, 1) for total in totals]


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
