"""An endless supply of rows, in which each column keeps the kind that it first had."""

import hashlib
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain, groupby, islice
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamsel.connectors.opening import open_source
from streamsel.connectors.reading import Reading
from streamsel.connectors.rows import row_batches
from streamsel.connectors.spellings import MISSING, trimmed, without
from streamsel.connectors.stacking import stack
from streamsel.connectors.tables import frames
from streamsel.connectors.tables.cells import ordinary
from streamsel.connectors.text.arrivals import Arrivals, Pipe
from streamsel.connectors.text.census import Census
from streamsel.connectors.text.guessing import Guesser
from streamsel.connectors.text.notation import Notation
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
#: A warning comes at the first row that is left out, and whenever their number has grown so much.
_REMINDER = 10

Mask = NDArray[np.bool_]


class Feed:
    """`data` is a path, "-", a table, a source, or an iterator of tables or of dicts."""

    def __init__(self, data: Any, reading: Reading) -> None:
        self._reading = reading
        self._arrivals: Arrivals | None = None
        self._items = self._opened(data)
        self._waiting: deque[Any] = deque()
        self._specs: dict[str, ColumnSpec | None] = {}
        #: The rows that have been handed out or passed over, whether or not they were sound.
        self.position = 0
        self._unfit = self._unparsed_before = self._warned = 0

    @property
    def malformed(self) -> int:
        """How many rows have been left out."""
        unparsed = self._arrivals.malformed if self._arrivals else 0
        return self._unfit + self._unparsed_before + unparsed

    def take(self, count: int) -> pa.Table | None:
        """The sound ones of the next `count` rows; None at the end."""
        items = self._next(count)
        if self._arrivals and self._arrivals.last_fault:
            self._report(self._arrivals.last_fault)
            self._arrivals.last_fault = ""
        if not items:
            return None
        tables = list(_as_tables(items))
        runs = [tables] if self._text else (run for _, run in groupby(tables, lambda t: t.schema))
        return stack([self._typed(stack(list(run))) for run in runs])

    def without(self, table: pa.Table, unfit: Mask, reason: str) -> pa.Table:
        """Leave out some rows, and count them."""
        if not unfit.any():
            return table
        self._unfit += int(unfit.sum())
        self._report(reason)
        return table.filter(~unfit)

    def schema(self, names: Iterable[str]) -> Schema:
        specs = (self._specs.get(name) for name in dict.fromkeys(names))
        arrivals, reading = self._arrivals, {}
        if arrivals and arrivals.text:
            reading = arrivals.settings | {"header": True}
        return Schema(tuple(spec for spec in specs if spec), reading)

    def digest(self) -> str:
        """Of the rows that come next, which tells a stream that starts again from a new one."""
        items, position = self._next(_FIRST_ROWS), self.position
        self._waiting.extendleft(reversed(items))
        self.position = position - sum(map(_length, items))
        rows = (row for table in _as_tables(items) for row in table.to_pylist())
        filled = [sorted((k, str(v)) for k, v in row.items() if v is not None) for row in rows]
        return hashlib.sha256(repr(filled).encode()).hexdigest()

    def state(self) -> Json:
        return {
            "position": self.position,
            "unfit": self._unfit,
            "unparsed": self.malformed - self._unfit,
            "columns": [asdict(spec) for spec in self._specs.values() if spec],
        }

    def restore(self, state: Json, *, again: bool) -> None:
        """If the same rows have come `again`, those that were handed out are passed over."""
        self._specs = {spec["name"]: ColumnSpec(**spec) for spec in state["columns"]}
        self._unfit, self._unparsed_before = state["unfit"], 0 if again else state["unparsed"]
        while again and self._next(min(state["position"] - self.position, _BATCH_CELLS >> 6)):
            pass

    @property
    def _text(self) -> bool:
        return self._arrivals is not None and self._arrivals.text

    def _opened(self, data: Any) -> Iterator[Any]:
        if isinstance(data, str | os.PathLike) and not os.path.isdir(path := os.fspath(data)):
            pipe = Pipe(path)
            pipe.look(_FIRST_ROWS + (self._reading.skip_rows or 0))
            if form := pipe.form(self._reading):
                self._arrivals = Arrivals(pipe, form, self._reading, None, tolerant=True)
                return iter(self._arrivals)
            with pipe:
                self._copy = None if os.path.isfile(path) else pipe.saved()
            data = self._copy.path if self._copy else path
        if isinstance(data, str | os.PathLike | Source) or frames.is_table(data):
            source = open_source(data, reading=self._reading)
            return row_batches(source, list(source.names), _BATCH_CELLS // len(source.names) + 1)
        if not isinstance(data, Iterable):
            raise StreamselError(
                f"Cannot read rows from a value of type {type(data).__name__}. Give a path, or an "
                "iterator of tables or of dicts."
            )
        return map(_as_item, data)

    def _next(self, count: int) -> list[Any]:
        """Tables and single rows, with `count` rows in all unless the stream ends."""
        items = []
        while count > 0:
            item = self._waiting.popleft() if self._waiting else next(self._items, None)
            if item is None:
                break
            if _length(item) > count:
                self._waiting.appendleft(item.slice(count))
                item = item.slice(0, count)
            items += [item] * bool(_length(item))
            count, self.position = count - _length(item), self.position + _length(item)
        return items

    def _typed(self, table: pa.Table) -> pa.Table:
        self._meet(table)
        columns, unfit, reason = {}, np.zeros(len(table), bool), ""
        for name, column in zip(table.column_names, table.columns, strict=True):
            if spec := self._specs.get(name):
                columns[name], misfits = self._conformed(column, spec)
                if misfits is not None and misfits.any():
                    cell = str(column[int(misfits.argmax())])[:60]
                    unfit, reason = unfit | misfits, f"The {spec.kind} {name!r} is {cell!r}."
        return self.without(pa.table(columns), unfit, reason) if columns else table.select([])

    def _meet(self, table: pa.Table) -> None:
        """Settle the kind of each column that has its first values."""
        new = [n for n in table.column_names if n not in self._specs]
        new = [name for name in new if table[name].null_count < len(table)]
        if len(self._specs) + len(new) > _MOST_COLUMNS:
            self._specs = dict(islice(self._specs.items(), len(new), None))
        reading = self._reading
        cells = [n for n in new if is_text(table[n].type) and (self._text or n in reading.numeric)]
        censuses = {name: Census.of(table[name], reading.missing) for name in cells}
        delimiter = self._arrivals.settings.get("delimiter") if self._arrivals else None
        guesser = Guesser(censuses, reading, "the stream", delimiter)
        for name in new:
            if name in censuses:
                if censuses[name].present:
                    self._specs[name] = self._guessed(
                        name, guesser, first=self.position <= len(table)
                    )
            elif kind := kind_of(table[name].type):
                kind = "category" if name in reading.categorical else kind
                self._specs[name] = ColumnSpec(name, kind)
            else:
                self._specs[name] = None
                warn(f"Column {name!r} holds lists, records or bytes, and is left out.")
        for note in guesser.notes:
            log.info(note)

    def _guessed(self, name: str, guesser: Guesser, *, first: bool) -> ColumnSpec:
        """Stray words among the first values are malformed, as later ones will be."""
        try:
            notation = guesser.guess(name)
        except StreamselError as error:
            if first:
                raise
            warn(f"{error} Meanwhile it is read as labels.")
            notation = Notation("label", tidy=True)
        form = {"whole": "number", "date": "time"}.get(notation.form, notation.form)
        settings: Any = {"form": form, "missing": self._reading.missing}
        notation = replace(notation, lenient=name in self._reading.numeric, **settings)
        return ColumnSpec(name, kind_of(notation.type) or "category", notation.to_json())

    def _conformed(self, column: Any, spec: ColumnSpec) -> tuple[Any, Mask | None]:
        """The column in the kind of `spec`, and the rows whose values cannot be of that kind."""
        held, notation = kind_of(column.type), Notation.of(spec)
        if is_text(column.type) and (spec.parse or spec.kind != "category"):
            text = as_labels(column, spec.name)
            values = replace(notation, lenient=True).convert(text, spec.name, "the stream")
            if spec.kind == "category" or notation.lenient or values.null_count == text.null_count:
                return values, None
            filled = without(trimmed(text), MISSING.union(notation.missing))
            return values, _valid(filled) & ~_valid(values)
        if held is not None and spec.kind == "category":
            return as_labels(column, spec.name), None
        if held == spec.kind and not pa.types.is_null(column.type):
            return column, None
        return pa.nulls(len(column), notation.type), _valid(column)

    def _report(self, reason: str) -> None:
        if self.malformed >= max(_REMINDER * self._warned, 1):
            self._warned = self.malformed
            warn(f"Rows left out so far: {self.malformed:,}. The latest: {reason}")


def _valid(column: Any) -> Mask:
    return np.asarray(column.is_valid().to_numpy(zero_copy_only=False))


def _as_item(batch: Any) -> Any:
    """A table, or a dict if it is one row."""
    if isinstance(batch, pa.RecordBatch | pa.Table) and not batch.schema.pandas_metadata:
        return ordinary(pa.table(batch))
    if isinstance(batch, Mapping) and all(map(frames.is_scalar, batch.values())):
        return dict(batch)
    if not (frames.is_table(batch) or isinstance(batch, list)):
        raise StreamselError(
            f"A batch of rows must be a table with named columns, not a {type(batch).__name__}."
        )
    return _table(batch) if len(batch) else pa.table({})


def _table(data: Any) -> pa.Table:
    source = open_source(data)
    return source.read(list(source.names))


def _length(item: Any) -> int:
    return 1 if isinstance(item, dict) else len(item)


def _as_tables(items: Sequence[Any]) -> Iterator[pa.Table]:
    runs = groupby(items, lambda item: isinstance(item, dict))
    return chain.from_iterable([_table(list(run))] if rows else list(run) for rows, run in runs)
