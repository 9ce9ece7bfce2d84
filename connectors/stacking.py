"""Tables put one below the other, though their columns and types may differ, and cut again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from streamsel.data.frame import as_labels, as_numbers, as_seconds
from streamsel.data.schema import kind_of


def stack(tables: Sequence[pa.Table]) -> pa.Table:
    """A column is missing in the rows of a table that lacks it."""
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    types = defaultdict(set)
    for field in (field for table in tables for field in table.schema):
        types[field.name].add(field.type)
    return pa.concat_tables((_in_common(t, types) for t in tables), promote_options="default")


def _in_common(table: pa.Table, types: Mapping[str, set[pa.DataType]]) -> pa.Table:
    """A column that has several `types` becomes numbers, times, or else labels."""
    for at, name in enumerate(table.column_names):
        if len(types[name]) == 1:
            continue
        if (kinds := set(map(kind_of, types[name]))) == {"number"}:
            column = pa.array(as_numbers(table[at], name), from_pandas=True)
        elif kinds == {"time"}:
            column = pa.array(as_seconds(table[at], name), pa.int64(), from_pandas=True)
            column = column.cast("timestamp[s]")
        else:
            column = as_labels(table[at], name).cast(pa.string())
        table = table.set_column(at, name, column)
    return table


def rebatched(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """The same rows in tables of `size`. The last may be shorter."""
    waiting: list[pa.Table] = []
    room = size
    for table in tables:
        while len(table) >= room:
            yield pa.concat_tables([*waiting, table.slice(0, room)])
            table, waiting, room = table.slice(room), [], size
        if len(table):
            waiting.append(table)
            room -= len(table)
    if waiting:
        yield pa.concat_tables(waiting)
