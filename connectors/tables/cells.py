"""Python objects, from a frame or from a database's driver, as one Arrow column."""

import datetime as dt
import numbers
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

_PLAIN = {bool, int, float, str, bytes, dt.date, dt.datetime, dt.time, dt.timedelta}
_NUMBERS = (numbers.Real, Decimal, np.bool_)
_WHOLE = re.compile(r"-?\d{1,38}")


def array_of(values: Sequence[Any]) -> pa.Array:
    """None is missing. Values of several types are all numbers, all times, or else labels."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) <= 1 and kinds <= _PLAIN:
        with suppress(OverflowError):
            return pa.array(values)
    if kinds <= {int, Decimal} and all(_WHOLE.fullmatch(str(v or 0)) for v in values):
        return pa.array(values, pa.decimal128(38, 0))  # They may be keys, which a float would cut.
    if all(issubclass(kind, _NUMBERS) for kind in kinds):
        return pa.array([None if v is None else float(v) for v in values], pa.float64())
    if all(issubclass(kind, dt.date) for kind in kinds):
        return pa.array(np.array([str(v or "NaT")[:19] for v in values], "datetime64[s]"))
    return as_label_array(values)


def as_label_array(values: Sequence[Any]) -> pa.Array:
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values)
    return pa.array([None if value is None else str(value) for value in whole], pa.string())


def is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS)
