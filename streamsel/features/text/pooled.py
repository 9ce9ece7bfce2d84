"""All the words and phrases of a text as one term, each with a shrunken weight."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from streamsel.data.dialect import Dialect
from streamsel.data.frame import Floats, Frame
from streamsel.data.storage import Json
from streamsel.errors import FEWEST_NAMED
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.notation import operand
from streamsel.features.expressions.pooled import Pooled
from streamsel.features.generators.generator import Inputs
from streamsel.features.generators.pools import PoolGenerator
from streamsel.features.text.ngrams import holding, ngrams, parts
from streamsel.features.text.phrases import TextTerm
from streamsel.features.text.tokenizers import written
from streamsel.features.text.tokens import row_counts, tokens_of
from streamsel.features.text.words import MIN_ROWS, Reader
from streamsel.kernels.block import Indices
from streamsel.kernels.forward import Design, Pool

#: The most frequent phrases that a term weighs: in general, and where each is a test in SQL.
_MOST_PHRASES, _MOST_IN_SQL = 200_000, 1000
#: Unless the user has set `min_rows`, a phrase in this many texts has a weight.
_FEWEST_ROWS = 2
#: The prior expects the words together to say about half as much as is noise.
_PRIOR_ROWS = 2.0
#: A weight is one signed byte.
LARGEST_WEIGHT = 127
_JOINT = "\t"
#: Parts are commoner than words, so their idf is lower. This gives both about the same say.
_PART_WEIGHT = 2.0
#: The phrases that may be printed, for each class.
_SHOWN = 100


class _Block(NamedTuple):
    """Rows × phrases as CSC, the spelling of each, and what a row's sum is divided by."""

    matrix: Any
    spellings: pa.Array
    lengths: Floats


class _Vocabulary(NamedTuple):
    """The phrases that get a weight, and their rows. The design holds their `rarity`, or idf."""

    pool: Pool
    spellings: pa.Array
    counts: Indices
    rarity: Floats


