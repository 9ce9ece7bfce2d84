"""The words for missing, yes and no, and the tidying of labels."""

from collections.abc import Iterator
from functools import cache
from unicodedata import normalize

import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.frame import as_labels

#: Rows of text that are worked on at once.
PIECE_ROWS = 1 << 18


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
#: A whole number among labels. pandas writes 2 as 2.0 once its column has a missing value.
WHOLE_LABEL = r"^(0|-?[1-9]\d*)(\.0)?$"


def pieces(column: pa.Array | pa.ChunkedArray, name: str = "") -> Iterator[tuple[int, pa.Array]]:
    """Stretches of a column as plain strings, with the row at which each starts."""
    for start in range(0, len(column), PIECE_ROWS):
        piece = column.slice(start, PIECE_ROWS)
        if piece.type != pa.string():
            piece = as_labels(piece, name).cast(pa.string())
        yield start, piece.combine_chunks() if isinstance(piece, pa.ChunkedArray) else piece


def trimmed(text: pa.Array) -> pa.Array:
    return pc.utf8_trim(text, " \t\r\n\0\u00a0\u202f\u200b\u3000\ufeff")


def among(text: pa.Array, words: frozenset[str]) -> pa.Array:
    return pc.is_in(text, _value_set(words))


def without(text: pa.Array, words: frozenset[str]) -> pa.Array:
    """Null in place of `words` and of empty cells."""
    return pc.if_else(among(text, words | {""}), None, text)


@cache
def _value_set(words: frozenset[str]) -> pa.Array:
    return pa.array(sorted(words), pa.string())


def whole_endings(text: pa.Array) -> set[str]:
    """Which of "" and ".0" the whole numbers among these labels end in."""
    numbers = text.filter(pc.match_substring_regex(text, WHOLE_LABEL))
    return {".0" if ends else "" for ends in pc.ends_with(numbers, ".0").unique().to_pylist()}


def tidied(text: pa.Array) -> pa.Array:
    """Without outer spaces, and in NFC, so that an accent stored apart makes no second label."""
    text = trimmed(text)
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    coded = pc.replace_substring(text, "\u00a0", " ").dictionary_encode()
    composed = [normalize("NFC", cell) for cell in coded.dictionary.to_pylist()]
    return pa.array(composed, pa.string()).take(coded.indices)
