"""All the words and phrases of a text as one term, each with a shrunken weight."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from streamsel.data.frame import Floats, Frame
from streamsel.data.storage import Json
from streamsel.errors import FEWEST_NAMED, StreamselError
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.notation import operand
from streamsel.features.expressions.pooled import Pooled
from streamsel.features.generators.generator import Inputs
from streamsel.features.generators.pools import PoolGenerator
from streamsel.features.text.phrases import TextTerm
from streamsel.features.text.tokenizers import written
from streamsel.features.text.tokens import Tokens, row_counts, tokens_of
from streamsel.features.text.words import MIN_ROWS, Reader
from streamsel.kernels.forward import Design, Pool

if TYPE_CHECKING:
    from streamsel.data.dialect import Dialect

#: The most frequent phrases that a term weighs: in general, and where each is a test in SQL.
_MOST_PHRASES, _MOST_IN_SQL = 200_000, 1000
#: Unless the user has set `min_rows`, a phrase in this many texts has a weight.
_FEWEST_ROWS = 2
#: The prior expects the words together to say about half as much as is noise.
_PRIOR_ROWS = 2.0
_LARGEST_WEIGHT = 127
_JOINT = "\t"


@dataclass(frozen=True)
class WordScore(TextTerm, Pooled, kind="word-score"):
    """The sum of the weights of a text's distinct phrases, over the root of its distinct tokens.

    An `exportable` one is the plain sum. `phrases` holds one a line, with tabs between tokens, and
    `weights` one signed byte for each, in base64 and in units of `unit`. The phrases come in
    order of how much they matter: their weight times the root of their texts.
    """

    longest: int
    min_rows: int
    exportable: bool
    of_class: int = 0
    phrases: str = field(default="", repr=False)
    weights: str = field(default="", repr=False)
    unit: float = 0.0
    #: How many phrases, at the end, are in too few texts to be shown.
    n_rare: int = 0

    @property
    def name(self) -> str:
        return self._described(f"words of {operand(self.column)}")

    @property
    def formula(self) -> str:
        return self._exactly(super().formula, "phrases")

    def design(self, frame: Frame) -> Design:
        return self._vocabulary(frame).design

    def pool(self, frame: Frame) -> Pool:
        return Pool(self.design(frame), _PRIOR_ROWS)

    def fitted(self, frame: Frame, values: Floats) -> "WordScore":
        vocabulary = self._vocabulary(frame)
        weights = values * vocabulary.rarity
        unit = float(np.abs(weights).max(initial=0)) / _LARGEST_WEIGHT or 1.0
        whole = np.rint(weights / unit).astype(np.int8)
        rare = vocabulary.counts < FEWEST_NAMED
        order = np.lexsort((-np.abs(weights) * np.sqrt(vocabulary.counts), rare))
        order = order[whole[order] != 0]
        phrases = "\n".join(vocabulary.spellings.take(order).to_pylist())
        packed = base64.b64encode(whole[order].tobytes()).decode()
        return replace(
            self, phrases=phrases, weights=packed, unit=unit, n_rare=int(rare[order].sum())
        )

    def unbounded(self) -> "WordScore":
        return replace(self, phrases="", weights="", unit=0.0, n_rare=0)

    def table(self) -> dict[str, float]:
        return self._first(len(self._weights))

    def shown(self) -> dict[str, float]:
        return self._first(min(len(self._weights) - self.n_rare, 100))

    def evaluate(self, frame: Frame) -> Floats:
        matrix, spellings = self._phrases_of(frame)
        places = pc.index_in(spellings, self._spellings).fill_null(-1).to_numpy()
        # Whole numbers add up exactly, so a text's value does not depend on its batch.
        sums = matrix @ np.append(self._weights, 0)[places].astype(float)
        return np.asarray(sums * self.unit / self._lengths(frame))

    def sql(self, dialect: "Dialect") -> str:
        if not self.exportable:
            raise StreamselError(
                f"{dialect.name} cannot compute the term {self.name!r}, which weighs "
                f"{len(self._weights):,} phrases. Select with exportable={dialect.name!r}."
            )
        pairs = zip(self._spellings.to_pylist(), self._weights.tolist(), strict=True)
        addends = [
            f"{dialect.literal(weight)} * {self._match(dialect, tuple(phrase.split(_JOINT)))}"
            for phrase, weight in pairs
        ]
        return f"({dialect.total(addends)} * {dialect.literal(self.unit)})"

    @classmethod
    def restore(cls, parameters: Json) -> Self:
        score = super().restore(parameters)
        if len(score._spellings) != len(score._weights):
            raise ValueError("a word score must have one weight for each phrase")
        return score

    def _prominent(self) -> dict[str, float]:
        leading = self.shown()
        return {phrase: np.sign(leading[phrase]) / rank for rank, phrase in enumerate(leading, 1)}

    def _first(self, count: int) -> dict[str, float]:
        phrases = (written(p.split(_JOINT)) for p in self._spellings[:count].to_pylist())
        return dict(zip(phrases, (self._weights[:count] * self.unit).tolist(), strict=True))

    def _phrases_of(self, frame: Frame) -> tuple[Any, pa.Array]:
        tokens = tokens_of(frame, self.column, self.tokenizer)
        key = ("phrases", self.column, self.tokenizer, self.longest)
        return frame.view(key, partial(_all_phrases, tokens, self.longest))

    def _lengths(self, frame: Frame) -> Floats:
        if self.exportable:
            return np.ones(frame.n_rows)
        return tokens_of(frame, self.column, self.tokenizer).lengths

    def _vocabulary(self, frame: Frame) -> "_Vocabulary":
        def make() -> _Vocabulary:
            matrix, spellings = self._phrases_of(frame)
            counts = row_counts(matrix)
            kept = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= self.min_rows)]
            kept = kept[: _MOST_IN_SQL if self.exportable else _MOST_PHRASES]
            rarity = 1 + np.log((1 + frame.n_rows) / (1 + counts[kept]))
            scaled = matrix[:, kept] * rarity / self._lengths(frame)[:, None]
            return _Vocabulary(Design.of(scaled), spellings.take(kept), counts[kept], rarity)

        return frame.view(("vocabulary", self.column, replace(self.unbounded(), of_class=0)), make)

    @cached_property
    def _spellings(self) -> pa.Array:
        return pa.array(self.phrases.split("\n") if self.phrases else [], pa.large_string())

    @cached_property
    def _weights(self) -> NDArray[np.int8]:
        return np.frombuffer(base64.b64decode(self.weights), np.int8)


@dataclass(frozen=True)
class _Vocabulary:
    """The phrases that get a weight. The design holds each one's `rarity`, its idf."""

    design: Design
    spellings: pa.Array
    counts: NDArray[np.intp]
    rarity: Floats


