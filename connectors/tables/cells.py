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
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values)
    return pa.array([None if value is None else whole_text(value) for value in whole], pa.string())


def is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS)


def whole_text(value: object) -> str:
    """Half of a surrogate pair, as left by cutting text, is no Unicode, and becomes "?"."""
    text = str(value)
    return text if text.isascii() else text.encode(errors="replace").decode()


def ordinary_type(field: pa.Field) -> pa.DataType:
    """Arrow cannot take, sort or join polars' views of text, and knows nothing of periods."""
    held = field.type
    if pa.types.is_dictionary(held) and pa.types.is_string_view(held.value_type):
        return pa.dictionary(pa.int32(), pa.large_string())
    if _frequency(field):
        return pa.timestamp("us")
    return pa.large_string() if pa.types.is_string_view(held) else held


def ordinary(table: pa.Table) -> pa.Table:
    """The table with each column in its `ordinary_type`. A period becomes its first moment."""
    changed = {}
    for at, field in enumerate(table.schema):
        if (wanted := ordinary_type(field)) != field.type:
            chunks = [_converted(chunk, field, wanted) for chunk in table.column(at).chunks]
            changed[at] = pa.chunked_array(chunks, wanted)
    if not changed:
        return table
    columns = [changed.get(at, column) for at, column in enumerate(table.columns)]
    return pa.table(columns, names=table.column_names)


def _converted(chunk: pa.Array, field: pa.Field, wanted: pa.DataType) -> pa.Array:
    if pa.types.is_dictionary(wanted):
        indices, labels = chunk.indices.cast(pa.int32()), chunk.dictionary.cast(pa.large_string())
        return pa.DictionaryArray.from_arrays(indices, labels)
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
