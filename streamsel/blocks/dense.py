"""Dense source columns, swept where they lie in memory.

One fused pass gives eight products and a weighted sum of squares for each column. Columns are
shifted by their first value, so that a large offset does not cancel a small spread.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import carray

from streamsel.blocks.block import Indices
from streamsel.blocks.intrinsics import pointer_like
from streamsel.blocks.jit import kernel
from streamsel.blocks.threads import in_threads, spans
from streamsel.frame import Floats

VECTORS = 8
_ROW_TILE = 4096
_COLUMN_TILE = 256
_CHUNK_CELLS = 1 << 22


class DenseColumns:
    """A 2-D array in any layout, or a list of 1-D arrays; with `rows`, only those rows."""

    def __init__(self, values: Any, rows: Indices | None = None) -> None:
        self._values = values
        self._rows = rows
        self._listed = isinstance(values, Sequence)
        self.width: int = len(values) if self._listed else values.shape[1]
        self.height: int = len(rows if rows is not None else values[0] if self._listed else values)

    def take(self, positions: Indices) -> Floats:
        """A column-major float64 copy of some columns."""
        taken = np.empty((self.height, len(positions)), order="F")
        rows = slice(None) if self._rows is None else self._rows
        if self._listed:
            for slot, position in enumerate(positions):
                taken[:, slot] = self._values[position][rows]
        else:
            taken[:] = self._values[:, positions][rows]
        return taken

    def explained(self, positions: Indices, directions: Floats) -> Floats:
        """‖directionsᵀz‖² for some columns z. The directions are orthogonal to a constant."""
        copies = (self.take(part) for part in chunks(positions, self.height))
        return np.concatenate([np.square(directions.T @ (z - z[0])).sum(axis=0) for z in copies])

    def moments(self, vectors: Floats) -> Floats:
        """For `vectors` of 8 × n, width × 9 sums: Σz·v for each v, then Σz²·vectors[1]."""
        values = self._values
        if self._rows is None and self._listed:
            return _listed_moments(values, vectors)
        if self._rows is None and values.dtype in (np.float32, np.float64) and values.flags.aligned:
            down, across = values.strides
            if down == values.itemsize:
                addresses = values.ctypes.data + across * np.arange(self.width)
                return _column_moments(addresses, values.dtype, vectors)
            if across == values.itemsize:
                return _row_moments(values, vectors)
        parts = chunks(np.arange(self.width), self.height)
        return np.concatenate([DenseColumns(self.take(part)).moments(vectors) for part in parts])


def chunks(positions: Indices, height: int) -> list[Indices]:
    """Runs of columns that are small enough to copy."""
    step = max(1, _CHUNK_CELLS // height)
    return [positions[start : start + step] for start in range(0, len(positions), step)]


def _listed_moments(columns: Sequence[Any], vectors: Floats) -> Floats:
    sums = np.empty((len(columns), VECTORS + 1))
    held = [
        np.ascontiguousarray(c, np.float32 if c.dtype == np.float32 else float) for c in columns
    ]
    addresses = np.array([column.ctypes.data for column in held], np.intp)
    single = np.array([column.itemsize == 4 for column in held])
    for chosen, dtype in ((single, np.float32), (~single, np.float64)):
        if chosen.any():
            sums[chosen] = _column_moments(addresses[chosen], dtype, vectors)
    return sums


def _column_moments(addresses: Indices, dtype: Any, vectors: Floats) -> Floats:
    sums = np.zeros((len(addresses), VECTORS + 1))
    sample = np.empty(0, dtype)
    in_threads(
        lambda part: _sweep_columns(addresses[part], sample, vectors, sums[part]),
        spans(len(addresses), vectors.shape[1]),
    )
    return sums


def _row_moments(values: Any, vectors: Floats) -> Floats:
    height, width = values.shape
    sample, shift = np.empty(0, values.dtype), values[0].astype(float)

    def sweep(rows: slice) -> Floats:
        sums = np.zeros((width, VECTORS + 1))
        address, stride = values.ctypes.data, values.strides[0]
        _sweep_rows(address, stride, sample, rows.start, rows.stop, shift, vectors, sums)
        return sums

    return sum(in_threads(sweep, spans(height, width)), np.zeros((width, VECTORS + 1)))


@kernel(fastmath=True)
def _sweep_columns(addresses: Any, sample: Any, vectors: Any, sums: Any) -> None:
    """Two columns at a time, so that each load of a vector serves both."""
    height, width = vectors.shape[1], len(addresses)
    for top in range(0, height, _ROW_TILE):
        end = min(top + _ROW_TILE, height)
        v0, v1, v2 = vectors[0][top:end], vectors[1][top:end], vectors[2][top:end]
        v3, v4, v5 = vectors[3][top:end], vectors[4][top:end], vectors[5][top:end]
        v6, v7 = vectors[6][top:end], vectors[7][top:end]
        for j in range(0, width, 2):
            k = min(j + 1, width - 1)
            left = carray(pointer_like(addresses[j], sample), height)
            right = carray(pointer_like(addresses[k], sample), height)
            x0, z0 = np.float64(left[0]), np.float64(right[0])
            left, right = left[top:end], right[top:end]
            a0 = a1 = a2 = a3 = a4 = a5 = a6 = a7 = a8 = 0.0
            b0 = b1 = b2 = b3 = b4 = b5 = b6 = b7 = b8 = 0.0
            for i in range(end - top):
                x, z = left[i] - x0, right[i] - z0
                xw, zw = x * v1[i], z * v1[i]
                a0, a1, a2, a3 = a0 + x * v0[i], a1 + xw, a2 + x * v2[i], a3 + x * v3[i]
                b0, b1, b2, b3 = b0 + z * v0[i], b1 + zw, b2 + z * v2[i], b3 + z * v3[i]
                a4, a5, a6, a7 = a4 + x * v4[i], a5 + x * v5[i], a6 + x * v6[i], a7 + x * v7[i]
                b4, b5, b6, b7 = b4 + z * v4[i], b5 + z * v5[i], b6 + z * v6[i], b7 + z * v7[i]
                a8, b8 = a8 + x * xw, b8 + z * zw
            for slot, value in enumerate((a0, a1, a2, a3, a4, a5, a6, a7, a8)):
                sums[j, slot] += value
            if k > j:
                for slot, value in enumerate((b0, b1, b2, b3, b4, b5, b6, b7, b8)):
                    sums[k, slot] += value


@kernel(fastmath=True)
def _sweep_rows(
    address: int, stride: int, sample: Any, top: int, end: int, shift: Any, vectors: Any, sums: Any
) -> None:
    """Eight rows of a tile at a time, so that each update of a sum serves all eight."""
    width = len(shift)
    rows, factors = np.zeros((8, _COLUMN_TILE)), np.zeros((VECTORS, 8))
    tiles = np.zeros((-(-width // _COLUMN_TILE), VECTORS + 1, _COLUMN_TILE))
    r0, r1, r2, r3 = rows[0], rows[1], rows[2], rows[3]
    r4, r5, r6, r7 = rows[4], rows[5], rows[6], rows[7]
    for first in range(top, end, 8):
        for i in range(8):
            for slot in range(VECTORS):
                factors[slot, i] = vectors[slot, first + i] if first + i < end else 0.0
        for tile in range(len(tiles)):
            start = tile * _COLUMN_TILE
            span = min(_COLUMN_TILE, width - start)
            origin = shift[start:]
            for i in range(8):
                at = address + stride * min(first + i, end - 1)
                row, shifted = carray(pointer_like(at, sample), width)[start:], rows[i]
                for j in range(span):
                    shifted[j] = row[j] - origin[j]
            for slot in range(VECTORS + 1):
                if slot == VECTORS:
                    for i in range(8):
                        shifted = rows[i]
                        for j in range(span):
                            shifted[j] *= shifted[j]
                f, total = factors[slot if slot < VECTORS else 1], tiles[tile, slot]
                f0, f1, f2, f3, f4, f5, f6, f7 = f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7]
                for j in range(span):
                    low = f0 * r0[j] + f1 * r1[j] + f2 * r2[j] + f3 * r3[j]
                    total[j] += low + f4 * r4[j] + f5 * r5[j] + f6 * r6[j] + f7 * r7[j]
    for j in range(width):
        for slot in range(VECTORS + 1):
            sums[j, slot] = tiles[j // _COLUMN_TILE, slot, j % _COLUMN_TILE]
