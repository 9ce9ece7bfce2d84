"""Columns on a common scale, and the map that makes them orthonormal.

Throughout this package a set of m columns is held transposed, as an m × n array, so that each
column is contiguous.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from streamsel.data.frame import Floats
from streamsel.kernels.standardise import EPSILON, standardise_into

#: Columns in float64 or, where speed matters more than the last digits, in float32.
Reals = NDArray[np.floating[Any]]

#: By the bytes of a number: a column is in the model's span if that leaves less than this share of
#: its sum of squares. It is some hundred times the rounding of a Gram matrix.
IN_SPAN = {8: 1e-12, 4: 3e-5}
#: Below this share of a sum of squares, one projection has lost enough digits to need a second.
CANCELLATION = 1e-4


class Standardised(NamedTuple):
    """Columns as (z − centre)/scale, with the share of each that may be mere rounding."""

    values: Floats
    centre: Floats
    scale: Floats
    rounding: Floats


def standardise(columns: Floats) -> Standardised:
    """Centre the columns of an n × m array and give them unit length. Constants become zero."""
    raw = np.ascontiguousarray(np.asarray(columns, dtype=np.float64).T)
    values = np.empty_like(raw)
    centres, scales = np.reshape(list(map(standardise_into, raw, values)), (-1, 2)).T
    lengths = np.sqrt(np.vecdot(values, values))
    lengths[lengths == 0] = 1.0
    values /= lengths[:, None]
    rounding = rounding_of(centres, scales) * raw.shape[1] / lengths**2
    return Standardised(values, centres, scales * lengths, np.minimum(IN_SPAN[8] + rounding, 0.5))


def rounding_of(centres: Floats, scales: Floats) -> Floats:
    """The variance of the rounding in standardised columns, which a large offset magnifies."""
    return np.square(np.minimum(EPSILON * np.abs(centres) / scales, 1e100))


def weighted(values: Floats, weights: Floats | None) -> Floats:
    return values if weights is None else values * weights


def relative(weights: Floats | None) -> Floats | None:
    """Positive weights scaled to a mean of 1, or None if they are all equal."""
    if weights is None:
        return None
    values = np.maximum(weights / np.max(weights), 1e-100)
    return None if values.min() == 1 else values / values.mean()


def whiteners(grams: Floats) -> Floats:
    """For each of C Gram matrices G, the lower triangular W with W·G·Wᵀ = I.

    Where rounding has left G singular, its diagonal is raised until it is not.
    """
    found = np.empty_like(grams)
    for whitener, gram in zip(found, grams, strict=True):
        root, failed = lapack.dpotrf(gram, lower=True, clean=True)
        for ridge in 10.0 ** np.arange(-14, 4) if failed else ():
            raised = gram + np.diag(ridge * (gram.diagonal() + 1e-6 * gram[0, 0]))
            root, failed = lapack.dpotrf(raised, lower=True, clean=True)
            if not failed:
                break
        whitener[:] = lapack.dtrtri(root, lower=True)[0]
    return found


def covariances(roots: Floats, column: int | None = None) -> Floats:
    """From C `whiteners`, the diagonals of the Gram matrices' inverses, or one column of each."""
    other = roots if column is None else roots[:, :, column, None]
    return np.asarray((roots * other).sum(axis=1))


def solved(roots: Floats, vectors: Floats) -> Floats:
    """From C `whiteners`, each Gram matrix's inverse times its one of C vectors."""
    return np.asarray(((roots @ vectors[:, :, None]).mT @ roots)[:, 0])


def new_directions(gram: Floats, rounding: Floats) -> NDArray[np.bool_]:
    """Whether each column of a float64 Gram matrix lies outside the span of those before it."""
    least = IN_SPAN[8] * gram.diagonal() + rounding * gram[0, 0]
    roots, new = np.zeros_like(gram), np.zeros(len(gram), bool)
    for j in range(len(gram)):
        left = gram[j, j:] - roots[:j, j] @ roots[:j, j:]
        if left[0] > least[j]:
            roots[j, j:], new[j] = left / np.sqrt(left[0]), True
    return new