@dataclass(frozen=True)
class WordScore(TextTerm, Pooled, kind="word-score"):
    """The sum of the weights of a text's distinct phrases, over the root of its distinct tokens.

    With `characters`, the parts of its words are summed likewise, over the root of their number.
    An `exportable` one is the plain sum. `phrases` holds one a line, with tabs between tokens, and
    `weights` a signed byte for each of them and of `classes`, in base64 and in units of `unit`.
    The phrases come in order of how much they matter: their effect times the root of their texts.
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
    characters: tuple[int, int] | None = None
    classes: int = 1

    @property
    def per_class(self) -> bool:
        return self.classes > 1

    @cached_property
    def name(self) -> str:
        what = f"words of {operand(self.column)}"
        return f"{what}, for each class" if self.per_class else self._described(what)

    @property
    def formula(self) -> str:
        return self._exactly(super().formula, "phrases")

    def pool(self, frame: Frame) -> Pool:
        return self._vocabulary(frame).pool

    def for_classes(self, count: int, joint: bool) -> list[Pooled]:
        if joint and not self.exportable:
            return [replace(self, classes=count)]
        return super().for_classes(count, joint)

    def fitted(self, frame: Frame, values: Floats) -> "WordScore":
        _, spellings, counts, rarity = self._vocabulary(frame)
        weights = values.reshape(-1, self.classes) * rarity[:, None]
        unit = float(np.abs(weights).max(initial=0)) / LARGEST_WEIGHT or 1.0
        whole, rare = np.rint(weights / unit).astype(np.int8), counts < FEWEST_NAMED

        def with_only(places: Indices) -> WordScore:
            phrases = "\n".join(spellings.take(places).to_pylist())
            packed, n_rare = base64.b64encode(whole[places].tobytes()), int(rare[places].sum())
            return replace(self, phrases=phrases, weights=packed.decode(), unit=unit, n_rare=n_rare)

        kept = np.flatnonzero(whole.any(axis=1))
        common = np.flatnonzero(~rare[kept])
        sizes = np.abs(with_only(kept)._effects(common)).max(axis=1) * counts[kept[common]] ** 0.5
        return with_only(np.append(kept[common[np.argsort(-sizes)]], kept[rare[kept]]))

    def unbounded(self) -> "WordScore":
        return replace(self, phrases="", weights="", unit=0.0, n_rare=0)

    def table(self) -> dict[str, Any]:
        return self._listed(self._spellings, self._weights.astype(float) * self.unit)

    def shown(self) -> dict[str, Any]:
        """The leading phrases; with parts of words only where words are few."""
        common = np.arange(len(self._weights) - self.n_rare)
        words = common[~self._is_part[common]]
        leading = (words if len(words) >= _SHOWN else common)[: _SHOWN * self.classes]
        return self._listed(self._spellings.take(leading), self._effects(leading))

    def evaluate(self, frame: Frame) -> Floats:
        total = np.zeros((frame.n_rows, self.classes))
        sizes = self.characters if self._is_part.any() else None
        make = partial(self._blocks, frame, 1, sizes)
        # Several classes may each have such a term.
        key = "phrases", self.column, self.tokenizer, self.longest, self.exportable, sizes
        for matrix, spellings, lengths in make() if self.per_class else frame.view(key, make):
            places = pc.index_in(spellings, self._spellings).fill_null(-1).to_numpy()
            known = np.flatnonzero(places >= 0)
            # Whole numbers add up exactly, so a text's value does not depend on its batch.
            sums = matrix[:, known] @ self._weights[places[known]].astype(float)
            total += sums * self.unit / lengths[:, None]
        return total if self.per_class else total[:, 0]

    def sql(self, dialect: Dialect) -> str:
        if not self.exportable:
            raise self._too_many(dialect, len(self._weights))
        pairs = zip(self._spellings.to_pylist(), self._weights[:, 0].tolist(), strict=True)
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

    def _listed(self, spellings: pa.Array, weights: Floats) -> dict[str, Any]:
        values = weights if self.per_class else weights[:, 0]
        return dict(zip(map(_readable, spellings.to_pylist()), values.tolist(), strict=True))

    def _effects(self, places: Indices) -> Floats:
        """Their weights. A word shares its own with its parts, so it has its score as a text."""
        effects: Floats = self._weights[places].astype(float) * self.unit
        spellings = self._spellings.take(places)
        words = np.flatnonzero(~np.asarray(pc.match_substring(spellings, _JOINT)))
        if self._is_part.any() and len(words):
            texts = pa.ListArray.from_arrays(np.arange(len(words) + 1), spellings.take(words))
            effects[words] = self.evaluate(Frame({self.column: texts})).reshape(len(words), -1)
        return effects

    def _blocks(self, frame: Frame, least: int, sizes: tuple[int, int] | None) -> list[_Block]:
        """The phrases in `least` rows, and the parts of words of these `sizes`."""
        tokens = tokens_of(frame, self.column, self.tokenizer)
        matrix, words, *_ = ngrams(tokens, self.longest, least)
        spellings = pc.binary_join(words, pa.scalar(_JOINT, pa.large_string()))
        # A user's own token may hold what separates tokens, or phrases, in a saved term.
        breaks = pc.count_substring_regex(spellings, f"[{_JOINT}\n]").to_numpy()
        plain = np.flatnonzero(breaks < words.value_lengths().to_numpy())
        lengths = np.ones(frame.n_rows) if self.exportable else tokens.lengths
        blocks = [_Block(matrix[:, plain], spellings.take(plain), lengths)]
        if sizes:
            words_by_part, spellings = parts(tokens, sizes)
            matrix = holding(tokens, words_by_part)
            counts = np.maximum(np.bincount(matrix.indices, minlength=frame.n_rows), 1)
            blocks.append(_Block(matrix, spellings, np.sqrt(counts) / _PART_WEIGHT))
        return blocks

    def _vocabulary(self, frame: Frame) -> _Vocabulary:
        """Of each block, the most frequent phrases that are in at least `min_rows` rows."""

        def scaled(block: _Block) -> tuple[Any, pa.Array, Indices, Floats]:
            counts = row_counts(block.matrix)
            most = _MOST_IN_SQL if self.exportable else _MOST_PHRASES
            kept = np.argsort(-counts, kind="stable")[: min(np.sum(counts >= self.min_rows), most)]
            matrix, counts = block.matrix[:, kept], counts[kept]
            rarity = 1 + np.log((1 + frame.n_rows) / (1 + counts))
            matrix.data = rarity.astype("f4").repeat(counts)
            matrix.data /= block.lengths.astype("f4")[matrix.indices]
            return matrix, block.spellings.take(kept), counts, rarity

        def make() -> _Vocabulary:
            blocks = map(scaled, self._blocks(frame, self.min_rows, self.characters))
            matrices, spelt, *rest = zip(*blocks, strict=True)
            design = Design.of(sparse.hstack(matrices, format="csc"))
            pool = Pool(design, _PRIOR_ROWS, optional=len(spelt[0]))
            return _Vocabulary(pool, pa.concat_arrays(spelt), *map(np.concatenate, rest))

        settings = self.tokenizer, self.longest, self.min_rows, self.exportable, self.characters
        return frame.view(("vocabulary", self.column, *settings), make)

    @cached_property
    def _spellings(self) -> pa.Array:
        return pa.array(self.phrases.split("\n") if self.phrases else [], pa.large_string())

    @cached_property
    def _is_part(self) -> NDArray[np.bool_]:
        return np.asarray(pc.starts_with(self._spellings, _JOINT))

    @cached_property
    def _weights(self) -> NDArray[np.int8]:
        return np.frombuffer(base64.b64decode(self.weights), np.int8).reshape(-1, self.classes)


class PooledWords(Reader, PoolGenerator):
    """One term for all the words and n-grams of a text, which finds many that each say little."""

    name = "pooled words"
    share = 0.125

    def pools(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Pooled]:
        words, exportable = self.words, inputs.dialect is not None
        least = _FEWEST_ROWS if words.min_rows == MIN_ROWS else words.min_rows
        for column, tokenizer, tokens in words.texts(inputs):
            sizes = None if exportable else words.letters(tokens, pooled=True)
            yield WordScore(column, tokenizer, words.ngrams, least, exportable, characters=sizes)


def _readable(spelling: str) -> str:
    if spelling.startswith(_JOINT):
        return spelling[1].strip("<") + spelling[2:-1] + spelling[-1].strip(">")
    return written(spelling.split(_JOINT))
