"""CSV and its relatives, as columns of text.

Arrow parses a regular file. One with ragged rows, padded cells or line breaks inside cells goes
through Python's slower parser, which is strict about quotes and knows its line numbers.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.limits import MAX_CELL_BYTES
from streamsel.connectors.reading import Reading, option
from streamsel.connectors.text.body import Body, batched, hold, text_schema
from streamsel.connectors.text.conversion import TextTable
from streamsel.connectors.text.layout import (
    SAMPLE_ROWS,
    Row,
    column_names,
    filled,
    find_layout,
    is_value,
    name_key,
    used_columns,
    usual_width,
)
from streamsel.connectors.text.unpacking import Local
from streamsel.data.schema import Schema
from streamsel.errors import StreamselError

#: Ties go to the earlier one: a comma is the likeliest to occur inside cells.
_DELIMITERS = ("\t", ";", "|", ",")
#: Stands for the delimiter of a file with one column.
_NO_DELIMITER = "\x1f"
#: The sample ends at this size, once it has enough lines to tell a header from data.
_SAMPLE_CHARACTERS, _FEWEST_LINES = 1 << 20, 5
#: A habit of spacing shows in the first lines and cells, if it is there at all.
_GLANCE_LINES, _GLANCE_CELLS = 20, 50
#: A file that quotes cells in this many first lines quotes on purpose.
_QUOTED_LINES = 3
#: Just enough for the training file's delimiter to win a tie.
_TRAINED_EDGE = 1.001
#: Each column of each batch has a fixed cost, so a wide file needs long blocks.
_BLOCK_BYTES_A_COLUMN, _LEAST_BLOCK, _LONGEST_BLOCK = 2000, 1 << 20, 64 << 20
#: Among spaces, a tab outside quotation marks is one more.
_TAB = re.compile(r'("[^"]*")|\t')
#: Three numbers apart, but not the groups of 1 234 567. A tab after them does not delimit.
_SPACED = re.compile(r"\s*(?!\d{1,3}( \d{3})+\b(?![ .]))([-+.\d?]+ +){2,}[-+.\d?]+ *\t\"")
#: The signs of text shielded from spreadsheets, as "'=1+1" or ="007".
_SHIELDS = (b"\"'", b'="')


@dataclass(frozen=True)
class Punctuation:
    delimiter: str
    quote: str
    #: Whether spaces follow the delimiter.
    padded: bool = False

    def reader(self, lines: Iterable[str], *, strict: bool = True) -> Any:
        if csv.field_size_limit() < MAX_CELL_BYTES:
            csv.field_size_limit(MAX_CELL_BYTES)
        if self.delimiter == " ":
            lines = (_TAB.sub(lambda m: m[1] or " ", line.strip()) + "\n" for line in lines)
        elif self.quote and self.padded:
            spaced = re.compile(f"{self.quote} +(?={re.escape(self.delimiter)}|$)")
            lines = (spaced.sub(self.quote, line) if self.quote in line else line for line in lines)
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.padded or self.delimiter == " ",
            strict=strict,
        )


class _IrregularError(Exception):
    """The file needs the slower parser."""


def read_delimited(
    file: Local, reading: Reading, names: Sequence[str] | None, schema: Schema | None
) -> TextTable:
    skipped = reading.skip_rows or 0
    with closing(file.lines()) as lines:
        sample = _sample(islice(lines, skipped, None))
    if sample and (declared := re.fullmatch(r'"?sep=(.)"?\s*', sample[0], re.IGNORECASE)):
        reading = replace(reading, delimiter=reading.delimiter or declared[1])
        sample, skipped = sample[1:], skipped + 1
    marks = find_punctuation(sample, reading, schema)
    if reading.quote is None and marks.delimiter in ("\t", _NO_DELIMITER):
        trained = [schema.reading.get(key) for key in ("delimiter", "quote")] if schema else []
        as_trained = trained == [marks.delimiter, ""] and not "".join(sample[:1]).startswith('"')
        if as_trained or _is_unquoted(file, marks, sample, skipped):
            marks = replace(marks, quote="")
    rows, ends = _parse_sample(sample, marks)
    if not rows:  # Let the strict parser say what is wrong with the first row, if anything is.
        next(_numbered_rows(file, marks, skipped), None)
    shielded = file.contains(*_SHIELDS)
    if shielded:
        rows = [[re.sub(r"^'(?=[=+\-@\t\r])", "", cell) for cell in row] for row in rows]
    layout = find_layout(rows, reading, schema, file.origin)
    skipped += ends[layout.start - 1] if layout.start else 0
    columns, name_notes = column_names(layout, names, schema, file.origin)
    types = text_schema(columns)

    def parse(*, strictly: bool) -> TextTable:
        body = Body(layout, reading.skip_footer, file.origin, keep_empty=schema is not None)
        if strictly:
            batches = batched(body.regular(_numbered_rows(file, marks, skipped)), types)
        else:
            batches = _arrow_batches(file, marks, skipped, types)
        cells = hold(
            body.cleaned(map(unshielded, batches) if shielded else batches), types, file.origin
        )
        notes = [*_punctuation_notes(marks, reading), *layout.notes, *name_notes, *body.notes]
        settings = {"format": "csv", "delimiter": marks.delimiter, "quote": marks.quote}
        return TextTable(cells, notes, settings, layout.header, renamed=names is not None)

    if marks.padded or marks.delimiter == " " or reading.skip_footer or layout.width == 1:
        return parse(strictly=True)
    try:
        return parse(strictly=False)
    except _IrregularError:
        return parse(strictly=True)


def _sample(lines: Iterable[str]) -> list[str]:
    sample: list[str] = []
    size = 0
    for line in islice(lines, SAMPLE_ROWS):
        sample.append(line)
        size += len(line)
        if size > _SAMPLE_CHARACTERS and len(sample) >= _FEWEST_LINES:
            break
    return sample


def _parse_sample(sample: list[str], marks: Punctuation) -> tuple[list[Row], list[int]]:
    """The rows, and the line on which each ends. A row cut by the sample's end is left out."""
    rows: list[Row] = []
    ends: list[int] = []
    for strict in (True, False):
        reader, rows, ends = marks.reader(sample, strict=strict), [], []
        try:
            for row in reader:
                rows.append(row)
                ends.append(reader.line_num)
        except csv.Error as error:
            cut = len(sample) == SAMPLE_ROWS or sum(map(len, sample)) > _SAMPLE_CHARACTERS
            if "end of data" not in str(error) or not cut or not rows:
                continue
        break
    return rows, ends


