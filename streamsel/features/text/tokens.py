"""A text column as one stream of token codes, and the rows in which words and phrases occur."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from streamsel.data.frame import Floats, Frame
from streamsel.features.text.tokenizers import STANDARD, UNICODE, Tokenizer, normalise
from streamsel.kernels.block import Indices

Codes = NDArray[np.int32]

#: The code of the empty token. It stands round each text, and no phrase runs across it.
BREAK = 0
#: Texts are split about this many bytes at a time, as their pieces take many times as much.
_SLICE_BYTES = 1 << 20


class Tokens:
    """`codes[i]` is the place in the sorted `words` of the i-th token, which is in `rows[i]`."""

    def __init__(self, texts: pa.Array, tokenizer: Tokenizer) -> None:
        self.n_rows = len(texts)
        split = _splitter(texts, tokenizer)
        step = _SLICE_BYTES * len(texts) // (texts.nbytes + 1) + 1
        met, known = {"": BREAK}, dict[str, list[int]]()
        streams, sizes = [np.full(1, BREAK, np.int32)], [np.ones(1, np.intp)]
        for first in range(0, len(texts), step):
            pieces = _pieces(texts[first : first + step], tokenizer)
            distinct = pc.dictionary_encode(pieces.flatten().fill_null(""))
            spelt = distinct.dictionary.to_pylist()
            known = {
                piece: known.get(piece) or [met.setdefault(word, len(met)) for word in split(piece)]
                for piece in spelt
            }
            coded = pa.array(known.values(), pa.large_list(pa.int32())).take(distinct.indices)
            ends = coded.offsets.to_numpy()[pieces.offsets.to_numpy()]
            streams.append(np.insert(coded.values.to_numpy(), ends[1:], BREAK))
            sizes.append(np.diff(ends) + 1)
        self.words: list[str] = sorted(met)
        self.numbering = {word: code for code, word in enumerate(self.words)}
        renumbered = np.array([self.numbering[word] for word in met], np.int32)
        self.codes: Codes = np.concatenate([renumbered[stream] for stream in streams])
        self.rows: Codes = np.arange(-1, self.n_rows, dtype=np.int32).repeat(np.concatenate(sizes))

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

    @cached_property
    def counts(self) -> Indices:
        """The number of tokens in each text."""
        return np.bincount(self.rows[self.codes != BREAK], minlength=self.n_rows)

    def incidence(self, places: NDArray[np.integer], items: NDArray[np.integer], width: int) -> Any:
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
        places = np.flatnonzero(self.codes == codes[0])
        for step, code in enumerate(codes[1:], 1):
            places = places[self.codes[places + step] == code]
        return places

    def indicator(self, rows: NDArray[np.integer]) -> Floats:
        values = np.zeros(self.n_rows)
        values[rows] = 1.0
        return values


def tokens_of(frame: Frame, column: str, tokenizer: Tokenizer) -> Tokens:
    """Of a column of strings, or of lists of tokens."""

    def read() -> Tokens:
        if not pa.types.is_nested((raw := frame.raw(column)).type):
            return Tokens(frame.labels(column), tokenizer)
        return Tokens(raw.combine_chunks() if isinstance(raw, pa.ChunkedArray) else raw, tokenizer)

    return frame.view(("tokens", column, tokenizer), read)


def row_counts(matrix: Any) -> Indices:
    """How many rows each column of a CSC matrix is stored in."""
    return np.asarray(np.diff(matrix.indptr), np.intp)


def _splitter(texts: pa.Array, tokenizer: Tokenizer) -> Callable[[str], list[str]]:
    """Tokens that are given as lists are not split again."""
    if pa.types.is_nested(texts.type):
        return lambda token: [normalise(token, tokenizer.fold)]
    split = tokenizer.splitter()
    return lambda piece: split(piece) if piece else []


def _pieces(texts: pa.Array, tokenizer: Tokenizer) -> pa.ListArray:
    """Each text as a list of strings to tokenize. Python sees each distinct one only once."""
    if pa.types.is_nested(texts.type):
        counts = pc.list_value_length(texts).fill_null(0).to_numpy()
        return pa.ListArray.from_arrays(np.append(0, np.cumsum(counts)), texts.flatten())
    if tokenizer.name in (STANDARD, UNICODE):
        # No token spans white space, and the stretches in between mostly repeat.
        return pc.ascii_split_whitespace(texts.fill_null(""))
    return pa.ListArray.from_arrays(np.arange(len(texts) + 1), texts)
