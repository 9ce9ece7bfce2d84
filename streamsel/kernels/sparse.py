"""Sparse candidates: words, category levels and sparse source columns, as CSC matrices."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices, LinearBlock, Singles, aligned_lanes
from streamsel.kernels.dense import VECTORS, Vectors
from streamsel.kernels.jit import kernel
from streamsel.kernels.lanes import add_lanes
from streamsel.kernels.threads import in_threads, spans


class SparseBlock(LinearBlock):
    """The columns of a CSC matrix of finite values."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix
        self.width = matrix.shape[1]

    def project(self, lanes: Singles, scale: Singles | None = None) -> Singles:
        matrix, sums = self.matrix, aligned_lanes(self.width)
        if scale is None:
            _project(matrix.indptr, matrix.indices, matrix.data, lanes, sums)
        else:
            rows = self._by_row
            _project_rows(rows.indptr, rows.indices, rows.data, lanes, scale, sums)
        return sums

    @cached_property
    def _by_row(self) -> Any:
        """For products, which skip the rows where their other factor is zero."""
        largest = abs(self.matrix).max(axis=0).toarray().ravel()
        return sparse.csr_array(self.matrix / np.where(largest > 0, largest, 1), dtype=np.float32)

    def times(self, parent: Floats, least: int) -> tuple["SparseBlock", Indices]:
        """The products with `parent` that are non-zero on `least` rows, and their positions."""
        matrix = self.matrix
        entries = np.flatnonzero((parent != 0)[matrix.indices])
        owners = np.searchsorted(matrix.indptr, entries.astype(matrix.indptr.dtype), "right") - 1
        positions, counts = np.unique(owners, return_counts=True)
        common = counts >= least
        entries = entries[np.repeat(common, counts)]
        rows = matrix.indices[entries]
        starts = np.concatenate([[0], np.cumsum(counts[common])]).astype(matrix.indptr.dtype)
        parts = (matrix.data[entries] * parent[rows], rows, starts)
        products = sparse.csc_array(parts, shape=(len(parent), len(starts) - 1))
        return SparseBlock(products), positions[common]


class SparseColumns:
    """Sparse source columns, with the operations of `DenseColumns`."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix
        self.height: int = matrix.shape[0]
        self.width: int = matrix.shape[1]

    def take(self, positions: Indices) -> Floats:
        return np.asarray(self.matrix[:, positions].toarray(order="F"), dtype=float)

    def exact(
        self, positions: Indices, score: Floats, weight: Floats, basis: Any, mixer: Floats
    ) -> Floats:
        by_row, step, found = basis.T @ mixer.T, 1 << 16, []
        by_row *= weight[:, None]
        for start in range(0, len(positions), step):
            z = self.matrix[:, positions[start : start + step]].T.astype(float)
            total = z.power(2) @ weight - np.square(z @ weight) / weight.sum()
            found.append([z @ score, total, np.square(z @ by_row).sum(axis=1)])
        return np.concatenate(found, axis=1)

    def moments(self, vectors: Vectors) -> Floats:
        """Unshifted, and with a tenth sum: Σz²·v₀²."""
        matrix, by_row = self.matrix, vectors.packed.transpose(0, 2, 1).reshape(-1, VECTORS)
        sums = np.empty((self.width, VECTORS + 2))
        # Frequent words come first in many vocabularies, so threads share entries, not columns.
        cuts = np.searchsorted(matrix.indptr, [part.start for part in spans(matrix.nnz, 8)])

        def sweep(span: tuple[int, int]) -> None:
            starts = matrix.indptr[span[0] : span[1] + 1]
            _moments(starts, matrix.indices, matrix.data, by_row, sums[span[0] : span[1]])

        in_threads(sweep, zip(cuts, [*cuts[1:], len(sums)], strict=True))
        return sums


def indicators(n_rows: int, members: list[Indices]) -> Any:
    """A CSC matrix with one 0/1 column for each list of rows."""
    rows = np.concatenate([np.empty(0, np.intp), *members])
    starts = np.cumsum([0, *map(len, members)])
    return sparse.csc_array((np.ones(len(rows)), rows, starts), shape=(n_rows, len(members)))


@kernel(fastmath=True)
def _project(starts: Any, rows: Any, values: Any, lanes: Any, sums: Any) -> None:
    for j in range(len(starts) - 1):
        largest = 1e-300
        for entry in range(starts[j], starts[j + 1]):
            largest = max(largest, abs(values[entry]))
        for entry in range(starts[j], starts[j + 1]):
            add_lanes(sums, j, lanes, rows[entry], np.float32(values[entry] / largest))


@kernel(fastmath=True)
def _project_rows(
    starts: Any, columns: Any, values: Any, lanes: Any, scale: Any, sums: Any
) -> None:
    for i in range(len(scale)):
        weight = scale[i]
        if weight != 0:
            for entry in range(starts[i], starts[i + 1]):
                add_lanes(sums, columns[entry], lanes, i, values[entry] * weight)


@kernel(fastmath=True)
def _moments(starts: Any, rows: Any, values: Any, by_row: Any, sums: Any) -> None:
    for j in range(len(starts) - 1):
        a0 = a1 = a2 = a3 = a4 = a5 = a6 = a7 = a8 = a9 = 0.0
        for entry in range(starts[j], starts[j + 1]):
            z, i = np.float64(values[entry]), np.uint64(rows[entry])
            zr, zw = z * by_row[i, 0], z * by_row[i, 1]
            a0, a1, a2, a3 = a0 + zr, a1 + zw, a2 + z * by_row[i, 2], a3 + z * by_row[i, 3]
            a4, a5 = a4 + z * by_row[i, 4], a5 + z * by_row[i, 5]
            a6, a7 = a6 + z * by_row[i, 6], a7 + z * by_row[i, 7]
            a8, a9 = a8 + z * zw, a9 + zr * zr
        for slot, value in enumerate((a0, a1, a2, a3, a4, a5, a6, a7, a8, a9)):
            sums[j, slot] = value
