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
#: Whole numbers are kept exact, since they may be keys of 20 digits.
WHOLE, LONG_WHOLE = r"^-?\d{1,38}$", pa.decimal128(38, 0)


def array_of(values: Sequence[Any]) -> pa.Array:
    """None is missing. Values of several types are all numbers, all times, or else labels."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) <= 1 and kinds <= _PLAIN:
        with suppress(OverflowError, UnicodeError):
            return pa.array(values)
    if kinds <= {int, Decimal} and all(re.match(WHOLE, str(v or 0)) for v in values):
        return pa.array(values, LONG_WHOLE)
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
        return str(value).removesuffix(".0").replace(".", mark)
    return whole_text(value)


def is_list(held: pa.DataType) -> bool:
    return isinstance(held, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def whole_text(value: object) -> str:
    """Half of a surrogate pair, as left by cutting text, is no Unicode, and becomes "?"."""
    text = str(value)
    return text if text.isascii() else text.encode(errors="replace").decode()


def ordinary(table: pa.Table) -> pa.Table:
    """Without polars' views of text, which Arrow cannot sort or join, and pandas' periods."""
    for at, field in enumerate(table.schema):
        if pa.types.is_string_view(held := field.type):
            column = table[at].cast(pa.large_string())
        elif pa.types.is_dictionary(held) and pa.types.is_string_view(held.value_type):
            column = table[at].cast(pa.dictionary(pa.int32(), pa.large_string(), held.ordered))
        elif frequency := _frequency(field):
            column = _first_moments(table[at].combine_chunks(), frequency)
        else:
            continue
        table = table.set_column(at, field.name, column)
    return table


def _first_moments(periods: pa.Array, frequency: str) -> pa.Array:
    pandas = require("pandas", "demo")
    ordinals = getattr(periods, "storage", periods).fill_null(pandas.NaT.value).to_numpy()
    starts = pandas.PeriodIndex.from_ordinals(ordinals, freq=frequency).to_timestamp()
    return pa.array(starts.to_numpy(), from_pandas=True).cast("timestamp[us]", safe=False)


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
