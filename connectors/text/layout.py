"""Where a table starts among the first rows of a file or sheet, and which row is its header."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, zip_longest

from streamsel.connectors.naming import check_width, header_names, name_key, names_for
from streamsel.connectors.reading import Request, option
from streamsel.connectors.values.words import MISSING, simplified
from streamsel.data.storage import Json
from streamsel.errors import StreamselError
from streamsel.errors import cell as quoted

Row = Sequence[str]

#: Rows that a layout is guessed from, and how many of them may lie above the table.
SAMPLE_ROWS = 200
_MAX_PREAMBLE = 50
#: No number or date is this long, so prose is spared the pattern.
_LONGEST_VALUE = 64
#: A row counts for its cells up to this many, so that one very long row cannot set the width.
_COUNTED_CELLS = 4
#: A row is judged by this many rows below it, and by its first and last cells: the target,
#: which may be the only column with a word for a name, is at one end.
_VOTING_ROWS, _FIRST_CELLS, _LAST_CELLS = 60, 60, 20
#: A row with this many cells like those below it is data, so no header comes after it.
_SURELY_DATA = 3
#: Under a header lie at most this many rows that describe its columns.
_MORE_HEADERS = 4
#: This many short rows are a habit, and no accident.
_SHORT_ROWS = 3
#: One word above this many phrases, and nothing else, is the name of a column of prose.
_PHRASES = 6

_VALUE = re.compile(
    r"[-+(]* ?((US|A|C|R|HK|NZ)?[$€£¥₹] *|(?-i:USD|EUR|GBP|CHF) ?)?[-+(]*"
    r"[.,]?\d[\d.,' :/-]*(e[+-]?\d+)?[ %$€£)]*|\d{4}-\d\d-\d\d[t ].*"
    r"|-?\d+ days?,? \+?\d\d?:[\d:.]+"
    r"|\d\d?[ -][a-z]{3,9}[ -]\d{2,4}|[a-z]{3,9} \d\d?, \d{4}|true|false|-?inf",
    re.IGNORECASE,
)


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number, a date or a boolean rather than a name."""
    return len(cell) < _LONGEST_VALUE and _VALUE.fullmatch(simplified(cell)) is not None


def mostly_values(cells: Sequence[str]) -> bool:
    return 2 * sum(map(is_value, cells)) > len(cells)


def filled(row: Row) -> int:
    return len(row) - list(map(str.strip, row)).count("")


def usual_width(rows: Sequence[Row]) -> int:
    """The width that accounts for the most cells."""
    counts = Counter(len(row) for row in rows if len(row) > 1 or filled(row))
    return max(counts, key=lambda width: min(width, _COUNTED_CELLS) * counts[width], default=0)


def completed(rows: list[Row], short_rows: bool | None) -> list[Row]:
    """The rows at one width, if they omit their last empty cells; else the very same list."""
    width = max(map(len, rows), default=0)
    padded: list[Row] = [[*row, *[""] * (width - len(row))] for row in rows]
    if short_rows is None and rows:
        top = next(at for at, row in enumerate(rows) if len(row) == width)
        below = [len(row) for row in rows[top + 1 :] if len(row) > 1]
        # The widest row is a header over values, and the others vary and end in no empty cell.
        short_rows = (
            len(set(below)) > 1
            and len(below) - below.count(width) >= _SHORT_ROWS
            and all(row[-1].strip() for row in rows if len(row) > 1)
            and all(len(row) < min(below) for row in rows[:top])
            and not any(map(is_value, rows[top]))
            and any(mostly_values(cells[top + 1 :]) for cells in zip(*padded, strict=True))
        )
    return padded if short_rows else rows


def used_columns(rows: Sequence[Row]) -> range:
    """From the first column in which any row has a cell to the last."""
    used = [at for at, cells in enumerate(zip_longest(*rows)) if any(cells)]
    return range(min(used, default=0), max(used, default=-1) + 1)


