"""The words, n-grams and character n-grams of a text column that enough of its rows share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from streamsel.features.text.tokenizers import is_unspaced
from streamsel.features.text.tokens import Tokens, row_counts
from streamsel.kernels.block import Indices

#: The letters of a character n-gram, and whether they start and end their word.
Letters = tuple[str, bool, bool]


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
    places = np.flatnonzero(tokens.codes)
    items: NDArray[np.integer] = tokens.codes[places]
    matrix = tokens.presence
    spans, bounds = halves[items], np.full(len(places), tokens.n_rows + 1, np.intp)
    found: list[Ngrams] = []
    while True:
        length, counts = len(found) + 1, row_counts(matrix)
        example = np.zeros(len(counts), np.intp)
        example[items] = np.arange(len(items))
        kept = varying(counts, tokens.n_rows, least)
        kept = kept[counts[kept] < bounds[example[kept]]]
        at = example[kept]
        lengths, sizes = np.full(len(kept), length), (spans[at].astype(np.intp) + 1) // 2
        found.append(Ngrams(matrix[:, kept], places[at], lengths, sizes))

        rows = counts[items]
        spans = spans + halves[tokens.codes[places + length]]
        grows = (np.diff(places) == 1) & (spans[:-1] <= 2 * longest)
        left = np.flatnonzero(grows & (rows[:-1] >= least) & (rows[1:] >= least))
        if not len(left):
            break
        pairs = items[left].astype(np.int64) * len(counts) + items[left + 1]
        distinct, items = np.unique(pairs, return_inverse=True)
        places, spans, bounds = places[left], spans[left], np.minimum(rows[left], rows[left + 1])
        matrix = tokens.incidence(places, items, len(distinct))
    return Ngrams(
        sparse.hstack([part.matrix for part in found], format="csc"),
        np.concatenate([part.place for part in found]),
        np.concatenate([part.length for part in found]),
        np.concatenate([part.size for part in found]),
    )


def fragments(tokens: Tokens, sizes: range, least: int) -> tuple[Any, list[Letters]]:
    """Rows × character n-grams as CSC, and the letters of each.

    Those found in one word only are that word again. Of several that are found in the very same
    words, the longest stands for all.
    """
    holders: dict[Letters, list[int]] = {}
    for code, word in enumerate(tokens.words):
        for letters in dict.fromkeys(_fragments_of(word, sizes)):
            holders.setdefault(letters, []).append(code)
    ordered = sorted(holders, key=lambda letters: (len(letters[0]), letters[1:], letters[0]))
    distinct = {tuple(holders[letters]): letters for letters in ordered if holders[letters][1:]}
    codes = np.array([code for words in distinct for code in words], np.intp)
    parts = np.ones(len(codes), np.float32), codes, np.cumsum([0, *map(len, distinct)])
    matrix = tokens.presence @ sparse.csc_array(parts, shape=(len(tokens.words), len(distinct)))
    matrix.data[:] = 1
    kept, spelt = varying(row_counts(matrix), tokens.n_rows, least), list(distinct.values())
    return matrix[:, kept], [spelt[j] for j in kept]


def _fragments_of(word: str, sizes: range) -> Iterator[Letters]:
    for size in range(sizes.start, min(sizes.stop, len(word) + 1)):
        yield word[:size], True, False
        yield word[-size:], False, True
        for start in range(len(word) - size + 1):
            yield word[start : start + size], False, False
