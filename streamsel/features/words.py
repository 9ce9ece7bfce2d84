"""Generators of a text's words and n-grams, and of the offspring of those that are accepted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import ClassVar

import numpy as np

from streamsel.blocks.sparse import SparseBlock
from streamsel.errors import StreamselError, warn
from streamsel.features.composites import Product
from streamsel.features.expression import Expression
from streamsel.features.generator import Candidates, Generator, Inputs
from streamsel.features.ngrams import Ngrams, fragments, ngrams
from streamsel.features.phrases import Fragment, Phrase
from streamsel.features.tokenizers import PORTABLE, UNICODE, Choice, Tokenizer
from streamsel.features.tokens import BREAK, row_counts, tokens_of

#: Even if all its rows share a one-in-ten outcome, an indicator of fewer has p ≥ 1e-4.
MIN_ROWS = 5
#: This many of a column's most frequent words bid apart from the long tail.
_COMMON = 1000


def whole_number(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise StreamselError(f"{name} must be a whole number from {least} up, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Words(Generator):
    """Whether a text has a word or an n-gram. Always in use; list your own to configure it.

    A word's chance to pass grows with its rows, so the thousand most frequent have a purse of
    their own. The rest, and the character n-grams, bid through its `companions`.

    Args:
        ngrams: The most words in an n-gram.
        characters: The fewest and most letters of character n-grams, such as (3, 5).
        min_rows: Anything in fewer texts is not a candidate, and is not paid for.
        tokenizer: "unicode", "portable", a compiled regular expression that matches a token, or
            a name given to `register_tokenizer`. By default "unicode", or "portable" where the
            terms must be exportable.
        fold: Whether case is ignored.
    """

    ngrams: int = 2
    characters: tuple[int, int] | None = None
    min_rows: int = MIN_ROWS
    tokenizer: Choice | None = None
    fold: bool = True
    _chosen: Tokenizer = field(init=False, repr=False, compare=False)
    share: ClassVar[float] = 0.5

    def __post_init__(self) -> None:
        whole_number("ngrams", self.ngrams, 1)
        whole_number("min_rows", self.min_rows, 1)
        if (sizes := self.characters) is not None:
            if not isinstance(sizes, tuple | list) or len(sizes) != 2:
                raise StreamselError(f"characters must be a pair such as (3, 5), not {sizes!r}.")
            whole_number("The first of characters", sizes[0], 1)
            whole_number("The second of characters", sizes[1], sizes[0])
            object.__setattr__(self, "characters", tuple(sizes))
        choice = UNICODE if self.tokenizer is None else self.tokenizer
        object.__setattr__(self, "_chosen", Tokenizer.of(choice, bool(self.fold)))

    def companions(self) -> list[Generator]:
        return [_Tail(words=self), *([_Fragments(words=self)] if self.characters else [])]

    def propose(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Candidates]:
        for column, tokenizer in self.readable(inputs):
            common, _ = _tiers(inputs, column, tokenizer, self)
            yield _offer(inputs, column, tokenizer, common)

    def readable(self, inputs: Inputs) -> list[tuple[str, Tokenizer]]:
        """The text columns, each with its tokenizer; none if the dialect cannot match those."""
        tokenizer = self._chosen
        if inputs.texts and inputs.dialect is not None and tokenizer.name != PORTABLE:
            if self.tokenizer is not None:
                message = (
                    f"{inputs.dialect.name} cannot split text as the {tokenizer.name} tokenizer "
                    "does, so no words are candidates. Use the portable tokenizer."
                )
                inputs.cached(message, partial(warn, message))
                return []
            tokenizer = tokenizer._replace(name=PORTABLE)
        return [(column, tokenizer) for column in inputs.texts]


@dataclass(frozen=True, kw_only=True)
class Reader(Generator):
    """A further generator over text. `select` hands it the `Words` in use, for their settings."""

    words: Words = field(default_factory=Words, repr=False)


class _Tail(Reader):
    """The rarer words, and the n-grams."""

    @property
    def name(self) -> str:
        return "ngrams"

    def propose(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Candidates]:
        for column, tokenizer in self.words.readable(inputs):
            _, tail = _tiers(inputs, column, tokenizer, self.words)
            yield _offer(inputs, column, tokenizer, tail)


class _Fragments(Reader):
    """Character n-grams."""

    @property
    def name(self) -> str:
        return "characters"

    def propose(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Candidates]:
        for column, tokenizer in self.words.readable(inputs):
            make = partial(self._candidates, inputs, column, tokenizer)
            yield inputs.cached((self, column), make)

    def _candidates(self, inputs: Inputs, column: str, tokenizer: Tokenizer) -> Candidates:
        assert self.words.characters is not None
        sizes = range(self.words.characters[0], self.words.characters[1] + 1)
        tokens = tokens_of(inputs.frame, column, tokenizer)
        matrix, letters = fragments(tokens, sizes, self.words.min_rows)
        return Candidates(SparseBlock(matrix), lambda j: Fragment(column, tokenizer, *letters[j]))


class Phrases(Reader):
    """An accepted word or phrase with one more token before it or after it."""

    share: ClassVar[float] = 0.125
    breeds: ClassVar[bool] = True

    def propose(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Candidates]:
        for parent in _parents(inputs, terms):
            for step in (-1, len(parent.words)):
                make = partial(self._longer, inputs, parent, step)
                yield inputs.cached((self, parent, step), make)

    def _longer(self, inputs: Inputs, parent: Phrase, step: int) -> Candidates:
        """`step` leads from the parent's first token to the new one."""
        tokens = tokens_of(inputs.frame, parent.column, parent.tokenizer)
        places = tokens.find(parent.words)
        codes, items = np.unique(tokens.codes[places + step], return_inverse=True)
        matrix = tokens.incidence(places, items, len(codes))
        counts, most = row_counts(matrix), len(np.unique(tokens.rows[places]))
        kept = np.flatnonzero((codes != BREAK) & (counts >= self.words.min_rows) & (counts < most))

        def phrase(j: int) -> Phrase:
            word = (tokens.words[codes[kept[j]]],)
            return replace(parent, words=word + parent.words if step < 0 else parent.words + word)

        return Candidates(SparseBlock(matrix[:, kept]), phrase)


