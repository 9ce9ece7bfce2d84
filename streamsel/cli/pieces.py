"""DATA for a saved model, a piece at a time: as piped rows arrive, or a long table in batches."""

import io
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from streamsel.cli.inputs import DataFlags, open_for
from streamsel.errors import StreamselError

if TYPE_CHECKING:
    import pyarrow as pa

    from streamsel.data.source import Source
    from streamsel.fitted import Model


class Piece(NamedTuple):
    rows: "Source"
    key: "pa.Table | None"


def pieces(model: "Model", data: str, flags: DataFlags) -> Iterator[Piece]:
    from streamsel.connectors.rows import row_batches, unconverted
    from streamsel.connectors.tables.memory import MemorySource
    from streamsel.model.batches import batch_rows

    size = batch_rows(model)
    for source, whole in _sources(model, data, flags, model.key):
        if whole and (source.n_rows <= size or not model.columns):
            yield Piece(source, flags.key_column(source, model.key))
            continue
        key = flags.key or (model.key if model.key in source.names else None)
        keys = row_batches(unconverted(source), [key], size) if key else None
        for table in row_batches(source, model.columns or source.names[:1], size):
            yield Piece(MemorySource([table]), None if keys is None else next(keys))


def arriving(model: "Model", data: str, flags: DataFlags, *roles: str) -> "Iterator[Source]":
    """DATA for the model's columns and those named in `roles`: whole, or as it arrives."""
    return (source for source, _ in _sources(model, data, flags, *roles))


def _sources(
    model: "Model", data: str, flags: DataFlags, *roles: str | None
) -> "Iterator[tuple[Source, bool]]":
    """Each source, and whether it is the whole. Piped input that soon ends is read as a file is."""
    if data != "-" or flags.given() & {"query", "table", "param", "related"}:
        yield open_for(model, data, flags, *roles), True
        return
    from streamsel.connectors.text.arrivals import Arrivals, Pipe
    from streamsel.data.schema import ColumnSpec

    pipe, reading = Pipe(data), flags.reading()
    pipe.look((reading.skip_rows or 0) + 1 + (reading.header is not False))
    pipe.drain()
    if pipe.ended or (form := pipe.form(reading)) is None:
        standard, sys.stdin = sys.stdin, io.TextIOWrapper(io.BufferedReader(pipe))
        try:
            source = open_for(model, data, flags, *roles)
        finally:
            sys.stdin = standard
        yield source, True
        return
    schema = model.schema.only([*model.columns, *filter(None, roles)])
    if flags.key is not None and flags.key not in schema.names:
        schema = replace(schema, columns=(*schema.columns, ColumnSpec(flags.key, "category")))
    empty = True
    for source in Arrivals(pipe, form, reading, schema, tolerant=False).sources():
        empty = False
        yield source, False
    if empty:
        raise StreamselError("Standard input ended before it had a row.")
