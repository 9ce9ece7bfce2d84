"""Files that can be read a few columns at a time: Parquet, Arrow IPC and Arrow datasets."""

import hashlib
import mmap
import os
import re
from abc import abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import accumulate, chain, islice, pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.naming import check_width
from streamsel.connectors.reading import explained
from streamsel.connectors.scratch import Scratch
from streamsel.connectors.tables.cells import ordinary
from streamsel.connectors.tables.source import Part, shard_spans
from streamsel.data.source import Shard
from streamsel.errors import StreamselError

#: Rows from which the decoded size of a column of text is estimated.
_SAMPLE_ROWS = 1024
#: Above this many columns, setting up a Parquet reader costs enough to keep it open.
_WIDE = 500
#: In a scan, each column of a Parquet file is read this many bytes at a time.
_BUFFER_BYTES = 1 << 16
#: A Parquet reader holds a page and a dictionary of each column, however few rows are wanted.
_OPEN_COLUMNS = 256


class Store(Part):
    """An open file or folder, with its metadata parsed once."""

    #: What messages call it, and its format.
    origin: str
    format: str

    def _describe(self, schema: pa.Schema, groups: Iterable[int]) -> None:
        """`groups` are the numbers of rows that are stored together."""
        check_width(len(schema), self.origin)
        self.cuts = self._starts = [0, *accumulate(groups)]
        self.n_rows = self._starts[-1]
        # pandas saves row labels under such names; they are not data.
        fields = (field for field in schema if not field.name.startswith("__index_level_"))
        self.schema = ordinary(pa.Table.from_batches([], pa.schema(fields, schema.metadata))).schema
        self.names = self.schema.names

    @abstractmethod
    def _batches(self, names: Sequence[str], groups: range, size: int) -> Iterator[pa.RecordBatch]:
        """The rows of some groups, at most `size` at a time."""

    def scan(self, positions: Sequence[int], rows: range, size: int) -> Iterator[pa.Table]:
        names = [self.names[at] for at in positions]
        groups = range(bisect_right(self._starts, rows.start) - 1, len(self._starts) - 1)
        before = self._starts[groups.start]
        with explained(self.origin, self.format):
            for batch in self._batches(names, groups, size):
                wanted = batch[max(rows.start - before, 0) : rows.stop - before]
                yield ordinary(pa.table(wanted).select(names))
                if (before := before + len(batch)) >= rows.stop:
                    return

    def shards(self) -> Iterator[Shard]:
        return (_StoredShard(self, s, self.names[s.start : s.stop]) for s in self._spans)

    @cached_property
    def _spans(self) -> list[range]:
        """The size of a column of text is estimated from its first rows."""
        varying = [at for at, t in enumerate(self.schema.types) if not pa.types.is_primitive(t)]
        sizes, step = Counter[str](), max(16, len(varying) // 16)
        for start in range(0, len(varying), step) if self.n_rows else ():
            tables = self.scan(varying[start : start + step], range(self.n_rows), _SAMPLE_ROWS)
            sample = next(filter(len, tables))
            for name, column in zip(sample.column_names, sample.columns, strict=True):
                sizes[name] = column.nbytes * self.n_rows // len(column)
        return list(shard_spans((sizes[name] for name in self.names), self.n_rows))


@dataclass(frozen=True)
class _StoredShard:
    store: Store
    span: range
    names: Sequence[str]

    def load(self) -> pa.Table:
        if not (n_rows := self.store.n_rows):
            return self.store.schema.empty_table().select(self.span)
        return pa.concat_tables(self.store.scan(self.span, range(n_rows), n_rows))


class DatasetStore(Store):
    origin, format = "the dataset", "one table"

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._describe(dataset.schema, [dataset.count_rows()])

    def _batches(self, names: Sequence[str], groups: range, size: int) -> Iterator[pa.RecordBatch]:
        # Arrow would take a plain name with a dot in it for a path into a struct.
        columns = {name: pc.field(name) for name in names}
        ahead = {} if size >= self.n_rows else {"batch_readahead": 0, "fragment_readahead": 0}
        yield from self._dataset.to_batches(columns=columns, batch_size=size, **ahead)


class _PathStore(Store):
    """Pickles as its path. Each process opens its own copy once, when that is first used."""

    def __init__(self, path: str, origin: str | None = None, owner: object = None) -> None:
        self.path, self.origin = os.path.abspath(path), origin or path
        # A temporary file must last as long as the source or any of its shards.
        self._owner = owner
        with explained(self.origin, self.format):
            self._opened_at = self._stamp()
            self._open()

    @abstractmethod
    def _open(self) -> None: ...

    def scan(self, positions: Sequence[int], rows: range, size: int) -> Iterator[pa.Table]:
        with explained(self.origin, self.format):
            if self._opened_at != self._stamp():
                raise StreamselError(f"{self.origin} changed while it was being read. Run again.")
        return super().scan(positions, rows, size)

    def fingerprint(self) -> str | None:
        digest = hashlib.sha256()
        with explained(self.origin, self.format):
            for name in self._files():
                with open(name, "rb") as file:
                    digest.update(os.path.relpath(name, self.path).encode())
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def _files(self) -> Sequence[str]:
        """The file, or a folder's Parquet files in the order of their paths: 2 comes before 10."""
        if not os.path.isdir(self.path):
            return [self.path]
        if not (files := list(map(str, _parquet_files(Path(self.path))))):
            raise StreamselError(f"The folder {self.origin} has no Parquet files. Name a file.")
        return sorted(files, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))

    def _stamp(self) -> tuple[int, int]:
        stats = [os.stat(name) for name in self._files()]
        return sum(s.st_size for s in stats), max(s.st_mtime_ns for s in stats)

    @cached_property
    def _identity(self) -> str:
        """A digest of the files' sizes and footers, which a copy shares."""
        digest = hashlib.sha256()
        for name in self._files():
            with open(name, "rb") as file:
                digest.update(b"%d" % file.seek(max(0, os.path.getsize(name) - _BUFFER_BYTES)))
                digest.update(file.read())
        return digest.hexdigest()

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "origin": self.origin, "_identity": self._identity}

    def __getattr__(self, name: str) -> Any:
        if "_identity" not in vars(self) or "_opened_at" in vars(self):
            raise AttributeError(name)
        with explained(self.origin, self.format):
            opened = _opened(type(self), self.path, self._stamp())
            if opened._identity != self._identity:
                raise StreamselError(f"A worker's copy of {self.origin} differs. Copy it again.")
        vars(self).update(vars(opened))
        return getattr(self, name)


