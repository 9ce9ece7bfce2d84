"""All the words and phrases of a text as one term, each with a shrunken weight."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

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
from streamsel.features.text.ngrams import holding, parts
from streamsel.features.text.phrases import TextTerm
from streamsel.features.text.tokenizers import written
from streamsel.features.text.tokens import Tokens, paired, row_counts, tokens_of
from streamsel.features.text.words import MIN_ROWS, Reader
from streamsel.kernels.block import Indices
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
#: Parts are commoner than words, so their idf is lower. This gives both about the same say.
_PART_WEIGHT = 2.0
#: The phrases that may be printed, for each class.
_SHOWN = 100


@dataclass(frozen=True)
class WordScore(TextTerm, Pooled, kind="word-score"):
    """The sum of the weights of a text's distinct phrases, over the root of its distinct tokens.

    With `characters`, the parts of its words are summed likewise, over the root of their number.
    An `exportable` one is the plain sum. `phrases` holds one a line, with tabs between tokens, and
    `weights` one signed byte for each, in base64 and in units of `unit`. The phrases come in
    order of how much they matter: by the size of what each adds to the training rows.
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

    @property
    def name(self) -> str:
        return self._described(f"words of {operand(self.column)}")

    @property
    def formula(self) -> str:
        return self._exactly(super().formula, "phrases")

    def design(self, frame: Frame) -> Design:
        return self._vocabulary(frame).design

    def pool(self, frame: Frame) -> Pool:
        vocabulary = self._vocabulary(frame)
        return Pool(vocabulary.design, _PRIOR_ROWS, optional=vocabulary.n_phrases)

    def for_classes(self, count: int) -> Pooled | None:
        if self.exportable:
            return None
        shared = {one.name: getattr(self, one.name) for one in fields(self)}
        return ClassWordScores(**shared, classes=count)

    def fitted(self, frame: Frame, values: Floats) -> "WordScore":
        vocabulary = self._vocabulary(frame)
        values = values.reshape(len(vocabulary.counts), self._width)
        weights = values * vocabulary.rarity[:, None]
        unit = float(np.abs(weights).max(initial=0)) / _LARGEST_WEIGHT or 1.0
        whole = np.rint(weights / unit).astype(np.int8)
        rare, design = vocabulary.counts < FEWEST_NAMED, vocabulary.design
        sizes = np.sqrt(design.matrix().power(2).sum(axis=0))
        order = np.lexsort((-np.abs(values).max(axis=1) * sizes, rare))
        order = order[whole.any(axis=1)[order]]
        phrases = "\n".join(vocabulary.spellings.take(order).to_pylist())
        packed = base64.b64encode(whole[order].tobytes()).decode()
        return replace(
            self, phrases=phrases, weights=packed, unit=unit, n_rare=int(rare[order].sum())
        )

    def unbounded(self) -> "WordScore":
        return replace(self, phrases="", weights="", unit=0.0, n_rare=0)

    def table(self) -> dict[str, Any]:
        return self._listed(np.arange(len(self._weights)))

    def shown(self) -> dict[str, Any]:
        """For each class the leading phrases; with parts of words only where words are few."""
        common = np.arange(len(self._weights) - self.n_rare)
        part = pc.starts_with(self._spellings, _JOINT).to_numpy(zero_copy_only=False)[common]
        common = common[~part] if np.sum(~part) >= _SHOWN else common
        favoured = self._weights[common].argmax(axis=1)
        each = [common[favoured == k][:_SHOWN] for k in range(self._width)]
        return self._listed(np.sort(np.concatenate(each)))

    def evaluate(self, frame: Frame) -> Floats:
        total = np.zeros((frame.n_rows, self._width))
        for matrix, spellings, lengths in self._blocks(frame):
            places = pc.index_in(spellings, self._spellings).fill_null(-1).to_numpy()
            known = np.flatnonzero(places >= 0)
            # Whole numbers add up exactly, so a text's value does not depend on its batch.
            sums = matrix[:, known] @ self._weights[places[known]].astype(float)
            total += sums * self.unit / lengths[:, None]
        return total if self.per_class else total[:, 0]

    def sql(self, dialect: "Dialect") -> str:
        if not self.exportable:
            raise StreamselError(
                f"{dialect.name} cannot compute the term {self.name!r}, which weighs "
                f"{len(self._weights):,} phrases. Select with exportable={dialect.name!r}."
            )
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

    def _prominent(self) -> dict[str, float]:
        leading = self.shown()
        return {phrase: np.sign(leading[phrase]) / rank for rank, phrase in enumerate(leading, 1)}

    @property
    def _width(self) -> int:
        """The number of weights that each phrase has."""
        return 1

    def _listed(self, places: Indices) -> dict[str, Any]:
        weights = self._weights[places] * self.unit
        phrases = map(_readable, self._spellings.take(places).to_pylist())
        return dict(
            zip(phrases, (weights if self.per_class else weights[:, 0]).tolist(), strict=True)
        )

    def _blocks(self, frame: Frame) -> list["_Block"]:
        """The phrases, and the parts of words."""
        tokens = tokens_of(frame, self.column, self.tokenizer)
        if self.exportable:  # Several classes each have such a term.
            key = ("phrases", self.column, self.tokenizer, self.longest)
            phrases = frame.view(key, partial(_phrases, tokens, self.longest))
            return [phrases._replace(lengths=np.ones(frame.n_rows))]
        # Once it is fitted, it may have no use for parts.
        sizes = self.characters if self._has_parts or not self.phrases else None
        return [_phrases(tokens, self.longest), *([_parts(tokens, sizes)] if sizes else [])]

    def _vocabulary(self, frame: Frame) -> "_Vocabulary":
        settings = self.tokenizer, self.longest, self.min_rows, self.exportable, self.characters
        most = _MOST_IN_SQL if self.exportable else _MOST_PHRASES
        return frame.view(
            ("vocabulary", self.column, *settings),
            lambda: _Vocabulary.of(self.unbounded()._blocks(frame), self.min_rows, most),
        )

    @cached_property
    def _has_parts(self) -> bool:
        return f"\n{_JOINT}" in f"\n{self.phrases}"

    @cached_property
    def _spellings(self) -> pa.Array:
        return pa.array(self.phrases.split("\n") if self.phrases else [], pa.large_string())

    @cached_property
    def _weights(self) -> NDArray[np.int8]:
        return np.frombuffer(base64.b64decode(self.weights), np.int8).reshape(-1, self._width)


