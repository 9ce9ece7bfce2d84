"""Python objects, and the types of other libraries, as ordinary Arrow columns."""

import datetime as dt
import json
import numbers
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.errors import require

_PLAIN = {bool, int, float, str, bytes, dt.date, dt.datetime, dt.time, dt.timedelta}
_NUMBERS = (numbers.Real, Decimal, np.bool_)
_DECIMAL_COMMA = re.compile(r"\W*(\d+,(\d\d?|\d{4,})|\d{1,3}(\.\d{3})+,\d+)\W*")
_WHOLE = re.compile(r"-?\d{1,38}")


def array_of(values: Sequence[Any]) -> pa.Array:
    """None is missing. Values of several types are all numbers, all times, or else labels."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) <= 1 and kinds <= _PLAIN:
        with suppress(OverflowError, UnicodeError):
            return pa.array(values)
    if kinds <= {int, Decimal} and all(_WHOLE.fullmatch(str(v or 0)) for v in values):
        return pa.array(values, pa.decimal128(38, 0))  # They may be keys, which a float would cut.
    if all(issubclass(kind, _NUMBERS) for kind in kinds):
        return pa.array([None if v is None else float(v) for v in values], pa.float64())
    if all(issubclass(kind, dt.date) for kind in kinds):
        return pa.array([v and _naive(v) for v in values], pa.timestamp("us"))
    return as_label_array(values)


def as_label_array(values: Sequence[Any]) -> pa.Array:
    return pa.array(as_cells(values), pa.string())


def as_cells(values: Sequence[Any]) -> list[str | None]:
    """One column's values as text. Its numbers take the decimal mark that its texts have."""
    texts = (value for value in values if isinstance(value, str) and "," in value)
    mark = "," if any(map(_DECIMAL_COMMA.fullmatch, texts)) else "."
    return [None if value is None else _cell(value, mark) for value in values]


def _cell(value: object, mark: str) -> str:
    if isinstance(value, dt.timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return str(int(value) if value.is_integer() and abs(value) < 1e15 else value).replace(
            ".", mark
        )
    return whole_text(value)


def is_list(held: pa.DataType) -> bool:
    return isinstance(held, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def whole_text(value: object) -> str:
    """Half of a surrogate pair, as left by cutting text, is no Unicode, and becomes "?"."""
    text = str(value)
    return text if text.isascii() else text.encode(errors="replace").decode()


def ordinary_field(field: pa.Field) -> pa.Field:
    """Arrow cannot take, sort or join polars' views of text, and knows nothing of periods."""
    held = field.type
    if pa.types.is_dictionary(held) and pa.types.is_string_view(held.value_type):
        return field.with_type(pa.dictionary(pa.int32(), pa.large_string(), held.ordered))
    if _frequency(field):
        return field.with_type(pa.timestamp("us"))
    return field.with_type(pa.large_string()) if pa.types.is_string_view(held) else field


def ordinary(table: pa.Table) -> pa.Table:
    """The table with each column as an `ordinary_field`. A period becomes its first moment."""
    for at, field in enumerate(table.schema):
        if (wanted := ordinary_field(field)) is not field:
            chunks = [_converted(chunk, field, wanted.type) for chunk in table.column(at).chunks]
            table = table.set_column(at, field.name, pa.chunked_array(chunks, wanted.type))
    return table


def _converted(chunk: pa.Array, field: pa.Field, wanted: pa.DataType) -> pa.Array:
    if pa.types.is_dictionary(wanted):
        indices, labels = chunk.indices.cast(pa.int32()), chunk.dictionary.cast(pa.large_string())
        return pa.DictionaryArray.from_arrays(indices, labels, ordered=wanted.ordered)
    if not (frequency := _frequency(field)):
        return chunk.cast(wanted)
    pandas = require("pandas", "demo")
    ordinals = getattr(chunk, "storage", chunk).fill_null(pandas.NaT.value).to_numpy()
    periods = pandas.arrays.PeriodArray(ordinals.copy(), pandas.PeriodDtype(frequency))
    return pa.array(periods.to_timestamp().to_numpy(), from_pandas=True).cast(wanted, safe=False)


def _frequency(field: pa.Field) -> str | None:
    """That of a column of periods. Their type is known to Arrow only once pandas has used it."""
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return str(field.type.freq)
    marks = field.metadata or {}
    if marks.get(b"ARROW:extension:name") == b"pandas.period":
        return str(json.loads(marks[b"ARROW:extension:metadata"])["freq"])
    return None


def _naive(moment: dt.date) -> dt.datetime:
    if not isinstance(moment, dt.datetime):
        return dt.datetime.combine(moment, dt.time())
    return moment.astimezone(dt.UTC).replace(tzinfo=None) if moment.tzinfo else moment
