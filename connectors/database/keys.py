"""Keys: putting rows in their order, and matching the rows of two tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamsel.data.frame import as_labels, as_seconds
from streamsel.data.schema import Kind, kind_of
from streamsel.errors import StreamselError

Codes = NDArray[np.int64]
Key = str | Sequence[str]

_HOLDS = {"number": "numbers", "category": "text", "time": "times", None: "bytes or lists"}


def key_columns(key: Key | None) -> tuple[str, ...]:
    columns = () if key is None else (key,) if isinstance(key, str) else key
    if not isinstance(columns, list | tuple) or not all(isinstance(c, str) for c in columns):
        raise StreamselError(f"{key!r} is not a column's name or a list of names.")
    return tuple(dict.fromkeys(columns))


def key_order(keys: pa.Table) -> Codes:
    """The rows by rising key. Text is in the order of its bytes, whatever the database's is."""
    ranks = [_ranks(column) for column in reversed(keys.columns)]
    return np.lexsort(ranks).astype(np.int64)


def kinds_like(keys: pa.Table) -> dict[str, Kind]:
    """Kinds under which another table's text is read as these keys were."""
    return {f.name: "time" if kind_of(f.type) == "time" else "category" for f in keys.schema}


def codes(keys: pa.Table) -> Codes:
    """One whole number for each distinct key, and -1 where part of the key is null."""
    return _combined(list(map(_comparable, keys.columns, keys.column_names)))


def repeats(keys: pa.Table) -> tuple[int, str]:
    """How many rows repeat the key of an earlier row, and one such key."""
    coded = codes(keys)
    repeated = coded >= 0
    repeated[np.unique(coded, return_index=True)[1]] = False
    return int(repeated.sum()), shown(keys, int(repeated.argmax())) if repeated.any() else ""


def shared_codes(ours: pa.Table, theirs: pa.Table, title: str) -> tuple[Codes, Codes]:
    """`codes` for two tables, equal where their keys are."""
    columns = []
    for name, one, other in zip(ours.column_names, ours.columns, theirs.columns, strict=True):
        kinds = [_kind(c) for c in (one, other) if c.null_count < len(c)]
        if len(set(kinds)) > 1:
            raise StreamselError(
                f"The key {name!r} holds {kinds[0]} in the first source but {kinds[1]} in "
                f"{title}. CAST one of them in its query."
            )
        columns.append(pa.concat_arrays([_comparable(one, name), _comparable(other, name)]))
    coded = _combined(columns)
    return coded[: len(ours)], coded[len(ours) :]


def matches(ours: Codes, theirs: Codes) -> Codes:
    """For each of our rows, a row of theirs with its key, or -1."""
    row_of = np.full(max(ours.max(initial=0), theirs.max(initial=0)) + 2, -1, np.int64)
    row_of[theirs] = np.arange(len(theirs))
    row_of[-1] = -1  # A null key matches nothing.
    return row_of[ours]


def shown(keys: pa.Table, row: int) -> str:
    pairs = []
    for name, cell in zip(keys.column_names, keys.slice(row, 1).columns, strict=True):
        text = "null" if cell.null_count else _comparable(cell, name)[0].as_py()
        if kind_of(cell.type) == "time" and not cell.null_count:
            text = str(np.datetime64(int(text), "s")).removesuffix("T00:00:00")
        pairs.append(f"{name} = {text}")
    return ", ".join(pairs)


def _kind(column: Any) -> str:
    coded = pa.types.is_dictionary(column.type)
    return _HOLDS[kind_of(column.type.value_type if coded else column.type)]


def _comparable(column: Any, name: str) -> pa.Array:
    """Text that is equal where the values are. Times are compared to the second."""
    if pa.types.is_binary(column.type) or pa.types.is_fixed_size_binary(column.type):
        return pa.array([v and v.hex() for v in column.to_pylist()], pa.large_string())
    if kind_of(column.type) == "time":
        column = pa.array(as_seconds(column, name), from_pandas=True).cast(pa.int64())
    elif pa.types.is_decimal(column.type) and column.type.scale == 0:
        column = column.cast(pa.string())  # A double would merge long neighbouring keys.
    return as_labels(column, name).cast(pa.large_string())


def _combined(columns: Sequence[pa.Array]) -> Codes:
    combined = np.zeros(len(columns[0]), np.int64)
    null = np.zeros(len(combined), bool)
    for position, column in enumerate(columns):
        encoded = column.dictionary_encode()
        part = encoded.indices.fill_null(-1).to_numpy()
        null |= part < 0
        combined = combined * (len(encoded.dictionary) + 1) + part
        if position:
            combined = np.unique(combined, return_inverse=True)[1]
    return np.where(null, -1, combined)


def _ranks(column: Any) -> Any:
    if pa.types.is_nested(column.type):
        return np.zeros(len(column))
    return pc.rank(column, tiebreaker="dense").to_numpy()