@dataclass(frozen=True)
class ClassWordScores(WordScore, kind="class-word-scores"):
    """A word score for each of several `classes`, as one term. A phrase has that many weights."""

    classes: int = 1
    per_class: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return f"words of {operand(self.column)}, for each class"

    @property
    def formula(self) -> str:
        digest = hashlib.sha256(f"{self.phrases}{self.weights}".encode()).hexdigest()[:8]
        return f"{self.name} [{len(self._weights):,} phrases, #{digest}]"

    @property
    def _width(self) -> int:
        return self.classes


class _Block(NamedTuple):
    """Rows × phrases as CSC, the spelling of each, and what a row's sum is divided by."""

    matrix: Any
    spellings: pa.Array
    lengths: Floats


class _Vocabulary(NamedTuple):
    """The phrases that get a weight. The design holds each one's `rarity`, its idf."""

    design: Design
    spellings: pa.Array
    counts: Indices
    rarity: Floats
    #: The rest are parts of words.
    n_phrases: int

    @classmethod
    def of(cls, blocks: Sequence[_Block], least: int, most: int) -> "_Vocabulary":
        """Of each block, the `most` frequent phrases that are in at least `least` rows."""
        found = []
        for matrix, spellings, lengths in blocks:
            counts = row_counts(matrix)
            kept = np.argsort(-counts, kind="stable")[: min(np.sum(counts >= least), most)]
            scaled, counts = matrix[:, kept], counts[kept]
            rarity = 1 + np.log((1 + len(lengths)) / (1 + counts))
            scaled.data = rarity.astype("f4").repeat(counts) / lengths.astype("f4")[scaled.indices]
            found.append((scaled, spellings.take(kept), counts, rarity))
        matrices, spelt, texts, rarities = zip(*found, strict=True)
        design = Design.of(sparse.hstack(matrices, format="csc"))
        joined = pa.concat_arrays(spelt), np.concatenate(texts), np.concatenate(rarities)
        return cls(design, *joined, len(spelt[0]))


class PooledWords(Reader, PoolGenerator):
    """One term for all the words and n-grams of a text, which finds many that each say little."""

    share: ClassVar[float] = 0.125

    @property
    def name(self) -> str:
        return "pooled words"

    def pools(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Pooled]:
        words = self.words
        least = _FEWEST_ROWS if words.min_rows == MIN_ROWS else words.min_rows
        exportable = inputs.dialect is not None
        for column, tokenizer in words.readable(inputs):
            tokens = tokens_of(inputs.frame, column, tokenizer)
            sizes = None if exportable else words.letters(tokens, pooled=True)
            yield WordScore(column, tokenizer, words.ngrams, least, exportable, characters=sizes)


def _readable(spelling: str) -> str:
    if spelling.startswith(_JOINT):
        return spelling[1].strip("<") + spelling[2:-1] + spelling[-1].strip(">")
    return written(spelling.split(_JOINT))


def _parts(tokens: Tokens, sizes: tuple[int, int]) -> _Block:
    words_by_part, spellings = parts(tokens, sizes)
    matrix = holding(tokens, words_by_part)
    counts = np.maximum(np.bincount(matrix.indices, minlength=tokens.n_rows), 1)
    return _Block(matrix, spellings, np.sqrt(counts) / _PART_WEIGHT)


def _phrases(tokens: Tokens, longest: int) -> _Block:
    """Those of up to `longest` tokens."""
    plain = np.array([bool(w) and _JOINT not in w and "\n" not in w for w in tokens.words])
    places = np.flatnonzero(plain[tokens.codes]).astype(np.int32)
    items, spellings = tokens.codes[places], tokens.spellings
    matrices, spelt = [tokens.incidence(places, items, len(spellings))], [spellings]
    for length in range(1, longest):
        grows = plain[tokens.codes[places + length]]
        places = places[grows]
        distinct, items = paired(items[grows], tokens.codes[places + length], len(tokens.words))
        before, after = np.divmod(distinct, len(tokens.words))
        joint = pa.scalar(_JOINT, pa.large_string())
        spellings = pc.binary_join_element_wise(
            spellings.take(before), tokens.spellings.take(after), joint
        )
        matrices.append(tokens.incidence(places, items, len(distinct)))
        spelt.append(spellings)
    return _Block(sparse.hstack(matrices, format="csc"), pa.concat_arrays(spelt), tokens.lengths)
