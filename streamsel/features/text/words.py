"""Generators of a text's words and n-grams, and of those that grow from accepted ones."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import combinations
from typing import Any, Literal, NamedTuple

import numpy as np

from streamsel.errors import StreamselError, warn, whole
from streamsel.features.expressions.composites import Product
from streamsel.features.expressions.expression import Expression
from streamsel.features.generators.generator import Candidates, Generator, Inputs
from streamsel.features.text.ngrams import fragments, ngrams, varying
from streamsel.features.text.phrases import Fragment, Length, Phrase
from streamsel.features.text.tokenizers import PORTABLE, STANDARD, Choice, Tokenizer, is_unspaced
from streamsel.features.text.tokens import BREAK, Tokens, row_counts, tokens_of
from streamsel.kernels.sparse import SparseBlock

#: Even if all its rows share a one-in-ten outcome, an indicator of fewer has p ≥ 1e-4.
MIN_ROWS = 5
#: This many of a column's most frequent words bid apart from the long tail.
_COMMON = 1000
#: A phrase grows through tokens that always accompany it until it has this many.
_LONGEST_RUN = 12
#: The letters in a part of a word, by default. Parts are pooled in texts of up to `_SHORT` tokens
#: on average: longer ones have words enough. In names and titles they are also offered singly.
_LETTERS, _SHORT, _NAME = (1, 4), 60, 4
#: The quantiles of a text's length between which its effect may rise.
_KNOTS = np.linspace(0, 1, 9)


class Text(NamedTuple):
    """A column of texts, as it is read."""

    column: str
    tokenizer: Tokenizer
    tokens: Tokens


@dataclass(frozen=True, kw_only=True)
class Words(Generator):
    """Whether a text has a word or an n-gram. Always in use; list your own to configure it.

    A word's chance to pass grows with its rows, so the thousand most frequent have a purse of
    their own. The rest, and the character n-grams, bid through its `companions`.

    Args:
        ngrams: The most words in an n-gram.
        characters: The fewest and most letters of character n-grams, such as (3, 5), or None
            for none. "auto" takes 1 to 4, in short texts.
        min_rows: Anything in fewer texts is not a candidate, and is not paid for.
        tokenizer: "standard", "unicode", "portable", a compiled regular expression that matches a
            token, or a name given to `register_tokenizer`. By default "standard", or "portable"
            where the terms must be exportable.
        fold: Whether case is ignored.
    """

    ngrams: int = 2
    characters: tuple[int, int] | Literal["auto"] | None = "auto"
    min_rows: int = MIN_ROWS
    tokenizer: Choice | None = None
    fold: bool = True
    _chosen: Tokenizer = field(init=False, repr=False, compare=False)
    share = 0.5

    def __post_init__(self) -> None:
        whole("ngrams", self.ngrams, 1)
        whole("min_rows", self.min_rows, 1)
        if (sizes := self.characters) is not None and sizes != "auto":
            if not isinstance(sizes, tuple | list) or len(sizes) != 2:
                raise StreamselError(f"characters must be a pair such as (3, 5), not {sizes!r}.")
            whole("The first of characters", sizes[0], 1)
            whole("The second of characters", sizes[1], sizes[0])
            object.__setattr__(self, "characters", tuple(sizes))
        choice = STANDARD if self.tokenizer is None else self.tokenizer
        object.__setattr__(self, "_chosen", Tokenizer.of(choice, bool(self.fold)))

    @classmethod
    def of_flags(cls, ngrams: int, characters: str, tokenizer: str | None) -> "Words":
        """From the command line, where sizes are such as `3-5` and a pattern is `/…/`."""
        sizes: Any = {"auto": "auto", "none": None}.get(characters, characters)
        if found := re.fullmatch(r"(\d+)(?:[-,](\d+))?", characters):
            sizes = int(found[1]), int(found[2] or found[1])
        elif sizes not in ("auto", None):
            raise StreamselError(f"--characters takes 3-5, none or auto, not {characters!r}.")
        try:
            pattern = re.fullmatch("/(.+)/", tokenizer or "")
            chosen = re.compile(pattern[1]) if pattern else tokenizer
        except re.error as error:
            raise StreamselError(f"{tokenizer} is no valid pattern: {error}.") from error
        return cls(ngrams=ngrams, characters=sizes, tokenizer=chosen)

    def companions(self) -> list[Generator]:
        kinds = [_Lengths, _Tail, *([_Fragments] if self.characters else [])]
        return [kind(words=self) for kind in kinds]

    def letters(self, tokens: Tokens, *, pooled: bool) -> tuple[int, int] | None:
        """The sizes of the parts of words that these texts get, singly or pooled."""
        if self.characters != "auto":
            return self.characters
        return _LETTERS if tokens.counts.mean() <= (_SHORT if pooled else _NAME) else None

    def propose(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Candidates]:
        return (self.tiers(inputs, text)[0] for text in self.texts(inputs))

    def tiers(self, inputs: Inputs, text: Text) -> list[Candidates]:
        """A text's most frequent words, and all its other n-grams.

        Two characters of an unspaced script count as one word.
        """

        def make() -> list[Candidates]:
            halves = [1 if is_unspaced(word) else 2 for word in text.tokens.words]
            matrix, words, width, novel = ngrams(
                text.tokens, 2 * self.ngrams, self.min_rows, halves
            )
            counts = row_counts(matrix)
            kept = varying(counts * novel, text.tokens.n_rows, self.min_rows)
            single = kept[width[kept] <= 2]
            common = single[np.argsort(-counts[single], kind="stable")[:_COMMON]]
            return [
                Candidates(SparseBlock(matrix[:, tier]), cache(partial(phrase, words.take(tier))))
                for tier in (common, np.setdiff1d(kept, common))
            ]

        def phrase(words: Any, j: int) -> Phrase:
            return Phrase(text.column, text.tokenizer, tuple(words[j].as_py()))

        return inputs.cached((self, text.column), make)

    def texts(self, inputs: Inputs) -> list[Text]:
        """The text columns; none if the dialect cannot match their tokens."""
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
        return [Text(c, tokenizer, tokens_of(inputs.frame, c, tokenizer)) for c in inputs.texts]


@dataclass(frozen=True, kw_only=True)
class Reader(Generator):
    """A further generator over text. `select` hands it the `Words` in use, for their settings."""

    words: Words = field(default_factory=Words, repr=False)

    def propose(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Candidates]:
        for text in self.words.texts(inputs):
            yield from inputs.cached((self, text.column), partial(self.read, inputs, text))

    def read(self, inputs: Inputs, text: Text) -> list[Candidates]:
        """The candidates that a text gives whatever the model holds."""
        return []


class _Lengths(Reader):
    """A text's length, for which its commonest words would otherwise stand in."""

    name = "lengths"
    share = 0.125

    def read(self, inputs: Inputs, text: Text) -> list[Candidates]:
        found: list[Expression] = []
        for characters in [False, True] if inputs.dialect is None else [True]:
            length = Length(text.column, text.tokenizer, characters)
            knots = np.unique(np.quantile(inputs.values(length), _KNOTS, method="lower")).tolist()
            length = replace(length, low=knots[0], high=knots[-1])
            found += [length, replace(length, log=True)]
            found += [
                replace(length, low=low, high=high, ramp=True)
                for low, high in combinations(knots, 2)
                if (low, high) != (knots[0], knots[-1]) and characters == bool(inputs.dialect)
            ]
        return [Candidates.of(found, inputs)]


