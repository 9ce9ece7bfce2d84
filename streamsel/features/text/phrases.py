"""Indicators that a text has a word, a phrase or a part of a word."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow.compute as pc

from streamsel.data.frame import Floats, Frame
from streamsel.data.storage import Json
from streamsel.errors import StreamselError
from streamsel.features.expressions.expression import Expression, Indicator
from streamsel.features.expressions.notation import operand
from streamsel.features.text.portable import match_sql
from streamsel.features.text.tokenizers import PORTABLE, UNICODE, Tokenizer, written
from streamsel.features.text.tokens import tokens_of

if TYPE_CHECKING:
    from streamsel.data.dialect import Dialect


@dataclass(frozen=True)
class TextTerm(Expression):
    """An expression of one column's tokens. A null text has none."""

    column: str
    tokenizer: Tokenizer

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def formula(self) -> str:
        tokenizer = self.tokenizer
        notes = [] if tokenizer.name == UNICODE else [f"{tokenizer.name} tokens"]
        notes += [repr(tokenizer.pattern)] if tokenizer.pattern else []
        notes += [] if tokenizer.fold else ["case kept"]
        return f"{self.name} [{', '.join(notes)}]" if notes else self.name

    def parameters(self) -> Json:
        return super().parameters() | {"tokenizer": self.tokenizer._asdict()}

    @classmethod
    def restore(cls, parameters: Json) -> Self:
        tokenizer = Tokenizer(**parameters["tokenizer"])
        tokenizer.splitter()  # A missing tokenizer is refused on loading, not at the first row.
        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in parameters.items()}
        return cls(**fields | {"tokenizer": tokenizer})  # type: ignore[arg-type]

    def _has(self, text: str) -> str:
        return f"{operand(self.column)} has {json.dumps(text, ensure_ascii=False)}"

    def _match(
        self, dialect: "Dialect", tokens: tuple[str, ...], edges: tuple[bool, bool] = (True, True)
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

    def sql(self, dialect: "Dialect") -> str:
        return self._match(dialect, self.words)


@dataclass(frozen=True)
class Fragment(TextTerm, Indicator, kind="fragment"):
    """A token of the text holds these letters, at its start or its end if so marked."""

    letters: str
    starts: bool
    ends: bool

    @property
    def name(self) -> str:
        return self._has(f"{'' if self.starts else '*'}{self.letters}{'' if self.ends else '*'}")

    def evaluate(self, frame: Frame) -> Floats:
        tokens = tokens_of(frame, self.column, self.tokenizer)
        inner = pc.ends_with if self.ends else pc.match_substring
        holds = (pc.starts_with if self.starts else inner)(tokens.spellings, self.letters)
        codes = np.flatnonzero(holds.to_numpy(zero_copy_only=False))
        return tokens.indicator(tokens.presence[:, codes].indices)

    def sql(self, dialect: "Dialect") -> str:
        return self._match(dialect, (self.letters,), (self.starts, self.ends))
