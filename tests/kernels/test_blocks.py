"""Each block against the plain matrix algebra that it avoids."""

import numpy as np
import pytest
from scipy import sparse

from streamsel.kernels.binned import BINS, BinnedBlock
from streamsel.kernels.block import (
    ArrayBlock,
    ContrastBlock,
    Probes,
    ProductBlock,
    statistics,
    unit,
)
from streamsel.kernels.dense import DenseColumns, Vectors
from streamsel.kernels.pairs import PairBlock
from streamsel.kernels.sparse import SparseBlock, SparseColumns

LAYOUTS = {
    "columns": np.asfortranarray,
    "rows": np.ascontiguousarray,
    "single columns": lambda X: np.asfortranarray(X, np.float32),
    "single rows": lambda X: np.ascontiguousarray(X, np.float32),
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 2, 1)[::2, ::2],
    "reversed": lambda X: np.asfortranarray(X[:, ::-1])[:, ::-1],
    "integers": lambda X: X.astype(np.int16),
    "listed": lambda X: [c.astype("f4" if j % 2 else "f8") for j, c in enumerate(X.T)],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("rows", "width", "count"), [(5, 3, 8), (403, 301, 8), (9001, 70, 2)])
def test_dense_moments(layout, rows, width, count, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    rng = np.random.default_rng(0)
    X, V = rng.integers(-50, 50, (rows, width)).astype(float), rng.random((count, rows))
    sums = DenseColumns(LAYOUTS[layout](X)).moments(Vectors(len(V[0]), lambda rows: V[:, rows]))
    Z = X - X[0]
    np.testing.assert_allclose(sums[:, :count], Z.T @ V.T, rtol=1e-4, atol=0.1)
    np.testing.assert_allclose(sums[:, 8], (Z * Z).T @ V[1], rtol=1e-4)


def test_chosen_rows_alone_are_read():
    rng = np.random.default_rng(0)
    X, V, rows = rng.random((60, 5)), rng.random((8, 30)), np.arange(1, 60, 2)
    X[::2] = np.nan
    sums = DenseColumns(X, rows).moments(Vectors(len(V[0]), lambda rows: V[:, rows]))
    np.testing.assert_allclose(sums[:, :8], (X[rows] - X[1]).T @ V.T, atol=1e-5)


def test_sparse_moments_and_exact_sums_match_dense():
    rng = np.random.default_rng(0)
    X = sparse.random_array((200, 40), density=0.1, rng=rng, format="csc")
    V, Z = rng.random((8, 200)), X.toarray()
    expected = np.column_stack([Z.T @ V.T, (Z * Z).T @ V[1], (Z * Z).T @ V[0] ** 2])
    np.testing.assert_allclose(
        SparseColumns(X).moments(Vectors(len(V[0]), lambda rows: V[:, rows])), expected, rtol=1e-5
    )
    centred = (V - V.mean(axis=1, keepdims=True)).T
    basis = V[2:] - (V[2:] @ V[1] / V[1].sum())[:, None]
    given = (np.array([3, 9]), centred[:, 0], V[1], basis, rng.random((5, 6)))
    np.testing.assert_allclose(SparseColumns(X).exact(*given), DenseColumns(Z).exact(*given))


@pytest.fixture
def probes():
    lanes = np.random.default_rng(1).standard_normal((300, 16)).astype(np.float32)
    return Probes(lanes, np.ones(300, np.float32))


def test_implicit_blocks_score_as_the_built_columns_do(probes):
    rng = np.random.default_rng(0)
    X = sparse.random_array((300, 6), density=0.3, rng=rng, format="csc")
    Z, parent = X.toarray().astype(np.float32), rng.standard_normal(300) * (rng.random(300) < 0.5)

    def check(block, columns):
        expected = statistics(columns.T @ probes.lanes)
        np.testing.assert_allclose(block.scores(probes), expected, rtol=1e-3, atol=1e-5)

    check(SparseBlock(X * 1e30), Z)
    check(ProductBlock(unit(parent * 1e-60), SparseBlock(X)), Z * parent[:, None])
    check(ProductBlock(unit(parent), ArrayBlock(Z)), Z * parent[:, None])
    left, right, rate = np.array([0, 1]), np.array([2, 5]), np.array([1.0, -2.0])
    check(ContrastBlock(ArrayBlock(Z), left, right, rate), Z[:, left] - rate * Z[:, right])
    shared = np.count_nonzero(Z * parent[:, None], axis=0)
    block, positions = SparseBlock(X).times(parent, int(np.median(shared)))
    assert positions.tolist() == np.flatnonzero(shared >= int(np.median(shared))).tolist()
    check(block, Z[:, positions] * parent[:, None])


@pytest.mark.parametrize("same", [True, False])
def test_pair_scores(probes, same):
    left, other = np.random.default_rng(0).standard_normal((2, 5, 300)).astype(np.float32)
    right = left if same else other
    products = (left[:, None] * right[None]).reshape(25, 300)
    expected = (products @ probes.lanes[:, 0]) ** 2 / (products**2).sum(axis=1)
    np.testing.assert_allclose(
        PairBlock(left, right).scores(probes), expected, rtol=1e-3, atol=1e-6
    )


def test_a_hinge_that_its_parent_leaves_empty_has_no_score():
    """Its sums are differences of two tails, and so are all rounding."""
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.integers(0, 8, 5000)
        parent = ((x >= 2) * rng.random(5000)).astype(np.float32)
        lanes = rng.standard_normal((5000, 16)).astype(np.float32)
        lanes[:, 0] += 0.2 * (x > 4)
        pieces = sparse.lil_array((2, 2 * BINS), dtype=np.float32)
        pieces[0, [0, 1, 4, 5]], pieces[1, 10] = [0.3, -1.05, -0.3, 1.05], 1
        values = (x / 7).astype(np.float32)[None]
        block = BinnedBlock(x.astype(np.uint8)[None], values, pieces.tocsr())
        empty, step = ProductBlock(parent, block).scores(Probes(lanes, np.ones(5000, np.float32)))
        assert empty == 0 and step > 5
