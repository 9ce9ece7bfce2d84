"""An orthonormal basis of the model's terms, which grows and shrinks one term at a time.

Throughout this package a set of m columns is held transposed, as an m × n array, so that each
column is contiguous.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import drot

from streamsel.data.frame import Floats
from streamsel.kernels.jit import kernel

# A column is in the span if the model leaves less than this share of its sum of squares.
_IN_SPAN = 1e-12
# Below this share, one projection has lost enough digits to need a second.
CANCELLATION = 1e-4
_EPSILON = float(np.finfo(np.float64).eps)


class Standardised(NamedTuple):
    """Columns as (z − centre)/scale, with the share of each that may be mere rounding."""

    values: Floats
    centre: Floats
    scale: Floats
    rounding: Floats


def standardise(columns: Floats) -> Standardised:
    """Centre the columns of an n × m array and give them unit length. Constants become zero."""
    raw = np.ascontiguousarray(np.asarray(columns, dtype=np.float64).T)
    values, found = np.empty_like(raw), np.empty((3, len(raw)))
    _standardise(raw, raw.min(axis=1), raw.max(axis=1), values, found)
    return Standardised(values, *found)


@kernel(fastmath=True)
def _standardise(raw: Floats, low: Floats, high: Floats, values: Floats, found: Floats) -> None:
    n = raw.shape[1]
    for j in range(len(raw)):
        # Scaling by a power of two is exact, and keeps every sum of squares in range.
        exponent = min(max(math.frexp(max(-low[j], high[j]))[1], -1000), 1000)
        shrink, power = math.ldexp(1.0, -exponent), math.ldexp(1.0, exponent)
        column, z, total, squares = raw[j], values[j], 0.0, 0.0
        first = column[0] * shrink
        for i in range(n):
            z[i] = column[i] * shrink
            total += z[i] - first
        centre = first + total / n
        for i in range(n):
            squares += (z[i] - centre) * (z[i] - centre)
        varies = high[j] * shrink - low[j] * shrink > 4 * _EPSILON * abs(centre)
        length = math.sqrt(squares) if varies else 1.0
        stretch = varies / length
        for i in range(n):
            z[i] = (z[i] - centre) * stretch
        found[0, j], found[1, j] = centre * power, length * power
        found[2, j] = min(_IN_SPAN + n * (_EPSILON * centre / length) ** 2, 0.5)


def weighted(values: Floats, weights: Floats | None) -> Floats:
    return values if weights is None else values * weights


def relative(weights: Floats | None) -> Floats | None:
    """Positive weights scaled to a mean of 1, or None if they are all equal."""
    if weights is None:
        return None
    values = np.maximum(weights / np.max(weights), 1e-100)
    return None if values.min() == 1 else values / values.mean()


class Basis:
    """Q and R such that the standardised terms are RᵀQ, and Q·diag(weights)·Qᵀ = I.

    The first row of Q is constant. The weights have mean 1.
    """

    def __init__(self, n: int, weights: Floats | None) -> None:
        self._weights = weights
        self._buffer = np.empty((32, n))
        self._buffer[0] = n**-0.5
        self._triangle = np.array([[n**0.5]])
        self._centres = [0.0]
        self._scales = [1.0]
        self._rounding = [0.0]

    def __len__(self) -> int:
        return len(self._triangle)

    @property
    def vectors(self) -> Floats:
        return self._buffer[: len(self)]

    @property
    def rounding(self) -> float:
        """The share of a column that the rounding of the terms themselves may leave over."""
        return min(max(self._rounding), 1e-8)

    def append(self, column: Floats) -> bool:
        """Extend the basis by Gram–Schmidt, unless the column is in its span."""
        k, vectors = len(self), self.vectors
        standard = standardise(column[:, None])
        z = standard.values[0]
        coordinates = np.zeros(k)
        total = left = float(weighted(z, self._weights) @ z)
        for _ in range(2):
            step = vectors @ weighted(z, self._weights)
            z -= step @ vectors
            coordinates += step
            left = float(weighted(z, self._weights) @ z)
            if left > 0.01 * total:
                break
        if not left > total * max(standard.rounding[0], self.rounding):
            return False
        if k == len(self._buffer):
            self._buffer = np.empty((2 * k, len(z)))
            self._buffer[:k] = vectors
        np.multiply(z, left**-0.5, out=self._buffer[k])
        triangle = np.zeros((k + 1, k + 1))
        triangle[:k, :k], triangle[:k, k], triangle[k, k] = self._triangle, coordinates, left**0.5
        self._triangle = triangle
        self._centres.append(standard.centre[0])
        self._scales.append(standard.scale[0])
        self._rounding.append(standard.rounding[0])
        return True

    def delete(self, position: int) -> Floats:
        """Drop a term by Givens rotations; return the map from old coordinates to new ones."""
        k = len(self)
        triangle = np.delete(self._triangle, position, axis=1)
        rotation = np.eye(k)
        for j in range(position, k - 1):
            cosine, sine = triangle[j : j + 2, j] / np.hypot(*triangle[j : j + 2, j])
            for rows in (triangle, rotation, self._buffer):
                rows[j], rows[j + 1] = drot(
                    rows[j], rows[j + 1], cosine, sine, overwrite_x=True, overwrite_y=True
                )
        self._triangle = np.triu(triangle[:-1])
        del self._centres[position], self._scales[position], self._rounding[position]
        return rotation[:-1]

    def contrasts(self) -> Floats:
        """The map from coordinates to the coefficients of the standardised terms."""
        return np.asarray(np.linalg.inv(self._triangle), dtype=np.float64)

    def ranges(self) -> Floats:
        """The greatest less the least value of each standardised term."""
        return np.asarray(np.ptp(self._triangle.T[1:] @ self.vectors, axis=1))

    @property
    def centres(self) -> Floats:
        return np.array(self._centres[1:])

    @property
    def scales(self) -> Floats:
        return np.array(self._scales[1:])
