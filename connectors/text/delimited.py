"""CSV and its relatives, from a file or as they arrive, as tables of text."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, chain, islice

import pyarrow as pa

from streamsel.connectors.naming import name_key
from streamsel.connectors.reading import Request, option
from streamsel.connectors.text.body import Body
from streamsel.connectors.text.layout import (
    SAMPLE_ROWS,
    Layout,
    Row,
    completed,
    filled,
    is_value,
    used_columns,
    usual_width,
)
from streamsel.connectors.text.pipe import Fault, Pipe, line_count, lines_of
from streamsel.connectors.text.splitter import Record, Splitter

#: Ties go to the earlier one: a comma is the likeliest to occur inside cells.
_DELIMITERS = ("\t", ";", "|", ",")
#: Stands for the delimiter of a file with one column.
_NO_DELIMITER = "\x1f"
#: Enough lines to tell a header from data.
_FEWEST_LINES = 5
#: A habit of spacing shows in the first lines and cells, if it is there at all.
_GLANCE_LINES, _GLANCE_CELLS = 20, 50
#: A file that quotes cells in this many first lines quotes on purpose.
_QUOTED_LINES = 3
#: A quotation mark that stays open for this long, or in a pipe for so many lines, is a stray one.
_LONGEST_CELL, _LONGEST_CELL_LINES = 16 << 20, 100
#: Just enough for the training file's delimiter to win a tie.
_TRAINED_EDGE = 1.001
#: Each column of each block has a fixed cost, so a wide file needs long blocks.
_BLOCK_BYTES_A_COLUMN, _LONGEST_BLOCK = 2000, 64 << 20
#: Three numbers apart, but not the groups of 1 234 567. A tab after them does not delimit.
_SPACED = re.compile(r"\s*(?!\d{1,3}( \d{3})+\b(?![ .]))([-+.\d?]+ +){2,}[-+.\d?]+ *\t\"")


class Delimited:
    """Its `layout` is found at once, and gathers more notes as the rows are read."""

    def __init__(self, pipe: Pipe, request: Request) -> None:
        self._pipe, self._rest, skipped = pipe, "", request.reading.skip_rows or 0
        if not pipe.live:
            pipe.look(skipped + _FEWEST_LINES)
        texts, given = pipe.texts(request), request.reading.delimiter
        lines = lines_of(next(texts, ""))[skipped:]
        if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE)):
            given, lines = given or declared[1], lines[1:]
        self._splitter = _find_splitter(lines[:SAMPLE_ROWS], given, request)
        self._texts = self._blocks(chain(["".join(lines)], texts))
        text, sample = "", list[Record]()
        while not sample and (text := next(self._texts, "")):
            sample = self._records(text, SAMPLE_ROWS)
        self.layout = Layout(self._splitter.rows(sample), request, pipe.origin)
        self.body = Body(self.layout, request, pipe.origin)
        above = sum(len(record.text) for record in sample[: self.layout.start])
        self._rest, self._texts = "", chain([text[above:]], self._texts)
        needed = min(_BLOCK_BYTES_A_COLUMN * self.layout.width, _LONGEST_BLOCK)
        pipe.block_bytes = max(pipe.block_bytes, needed)
        mark, quote = self._splitter.delimiter, self._splitter.quote
        self.layout.settings |= {"format": "csv", "delimiter": mark, "quote": quote}
        if given is None and mark not in (",", _NO_DELIMITER):
            mark = {"\t": "tabs", " ": "spaces"}.get(mark, repr(mark))
            self.layout.notes.insert(0, f"Split the rows at {mark}; see {option('delimiter')}.")
        self._quote_given = request.reading.quote is not None

    def __iter__(self) -> Iterator[pa.Table | Fault]:
        yield from self.body.cleaned(map(self._table, filter(None, self._texts)))
        self.layout.settings["quote"] = self._splitter.quote
        if not self._quote_given and not self._splitter.quote:
            self.layout.notes.append(f"Took quotation marks as text; see {option('quote')}.")

    def _blocks(self, texts: Iterator[str]) -> Iterator[str]:
        """Each text, after the row that was left open at the end of the last."""
        for new in chain(texts, [""]):
            text, self._rest = self._rest + new, ""
            if text:
                yield self._splitter.closed_up(text)

    def _records(self, text: str, most: int | None = None) -> list[Record]:
        """A last row whose quoted cell may go on is kept for the next block."""
        records = list(islice(self._splitter.records(text), most))
        for at in (at for at, record in enumerate(records) if not record.sound):
            rest, pipe = text[records[at].start :], self._pipe
            short = (
                line_count(rest) < _LONGEST_CELL_LINES if pipe.live else len(rest) < _LONGEST_CELL
            )
            if short and not pipe.ended and self._splitter.is_open(rest):
                self._rest = rest
                return records[:at]
            if self._splitter.doubtful:
                self._splitter = replace(self._splitter, quote="")
                return self._records(text, most)
        return records

    def _table(self, text: str) -> pa.Table:
        table, others = self._splitter.table(text, self.layout.width)
        if not self._splitter.is_plain(text, len(table)):
            strays = self._records(text[self._splitter.sound_length(text) :])
            if not (text := text.removesuffix(self._rest)) or strays:
                return self._irregular(text)
            if self._rest:
                table, others = self._splitter.table(text, self.layout.width)
        return self._irregular(text) if others else self.body.regular(table)

    def _irregular(self, text: str) -> pa.Table:
        first = 1 + self._pipe.n_lines - line_count(text + self._rest)
        records = list(self._splitter.records(text))
        lines = accumulate((line_count(record.text) for record in records), initial=first)
        rows = zip(lines, self._splitter.rows(records), (r.sound for r in records), strict=False)
        return self.body.irregular(rows)


def _find_splitter(sample: list[str], given: str | None, request: Request) -> Splitter:
    reading, trained = request.reading, request.trained("delimiter")
    delimiters = [*_DELIMITERS, trained, " "]
    first = next((line.strip().strip('"') for line in sample if line.strip()), "")
    if given or name_key(first) in map(name_key, request.needed):
        delimiters = []
    elif sample and _SPACED.match(sample[-1]) and _SPACED.match(sample[0]):
        delimiters = [" ", *delimiters]
    elif not is_value(first) and all(re.fullmatch(r"(-?\d+(,\d+)?)?\s*", v) for v in sample[1:]):
        # One name above numbers with decimal commas.
        delimiters = [mark for mark in delimiters if mark != "," or mark in first]
    text, quote = "".join(sample), '"' if reading.quote is None else reading.quote
    best, best_score = given or _NO_DELIMITER, 0.0
    for delimiter in dict.fromkeys(delimiters):
        if delimiter is None or delimiter not in text or (delimiter == " " and best_score):
            continue
        rows = _rows(text, _spaced(sample, delimiter, quote))
        if delimiter == " " and text.rstrip().endswith('"'):
            rows = [[*row[:-1], "0"] for row in rows if filled(row)]  # Quoted, so no prose.
        score = _regularity(completed(rows, reading.short_rows), spaces=delimiter == " ")
        score *= _TRAINED_EDGE if delimiter == trained else 1.0
        if score > best_score:
            best, best_score = delimiter, score
    splitter = _spaced(sample, best, quote)
    if reading.quote is not None or best not in ("\t", _NO_DELIMITER):
        return splitter
    # Files with tabs, or with one column, are commonly written without quoting.
    if [trained, request.trained("quote")] == [best, ""] and not text.startswith('"'):
        return replace(splitter, quote="")
    quoted = sum(line.startswith('"') or best + '"' in line for line in sample[:_QUOTED_LINES])
    return replace(splitter, doubtful=quoted < _QUOTED_LINES)


def _rows(text: str, splitter: Splitter) -> list[Row]:
    return splitter.rows(list(splitter.records(splitter.closed_up(text))))


def _spaced(sample: list[str], delimiter: str, quote: str) -> Splitter:
    splitter, text = Splitter(delimiter, quote), "".join(sample[:_GLANCE_LINES])
    rows = _rows(text, splitter) if delimiter + " " in text else []
    later = [cell for row in rows for cell in row[1:] if cell]
    return replace(splitter, padded=2 * sum(cell[0] == " " for cell in later) > len(later))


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
