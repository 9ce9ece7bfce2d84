"""Whole arrays of text at once, so that Python need not see every cell."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamsel.data.frame import as_labels

#: Rows of text that are worked on at once.
PIECE_ROWS = 1 << 18
_CLOCK = (
    r"^(?P<day>|.*?[Tt ]\+?)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r"(?P<half>(?i: ?[ap]m)?)(?P<zone>|[^\d:.,].*)$"
)


def pieces(column: pa.Array | pa.ChunkedArray, name: str = "") -> Iterator[tuple[int, pa.Array]]:
    """Stretches of a column as plain strings, with the row at which each starts."""
    for start in range(0, len(column), PIECE_ROWS):
        yield start, as_labels(column.slice(start, PIECE_ROWS), name).cast(pa.string())


def mapped(text: pa.Array, function: Callable[[str], Any], wanted: pa.DataType) -> pa.Array:
    """`function` of each cell. It is called once for each distinct one."""
    coded = text.dictionary_encode()
    return pa.array(list(map(function, coded.dictionary.to_pylist())), wanted).take(coded.indices)


class Group(NamedTuple):
    key: str
    size: int
    #: The row and the text of its first cell.
    row: int
    cell: str


def grouped(text: pa.Array, keys: pa.Array) -> tuple[list[Group], NDArray[np.int32]]:
    """The cells that share a key, and the number of each row's group. No key may be null."""
    coded = keys.dictionary_encode()
    codes = coded.indices.to_numpy()
    # Keys are numbered as they first come.
    rows = np.maximum.accumulate(codes).searchsorted(np.arange(len(coded.dictionary), dtype="i4"))
    fields = coded.dictionary, np.bincount(codes), rows, text.take(rows)
    return list(map(Group, *(field.tolist() for field in fields))), codes


def shapes_of(text: pa.Array) -> pa.Array:
    """The cells with 9 for each digit but a leading 0, so that $1,204.05 becomes $9,999.09.

    A shape tells how a number is written, and a column of numbers has few. No cell may be null.
    """
    data, bounds = _bytes_of(text)
    digit = data - ord("0") < 10
    later = np.append(False, digit)
    later[bounds] = False
    shapes = data + (ord("9") - data) * (digit & (later[:-1] | (data != ord("0"))))
    return pa.StringArray.from_buffers(len(text), pa.py_buffer(bounds), pa.py_buffer(shapes))


def refilled(text: pa.Array, template: Callable[[str], str | None]) -> pa.Array:
    """The `template` of each cell's shape, with the cell's digits in place of its # signs."""
    templates = mapped(shapes_of(text.fill_null("")), template, pa.string())
    data, bounds = _bytes_of(templates)
    data, cells = data.copy(), _bytes_of(text.filter(templates.is_valid()))[0]
    data[data == ord("#")] = cells[cells - ord("0") < 10]
    buffers = pa.py_buffer(bounds), pa.py_buffer(data), templates.buffers()[0]
    return pa.StringArray.from_buffers(len(text), *buffers)


def at_midnight(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The cells with 0:00 for their clock times, so that few differ, and the microseconds taken."""
    found = pc.extract_regex(text, _CLOCK)
    day, hour, minute, second, fraction, half, zone = found.flatten()
    digits = (hour, minute, pc.utf8_lpad(second, 1, "0"), pc.utf8_rpad(fraction, 6, "0"))
    hours, minutes, seconds, parts = (d.cast(pa.int64()).fill_null(0).to_numpy() for d in digits)
    hours = np.where(pc.not_equal(half, "").fill_null(False), hours % 12, hours)
    keys = pc.coalesce(pc.binary_join_element_wise(day, "0:00", half, zone, ""), text)
    return keys, pa.array(((hours * 60 + minutes) * 60 + seconds) * 1_000_000 + parts)


def plain_numbers(text: pa.Array, wanted: pa.DataType) -> pa.Array | None:
    """The cells as numbers, if all are as a program would print them. Arrow would read 0x1F too."""
    lettered = wanted == pa.int64() and (_bytes_of(text)[0] > ord("9")).any()
    return None if lettered else _cast(text, wanted)


def plain_times(text: pa.Array) -> pa.Array | None:
    """The cells as dates or timestamps, if all are in ISO 8601."""
    casts = (_cast(text, t) for t in (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")))
    return next((times for times in casts if times is not None), None)


def _cast(text: pa.Array, wanted: pa.DataType) -> pa.Array | None:
    """None if any cell does not fit. Arrow then still visits all, slowly, so a few go first."""
    try:
        text[:64].cast(wanted)
        return text.cast(wanted)
    except pa.ArrowInvalid:
        return None


def _bytes_of(text: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """The bytes of all the cells, and the bounds between them."""
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]
