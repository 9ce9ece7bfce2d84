"""The one source for files and tables: parts side by side, whose cells are converted as read."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from itertools import accumulate, groupby, islice
from typing import Any

import pyarrow as pa

from streamsel.connectors.naming import repeated_name
from streamsel.connectors.values.parser import ColumnParser
from streamsel.data.schema import ColumnSpec, Schema, is_text, kind_of
from streamsel.data.source import Columns, LoadedShard, Matrix, Numbered, Shard, Source
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, unknown

#: Decoded columns in one shard, unless a single column is larger.
SHARD_BYTES = 64 << 20
_SCAN_ROWS = 1 << 16


class Part(ABC):
    """Some columns with all their rows, in memory or in a file. Threads may share it."""

    names: Sequence[str]
    n_rows: int
    #: Empty for a matrix of numbers, whose columns may be too many to list.
    schema: pa.Schema
    #: The rows at which a scan starts cheaply; none if it can start anywhere.
    cuts: Sequence[int] = ()

    def type(self, position: int) -> pa.DataType:
        return self.schema.field(position).type

    @abstractmethod
    def scan(self, positions: Sequence[int], rows: range, size: int) -> Iterator[pa.Table]:
        """The columns at distinct, rising positions, at most `size` of `rows` at a time."""

    @abstractmethod
    def shards(self) -> Iterator[Shard]: ...

    def fingerprint(self) -> str | None:
        """A digest of the stored bytes, if they identify the data."""
        return None


class MemoryPart(Part):
    """A table or a matrix."""

    def __init__(self, columns: Columns) -> None:
        self.columns, self.names, self.n_rows = columns, columns.column_names, columns.num_rows
        self.schema = pa.schema([]) if isinstance(columns, Matrix) else columns.schema

    def type(self, position: int) -> pa.DataType:
        if isinstance(self.columns, Matrix):
            return pa.from_numpy_dtype(self.columns.values.dtype)
        return super().type(position)

    def scan(self, positions: Sequence[int], rows: range, size: int) -> Iterator[pa.Table]:
        held = self.columns
        if not isinstance(held, Matrix):  # To slice a table costs something for every column.
            held, positions = held.select(positions), range(len(positions))
        for start in rows[::size]:
            yield held.slice(start, min(size, rows.stop - start)).select(positions)

    def shards(self) -> Iterator[Shard]:
        held = self.columns
        if isinstance(held, Matrix):
            yield LoadedShard(held)
            return
        for span in shard_spans((c.get_total_buffer_size() for c in held.columns), self.n_rows):
            yield LoadedShard(held if len(span) == held.num_columns else held.select(span))


class TableSource(Source):
    """Its names, types and length are known without reading its values."""

    notes: Sequence[str] = ()
    #: Whether it has been decided what its cells mean.
    typed = False

    def __init__(self, parts: Sequence[Part], origin: str) -> None:
        #: `origin` is what messages call the data.
        self.parts, self.origin = parts, origin
        #: For the schema: how the whole was read, and how columns were before they were stored.
        self.settings: Json = {}
        self.recorded: Mapping[str, Json] = {}
        self.parsers: dict[str, ColumnParser] = {}
        #: Finds the parser of any other column of text, when it is first asked for.
        self.guess: Callable[[str], ColumnParser] | None = None
        #: Columns that are no candidates, but can still be read by name, as a key or a target.
        self.unlisted: Collection[str] = ()
        self._starts = [0, *accumulate(len(part.names) for part in parts)]
        self._names = _Names(parts)
        if len(self._names.positions) < len(self._names.listed):
            raise repeated_name(*Counter(self._names.listed).most_common(1)[0], origin)

    def changed(self, *, parts: Sequence[Part] | None = None, **attributes: Any) -> "TableSource":
        """A copy with other attributes, or other parts."""
        other = copy(self) if parts is None else TableSource(parts, self.origin)
        kept = ("notes", "settings", "recorded", "parsers", "guess", "unlisted", "index", "typed")
        vars(other).update({name: getattr(self, name) for name in kept} | attributes)
        return other

    @property
    def names(self) -> Sequence[str]:
        if self._names.numbered:
            return self._names if self._names.listed else self._names.numbered
        listed = self._names.listed
        return [name for name in listed if name not in self.unlisted] if self.unlisted else listed

    @property
    def n_rows(self) -> int:
        return self.parts[0].n_rows if self.parts else 0

    @property
    def unconverted(self) -> "TableSource":
        return self.changed(parsers={}, guess=None)

    @property
    def in_memory(self) -> bool:
        return all(isinstance(part, MemoryPart) for part in self.parts)

    @property
    def is_written(self) -> bool:
        """Whether it is a text file or a sheet, in which every cell is text."""
        return "header" in self.settings

    def held_types(self) -> dict[str, pa.DataType]:
        """The types before any conversion, bar those of a matrix."""
        return {field.name: field.type for part in self.parts for field in part.schema}

    def has(self, name: str) -> bool:
        return name in self._names

    def type_of(self, name: str) -> pa.DataType:
        held, parser = self._held_type(name), self._parser(name)
        return parser.type_from(held) if parser else held

    def shards(self) -> Iterator[Shard]:
        source = self.resolved(self.names) if self.guess else self
        shards = (shard for part in self.parts for shard in part.shards())
        return converted_shards(shards, source.parsers, self.origin, self.unlisted)

    def read(self, names: Sequence[str]) -> pa.Table:
        if not self.n_rows:
            return pa.schema({name: self.type_of(name) for name in names}).empty_table()
        return next(self.scan(names, self.n_rows))

    def scan(
        self, names: Sequence[str], size: int | None = None, rows: range | None = None
    ) -> Iterator[pa.Table]:
        """The named columns, `size` rows at a time. The last table may be shorter."""
        size = size or min(_SCAN_ROWS, 1 + SHARD_BYTES // (8 * len(names)))
        rows = range(self.n_rows) if rows is None else rows
        scans = [_rebatched(part.scan(at, rows, size), size) for part, at in self._places(names)]
        parsers = self._parsers(names)
        for start, *tables in zip(rows[::size], *scans, strict=True):
            found = {n: c for t in tables for n, c in zip(t.column_names, t.columns, strict=True)}
            yield converted({name: found[name] for name in names}, parsers, self.origin, start)

    def by_shard(self, names: Collection[str]) -> Iterable[list[str]]:
        """The names in groups that fit in memory."""
        if len(names) < 2 or self.in_memory:
            return [list(names)] if names else []
        wanted, shards = set(names), (shard for part in self.parts for shard in part.shards())
        return filter(None, ([name for name in shard.names if name in wanted] for shard in shards))

    def on_disk(self, names: Sequence[str]) -> "TableSource":
        return self

    def resolved(self, names: Iterable[str]) -> "TableSource":
        """A copy for these columns, which has nothing left to guess and so can be pickled."""
        return self.changed(parsers=self._parsers(names), guess=None, index=None)

    def as_written(self, name: str) -> Any:
        written = self.unconverted.read([name]).column(0)
        with suppress(StreamselError):
            if is_text(written.type) and self.is_written:
                values = self.read([name]).column(0)
                return values if values.cast(pa.string()).equals(written) else written
        return written

    def schema(self, names: Sequence[str]) -> Schema:
        """The positions and the width let data without names stand in for this source."""
        columns = []
        for name in dict.fromkeys(names):
            held, read, parser = self._held_type(name), self.type_of(name), self._parser(name)
            parse = dict(parser.to_json() if parser else self.recorded.get(name, {}))
            if parse.get("form") != "clock":
                parse["form"] = _form(read if is_text(held) else held)
            if kind_of(read) == "time":
                parse["zone"] = getattr(read, "tz", None) or ""
            parse["position"] = self._position(name)
            columns.append(ColumnSpec(name, kind_of(read) or "category", parse))
        return Schema(tuple(columns), {"width": len(self._names), **self.settings})

    def fingerprint(self) -> str:
        stored = self.parts[0].fingerprint() if self.parts else None
        return stored or Source.fingerprint(self.changed(parsers={}, guess=None, unlisted=()))

    def _parser(self, name: str) -> ColumnParser | None:
        if self.guess and name not in self.parsers and is_text(self._held_type(name)):
            self.parsers[name] = self.guess(name)
        return self.parsers.get(name)

    def _parsers(self, names: Iterable[str]) -> dict[str, ColumnParser]:
        return {name: parser for name in names if (parser := self._parser(name))}

    def _held_type(self, name: str) -> pa.DataType:
        ((part, (position,)),) = self._places([name])
        return part.type(position)

    def _places(self, names: Iterable[str]) -> Iterator[tuple[Part, list[int]]]:
        """The parts that hold these columns, each with their positions in it."""
        positions = sorted(set(map(self._position, names)))
        for index, some in groupby(positions, lambda at: bisect_right(self._starts, at) - 1):
            yield self.parts[index], [at - self._starts[index] for at in some]

    def _position(self, name: str) -> int:
        if not self.has(name):
            known = islice(self._names, 20_000)
            alike = [other for other in known if other.casefold() == str(name).casefold()]
            raise unknown(f"column in {self.origin} named", name, alike or self._names)
        return self._names.index(name)


class MemorySource(TableSource):
    def __init__(self, parts: Sequence[Columns], origin: str = "the data") -> None:
        super().__init__([MemoryPart(columns) for columns in parts], origin)


class _Names(Sequence[str]):
    """Those of some parts. The first part may have millions of numbered ones, never listed."""

    def __init__(self, parts: Sequence[Part]) -> None:
        every = [part.names for part in parts]
        self.numbered = every.pop(0) if every and isinstance(every[0], Numbered) else ()
        self.listed = [name for names in every for name in names]
        self.positions = {name: at for at, name in enumerate(self.listed, len(self.numbered))}

    def __len__(self) -> int:
        return len(self.numbered) + len(self.listed)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        beyond = range(len(self))[index] - len(self.numbered)
        return self.numbered[beyond] if beyond < 0 else self.listed[beyond]

    def __contains__(self, name: object) -> bool:
        return name in self.positions or name in self.numbered

    def index(self, name: Any, start: int = 0, stop: int | None = None) -> int:
        return self.positions[name] if name in self.positions else self.numbered.index(name)


def beside(sources: Iterable[TableSource], origin: str) -> TableSource:
    """Untyped sources of equal length as one."""
    return TableSource([part for source in sources for part in source.parts], origin)


def shard_spans(sizes: Iterable[float], n_rows: int = 0) -> Iterator[range]:
    """Runs of neighbouring columns, given their sizes in bytes, that each fit in a shard.

    A column counts at least as the `n_rows` of float64 that it may be widened to.
    """
    start, stop, total = 0, 0, 0.0
    for size in (max(size, 8 * n_rows) for size in sizes):
        if stop > start and total + size > SHARD_BYTES:
            yield range(start, stop)
            start, total = stop, 0.0
        stop, total = stop + 1, total + size
    if stop > start:
        yield range(start, stop)


def converted(
    columns: Mapping[str, Any], parsers: Mapping[str, ColumnParser], origin: str, start: int = 0
) -> pa.Table:
    """`start` is the number of rows above these."""
    changed = {
        n: parsers[n].convert(c, n, origin, start) for n, c in columns.items() if n in parsers
    }
    return pa.table({**columns, **changed})


def converted_shards(
    shards: Iterable[Shard],
    parsers: Mapping[str, ColumnParser],
    origin: str,
    unlisted: Collection[str] = (),
) -> Iterator[Shard]:
    """A matrix is cut around the columns that change, so that the others are not copied."""
    for shard in shards:
        own = {n: parsers[n] for n in shard.names if n in parsers} if parsers else {}
        if own and isinstance(shard, LoadedShard) and isinstance(shard.columns, Matrix):
            stop = 0
            for changes, run in groupby(shard.names, own.__contains__):
                start, stop = stop, stop + len(names := list(run))
                some = LoadedShard(Matrix(names, shard.columns.values[:, start:stop]))
                yield _ConvertedShard(some, names, own, origin) if changes else some
        elif not own and not (unlisted and any(name in unlisted for name in shard.names)):
            yield shard
        elif names := [name for name in shard.names if name not in unlisted]:
            yield _ConvertedShard(shard, names, own, origin)


@dataclass(frozen=True)
class _ConvertedShard:
    base: Shard
    names: Sequence[str]
    parsers: Mapping[str, ColumnParser]
    origin: str

    def load(self) -> pa.Table:
        loaded = self.base.load()
        places = {name: at for at, name in enumerate(self.base.names)}
        columns = {name: loaded.column(places[name]) for name in self.names}
        return converted(columns, self.parsers, self.origin)


def _rebatched(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """The same rows in tables of `size`. The last may be shorter."""
    waiting: list[pa.Table] = []
    room = size
    for table in tables:
        while len(table) >= room:
            yield pa.concat_tables([*waiting, table.slice(0, room)])
            table, waiting, room = table.slice(room), [], size
        if len(table):
            waiting.append(table)
            room -= len(table)
    if waiting:
        yield pa.concat_tables(waiting)


def _form(held: pa.DataType) -> str:
    """How text must be parsed to give these values, even if a model then uses them as labels."""
    plain = held.value_type if pa.types.is_dictionary(held) else held
    if pa.types.is_duration(plain):
        return "clock"
    if plain == pa.bool_():
        return "boolean"
    return {"category": "label", None: "list"}.get(kind := kind_of(plain), str(kind))
