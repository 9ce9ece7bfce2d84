"""An endless supply of rows, in which each column keeps the kind that it first had."""

import hashlib
import os
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain, groupby, islice
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamsel.connectors.codes import Blanked, without_codes
from streamsel.connectors.columns import with_types, with_vectors
from streamsel.connectors.files import Arrivals, arriving_format, cells_of
from streamsel.connectors.opening import as_held, open_source
from streamsel.connectors.reading import Reading, Request
from streamsel.connectors.rows import row_batches
from streamsel.connectors.spool import stack
from streamsel.connectors.tables import frames
from streamsel.connectors.tables.cells import is_list
from streamsel.connectors.tables.source import MemorySource
from streamsel.connectors.text.pipe import Fault, open_pipe
from streamsel.connectors.values.parser import ColumnParser
from streamsel.connectors.values.words import MISSING, trimmed, without
from streamsel.data.frame import as_labels
from streamsel.data.schema import ColumnSpec, Schema, is_text, kind_of
from streamsel.data.source import Source
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, log, warn

#: The column that numbers the rows of the whole input, from 1.
ROW = "(row)"
#: This many first lines settle a text's layout, and this many first rows identify a stream.
_FIRST_ROWS = 20
#: A table is read this many cells at a time.
_BATCH_CELLS = 1 << 20
#: The kinds of this many columns are remembered, the latest first.
_MOST_COLUMNS = 100_000
#: A key becomes a column once it is in this many of the rows taken together, and this share.
_KEY_ROWS, _KEY_SHARE = 3, 0.001
#: A warning comes at the first loss, and whenever their number has grown so much.
_REMINDER = 10
_ROWS, _CELLS = "Rows left out", "Cells read as missing"
_TOKENS = pa.list_(pa.string())

Mask = NDArray[np.bool_]


