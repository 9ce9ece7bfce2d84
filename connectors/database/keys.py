"""Keys: putting rows in their order, and bringing the rows of one table beside another's."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamsel.connectors.spool import spool
from streamsel.connectors.tables.source import TableSource, shard_spans
from streamsel.data.frame import as_labels, as_numbers, as_seconds
from streamsel.data.schema import kind_of
from streamsel.data.source import Source
from streamsel.errors import StreamselError

Positions = NDArray[np.int64]
Key = str | Sequence[str]

HOLDS = {"number": "numbers", "category": "text", "time": "times", None: "bytes or lists"}


def key_columns(key: Key | None) -> tuple[str, ...]:
    columns = () if key is None else (key,) if isinstance(key, str) else key
    if not isinstance(columns, list | tuple) or not all(isinstance(c, str) for c in columns):
        raise StreamselError(f"{key!r} is not a column's name or a list of names.")
    return tuple(dict.fromkeys(columns))


def read(source: Source, names: Sequence[str]) -> pa.Table:
    """Columns as they are compared: times as times, and other text as it was written."""
    table = source.read(list(dict.fromkeys(names)))
    times = {field.name for field in table.schema if kind_of(field.type) == "time"}
    return pa.table({n: table[n] if n in times else source.as_written(n) for n in names})


def key_order(keys: pa.Table) -> Positions:
    """The rows by rising key. Text is in the order of its bytes, whatever the database's is."""
    sortable = [c for c in reversed(keys.columns) if len(c) and not pa.types.is_nested(c.type)]
    ranks = [pc.rank(column, tiebreaker="dense").to_numpy() for column in sortable]
    return np.lexsort(ranks or [np.zeros(len(keys))]).astype(np.int64)


def like(ours: pa.Table, theirs: pa.Table, title: str) -> pa.Table:
    """Their key under our names, with times where ours are. They may come as text or seconds."""
    columns = []
    for name, one, other in zip(ours.column_names, ours.columns, theirs.columns, strict=True):
        if _holds(one) == "times" != _holds(other):
            view = as_numbers if _holds(other) == "numbers" else as_seconds
            seconds = pa.array(view(other, name), from_pandas=True)
            other = seconds.cast(pa.int64()).cast(pa.timestamp("s"))
        if _holds(one) != _holds(other) and all(c.null_count < len(c) for c in (one, other)):
            raise StreamselError(
                f"The key {name!r} holds {_holds(one)} in the first source but {_holds(other)} in "
                f"{title}. CAST one of them in its query."
            )
        columns.append(other)
    return pa.table(columns, names=ours.column_names)


def codes(keys: pa.Table, nulls: bool = False) -> pa.Array:
    """For each row, a text that is equal where keys are. Unless `nulls` match, one gives null."""
    texts = map(_comparable, keys.columns, keys.column_names)
    handling, separator = "replace" if nulls else "emit_null", pa.scalar("\0", pa.large_string())
    return pc.binary_join_element_wise(
        *texts, separator, null_handling=handling, null_replacement="\1"
    )


def repeats(keys: pa.Table) -> Positions:
    """The rows that repeat the key of an earlier row."""
    own = codes(keys)
    first = pc.index_in(own, own, skip_nulls=True).to_numpy(zero_copy_only=False)
    return np.flatnonzero(first < np.arange(len(keys)))


def matches(ours: pa.Table, theirs: pa.Table, title: str, nulls: bool = False) -> pa.Array:
    """For each of our rows, the first row of theirs with its key, or null."""
    return pc.index_in(codes(ours, nulls), codes(like(ours, theirs, title), nulls), skip_nulls=True)


def taken(
    source: TableSource, names: Mapping[str, str], rows: Any, title: str
) -> Iterator[TableSource]:
    """Some `rows` of the columns that `names` has new names for, a few columns at a time."""
    for slab in slabs(list(names), max(source.n_rows, len(rows))):
        table = source.read([names[name] for name in slab])
        table = pa.table({name: table[names[name]] for name in slab}).take(rows)
        yield spool(table.to_batches(), table.schema, origin=title)


def slabs(names: Sequence[str], n_rows: int) -> Iterator[Sequence[str]]:
    """The names in runs whose columns fit in memory together."""
    return (names[s.start : s.stop] for s in shard_spans([8.0 * n_rows] * len(names)))


def shown(keys: pa.Table, row: Any) -> str:
    parts = []
    for name, cell in zip(keys.column_names, keys.slice(row, 1).columns, strict=True):
        text = "null" if cell.null_count else _comparable(cell, name)[0].as_py()
        if _holds(cell) == "times" and not cell.null_count:
            text = str(np.datetime64(int(text), "s")).removesuffix("T00:00:00")
        parts.append(f"{name} = {text}")
    return ", ".join(parts)


def _holds(column: Any) -> str:
    coded = pa.types.is_dictionary(column.type)
    return HOLDS[kind_of(column.type.value_type if coded else column.type)]


def _comparable(column: Any, name: str) -> pa.Array:
    """Text that is equal where the values are. Times are compared to the second."""
    if "binary" in str(column.type):
        return pa.array([v if v is None else v.hex() for v in column.to_pylist()], "large_string")
    if _holds(column) == "times":
        column = pa.array(as_seconds(column, name), from_pandas=True).cast(pa.int64())
    return as_labels(column, name).cast(pa.large_string())
