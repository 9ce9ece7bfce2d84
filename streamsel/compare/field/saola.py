"""SAOLA, after Yu, Wu, Ding and Pei: redundancy judged from pairs alone.

A relevant newcomer x goes if a member f has d(f, y) ≥ d(x, y) and d(x, f) > d(x, y). Otherwise it
joins, and each member that it beats in the same way goes. For numbers, d is the size of the
correlation and Fisher's test decides relevance. For a discrete table, d is the symmetrical
uncertainty, and a column is relevant if that is above 0.

>>> cause, noise, error = np.random.default_rng(0).normal(size=(3, 500))
>>> saola(np.c_[cause + noise, cause], cause + error, classes=False)
[1]
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import entr

from streamsel.compare.field.independence import Fisher, discrete_codes
from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices
from streamsel.kernels.jit import kernel

#: Two values of d that differ by less than this differ by rounding alone.
_TIE = 1e-12


def saola(x: Floats, y: Floats, classes: bool, level: float = 0.01) -> list[int]:
    if (codes := discrete_codes(x, classes)) is None:
        test = Fisher(x, y, classes, level)
        columns, relevance = test.x.T, test.correlations * test.relevant
        return _scan(relevance, lambda kept, new: np.abs(columns[kept] @ columns[new]) / len(y))
    codes = np.vstack([codes, y.astype(int)])
    values = codes.max() + 1
    counts = np.array([np.bincount(column, minlength=values) for column in codes])
    entropies = entr(np.arange(len(y) + 1) / len(y))
    between = partial(_uncertainty, codes.astype(np.int16), counts, entropies)
    return _scan(between(np.arange(x.shape[1]), x.shape[1]), between)


def _scan(relevance: Floats, between: Callable[[Indices, int], Floats]) -> list[int]:
    members = np.empty(0, int)
    for newcomer in np.flatnonzero(relevance > _TIE).tolist():
        own, theirs, shared = relevance[newcomer], relevance[members], between(members, newcomer)
        weaker = theirs < own - _TIE
        if not (~weaker & (shared > own + _TIE)).any():
            members = np.append(members[~(weaker & (shared > theirs + _TIE))], newcomer)
    return list(members.tolist())


@kernel
def _uncertainty(
    codes: Indices, counts: Indices, entropies: Floats, columns: Indices, other: int
) -> Floats:
    """2·I(a; b) / (H(a) + H(b)) for each a of `columns`, and b = `other`.

    `counts` are columns × values, and `entropies` holds −p·log p for each count. The rows where b
    has its commonest value are not visited, since the margins give their counts.
    """
    found, commonest = np.zeros(len(columns)), counts[other].argmax()
    rows, values = np.flatnonzero(codes[other] != commonest), np.flatnonzero(counts[other])
    own, size = entropies[counts[other]].sum(), counts.shape[1]
    joint = np.zeros((size, size), np.int64)
    for place, column in enumerate(columns):
        for row in rows:
            joint[codes[column, row], codes[other, row]] += 1
            joint[codes[column, row], commonest] -= 1
        apart, together = own, 0.0
        for a in range(size):
            if counts[column, a]:
                joint[a, commonest] += counts[column, a]
                apart += entropies[counts[column, a]]
                for b in values:
                    together += entropies[joint[a, b]]
                    joint[a, b] = 0
        found[place] = 2 * (apart - together) / max(apart, _TIE)
    return found