class Feed:
    """`data` is a path, "-", a table, a source, or an iterator of tables or of dicts.

    A cell that does not fit its column is missing, and a row that cannot be read is left out.
    `unused` columns, such as a key, are labels.
    """

    def __init__(self, data: Any, reading: Reading, unused: Collection[str] = ()) -> None:
        self._reading, self._unused = reading, unused
        self._arrivals: Arrivals | None = None
        #: None for a column that is left out.
        self._specs: dict[str, ColumnSpec | None] = {}
        #: Tables, single rows, and faults, which each stand for a row.
        self._items, self._ahead = self._opened(data), deque[Any]()
        self._position, self._lost, self._warned = 0, Counter[str](), Counter[str]()

    @property
    def malformed(self) -> int:
        """How many rows have been left out."""
        return self._lost[_ROWS]

    def take(self, count: int) -> pa.Table | None:
        """Those of the next `count` rows that can be read, with their `ROW`; None at the end."""
        if not (items := self._next(count)):
            return None
        faulty = np.repeat([isinstance(item, Fault) for item in items], list(map(_length, items)))
        numbers = self._position + 1 + np.flatnonzero(~faulty)
        if faults := [item for item in items if isinstance(item, Fault)]:
            self._lose(_ROWS, len(faults), faults[-1])
        runs = [stack(list(run)) for _, run in groupby(self._tables(items), lambda t: t.schema)]
        tables = list(
            map(self._typed, runs, np.split(numbers, np.cumsum([*map(len, runs)], 0, int)))
        )
        self._position += len(faulty)
        return stack(tables or [pa.table({ROW: numbers})])

    def leave_out(
        self, table: pa.Table, faults: Iterable[tuple[Mask, str]], aside: Mask | None = None
    ) -> pa.Table:
        """Without the rows that have these faults, which are counted, and those set `aside`."""
        kept = np.ones(len(table), bool) if aside is None else ~aside
        for unfit, reason in faults:
            if len(rows := np.flatnonzero(unfit & kept)):
                self._lose(_ROWS, len(rows), f"Row {table[ROW][rows[-1]].as_py():,}. {reason}")
                kept[rows] = False
        return table if kept.all() else table.filter(kept)

    def without_codes(self, table: pa.Table, keep: Collection[str]) -> pa.Table:
        """With nulls for codes such as -999, which later rows and the model then lose too."""
        source = without_codes(MemorySource([table]), {*keep, ROW})
        if not isinstance(source, Blanked):
            return table
        log.info(" ".join(source.notes))
        for name, codes in source.codes.items():
            if spec := self._specs.get(name):
                self._specs[name] = spec.with_codes(codes)
        return source.read(table.column_names)

    def schema(self, names: Sequence[str]) -> Schema:
        specs = (self._specs.get(name) for name in dict.fromkeys(names))
        return Schema(tuple(filter(None, specs)), self._arrivals.settings if self._arrivals else {})

    def digest(self) -> str:
        """Of the rows that come next, which tells a stream that starts again from a new one."""
        items, wanted = [], _FIRST_ROWS
        while more := self._next(wanted):
            items += more
            wanted = sum(isinstance(item, Fault) for item in more)
        self._ahead.extendleft(reversed(items))
        rows = (row for table in self._tables(items, every_key=True) for row in table.to_pylist())
        filled = [sorted((k, str(v)) for k, v in row.items() if v is not None) for row in rows]
        return hashlib.sha256(repr(filled).encode()).hexdigest()

    def state(self) -> Json:
        columns = [asdict(spec) for spec in self._specs.values() if spec]
        return {"position": self._position, "unfit": self.malformed, "columns": columns}

    def restore(self, state: Json, *, again: bool) -> None:
        """If the same rows have come `again`, those that were handed out are passed over."""
        self._specs = {spec["name"]: ColumnSpec(**spec) for spec in state["columns"]}
        unparsed = state.get("unparsed", 0)  # Version 1 counted broken lines apart.
        self._lost[_ROWS], end = state["unfit"] + unparsed, state["position"] + unparsed
        while again and (items := self._next(min(end - self._position, 1 << 14))):
            self._position += sum(map(_length, items))

    def _opened(self, data: Any) -> Iterator[Any]:
        if isinstance(data, str | os.PathLike) and not os.path.isdir(path := os.fspath(data)):
            data = open_pipe(path, live=True)
            if form := arriving_format(data, self._reading, _FIRST_ROWS):
                self._arrivals = Arrivals(data, form, Request(self._reading, tolerant=True))
                blocks = (b if isinstance(b, list) else [b] for b in self._arrivals)
                return chain.from_iterable(blocks)
            data = cells_of(data, Request(self._reading))
        elif not (isinstance(data, str | os.PathLike | Source) or frames.is_table(data)):
            if not isinstance(data, Iterable):
                raise StreamselError(
                    f"Cannot read rows from a value of type {type(data).__name__}. Give a path, "
                    "or an iterator of tables or of dicts."
                )
            return chain.from_iterable(map(_as_items, data))
        source = open_source(data, reading=self._reading, unused=self._unused)
        if hasattr(source, "costly"):
            raise StreamselError(
                "Related tables are not a stream: their features are made on request, for all "
                "the rows at once. Use select, or stream one table or query."
            )
        names = list(source.names)
        self._specs = {c.name: c for c in source.schema(names).columns if c.parse.get("tidy")}
        return row_batches(source, names, _BATCH_CELLS // len(names) + 1)

    def _next(self, count: int) -> list[Any]:
        """Items with `count` rows in all, unless the stream ends."""
        items = []
        while count > 0:
            if (item := self._ahead.popleft() if self._ahead else next(self._items, None)) is None:
                break
            if _length(item) > count:
                self._ahead.appendleft(item.slice(count))
                item = item.slice(0, count)
            items.append(item)
            count -= _length(item)
        return items

    def _tables(self, items: Sequence[Any], *, every_key: bool = False) -> Iterator[pa.Table]:
        readable = (item for item in items if _length(item) and not isinstance(item, Fault))
        for are_rows, run in groupby(readable, lambda item: isinstance(item, dict)):
            if not are_rows:
                yield from run
                continue
            rows = list(run)
            least = 1 if every_key else min(max(_KEY_ROWS, _KEY_SHARE * len(rows)), len(rows))
            counts = Counter(chain.from_iterable(rows))
            keys = [key for key, count in counts.items() if count >= least or key in self._specs]
            columns = {key: [row.get(key) for row in rows] for key in keys}
            yield _table(columns) if keys else pa.table({"": pa.nulls(len(rows))}).select([])

    def _typed(self, table: pa.Table, numbers: NDArray[np.intp]) -> pa.Table:
        cells, columns = dict(zip(table.column_names, table.columns, strict=True)), {}
        if new := [n for n, c in cells.items() if n not in self._specs and c.null_count < len(c)]:
            self._meet(table.select(new))
        for name, column in cells.items():
            if spec := self._specs.get(name):
                columns[name], misfits = _conformed(column, spec)
                if misfits is not None and len(rows := np.flatnonzero(misfits)):
                    cell, row = str(column[rows[-1]])[:60], numbers[rows[-1]]
                    self._lose(
                        _CELLS, len(rows), f"Row {row:,}. The {spec.kind} {name!r} is {cell!r}."
                    )
        return pa.table({**columns, ROW: numbers})

    def _meet(self, table: pa.Table) -> None:
        """Settle the kind of each of these columns, by its first values."""
        if len(self._specs) + table.num_columns > _MOST_COLUMNS:
            self._specs = dict(islice(self._specs.items(), table.num_columns, None))
        for name, held in zip(table.column_names, table.schema.types, strict=True):
            if kind_of(held) and name in self._unused:
                self._specs[name] = ColumnSpec(name, "category")
            elif is_list(held) and name in self._reading.categorical:
                self._specs[name] = ColumnSpec(name, "text")
            elif not kind_of(held):
                self._specs[name] = None
                warn(f"Column {name!r} holds lists, records or bytes, and is left out.")
        if new := [name for name in table.column_names if name not in self._specs]:
            source = self._guessed(table.select(new))
            self._specs |= dict.fromkeys(name for name in new if name not in source.names)
            filled = source.read(source.names)
            specs = source.schema(source.names).columns
            self._specs |= {c.name: c for c in specs if filled[c.name].null_count < len(table)}
            for note in source.notes:
                log.info(note)

    def _guessed(self, table: pa.Table) -> Source:
        names, reading = table.column_names, self._reading
        source = self._arrivals.cells(table) if self._arrivals else MemorySource([table])
        source = source.changed(origin="the stream")
        labels = [name for name in reading.categorical if name in names]
        numbers = [name for name in reading.numeric if name in names]
        try:
            return with_types(source, replace(reading, categorical=labels, numeric=numbers), None)
        except StreamselError as error:
            if not self._position:
                raise
            warn(f"{error} Meanwhile the new columns of text are read as labels.")
            texts = [name for name in source.names if is_text(table[name].type)]
            return with_types(source, Reading(categorical=texts), None)

    def _lose(self, what: str, count: int, reason: str) -> None:
        self._lost[what] += count
        if self._lost[what] >= _REMINDER * self._warned[what]:
            self._warned[what] = self._lost[what]
            warn(f"{what} so far: {self._lost[what]:,}. The latest: {reason}")


def _conformed(column: Any, spec: ColumnSpec) -> tuple[Any, Any]:
    """The column in the kind of `spec`, and the cells that cannot be of that kind."""
    if spec.kind == "number" and "missing" not in spec.parse and pa.types.is_floating(column.type):
        return column, None
    if spec.kind == "text":
        if is_list(column.type) and kind_of(column.type.value_type):
            return column.cast(_TOKENS), None
        return pa.nulls(len(column), _TOKENS), column.is_valid()
    held, labels = kind_of(column.type), spec.kind == "category"
    parser = replace(ColumnParser.of(spec), lenient=True)
    parser = replace(parser, form="label") if labels else parser
    fits = held and (labels or held == spec.kind or is_text(column.type))
    if not fits or column.null_count == len(column):
        return pa.nulls(len(column), parser.type), column.is_valid()
    values = parser.convert(column, spec.name, "the stream")
    parsed = is_text(column.type) and not labels and not spec.parse.get("lenient")
    if not parsed or values.null_count == column.null_count:
        return values, None
    filled = without(trimmed(as_labels(column, spec.name)), MISSING.union(parser.missing))
    return values, np.logical_and(filled.is_valid(), values.is_null())


def _as_items(batch: Any) -> Iterable[Any]:
    """A table, or dicts that are rows. A dict with any single value is one row."""
    if isinstance(batch, Mapping) and (not batch or any(map(frames.is_scalar, batch.values()))):
        return [dict(batch)]
    if isinstance(batch, list) and all(isinstance(row, Mapping) for row in batch):
        return map(dict, batch)
    if not (frames.is_table(batch) or isinstance(batch, list)):
        raise StreamselError(
            f"A batch of rows must be a table with named columns, not a {type(batch).__name__}."
        )
    return [_table(batch)]


def _table(data: Any) -> pa.Table:
    source = with_vectors(as_held(data), None)
    return source.read(source.names)


def _length(item: Any) -> int:
    return 1 if isinstance(item, (dict, Fault)) else len(item)