class _Tail(Reader):
    """The rarer words, and the n-grams."""

    name = "ngrams"

    def read(self, inputs: Inputs, text: Text) -> list[Candidates]:
        return self.words.tiers(inputs, text)[1:]


class _Fragments(Reader):
    """Character n-grams."""

    name = "characters"

    def read(self, inputs: Inputs, text: Text) -> list[Candidates]:
        if not (sizes := self.words.letters(text.tokens, pooled=False)):
            return []
        matrix, spelt = fragments(text.tokens, sizes, self.words.min_rows)
        fragment = partial(Fragment.of, text.column, text.tokenizer)
        return [Candidates(SparseBlock(matrix), lambda j: fragment(spelt[j]))]


class Phrases(Reader):
    """An accepted word or phrase with one more token before it or after it."""

    share = 0.125
    breeds = True

    def propose(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Candidates]:
        for parent in _parents(inputs, terms):
            for before in (True, False):
                make = partial(self._longer, inputs, parent, before)
                yield from inputs.cached((self, parent, before), make)

    def _longer(self, inputs: Inputs, parent: Phrase, before: bool) -> list[Candidates]:
        tokens = tokens_of(inputs.frame, parent.column, parent.tokenizer)
        places = tokens.find(parent.words)
        beside = tokens.codes[places + (-1 if before else len(parent.words))]
        codes, items = np.unique(beside, return_inverse=True)
        matrix = tokens.incidence(places, items, len(codes))
        counts, most = row_counts(matrix) * (codes != BREAK), len(np.unique(tokens.rows[places]))
        kept = np.flatnonzero((counts >= self.words.min_rows) & (counts < most))

        def phrase(at: int) -> Phrase:
            word = (tokens.words[codes[at]],)
            return replace(parent, words=word + parent.words if before else parent.words + word)

        found = [Candidates(SparseBlock(matrix[:, kept]), lambda j: phrase(kept[j]))]
        # If "hong" is always "hong kong", that is no new candidate, but "hong kong film" is.
        if (counts == most).any() and len(parent.words) < _LONGEST_RUN:
            found += self._longer(inputs, phrase(int(counts.argmax())), before)
        return found


class Cooccurrences(Reader):
    """An accepted word or phrase together with a frequent word, anywhere in any text column."""

    share = 0.125
    breeds = True

    def propose(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Candidates]:
        parents = _parents(inputs, terms)
        for at, parent in enumerate(parents):
            for text in self.words.texts(inputs):
                make = partial(self._together, inputs, parent, self.words.tiers(inputs, text)[0])
                candidates, places = inputs.cached((self, parent, text.column), make)
                # Its products with the parents before it have been offered as theirs.
                earlier = [places.get(other, -1) for other in parents[:at]]
                yield replace(candidates, allowed=~np.isin(np.arange(len(places)), earlier))

    def _together(
        self, inputs: Inputs, parent: Phrase, common: Candidates
    ) -> tuple[Candidates, dict[Expression, int]]:
        """Its products, and the place of each partner among them."""
        words, values = common.block, inputs.values(parent)
        assert isinstance(words, SparseBlock)
        block, positions = words.times(values, self.words.min_rows)
        # A product that is in all the rows of one factor is that factor again.
        most = np.minimum(row_counts(words.matrix)[positions], np.count_nonzero(values))
        kept = np.flatnonzero(row_counts(block.matrix) < most)
        partners = list(map(common.expression, positions[kept].tolist()))
        found = Candidates(
            SparseBlock(block.matrix[:, kept]), lambda j: Product.of(parent, partners[j])
        )
        return found, {partner: j for j, partner in enumerate(partners)}


def _parents(inputs: Inputs, terms: Sequence[Expression]) -> list[Phrase]:
    return [term for term in terms if isinstance(term, Phrase) and term.column in inputs.texts]
