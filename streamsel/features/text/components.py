"""Components of the TF-IDF matrix, which pool words that are too weak to pass one by one.

A text's row of that matrix has idf(w)/√m for each of its m distinct tokens w. The number m
counts every token, known or not, so a component depends on no vocabulary but its own: it is a
list of words with small whole weights, whose sum is exact in any order and in any batch.
"""

import base64
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.sparse.linalg import aslinearoperator

from streamsel.data.dialect import Dialect
from streamsel.data.frame import Floats, Frame
from streamsel.data.storage import Json
from streamsel.errors import whole
from streamsel.features.expressions.composites import Limited, Limits
from streamsel.features.expressions.notation import digest, operand, versus
from streamsel.features.generators.generator import Candidates, Inputs
from streamsel.features.text.ngrams import varying
from streamsel.features.text.phrases import TextTerm
from streamsel.features.text.pooled import LARGEST_WEIGHT
from streamsel.features.text.tokens import Codes, row_counts, tokens_of
from streamsel.features.text.words import Reader, Text
from streamsel.kernels.block import ArrayBlock, Singles

#: The decomposition sees at most this many rows, and this many of the most frequent words.
_MOST_ROWS, _MOST_WORDS = 50_000, 30_000
#: A component keeps its strongest words, up to this share of its squared loadings.
_KEPT = 0.99
#: Under idf the leading components follow frequent words, and under its square rarer ones.
#: Which of those carry the signal cannot be told from x, so both sets are offered and paid for.
_IDF_POWERS = (1, 2)
_OVERSAMPLING, _POWER_STEPS = 10, 3


@dataclass(frozen=True)
class Component(TextTerm, Limited, kind="component"):
    """The sum of the weights of a text's distinct tokens, over 127 times the root of their number.

    `words` holds one token a line, and `weights` one signed byte for each, in base64. As two
    strings they are compact in a file, and are hashed only once.
    """

    number: int
    leading: str
    words: str = field(repr=False)
    weights: str = field(repr=False)
    limits: Limits = None
    complexity = 3.0

    @property
    def name(self) -> str:
        return f"{operand(self.column)} component {self.number} ({self.leading})"

    @property
    def formula(self) -> str:
        mark = digest(f"{self.words}\n{self.weights}")
        return self._clip_text(f"{super().formula} of {len(self._weights):,} words, {mark}")

    def word_weights(self) -> dict[str, float]:
        """What each word adds to the sum, the strongest first."""
        weights = (self._weights / LARGEST_WEIGHT).tolist()
        return dict(zip(self.words.split("\n"), weights, strict=True))

    def evaluate(self, frame: Frame) -> Floats:
        tokens = tokens_of(frame, self.column, self.tokenizer)
        # A word that these texts lack lands on the empty token, which no text has.
        codes = pc.index_in(self._words, tokens.spellings).fill_null(0).to_numpy()
        weights = np.zeros(len(tokens.words))
        weights[codes] = self._weights
        return self._clip(tokens.presence @ weights / (LARGEST_WEIGHT * tokens.lengths))

    def sql(self, dialect: Dialect) -> str:
        raise self._too_many(dialect, len(self._weights))

    @classmethod
    def restore(cls, parameters: Json) -> Self:
        component = super().restore(parameters)
        if len(component._words) != len(component._weights):
            raise ValueError("a component must have one weight for each word")
        return component

    @cached_property
    def _words(self) -> pa.Array:
        return pc.split_pattern(pa.array([self.words], pa.large_string()), "\n").flatten()

    @cached_property
    def _weights(self) -> NDArray[np.int8]:
        return np.frombuffer(base64.b64decode(self.weights), np.int8)


@dataclass(frozen=True, kw_only=True)
class Components(Reader):
    """The leading `count` singular vectors of a text's TF-IDF matrix, and as many under idf².

    They raise accuracy where many words each say a little. Each needs hundreds or thousands of
    words, cannot be read as a word can, and has no SQL.
    """

    count: int = 300
    share = 0.5

    def __post_init__(self) -> None:
        whole("count", self.count, 1)

    def read(self, inputs: Inputs, text: Text) -> list[Candidates]:
        (column, tokenizer, tokens), counts = text, row_counts(text.tokens.presence)
        counts = counts * np.array(["\n" not in word for word in tokens.words])
        codes = varying(counts, tokens.n_rows, self.words.min_rows)
        codes = codes[np.argsort(-counts[codes], kind="stable")[:_MOST_WORDS]]
        if len(codes) < 2 or inputs.dialect is not None:
            return []
        words, matrix = [tokens.words[code] for code in codes], tokens.presence[:, codes]
        idf = np.log(tokens.n_rows / row_counts(matrix))
        scaled = sparse.csr_array(matrix / tokens.lengths[:, None], dtype=np.float32)
        rng = np.random.default_rng(0)
        sample = scaled[np.sort(rng.permutation(tokens.n_rows)[:_MOST_ROWS])]
        bases = []
        for power in _IDF_POWERS:
            weighted = sparse.csr_array(sample * idf**power, dtype=np.float32)
            for loadings in singular_vectors(weighted, self.count, rng).T:
                bases.append(_strongest(loadings, idf**power))
        weights = np.zeros((len(words), len(bases)), np.float32)
        for j, (kept, values) in enumerate(bases):
            weights[kept, j] = values

        @cache
        def component(j: int) -> Component:
            kept, values = [words[at] for at in bases[j][0].tolist()], bases[j][1]
            sides = ([kept[at] for at in np.flatnonzero(s * values > 0)] for s in (1, -1))
            leading, packed = versus(*sides), base64.b64encode(values.tobytes()).decode()
            return Component(column, tokenizer, j + 1, leading, "\n".join(kept), packed)

        product = aslinearoperator(scaled) @ aslinearoperator(weights)  # It is never built.
        return [Candidates(ArrayBlock(product), component)]


def singular_vectors(matrix: Any, count: int, rng: np.random.Generator) -> Singles:
    """Up to `count` leading right singular vectors, as columns, of a matrix less its means.

    This is Halko, Martinsson and Tropp's subspace iteration on the covariance C = XᵀX − n·mmᵀ.
    """
    means = np.asarray(matrix.mean(axis=0), np.float32)

    def covariance_times(basis: Singles) -> Singles:
        return np.asarray(matrix.T @ (matrix @ basis - means @ basis))

    width = min(count + _OVERSAMPLING, *matrix.shape)
    basis = rng.standard_normal((matrix.shape[1], width), np.float32)
    for _ in range(_POWER_STEPS):
        basis = linalg.qr(covariance_times(basis), mode="economic", check_finite=False)[0]
    variances, rotation = np.linalg.eigh((basis.T @ covariance_times(basis)).astype(float))
    real = np.flatnonzero(variances > 1e-5 * variances[-1])[::-1][:count]
    vectors: Singles = basis @ rotation[:, real].astype(np.float32)
    vectors *= np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(real))])
    return vectors


def _strongest(loadings: Singles, rarity: Floats) -> tuple[Codes, NDArray[np.int8]]:
    """The words that a component keeps, in order, and loading × rarity on a scale of ±127."""
    squares = np.square(loadings, dtype=float)
    order = np.argsort(-squares).astype(np.int32)
    order = order[: np.searchsorted(np.cumsum(squares[order]), _KEPT * squares.sum()) + 1]
    weights = loadings[order] * rarity[order]
    rounded = np.rint(weights * (LARGEST_WEIGHT / np.abs(weights).max())).astype(np.int8)
    return order[rounded != 0], rounded[rounded != 0]
