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

from streamsel.connectors.arrivals import Arrivals, arriving_format
from streamsel.connectors.codes import without_codes
from streamsel.connectors.opening import as_held, open_source
from streamsel.connectors.reading import Reading
from streamsel.connectors.rows import row_batches
from streamsel.connectors.stacking import stack
from streamsel.connectors.tables import frames
from streamsel.connectors.tables.cells import is_list
from streamsel.connectors.tables.memory import MemorySource
from streamsel.connectors.tables.source import TableSource
from streamsel.connectors.text.pipe import Fault, open_pipe
from streamsel.connectors.values.columns import with_types, with_vectors, without_unnamed
from streamsel.connectors.values.parser import ColumnParser
from streamsel.connectors.values.words import MISSING, trimmed, without
from streamsel.data.frame import as_labels
from streamsel.data.schema import ColumnSpec, Schema, is_text, kind_of
from streamsel.data.source import Source
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, log, warn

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

Mask = NDArray[np.bool_]


class Feed:
    """`data` is a path, "-", a table, a source, or an iterator of tables or of dicts.

    A cell that does not fit its column is missing, and a row that cannot be read is left out.
    `unused` columns, such as a key, are labels. Those `as_is` keep codes such as -999.
    """

    def __init__(
        self, data: Any, reading: Reading, unused: Collection[str] = (), as_is: Collection[str] = ()
    ) -> None:
        self._reading, self._unused, self._as_is = reading, unused, as_is
        self._arrivals: Arrivals | None = None
        self._specs: dict[str, ColumnSpec | None] = {}
        self._items, self._waiting = self._opened(data), deque[Any]()
        #: The rows that have been handed out or passed over, bar those that could not be read.
        self.position = 0
        #: The rows of this input so far, and the numbers of those that were last handed out.
        self._passed, self._numbers = 0, np.empty(0, int)
        self._unfit = self._unparsed = self._bad_cells = 0
        self._warned = Counter[str]()

    @property
    def malformed(self) -> int:
        """How many rows have been left out."""
        return self._unfit + self._unparsed

    def take(self, count: int) -> pa.Table | None:
        """The next `count` rows that can be read; None at the end."""
        items = self._next(count)
        self._pass(items)
        if faults := [item for item in items if isinstance(item, Fault)]:
            self._report("Rows left out", self.malformed, faults[-1])
        if not (tables := list(self._tables(items))):
            return None
        runs = [stack(list(run)) for _, run in groupby(tables, lambda table: table.schema)]
        starts = np.cumsum([0, *map(len, runs)])
        return stack(list(map(self._typed, runs, starts)))

    def leave_out(self, unfit: Mask, reason: str, *, taken: bool = False) -> None:
        """Count some rows. If the mask is of those last `taken`, a warning has a row's number."""
        if unfit.any():
            self._unfit += int(unfit.sum())
            row = f"Row {self._numbers[unfit][-1]:,}. " if taken else ""
            self._report("Rows left out", self.malformed, row + reason)

    def schema(self, names: Iterable[str]) -> Schema:
        specs = (self._specs.get(name) for name in dict.fromkeys(names))
        settings = self._arrivals.settings if self._arrivals else {}
        return Schema(tuple(spec for spec in specs if spec), settings)

    def digest(self) -> str:
        """Of the rows that come next, which tells a stream that starts again from a new one."""
        items = self._next(_FIRST_ROWS)
        self._waiting.extendleft(reversed(items))
        rows = (row for table in self._tables(items, every_key=True) for row in table.to_pylist())
        filled = [sorted((k, str(v)) for k, v in row.items() if v is not None) for row in rows]
        return hashlib.sha256(repr(filled).encode()).hexdigest()

    def state(self) -> Json:
        columns = [asdict(spec) for spec in self._specs.values() if spec]
        counts = {"unfit": self._unfit, "unparsed": self._unparsed}
        return {"position": self.position, **counts, "columns": columns}

    def restore(self, state: Json, *, again: bool) -> None:
        """If the same rows have come `again`, those that were handed out are passed over."""
        self._specs = {spec["name"]: ColumnSpec(**spec) for spec in state["columns"]}
        self._unfit, self._unparsed = state["unfit"], 0 if again else state["unparsed"]
        while again and (items := self._next(min(state["position"] - self.position, 1 << 14))):
            self._pass(items)

    def _opened(self, data: Any) -> Iterator[Any]:
        if isinstance(data, str | os.PathLike) and not os.path.isdir(path := os.fspath(data)):
            data = open_pipe(os.path.expanduser(path), live=True)
            if form := arriving_format(data, self._reading, _FIRST_ROWS):
                self._arrivals = Arrivals(data, form, self._reading, None, tolerant=True)
                blocks = (b if isinstance(b, list) else [b] for b in self._arrivals)
                return chain.from_iterable(blocks)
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
        self._learn(source, [c.name for c in source.schema(names).columns if c.parse.get("tidy")])
        return row_batches(source, names, _BATCH_CELLS // len(names) + 1)

    def _next(self, count: int) -> list[Any]:
        """Tables, single rows and faults, with `count` rows in all unless the stream ends."""
        items = []
        while count > 0:
            item = self._waiting.popleft() if self._waiting else next(self._items, None)
            if item is None:
                break
            if _length(item) > count:
                self._waiting.appendleft(item.slice(count))
                item = item.slice(0, count)
            items.append(item)
            count -= _length(item)
        return items

    def _pass(self, items: Sequence[Any]) -> None:
        faulty = np.array([isinstance(item, Fault) for item in items], bool)
        faulty = np.repeat(faulty, np.fromiter(map(_length, items), int) + faulty)
        self._numbers = self._passed + 1 + np.flatnonzero(~faulty)
        self._passed += len(faulty)
        self._unparsed += int(faulty.sum())
        self.position += len(self._numbers)

    def _tables(self, items: Sequence[Any], *, every_key: bool = False) -> Iterator[pa.Table]:
        for are_rows, run in groupby(filter(_length, items), lambda item: isinstance(item, dict)):
            if not are_rows:
                yield from run
                continue
            rows = list(run)
            least = 1 if every_key else min(max(_KEY_ROWS, _KEY_SHARE * len(rows)), len(rows))
            counts = Counter(chain.from_iterable(rows))
            keys = [key for key, count in counts.items() if count >= least or key in self._specs]
            columns = {key: [row.get(key) for row in rows] for key in keys}
            yield _table(columns) if keys else pa.table({"": pa.nulls(len(rows))}).select([])

    def _typed(self, table: pa.Table, start: int) -> pa.Table:
        self._meet(table)
        columns = {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if spec := self._specs.get(name):
                columns[name], misfits = _conformed(column, spec)
                if misfits is not None and len(rows := np.flatnonzero(misfits)):
                    self._bad_cells += len(rows)
                    cell, row = str(column[rows[-1]])[:60], self._numbers[start + rows[-1]]
                    reason = f"Row {row:,}. The {spec.kind} {name!r} is {cell!r}."
                    self._report("Cells read as missing", self._bad_cells, reason)
        return pa.table(columns) if columns else table.select([])

    def _meet(self, table: pa.Table) -> None:
        """Settle the kind of each column that has its first values."""
        new = [n for n in table.column_names if n not in self._specs]
        if not (new := [name for name in new if table[name].null_count < len(table)]):
            return
        if len(self._specs) + len(new) > _MOST_COLUMNS:
            self._specs = dict(islice(self._specs.items(), len(new), None))
        for name in new:
            held = table[name].type
            if kind_of(held) and name in self._unused:
                self._specs[name] = ColumnSpec(name, "category")
            elif is_list(held) and name in self._reading.categorical:
                self._specs[name] = ColumnSpec(name, "text")
            elif not kind_of(held):
                self._specs[name] = None
                warn(f"Column {name!r} holds lists, records or bytes, and is left out.")
        if new := [name for name in new if name not in self._specs]:
            source = without_codes(self._guessed(table.select(new)), self._as_is)
            self._specs |= dict.fromkeys(name for name in new if name not in source.names)
            filled = source.read(source.names)
            self._learn(source, [n for n in source.names if filled[n].null_count < len(table)])
            for note in source.notes:
                log.info(note)

    def _guessed(self, table: pa.Table) -> Source:
        names, reading = table.column_names, self._reading
        source: TableSource = MemorySource([table], "the stream")
        if arrivals := self._arrivals:
            source = without_unnamed(source, [name for name in arrivals.unnamed if name in names])
            source = source.changed(settings=arrivals.settings)
        labels, numbers = (
            set(named) & set(names) for named in (reading.categorical, reading.numeric)
        )
        try:
            return with_types(
                source, replace(reading, categorical=[*labels], numeric=[*numbers]), None
            )
        except StreamselError as error:
            if self.position == len(self._numbers):  # These are the first rows.
                raise
            warn(f"{error} Meanwhile the new columns of text are read as labels.")
            texts = [name for name in source.names if is_text(table[name].type)]
            return with_types(source, Reading(categorical=texts), None)

    def _learn(self, source: Source, names: Sequence[str]) -> None:
        for spec in source.schema(names).columns:
            parse = {key: value for key, value in spec.parse.items() if key != "position"}
            self._specs[spec.name] = replace(spec, parse=parse)

    def _report(self, what: str, count: int, reason: str) -> None:
        if count >= _REMINDER * self._warned[what]:
            self._warned[what] = count
            warn(f"{what} so far: {count:,}. The latest: {reason}")


def _conformed(column: Any, spec: ColumnSpec) -> tuple[Any, Mask | None]:
    """The column in the kind of `spec`, and the cells that cannot be of that kind."""
    if spec.kind == "number" and not spec.parse and pa.types.is_floating(column.type):
        return column, None
    held, notation = kind_of(column.type), replace(ColumnParser.of(spec), lenient=True)
    if spec.kind == "category":
        notation = replace(notation, form="label")
    if spec.kind == "text":
        tokens = pa.list_(pa.string())
        fits = is_list(column.type) and kind_of(column.type.value_type)
        return (
            (column.cast(tokens), None) if fits else (pa.nulls(len(column), tokens), _valid(column))
        )
    if held is None or (held != spec.kind != "category" and not is_text(column.type)):
        return pa.nulls(len(column), notation.type), _valid(column)
    if pa.types.is_null(column.type):
        return pa.nulls(len(column), notation.type), None
    values = notation.convert(column, spec.name, "the stream")
    if (
        spec.kind == "category"
        or not is_text(column.type)
        or values.null_count == column.null_count
    ):
        return values, None
    filled = without(trimmed(as_labels(column, spec.name)), MISSING.union(notation.missing))
    return values, None if spec.parse.get("lenient") else _valid(filled) & ~_valid(values)


def _valid(column: Any) -> Mask:
    return np.asarray(column.is_valid().to_numpy(zero_copy_only=False))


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
    return 1 if isinstance(item, dict) else 0 if isinstance(item, Fault) else len(item)
