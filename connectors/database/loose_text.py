"""Text from a database without column types, which may stand for times or numbers."""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.schema import Kind
from streamsel.errors import warn

#: The forms of a time that SQLite's own functions read.
_DATE = r"^\d{4}-\d\d-\d\d"
_CLOCK = r"[ T]\d\d:\d\d(:\d\d(\.\d+)?)?"
_ZONE = r"(Z|[+-]\d\d:\d\d)"
_NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
#: Each can hold the values of those before it.
_TIME_TYPES = (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
#: Labels look like quantities if over this share are numbers, and over this many differ.
_NUMERIC_SHARE, _FEW_LABELS = 0.9, 20

#: Gives a piece of a column the type of the whole.
Settler = Callable[[Any], Any]


class LooseText:
    """What all the pieces of one column of text show."""

    def __init__(self, name: str, pieces: Iterable[Any]) -> None:
        self._name, self._filled, self._numeric = name, 0, 0
        self._labels: set[str] = set()
        self._stray: str | None = None
        #: The type of time that every value so far fits, if there is one.
        self._time_type: pa.DataType | None = _TIME_TYPES[0]
        for piece in pieces:
            if len(values := _filled(piece).drop_null()):
                self._add(values)

    def settler(self, kind: Kind | None, *, mixed: bool, notes: list[str]) -> Settler:
        """`kind` is the column's in training. It is `mixed` if some values came as numbers."""
        if not self._filled:
            return _filled if kind else _unchanged
        if self._time_type is not None:
            return self._as_times
        if self._numeric == self._filled and (kind == "number" or mixed):
            return lambda piece: pc.utf8_trim_whitespace(_filled(piece)).cast(pa.float64())
        mostly = self._numeric > _NUMERIC_SHARE * self._filled
        if kind is None and mostly and len(self._labels) > _FEW_LABELS:
            self._report_numbers(notes)
        return _unchanged

    def _add(self, values: Any) -> None:
        self._filled += len(values)
        if self._time_type is not None:
            times = _times(values)
            self._time_type = None if times is None else _wider(self._time_type, times.type)
        numeric = pc.match_substring_regex(values, _NUMBER)
        self._numeric += (count := pc.sum(numeric).as_py())
        if self._stray is None and count < len(values):
            self._stray = values[pc.index(numeric, False).as_py()].as_py()
        if len(self._labels) <= _FEW_LABELS:
            self._labels.update(values.unique()[: _FEW_LABELS + 1].to_pylist())

    def _as_times(self, piece: Any) -> Any:
        filled = _filled(piece)
        if filled.null_count == len(filled):
            return pa.nulls(len(filled), self._time_type)
        return _times(filled).cast(self._time_type)

    def _report_numbers(self, notes: list[str]) -> None:
        if self._stray is None:
            notes.append(
                f"Column {self._name!r} holds numbers stored as text, and is read as labels. "
                "If they are quantities, CAST it to REAL in the query."
            )
        else:
            warn(
                f"Column {self._name!r} holds numbers but also {self._stray[:40]!r}, so it is read "
                "as labels. To read numbers, turn such values into NULL in the query."
            )


def _filled(text: Any) -> Any:
    return pc.if_else(pc.equal(text, ""), None, text)


def _unchanged(text: Any) -> Any:
    return text


def _wider(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    return max(one, other, key=_TIME_TYPES.index)


def _times(text: Any) -> Any:
    """The column as dates or times, if every value is one."""

    def matching(pattern: str) -> Any:
        return pc.match_substring_regex(text, pattern)

    if not pc.all(matching(f"{_DATE}({_CLOCK}{_ZONE}?)?$")).as_py():
        return None
    try:
        if pc.all(matching(f"{_DATE}$")).as_py():
            return text.cast(pa.date32())
        zoned = matching(f"{_CLOCK}{_ZONE}$")
        text = pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")
        naive = pc.if_else(zoned, None, text).cast(pa.timestamp("us"))
        if not pc.any(zoned).as_py():
            return naive
        utc = pa.timestamp("us", "UTC")
        return pc.coalesce(pc.if_else(zoned, text, None).cast(utc), naive.cast(utc))
    except pa.ArrowInvalid:  # A thirteenth month, say.
        return None
