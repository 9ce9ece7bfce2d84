"""How a text becomes tokens. A saved model holds a tokenizer's name or pattern, never code."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

from streamsel.data.storage import Json
from streamsel.errors import StreamselError
from streamsel.features.text import portable

Split = Callable[[str], Iterable[str]]
#: What the user may give as a tokenizer.
Choice = str | re.Pattern[str] | Split

STANDARD, UNICODE, PORTABLE, PATTERN = "standard", "unicode", "portable", "pattern"
_BUILT_IN = STANDARD, UNICODE, PORTABLE
_REGISTERED: dict[str, Split] = {}

#: Over the classes of a text's characters: a word with its marks and inner apostrophes, one
#: character of an unspaced script or one symbol with its marks, or the two halves of a flag.
_SHAPE = re.compile(r"w[wm]*(?:'w[wm]*)*|[us]m*|ff?")
#: A hashtag, a mention or an emoticon. The ranges are of combining marks and the Indic scripts.
_MARKED = re.compile(
    rf"((?<!\w)[#@](?:[^\W{portable.UNSPACED}]|[\u0300-\u036f\u0900-\u0dff])+"
    r"|(?:[:;]['-]?[()/|DPdp]|=[()]|<3|\^_?\^|-_-)(?![\w/]))"
)


def register_tokenizer(name: str, split: Split) -> None:
    """Name a function from a text to its tokens, for `Words(tokenizer=name)`.

    A saved model holds only the name, so register the same function before loading it.
    """
    if not isinstance(name, str) or name in ("", PATTERN, *_BUILT_IN):
        raise StreamselError(f"A tokenizer cannot be named {name!r}. Choose another name.")
    if not callable(split):
        raise StreamselError(f"The tokenizer {name!r} must be a function of a text, not {split!r}.")
    _REGISTERED[name] = split


class Tokenizer(NamedTuple):
    """A built-in or registered tokenizer by name, or the matches of a regular expression."""

    name: str = STANDARD
    fold: bool = True
    pattern: str = ""
    flags: int = 0

    @classmethod
    def of(cls, choice: Choice, fold: bool) -> "Tokenizer":
        if isinstance(choice, re.Pattern) and isinstance(choice.pattern, str):
            return cls(PATTERN, fold, choice.pattern, int(choice.flags))
        names = [name for name, split in _REGISTERED.items() if choice in (name, split)]
        if choice in _BUILT_IN or names:
            return cls(names[0] if names else str(choice), fold)
        raise StreamselError(
            f"{choice!r} is not a tokenizer. Give 'standard', 'unicode', 'portable', "
            "re.compile(…), or the name of a function after "
            "ss.generators.register_tokenizer(name, function)."
        )

    def to_json(self) -> Json:
        return self._asdict()

    @classmethod
    def from_json(cls, saved: Json) -> "Tokenizer":
        tokenizer = cls(**saved)
        tokenizer.splitter()  # One that is not registered is refused now, not at the first row.
        return tokenizer

    def splitter(self) -> Callable[[str], list[str]]:
        """The function that tokenizes a text. An empty token ends a phrase."""
        if self.name in (STANDARD, UNICODE):
            split = _split_standard if self.name == STANDARD else _split_unicode
            return lambda text: split(normalise(text, self.fold))
        if self.name == PORTABLE:
            return partial(portable.split, fold=self.fold)
        if self.name == PATTERN:
            try:
                find = re.compile(self.pattern, self.flags).finditer
            except re.error as error:
                raise StreamselError(f"{self.pattern!r} is no valid pattern: {error}.") from error
            return lambda text: [m[0] for m in find(normalise(text, self.fold)) if m[0]]
        if self.name not in _REGISTERED:
            raise StreamselError(
                f"The tokenizer {self.name!r} is not registered, and a saved model holds no code. "
                f"First call ss.generators.register_tokenizer({self.name!r}, function) with the "
                "function that the model was selected with."
            )
        return partial(self._split_with, _REGISTERED[self.name])

    def _split_with(self, split: Split, text: str) -> list[str]:
        made: object = split(normalise(text, self.fold))
        tokens = list(made) if isinstance(made, Iterable) and not isinstance(made, str) else None
        if tokens is None or not all(isinstance(token, str) for token in tokens):
            raise StreamselError(
                f"The tokenizer {self.name!r} must return a list of strings, but for "
                f"{text[:40]!r} it returned {repr(made if tokens is None else tokens)[:60]}."
            )
        return [token for token in tokens if token.strip()]


def normalise(text: str, fold: bool) -> str:
    """NFKC without invisible characters and, with `fold`, without case."""
    if text.isascii():
        return text.lower() if fold else text
    text = "".join(map(_visible, unicodedata.normalize("NFKC", text)))
    if fold:
        text = text.casefold().replace("i\u0307", "i")  # The dot that is left of a Turkish İ.
    return unicodedata.normalize("NFKC", text)


def is_unspaced(token: str) -> bool:
    """Whether a token is one character, with its marks, of a script that has no spaces."""
    return not token.isascii() and "".join(map(_class_of, token)).rstrip("m") in ("u", "")


def written(tokens: Sequence[str]) -> str:
    """A phrase as its script writes it."""
    joined = [at and is_unspaced(tokens[at - 1]) and is_unspaced(t) for at, t in enumerate(tokens)]
    return "".join(t if tight else f" {t}" for t, tight in zip(tokens, joined, strict=True))[1:]


def _split_standard(text: str) -> list[str]:
    pieces = enumerate(_MARKED.split(text))
    return [
        token for at, piece in pieces for token in ([piece] if at % 2 else _split_unicode(piece))
    ]


def _split_unicode(text: str) -> list[str]:
    return [text[m.start() : m.end()] for m in _SHAPE.finditer("".join(map(_class_of, text)))]


@cache
def _visible(character: str) -> str:
    if unicodedata.category(character) == "Cf" or "\ufe00" <= character <= "\ufe0f":
        return " " if character == "\u200b" else ""
    return "'" if character == "’" else character


@cache
def _class_of(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] in "LN":
        return "u" if re.match(f"[{portable.UNSPACED}]", character) else "w"
    if category[0] == "M":
        return "m"
    if "\U0001f1e6" <= character <= "\U0001f1ff":
        return "f"
    # The range keeps emoji that are newer than this Python's Unicode tables.
    if category in ("Sc", "Sm", "So") or "\U0001f000" <= character <= "\U0001faff":
        return "s"
    return {"!": "s", "?": "s", "'": "'"}.get(character, " ")
