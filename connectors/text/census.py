"""A count of the forms that the cells of a column of text take."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamsel.connectors.spellings import (
    MISSING,
    PIECE_ROWS,
    among,
    pieces,
    trimmed,
    whole_endings,
    without,
)
from streamsel.connectors.text.dates import DOTTED_CLOCK, Dates, clock_seconds, plain_times
from streamsel.connectors.text.numerals import (
    CURRENCY,
    Numerals,
    mask,
    matches,
    narrowed,
    plain_numbers,
)

NUMBER_FORMS = ("whole", "real", "point", "comma", "point?", "comma?")
DATE_FORMS = ("date", "dmy", "mdy", "dmy?")

_MAX_LEVELS = 200
_LONGEST_VALUE = 400
_MAY_BE_VALUE = rf"^[^a-zA-Z]*(\d|{CURRENCY})|^[+-]?(?i:inf)|\d\d$|:\d"
_MAY_BE_TIME = r"\d([a-z]{2})?[-/.:, ]|[- ]\d{4}$|\d[qQ]\d$"
#: How Excel's accounting formats write 0.
_SPREADSHEET_ZERO = " -   "
_SURE_POINT = re.compile(r"(?![+-]?[1-9]\d{0,2}\.\d{3}$).*\.")


@dataclass
class Census:
    """`counts` holds each present cell under one of NUMBER_FORMS, DATE_FORMS, "clock" or "word".

    It also counts these traits: "padded" (007), "long" (too many digits for int64), "accounting"
    (a sign as in (12)), "nil" (a sign that a dash is 0), "timed" (a date with a time), "dotted"
    (31.01.2024), "period" (2024-01), "dotted clock" (18.00.00) and "days" (2 days 01:00:00).
    """

    counts: Counter[str] = field(default_factory=Counter)
    #: The row, counted from 1, and the text of the first cell of each form and trait.
    first: dict[str, tuple[int, str]] = field(default_factory=dict)
    #: The spellings of missing that occur, with "" for an empty cell.
    missing: set[str] = field(default_factory=set)
    #: The present cells, or None if they are too varied to keep.
    levels: Counter[str] | None = field(default_factory=Counter)
    #: The first distinct words.
    words: dict[str, None] = field(default_factory=dict)
    units: set[str] = field(default_factory=set)
    #: The least and greatest lengths of the cells that are only digits.
    widths: set[int] = field(default_factory=set)
    distinct_numbers: int = 0
    #: How whole numbers end, if they turn out to be labels.
    endings: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, column: pa.Array | pa.ChunkedArray, missing: Sequence[str] = ()) -> "Census":
        census = cls()
        for start, text in pieces(column):
            if text.null_count:
                census.missing.add("")
            if not missing and census._add_plain(text):
                continue
            census.counts["nil"] += int(mask(pc.equal(text, _SPREADSHEET_ZERO)).sum())
            text, spellings = trimmed(text), MISSING.union(missing)
            census.missing.update(text.filter(among(text, spellings | {""})).unique().to_pylist())
            text = without(text, spellings)
            if not census._add_plain(text):
                census._add(text, start)
        census._settle()
        return census

    def total(self, *forms: str) -> int:
        return sum([count for form, count in self.counts.items() if form in forms])

    @property
    def present(self) -> int:
        return self.total(*NUMBER_FORMS, *DATE_FORMS, "clock", "word")

    def example(self, *forms: str) -> str:
        """The first cell of any of these forms, for a message."""
        known = [self.first[form] for form in forms if form in self.first]
        if not known:
            return "plain values"
        row, text = min(known)
        return f"{text[:60]!r} in row {row:,}"

    def _settle(self) -> None:
        """Decide the cells that could be dates, by the company that they keep."""
        counts, dates = self.counts, self.total(*DATE_FORMS)
        if counts["clock"] and counts["dotted clock"] == counts["clock"] + dates:
            counts["clock"] += dates
        elif counts["period"] == dates and counts["word"]:  # 2011-12 is a season beside 2012-13.
            counts["word"] += dates
        else:
            return
        for form in DATE_FORMS:
            del counts[form]

    def _add_plain(self, text: pa.Array) -> bool:
        """Count cells that a program printed, without taking each apart."""
        present = len(text) - text.null_count
        if not present:
            return True
        if (numbers := plain_numbers(text)) is not None:
            sample = filter(None, text[:16].to_pylist())
            if numbers.type == pa.int64():
                self.counts["whole"] += present
                self.endings.add("")
                if len(text) == PIECE_ROWS or self.present > present:
                    self._add_widths(text)  # Another piece may show that these are codes.
            elif self.counts["point"] or any(map(_SURE_POINT.match, sample)):
                self.counts["point"] += present
            else:
                return False
        elif (times := plain_times(text)) is not None:
            self.counts["date"] += present
            self.counts["timed"] += present * (times.type != pa.date32())
        else:
            return False
        self.levels = None
        return True

    def _add_widths(self, digits: pa.Array) -> None:
        self.widths.update(filter(None, pc.min_max(pc.binary_length(digits)).as_py().values()))

    def _add(self, text: pa.Array, start: int) -> None:
        coded = text.dictionary_encode()
        cells = coded.dictionary
        codes = coded.indices.fill_null(len(cells)).to_numpy()
        weights = np.bincount(codes, minlength=len(cells) + 1)[:-1]
        if self.levels is not None and len(self.levels) + len(cells) <= 2 * _MAX_LEVELS:
            self.levels.update(dict(zip(cells.to_pylist(), weights.tolist(), strict=True)))
        else:
            self.levels = None
        self.endings |= whole_endings(cells)
        for form, chosen in self._forms(cells).items():
            if len(chosen):
                self.counts[form] += int(weights[chosen].sum())
                row = start + int(np.argmax(codes == chosen[0])) + 1
                self.first.setdefault(form, (row, cells[chosen[0]].as_py()))

    def _forms(self, cells: pa.Array) -> dict[str, NDArray[np.intp]]:
        """The positions of the distinct `cells` that have each form and trait."""
        found: dict[str, NDArray[np.intp]] = {}
        word = np.ones(len(cells), bool)
        short = pc.binary_length(cells).to_numpy() <= _LONGEST_VALUE
        written, cells = cells, narrowed(cells)
        left = np.flatnonzero(short & matches(cells, _MAY_BE_VALUE))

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
        if len(left := left[matches(cells.take(left), _MAY_BE_TIME)]):
            dates = Dates(cells.take(left))
            clock = mask(clock_seconds(cells.take(left)).is_valid())
            forms = dates.forms()
            traits = {"timed": dates.timed, "dotted": dates.dotted, "period": dates.periods}
            traits["dotted clock"] = matches(cells.take(left), DOTTED_CLOCK)
            traits["days"] = clock & matches(cells.take(left), "day")
            claim({**forms, "clock": clock & ~np.any(list(forms.values()), axis=0)}, **traits)
        found["word"] = np.flatnonzero(word)
        room = max(0, _MAX_LEVELS - len(self.words))
        self.words.update(dict.fromkeys(written.take(found["word"][:room]).to_pylist()))
        return found
