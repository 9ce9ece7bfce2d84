"""DATA for a saved model, a piece at a time: as piped rows arrive, or a long table in batches."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from streamsel.cli.inputs import DataFlags, schema_for
from streamsel.errors import StreamselError

if TYPE_CHECKING:
    import pyarrow as pa

    from streamsel.data.source import Source
    from streamsel.fitted import Model


class Piece(NamedTuple):
    rows: "Source"
    key: "pa.Table | None"
    model: "Model"


def pieces(
    model: "Model", data: str, flags: DataFlags, current: "Callable[[], Model] | None" = None
) -> Iterator[Piece]:
    """`current` gives the model for each piped block, once the block has arrived."""
    from streamsel.connectors.rows import row_batches, unconverted
    from streamsel.connectors.tables.memory import MemorySource
    from streamsel.model.batches import batch_rows

    for source, used, whole in _sources(current or (lambda: model), data, flags, model.key):
        size = batch_rows(used)
        if whole and (source.n_rows <= size or not used.columns):
            yield Piece(source, flags.key_column(source, used.key), used)
            continue
        key = flags.key_names(source, used.key)
        keys = row_batches(unconverted(source), key, size) if key else None
        for table in row_batches(source, used.columns or source.names[:1], size):
            yield Piece(MemorySource([table]), None if keys is None else next(keys), used)


def arriving(model: "Model", data: str, flags: DataFlags, *roles: str) -> "Iterator[Source]":
    """DATA for the model's columns and those named in `roles`: whole, or as it arrives."""
    return (source for source, _, _ in _sources(lambda: model, data, flags, *roles))


def _sources(
    current: "Callable[[], Model]", data: str, flags: DataFlags, *roles: str | None
) -> "Iterator[tuple[Source, Model, bool]]":
    """Each source, and whether it is the whole. Piped input that soon ends is read as a file is."""
    model = current()
    if data != "-" or flags.given() & {"query", "table", "param", "related"}:
        yield flags.open(data, schema=schema_for(model, *roles)), model, True
        return
    from streamsel.connectors.arrivals import Arrivals, arriving_format
    from streamsel.connectors.text.pipe import open_pipe

    pipe, reading = open_pipe(data, live=True), flags.reading()
    form = arriving_format(pipe, reading, 1 + (reading.header is not False))
    pipe.drain()
    if pipe.ended or form is None:
        yield flags.open(pipe, schema=schema_for(model, *roles)), model, True
        return
    arrivals = Arrivals(pipe, form, reading, flags.keyed(schema_for(model, *roles)), tolerant=False)
    block = None
    for block in arrivals:
        model = current()
        yield arrivals.source(block, flags.keyed(schema_for(model, *roles))), model, False
    if block is None:
        raise StreamselError("Standard input ended before it had a row.")
