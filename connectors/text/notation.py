"""How one column is written, and the conversion of its text into values."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.reading import option
from streamsel.connectors.spellings import (
    MISSING,
    NO,
    WHOLE_LABEL,
    YES,
    among,
    pieces,
    tidied,
    trimmed,
    without,
)
from streamsel.connectors.text.dates import Dates, clock_seconds, plain_times
from streamsel.connectors.text.numerals import Numerals, narrowed, plain_numbers
from streamsel.data.frame import as_labels, as_numbers
from streamsel.data.schema import ColumnSpec, is_text
from streamsel.errors import StreamselError

Form = Literal["whole", "number", "clock", "boolean", "date", "time", "label"]

_TYPES = {
    "whole": pa.int64(),
    "number": pa.float64(),
    "clock": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "time": pa.timestamp("us"),
    "label": pa.string(),
}


@dataclass(frozen=True)
class Notation:
    """Saved in a schema, as the fields that differ from their defaults."""

    form: Form
    #: Cells that are missing, beyond the usual spellings.
    missing: tuple[str, ...] = ()
    #: Whether any cell that does not fit is missing, rather than an error.
    lenient: bool = False

    decimal: str | None = None
    #: Whether the other of point and comma was seen between thousands.
    grouped: bool = False
    unit: str = ""
    #: Whether a dash alone is 0, as in accounts, and not missing.
    nil: bool = False
    order: str | None = None

    #: Whether labels lose their outer spaces and the usual spellings of missing, bar `kept`.
    tidy: bool = False
    kept: tuple[str, ...] = ()
    #: For labels that were never text: whether tidying would have changed none of them.
    neat: bool = False
    #: The number of digits to which codes are padded with zeros. If set, 3.0 is the code 3.
    pad: int = 0
    #: How whole numbers among labels end, if always alike: "" as in 2, or ".0".
    whole: str | None = None
    #: The labels that stand for every spelling of no and of yes.
    answers: tuple[str, ...] = ()

    @property
    def type(self) -> pa.DataType:
        return _TYPES[self.form]

    def to_json(self) -> dict[str, Any]:
        pairs = ((f.name, getattr(self, f.name), f.default) for f in fields(self))
        return {k: list(v) if isinstance(v, tuple) else v for k, v, usual in pairs if v != usual}

    @classmethod
    def of(cls, spec: ColumnSpec) -> "Notation":
        """How a column was written in training; if it was not text, how its values were held."""
        saved = {f.name: spec.parse[f.name] for f in fields(cls) if f.name in spec.parse}
        saved.setdefault("form", spec.kind if spec.kind in ("number", "time") else "label")
        settings: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in saved.items()
        }
        return cls(**settings)

    def convert(self, column: pa.Array | pa.ChunkedArray, name: str, origin: str) -> Any:
        if self.form == "label" and not is_text(column.type):
            column = as_labels(column, name)
        if is_text(column.type):
            return pa.chunked_array(list(self.converted(column, name, origin)), self.type)
        if in_days(self, column.type):
            return pa.array(as_numbers(column, name) / 86_400, from_pandas=True)
        return self._blanked(column)

    def converted(self, column: Any, name: str, origin: str) -> Iterator[pa.Array]:
        """A column of text, which may be a `LongColumn`, one piece at a time."""
        for start, text in pieces(column):
            if self.form == "label":
                yield self._labels(text)
            else:
                yield self._blanked(self._values(text, name, origin, start))

    def _values(self, text: pa.Array, name: str, origin: str, start: int) -> pa.Array:
        values = None if self.missing else self._plain(text)
        if values is None:
            text = trimmed(text)
            if self.nil and "-" not in self.missing:
                text = pc.if_else(pc.equal(text, "-"), "0", text)
            text = without(text, MISSING.union(self.missing))
            values = self._plain(text)
        if values is None:
            coded = text.dictionary_encode()
            values = self._parsed(narrowed(coded.dictionary)).take(coded.indices)
            if values.null_count > text.null_count and not self.lenient:
                row = pc.index(pc.and_(values.is_null(), text.is_valid()), True).as_py()
                raise self._misfit(name, origin, start + row + 1, text[row].as_py())
        return values

    def _plain(self, text: pa.Array) -> pa.Array | None:
        if text.null_count == len(text):
            return pa.nulls(len(text), self.type)
        values = None
        if self.form in ("date", "time"):
            values = plain_times(text)
        elif self.form in ("whole", "number"):
            values = plain_numbers(text)
            exact = self.form == "whole" or self.decimal == ","
            if values is not None and exact and values.type != pa.int64():
                return None
        if values is None or values.type == self.type:
            return values
        return values.cast(self.type, safe=False)

    def _parsed(self, cells: pa.Array) -> pa.Array:
        if self.form in ("date", "time"):
            return Dates(cells).values(self.order or "dmy").cast(self.type, safe=False)
        if self.form == "clock":
            return clock_seconds(cells)
        if self.form == "boolean":
            return _answers(cells)
        unit = None if self.lenient else self.unit
        return Numerals(cells).values(self.decimal or ".", unit, self.type)

    def _blanked(self, values: Any) -> Any:
        """A code for missing such as -999 also matches -999.0."""
        codes = []
        for word in self.missing:
            with suppress(ValueError):
                codes.append(float(word))
        if not codes or not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
            return values
        if pa.types.is_floating(values.type):
            codes = np.array(codes, values.type.to_pandas_dtype()).tolist()
        coded = pc.is_in(values.cast(pa.float64(), safe=False), pa.array(codes, pa.float64()))
        return pc.if_else(coded, None, values)

    def _labels(self, text: pa.Array) -> pa.Array:
        missing = frozenset(self.missing)
        if self.tidy:
            text = tidied(text)
            missing |= MISSING.difference(self.kept)
        text = without(text, missing) if missing else text
        if self.pad:
            digits = pc.replace_substring_regex(text, r"^(\d+)\.0+$", r"\1")
            text = pc.if_else(pc.utf8_is_decimal(digits), pc.utf8_lpad(digits, self.pad, "0"), text)
        if self.whole is not None:
            text = pc.replace_substring_regex(text, WHOLE_LABEL, rf"\1{self.whole}")
        if self.answers:
            text = pc.coalesce(pc.if_else(_answers(text), *self.answers[::-1]), text)
        return text

    def _misfit(self, name: str, origin: str, row: int, cell: str) -> StreamselError:
        noun = {"date": "dates", "time": "dates", "clock": "times", "boolean": "yes or no"}
        written = {",": " with a decimal comma", ".": " with a decimal point", None: ""}
        detail = written[self.decimal] if any(mark in cell for mark in ".,") else ""
        return StreamselError(
            f"Column {name!r} of {origin} should hold {noun.get(self.form, 'numbers')}{detail}, "
            f"but row {row:,} holds {cell[:60]!r}. Correct that cell, or give "
            f"{option('missing', cell[:60])} if it means that the value is missing."
        )


def in_days(trained: Notation, held: pa.DataType) -> bool:
    """Whether durations meet a column that was written as "5 days", and so read as 5."""
    return trained.unit in ("day", "days") and bool(pa.types.is_duration(held))


def _answers(text: pa.Array) -> pa.Array:
    lower = pc.utf8_lower(text)
    return pc.if_else(among(lower, YES | NO), among(lower, YES), None)
