"""A sheet of a workbook (xlsx, xls, xlsb, ods), as columns of text."""

import datetime
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from streamsel.connectors.reading import Reading, option
from streamsel.connectors.text.body import Body, batched, hold, text_schema
from streamsel.connectors.text.conversion import TextTable
from streamsel.connectors.text.layout import SAMPLE_ROWS, Row, column_names, find_layout
from streamsel.connectors.text.unpacking import Local
from streamsel.data.schema import Schema
from streamsel.errors import StreamselError, require, unknown


def read_workbook(
    file: Local, reading: Reading, names: Sequence[str] | None, schema: Schema | None
) -> TextTable:
    calamine = require("python_calamine", "excel")
    try:
        with open(file.path, "rb") as content:
            book = calamine.CalamineWorkbook.from_filelike(content)
        sheet, notes = _choose_sheet(book, reading, schema)
    except calamine.CalamineError as error:
        raise StreamselError(
            f"Cannot read {file.origin} as a workbook ({error}). Save it again, with no password."
        ) from error
    rows = islice(_rows(sheet), reading.skip_rows or 0, None)
    sample = list(islice(rows, SAMPLE_ROWS))
    layout = find_layout(sample, reading, schema, file.origin)
    columns, name_notes = column_names(layout, names, schema, file.origin)
    body = Body(layout, reading.skip_footer, file.origin, keep_empty=schema is not None)
    first = (reading.skip_rows or 0) + layout.start + 1
    numbered = enumerate(chain(sample[layout.start :], rows), first)
    types = text_schema(columns)
    cells = hold(body.cleaned(batched(body.regular(numbered), types)), types, file.origin)
    notes += [*layout.notes, *name_notes, *body.notes]
    settings = {"format": "xlsx", "sheet": sheet.name}
    return TextTable(cells, notes, settings, layout.header, renamed=names is not None)


def _choose_sheet(book: Any, reading: Reading, schema: Schema | None) -> tuple[Any, list[str]]:
    """The named sheet, or that of the training file, or the visible one with the most cells."""
    load = partial(book.get_sheet_by_name, load_merged_cells=False)
    if reading.sheet is not None:
        if reading.sheet not in book.sheet_names:
            raise unknown("sheet", reading.sheet, book.sheet_names)
        return load(reading.sheet), []
    trained = schema.reading.get("sheet") if schema else None
    visible = [s.name for s in book.sheets_metadata if "Hidden" not in str(s.visible)]
    candidates = [trained] if trained in book.sheet_names else visible or book.sheet_names
    sheet = max(map(load, candidates), key=lambda s: s.height * s.width)
    if len(book.sheet_names) == 1:
        return sheet, []
    return sheet, [
        f"Read the sheet {sheet.name!r} of {len(book.sheet_names)}; see {option('sheet')}."
    ]


def _rows(sheet: Any) -> Iterator[Row]:
    """From the sheet's first row and from its first column in use."""
    if sheet.start is None:
        return
    for row in sheet.iter_rows():
        yield [_text(cell) for cell in row[len(row) - sheet.width :]]


def _text(cell: object) -> str:
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return str(int(cell))
    return str(cell)