class Layout:
    """`sample` is the first rows after any that the user skips, with the blank ones."""

    #: The index of the first row of data, and the header's cells as written, if there is one.
    start: int
    header: Row | None

    def __init__(self, sample: list[Row], request: Request, origin: str) -> None:
        self._request, self.notes = request, list[str]()
        whole = completed(sample, request.reading.short_rows)
        self.short_rows = bool(request.reading.short_rows) or whole is not sample
        rows = [list(map(str.strip, row)) for row in whole]
        check_width(usual_width(rows), origin)
        if not (used := used_columns(rows)):
            raise StreamselError(f"There is no table in {origin}: it is empty.")
        # Spreadsheets pad a table with empty columns, which would make all its rows look sparse.
        self.margin = used.start
        width = self.margin + self._find_header([row[used.start : used.stop] for row in rows])
        lengths = [len(r) for r in rows[self.start :] if len(r) >= width >= used.stop and any(r)]
        self.width = min(lengths, default=width)
        if self.header is not None:
            self.header = [*[""] * self.margin, *self.header, *[""] * (self.width - width)]
        elif width <= (trained := request.trained("width") or 0) <= self.width:
            self.width = trained
        self._name_columns(origin)
        if self.short_rows and not request.reading.short_rows:
            self.notes.append(
                f"Took the cells that rows omit as empty; see {option('short_rows')}."
            )

    def _name_columns(self, origin: str) -> None:
        request, header = self._request, self.header or ()
        if header and request.names is None:
            self.names, note = header_names(header, request, origin)
        else:
            self.names = list(names_for(self.width, request, origin))
            matched = "Matched the columns to those of the training data by position."
            numbered = f"The columns are x0 to x{self.width - 1}."
            note = "" if request.names else matched if request.schema else numbered
        self.notes += filter(None, [note])
        #: The columns that the header leaves without a name.
        self.unnamed = [self.names[at] for at, h in enumerate(header) if not (h or request.names)]
        self.settings: Json = {"header": bool(header)}
        if len(set(header) - {""}) < filled(header):
            self.settings["repeated_names"] = True

    def _find_header(self, rows: Sequence[Row]) -> int:
        """Set `start` and `header`, and give the table's width."""
        request, reading, width = self._request, self._request.reading, usual_width(rows)
        header, guessing = reading.header, reading.skip_rows is None
        top = next(at for at, row in enumerate(rows) if any(row))
        reach = top + (_MAX_PREAMBLE if guessing else 1)
        known = None if header is False else _trained_header(rows[:reach], request.needed)
        if known is not None:
            top, header = known, True
        elif guessing:
            top = _first_row(rows, width, header)
        if above := [row for row in rows[:top] if any(row)]:
            skipped = f"Skipped {len(above)} row(s) above the table, from {_shown(above[0])}"
            self.notes.append(f"{skipped}; see {option('skip_rows')}.")
        usual = request.trained("header") is not False
        if header is None and not (header := _is_header(rows[top], rows[top + 1 :], usual=usual)):
            self.notes.append(
                f"Took the first row as data, not as names; see {option('header', True)}."
            )
        if not header:
            self.start, self.header = top, None
            return width
        self.start = top + 1
        for row in rows[top + 1 :][:_MORE_HEADERS] if reading.header is None else ():
            cells = [cell if cell not in reading.missing else "" for cell in row]
            if not _describes(cells, rows[self.start + 1 :]):
                break
            skipped = f"Skipped the row of units or descriptions {_shown(row)}"
            self.notes.append(f"{skipped}; {option('header', True)} keeps it.")
            self.start += 1
        self.header = self._fitted(rows[top], rows[top + 1 :])
        return len(self.header)

    def _fitted(self, header: Row, below: Sequence[Row]) -> Row:
        """The header at the width of the rows below it."""
        names, body = list(header), [row for row in below if any(row)]
        width = usual_width(body) or len(names)
        if len(names) == width - 1 and all(len(row) == width for row in body):
            # Either each row ends in a separator, or starts with its label, as R writes them.
            if not any(row[-1] for row in body):
                return [*names, ""]
            numbered = (not is_value(row[0]) or row[0] == str(at) for at, row in enumerate(body, 1))
            if len({row[0] for row in body}) == len(body) and all(numbered):
                self.notes.append(
                    "Took the first cell of each row as its label: the header is one short."
                )
                return ["", *names]
        while len(names) > width and not names[-1]:
            names.pop()
        return names


