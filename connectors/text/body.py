"""The rows under a header as tables of text, without the rows that are not data."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamsel.connectors.columns import without_unnamed
from streamsel.connectors.reading import Request, option
from streamsel.connectors.spool import hold
from streamsel.connectors.tables.source import TableSource
from streamsel.connectors.text.layout import Layout, Row, filled, is_value, mostly_values
from streamsel.connectors.text.pipe import Fault, checked
from streamsel.connectors.values.words import MISSING, among, trimmed

#: A footer has at most this many rows. It is judged by so many rows and columns above it.
_MAX_FOOTER, _JUDGED_ROWS, _JUDGED_COLUMNS = 30, 200, 40
_TOTAL = re.compile(r"(grand |overall )?totals?:?|sum(me)?:?|gesamt(summe)?:?", re.IGNORECASE)
#: Until the footer is known, a last column holds the fault of each row that has one.
_FAULT = "\0fault"


class Body:
    """Tells the data from what else lies below a header, and notes what it leaves out.

    At prediction a row of empty cells is a case with nothing known: leaving it out would shift
    every later prediction against its row.
    """

    def __init__(self, layout: Layout, request: Request, origin: str) -> None:
        self.layout, self._reading, self._origin = layout, request.reading, origin
        self._trained = request.schema is not None
        self._keep_empty = self._trained or layout.width == 1
        self._skipped: Counter[str] = Counter()
        self._order: list[int] | None = None

    def regular(self, table: pa.Table) -> pa.Table:
        faults = pa.nulls(len(table), pa.string())
        return table.rename_columns(self.layout.names).append_column(_FAULT, faults)

    def irregular(self, rows: Iterable[tuple[int, Row, bool]]) -> pa.Table:
        """Rows of any width, each with its line and whether its quotation marks pair up."""
        width, kept = self.layout.width, []
        for line, row, sound in rows:
            fault = None
            if len(row) != width and not filled(row):
                continue
            if len(row) != width and row[0].startswith("#") and filled(row) == 1:
                self._skipped["comment(s)"] += 1
                continue
            if not sound:
                fault = (
                    f"A quotation mark on line {line:,} of {self._origin} is not closed at the end "
                    f"of its cell. Correct that line, or give {option('quote', 'none')} if cells "
                    "are not quoted."
                )
            elif filled(row[width:]) or (len(row) < width and not self.layout.short_rows):
                options = ("delimiter", "skip_rows", "skip_footer", "short_rows")
                fault = (
                    f"Line {line:,} of {self._origin} has {len(row):,} cell(s) where the table has "
                    f"{width:,}; it starts {row[0][:40]!r}. Correct that line, and quote any "
                    f"cell that holds the separator. Or see {', '.join(map(option, options))}."
                )
            kept.append([*row[:width], *[""] * (width - len(row)), fault])
        columns = zip(*kept, strict=True) if kept else [()] * (width + 1)
        arrays = [pa.array([cell or None for cell in column], pa.string()) for column in columns]
        return pa.table(arrays, names=[*self.layout.names, _FAULT])

    def cleaned(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table | Fault]:
        """Rows that may be totals or remarks are held back, until data or the end comes."""
        recent, held, empty = None, 0, 0
        for table in tables:
            table = self._without_headers(table)
            if (blank := _blank(table)).any():
                empty += int(blank.sum())
                table = table if self._keep_empty else table.filter(~blank)
            start = 0 if recent is None else len(recent) - held
            table = table if recent is None else pa.concat_tables([recent, table])
            end = max(start, self._data_rows(table))
            yield from _parted(table[start:end])
            recent, held = table[max(0, end - _JUDGED_ROWS) :], len(table) - end
        if empty and self._keep_empty:
            self.layout.notes.append(f"Kept {empty:,} empty row(s).")
        self._skipped["empty row(s)"] = 0 if self._keep_empty else empty
        if recent is not None and held and self._reading.skip_footer is None:
            below = f"row(s) of totals or remarks below the table; see {option('skip_footer')}"
            self._skipped[below] = int((~_blank(recent[-held:])).sum())
        self.layout.notes += [f"Skipped {n:,} {what}." for what, n in self._skipped.items() if n]

    def held(self, tables: Iterable[pa.Table | Fault]) -> TableSource:
        """All the `cleaned` tables as a source. A fault is an error."""
        types = pa.schema(dict.fromkeys(self.layout.names, pa.string()))
        source = hold(map(checked, tables), types, self._origin)
        source = source.changed(notes=self.layout.notes, settings=self.layout.settings)
        return source if self._trained else without_unnamed(source, self.layout.unnamed)

    def _without_headers(self, table: pa.Table) -> pa.Table:
        """Below a repeat of the header, the columns are taken in its order."""
        header = self.layout.header
        if header is None or filled(header) < 2:
            return table
        names, pieces, start = frozenset(header), [], 0
        like = _rows_where(table, lambda cells: among(trimmed(cells.fill_null("")), names), -1)
        for at in np.flatnonzero(like).tolist():
            row = trimmed(pa.array([c[at].as_py() or "" for c in table.columns[:-1]])).to_pylist()
            if sorted(row) == sorted(header):
                pieces.append(self._in_order(table[start:at]))
                ranks = np.argsort(np.argsort(header, kind="stable"))
                self._order, start = np.argsort(row, kind="stable")[ranks].tolist(), at + 1
                self._skipped["repeat(s) of the header among the rows"] += 1
        return pa.concat_tables([*pieces, self._in_order(table[start:])])

    def _in_order(self, table: pa.Table) -> pa.Table:
        if self._order is None:
            return table
        return table.select([*self._order, len(self._order)]).rename_columns(table.column_names)

    def _data_rows(self, table: pa.Table) -> int:
        """The number of rows above the footer."""
        if (footer := self._reading.skip_footer) is not None:
            rows = np.flatnonzero(~_blank(table))
            return int(rows[-footer:][0]) if footer and len(rows) else len(table)
        judged = range(self.layout.width)[self.layout.margin :][:_JUDGED_COLUMNS]
        tail = table[-_JUDGED_ROWS:]
        columns, end = tail.select(judged).columns, len(tail)
        for at in range(end - 1, max(0, end - _MAX_FOOTER), -1) if self.layout.width > 1 else ():
            if not (used := [column for column in columns if _filled_cells(column[at : at + 1])]):
                continue
            row = [column[at].as_py().strip() for column in used]
            above = (_filled_cells(column[:at]) for column in used)
            if not self._is_footer(row, above, tail[_FAULT][at].is_valid, end < len(tail)):
                break
            end = at
        return len(table) - (len(tail) - end)

    def _is_footer(
        self, row: Row, above: Iterator[list[str]], ragged: bool, above_footer: bool
    ) -> bool:
        """`row` is the cells that are filled, and `above` the cells over each of them."""
        if _TOTAL.fullmatch(row[0]):
            return row[0] not in next(above)
        if ragged and len(row) <= max(1, self.layout.width // 3):
            return not is_value(row[0])
        if any(is_value(c) or c in MISSING or c in self._reading.missing for c in row):
            return False
        columns = list(above)
        if len(row) == self.layout.width or any(map(list.__contains__, columns, row)):
            return False
        # In a narrow table, one word alone may well be an identifier with nothing known of it.
        alone = len(row) == 1 and (self.layout.width > 3 or not row[0].isalnum())
        return any(map(mostly_values, columns)) or (above_footer and alone)


def _parted(table: pa.Table) -> Iterator[pa.Table | Fault]:
    """The runs of sound rows, and the faults between them."""
    faults, table, start = table[_FAULT], table.remove_column(table.num_columns - 1), 0
    for at in [*np.flatnonzero(faults.is_valid()).tolist(), len(table)]:
        if start < at:
            yield table[start:at]
        if at < len(table):
            yield Fault(faults[at].as_py())
        start = at + 1


def _filled_cells(column: pa.ChunkedArray) -> list[str]:
    return [bare for cell in column.to_pylist() if cell and (bare := cell.strip())]


def _blank(table: pa.Table) -> NDArray[np.bool_]:
    return _rows_where(table, lambda cells: pc.equal(trimmed(cells), "").fill_null(True), None)


def _rows_where(table: pa.Table, test: Callable[[Any], Any], stop: int | None) -> NDArray[np.bool_]:
    """The rows whose cells up to `stop` all pass. The first nearly always rules them all out."""
    rows = np.ones(len(table), bool)
    for at in range(table.num_columns)[:stop]:
        rows = rows & np.asarray(test(table.column(at)))
        if not rows.any():
            break
    return rows
