"""The rows of a query, kept on disk, with each column settled to one plain Arrow type."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.database.loose_text import LooseText, Settler
from streamsel.connectors.spool import spool
from streamsel.connectors.tables.cells import array_of
from streamsel.data.frame import as_labels, as_numbers
from streamsel.data.schema import Kind, kind_of

_CELLS_PER_BATCH = 500_000
#: Whole numbers are kept exact, since they may be keys of 20 digits.
_WHOLE, _LONG_WHOLE = r"^-?\d{1,38}$", pa.decimal128(38, 0)
#: Microseconds since 1970 at the start of the years 1 and 10000.
_FINITE_TIMES = (-62_135_596_800e6, 253_402_300_800e6)


class ResultSet:
    """With `loose`, the database has no column types, so they are judged from all the values."""

    def __init__(self, batches: Iterable[pa.RecordBatch], *, loose: bool) -> None:
        self._loose = loose
        self.notes: list[str] = []
        # Positions stand for names, which may repeat or look like something else to a store.
        self.names: list[str] = []
        self._positions: dict[str, str] = {}
        plain = map(self._plain_batch, batches)
        self._runs = [spool(run, schema) for schema, run in groupby(plain, lambda b: b.schema)]
        self.n_rows = sum(run.n_rows for run in self._runs)

    def read(self, names: Sequence[str], kinds: Mapping[str, Kind] | None = None) -> pa.Table:
        """The named columns. `kinds` says what some of them were in training."""
        return pa.concat_tables(self.scan(names, kinds))

    def scan(
        self, names: Sequence[str], kinds: Mapping[str, Kind] | None = None
    ) -> Iterator[pa.Table]:
        """As `read`, some rows at a time. A result without rows gives one empty table."""
        settlers = {name: self._settler(name, (kinds or {}).get(name)) for name in names}
        positions = [self._positions[name] for name in settlers]
        stored = self._stored(positions) if self.n_rows else [self._runs[0].read(positions)]
        for table in stored:
            pairs = zip(settlers.items(), positions, strict=True)
            yield pa.table({name: settle(table[at]) for (name, settle), at in pairs})

    def records(self) -> list[tuple[Any, ...]]:
        """A small result as Python's values, with text left as text."""
        table = self.read(self.names, dict.fromkeys(self.names, "category"))
        return list(zip(*table.to_pydict().values(), strict=True))

    def _plain_batch(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        self.names = batch.schema.names
        self._positions = {name: str(at) for at, name in enumerate(batch.schema.names)}
        columns = list(map(_plain, batch.columns, batch.schema))
        return pa.record_batch(columns, names=[str(at) for at in range(len(columns))])

    def _stored(self, positions: Sequence[str]) -> Iterator[pa.Table]:
        return (table for run in self._runs for table in run.scan(positions))

    def _settler(self, name: str, kind: Kind | None) -> Settler:
        """How each piece of a column comes to the one type that suits them all."""
        position = self._positions[name]
        types = {run.type_of(position) for run in self._runs} - {pa.null()}
        if types == {pa.int64(), _LONG_WHOLE}:
            types = {_LONG_WHOLE}
        if len(types) > 1 and all(kind_of(one) == "number" for one in types):
            return lambda piece: pa.array(as_numbers(piece, name), from_pandas=True)
        mixed = len(types) > 1
        settled = pa.string() if mixed else min(types, default=pa.float64())

        def alike(piece: Any) -> Any:
            return (_as_text(piece, name) if mixed else piece).cast(settled)

        if not (self._loose and settled == pa.string() and kind in (None, "number", "time")):
            return alike
        text = LooseText(name, (alike(table[0]) for table in self._stored([position])))
        typed = text.settler(kind, mixed=mixed, notes=self.notes)
        return lambda piece: typed(alike(piece))


def batches_of_rows(cursor: Any) -> Iterator[pa.RecordBatch]:
    """A DB-API cursor's rows. A column's type may change from one batch to the next."""
    names = [column[0] for column in cursor.description]
    types = [pa.null()] * len(names)
    yield pa.record_batch([pa.nulls(0)] * len(names), names=names)
    while rows := cursor.fetchmany(max(1, _CELLS_PER_BATCH // len(names))):
        if isinstance(rows[0], Mapping):
            rows = [[row[name] for name in names] for row in rows]
        arrays = list(map(_array, zip(*rows, strict=True), types))
        types = [array.type for array in arrays]
        yield pa.record_batch(arrays, names=names)


def _array(values: Sequence[Any], earlier: pa.DataType) -> pa.Array:
    """The values, in the type of the batch before where that loses nothing."""
    kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pa.nulls(len(values), earlier)
    numbers = kinds & {int, float, Decimal}
    if numbers and kinds <= {*numbers, str} and (str in kinds or earlier == pa.float64()):
        # A text among numbers is most often an empty cell that was imported as ''.
        with suppress(ValueError):
            return array_of([None if v is None or v == "" else float(v) for v in values])
    return array_of(values)


def _as_text(column: Any, name: str) -> Any:
    if kind_of(column.type) is None:
        return pa.chunked_array([[repr(v) for v in column.to_pylist()]])
    return pa.chunked_array([as_labels(column, name)])


def _plain(column: pa.Array, field: pa.Field) -> pa.Array:
    """A driver's own types as numbers, text and times."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        column = column.storage
        if kind.extension_name == "arrow.uuid":
            from uuid import UUID

            values = column.to_pylist()
            return pa.array([v and str(UUID(bytes=v)) for v in values], pa.string())
        if getattr(kind, "type_name", None) == "numeric":
            if column.null_count == len(column):
                return pa.nulls(len(column))
            if pc.all(pc.match_substring_regex(column, _WHOLE)).as_py():
                return column.cast(_LONG_WHOLE)
            return column.cast(pa.float64())
    if pa.types.is_dictionary(kind):
        return as_labels(column, field.name)
    if pa.types.is_interval(kind):
        return pa.array([v and _seconds(*v) for v in column.to_pylist()], pa.float64())
    if (field.metadata or {}).get(b"POSTGRESQL:type") == b"bpchar":
        return pc.utf8_rtrim(column, " ")  # As the database does whenever it compares them.
    if pa.types.is_date32(kind) or (pa.types.is_timestamp(kind) and kind.unit == "us"):
        days = pa.types.is_date32(kind)
        ticks = as_numbers(column.view(pa.int32() if days else pa.int64()), field.name)
        micros = ticks * 86_400e6 if days else ticks
        endless = (micros < _FINITE_TIMES[0]) | (micros > _FINITE_TIMES[1])
        if np.any(endless):  # 'infinity' is no time that arithmetic can use.
            return pc.if_else(endless, None, column)
    return column


def _seconds(months: int, days: int, nanoseconds: int) -> float:
    """An interval as both databases count it: 365.25 days a year, and 30 a month."""
    years = int(months / 12)
    return (365.25 * years + 30 * (months - 12 * years) + days) * 86_400 + nanoseconds / 1e9
