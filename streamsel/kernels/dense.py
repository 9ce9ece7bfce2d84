"""Dense source columns, swept where they lie in memory.

One fused pass gives eight products and a weighted sum of squares for each column. Values are
shifted by the column's first, so that a large offset does not cancel a small spread, and then
summed in float32, which keeps the arithmetic as fast as the reading.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices, aligned_lanes
from streamsel.kernels.jit import kernel
from streamsel.kernels.lanes import STRIP, carray, pointer_like, sweep_strips
from streamsel.kernels.threads import in_threads, spans

VECTORS = 8
_ROW_TILE, _PACKED_ROWS = 4096, 1 << 14
_COLUMN_TILE = 256
#: Columns read side by side, and the strips of each in a turn; its next turn is prefetched.
_GROUP, _BAND = 8, 8
_CHUNK_CELLS = 1 << 22


class Vectors:
    """Up to eight vectors in float32, interleaved in strips as the kernels read them."""

    def __init__(self, height: int, on: Callable[[slice], Sequence[Any]]) -> None:
        """`on` gives the vectors on some of the rows, so that none need be made whole."""
        self.height, self.few, strips = height, len(on(slice(1))) <= 2, height // STRIP + 1
        self.packed = aligned_lanes(strips * 4).reshape(strips, VECTORS, STRIP)

        def pack(top: int) -> None:
            vectors, packed = on(slice(top, top + _PACKED_ROWS)), self.packed[top // STRIP :]
            whole, rest = divmod(len(vectors[0]), STRIP)
            for slot, vector in enumerate(vectors):
                packed[:whole, slot] = vector[: whole * STRIP].reshape(whole, STRIP)
                packed[whole, slot, :rest] = vector[whole * STRIP :]

        in_threads(pack, range(0, height, _PACKED_ROWS))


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

    def exact(
        self, positions: Indices, score: Floats, weight: Floats, basis: Any, mixer: Floats
    ) -> Floats:
        """In float64, for some columns z: zᵀscore, z's variation, and ‖mixer·basis·wz‖²."""
        found = []
        for part in chunks(positions, self.height):
            z = self.take(part)
            z -= z[0].copy()
            z -= weight @ z / weight.sum()
            heavy = z * weight[:, None]
            explained = np.square(mixer @ (basis @ heavy)).sum(axis=0)
            found.append([score @ z, np.vecdot(heavy.T, z.T), explained])
        return np.concatenate(found, axis=1)

    def moments(self, vectors: Vectors) -> Floats:
        """Width × 9 sums: Σz·v for each of the vectors, then Σz²·v₁."""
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


def _listed_moments(columns: Sequence[Any], vectors: Vectors) -> Floats:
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


def _column_moments(addresses: Indices, dtype: Any, vectors: Vectors) -> Floats:
    sums = np.zeros((len(addresses), VECTORS + 1))
    sample, height, packed = np.empty(0, dtype), vectors.height, vectors.packed
    in_threads(
        lambda part: _sweep_columns(
            addresses[part], sample, packed, height, vectors.few, sums[part]
        ),
        spans(len(addresses), height),
    )
    return sums


def _row_moments(values: Any, vectors: Vectors) -> Floats:
    height, width = values.shape
    sample, shift = np.empty(0, values.dtype), np.array(values[0])

    def sweep(rows: slice) -> Floats:
        sums = np.zeros((-(-width // _COLUMN_TILE), VECTORS + 1, _COLUMN_TILE))
        for top in range(rows.start, rows.stop, _ROW_TILE):
            tiles = np.zeros(sums.shape, np.float32)
            end, start = min(top + _ROW_TILE, rows.stop), values.ctypes.data
            _sweep_rows(start, values.strides[0], sample, top, end, shift, vectors.packed, tiles)
            sums += tiles
        return sums

    with np.errstate(invalid="ignore"):
        total = np.sum(in_threads(sweep, spans(height, width)), axis=0)
    return np.asarray(total.transpose(0, 2, 1).reshape(-1, VECTORS + 1)[:width])


@kernel(fastmath=True)
def _sweep_columns(
    addresses: Any, sample: Any, packed: Any, height: int, few: bool, sums: Any
) -> None:
    """A few columns take turns over a short band of rows, whose vectors stay in the L1 cache."""
    width, strips, size = len(addresses), height // STRIP, STRIP * sample.itemsize
    partial = np.zeros((_GROUP, VECTORS + 1, STRIP), np.float32)
    for top in range(0, strips, _ROW_TILE // STRIP):
        end = min(top + _ROW_TILE // STRIP, strips)
        for left in range(0, width, _GROUP):
            right = min(left + _GROUP, width)
            for band in range(top, end, _BAND):
                count, vectors = min(_BAND, end - band), packed[band].ctypes.data
                for j in range(left, right):
                    first = carray(pointer_like(addresses[j], sample), 1)[0]
                    at, into = addresses[j] + band * size, partial[j - left].ctypes.data
                    ahead = at + _BAND * size
                    if few:
                        sweep_strips(2, first, at, ahead, vectors, count, into)
                    else:
                        sweep_strips(8, first, at, ahead, vectors, count, into)
            for j in range(left, right):
                for slot in range(VECTORS + 1):
                    for lane in range(STRIP):
                        sums[j, slot] += partial[j - left, slot, lane]
                        partial[j - left, slot, lane] = 0
    for j in range(width):
        column = carray(pointer_like(addresses[j], sample), height)
        for lane in range(height - strips * STRIP):
            z = np.float64(column[strips * STRIP + lane] - column[0])
            for slot in range(VECTORS):
                sums[j, slot] += z * packed[strips, slot, lane]
            sums[j, VECTORS] += z * z * packed[strips, 1, lane]


@kernel(fastmath=True)
def _sweep_rows(
    address: int, stride: int, sample: Any, top: int, end: int, shift: Any, packed: Any, tiles: Any
) -> None:
    """Eight rows of a tile at a time, so that each update of a sum serves all eight."""
    width = len(shift)
    rows, factors = np.zeros((8, _COLUMN_TILE), np.float32), np.zeros((VECTORS, 8), np.float32)
    for first in range(top, end, 8):
        for i in range(8):
            for slot in range(VECTORS):
                strip, lane = divmod(min(first + i, end - 1), STRIP)
                factors[slot, i] = packed[strip, slot, lane] if first + i < end else 0.0
        for tile in range(len(tiles)):
            start = tile * _COLUMN_TILE
            span, origin = min(_COLUMN_TILE, width - start), shift[start:]
            for i in range(8):
                at = address + stride * min(first + i, end - 1)
                row = carray(pointer_like(at, sample), width)[start:]
                for j in range(span):
                    rows[i, j] = row[j] - origin[j]
            for slot in range(VECTORS + 1):
                if slot == VECTORS:
                    for i in range(8):
                        for j in range(span):
                            rows[i, j] *= rows[i, j]
                v = slot if slot < VECTORS else 1
                f0, f1, f2, f3 = factors[v, 0], factors[v, 1], factors[v, 2], factors[v, 3]
                f4, f5, f6, f7 = factors[v, 4], factors[v, 5], factors[v, 6], factors[v, 7]
                for j in range(span):
                    low = f0 * rows[0, j] + f1 * rows[1, j] + f2 * rows[2, j] + f3 * rows[3, j]
                    high = f4 * rows[4, j] + f5 * rows[5, j] + f6 * rows[6, j] + f7 * rows[7, j]
                    tiles[tile, slot, j] += low + high
