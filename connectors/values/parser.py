"""How one column is written, and the conversion of its text into values."""

from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.reading import option
from streamsel.connectors.values.dates import Dates, clock_seconds, plain_times
from streamsel.connectors.values.numbers import Numerals, cast, narrowed, plain_numbers
from streamsel.connectors.values.words import (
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
from streamsel.data.frame import as_numbers
from streamsel.data.schema import ColumnSpec, is_text, kind_of
from streamsel.errors import StreamselError

Form = Literal["whole", "number", "clock", "boolean", "date", "time", "label"]

_TYPES = {
    "whole": pa.int64(),
    "number": pa.float64(),
    "clock": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "label": pa.string(),
}


@dataclass(frozen=True)
class ColumnParser:
    """Saved in a schema, as the fields that differ from their defaults."""

    form: Form
    #: Cells that are missing, beyond the usual spellings.
    missing: tuple[str, ...] = ()
    #: Whether any cell that does not fit is missing, rather than an error.
    lenient: bool = False
    #: The `digest` of each rare word that is missing. The word itself may be private.
    strays: tuple[int, ...] = ()
    #: Cells that stand for others: the code of a value label, or the reverse.
    aliases: tuple[tuple[str, str], ...] = ()

    decimal: str | None = None
    #: Whether the other of point and comma was seen between thousands.
    grouped: bool = False
    unit: str = ""
    #: Whether a dash alone is 0, as in accounts, and not missing.
    nil: bool = False
    order: str | None = None
    zone: str | None = None

    #: Whether labels lose their outer spaces and the usual spellings of missing, bar `kept`.
    tidy: bool = False
    kept: tuple[str, ...] = ()
    #: In models before version 3, for labels that were not in a text file: whether
    #: tidying would have changed none of them.
    neat: bool = False
    #: The number of digits to which codes are padded with zeros. If set, 3.0 is the code 3.
    pad: int = 0
    #: How whole numbers among labels end, if always alike: "" as in 2, or ".0".
    whole: str | None = None
    #: The labels that stand for every spelling of no and of yes.
    answers: tuple[str, ...] = ()
    #: The common labels, which may come back in another case.
    levels: tuple[str, ...] = ()
    #: All the labels of an ordered category, lowest first.
    ranks: tuple[str, ...] = ()

    @property
    def type(self) -> pa.DataType:
        return pa.timestamp("us", self.zone or None) if self.form == "time" else _TYPES[self.form]

    def type_from(self, held: pa.DataType) -> pa.DataType:
        """The type that a column of the type `held` is converted to."""
        if self.form == "label" or is_text(held):
            return self.type
        return pa.float64() if self._in_days(held) else held

    def changes(self, held: pa.DataType) -> bool:
        """Whether values that are not text may be read as anything but themselves."""
        respelt = self.tidy or self.pad or self.answers or self.whole is not None
        return bool(self.missing or respelt or self._in_days(held))

    @cached_property
    def respellings(self) -> dict[str, str]:
        """What each cell stands for, where it is not one of the `levels` itself."""
        found = dict(self.aliases)
        for level in self.levels:
            spelt = [level.lower(), level.upper(), level.title(), level.capitalize()]
            spelt += {"true": ["1"], "false": ["0"]}.get(level.lower(), [])
            found = dict.fromkeys(spelt, level) | found
        return {cell: level for cell, level in found.items() if cell not in self.levels}

    def to_json(self) -> dict[str, Any]:
        pairs = ((f.name, getattr(self, f.name), f.default) for f in fields(self))
        return {k: list(v) if isinstance(v, tuple) else v for k, v, usual in pairs if v != usual}

    @classmethod
    def of(cls, spec: ColumnSpec) -> "ColumnParser":
        """How a column was written in training; if it was not text, how its values were held."""
        saved = {f.name: spec.parse[f.name] for f in fields(cls) if f.name in spec.parse}
        saved.setdefault("form", spec.kind if spec.kind in ("number", "time") else "label")
        saved["form"] = "label" if saved["form"] == "list" else saved["form"]
        return cls(**{name: _frozen(value) for name, value in saved.items()})

    def convert(self, column: Any, name: str, origin: str, start: int = 0) -> Any:
        """`start` is the number of rows above `column`."""
        if self.form == "label":
            if self.tidy and column.type == pa.float32():  # 0.1 is not 0.10000000149.
                column = column.cast(pa.string()).cast(pa.float64())
            values = [self._labels(text) for _, text in pieces(column, name)]
        elif is_text(column.type):
            values = [self._values(text, name, origin, start + at) for at, text in pieces(column)]
        elif self._in_days(column.type):
            return pa.array(as_numbers(column, name) / 86_400, from_pandas=True)
        else:
            return self._blanked(column)
        return self._blanked(pa.chunked_array(values, self.type))

    def _in_days(self, held: pa.DataType) -> bool:
        """Whether durations meet a column that was written as "5 days", and so read as 5."""
        return self.unit in ("day", "days") and bool(pa.types.is_duration(held))

    def _values(self, text: pa.Array, name: str, origin: str, start: int) -> pa.Array:
        values = None if self.missing or self.aliases else self._plain(text)
        if values is None:
            text = self._respelt(trimmed(text))
            if self.nil and "-" not in self.missing:
                text = pc.if_else(pc.equal(text, "-"), "0", text)
            text = without(text, MISSING.union(self.missing))
            values = self._plain(text)
        if values is None:
            coded = text.dictionary_encode()
            values = self._parsed(narrowed(coded.dictionary)).take(coded.indices)
            misfits = text.filter(values.is_null()).drop_null().unique()
            for cell in () if self.lenient else misfits.to_pylist():
                if digest(cell) not in self.strays:
                    raise self._misfit(name, origin, start + pc.index(text, cell).as_py() + 1, cell)
        return values

    def _plain(self, text: pa.Array) -> pa.Array | None:
        if text.null_count == len(text):
            return pa.nulls(len(text), self.type)
        values = None
        if self.form in ("date", "time"):
            values = plain_times(text)
        elif self.form == "number" and self.decimal != ",":
            values = cast(text, self.type)
        elif self.form in ("whole", "number"):
            values = plain_numbers(text)
            values = values if values is not None and values.type == pa.int64() else None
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
        if not codes or kind_of(values.type) != "number":
            return values
        if pa.types.is_floating(values.type):
            single = values.type == pa.float32()  # Else, fractions may once have been such.
            narrow = [c for c in codes if single or (c % 1 and abs(c) < 1e7)]
            codes += np.array(narrow, np.float32).tolist()
        return pc.if_else(np.isin(as_numbers(values, ""), codes), None, values)

    def _labels(self, cells: pa.Array) -> pa.Array:
        coded, missing = cells.dictionary_encode(), frozenset(self.missing)
        text = coded.dictionary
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
        text = self._respelt(text)
        return cells if text.equals(coded.dictionary) else text.take(coded.indices)

    def _respelt(self, text: pa.Array) -> pa.Array:
        if not self.respellings:
            return text
        cells, meant = (pa.array(side) for side in zip(*self.respellings.items(), strict=True))
        return pc.coalesce(meant.take(pc.index_in(text, cells)), text)

    def _misfit(self, name: str, origin: str, row: int, cell: str) -> StreamselError:
        noun = {"date": "dates", "time": "dates", "clock": "times", "boolean": "yes or no"}
        written = {",": " with a decimal comma", ".": " with a decimal point", None: ""}
        detail = written[self.decimal] if any(mark in cell for mark in ".,") else ""
        return StreamselError(
            f"Column {name!r} of {origin} should hold {noun.get(self.form, 'numbers')}{detail}, "
            f"but row {row:,} holds {cell[:60]!r}. Correct that cell, or give "
            f"{option('missing', cell[:60])} if it means that the value is missing."
        )


def digest(cell: str) -> int:
    """So short that it fits countless texts, and shows none."""
    return crc32(cell.encode()) & 0xFFFF


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def _answers(text: pa.Array) -> pa.Array:
    lower = pc.utf8_lower(text)
    return pc.if_else(among(lower, YES | NO), among(lower, YES), None)
