"""The words, n-grams and character n-grams of a text column that enough of its rows share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from streamsel.features.text.tokenizers import is_unspaced
from streamsel.features.text.tokens import Tokens, paired, row_counts
from streamsel.kernels.block import Indices

#: Parts are taken of words of up to this many letters. A longer one is a code or an address.
_LONGEST_WORD = 40
#: The parts of so many words are Python strings at one time.
_AT_ONCE = 1000


@dataclass(frozen=True)
class Ngrams:
    """Rows × n-grams as CSC. N-gram j is the `length[j]` tokens from `place[j]` on."""

    matrix: Any
    place: Indices
    length: Indices
    #: Its length in words, where two characters of an unspaced script count as one.
    size: Indices

    def take(self, chosen: Indices) -> "Ngrams":
        return Ngrams(
            self.matrix[:, chosen], self.place[chosen], self.length[chosen], self.size[chosen]
        )


def varying(counts: Indices, n_rows: int, least: int) -> Indices:
    """The positions of the indicators that hold in `least` rows, and fail in as many."""
    return np.flatnonzero((counts >= least) & (counts <= n_rows - least))


def ngrams(tokens: Tokens, longest: int, least: int) -> Ngrams:
    """The n-grams of up to `longest` words that are in at least `least` rows.

    One grows only where both of its shorter parts are frequent enough. One that is in all the
    rows of a part would be the same candidate again, and is left out.
    """
    halves = np.array([1 if is_unspaced(word) else 2 for word in tokens.words], np.int16)
    places = np.flatnonzero(tokens.codes).astype(np.int32)
    items, matrix = tokens.codes[places], tokens.presence
    spans, bounds = halves[items], np.full(len(places), tokens.n_rows + 1, np.int32)
    found: list[Ngrams] = []
    while True:
        length, counts = len(found) + 1, row_counts(matrix)
        example = np.zeros(len(counts), np.intp)
        example[items] = np.arange(len(items))
        kept = varying(counts, tokens.n_rows, least)
        kept = kept[counts[kept] < bounds[example[kept]]]
        at = example[kept]
        lengths, sizes = np.full(len(kept), length), (spans[at].astype(np.intp) + 1) // 2
        found.append(Ngrams(matrix[:, kept], places[at].astype(np.intp), lengths, sizes))

        rows = counts.astype(np.int32)[items]
        spans = spans + halves[tokens.codes[places + length]]
        grows = (np.diff(places) == 1) & (spans[:-1] <= 2 * longest)
        left = np.flatnonzero(grows & (rows[:-1] >= least) & (rows[1:] >= least))
        if not len(left):
            break
        distinct, items = paired(items[left], items[left + 1], len(counts))
        places, spans, bounds = places[left], spans[left], np.minimum(rows[left], rows[left + 1])
        matrix = tokens.incidence(places, items, len(distinct))
    return Ngrams(
        sparse.hstack([part.matrix for part in found], format="csc"),
        np.concatenate([part.place for part in found]),
        np.concatenate([part.length for part in found]),
        np.concatenate([part.size for part in found]),
    )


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
