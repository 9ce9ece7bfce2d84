"""Numbers as people write them: 1,234.5, 1.234,5, (12), 12-, $5, 5 %, 5 kg."""

import re
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_PLAIN = re.compile(r"([-+.\de]|inf(inity)?|nan)*", re.IGNORECASE)
_FEW_CELLS = 1000
#: Letters count as a currency only from this list, since "SKU 12" is no amount.
_CODES = (
    "AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW|MXN|"
    "MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
CURRENCY = rf"(?:[A-Z]{{0,3}}\p{{Sc}}|{_CODES}|(?:kr|Kr|Rs|Fr|Rp)\.?|RM|zł|Kč|Ft|lei|руб\.?|円|元)"
_NUMERAL = (
    rf"^(?P<open>\()?(?P<sign>[+-] ?)?(?P<currency>{CURRENCY} *-?)?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?|(?i:inf|infinity))(?P<power>[eE][+-]?\d+)?"
    rf"(?P<unit> ?%| ?{CURRENCY}| ?°[CF]?| [A-Za-zµ][A-Za-z/²³]{{0,11}})?(?P<close>[-)])?$"
)
#: Accounts keep the currency outside the brackets of a negative amount, and write 0 as a dash.
_ACCOUNTING = (
    (rf"^({CURRENCY}) *\(", r"(\1"),
    (rf"\) *(%|{CURRENCY})$", r" \1)"),
    (rf"^({CURRENCY}) *[-–—]$|^[-–—] *({CURRENCY})$", r"0 \1\2"),
)
_FULL_WIDTH = "[\uff01-\uff5e\uffe0-\uffe6]+"
# Groups of three digits, or of two before the last as in India.
_WITH_POINT = r"^(\d*|[1-9]\d{0,2}([,' ]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?$|^[iI]"
_WITH_COMMA = r"^(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d+)?$|^[iI]"


def matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return mask(pc.match_substring_regex(text, pattern))


def mask(flags: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def groups(text: pa.Array, pattern: str) -> tuple[NDArray[np.bool_], dict[str, pa.Array]]:
    """Which cells match, and the text of each named group; it is empty where they do not."""
    found = pc.extract_regex(text, pattern)
    parts = zip(found.type, found.flatten(), strict=True)
    return mask(found.is_valid()), {field.name: part.fill_null("") for field, part in parts}


def narrow(cell: str) -> str:
    """With ASCII for full-width characters. NFKC on the rest would turn 10² into 102."""
    return re.sub(_FULL_WIDTH, lambda wide: normalize("NFKC", wide[0]), cell)


def narrowed(cells: pa.Array) -> pa.Array:
    if pc.all(pc.string_is_ascii(cells)).as_py() or not matches(cells, _FULL_WIDTH).any():
        return cells
    return pa.array([narrow(cell) for cell in cells.to_pylist()], pa.string())


def cast(text: pa.Array, wanted: pa.DataType) -> pa.Array | None:
    """None if any cell does not fit. Arrow then still visits all, slowly, so a few go first."""
    try:
        if len(text) > _FEW_CELLS:
            text[:16].cast(wanted)
        return text.cast(wanted)
    except pa.ArrowInvalid:
        return None


def plain_numbers(text: pa.Array) -> pa.Array | None:
    """The cells as int64 or float64, if all are numbers as a program would print them."""
    head = "".join(filter(None, text[:8].to_pylist()))
    if not _PLAIN.fullmatch(head):
        return None
    numbers = None if "." in head else cast(text, pa.int64())
    # Without a fraction they are whole numbers with a plus sign, or too long for int64.
    if numbers is None and ("." in head or matches(text, "[.a-zA-Z]").any()):
        numbers = cast(text, pa.float64())
    return None if numbers is None or _has_leading_zero(text) else numbers


def _has_leading_zero(text: pa.Array) -> bool:
    """Whether a cell starts as 007 or 0x1F does. Looking at bytes is far faster than a regex."""
    _, offsets, data = text.buffers()
    if data is None or text.null_count == len(text):
        return False
    bounds = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    starts = bounds[:-1][bounds[1:] - bounds[:-1] > 1]
    characters = np.frombuffer(data, np.uint8)
    return bool((characters[starts[characters[starts] == ord("0")] + 1] != ord(".")).any())


class Numerals:
    """Cells taken apart as numbers, before the decimal mark is known."""

    def __init__(self, text: pa.Array) -> None:
        for written, plain in (("−", "-"), ("\u00a0", " "), ("\u202f", " "), ("’", "'")):
            text = pc.replace_substring(text, written, plain)
        for pattern, plain in _ACCOUNTING if matches(text, r"\(|[-–—](\D|$)").any() else ():
            text = pc.replace_substring_regex(text, pattern, plain)
        found, part = groups(text, _NUMERAL)
        #: Where a negative number is in brackets.
        self.bracketed = mask(pc.equal(part["close"], ")"))
        opened = mask(pc.equal(part["open"], "("))
        signs = pc.binary_join_element_wise(part["sign"], part["currency"], part["close"], "")
        found &= opened == self.bracketed
        self.digits, self._power = part["digits"], part["power"]
        self.negative = opened | mask(pc.match_substring(signs, "-"))
        #: Where the sign is written as accountants write it.
        self.accounting = found & mask(pc.not_equal(part["close"], ""))
        units = pc.binary_join_element_wise(part["currency"], part["unit"], "")
        self.units = pc.utf8_trim(units, " -")
        self.scaled = mask(pc.not_equal(self._power, ""))
        self._fits = {
            ".": found & matches(self.digits, _WITH_POINT),
            ",": found & matches(self.digits, _WITH_COMMA),
        }

    def forms(self) -> dict[str, NDArray[np.bool_]]:
        """Cells by what they say about the decimal mark.

        "point" and "comma" settle it. "point?" is such as 1.234 and "comma?" such as 1,234,
        which read both ways. "whole" and "real" (1e3, 5 %) read the same either way.
        """
        point, comma = self._fits["."], self._fits[","]
        has_point, has_comma = (mask(pc.match_substring(self.digits, mark)) for mark in ".,")
        both = point & comma
        neutral = both & ~has_point & ~has_comma
        real = self.scaled | matches(self.digits, "^[iI]") | mask(pc.equal(self.units, "%"))
        return {
            "whole": neutral & ~real,
            "real": neutral & real,
            "point": (point & ~comma) | (both & has_point & self.scaled),
            "comma": (comma & ~point) | (both & has_comma & self.scaled),
            "point?": both & has_point & ~self.scaled,
            "comma?": both & has_comma & ~self.scaled,
        }

    def values(self, decimal: str, unit: str | None, numeric: Any) -> pa.Array:
        """The numbers, with null for any other cell. A `unit` of None allows every unit."""
        fits = self._fits[decimal]
        percent = mask(pc.equal(self.units, "%"))
        if unit is not None:
            fits = fits & (percent | mask(pc.is_in(self.units, pa.array(["", unit]))))
        digits = self.digits
        for mark in (" ", "'", "," if decimal == "." else "."):
            digits = pc.replace_substring(digits, mark, "")
        text = pc.binary_join_element_wise(
            pc.if_else(self.negative, "-", ""),
            pc.replace_substring(digits, ",", "."),
            pc.if_else(percent, "e-2", self._power),  # Unlike dividing, this rounds only once.
            "",
        )
        fits = fits & ~(percent & self.scaled) & ~matches(text, "^-?[iI].*[0-9]$")
        return pc.if_else(fits, text, None).cast(numeric)