@lru_cache(maxsize=8)
def _opened(kind: type[_PathStore], path: str, stamp: tuple[int, int]) -> _PathStore:
    return kind(path)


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


class ParquetStore(_PathStore):
    """A file, or a folder of files one below the other. `key=value` folders give columns."""

    format = "Parquet"

    def _open(self) -> None:
        files = [_ParquetFile(name, self.path) for name in self._files()]
        self._groups = [(file, at) for file in files for at, rows in enumerate(file.groups) if rows]
        # What only the folders' names hold is text, so that 020 is not 20. polars stores it too.
        stored = set(files[0].schema.names)
        keys = {key: pa.string() for file in files for key in file.keys if key not in stored}
        schemas = [files[0].schema, pa.schema(keys), *(file.schema for file in files[1:])]
        try:
            every = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise StreamselError(
                f"The columns in {self.origin} do not form one table: {error}. "
                "Give each a name of its own, and the same type in every file."
            ) from error
        self._types = pa.schema((field.with_nullable(True) for field in every), every.metadata)
        self._describe(self._types, (file.groups[at] for file, at in self._groups))

    def _batches(self, names: Sequence[str], groups: range, size: int) -> Iterator[pa.RecordBatch]:
        wanted = pa.schema(map(self._types.field, names))
        for file, group in (self._groups[at] for at in groups):
            own = [name for name in names if name in file.names] or file.schema.names[:1]
            for pieces in file.pieces(group, own, size, threads=size >= self.n_rows):
                found = {n: piece[n] for piece in pieces for n in piece.column_names}
                for name in set(names) - file.names:
                    found[name] = pa.repeat(file.keys.get(name), len(pieces[0]))
                batch = pa.record_batch({name: found[name] for name in names})
                yield batch if batch.schema == wanted else batch.cast(wanted)


