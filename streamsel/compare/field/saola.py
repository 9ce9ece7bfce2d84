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

import numpy as np
from scipy.special import entr

from streamsel.compare.field.independence import Fisher, discrete_codes
from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices

#: Two values of d that differ by less than this differ by rounding alone.
_TIE = 1e-12


def saola(x: Floats, y: Floats, classes: bool, level: float = 0.01) -> list[int]:
    if (codes := discrete_codes(x, classes)) is None:
        test = Fisher(x, y, classes, level)
        columns, relevance = test.x.T, test.correlations() * test.relevant()
        return _scan(relevance, lambda members, new: np.abs(columns[members] @ columns[new]))
    rows = np.ascontiguousarray(codes.T)
    relevance = _uncertainty(rows, y.astype(int))
    return _scan(relevance, lambda members, new: _uncertainty(rows[members], rows[new]))


def _scan(relevance: Floats, between: Callable[[Indices, int], Floats]) -> list[int]:
    members = np.empty(0, int)
    for newcomer in np.flatnonzero(relevance > _TIE).tolist():
        own, theirs, shared = relevance[newcomer], relevance[members], between(members, newcomer)
        weaker = theirs < own - _TIE
        if not (~weaker & (shared > own + _TIE)).any():
            members = np.append(members[~(weaker & (shared > theirs + _TIE))], newcomer)
    return list(members.tolist())


def _uncertainty(columns: Indices, other: Indices) -> Floats:
    """2·I(a; b) / (H(a) + H(b)) for each row a of `columns`, and b = `other`."""
    shape = len(columns), columns.max(initial=0) + 1, other.max() + 1
    cells = (np.arange(shape[0])[:, None] * shape[1] + columns) * shape[2] + other
    joint = np.bincount(cells.ravel(), minlength=np.prod(shape)).reshape(shape) / len(other)
    apart = entr(joint.sum(axis=2)).sum(axis=1) + entr(joint.sum(axis=1)).sum(axis=1)
    return np.asarray(2 * (apart - entr(joint).sum(axis=(1, 2))) / np.maximum(apart, _TIE))
