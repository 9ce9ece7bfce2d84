"""A count of the forms that the cells of a column of text take."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamsel.connectors.values.dates import DOTTED_CLOCK, Dates, clock_seconds, plain_times
from streamsel.connectors.values.numbers import (
    CURRENCY,
    Numerals,
    mask,
    matches,
    narrowed,
    plain_numbers,
)
from streamsel.connectors.values.words import (
    MISSING,
    among,
    pieces,
    tidied,
    trimmed,
    whole_endings,
    without,
)

NUMBER_FORMS = ("whole", "real", "point", "comma", "point?", "comma?")
DATE_FORMS = ("date", "dmy", "mdy", "dmy?")

_MAX_LEVELS = 200
_LONGEST_VALUE = 400
#: A time zone is told from this many evenly spaced cells of each piece.
_ZONED_CELLS = 2000
#: The first of these is far cheaper to compile, and spares most columns of labels the second.
_NO_PLAIN_WORD = r"\d|^[+-]?(?i:inf)|^[-–—]|[-–—]$"
_MAY_BE_VALUE = rf"^[^a-zA-Z]*(\d|{CURRENCY})|^[+-]?(?i:inf)|\d\d$|:\d"
_MAY_BE_TIME = r"\d([a-z]{2})?[-/.:, ]|[- ]\d{4}$|\d[qQ]\d$"
#: How Excel's accounting formats write 0.
_SPREADSHEET_ZERO = " -   "
_SURE_POINT = re.compile(r"(?![+-]?[1-9]\d{0,2}\.\d{3}$).*\.")


@dataclass
class Profile:
    """`counts` holds each present cell under one of NUMBER_FORMS, DATE_FORMS, "clock" or "word".

    It also counts these traits: "padded" (007), "long" (too many digits for int64), "accounting"
    (a sign as in (12)), "nil" (a sign that a dash is 0), "timed" (a date with a time), "dotted"
    (31.01.2024), "period" (2024-01), "dotted clock" (18.00.00) and "days" (2 days 01:00:00).
    """

    #: Further spellings of missing.
    blanks: Sequence[str] = ()
    #: Whether the column is labels whatever it holds, so that its levels are always counted.
    labels: bool = False
    n_rows: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    #: The row, counted from 1, and the text of the first cell of each form and trait.
    first: dict[str, tuple[int, str]] = field(default_factory=dict)
    #: The spellings of missing that occur, with "" for an empty cell.
    missing: set[str] = field(default_factory=set)
    #: The present cells, or None if they are too varied to keep.
    levels: Counter[str] | None = field(default_factory=Counter)
    #: The distinct cells as they are written, as long as there are `levels`.
    written: set[str] = field(default_factory=set)
    #: The first distinct words, with their counts.
    words: Counter[str] = field(default_factory=Counter)
    units: set[str] = field(default_factory=set)
    #: The least and greatest lengths of the cells that are only digits.
    widths: set[int] = field(default_factory=set)
    distinct_numbers: int = 0
    #: How whole numbers end, if they turn out to be labels.
    endings: set[str] = field(default_factory=set)
    #: The least and greatest plain whole numbers.
    ends: set[int] = field(default_factory=set)
    offsets: dict[int, int] = field(default_factory=dict)
    #: The first, middle and last numbers of the dates that read both ways.
    date_parts: tuple[set[int], ...] = field(default_factory=lambda: (set(), set(), set()))

    def add(self, column: pa.Array | pa.ChunkedArray) -> "Profile":
        """Count some more rows."""
        for _, text in pieces(column):
            start, self.n_rows = self.n_rows, self.n_rows + len(text)
            if text.null_count:
                self.missing.add("")
            if self.blanks or not self._add_plain(text):
                self._add(text, start)
        return self

    def total(self, *forms: str) -> int:
        return sum([count for form, count in self.counts.items() if form in forms])

    @property
    def present(self) -> int:
        return self.total(*NUMBER_FORMS, *DATE_FORMS, "clock", "word")

    def example(self, *forms: str, show: Callable[[str], str] = repr) -> str:
        """The first cell of any of these forms, for a message."""
        known = [self.first[form] for form in forms if form in self.first]
        if not known:
            return "plain values"
        row, text = min(known)
        return f"{show(text[:60])} in row {row:,}"

    def settled(self) -> "Profile":
        """Decide the cells that could be dates, by the company that they keep."""
        counts, dates = self.counts, self.total(*DATE_FORMS)
        if counts["clock"] and counts["dotted clock"] == counts["clock"] + dates:
            counts["clock"] += dates
        elif counts["period"] == dates and counts["word"]:  # 2011-12 is a season beside 2012-13.
            counts["word"] += dates
        else:
            return self
        for form in DATE_FORMS:
            del counts[form]
        return self

    def _add_plain(self, text: pa.Array) -> bool:
        """Count cells that a program printed, without taking each apart."""
        present = len(text) - text.null_count
        if not present or self.labels:
            return not present
        if (numbers := plain_numbers(text)) is not None:
            sample = filter(None, text[:16].to_pylist())
            if numbers.type == pa.int64():
                self.counts["whole"] += present
                self.endings.add("")
                self.ends.update(pc.min_max(numbers).as_py().values())
                self._add_widths(text)  # Another piece may show that these are codes.
            elif self.counts["point"] or any(map(_SURE_POINT.match, sample)):
                self.counts["point"] += present
            else:
                return False
        elif (times := plain_times(text)) is not None:
            self.counts["date"] += present
            self.counts["timed"] += present * (times.type != pa.date32())
            if getattr(times.type, "tz", None):
                self.offsets |= Dates(text.drop_null()[:: 1 + present // _ZONED_CELLS]).offsets()
        else:
            return False
        self.levels = None
        return True

    def _add_widths(self, digits: pa.Array) -> None:
        self.widths.update(filter(None, pc.min_max(pc.binary_length(digits)).as_py().values()))

    def _add(self, text: pa.Array, start: int) -> None:
        coded, spellings = text.dictionary_encode(), MISSING.union(self.blanks)
        self.counts["nil"] += int(mask(pc.equal(coded.dictionary, _SPREADSHEET_ZERO)).any())
        if self.levels is not None:
            self.written.update(coded.dictionary[: _MAX_LEVELS + 1].to_pylist())
        cells = trimmed(coded.dictionary)
        self.missing.update(cells.filter(among(cells, spellings | {""})).to_pylist())
        cells = without(cells, spellings)
        if not cells.equals(coded.dictionary):
            if self._add_plain(text := cells.take(coded.indices)):
                return
            coded = text.dictionary_encode()
        cells = coded.dictionary
        codes = coded.indices.fill_null(len(cells)).to_numpy()
        weights = np.bincount(codes, minlength=len(cells) + 1)[:-1]
        if self.levels is not None and max(len(cells), len(self.written)) <= _MAX_LEVELS:
            for level, count in zip(tidied(cells).to_pylist(), weights.tolist(), strict=True):
                self.levels[level] += count
        else:
            self.levels = None
        forms = self._forms(cells)
        if len(self.words) < _MAX_LEVELS:
            words = forms["word"][:_MAX_LEVELS]
            self.words.update(
                dict(zip(cells.take(words).to_pylist(), weights[words].tolist(), strict=True))
            )
        for form, chosen in forms.items():
            if len(chosen):
                self.counts[form] += int(weights[chosen].sum())
                row = start + int(np.argmax(codes == chosen[0])) + 1
                self.first.setdefault(form, (row, cells[chosen[0]].as_py()))

    def _forms(self, cells: pa.Array) -> dict[str, NDArray[np.intp]]:
        """The positions of the distinct `cells` that have each form and trait."""
        found: dict[str, NDArray[np.intp]] = {}
        word = np.ones(len(cells), bool)
        short = pc.binary_length(cells).to_numpy() <= _LONGEST_VALUE
        cells = narrowed(cells)
        if len(left := np.flatnonzero(short & matches(cells, _NO_PLAIN_WORD))):
            self.endings |= whole_endings(cells.take(left))
            left = left[matches(cells.take(left), _MAY_BE_VALUE)]

        def claim(forms: dict[str, NDArray[np.bool_]], **traits: NDArray[np.bool_]) -> None:
            claimed = np.any(list(forms.values()), axis=0)
            found.update({form: left[flags & claimed] for form, flags in (forms | traits).items()})
            word[left[claimed]] = False

        if len(left):
            numerals = Numerals(cells.take(left))
            claim(
                numerals.forms(),
                padded=matches(cells.take(left), r"^0\d+$"),
                long=matches(numerals.digits, r"^([' ]?\d){19,}$"),
                accounting=numerals.accounting,
                nil=numerals.bracketed,
            )
            self.units.update(numerals.units.filter(~word[left]).unique()[:8].to_pylist())
            self.units -= {""}
            self._add_widths(cells.filter(pc.utf8_is_decimal(cells)))
            self.distinct_numbers = max(self.distinct_numbers, int((~word).sum()))
            left = left[word[left]]
        if len(left) and len(left := left[matches(cells.take(left), _MAY_BE_TIME)]):
            dates = Dates(cells.take(left))
            clock = mask(clock_seconds(cells.take(left)).is_valid())
            forms = dates.forms()
            traits = {"timed": dates.timed, "dotted": dates.dotted, "period": dates.periods}
            traits["dotted clock"] = matches(cells.take(left), DOTTED_CLOCK)
            self.offsets |= dict(list(dates.offsets().items())[:: 1 + len(left) // _ZONED_CELLS])
            for known, new in zip(self.date_parts, dates.parts(forms["dmy?"]), strict=True):
                known |= new
            traits["days"] = clock & matches(cells.take(left), "day")
            claim({**forms, "clock": clock & ~np.any(list(forms.values()), axis=0)}, **traits)
        found["word"] = np.flatnonzero(word)
        return found
