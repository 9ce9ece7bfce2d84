"""The words for missing, yes and no, and the tidying of cells."""

from functools import cache
from unicodedata import normalize

import pyarrow as pa
import pyarrow.compute as pc

SPACES = " \t\r\n\0\u00a0\u202f\u200b\u3000\ufeff"
#: Full-width characters and typographers' marks. NFKC would also turn 10² into 102.
_AS_ASCII = {code: normalize("NFKC", chr(code)) for code in range(0xFF01, 0xFF5F)}
_AS_ASCII |= str.maketrans({"−": "-", "’": "'", "\u00a0": " ", "\u202f": " ", "￡": "£", "￥": "¥"})


def _in_any_case(*words: str) -> frozenset[str]:
    return frozenset(form for w in words for form in (w, w.lower(), w.upper(), w.title()))


#: Missing in every column.
NEVER_LABELS = frozenset(
    {"?", "NaN", "nan", "NULL", "\\N", "<NA>", "NaT", "#N/A", "#NULL!", "#DIV/0!", "#VALUE!"}
    | {"#REF!", "#NAME?", "#NUM!"}
)
#: Missing among numbers and dates. Among labels they may be real: NA is Namibia, or "no alley".
MISSING = NEVER_LABELS | _in_any_case(
    *("NA", "N/A", "n.a.", "nan", "-nan", "null", "(null)", "none", "nil", "missing", "(blank)"),
    *(".", "..", "...", "-", "--", "---", "–", "—", "0000-00-00", "0000-00-00 00:00:00"),
)
TRUE = frozenset({"true", "wahr", "vrai", "verdadero"})
FALSE = frozenset({"false", "falsch", "faux", "falso"})
YES = TRUE | {"yes", "y", "t", "ja", "oui", "sí", "1"}
NO = FALSE | {"no", "n", "f", "nein", "non", "0"}


def simplified(cell: str) -> str:
    """A cell as the patterns for numbers and dates expect it."""
    return (cell if cell.isascii() else cell.translate(_AS_ASCII)).strip(SPACES)


def tidied(label: str) -> str:
    """Without outer spaces, and in NFC, so that an accent stored apart makes no second label."""
    return normalize("NFC", label.strip(SPACES).replace("\u00a0", " "))


def is_tidy(text: pa.Array) -> bool:
    """A quick sign that `tidied` would change no cell."""
    return bool(pc.all(pc.string_is_ascii(text)).as_py() and trimmed(text).equals(text))


def trimmed(text: pa.Array) -> pa.Array:
    return pc.utf8_trim(text, SPACES)


def among(text: pa.Array, words: frozenset[str]) -> pa.Array:
    return pc.is_in(text, _value_set(words))


def without(text: pa.Array, words: frozenset[str]) -> pa.Array:
    """Null in place of `words` and of empty cells."""
    return pc.if_else(among(text, words | {""}), None, text)


@cache
def _value_set(words: frozenset[str]) -> pa.Array:
    return pa.array(sorted(words), pa.string())
