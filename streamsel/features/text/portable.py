"""The portable tokenizer, and the SQL that finds exactly the same words.

It is defined by fixed ranges of code points and one-to-one case folding, because those are what
SQLite's GLOB and the regular expressions of the other databases have in common. No database's
own idea of a letter or of lower case is used, as those vary with its version and locale.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache

from streamsel.data.dialect import Dialect

#: Scripts written without spaces: Thai and Lao, Myanmar, Khmer, kana and Han.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3041-\u30ff\u31f0-\u31ff"
    "\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
)
#: Runs of these are words: the digits and letters of the other scripts, with their marks.
_LETTERS = (
    "0-9A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u0588\u0591-\u05f2\u0620-\u0669\u066e-\u06d3"
    "\u06d5-\u0963\u0966-\u0dff\u10a0-\u135f\u1e00-\u1ffc\uac00-\ud7a3"
)
#: Each of these is a token by itself: currency signs, emoji and the unspaced scripts.
_SIGNS = f"!?$\u00a2-\u00a5\u20a0-\u20c0\u2600-\u27bf\U0001f000-\U0001faff{UNSPACED}"

_LETTER, _GAP = f"[{_LETTERS}]", f"[^{_LETTERS}{_SIGNS}]"
#: Any gap but one character between two words matches with an empty group, and ends a phrase.
_TOKEN = f"({_LETTER}+|[{_SIGNS}])|{_GAP}{{2,}}|(?<!{_LETTER}){_GAP}|{_GAP}(?!{_LETTER})"
_BARRED = r"|\&|"


def split(text: str, fold: bool) -> list[str]:
    """The tokens of a text, with an empty one wherever a phrase cannot continue."""
    text = text.partition("\0")[0]  # SQLite reads no further.
    if fold:
        text = text.lower() if text.isascii() else text.translate(_lower_case())
    return re.findall(_TOKEN, text)


def match_sql(
    dialect: Dialect,
    column: str,
    tokens: Sequence[str],
    *,
    fold: bool,
    edges: tuple[bool, bool] = (True, True),
) -> str:
    """The condition that a column holds `tokens` in a row. `edges` says which ends end a word."""
    text = dialect.label(column)
    cases = {c: _other_cases().get(c, "") if fold else "" for c in "".join(tokens)}
    if dialect.name == "postgres":
        return _match_postgres(dialect, text, tokens, cases, edges)
    spelt = ["".join(f"[{c}{cases[c]}]" for c in token) for token in tokens]
    pattern = _join(tokens, spelt, edges, f"[^{_LETTERS}]", _GAP)
    if dialect.name == "sqlite":
        return f"printf(' %s ', {text}) GLOB {dialect.literal(f'*{pattern}*')}"
    if dialect.name == "duckdb":
        text = f"split_part({text}, chr(0), 1)"
    return dialect.matches(dialect.concat("' '", text, "' '"), pattern)


def _match_postgres(
    dialect: Dialect,
    text: str,
    tokens: Sequence[str],
    cases: Mapping[str, str],
    edges: tuple[bool, bool],
) -> str:
    """PostgreSQL keeps 32 compiled patterns, and with more would compile each anew on every row.

    So all terms share two: one makes each gap a space, and one puts bars round each word. They
    run only on the texts that hold the phrase's longest token somewhere.
    """
    quote = dialect.literal
    upper, lower = "".join(cases.values()), "".join(c * len(other) for c, other in cases.items())
    folded = f"translate({text}, {quote(upper)}, {quote(lower)})"
    spaced = f"regexp_replace({folded}, {quote(_GAP)}, ' ', 'g')"
    barred = f"regexp_replace({spaced}, {quote(_LETTER + '+')}, {quote(_BARRED)}, 'g')"
    wanted = _join(tokens, tokens, edges, "|", "| |", "|")
    return (
        f"CASE WHEN strpos({folded}, {quote(max(tokens, key=len))}) > 0 "
        f"THEN strpos({barred}, {quote(wanted)}) > 0 END"
    )


def _join(
    tokens: Sequence[str],
    spelt: Sequence[str],
    edges: tuple[bool, bool],
    edge: str,
    gap: str,
    beside_sign: str = "",
) -> str:
    """The spellings of `tokens`, with what must stand at their ends and between them."""
    is_word = [re.match(_LETTER, token) is not None for token in tokens]
    joined = (edge if is_word[0] and edges[0] else "") + spelt[0]
    for at in range(1, len(tokens)):
        joined += ("", beside_sign, gap)[is_word[at - 1] + is_word[at]] + spelt[at]
    return joined + (edge if is_word[-1] and edges[1] else "")


@cache
def _lower_case() -> dict[int, str]:
    """Letters whose lower case is one letter, in the scripts that have case."""
    table = {ord("ς"): "σ"}
    for upper in re.findall(_LETTER, "".join(map(chr, range(0x2000)))):
        if (lower := upper.lower()) != upper and re.fullmatch(_LETTER, lower):
            table[ord(upper)] = lower
    return table


@cache
def _other_cases() -> dict[str, str]:
    others: dict[str, str] = {}
    for point, lower in _lower_case().items():
        others[lower] = others.get(lower, "") + chr(point)
    return others