def find_punctuation(sample: list[str], reading: Reading, schema: Schema | None) -> Punctuation:
    trained = schema.reading if schema else {}
    delimiters = [*_DELIMITERS, trained.get("delimiter"), " "]
    first = next((line.strip().strip('"') for line in sample if line.strip()), "")
    if reading.delimiter is not None:
        delimiters = [reading.delimiter]
    elif schema is not None and name_key(first) in map(name_key, schema.names):
        delimiters = []
    elif sample and _SPACED.match(sample[-1]) and _SPACED.match(sample[0]):
        delimiters = [" ", *delimiters]
    elif not is_value(first) and all(re.fullmatch(r"(-?\d+(,\d+)?)?\s*", v) for v in sample[1:]):
        # One name above numbers with decimal commas.
        delimiters = [mark for mark in delimiters if mark != "," or mark in first]
    quote = '"' if reading.quote is None else reading.quote
    best, best_score = None, 0.0 if reading.delimiter is None else -1.0
    for delimiter in dict.fromkeys(delimiters):
        if delimiter is None or (delimiter == " " and best is not None):
            continue
        if reading.delimiter is None and not any(delimiter in line for line in sample):
            continue
        marks = _punctuation_with(sample, delimiter, quote)
        guessed_spaces = delimiter == " " and reading.delimiter is None
        for tried in {marks, replace(marks, quote="") if delimiter == "\t" else marks}:
            rows = _parse_sample(sample, tried)[0]
            if guessed_spaces and "".join(sample[-1:]).rstrip().endswith('"'):
                rows = [[*row[:-1], "0"] if row else row for row in rows]  # Quoted, so no prose.
            score = _regularity(rows, spaces=guessed_spaces)
            score *= _TRAINED_EDGE if delimiter == trained.get("delimiter") else 1.0
            if score > best_score:
                best, best_score = marks, score
    return best or Punctuation(_NO_DELIMITER, quote)


def _punctuation_with(sample: list[str], delimiter: str, quote: str) -> Punctuation:
    marks = Punctuation(delimiter, quote)
    spaced = any(delimiter + " " in line for line in sample[:_GLANCE_LINES])
    rows = _parse_sample(sample[:_GLANCE_LINES], marks)[0] if spaced else []
    later = [cell for row in rows for cell in row[1:] if cell]
    return replace(marks, padded=2 * sum(cell[0] == " " for cell in later) > len(later))


