"""Weighted products of a few long columns.

BLAS would copy both sides into its own layout first, which for this shape costs more than the
arithmetic. Here they are read where they lie, and short runs of rows are added into float64.
"""

from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.kernels.jit import kernel
from streamsel.kernels.lanes import carray, pointer_like

#: Four columns of this many rows stay in the L1 cache.
_RUN = 1024


def products(columns: Any, weights: Floats | None, first: int = 0) -> Floats:
    """Σ w·a·bᵀ, where a runs over the k × n `columns` from `first` on, and b over them all."""
    columns = columns if columns.strides[1] == columns.itemsize else columns.copy()
    (k, n), dtype = columns.shape, columns.dtype
    unit = 1.0 if weights is None else max(float(weights.max(initial=0)), 1e-300)
    factors = np.ones(n, dtype) if weights is None else (weights / unit).astype(dtype)
    return _products(columns.ctypes.data + columns.strides[0] * np.arange(k), factors, first) * unit


@kernel(fastmath=True)
def _products(starts: Any, weights: Any, first: int) -> Floats:
    """Four columns meet three at a time, up to the diagonal. `starts` are their addresses."""
    k, zero = len(starts), weights.dtype.type(0)
    sums, heavy = np.zeros((k + 3, k + 2)), np.empty((4, _RUN), weights.dtype)
    a0, a1, a2, a3 = heavy[0], heavy[1], heavy[2], heavy[3]
    for top in range(0, len(weights), _RUN):
        w, skip = weights[top : top + _RUN], top * weights.itemsize
        for a in range(first, k, 4):
            for slot in range(4):
                column = carray(pointer_like(starts[min(a + slot, k - 1)] + skip, w), len(w))
                for i in range(len(w)):
                    heavy[slot, i] = column[i] * w[i]
            for b in range(0, min(a + 4, k), 3):
                b0 = carray(pointer_like(starts[b] + skip, w), len(w))
                b1 = carray(pointer_like(starts[min(b + 1, k - 1)] + skip, w), len(w))
                b2 = carray(pointer_like(starts[min(b + 2, k - 1)] + skip, w), len(w))
                s0 = s1 = s2 = t0 = t1 = t2 = u0 = u1 = u2 = v0 = v1 = v2 = zero
                for i in range(len(w)):
                    s0, s1, s2 = s0 + a0[i] * b0[i], s1 + a0[i] * b1[i], s2 + a0[i] * b2[i]
                    t0, t1, t2 = t0 + a1[i] * b0[i], t1 + a1[i] * b1[i], t2 + a1[i] * b2[i]
                    u0, u1, u2 = u0 + a2[i] * b0[i], u1 + a2[i] * b1[i], u2 + a2[i] * b2[i]
                    v0, v1, v2 = v0 + a3[i] * b0[i], v1 + a3[i] * b1[i], v2 + a3[i] * b2[i]
                for at, found in enumerate((s0, s1, s2, t0, t1, t2, u0, u1, u2, v0, v1, v2)):
                    sums[a + at // 3, b + at % 3] += found
    for a in range(first, k):
        sums[a, a + 1 : k] = sums[a + 1 : k, a]
    return sums[first:k, :k]
