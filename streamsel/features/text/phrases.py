"""Terms of a text: that it has a word, a phrase or a part of a word, and its length."""

import json
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from streamsel.data.dialect import Dialect
from streamsel.data.frame import Floats, Frame
from streamsel.errors import StreamselError
from streamsel.features.expressions.expression import Indicator, OfColumn
from streamsel.features.expressions.notation import exact, operand
from streamsel.features.text.portable import match_sql
from streamsel.features.text.tokenizers import PORTABLE, STANDARD, UNICODE, Tokenizer, written
from streamsel.features.text.tokens import tokens_of

#: The dialects whose `length` counts characters.
_COUNTING = ("sqlite", "duckdb", "postgres")


@dataclass(frozen=True)
class TextTerm(OfColumn):
    """An expression of one column's tokens. A null text has none."""

    tokenizer: Tokenizer

    @property
    def formula(self) -> str:
        tokenizer = self.tokenizer
        notes = [] if tokenizer.name in (STANDARD, UNICODE) else [f"{tokenizer.name} tokens"]
        notes += [repr(tokenizer.pattern)] if tokenizer.pattern else []
        notes += [] if tokenizer.fold else ["case kept"]
        return f"{self.name} [{', '.join(notes)}]" if notes else self.name

    def _has(self, text: str) -> str:
        return f"{operand(self.column)} has {json.dumps(text, ensure_ascii=False)}"

    def _too_many(self, dialect: Dialect, phrases: int) -> StreamselError:
        return StreamselError(
            f"{dialect.name} cannot compute the term {self.name!r}, which weighs {phrases:,} "
            f"words and phrases. Select with exportable={dialect.name!r}."
        )

    def _match(
        self, dialect: Dialect, tokens: tuple[str, ...], edges: tuple[bool, bool] = (True, True)
    ) -> str:
        if self.tokenizer.name != PORTABLE:
            raise StreamselError(
                f"{dialect.name} cannot compute the term {self.name!r}: it cannot split text as "
                f"the {self.tokenizer.name} tokenizer does. Select with "
                f"exportable={dialect.name!r} and leave the tokenizer at its default."
            )
        fold = self.tokenizer.fold
        return dialect.indicator(match_sql(dialect, self.column, tokens, fold=fold, edges=edges))


@dataclass(frozen=True)
class Phrase(TextTerm, Indicator, kind="phrase"):
    """The text has these tokens, one after another."""

    words: tuple[str, ...]

    @property
    def name(self) -> str:
        return self._has(written(self.words))

    @property
    def complexity(self) -> float:
        return 0.5 * (len(self.words) - 1)

    def evaluate(self, frame: Frame) -> Floats:
        tokens = tokens_of(frame, self.column, self.tokenizer)
        return tokens.indicator(tokens.rows[tokens.find(self.words)])

    def sql(self, dialect: Dialect) -> str:
        return self._match(dialect, self.words)


@dataclass(frozen=True)
class Fragment(TextTerm, Indicator, kind="fragment"):
    """A token of the text holds these letters, at its start or its end if so marked."""

    letters: str
    starts: bool
    ends: bool

    @classmethod
    def of(cls, column: str, tokenizer: Tokenizer, part: str) -> "Fragment":
        """From the spelling that `ngrams.parts` gives it."""
        return cls(column, tokenizer, part[2:-1], part[1] == "<", part[-1] == ">")

    @property
    def name(self) -> str:
        return self._has(f"{'' if self.starts else '*'}{self.letters}{'' if self.ends else '*'}")

    def evaluate(self, frame: Frame) -> Floats:
        tokens = tokens_of(frame, self.column, self.tokenizer)
        inner = pc.ends_with if self.ends else pc.match_substring
        holds = (pc.starts_with if self.starts else inner)(tokens.spellings, self.letters)
        codes = np.flatnonzero(holds.to_numpy(zero_copy_only=False))
        return tokens.indicator(tokens.presence[:, codes].indices)

    def sql(self, dialect: Dialect) -> str:
        return self._match(dialect, (self.letters,), (self.starts, self.ends))


@dataclass(frozen=True)
class Length(TextTerm, kind="text-length"):
    """A text's number of tokens or `characters`, held from `low` to `high`; or ln(1 + that)."""

    characters: bool
    log: bool = False
    low: float = 0.0
    high: float = 1e12
    #: Whether the limits are part of the effect, and not only the ends of the training range.
    ramp: bool = False

    @property
    def name(self) -> str:
        return self._written(limited=self.ramp)

    @property
    def formula(self) -> str:
        return self._written(limited=True)

    @property
    def complexity(self) -> float:
        return 0.5 * self.log + 2.0 * self.ramp

    def evaluate(self, frame: Frame) -> Floats:
        if self.characters:
            texts = frame.labels(self.column).fill_null("")
            if self.tokenizer.name == PORTABLE:  # SQLite reads no further than a NUL.
                texts = pc.list_element(pc.split_pattern(texts, "\0", max_splits=1), 0)
            counts = pc.utf8_length(texts).to_numpy()
        else:
            counts = tokens_of(frame, self.column, self.tokenizer).counts
        held: Floats = np.clip(counts.astype(float), self.low, self.high)
        return np.log(1 + held) if self.log else held

    def sql(self, dialect: Dialect) -> str:
        if self.tokenizer.name != PORTABLE or not self.characters or dialect.name not in _COUNTING:
            return super().sql(dialect)
        text = dialect.label(self.column)
        text = f"split_part({text}, chr(0), 1)" if dialect.name == "duckdb" else text
        count = dialect.double(f"COALESCE(length({text}), 0)")
        held = dialect.clip(count, self.low, self.high)
        return dialect.call("ln", f"1 + {held}") if self.log else held

    def _written(self, *, limited: bool) -> str:
        text = f"{'characters' if self.characters else 'tokens'}({operand(self.column)})"
        text = f"clip({text}, {exact(self.low)}, {exact(self.high)})" if limited else text
        return f"log(1 + {text})" if self.log else text