def _trained_header(rows: Sequence[Row], names: Sequence[str]) -> int | None:
    """The first row that names most of the needed columns."""
    needed = set(map(name_key, names))
    found = [len(needed.intersection(map(name_key, row))) if needed else 0 for row in rows]
    most = max(found)
    # A name such as 3 or 2024 proves nothing by appearing among the data.
    if 2 * most <= len(needed) or (all(map(is_value, needed)) and found.index(most) > 0):
        return None
    return found.index(most)


def _first_row(rows: Sequence[Row], width: int, header: bool | None) -> int:
    """The first row that is not a title, a comment or a detail of the export."""
    counts = [filled(row) for row in rows]
    used = max((n for n, row in zip(counts, rows, strict=True) if len(row) == width), default=1)
    first = next(at for at, count in enumerate(counts) if count)

    def is_full(at: int) -> bool:
        comment = rows[at][0].startswith("#") and len(rows[at]) != width if rows[at] else False
        return 2 * counts[at] > used and len(rows[at]) >= width - 1 and not comment

    top = next(filter(is_full, range(first, min(first + _MAX_PREAMBLE, len(rows)))), first)
    if header is not False:
        for at in range(top + 1, min(top + _MAX_PREAMBLE, len(rows) - 1)):
            row, apart = rows[at], not counts[at - 1] or len(rows[at - 1]) != width
            if not is_full(at) or len(row) != width:
                continue
            names, data = _votes(row, rows[at + 1 :])
            richer = len(set(row) - {""}) > len(set(rows[top]) - {""})
            if names and not data and row != rows[top] and (apart or (richer and names > 1)):
                return at
            if data >= _SURELY_DATA or (
                not apart and _is_header(rows[top], rows[top + 1 :], usual=False)
            ):
                break
        if header or _is_header(rows[top], rows[top + 1 :], usual=True):
            return top
    # Without a header below them, rows with many empty cells are data or a sparse header.
    while top > first and len(rows[top - 1]) == width and counts[top - 1]:
        above = rows[top - 1]
        if counts[top - 1] == 1 and above[0] and not is_value(above[0]) and is_value(rows[top][0]):
            break
        top -= 1
    return top


def _votes(row: Row, body: Sequence[Row]) -> tuple[int, int]:
    """How many cells of `row` look like names for the columns below, and how many like data."""
    body = [other for other in body[:_VOTING_ROWS] if len(other) >= len(row) and other != row]
    names = data = 0
    places = range(len(row))
    for at in {*places[:_FIRST_CELLS], *places[-_LAST_CELLS:]}:
        cell = row[at]
        if not cell or cell in MISSING:
            continue
        below = [other[at] for other in body if other[at] and other[at] not in MISSING]
        if is_value(cell):
            data += not below or mostly_values(below)
        elif mostly_values(below):
            names += 1
        elif cell in below:
            data += 1
        elif " " not in cell and len(below) >= _PHRASES and all(" " in other for other in below):
            names += 1
    return names, data


def _is_header(row: Row, body: Sequence[Row], *, usual: bool) -> bool:
    names, data = _votes(row, body)
    if names == data:
        return usual or (names > 0 and not any(map(is_value, row)))
    if names > data:
        return True
    # Years, wavelengths and the 0, 1, 2 of an unnamed frame are names too.
    below = next((other for other in body if any(other)), None)
    if below is None or _steps(below):
        return False
    steps = _steps(row)
    return bool(steps) and (names > 0 or (steps == {1.0} and len(row) > 2 and usual))


def _steps(row: Row) -> set[float]:
    """The differences between the numbers of a row, if they rise throughout."""
    numbers = [float(cell) for cell in row if re.fullmatch(r"\d+(\.\d+)?", cell)]
    steps = {later - earlier for earlier, later in pairwise(numbers)}
    return steps if steps and min(steps) > 0 else set()


def _describes(row: Row, body: Sequence[Row]) -> bool:
    """A row with no value of its own, and words or only dashes above several columns of values."""
    if row.count("-") > 1 and set(row) <= {"-", ""} and body:
        return True
    names, data = _votes(row, body)
    marked = all(re.fullmatch(r"[\[(].*[\])]|-?", cell) for cell in row)
    return not data and (names > 1 or (names == 1 and (marked or 2 * filled(row) <= len(row))))


def _shown(row: Row) -> str:
    return quoted(" ".join(filter(None, row))[:60])
