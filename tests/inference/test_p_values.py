import doctest
import importlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse, stats

from bench.fits import fit_of
from streamsel.errors import StreamselError, StreamselWarning
from streamsel.inference.dependence.column_tests import ColumnTests
from streamsel.inference.p_values import p_values

MODULE = importlib.import_module("streamsel.inference.p_values")
RNG = np.random.default_rng(0)
X = RNG.integers(0, 3, (400, 20))
Y = 0.3 * X[:, 0] + RNG.standard_normal(400)


def test_the_example_in_the_docstring():
    assert doctest.testmod(MODULE) == (0, 3)


def test_on_normal_data_it_is_close_to_the_t_test():
    exact = [stats.pearsonr(column, Y).pvalue for column in X.T]
    np.testing.assert_allclose(np.log(p_values(X, Y)), np.log(exact), rtol=0.12, atol=0.02)


@pytest.mark.parametrize(
    "wrap",
    [
        sparse.csr_matrix,
        sparse.coo_array,
        pd.DataFrame,
        np.asfortranarray,
        np.ndarray.tolist,
        lambda x: x.astype(np.float32),
        lambda x: pa.table(list(x.T), names=list(map(str, range(x.shape[1])))),
    ],
)
def test_containers_and_chunks_do_not_matter(wrap, monkeypatch):
    expected = p_values(X, Y, given=X[:, 1:3])
    monkeypatch.setattr(MODULE, "_CHUNK_ENTRIES", 1)
    np.testing.assert_allclose(p_values(wrap(X), Y, given=wrap(X[:, 1:3])), expected, rtol=1e-9)
    assert expected[1] == expected[2] == 1


def test_one_column_and_no_columns():
    assert p_values(X[:, 0], Y) == pytest.approx(p_values(X, Y)[:1])
    assert p_values(X[:, :0], Y).shape == (0,)


def test_rows_without_a_target_take_their_weights_and_clusters_with_them():
    weights, labels = 1 + np.arange(400) % 3, np.array([f"c{i // 4}" for i in range(400)])
    with pytest.warns(StreamselWarning, match="7 rows"):
        p = p_values(X, np.r_[[np.nan] * 7, Y[7:]], weights=weights, cluster=labels)
    np.testing.assert_allclose(p, p_values(X[7:], Y[7:], weights=weights[7:], cluster=labels[7:]))


def test_neither_the_size_of_the_weights_nor_the_choice_of_event_matters():
    expected = p_values(X, Y > 1)
    np.testing.assert_allclose(p_values(X, Y > 1, weights=np.full(400, 1000)), expected)
    np.testing.assert_allclose(p_values(X, Y > 1, positive=False), expected, rtol=1e-6)


def test_a_model_that_explains_everything_says_so():
    with pytest.warns(StreamselWarning, match="nothing of y to explain"):
        assert (p_values(X, Y, given=2 * Y) == 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidates": X[:9]}, r"400 values of y, but its shape is \(9, 20\)"),
        ({"candidates": np.where(np.arange(20) == 11, np.nan, X)}, r"nan at index \[0, 11\]"),
        ({"candidates": np.full((400, 2), "a")}, "must hold numbers"),
        ({"candidates": X * 1j}, "real numbers"),
        ({"given": np.full(400, np.inf)}, "`given` holds inf"),
        ({"weights": np.arange(400) - 1}, "row 1 of 'weights' has -1"),
        ({"cluster": [1, None] * 200}, "Row 2 has no cluster"),
        ({"cluster": [1, 2]}, "400 rows, but cluster has 2"),
        ({"time": [1.0, np.nan] * 200}, "Row 2 has no time"),
        ({"time": ["soon"] * 400}, "should hold dates or times"),
        ({"time": np.ones(400)}, "the same time"),
    ],
)
def test_bad_input_is_explained(options, message):
    with pytest.raises(StreamselError, match=message):
        p_values(**{"candidates": X, "y": Y} | options)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial"])
def test_a_level_spares_work_without_changing_who_passes_it(family):
    rng = np.random.default_rng(0)
    candidates = np.c_[rng.standard_normal((600, 4)), rng.random((600, 400)) < 0.05]
    y = np.exp(0.4 * candidates[:, :4].sum(axis=1) + rng.standard_normal(600))
    cuts = {"binomial": [0.9], "multinomial": [0.5, 0.9]}.get(family)
    y = y if cuts is None else np.digitize(y, np.quantile(y, cuts))
    fit = ColumnTests(fit_of(family, y))
    exact, spared = fit.log_p(candidates), fit.log_p(candidates, level=1e-3)
    passing = exact <= np.log(1e-3)
    assert passing.any() and (spared < exact).any()
    np.testing.assert_array_equal(spared <= np.log(1e-3), passing)
    np.testing.assert_allclose(spared[passing], exact[passing])
