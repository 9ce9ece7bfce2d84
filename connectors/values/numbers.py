"""Numbers as people write them: 1,234.5, 1.234,5, (12), 12-, $5, 5 %, 5 kg."""

import re
from functools import lru_cache
from typing import NamedTuple

from streamsel.connectors.values.words import simplified

#: A whole number among labels. pandas writes 2 as 2.0 once its column has a missing value.
WHOLE_LABEL = re.compile(r"(0|-?[1-9][0-9]*)(\.0)?")
#: Letters count as a currency only from this list, since "SKU 12" is no amount.
_CODES = (
    "AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW|MXN|"
    "MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
_SIGNS = "[$¢-¥֏؋৲৳฿៛₠-⃀﷼﹩￠￦]"
_CURRENCY = rf"(?:[A-Z]{{0,3}}{_SIGNS}|{_CODES}|(?:kr|Kr|Rs|Fr|Rp)\.?|RM|zł|Kč|Ft|lei|руб\.?|円|元)"
_NUMERAL = re.compile(
    rf"(\(?(?:[+-] ?)?)(?:({_CURRENCY}) *(-|\(-?)?)?"
    r"([.,]?\d(?:[\d.,' ]*\d)?\.?|(?i:inf|infinity))([eE][+-]?\d+)?"
    rf"(\) *)?( ?%| ?{_CURRENCY}| ?°[CF]?| [A-Za-zµ][A-Za-z/²³]{{0,11}})?([-)])?",
    re.ASCII,
)
#: Accounts write 0 as a dash.
_NIL = re.compile(rf"({_CURRENCY}) *[-–—]|[-–—] *({_CURRENCY})")
#: By the decimal mark: groups of three digits, or of two before the last as in India.
_DIGITS = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([,' ]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?|[iI].*"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d+)?|[iI].*"),
}
_PRINTED = re.compile(r"(?i)-?([\d.]+(e[+-]?\d+)?|[a-z]+)")
_UNGROUPED = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}


class Numeral(NamedTuple):
    """A cell taken apart as a number, before its decimal mark is known."""

    digits: str
    exponent: str
    unit: str
    negative: bool
    #: What follows a negative number in accounts: ")" or "-".
    closing: str

    @classmethod
    @lru_cache(maxsize=1 << 12)
    def of(cls, cell: str) -> "Numeral | None":
        if not (found := _NUMERAL.fullmatch(cell := simplified(cell))):
            nil = _NIL.fullmatch(cell)
            return cls("0", "", nil[1] or nil[2], False, "") if nil else None
        sign, currency, inner, digits, exponent, bracket, unit, last = found.groups("")
        marks = sign + inner + bracket + last
        if marks.count("(") != marks.count(")"):
            return None
        negative = "-" in marks or "(" in marks
        return cls(digits, exponent, (currency + unit).strip(), negative, bracket[:1] or last)

    @property
    def form(self) -> str | None:
        """What the digits say of the decimal mark; None if they fit neither.

        "point" and "comma" settle it. "point?" is such as 1.234 and "comma?" such as 1,234,
        which read both ways. "whole" and "real" (1e3, 5 %) read the same either way.
        """
        point, comma = (_DIGITS[mark].fullmatch(self.digits) for mark in ".,")
        if not (point and comma):
            return "point" if point else "comma" if comma else None
        if "." in self.digits or "," in self.digits:
            return ("point" if "." in self.digits else "comma") + ("" if self.exponent else "?")
        return "real" if self.exponent or self.unit == "%" or self.digits.isalpha() else "whole"

    def printed(self, decimal: str) -> str | None:
        """As a program would print it; None if it cannot have this decimal mark."""
        # Unlike dividing by 100, an exponent rounds only once.
        exponent = self.exponent + ("e-2" if self.unit == "%" else "")
        printed = "-" * self.negative + self.digits.translate(_UNGROUPED[decimal]) + exponent
        fits = _DIGITS[decimal].fullmatch(self.digits) and _PRINTED.fullmatch(printed)
        return printed if fits else None
