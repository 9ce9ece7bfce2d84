"""A sheet of a workbook (xlsx, xls, xlsb, ods), as a table of text."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from streamsel.connectors.reading import Reading, explained, option
from streamsel.connectors.tables.cells import as_cells
from streamsel.connectors.text.body import Body
from streamsel.connectors.text.layout import SAMPLE_ROWS
from streamsel.connectors.text.pipe import Fault, Pipe
from streamsel.data.schema import Schema
from streamsel.errors import require, unknown


class Sheet:
    def __init__(
        self, pipe: Pipe, reading: Reading, names: Sequence[str] | None, schema: Schema | None
    ) -> None:
        calamine = require("python_calamine", "excel")
        with explained(pipe.origin, "a workbook"), open(pipe.saved(), "rb") as content:
            book = calamine.CalamineWorkbook.from_filelike(content)
            sheet = _chosen(book, reading, schema)
        # From the sheet's first row, and from its first column in use.
        rows = [row[len(row) - sheet.width :] for row in sheet.iter_rows()] if sheet.start else []
        self._before = reading.skip_rows or 0
        self._columns = list(map(as_cells, zip(*rows[self._before :], strict=True)))
        sample: list[Any] = list(zip(*(c[:SAMPLE_ROWS] for c in self._columns), strict=True))
        self.body = Body(sample, reading, names, schema, pipe.origin)
        self.body.settings |= {"format": "xlsx", "sheet": sheet.name}
        if reading.sheet is None and (count := len(book.sheet_names)) > 1:
            note = f"Read the sheet {sheet.name!r} of {count}; see {option('sheet')}."
            self.body.notes.insert(0, note)

    def __iter__(self) -> Iterator[pa.Table | Fault]:
        rows: Any = enumerate(zip(*self._columns, strict=True), self._before + 1)
        numbered = [(line, row, True) for line, row in rows][self.body.layout.start :]
        return self.body.cleaned([self.body.irregular(numbered)])


def _chosen(book: Any, reading: Reading, schema: Schema | None) -> Any:
    """The named sheet, or that of the training file, or the visible one with the most cells."""
    if reading.sheet not in (None, *book.sheet_names):
        raise unknown("sheet", reading.sheet, book.sheet_names)
    named = reading.sheet or (schema.reading.get("sheet") if schema else None)
    visible = [s.name for s in book.sheets_metadata if "Hidden" not in str(s.visible)]
    candidates = [named] if named in book.sheet_names else visible or book.sheet_names
    load = partial(book.get_sheet_by_name, load_merged_cells=False)
    return max(map(load, candidates), key=lambda sheet: sheet.height * sheet.width)
