"""A count of the forms that the cells of a column of text take."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamsel.connectors.values import bulk
from streamsel.connectors.values.dates import PERIOD, Moment, date_of, duration_of, instant_of
from streamsel.connectors.values.numbers import WHOLE_LABEL, Numeral
from streamsel.connectors.values.words import MISSING, SPACES, among, tidied, trimmed

NUMBERS = ("whole", "real", "point", "comma", "point?", "comma?")
#: "date" says nothing of the order of day and month, and "dmy?" only that it matters.
DATES = ("date", "dmy", "mdy", "dmy?")
FAMILIES = {"numbers": NUMBERS, "dates": DATES, "times of day": ("clock",)}
FORMS = (*NUMBERS, *DATES, "clock", "word")
#: Up to this share of the cells of a column of numbers or dates may be stray words.
STRAY_SHARE = 0.05

_MAX_LEVELS = 200
#: Evenly spaced cells show how a piece is best counted, and a few of them whether it is words.
_SAMPLED_CELLS, _PROBED_CELLS = 1000, 20
#: Among more distinct cells than this, one word is a code for missing however often it comes.
_VARIED = 21
_ISO_SHAPE = re.compile(r"9999-.9-.9")
#: How Excel's accounting formats write 0.
_SPREADSHEET_ZERO = " -   "
#: The shapes that do not tell all: a spreadsheet's serial date, and what may not fit in int64.
_TELLING_WIDTH = re.compile(r"9{5}|[^9]*(9[' ]?){19}[^9]*")


@dataclass
class Profile:
    """`counts` holds each present cell under one of FORMS.

    It also counts these traits: "padded" (007), "long" (too many digits for int64), "accounting"
    (a sign as in (12)), "nil" (a sign that a dash is 0), "timed" (a date with a time), "dotted"
    (31.01.2024), "period" (2024-01), "dotted clock" (18.00.00) and "days" (2 days 01:00:00).
    """

    name: str
    #: Further spellings of missing.
    blanks: Sequence[str] = ()
    #: Whether the column is labels whatever it holds.
    labels: bool = False
    n_rows: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    #: The row, counted from 1, and the text of the first cell of each form.
    first: dict[str, tuple[int, str]] = field(default_factory=dict)
    #: The spellings of missing that occur, with "" for an empty cell.
    missing: set[str] = field(default_factory=set)
    #: The cells as written, unless they are too varied to keep, or plainly values.
    written: Counter[str] | None = field(default_factory=Counter)
    #: The first distinct words.
    words: Counter[str] = field(default_factory=Counter)
    units: set[str] = field(default_factory=set)
    #: The lengths of the cells that are only digits, and how whole numbers end: "" or ".0".
    widths: set[int] = field(default_factory=set)
    endings: set[str] = field(default_factory=set)
    #: The least and greatest sizes of the whole numbers, exact only at a `_TELLING_WIDTH`.
    ends: set[int] = field(default_factory=set)
    #: At least so many cells differ.
    distinct: int = 0
    #: For each day and offset from UTC, a time that had it, in seconds since 1970.
    offsets: dict[tuple[str, int], int] = field(default_factory=dict)
    #: The dates that read both ways, with the day first.
    doubtful: set[dt.date] = field(default_factory=set)

    def add(self, column: pa.Array | pa.ChunkedArray) -> None:
        """Count some more rows."""
        for _, text in bulk.pieces(column):
            self._add(text)
            self.n_rows += len(text)

    def settled(self) -> "Profile":
        """With every row added: decide what could be dates or codes, by the company it keeps."""
        counts, dates = self.counts, self.total(*DATES)
        counts["long"] = int(max(self.ends, default=0) >= (10**18 if self.words else 2**63))
        if counts["clock"] and counts["dotted clock"] == counts["clock"] + dates:
            counts["clock"] += sum(counts.pop(form, 0) for form in DATES)
        elif counts["period"] == dates and counts["word"]:  # 2011-12 is a season beside 2012-13.
            counts["word"] += sum(counts.pop(form, 0) for form in DATES)
        return self

    def total(self, *forms: str) -> int:
        return sum([count for form, count in self.counts.items() if form in forms])

    def strays(self, family: str) -> int:
        """How many present cells are not of this family."""
        return self.total(*FORMS) - self.total(*FAMILIES[family])

    @cached_property
    def majority(self) -> str | None:
        """The family that most of the present cells are of."""
        return next((f for f in FAMILIES if self.total(*FAMILIES[f]) > self.strays(f)), None)

    @cached_property
    def family(self) -> str | None:
        """What the column holds, if it is values apart from stray words."""
        if not (family := self.majority):
            return None
        if sum(bool(re.fullmatch(r"\w*\d\w*", word)) for word in self.words) >= 3:
            return None  # Codes, some of which happen to have no letter.
        repeated = len(self.words) == 1 and self.distinct - len(self.missing) > _VARIED
        few = self.strays(family) <= max(1, STRAY_SHARE * self.total(*FORMS))
        return family if few or repeated else None

    @cached_property
    def levels(self) -> Counter[str]:
        """The present cells as labels; none if they were not kept."""
        levels: Counter[str] = Counter()
        for cell, count in (self.written or {}).items():
            if cell.strip(SPACES) not in self.missing:
                levels[tidied(cell)] += count
        return levels

    def example(self, *forms: str, show: Callable[[str], str] = repr) -> str:
        """The first cell of any of these forms, for a message."""
        if not (known := [self.first[form] for form in forms if form in self.first]):
            return "plain values"
        row, text = min(known)
        return f"{show(text[:60])} in row {row:,}"

    def _add(self, text: pa.Array) -> None:
        """Python sees one cell of each group that must be alike, such as the numbers of a shape."""
        if not self.labels and not self.blanks and _are_fractions(text):
            self.counts["point"] += len(text) - text.null_count
            self.missing |= {""} if text.null_count else set()
            self.written = None
            return
        text = text.fill_null("") if (nulls := text.null_count) else text
        step = 1 + len(text) // _SAMPLED_CELLS
        sample = text.take(np.arange(0, len(text), step)).unique()
        self.distinct, varied = max(self.distinct, len(sample)), len(sample) > _MAX_LEVELS
        if len(sample) <= _PROBED_CELLS:
            rows, timed = np.arange(len(text)), False
        elif timed := not varied or not self._are_words(sample):
            rows = np.flatnonzero(self._add_shapes(text))
        else:  # Names or prose, of which only the spellings of missing and a sample matter.
            chosen = np.array(among(trimmed(text), MISSING.union(self.blanks, [""])))
            chosen[::step] = True
            self.counts["word"] += len(text) - len(rows := np.flatnonzero(chosen))
        rest = text if len(rows) == len(text) else text.take(rows)
        keys = (
            bulk.at_midnight(rest)[0] if timed and varied and len(rows) > _SAMPLED_CELLS else rest
        )
        for group in (groups := bulk.grouped(rest, keys)[0]):
            self._count(group.cell, group.size, rows[group.row])
        for cell in sample.to_pylist() if self.offsets else ():
            self._time_traits(cell)  # For its offset, which a shape does not show.
        needed = self.labels or self.words or self.units or self.counts["comma"]
        if needed and not varied and self.written is not None:
            groups = groups if rest is text else bulk.grouped(text, text)[0]
            self.written += Counter({g.cell: g.size - (0 if g.cell else nulls) for g in groups})
        if varied or not needed or len(self.written or ()) > _MAX_LEVELS:
            self.written = None

    def _are_words(self, distinct: pa.Array) -> bool:
        cells = distinct[:: len(distinct) // _PROBED_CELLS].to_pylist()
        values = sum(bool(self._number_traits(c) or self._time_traits(c)) for c in cells)
        return 2 * values < len(cells)

    def _add_shapes(self, text: pa.Array) -> NDArray[np.bool_]:
        """Count the numbers and the ISO dates, and say which rows are left."""
        if self.blanks:
            text = pc.if_else(among(trimmed(text), frozenset(self.blanks)), "", text)
        groups, codes = bulk.grouped(text, bulk.shapes_of(text))
        numbers = np.array([bool((n := Numeral.of(group.key)) and n.form) for group in groups])
        times = np.array([bool(_ISO_SHAPE.match(group.key)) for group in groups])
        if times.any() and bulk.plain_times(text.filter(times[codes])) is None:
            times[:] = False
        for at in np.flatnonzero(numbers | times).tolist():
            self._count(groups[at].cell, groups[at].size, groups[at].row)
            if numbers[at] and _TELLING_WIDTH.fullmatch(groups[at].key):
                for end in pc.min_max(text.filter(codes == at)).as_py().values():
                    self._number_traits(end)
        return np.asarray(~(numbers | times)[codes])

    def _count(self, written: str, count: int, row: int) -> None:
        """`count` cells of one form, of which the first is `written` in this `row`."""
        cell = written.strip(SPACES)
        if not cell or cell in MISSING or cell in self.blanks:
            self.missing.add(cell)
            self.counts["nil"] += written == _SPREADSHEET_ZERO
            return
        traits = self._number_traits(cell) or self._time_traits(cell) or {"word": 1}
        if "word" in traits and (len(self.words) < _MAX_LEVELS or cell in self.words):
            self.words[cell] += count
        for trait in filter(traits.get, traits):
            self.counts[trait] += count
            self.first.setdefault(trait, (self.n_rows + row + 1, cell))

    def _number_traits(self, cell: str) -> dict[str, Any]:
        if not (numeral := Numeral.of(cell)) or not (form := numeral.form):
            return {}
        self.units |= {numeral.unit} - {""}
        if form == "whole":
            size = int(re.sub("[' ]", "", numeral.digits).lstrip("0")[:20] or 0)
            self.ends = {min({size, *self.ends}), max({size, *self.ends})}
        if cell.isdecimal():
            self.widths.add(len(cell))
        if whole := WHOLE_LABEL.fullmatch(cell):
            self.endings.add(whole[2] or "")
        return {
            form: True,
            "padded": cell.isdecimal() and len(cell) > 1 and numeral.digits[0] == "0",
            "accounting": numeral.closing,
            "nil": numeral.closing == ")",
        }

    def _time_traits(self, cell: str) -> dict[str, Any]:
        if not (moment := Moment.of(cell)):
            return {}
        dmy, mdy = date_of(moment.day, "dmy"), date_of(moment.day, "mdy")
        clock = moment.time is None and duration_of(cell) is not None
        dotted_clock = clock and "." in cell and ":" not in cell
        if not (dmy or mdy):
            return (
                {"clock": 1, "dotted clock": dotted_clock, "days": "day" in cell} if clock else {}
            )
        form = "mdy" if not dmy else "dmy" if not mdy else "date" if dmy == mdy else "dmy?"
        if form == "dmy?" and dmy:
            self.doubtful.add(dmy)
        if moment.offset is not None:  # One a day tells a zone.
            since = (instant_of(cell, "dmy" if dmy else "mdy") or 0) // 1_000_000
            self.offsets[moment.day, moment.offset] = since
        return {
            form: True,
            "timed": moment.time is not None,
            "dotted": "." in moment.day[:-1],
            "period": PERIOD.fullmatch(moment.day),
            "dotted clock": dotted_clock,
        }


def _are_fractions(text: pa.Array) -> bool:
    """Whether these are the commonest cells of all: plain numbers, with a sure decimal point."""
    numerals = map(Numeral.of, filter(None, text[:4].to_pylist()))
    sure = any(numeral and numeral.form == "point" for numeral in numerals)
    return sure and bulk.plain_numbers(text, pa.float64()) is not None