def _is_unquoted(file: Local, marks: Punctuation, sample: list[str], skipped: int) -> bool:
    """Whether the quotation marks of a file with tabs, or with one column, are only text.

    Such files are commonly written without quoting, and then a mark may first appear anywhere.
    """
    quoted = [line.startswith('"') or marks.delimiter + '"' in line for line in sample]
    if not file.contains(b'"') or sum(quoted[:_QUOTED_LINES]) == _QUOTED_LINES:
        return False
    try:
        deque(_numbered_rows(file, marks, skipped), maxlen=0)
    except StreamselError:
        return True
    return False


def _regularity(rows: list[Row], *, spaces: bool) -> float:
    """The share of rows that have the usual width; 0 if the rows do not form several columns."""
    end = max(2, used_columns(rows).stop)  # Empty cells beyond the table may come and go.
    rows = [row[:end] for row in rows if len(row) > 1 or filled(row)]
    width = usual_width(rows)
    if width < 2:
        return 0.0
    widths = [len(row) for row in rows]
    below = widths[widths.index(width) :]
    if spaces:  # Prose has spaces too.
        cells = [cell for row in rows[1:_GLANCE_LINES] for cell in row[:_GLANCE_CELLS]]
        return float(set(widths) == {width} and 2 * sum(map(is_value, cells)) > len(cells) + 1)
    if 2 * below.count(width) <= len(below) or (len(below) == 1 and len(widths) > 2):
        return 0.0
    return widths.count(width) / len(widths)


def _punctuation_notes(marks: Punctuation, reading: Reading) -> Iterator[str]:
    if reading.delimiter is None and marks.delimiter not in (",", _NO_DELIMITER):
        mark = {"\t": "tabs", " ": "spaces"}.get(marks.delimiter, repr(marks.delimiter))
        yield f"Split the rows at {mark}; see {option('delimiter')}."
    if reading.quote is None and not marks.quote:
        yield f"Took quotation marks as part of the text; see {option('quote')}."


def _arrow_batches(
    file: Local, marks: Punctuation, skipped: int, types: pa.Schema
) -> Iterator[pa.RecordBatch]:
    import pyarrow.csv as arrow_csv

    block = min(max(_BLOCK_BYTES_A_COLUMN * len(types), _LEAST_BLOCK), _LONGEST_BLOCK)
    try:
        with arrow_csv.open_csv(
            pa.OSFile(file.path),
            arrow_csv.ReadOptions(column_names=types.names, skip_rows=skipped, block_size=block),
            arrow_csv.ParseOptions(delimiter=marks.delimiter, quote_char=marks.quote or False),
            arrow_csv.ConvertOptions(
                column_types=types, null_values=[""], strings_can_be_null=True, check_utf8=False
            ),
        ) as reader:
            quoted = bool(marks.quote) and file.contains(marks.quote.encode())
            for batch in reader:
                if quoted and any(map(_has_line_break, batch.columns)):
                    raise _IrregularError
                yield batch
    except pa.ArrowInvalid as error:
        raise _IrregularError from error


def _has_line_break(text: pa.Array) -> bool:
    data = text.buffers()[2]
    characters = np.frombuffer(data or b"", np.uint8)
    return bool(((characters == ord("\n")) | (characters == ord("\r"))).any())


def _numbered_rows(file: Local, marks: Punctuation, skipped: int) -> Iterator[tuple[int, Row]]:
    with closing(file.lines()) as lines:
        reader = marks.reader(islice(lines, skipped, None))
        line = skipped + 1
        try:
            for row in reader:
                yield line, row
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise StreamselError(
                    f"A cell on line {line:,} of {file.origin} is over the limit of "
                    f"{MAX_CELL_BYTES >> 20} MiB. Shorten it, or close its quotation mark."
                ) from error
            raise StreamselError(
                f"A quotation mark on line {line:,} of {file.origin} is not closed at the end of "
                f"its cell. Correct that line, or give {option('quote', 'none')} if cells are "
                "not quoted."
            ) from error


def unshielded(batch: pa.RecordBatch) -> pa.RecordBatch:
    shield = r"(?s)^'([=+\-@\t\r].*)$|^=\"(\d+)\"$"
    columns = [pc.replace_substring_regex(column, shield, r"\1\2") for column in batch.columns]
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema)
