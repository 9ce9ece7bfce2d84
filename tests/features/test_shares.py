"""Wealth goes where the rows can repay it, by the columns alone."""

import numpy as np
import pytest

import streamsel as ss


def spent(X, y, **options):
    totals = ss.select(X, y, independent=True, **options).trail.totals
    return {one.generator: one.spent / sum(each.spent for each in totals) for one in totals}


@pytest.mark.parametrize(("rows", "least", "most"), [(50, 0.95, 1.0), (5000, 0.56, 0.58)])
def test_few_rows_keep_their_wealth_for_the_plain_columns(rows, least, most):
    """With many, they have 1 against the transforms' ½ and the pairs' ¼."""
    rng = np.random.default_rng(0)
    assert least < spent(rng.normal(size=(rows, 6)), rng.normal(size=rows))["columns"] < most


def test_rare_counts_keep_it_too_whatever_the_target():
    rng = np.random.default_rng(0)
    X = rng.poisson(np.r_[0.3, 0.3, np.full(100, 0.01)], (2000, 102))
    first, second = (spent(X, y, alpha=1e-4) for y in rng.normal(size=(2, 2000)))
    assert first == pytest.approx(second) and first["columns"] > 0.95


def test_a_clear_curve_is_still_found_on_few_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 100)
    model = ss.select({"x": x}, x**2 + rng.normal(0, 0.3, 100))
    assert model.predict({"x": [-1.5, 0.0, 1.5]}) == pytest.approx([2.25, 0, 2.25], abs=0.25)


def test_products_of_words_that_never_meet_do_not_crowd_out_other_words():
    rng = np.random.default_rng(0)
    X = rng.poisson(0.015, (4000, 300))
    y = X[:, :25] @ np.linspace(1.5, 0.6, 25) + rng.normal(size=4000)
    assert len({f"x{j}" for j in range(25)} & set(ss.select(X, y).columns)) >= 23
