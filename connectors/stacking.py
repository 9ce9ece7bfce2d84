"""Tables put one below the other, though their columns and types may differ, and cut again."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from streamsel.data.frame import as_labels, as_numbers, as_seconds
from streamsel.data.schema import kind_of


def stack(tables: Sequence[pa.Table]) -> pa.Table:
    """A column is missing in the rows of a table that lacks it."""
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    names = dict.fromkeys(name for table in tables for name in table.column_names)
    held = [dict(zip(table.column_names, table.columns, strict=True)) for table in tables]
    lengths = [len(table) for table in tables]
    return pa.table({n: _column([one.get(n) for one in held], lengths, n) for n in names})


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


def _column(pieces: list[Any], lengths: list[int], name: str) -> pa.ChunkedArray:
    types = {piece.type for piece in pieces if piece is not None}
    if len(types) > 1:
        kinds = {kind_of(one) for one in types}
        pieces = [piece if piece is None else _in_common(piece, name, kinds) for piece in pieces]
    common = next(piece.type for piece in pieces if piece is not None)
    filled = (pa.nulls(n, common) if p is None else p for p, n in zip(pieces, lengths, strict=True))
    return pa.chunked_array([chunk for p in filled for chunk in pa.chunked_array(p).chunks], common)


def _in_common(piece: Any, name: str, kinds: set[Any]) -> pa.Array:
    if kinds == {"number"}:
        return pa.array(as_numbers(piece, name), from_pandas=True)
    if kinds == {"time"}:
        return pa.array(as_seconds(piece, name), pa.int64(), from_pandas=True).cast("timestamp[s]")
    return as_labels(piece, name).cast(pa.string())