class Cooccurrences(Reader):
    """An accepted word or phrase together with a frequent word, anywhere in any text column."""

    share: ClassVar[float] = 0.125
    breeds: ClassVar[bool] = True

    def propose(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Candidates]:
        for parent in _parents(inputs, terms):
            for column, tokenizer in self.words.readable(inputs):
                make = partial(self._together, inputs, parent, column, tokenizer)
                yield inputs.cached((self, parent, column), make)

    def _together(
        self, inputs: Inputs, parent: Phrase, column: str, tokenizer: Tokenizer
    ) -> Candidates:
        common, _ = _tiers(inputs, column, tokenizer, self.words)
        partner, values = (
            _offer(inputs, column, tokenizer, common).expression,
            inputs.values(parent),
        )
        block, positions = SparseBlock(common.matrix).times(values, self.words.min_rows)
        # A product that is in all the rows of one factor is that factor again.
        most = np.minimum(row_counts(common.matrix)[positions], np.count_nonzero(values))
        return Candidates(
            block,
            lambda j: Product.of(parent, partner(int(positions[j]))),
            row_counts(block.matrix) < most,
        )


def _parents(inputs: Inputs, terms: Sequence[Expression]) -> list[Phrase]:
    return [term for term in terms if isinstance(term, Phrase) and term.column in inputs.texts]


def _tiers(
    inputs: Inputs, column: str, tokenizer: Tokenizer, words: Words
) -> tuple[Ngrams, Ngrams]:
    """A column's most frequent words, and all its other n-grams."""

    def make() -> tuple[Ngrams, Ngrams]:
        found = ngrams(tokens_of(inputs.frame, column, tokenizer), words.ngrams, words.min_rows)
        single = np.flatnonzero(found.size == 1)
        common = single[np.argsort(-row_counts(found.matrix)[single], kind="stable")[:_COMMON]]
        return found.take(common), found.take(np.delete(np.arange(len(found.size)), common))

    return inputs.cached(("ngrams", column, tokenizer, words.ngrams, words.min_rows), make)


def _offer(inputs: Inputs, column: str, tokenizer: Tokenizer, found: Ngrams) -> Candidates:
    def phrase(j: int) -> Phrase:
        tokens = tokens_of(inputs.frame, column, tokenizer)
        return Phrase(column, tokenizer, tokens.spell(found.place[j], found.length[j]))

    return Candidates(SparseBlock(found.matrix), phrase)
