"""A text column as one stream of token codes, and the rows in which words and phrases occur."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from streamsel.data.frame import Floats, Frame
from streamsel.features.text.tokenizers import UNICODE, Tokenizer
from streamsel.kernels.block import Indices

Codes = NDArray[np.int32]

#: The code of the empty token. It stands round each text, and no phrase runs across it.
BREAK = 0


class Tokens:
    """`codes[i]` is the place in the sorted `words` of the i-th token, which is in `rows[i]`."""

    def __init__(self, texts: pa.Array, tokenizer: Tokenizer) -> None:
        self.n_rows = len(texts)
        pieces, owners = _pieces(texts, tokenizer)
        split, distinct = tokenizer.splitter(), pc.dictionary_encode(pieces)
        made = pa.array(
            [split(piece) for piece in distinct.dictionary.to_pylist()],
            pa.large_list(pa.large_string()),
        )
        found = pc.dictionary_encode(made.values)
        spelt = found.dictionary.to_pylist()
        self.words: list[str] = sorted({"", *spelt})
        self.numbering = {word: code for code, word in enumerate(self.words)}
        codes = np.array([self.numbering[word] for word in spelt], np.int32)
        coded = pa.LargeListArray.from_arrays(made.offsets, codes[found.indices.to_numpy()])
        stream = coded.take(distinct.indices)
        rows = np.repeat(owners, np.diff(stream.offsets.to_numpy()))
        places = np.arange(1, len(rows) + 1) + rows
        self.codes: Codes = np.full(len(rows) + self.n_rows + 1, BREAK, np.int32)
        self.rows: Codes = np.zeros(len(self.codes), np.int32)
        self.codes[places], self.rows[places] = stream.values.to_numpy(), rows

    @cached_property
    def presence(self) -> Any:
        """Rows × words as CSC, with 1 where a text has a word."""
        places = np.flatnonzero(self.codes)
        return self.incidence(places, self.codes[places], len(self.words))

    @cached_property
    def spellings(self) -> pa.Array:
        return pa.array(self.words, pa.large_string())

    @cached_property
    def lengths(self) -> Floats:
        """The Euclidean length of each row of `presence`; 1 for a text without tokens."""
        return np.sqrt(np.maximum(np.bincount(self.presence.indices, minlength=self.n_rows), 1.0))

    def incidence(self, places: Indices, items: NDArray[np.integer], width: int) -> Any:
        """Rows × `width` as CSC, with 1 where an item stands at any of a row's `places`."""
        entries = np.ones(len(places), np.float32), (self.rows[places], items.astype(np.int32))
        matrix = sparse.csc_array(entries, shape=(self.n_rows, width))
        matrix.data[:] = 1
        return matrix

    def find(self, phrase: Sequence[str]) -> Indices:
        """The places at which a phrase starts."""
        codes = [self.numbering.get(word, BREAK) for word in phrase]
        if BREAK in codes:
            return np.empty(0, np.intp)
        order, starts = self._places
        places = order[starts[codes[0]] : starts[codes[0] + 1]]
        for step, code in enumerate(codes[1:], 1):
            places = places[self.codes[places + step] == code]
        return places

    def spell(self, place: int, length: int) -> tuple[str, ...]:
        return tuple(self.words[code] for code in self.codes[place : place + length])

    def indicator(self, rows: NDArray[np.integer]) -> Floats:
        values = np.zeros(self.n_rows)
        values[rows] = 1.0
        return values

    @cached_property
    def _places(self) -> tuple[Indices, Indices]:
        """The places in order of their codes, and where each code's begin."""
        size = len(self.codes)
        order = np.sort(self.codes.astype(np.int64) * size + np.arange(size)) % size
        counts = np.bincount(self.codes, minlength=len(self.words))
        return order, np.concatenate([[0], np.cumsum(counts)])


def tokens_of(frame: Frame, column: str, tokenizer: Tokenizer) -> Tokens:
    key = ("tokens", column, tokenizer)
    return frame.view(key, lambda: Tokens(frame.labels(column), tokenizer))


def row_counts(matrix: Any) -> Indices:
    """How many rows each column of a CSC matrix is stored in."""
    return np.asarray(np.diff(matrix.indptr), np.intp)


def _pieces(texts: pa.Array, tokenizer: Tokenizer) -> tuple[pa.Array, Indices]:
    """The strings to tokenize, and the row of each. Python sees each distinct one only once."""
    rows = np.flatnonzero(texts.is_valid().to_numpy(zero_copy_only=False))
    texts = texts.drop_null()
    if tokenizer.name != UNICODE:
        return texts, rows
    # None of its tokens spans white space, and the stretches in between mostly repeat.
    stretches = pc.ascii_split_whitespace(texts)
    return stretches.flatten(), np.repeat(rows, np.diff(stretches.offsets.to_numpy()))