class PooledWords(Reader, PoolGenerator):
    """One term for all the words and n-grams of a text, which finds many that each say little."""

    share: ClassVar[float] = 0.125

    @property
    def name(self) -> str:
        return "pooled words"

    def pools(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Pooled]:
        words = self.words
        least = _FEWEST_ROWS if words.min_rows == MIN_ROWS else words.min_rows
        for column, tokenizer in words.readable(inputs):
            yield WordScore(column, tokenizer, words.ngrams, least, inputs.dialect is not None)


def _all_phrases(tokens: Tokens, longest: int) -> tuple[Any, pa.Array]:
    """Rows × the phrases of up to `longest` tokens as CSC, and the spelling of each."""
    plain = np.array([bool(w) and _JOINT not in w and "\n" not in w for w in tokens.words])
    places = np.flatnonzero(plain[tokens.codes])
    items, spellings = tokens.codes[places].astype(np.int64), tokens.spellings
    matrices, spelt = [tokens.incidence(places, items, len(spellings))], [spellings]
    for length in range(1, longest):
        grows = plain[tokens.codes[places + length]]
        places = places[grows]
        pairs = items[grows] * len(tokens.words) + tokens.codes[places + length]
        distinct, items = np.unique(pairs, return_inverse=True)
        before, after = np.divmod(distinct, len(tokens.words))
        joint = pa.scalar(_JOINT, pa.large_string())
        spellings = pc.binary_join_element_wise(
            spellings.take(before), tokens.spellings.take(after), joint
        )
        matrices.append(tokens.incidence(places, items, len(distinct)))
        spelt.append(spellings)
    return sparse.hstack(matrices, format="csc"), pa.concat_arrays(spelt)
