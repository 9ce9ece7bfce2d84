"""One row given as a dict, read without the table that would cost more than its prediction."""

from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.connectors.opening import open_source
from streamsel.connectors.values.parser import ColumnParser
from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import Schema

#: How each of this many labels is read is remembered.
_REMEMBERED = 10_000
_NUMBERS = (float, int, bool, type(None), np.float64, np.int64)


class RowReader:
    """Takes plain numbers as they are. A label is read as a table's would be, once."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._labelled = [spec.name for spec in schema.columns if spec.kind == "category"]
        self._numeric = [
            spec.name
            for spec in schema.columns
            if spec.kind == "number" and not ColumnParser.of(spec).changes(pa.float64())
        ]
        self._usable = len(self._labelled) + len(self._numeric) == len(schema.columns) > 0
        self._read: dict[tuple[str, type, Any], Frame] = {}

    def frame(self, data: Any) -> Frame | None:
        """None for anything but such a row, which is then read in the usual way."""
        if type(data) is not dict or not self._usable:
            return None
        numbers = [data.get(name, ()) for name in self._numeric]
        labels = [data.get(name, ()) for name in self._labelled]
        if not all(type(v) in _NUMBERS for v in numbers) or not all(map(_is_label, labels)):
            return None
        try:
            values = np.array(numbers, float)[:, None]
        except OverflowError:
            return None
        cells = {name: self._cell(name, v) for name, v in zip(self._labelled, labels, strict=True)}
        return _Row(dict(zip(self._numeric, values, strict=True)), cells)

    def _cell(self, name: str, label: Any) -> Frame:
        key = name, type(label), label
        if (cell := self._read.get(key)) is None:
            if len(self._read) >= _REMEMBERED:
                self._read.clear()
            source = open_source({name: [label]}, schema=self._schema.only([name]))
            cell = self._read[key] = Frame(source.read([name]))
        return cell


class _Row(Frame):
    """Each label comes as a frame of its own, which keeps its views from one call to the next."""

    def __init__(self, numbers: dict[str, Floats], cells: dict[str, Frame]) -> None:
        super().__init__({}, 1)
        self._numbers, self._cells = numbers, cells

    def raw(self, name: str) -> pa.Array | pa.ChunkedArray:
        if name in self._cells:
            return self._cells[name].raw(name)
        return pa.array(self._numbers[name], from_pandas=True)

    def numbers(self, name: str) -> Floats:
        return self._numbers[name] if name in self._numbers else super().numbers(name)

    def view(self, key: Any, make: Any) -> Any:
        if key[0] in ("labels", "codes") and key[1] in self._cells:
            return self._cells[key[1]].view(key, make)
        return super().view(key, make)


def _is_label(value: Any) -> bool:
    return value is None or type(value) in (str, int, bool)