class _ParquetFile:
    """`keys` are the values that the folders between `root` and the file give to columns."""

    def __init__(self, path: str, root: str) -> None:
        self._path, self._alone, self._idle = path, path == root, list[Any]()
        self.metadata: Any = None
        with self.reader() as reader:
            self.metadata, self.schema = reader.metadata, reader.schema_arrow
        self.names, count = set(self.schema.names), self.metadata.num_row_groups
        self.groups = [self.metadata.row_group(at).num_rows for at in range(count)]
        pairs = (part.split("=", 1) for part in Path(path).relative_to(root).parent.parts)
        texts = {unquote(pair[0]): unquote(pair[1]) for pair in pairs if pair[1:]}
        self.keys = {k: None if v == "__HIVE_DEFAULT_PARTITION__" else v for k, v in texts.items()}

    def pieces(
        self, group: int, names: Sequence[str], size: int, *, threads: bool
    ) -> Iterator[Sequence[pa.RecordBatch]]:
        """Each batch of a row group, in pieces of a few columns.

        A reader cannot start within a group, so after the first batch the pieces of many columns
        wait in a temporary file.
        """
        slabs = [names[at : at + _OPEN_COLUMNS] for at in range(0, len(names), _OPEN_COLUMNS)]
        with self.reader() as reader:
            read = partial(reader.iter_batches, size, [group], use_threads=threads)
            if len(slabs) == 1:
                yield from zip(read(names))
                return
            yield [next(read(some)) for some in slabs]
            if self.groups[group] > size:
                yield from _interleaved(islice(read(some), 1, None) for some in slabs)

    @contextmanager
    def reader(self) -> Iterator[Any]:
        """A reader that no other thread is using."""
        import pyarrow.parquet as pq

        try:
            reader = self._idle.pop()
        except IndexError:
            reader = pq.ParquetFile(
                self._path,
                metadata=self.metadata,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                thrift_string_size_limit=2**31 - 1,
                thrift_container_size_limit=2**31 - 1,
            )
        try:
            yield reader
        finally:
            if self._alone and reader.metadata.num_columns > _WIDE:
                self._idle.append(reader)
            else:
                reader.close()


def _interleaved(runs: Iterable[Iterator[pa.RecordBatch]]) -> Iterator[Sequence[pa.RecordBatch]]:
    """As `zip`, but each run is taken to its end before the next is begun."""
    ends = [0]
    with Scratch() as scratch, pa.OSFile(scratch.path, "wb") as file:
        for run in runs:
            with pa.ipc.new_stream(file, (first := next(run)).schema) as writer:
                for batch in chain([first], run):
                    writer.write_batch(batch)
            ends.append(file.tell())
    with pa.OSFile(scratch.path) as file:
        streams = (file.get_stream(start, end - start) for start, end in pairwise(ends))
        yield from zip(*map(pa.ipc.open_stream, streams), strict=True)


def _parquet_files(folder: Path) -> Iterator[Path]:
    """Unlike `rglob`, this does not pass over a folder that it may not read."""
    for entry in (entry for entry in folder.iterdir() if entry.name[0] not in "._"):
        if entry.is_dir() and not entry.is_symlink():
            yield from _parquet_files(entry)
        elif entry.is_file() and entry.suffix.lower() in (".parquet", ".pq", ".parq", ""):
            with entry.open("rb") as file:
                if entry.suffix or file.read(4) == b"PAR1":
                    yield entry
