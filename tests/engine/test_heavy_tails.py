"""A few wild targets must not blind the search."""

import numpy as np
import pytest
import statsmodels.api as sm

import streamsel as ss
from tests.tables import names

pytestmark = pytest.mark.filterwarnings("ignore:The target is dominated")


def draw(seed):
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=(2000, 6))


def test_a_slope_is_found_and_estimated_under_lognormal_errors():
    rng, X = draw(0)
    y = 0.3 * X[:, 0] + rng.lognormal(0, 2, 2000)
    model = ss.select(X, y, generate=False)
    assert ss.p_values(X, y)[0] > 0.01
    assert names(model) == ["x0"]
    assert model.terms[0].coef == pytest.approx(
        sm.RLM(y, sm.add_constant(X[:, 0])).fit().params[1], abs=0.06
    )
    assert model.predict(X).mean() == pytest.approx(y.mean())
    assert any("'x0' passed a test of bounded" in note for note in model.notes)


def test_one_typo_is_named_and_hides_nothing():
    rng, X = draw(1)
    y = 0.2 * X[:, 0] + rng.normal(size=2000)
    y[41] = 9999
    with pytest.warns(ss.StreamselWarning) as caught:
        model = ss.select(X, y)
    assert any("dominated by row 42 (9999)" in str(warning.message) for warning in caught)
    assert {term.name: term.coef for term in model.terms} == {"x0": pytest.approx(0.2, abs=0.06)}


@pytest.mark.parametrize("seed", range(4))
def test_a_column_that_moves_only_the_spread_is_left_out(seed):
    rng, X = draw(seed)
    y = np.exp(0.3 * X[:, 0]) * (rng.lognormal(0, 1.5, 2000) - np.exp(1.5**2 / 2))
    assert abs(np.corrcoef(X[:, 0], y.argsort().argsort())[0, 1]) > 0.15
    assert "x0" not in ss.select(X, y).columns


def test_a_term_that_moves_only_the_tail_keeps_its_effect_on_the_mean():
    rng, X = draw(2)
    flag = X[:, 1] > 0
    y = 0.25 * X[:, 0] + rng.normal(size=2000) + 60 * (flag & (rng.random(2000) < 0.1))
    model = ss.select({"x": X[:, 0], "flag": flag, "y": y}, "y", generate=False)
    expected = {
        "flag": pytest.approx(y[flag].mean() - y[~flag].mean(), abs=0.05),
        "x": pytest.approx(0.25, abs=0.08),
    }
    assert {term.name: term.coef for term in model.terms} == expected


def test_normal_errors_get_no_bounded_test():
    rng, X = draw(3)
    model = ss.select(X, X[:, 0] + rng.normal(size=2000))
    assert not any("bounded" in note for note in model.notes)
