"""How one column is written, and the conversion of its text into values."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, Literal
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.reading import option
from streamsel.connectors.values import bulk, words
from streamsel.connectors.values.dates import duration_of, instant_of
from streamsel.connectors.values.numbers import WHOLE_LABEL, Numeral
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
_ANSWERS = dict.fromkeys(words.NO, False) | dict.fromkeys(words.YES, True)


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
    def of(cls, spec: ColumnSpec, missing: Sequence[str] = ()) -> "ColumnParser":
        """How a column was written in training; if it was not text, how its values were held."""
        saved = {f.name: spec.parse[f.name] for f in fields(cls) if f.name in spec.parse}
        saved.setdefault("form", spec.kind if spec.kind in ("number", "time") else "label")
        saved["form"] = "label" if saved["form"] == "list" else saved["form"]
        saved["missing"] = (*saved.get("missing", ()), *missing)
        return cls(**{name: _frozen(value) for name, value in saved.items()})

    def convert(self, column: Any, name: str, origin: str, start: int = 0) -> Any:
        """`start` is the number of rows above `column`."""
        if self.form == "label":
            if self.tidy and column.type == pa.float32():  # 0.1 is not 0.10000000149.
                column = column.cast(pa.string()).cast(pa.float64())
            values = [self._labels(text) for _, text in bulk.pieces(column, name)]
        elif is_text(column.type):
            values = [
                self._values(text, name, origin, start + at) for at, text in bulk.pieces(column)
            ]
        elif self._in_days(column.type):
            return pa.array(as_numbers(column, name) / 86_400, from_pandas=True)
        else:
            return self._blanked(column)
        return self._blanked(pa.chunked_array(values, self.type))

    def _in_days(self, held: pa.DataType) -> bool:
        """Whether durations meet a column that was written as "5 days", and so read as 5."""
        return self.unit in ("day", "days") and bool(pa.types.is_duration(held))

    def label(self, cell: str) -> str | None:
        """The label that a cell stands for; None if it is missing."""
        if (cell := words.tidied(cell) if self.tidy else cell) in self._blanks:
            return None
        if self.pad and (digits := re.fullmatch(r"(\d+)(\.0+)?", cell)):
            cell = digits[1].rjust(self.pad, "0")
        if self.whole is not None and (whole := WHOLE_LABEL.fullmatch(cell)):
            cell = whole[1] + self.whole
        if self.answers and cell.lower() in _ANSWERS:
            cell = self.answers[_ANSWERS[cell.lower()]]
        return self.respellings.get(cell, cell)

    @cached_property
    def _blanks(self) -> frozenset[str]:
        usual = (
            words.MISSING.difference(self.kept)
            if self.tidy or self.form != "label"
            else frozenset()
        )
        return usual.union(self.missing, [""]) if usual or self.missing else usual

    def _labels(self, text: pa.Array) -> pa.Array:
        """Names and prose are all distinct, so it is worth seeing first that none changes."""
        listed = words.among(text, self._blanks.union(self.respellings))
        if self.pad or self.whole is not None:
            short = pc.less(pc.binary_length(text), self.pad)
            listed = pc.or_(listed, pc.or_(short, pc.match_substring(text, ".0")))
        changes = self.answers or self.whole or pc.any(listed).as_py()
        if changes or (self.tidy and not words.is_tidy(text)):
            return bulk.mapped(text, self.label, self.type)
        return text

    def _values(self, text: pa.Array, name: str, origin: str, start: int) -> pa.Array:
        if not (self.missing or self.aliases) and (values := self._plain(text)) is not None:
            return values
        text = words.trimmed(text)
        meant = dict(self.aliases) | ({"-": "0"} if self.nil and "-" not in self.missing else {})
        text = bulk.mapped(text, lambda cell: meant.get(cell, cell), text.type) if meant else text
        if (values := self._plain(text := words.without(text, self._blanks))) is not None:
            return values
        values = self._parsed(text)
        for cell in () if self.lenient else text.filter(values.is_null()).unique().to_pylist():
            if cell is not None and digest(cell) not in self.strays:
                raise self._misfit(name, origin, start + text.index(cell).as_py() + 1, cell)
        return values

    def _plain(self, text: pa.Array) -> pa.Array | None:
        """The values, if Arrow can read every cell."""
        if self.form == "whole" or (self.form == "number" and self.decimal != ","):
            return bulk.plain_numbers(text, self.type)
        times = bulk.plain_times(text) if self.form in ("date", "time") else None
        return None if times is None else times.cast(self.type, safe=False)

    def _parsed(self, text: pa.Array) -> pa.Array:
        """The values, with null where a cell does not fit."""
        if self.form in ("whole", "number"):
            return bulk.refilled(text, self._template).cast(self.type)
        if self.form == "boolean":
            return bulk.mapped(text, lambda cell: _ANSWERS.get(cell.lower()), self.type)
        starts, times = bulk.at_midnight(text)
        if self.form == "clock":
            return pc.divide(pc.add(bulk.mapped(starts, duration_of, pa.int64()), times), 1e6)
        days = bulk.mapped(starts, partial(instant_of, order=self.order or "dmy"), pa.int64())
        return pc.add(days, times).cast(pa.timestamp("us")).cast(self.type, safe=False)

    def _template(self, shape: str) -> str | None:
        numeral = Numeral.of(shape)
        if not numeral or not (self.lenient or numeral.unit in ("", "%", self.unit)):
            return None
        printed, digits = numeral.printed(self.decimal or "."), len(re.findall("[09]", shape))
        if not (printed and digits):
            return printed
        # Full-width digits stay in a shape, so those that are mixed with others have no place.
        return None if re.search("[０-９]", shape) else re.sub("[09]", "#", printed, count=digits)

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
