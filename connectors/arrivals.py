"""CSV, JSON lines or Arrow batches, read as they arrive and never held whole."""

import io
import re
from collections.abc import Iterator
from typing import TypeAlias

import pyarrow as pa

from streamsel.connectors.files import format_of
from streamsel.connectors.reading import Reading, explained
from streamsel.connectors.tables.cells import ordinary
from streamsel.connectors.tables.columnar import IpcStore
from streamsel.connectors.tables.memory import MemorySource
from streamsel.connectors.text.delimited import Delimited
from streamsel.connectors.text.json_lines import Record, record_blocks, sound, table_of
from streamsel.connectors.text.pipe import Fault, Pipe
from streamsel.connectors.values.columns import with_types
from streamsel.data.schema import Schema
from streamsel.data.source import Source
from streamsel.data.storage import Json

Block: TypeAlias = pa.Table | list[Record | Fault] | Fault


def arriving_format(pipe: Pipe, reading: Reading, lines: int) -> str | None:
    """The format, if its rows can be read as they arrive. CSV is judged by `lines` lines."""
    if format_of(pipe, reading) == "csv":
        pipe.look((reading.skip_rows or 0) + lines)
    whole = re.match(rb"ARROW1|\W*\[\s*\{", pipe.head[:200].replace(b"\0", b""))
    form = format_of(pipe, reading)
    return form if form in ("csv", "jsonl", "arrow") and not whole else None


class Arrivals:
    """Tables, lists of JSON's records, and faults. Text is left as it is written."""

    def __init__(
        self, pipe: Pipe, form: str, reading: Reading, schema: Schema | None, *, tolerant: bool
    ) -> None:
        self._pipe, self._reading, self._tolerant = pipe, reading, tolerant
        #: How the text is laid out, as a schema records it, and its columns without a name.
        self.settings: Json = {"format": form} | ({"header": True} if form == "jsonl" else {})
        self.unnamed: list[str] = []
        self._blocks = self._read(form, reading, schema)

    def __iter__(self) -> Iterator[Block]:
        with self._pipe:
            yield from filter(len, self._blocks)

    def source(self, block: Block, schema: Schema) -> Source:
        """A block with its columns read as in training. A fault is an error."""
        (block,) = sound([block])
        table = table_of(sound(block), schema.names or [""]) if isinstance(block, list) else block
        cells = MemorySource([table], self._pipe.origin).changed(settings=self.settings)
        return with_types(cells, self._reading, schema)

    def _read(self, form: str, reading: Reading, schema: Schema | None) -> Iterator[Block]:
        pipe = self._pipe
        if form == "csv":
            rows = Delimited(pipe, reading, None, schema, tolerant=self._tolerant)
            self.settings, self.unnamed = rows.body.settings, rows.body.unnamed
            yield from rows
        elif form == "jsonl":
            needed = schema.names if schema else ()
            yield from record_blocks(pipe, reading.encoding, needed, tolerant=self._tolerant)
        else:
            with explained(pipe.origin, IpcStore.format):
                yield from (
                    ordinary(pa.table(b)) for b in pa.ipc.open_stream(io.BufferedReader(pipe))
                )
