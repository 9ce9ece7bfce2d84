"""The CSV parser. Arrow splits the cells; a pattern says where a quotation mark is a stray one."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.text.layout import Row
from streamsel.connectors.text.pipe import line_count

_END = r"(?:\r\n|\r|\n)"
#: Text that is shielded from spreadsheets, as "'=1+1" or ="007".
_SHIELDED = r"(?s)^'([=+\-@\t\r].*)$|^=\"(\d+)\"$"


class Record(NamedTuple):
    """The text of a row. If it is not `sound`, it is one line whose quotation marks do not pair."""

    start: int
    text: str
    sound: bool


@dataclass(frozen=True)
class Splitter:
    """Every text that is given here is whole lines."""

    delimiter: str
    quote: str
    #: Whether spaces surround the delimiter.
    padded: bool = False
    #: Whether the quotation marks may be only text, so that nothing may follow a closing one.
    doubtful: bool = False

    def closed_up(self, text: str) -> str:
        """Without the spaces that only align the cells."""
        if self.delimiter == " ":
            text, spaces = text.replace("\t", " "), r"(?<![^ \r\n]) +| +(?![^\r\n])"
        elif self.padded:
            inside = rf"[^{re.escape(self.delimiter)}\r\n]"
            spaces = f"(?<!{inside}) +| +(?!{inside})"
        else:
            return text
        if not (q := self.quote) or q not in text:
            return re.sub(spaces, "", text)
        return re.sub(rf"((?<!\w){q}[^{q}]*(?:{q}|\Z))|{spaces}", r"\1", text)

    def is_plain(self, text: str, n_rows: int) -> bool:
        """A quick sign that Arrow, in finding `n_rows`, took no stray mark for a cell's start."""
        if not self.quote or self.quote not in text:
            return True
        last = text[max(text.rfind(end, 0, -2) for end in "\r\n") + 1 :]
        return (
            n_rows == line_count(text)
            and not self.doubtful
            and self.sound_length(last) == len(last)
        )

    def sound_length(self, text: str) -> int:
        """That of the first rows, as far as their quotation marks pair up."""
        return len(re.findall(rf"\A(?:{self._row})*+", text)[0])

    def records(self, text: str) -> Iterator[Record]:
        for found in re.finditer(rf"({self._row})|[^\r\n]*{_END}", text):
            yield Record(found.start(), found[0], found[1] is not None)

    def is_open(self, text: str) -> bool:
        """Whether `text` is one row whose last cell is quoted, and has not ended yet."""
        mark, q = re.escape(self.delimiter), self.quote
        return bool(re.fullmatch(f"(?:{self._cell}{mark})*{q}[^{q}]*+(?:{q}{q}[^{q}]*+)*+", text))

    def table(self, text: str, width: int) -> tuple[pa.Table, dict[int, int]]:
        """The rows that have `width` cells, and the width of each other row."""
        import pyarrow.csv as csv

        others: dict[int, int] = {}

        def leave_out(row: Any) -> str:
            others[row.number - 1] = row.actual_columns
            return "skip"

        names, data = list(map(str, range(width))), text.encode()
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char=self.quote or False,
                newlines_in_values=True,
                ignore_empty_lines=width > 1,
                invalid_row_handler=leave_out,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        if ("'" in text and "\"'" in text) or ("=" in text and '="' in text):
            bare = [pc.replace_substring_regex(c, _SHIELDED, r"\1\2") for c in table.columns]
            table = pa.table(bare, names=names)
        return table, others

    def rows(self, records: Sequence[Record]) -> list[Row]:
        """The cells of rows of any widths."""
        rows: list[Row] = [r.text.rstrip("\r\n").split(self.delimiter) for r in records]
        quoted = [at for at, r in enumerate(records) if r.sound and (self.quote or '"') in r.text]
        widths = self.table("".join(records[at].text for at in quoted), 1)[1] if quoted else {}
        alike = defaultdict(list)
        for number, at in enumerate(quoted):
            alike[widths.get(number, 1)].append(at)
        for width, places in alike.items():
            table = self.table("".join(records[at].text for at in places), width)[0]
            for at, *cells in zip(places, *table.to_pydict().values(), strict=True):
                rows[at] = [cell or "" for cell in cells]
        return rows

    @cached_property
    def _row(self) -> str:
        mark, q = re.escape(self.delimiter), self.quote
        quoted = f"|{self._cell}(?:{mark}{self._cell})*{_END}" if q else ""
        return rf"[^{q}\r\n]*+{_END}{quoted}"

    @cached_property
    def _cell(self) -> str:
        """Text may follow a closing mark only on the line of the opening one."""
        mark, q = re.escape(self.delimiter), self.quote
        plain = rf"[^{q}{mark}\r\n][^{mark}\r\n]*"
        followed = "" if self.doubtful else rf"|{q}[^{q}\r\n]*(?:{q}{q}[^{q}\r\n]*)*{q}{plain}"
        return f"(?:{plain}|{q}[^{q}]*(?:{q}{q}[^{q}]*)*{q}{followed})?"
