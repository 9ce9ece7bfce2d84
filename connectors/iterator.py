"""An iterator of column blocks as a source that can be streamed once."""

import pickle
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from typing import Any

import pyarrow as pa

from streamsel.connectors.columns import with_types
from streamsel.connectors.reading import Reading
from streamsel.connectors.tables.frames import array_part, as_array, is_table, table_parts
from streamsel.connectors.tables.source import MemorySource
from streamsel.data.schema import ColumnSpec, Schema, kind_of
from streamsel.data.source import Columns, LoadedShard, Matrix, Numbered, Shard, Source
from streamsel.errors import StreamselError, unknown

#: How far ahead a column is looked for before streaming starts.
HELD_BYTES = 128 << 20
HELD_BLOCKS = 10_000
#: Repeats are sought among this many leading names, so that memory stays flat.
_WATCHED_NAMES = 100_000


class IteratorSource(Source):
    """A streamed shard may share the producer's buffer: it is valid until the next is taken."""

    repeatable = False

    def __init__(self, blocks: Iterable[Any], names: Sequence[str] | None = None) -> None:
        self._parts = map(self._typed, _parts(blocks, names))
        #: Copies of the blocks that were looked ahead at, and of the columns that were read there.
        self._held, self._kept = deque[Columns](), dict[str, Any]()
        self._specs: dict[str, ColumnSpec] = {}
        self._held_bytes, self._n_rows, self._started = 0, 0, False

    @property
    def names(self) -> Sequence[str]:
        """Only the columns that have been looked ahead at; the rest are not known yet."""
        if not self._held and not self._started:
            self._hold()
        return [name for part in self._held for name in part.column_names]

    @property
    def n_rows(self) -> int:
        if not self._n_rows and not self._held:
            self._hold()
        return self._n_rows

    def shards(self) -> Iterator[Shard]:
        if self._started:
            raise StreamselError("This iterator of blocks has been used up. Make a new one.")
        self._started = True
        while self._held:
            yield LoadedShard(self._held.popleft())
        yield from map(LoadedShard, self._parts)

    def read(self, names: Sequence[str]) -> pa.Table:
        for part in self._held:
            self._kept |= _pick(part, [name for name in names if name not in self._kept])
        while absent := [name for name in names if name not in self._kept]:
            if self._started or self._held_bytes > HELD_BYTES or len(self._held) > HELD_BLOCKS:
                raise StreamselError(
                    f"Column {absent[0]!r} is not in the first blocks of the iterator, which can "
                    "be read only once. Put that column first."
                )
            if not self._hold():
                raise unknown("column", absent[0], self.names)
            self._kept |= _pick(self._held[-1], absent)
        return pa.table({name: self._kept[name] for name in names})

    def schema(self, names: Sequence[str]) -> Schema:
        if not self._started:
            self.read(names)
        return Schema(tuple(self._specs.get(n, ColumnSpec(n, "number")) for n in names))

    def _hold(self) -> bool:
        if (part := next(self._parts, None)) is None:
            return False
        copied = pickle.dumps(part)  # Whatever its kind, this gives both a copy and its size.
        self._held.append(pickle.loads(copied))
        self._held_bytes += len(copied)
        return True

    def _typed(self, part: Columns) -> Columns:
        self._n_rows = part.num_rows
        fields = () if isinstance(part, Matrix) else part.schema
        if all(kind_of(field.type) == "number" for field in fields):
            return part
        source = with_types(MemorySource([part], "the iterator"), Reading(), None)
        self._specs |= {spec.name: spec for spec in source.schema(source.names).columns}
        return source.read(source.names)


def collect(blocks: Iterable[Any], names: Sequence[str] | None, schema: Schema) -> MemorySource:
    """Just a schema's columns, and the first column if it has none, to give the row count."""
    kept: dict[str, Any] = {}
    wanted = schema.names
    for part in _parts(blocks, names):
        wanted = wanted or tuple(part.column_names[:1])
        kept.update(_pick(part, [*wanted, *schema.vectors]))
        if len(kept) == len(wanted):
            break  # The stream may have no end.
    return MemorySource([pa.table(kept)], "the iterator")


def repeatable(source: Source) -> Source:
    """`source`, with all its columns held in memory if it can be read only once."""
    if source.repeatable:
        return source
    copies = [deepcopy(shard.load()) for shard in source.shards()]
    return with_types(MemorySource(copies, "the iterator"), Reading(), None)


def _parts(blocks: Iterable[Any], names: Sequence[str] | None) -> Iterator[Columns]:
    n_rows, numbered = None, 0
    seen: set[str] = set()
    for number, block in enumerate(blocks, 1):
        try:
            if is_table(block):
                parts = table_parts(block)
            else:
                array = as_array(block[:, None] if getattr(block, "ndim", 2) == 1 else block)
                span = range(numbered, numbered + array.shape[1])
                if names is not None and len(names) < span.stop:
                    raise StreamselError(f"names has only {len(names):,} entries. Give more.")
                these = Numbered(span) if names is None else [str(names[at]) for at in span]
                parts, numbered = [array_part(array, these)], span.stop
        except StreamselError as error:
            raise StreamselError(f"Block {number} of the iterator: {error}") from error
        for part in parts:
            if not (labels := part.column_names):
                continue
            n_rows = part.num_rows if n_rows is None else n_rows
            for name in () if isinstance(labels, Numbered) else labels:
                if name in seen or (names is None and name in Numbered(range(numbered))):
                    raise StreamselError(
                        f"Block {number} of the iterator repeats the column {name!r}. Each block "
                        "must bring new columns; give batches of rows as a RecordBatchReader."
                    )
                if len(seen) < _WATCHED_NAMES:
                    seen.add(name)
            if part.num_rows != n_rows:
                raise StreamselError(
                    f"Block {number} of the iterator has {part.num_rows:,} rows, but the first "
                    f"has {n_rows:,}. Every block must hold all the rows of its columns."
                )
            yield part


def _pick(part: Columns, names: Sequence[str]) -> dict[str, Any]:
    """Copies of those of the named columns that `part` has."""
    present = part.column_names
    found = part.select([present.index(name) for name in names if name in present])
    return dict(zip(found.column_names, deepcopy(found.columns), strict=True))
