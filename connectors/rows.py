"""Any source read by ranges of rows, for tables that are too long to hold a column of."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from streamsel.connectors.named import NamedSource
from streamsel.connectors.spool import spool
from streamsel.connectors.stacking import rebatched
from streamsel.connectors.tables.cells import ordinary
from streamsel.connectors.tables.columnar import (
    DatasetStore,
    FolderStore,
    IpcStore,
    ParquetStore,
    StoredSource,
    explained,
)
from streamsel.connectors.tables.memory import MemorySource, arrow_columns
from streamsel.connectors.text.conversion import Adjacent, ConvertedSource
from streamsel.connectors.text.notation import Notation
from streamsel.data.schema import is_text
from streamsel.data.source import Columns, ForwardingSource, Matrix, Source, contents

#: Each column of a Parquet file is read this many bytes at a time, and not a row group at a time.
_BUFFER_BYTES = 1 << 16
_SURVEYED_ROWS = 1 << 13
_DIGESTED_CELLS = 1 << 20


class Rows(Protocol):
    """Some rows of a source. For a file it is a small description, which a worker opens itself."""

    def tables(self, names: Sequence[str], size: int) -> Iterator[pa.Table]:
        """The named columns, in pieces of about `size` rows."""


@runtime_checkable
class Fetched(Protocol):
    """A source, such as a query, whose rows are copied to files when they are first needed."""

    def on_disk(self, names: Sequence[str]) -> Source: ...


@dataclass(frozen=True)
class RowShard:
    start: int
    stop: int
    rows: Rows

    def batches(self, names: Sequence[str], size: int) -> Iterator[pa.Table]:
        """The named columns, `size` rows at a time. The last batch may be shorter."""
        return rebatched(self.rows.tables(names, size), size)


def row_shards(source: Source, names: Sequence[str], least_rows: int) -> list[RowShard]:
    """All the rows in order, cut where the storage allows. They can read the columns `names`."""
    source.schema([name for name in names if name not in source.names])  # Refuses an unknown name.
    source = _by_rows(source, names, least_rows)
    cuts = [0]
    for cut in _cuts(source) or range(source.n_rows)[::least_rows]:
        if cuts[-1] + least_rows <= cut < source.n_rows:
            cuts.append(cut)
    spans = pairwise([*cuts, source.n_rows])
    return [RowShard(start, stop, _rows(source, names, start, stop)) for start, stop in spans]


def row_batches(source: Source, names: Sequence[str], size: int) -> Iterator[pa.Table]:
    """A source that can give only whole columns is read whole."""
    if source.n_rows <= size or not _has_rows(source):
        whole = source.read(names)
        yield from (whole.slice(start, size) for start in range(0, max(len(whole), 1), size))
        return
    for shard in row_shards(source, names, source.n_rows):
        yield from shard.batches(names, size)


def survey_first_rows(source: Source) -> None:
    """Let the first rows speak for each column of labels, or a schema would read it whole."""
    if not (_has_rows(source) and isinstance(inner := _inner(source), NamedSource)):
        return
    if names := [name for name in inner.names if is_text(inner.type_of(name))]:
        first = next(row_batches(inner, names, _SURVEYED_ROWS))
        for name in names:
            inner.survey(name, first[name])


def fingerprint_by_rows(source: Source) -> str:
    """A digest that changes when the data does, for which no column is held whole."""
    inner = _inner(source)
    if isinstance(inner, StoredSource) and (stored := inner.store.fingerprint()):
        return stored
    names = list(source.names)
    digest = hashlib.sha256("\0".join(names).encode())
    for table in row_batches(source, names, _DIGESTED_CELLS // len(names) + 1):
        for part in contents(table):
            digest.update(part)
    return digest.hexdigest()


def unconverted(source: Source) -> Source:
    """The source whose cells are as they were written."""
    while isinstance(source, ForwardingSource | ConvertedSource):
        source = source.inner if isinstance(source, ForwardingSource) else source.base
    return source


def _inner(source: Source) -> Source:
    while isinstance(source, ForwardingSource) and not isinstance(source, Fetched):
        source = source.inner
    return source


def _has_rows(source: Source) -> bool:
    return isinstance(unconverted(source), MemorySource | StoredSource | Adjacent | Fetched)


def _by_rows(source: Source, names: Sequence[str], size: int) -> Source:
    """A source that can give only whole columns, such as a join, is copied one at a time."""
    if isinstance(inner := _inner(source), Fetched):
        return inner.on_disk(names)
    if _has_rows(source):
        return inner
    columns = (source.read([name]) for name in names)
    return Adjacent(
        [spool(c.to_batches(min(size, 1 << 16)), c.schema) for c in columns], "the data"
    )


def _cuts(source: Source) -> list[int]:
    """The rows at which a read can start; none if it can start anywhere."""
    if isinstance(source, ConvertedSource):
        return _cuts(source.base)
    if not isinstance(source, StoredSource) or isinstance(source.store, IpcStore):
        return []
    return [0, *accumulate(size for size, _ in _groups(source.store))]


def _groups(store: Any) -> list[tuple[int, Any]]:
    """The size of each row group, and what identifies it."""
    if isinstance(store, ParquetStore):
        numbers = range(store.metadata.num_row_groups)
        return [(store.metadata.row_group(number).num_rows, number) for number in numbers]
    if isinstance(store, FolderStore):
        files = enumerate(store.dataset.get_fragments())
        return [(group.num_rows, (at, group.id)) for at, file in files for group in file.row_groups]
    return [(store.n_rows, None)]


def _rows(source: Source, names: Sequence[str], start: int, stop: int) -> Rows:
    if isinstance(source, ConvertedSource):
        notations = {name: found for name in names if (found := source.notation(name))}
        return _Converted(_rows(source.base, names, start, stop), notations, source.origin, start)
    if isinstance(source, Adjacent):
        owned = ([name for name in names if part.has(name)] for part in source.parts)
        pairs = zip(owned, source.parts, strict=True)
        return _Beside([(own, _rows(part, own, start, stop)) for own, part in pairs if own])
    if isinstance(source, MemorySource):
        return _Held([_sliced(part, start, stop) for part in source.parts])
    assert isinstance(source, StoredSource)
    if isinstance(source.store, IpcStore):
        return _Mapped(source.store, start, stop)
    groups = _groups(source.store)
    firsts = accumulate((size for size, _ in groups), initial=0)
    chosen = [g for first, (_, g) in zip(firsts, groups, strict=False) if start <= first < stop]
    return _Grouped(source.store, chosen)


def _sliced(part: Columns, start: int, stop: int) -> Columns:
    if isinstance(part, Matrix):
        return Matrix(part.names, part.values[start:stop])
    return part.slice(start, stop - start)


@dataclass(frozen=True)
class _Held:
    parts: Sequence[Columns]

    def tables(self, names: Sequence[str], size: int) -> Iterator[pa.Table]:
        for start in range(0, self.parts[0].num_rows, size):
            yield MemorySource([_sliced(p, start, start + size) for p in self.parts]).read(names)


@dataclass(frozen=True)
class _Mapped:
    store: IpcStore
    start: int
    stop: int

    def tables(self, names: Sequence[str], size: int) -> Iterator[pa.Table]:
        with explained(self.store.origin, self.store.format):
            for batch in self.store.rows(names, self.start, self.stop):
                for start in range(0, len(batch), size):
                    copy = pa.concat_batches([batch.slice(start, size)])
                    yield ordinary(pa.table(copy).select(names))


@dataclass(frozen=True)
class _Grouped:
    store: Any
    groups: Sequence[Any]

    def tables(self, names: Sequence[str], size: int) -> Iterator[pa.Table]:
        with explained(self.store.origin, self.store.format):
            for batch in self._batches(list(names), size):
                yield ordinary(pa.table(batch).select(names))

    def _batches(self, names: list[str], size: int) -> Iterator[pa.RecordBatch]:
        import pyarrow.dataset as ds

        store = self.store
        if isinstance(store, ParquetStore):
            with store.open(buffer_size=_BUFFER_BYTES) as file:
                for group in self.groups:
                    yield from file.iter_batches(size, [group], names, use_threads=False)
            return
        options = {"columns": DatasetStore.fields(names), "batch_size": size, "use_threads": False}
        options |= {"batch_readahead": 0, "fragment_readahead": 0}
        if not isinstance(store, FolderStore):
            yield from store.dataset.to_batches(**options)
            return
        files = list(store.dataset.get_fragments())
        options["fragment_scan_options"] = ds.ParquetFragmentScanOptions(
            use_buffered_stream=True, buffer_size=_BUFFER_BYTES, pre_buffer=False
        )
        for at, group in self.groups:
            part = files[at].subset(row_group_ids=[group])
            yield from part.to_batches(schema=store.dataset.schema, **options)


@dataclass(frozen=True)
class _Converted:
    base: Rows
    notations: Mapping[str, Notation]
    origin: str
    start: int

    def tables(self, names: Sequence[str], size: int) -> Iterator[pa.Table]:
        before = self.start
        for table in self.base.tables(names, size):
            origin = (
                f"{self.origin}, counting from its row {before + 1:,}," if before else self.origin
            )
            columns = dict(zip(names, arrow_columns(table, range(len(names))), strict=True))
            for name in self.notations.keys() & columns.keys():
                columns[name] = self.notations[name].convert(columns[name], name, origin)
            before += len(table)
            yield pa.table(columns)


@dataclass(frozen=True)
class _Beside:
    parts: Sequence[tuple[Sequence[str], Rows]]

    def tables(self, names: Sequence[str], size: int) -> Iterator[pa.Table]:
        wanted = set(names)
        owned = [([name for name in own if name in wanted], rows) for own, rows in self.parts]
        readers = [rebatched(rows.tables(own, size), size) for own, rows in owned if own]
        for tables in zip(*readers, strict=True):
            columns = {name: table[name] for table in tables for name in table.column_names}
            yield pa.table({name: columns[name] for name in names})
