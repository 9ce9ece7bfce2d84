"""The rows under a header as batches of text, without the rows that are not data."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamsel.connectors.limits import SHARD_BYTES
from streamsel.connectors.named import NamedSource
from streamsel.connectors.reading import option
from streamsel.connectors.spellings import trimmed
from streamsel.connectors.spool import spool
from streamsel.connectors.tables.memory import MemorySource
from streamsel.connectors.text.layout import Layout, Row, filled, is_value
from streamsel.connectors.text.numerals import mask
from streamsel.errors import StreamselError

_BATCH_BYTES = 16 << 20
#: What a Python string costs beyond its characters.
_CELL_OVERHEAD = 56
_MAX_FOOTER = 30
_TOTAL = re.compile(r"(grand |overall )?totals?:?|sum(me)?:?|gesamt(summe)?:?", re.IGNORECASE)


def text_schema(names: Sequence[str]) -> pa.Schema:
    return pa.schema([pa.field(name, pa.string()) for name in names])


def hold(batches: Iterable[pa.RecordBatch], schema: pa.Schema, origin: str) -> NamedSource:
    """Batches as a source: in memory while they are few, else in a temporary file."""
    held: deque[pa.RecordBatch] = deque()
    size, rest = 0, iter(batches)
    for batch in rest:
        held.append(batch)
        if (size := size + batch.get_total_buffer_size()) > SHARD_BYTES:
            released = (held.popleft() for _ in range(len(held)))
            return spool(chain(released, rest), schema, origin=origin)
    return MemorySource([pa.Table.from_batches(held, schema)], origin)


def batched(rows: Iterable[Row], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Rows of the schema's width as batches, with null for an empty cell."""

    def batch(some: list[Row]) -> pa.RecordBatch:
        columns = zip(*some, strict=True)
        arrays = [pa.array([cell or None for cell in column], pa.string()) for column in columns]
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    pending: list[Row] = []
    size = 0
    for row in rows:
        pending.append(row)
        if (size := size + sum(map(len, row)) + _CELL_OVERHEAD * len(row)) > _BATCH_BYTES:
            yield batch(pending)
            pending, size = [], 0
    if pending:
        yield batch(pending)


class Body:
    """Tells the data from what else lies below a header, and notes what it leaves out.

    With `keep_empty`, a row of empty cells is a case with nothing known. Leaving it out would
    shift every later prediction against its row.
    """

    def __init__(
        self, layout: Layout, footer: int | None, origin: str, *, keep_empty: bool
    ) -> None:
        self._layout, self._footer, self._origin = layout, footer, origin
        self._keep_empty = keep_empty or layout.width == 1
        self.notes: list[str] = []

    def regular(self, rows: Iterable[tuple[int, Row]]) -> Iterator[Row]:
        """Numbered rows of any width, as rows of the table's width."""
        width = self._layout.width
        odd: list[tuple[int, Row]] = []
        for line, row in self._above_footer(rows):
            if len(row) == width or (len(row) > width and not filled(row[width:])):
                if odd and filled(row):
                    raise self._ragged(*odd[0])
                yield row if len(row) == width else row[:width]
            elif not filled(row):
                if width == 1:
                    yield [""]
            elif row[0].startswith("#") and filled(row) == 1:
                self._note(f"Skipped comments, first on line {line:,}.", "Skipped comments")
            else:
                odd.append((line, row))
                remark = filled(row) <= max(1, width // 3) and not is_value(row[0])
                fits = len(row) < width and (remark or _TOTAL.fullmatch(row[0].strip()))
                if self._footer is not None or not fits or len(odd) > _MAX_FOOTER:
                    raise self._ragged(*odd[0])
        if odd:
            self._note_footer([row for _, row in odd])

    def cleaned(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Without empty rows, repeats of the header, and totals or remarks at the end."""
        last = None
        empty = repeats = 0
        header = self._layout.header
        for batch in batches:
            blank = _rows_where(batch, lambda _, c: pc.equal(trimmed(c), "").fill_null(True))
            repeat = np.zeros(len(batch), bool)
            if header is not None and filled(header) > 1:
                repeat = _rows_where(
                    batch, lambda at, c: pc.equal(trimmed(c.fill_null("")), header[at])
                )
            empty, repeats = empty + int(blank.sum()), repeats + int(repeat.sum())
            if (unwanted := repeat if self._keep_empty else blank | repeat).any():
                batch = batch.filter(~unwanted)
            if last is not None and len(batch) <= _MAX_FOOTER < len(last):
                batch = pa.concat_batches([last, batch])  # A footer may straddle two batches.
            elif last is not None:
                yield last
            last = batch
        if empty:
            verb = "Kept" if self._keep_empty else "Skipped"
            self.notes.append(f"{verb} {empty:,} empty row(s).")
        if repeats:
            self.notes.append(f"Skipped {repeats:,} repeat(s) of the header among the rows.")
        if last is not None:
            yield last if self._footer is not None else last.slice(0, self._data_rows(last))

    def _above_footer(self, rows: Iterable[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
        if not self._footer:
            yield from rows
            return
        held: deque[tuple[int, Row]] = deque()
        count = 0
        for numbered in rows:
            held.append(numbered)
            count += bool(filled(numbered[1]))
            while count > self._footer:
                count -= bool(filled(held[0][1]))
                yield held.popleft()

    def _data_rows(self, batch: pa.RecordBatch) -> int:
        """The number of rows above a total, or above remarks in a column of values."""
        if batch.num_columns < 2:
            return len(batch)
        tail = batch.slice(max(0, len(batch) - 200)).select(
            range(batch.num_columns)[self._layout.margin :][:40]
        )
        rows = list(zip(*(trimmed(c.fill_null("")).to_pylist() for c in tail.columns), strict=True))
        footer: list[Row] = []
        end = len(rows)
        for at in range(len(rows) - 1, max(1, len(rows) - _MAX_FOOTER), -1):
            if not any(row := rows[at]):
                continue
            column = next(column for column, cell in enumerate(row) if cell)
            above = [other[column] for other in rows[:at] if other[column]]
            total = _TOTAL.fullmatch(row[column]) and row[column] not in above
            remark = column == 0 and filled(row) == 1 and not is_value(row[0])
            if not (total or (remark and 2 * sum(map(is_value, above)) > len(above))):
                break
            footer.insert(0, row)
            end = at
        if footer:
            self._note_footer(footer)
        return len(batch) - (len(rows) - end)

    def _note_footer(self, rows: Sequence[Row]) -> None:
        shown = " ".join(filter(None, rows[0]))[:60]
        self.notes.append(
            f"Skipped {len(rows)} row(s) of totals or remarks below the table, from {shown!r}; "
            f"see {option('skip_footer')}."
        )

    def _note(self, note: str, topic: str) -> None:
        if not any(other.startswith(topic) for other in self.notes):
            self.notes.append(note)

    def _ragged(self, line: int, row: Row) -> StreamselError:
        return StreamselError(
            f"Line {line:,} of {self._origin} has {len(row):,} cell(s) where the table has "
            f"{self._layout.width:,}; it starts {row[0][:40]!r}. Correct that line, and quote any "
            f"cell that holds the separator. Or see {option('delimiter')}, {option('skip_rows')} "
            f"and {option('skip_footer')}."
        )


def _rows_where(batch: pa.RecordBatch, test: Callable[[int, Any], Any]) -> NDArray[np.bool_]:
    """The rows whose every cell passes. The first column nearly always rules them all out."""
    rows = np.ones(len(batch), bool)
    for at in range(batch.num_columns):
        rows = rows & mask(test(at, batch.column(at)))
        if not rows.any():
            break
    return rows
