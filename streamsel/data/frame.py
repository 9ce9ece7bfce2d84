"""Raw columns seen as numbers, labels or times: what an expression is evaluated on."""

import re
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamsel.data.schema import kind_of
from streamsel.errors import StreamselError, unknown

Floats = NDArray[np.float64]
T = TypeVar("T")

_TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


class Frame:
    """Named Arrow columns of equal length. Each view of a column is made once and kept."""

    def __init__(self, columns: pa.Table | Mapping[str, Any], n_rows: int | None = None) -> None:
        if isinstance(columns, pa.Table):
            n_rows = columns.num_rows if n_rows is None else n_rows
            columns = dict(zip(columns.column_names, columns.columns, strict=True))
        self.columns: dict[str, Any] = dict(columns)
        self.n_rows: int = len(next(iter(self.columns.values()), ())) if n_rows is None else n_rows
        self._views: dict[Hashable, Any] = {}

    def raw(self, name: str) -> pa.Array | pa.ChunkedArray:
        if name not in self.columns:
            raise unknown("column", name, self.columns)
        return self.columns[name]

    def numbers(self, name: str) -> Floats:
        """The column as float64, with NaN where it is missing. Do not write to the result."""
        return self.view(("numbers", name), lambda: as_numbers(self.raw(name), name))

    def labels(self, name: str) -> pa.Array:
        """The column as Arrow strings, with nulls where it is missing."""
        return self.view(("labels", name), lambda: as_labels(self.raw(name), name))

    def seconds(self, name: str) -> Floats:
        """The column as whole seconds since 1970 in UTC, with NaN where it is missing."""
        return self.view(("seconds", name), lambda: as_seconds(self.raw(name), name))

    def ordered(self, name: str) -> Floats:
        """The `seconds` of a time, and the `numbers` of any other column."""
        return self.seconds(name) if kind_of(self.raw(name).type) == "time" else self.numbers(name)

    def instants(self, name: str) -> Floats:
        """As `seconds`, with the parts of a second."""
        return self.view(("instants", name), lambda: as_seconds(self.raw(name), name, whole=False))

    def zone(self, name: str) -> str | None:
        return zone_of(self.raw(name).type)

    def clock(self, name: str, zone: str | None, *, fine: bool = False) -> Floats:
        """`seconds` or `instants` on the clocks of `zone`. A time without one is as it reads."""
        if zone is None or not getattr(self.raw(name).type, "tz", None):
            return self.instants(name) if fine else self.seconds(name)

        def local() -> Floats:
            zoned = self.raw(name).cast(pa.timestamp(self.raw(name).type.unit, zone))
            return as_seconds(pc.local_timestamp(zoned), name, whole=not fine)

        return self.view(("clock", name, zone, fine), local)

    def view(self, key: Hashable, make: Callable[[], T]) -> T:
        """Something derived from the columns alone, such as a text's tokens, made once."""
        if key not in self._views:
            self._views[key] = make()
        made: T = self._views[key]
        return made

    def take(self, rows: NDArray[np.intp]) -> "Frame":
        return Frame({name: take(c, rows) for name, c in self.columns.items()}, len(rows))

    def forget(self, name: str) -> None:
        """Release a column, and its views whose key holds its name second."""
        self.columns.pop(name, None)
        for key in [k for k in self._views if isinstance(k, tuple) and k[1:2] == (name,)]:
            del self._views[key]


def zone_of(held: pa.DataType) -> str | None:
    """The time zone of a type, unless it has none or that is UTC."""
    zone: str = getattr(held, "tz", None) or "UTC"
    return None if re.fullmatch(r"(?i)(etc/)?(utc|gmt|z)|[+-]00:?00", zone) else zone


def take(column: pa.Array | pa.ChunkedArray, rows: NDArray[np.intp]) -> pa.Array | pa.ChunkedArray:
    viewed = pa.types.is_string_view(column.type)  # Arrow cannot take rows of this type.
    return (column.cast(pa.large_string()) if viewed else column).take(rows)


def as_numbers(column: pa.Array | pa.ChunkedArray, name: str) -> Floats:
    """Numbers as they are, booleans as 0 and 1, durations and times of day as seconds."""
    column = plain(column)
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return np.asarray(column.to_numpy(zero_copy_only=False), float)
    if pa.types.is_duration(column.type) or pa.types.is_time(column.type):
        ticks = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
        return as_numbers(ticks, name) / _TICKS_PER_SECOND[column.type.unit]
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string())  # Arrow's direct cast is not correctly rounded.
    try:
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    except pa.ArrowException as error:
        raise _misfit(column, name, pa.float64(), "numbers") from error


def as_labels(column: pa.Array | pa.ChunkedArray, name: str) -> pa.Array:
    """Labels as text. The number 3 has the label "3" whether stored as an integer or a float."""
    column = plain(column)
    if pa.types.is_decimal(column.type) and not column.type.scale:
        return column.cast(pa.string())  # A float would make one label of several long keys.
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        values, codes = np.unique(as_numbers(column, name), return_inverse=True)
        return pa.array([_number_label(v) for v in values.tolist()], pa.string()).take(codes)
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.int8())
    if column.type == pa.list_(pa.string()):  # A text that is given as its tokens.
        column = pc.binary_join(column, " ")
    if kind_of(column.type) is None:
        raise StreamselError(f"Column {name!r} holds {column.type} values, which are not labels.")
    return column if pa.types.is_large_string(column.type) else column.cast(pa.string())


def as_seconds(column: pa.Array | pa.ChunkedArray, name: str, *, whole: bool = True) -> Floats:
    """Times as seconds since 1970. A time without a zone is taken as it reads."""
    column = plain(column)
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    if not pa.types.is_timestamp(column.type):
        if kind_of(column.type) == "number":
            raise StreamselError(f"Column {name!r} should hold dates or times, but holds numbers.")
        for zone in (None, "UTC"):
            try:
                column = column.cast(pa.timestamp("us", zone))
                break
            except pa.ArrowException:
                continue
        else:
            raise _misfit(column, name, pa.timestamp("us"), "dates or times")
    if not whole:
        return as_numbers(column.view(pa.int64()), name) / _TICKS_PER_SECOND[column.type.unit]
    floored = pc.floor_temporal(column.cast(pa.timestamp(column.type.unit)), unit="second")
    return as_numbers(floored.cast(pa.timestamp("s")).view(pa.int64()), name)


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """In one piece, and with its values in place of a dictionary's codes."""
    if pa.types.is_dictionary(column.type):
        chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        values = column.type.value_type
        values = pa.large_string() if pa.types.is_string_view(values) else values
        column = pa.chunked_array(
            [c.dictionary.cast(values).take(c.indices) for c in chunks], values
        )
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def _number_label(value: float) -> str | None:
    if value != value:
        return None
    return str(int(value)) if value.is_integer() else repr(value)


def _misfit(column: pa.Array, name: str, wanted: pa.DataType, noun: str) -> StreamselError:
    """The error for a column that does not cast, naming its first such row by bisection."""
    low, high = 0, len(column)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            column[low:middle].cast(wanted)
            low = middle
        except pa.ArrowException:
            high = middle
    found = f"row {low + 1} holds {str(column[low])[:60]!r}" if high else f"is {column.type}"
    return StreamselError(
        f"Column {name!r} should hold {noun}, but {found}. Correct that value or leave it empty."
    )
