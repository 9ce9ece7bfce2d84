"""Keys: putting rows in their order, and matching the rows of two tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamsel.data.frame import as_labels, as_numbers, as_seconds
from streamsel.data.schema import kind_of
from streamsel.errors import StreamselError

Positions = NDArray[np.int64]
Key = str | Sequence[str]

HOLDS = {"number": "numbers", "category": "text", "time": "times", None: "bytes or lists"}


def key_columns(key: Key | None) -> tuple[str, ...]:
    columns = () if key is None else (key,) if isinstance(key, str) else key
    if not isinstance(columns, list | tuple) or not all(isinstance(c, str) for c in columns):
        raise StreamselError(f"{key!r} is not a column's name or a list of names.")
    return tuple(dict.fromkeys(columns))


def aliases(count: int) -> list[str]:
    """What the columns of a key are called in the tables that are made here."""
    return [f"k{i}" for i in range(1, count + 1)]


def key_order(keys: pa.Table) -> Positions:
    """The rows by rising key. Text is in the order of its bytes, whatever the database's is."""
    ranks = [_ranks(column) for column in reversed(keys.columns)]
    return np.lexsort(ranks).astype(np.int64)


def like(ours: pa.Table, theirs: pa.Table) -> pa.Table:
    """Their key under our names, with times where ours are. They may come as text or seconds."""
    columns = theirs.columns
    for at, (field, column) in enumerate(zip(ours.schema, columns, strict=True)):
        if kind_of(field.type) == "time" and kind_of(column.type) != "time":
            view = as_numbers if kind_of(column.type) == "number" else as_seconds
            seconds = pa.array(view(column, field.name), from_pandas=True)
            columns[at] = seconds.cast(pa.int64()).cast(pa.timestamp("s"))
    return pa.table(columns, names=ours.column_names)


def complete(keys: pa.Table) -> Positions:
    """The rows in which no part of the key is null."""
    return np.asarray(_comparable_rows(keys, "row")["row"])


def repeats(keys: pa.Table) -> Positions:
    """The rows that repeat the key of an earlier row."""
    rows = _comparable_rows(keys, "row")
    firsts = rows.group_by(aliases(keys.num_columns)).aggregate([("row", "min")])
    return np.setdiff1d(rows["row"], firsts["row_min"])


def pairs(
    ours: pa.Table, theirs: pa.Table, title: str, nulls: bool = False
) -> tuple[Positions, Positions]:
    """Every pair of our row and their row with equal keys. Only with `nulls` do those match."""
    theirs = like(ours, theirs)
    for name, one, other in zip(ours.column_names, ours.columns, theirs.columns, strict=True):
        kinds = [_kind(c) for c in (one, other) if c.null_count < len(c)]
        if len(set(kinds)) > 1:
            raise StreamselError(
                f"The key {name!r} holds {kinds[0]} in the first source but {kinds[1]} in "
                f"{title}. CAST one of them in its query."
            )
    left, right = _comparable_rows(ours, "ours", nulls), _comparable_rows(theirs, "theirs", nulls)
    both = left.join(right, aliases(ours.num_columns), join_type="inner", use_threads=False)
    return np.asarray(both["ours"]), np.asarray(both["theirs"])


def matches(ours: pa.Table, theirs: pa.Table, title: str, nulls: bool = False) -> pa.Array:
    """For each of our rows, a row of theirs with its key, or null."""
    our_rows, their_rows = pairs(ours, theirs, title, nulls)
    found = np.full(len(ours), -1)
    found[our_rows] = their_rows
    return pa.array(found, mask=found < 0)


def shown(keys: pa.Table, row: Any) -> str:
    parts = []
    for name, cell in zip(keys.column_names, keys.slice(row, 1).columns, strict=True):
        text = "null" if cell.null_count else _comparable(cell, name)[0].as_py()
        if kind_of(cell.type) == "time" and not cell.null_count:
            text = str(np.datetime64(int(text), "s")).removesuffix("T00:00:00")
        parts.append(f"{name} = {text}")
    return ", ".join(parts)


def _kind(column: Any) -> str:
    coded = pa.types.is_dictionary(column.type)
    return HOLDS[kind_of(column.type.value_type if coded else column.type)]


def _comparable(column: Any, name: str) -> pa.Array:
    """Text that is equal where the values are. Times are compared to the second."""
    if "binary" in str(column.type):
        return pa.array([v and v.hex() for v in column.to_pylist()], pa.large_string())
    if kind_of(column.type) == "time":
        column = pa.array(as_seconds(column, name), from_pandas=True).cast(pa.int64())
    return as_labels(column, name).cast(pa.large_string())


def _comparable_rows(keys: pa.Table, position: str, nulls: bool = False) -> pa.Table:
    """The keys that have no null, or with `nulls` all, each with its row's `position`."""
    texts = map(_comparable, keys.columns, keys.column_names)
    columns = [*(text.fill_null("\0") if nulls else text for text in texts), np.arange(len(keys))]
    return pa.table(columns, names=[*aliases(keys.num_columns), position]).drop_null()


def _ranks(column: Any) -> Any:
    if not len(column) or pa.types.is_nested(column.type):
        return np.zeros(len(column))
    return pc.rank(column, tiebreaker="dense").to_numpy()
