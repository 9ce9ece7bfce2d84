"""The words, n-grams and character n-grams of a text column that enough of its rows share."""

from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from streamsel.features.text.tokenizers import is_unspaced
from streamsel.features.text.tokens import Tokens, row_counts
from streamsel.kernels.block import Indices

#: Parts are taken of words of up to this many letters. A longer one is a code or an address.
_LONGEST_WORD = 40
#: The parts of so many words are Python strings at one time.
_AT_ONCE = 1000


class Ngrams(NamedTuple):
    """Rows × n-grams as CSC, and the tokens of each."""

    matrix: Any
    words: pa.LargeListArray
    #: The sum of its tokens' widths.
    width: NDArray[np.int16]
    #: Whether it is in fewer rows than both of its shorter parts.
    novel: NDArray[np.bool_]


def varying(counts: Indices, n_rows: int, least: int) -> Indices:
    """The positions of the indicators that hold in `least` rows, and fail in as many."""
    return np.flatnonzero((counts >= least) & (counts <= n_rows - least))


def ngrams(tokens: Tokens, longest: int, least: int, widths: list[int] | None = None) -> Ngrams:
    """Those in `least` rows or more whose tokens' `widths`, or 1s, sum to at most `longest`."""
    width_of = np.array(widths or [1] * len(tokens.words), np.int16)
    places = np.flatnonzero(tokens.codes).astype(np.int32)
    items, matrix = tokens.codes[places], tokens.presence
    spans, bounds = width_of[items], np.full(len(places), tokens.n_rows + 1, np.int32)
    found: list[Ngrams] = []
    for length in count(1):
        counts = row_counts(matrix)
        example, kept = np.zeros(len(counts), np.intp), np.flatnonzero(counts >= least)
        example[items] = np.arange(len(items))
        at = example[kept]
        spelt = tokens.spellings.take(tokens.codes[places[at, None] + np.arange(length)].ravel())
        words = pa.LargeListArray.from_arrays(length * np.arange(len(kept) + 1), spelt)
        found.append(Ngrams(matrix[:, kept], words, spans[at], counts[kept] < bounds[at]))

        # An n-gram grows only where it and the one that starts a token later are frequent enough.
        rows = counts.astype(np.int32)[items]
        spans = spans + width_of[tokens.codes[places + length]]
        grows = (np.diff(places) == 1) & (spans[:-1] <= longest)
        left = np.flatnonzero(grows & (rows[:-1] >= least) & (rows[1:] >= least))
        if not len(left):
            break
        pairs = pc.dictionary_encode(items[left].astype(np.int64) * len(counts) + items[left + 1])
        ranks = np.argsort(np.argsort(pairs.dictionary.to_numpy())).astype(np.int32)
        items = ranks[pairs.indices.to_numpy()]
        places, spans, bounds = places[left], spans[left], np.minimum(rows[left], rows[left + 1])
        matrix = tokens.incidence(places, items, len(ranks))
    matrices, words, *rest = zip(*found, strict=True)
    joined = sparse.hstack(matrices, format="csc"), pa.concat_arrays(words)
    return Ngrams(*joined, *map(np.concatenate, rest))


def parts(tokens: Tokens, sizes: tuple[int, int]) -> tuple[Any, pa.Array]:
    """Words × their parts of `sizes[0]` to `sizes[1]` letters, as CSR, and each part's spelling.

    That is a tab, then `<` at the start of a word or else `*`, the letters, and `>` or `*`.
    """
    words, kind = tokens.words, pa.list_(pa.large_string())
    slices = (words[at : at + _AT_ONCE] for at in range(0, len(words), _AT_ONCE))
    lists = pa.concat_arrays([pa.array([_parts_of(w, sizes) for w in s], kind) for s in slices])
    coded = pc.dictionary_encode(lists.values)
    arrays = np.ones(len(coded), np.float32), coded.indices.to_numpy(), lists.offsets.to_numpy()
    shape = len(words), len(coded.dictionary)
    return sparse.csr_array(arrays, shape, copy=True), coded.dictionary


def holding(tokens: Tokens, words_by_part: Any) -> Any:
    """Rows × parts as CSC, with 1 where a text has a part."""
    matrix = sparse.csc_array(tokens.presence @ words_by_part)
    matrix.data[:] = 1
    return matrix


def fragments(tokens: Tokens, sizes: tuple[int, int], least: int) -> tuple[Any, list[str]]:
    """The `parts` that are candidates by themselves: rows × parts as CSC, and their spellings.

    Those found in one word only are that word again. Of several that are found in the very same
    words, the longest stands for all.
    """
    holders, spellings = parts(tokens, sizes)
    holders = holders.tocsc()
    holders.sum_duplicates()
    shared, spelt = np.flatnonzero(row_counts(holders) > 1).tolist(), spellings.to_pylist()
    shared.sort(key=lambda j: (len(spelt[j]), spelt[j][1] == "<", spelt[j][-1] == ">", spelt[j]))
    words, starts = holders.indices, holders.indptr
    distinct = list({words[starts[j] : starts[j + 1]].tobytes(): j for j in shared}.values())
    matrix = holding(tokens, holders[:, distinct])
    kept = varying(row_counts(matrix), tokens.n_rows, least)
    return matrix[:, kept], [spelt[distinct[j]] for j in kept]


def _parts_of(word: str, sizes: tuple[int, int]) -> list[str]:
    found: list[str] = []
    if len(word) <= _LONGEST_WORD and word.isprintable() and not is_unspaced(word):
        for size in range(sizes[0], min(sizes[1], len(word)) + 1):
            found += [f"\t<{word[:size]}*", f"\t*{word[-size:]}>"]
            found += [f"\t*{word[at : at + size]}*" for at in range(len(word) - size + 1)]
    return found
