import pickle

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

import streamsel as ss
from streamsel.data.source import Matrix
from streamsel.engine.options import Options, Uses
from streamsel.engine.streams.search import WindowSearch
from streamsel.engine.streams.window import Window
from streamsel.features.catalogue import generators_for
from streamsel.fitted import model_of
from streamsel.inference.family import family_named
from streamsel.inference.roles import Roles

ROWS = 250


def driver(alpha, generate=False):
    options = Options(alpha, None, *generators_for(generate, text=False))
    return WindowSearch(Roles("y", independent=True), Uses(), options)


def window(X, y, family="gaussian", names=None):
    names = [str(name) for name in names or range(X.shape[1])]
    return Window(
        pa.table({"y": y}), family_named(family), matrices=[Matrix(names, X)], sparse=True
    )


def selected(windows):
    return {int(name) for held in windows.selection.held for name in held.expression.columns}


def feed(windows, rng, slopes, count=1, width=60, family="gaussian", change=None):
    """Windows in which y depends on the features in `slopes`. Gives the terms after each."""
    history = []
    for _ in range(count):
        X = rng.normal(size=(ROWS, width))
        if change:
            change(X)
        signal = X[:, list(slopes)] @ np.array(list(slopes.values()))
        y = rng.normal(signal) if family == "gaussian" else rng.random(ROWS) < expit(signal)
        windows.advance(window(X, y, family))
        history.append(selected(windows))
    return history


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_every_feature_of_every_window_is_paid_for(rng):
    windows, wealth = driver(0.05), [0.05]
    for _ in range(10):
        feed(windows, rng, {})
        wealth.append(windows.selection.wealth)
    assert not selected(windows)
    assert (np.diff(wealth) < 0).all()
    assert windows.model().n_tested == 10 * 60


def test_wealth_comes_only_from_discoveries(rng):
    windows = driver(0.05)
    feed(windows, rng, {0: 1, 1: 1}, 4)
    feed(windows, rng, {2: 1}, 6)
    trail = windows.model().trail
    totals = trail.totals[0]
    assert totals.earned == pytest.approx(0.05 * len(trail.discoveries))
    assert trail.wealth == pytest.approx(0.05 + totals.earned - totals.spent)
    assert all(found.p_value <= found.level for found in trail.discoveries)
    assert {"0", "1"} <= {found.name for found in trail.discoveries if found.pruned}


def test_a_long_quiet_spell_leaves_wealth_for_a_change(rng):
    windows = driver(0.05)
    feed(windows, rng, {}, 400, width=20)
    assert windows.selection.wealth > 0.005
    assert 3 in feed(windows, rng, {3: 0.5}, 2, width=20)[-1]


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_feature_can_leave_and_return_any_number_of_times(rng, family):
    windows = driver(0.05)
    for turn in range(8):
        here, gone = turn % 2, 1 - turn % 2
        terms = feed(windows, rng, {here: 1.5}, 6, width=20, family=family)[-1]
        assert here in terms
        assert gone not in terms


def test_a_feature_too_weak_for_one_window_is_found_and_kept(rng):
    # Its t statistic is about 2.2 in a window, and the best of 200 nulls has 2.9.
    history = feed(driver(0.05), rng, {0: 0.14}, 60, width=200)
    assert all(0 in terms for terms in history[20:])


def test_one_bad_window_drops_nothing(rng):
    windows = driver(0.05)
    feed(windows, rng, {0: 2}, 3)
    assert 0 in feed(windows, rng, {})[-1]
    assert 0 in feed(windows, rng, {0: 2})[-1]


def test_a_feature_whose_effect_turns_round_stays(rng):
    windows = driver(0.05)
    feed(windows, rng, {0: 1}, 2)
    assert all(0 in terms for terms in feed(windows, rng, {0: -1}, 6))


def test_of_two_features_that_become_alike_one_stays(rng):
    def alike(X):
        X[:, 1] = X[:, 0] + 1e-3 * X[:, 2]

    windows = driver(0.05)
    assert {0, 1} <= feed(windows, rng, {0: 1, 1: 1})[-1]
    history = feed(windows, rng, {0: 1, 1: 1}, 12, change=alike)
    assert all(terms & {0, 1} for terms in history)
    assert len(history[-1] & {0, 1}) == 1


@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (1, 1.7e9)])
def test_units_do_not_hide_a_feature(rng, scale, shift):
    X, windows = rng.normal(size=(ROWS, 10)), driver(0.05)
    y = rng.normal(X[:, 4]).tolist()
    windows.advance(window(X * scale + shift, y))
    assert 4 in selected(windows)


def test_false_selections_are_controlled(rng):
    false = found = 0
    for _ in range(runs := 40):
        windows = driver(0.2)
        feed(windows, rng, {0: 0.6}, 8, width=30)
        names = [discovery.name for discovery in windows.model().trail.discoveries]
        found, false = found + len(names), false + sum(name != "0" for name in names)
    assert 0 < false / (found + runs) <= 0.2


def test_the_state_stops_growing_though_terms_come_and_go(rng):
    windows, sizes = driver(0.05), []
    for turn in range(240):
        X = rng.normal(size=(100, 5))
        keys = [(turn // 3, j) for j in range(5)]
        y = rng.normal(X.sum(axis=1), 0.2).tolist()
        windows.advance(window(X, y, names=keys))
        sizes.append(len(pickle.dumps(windows)))
    assert windows.model().trail.totals[0].accepted > 350
    assert max(sizes[200:]) < 1.02 * max(sizes[140:170])


def test_the_model_follows_the_new_concept_and_can_be_saved(rng, tmp_path):
    windows = driver(0.05)
    feed(windows, rng, {0: 1}, 5)
    feed(windows, rng, {1: -2}, 6)
    model_of(windows.model()).save(tmp_path / "model.json")
    model = ss.load(tmp_path / "model.json")
    assert {term.name: term.coef for term in model.terms} == {"1": pytest.approx(-2, abs=0.1)}
    assert model.predict({"1": [1.0, 0.0]}) == pytest.approx([-2, 0], abs=0.15)


def test_a_generator_whose_columns_come_late_has_wealth_for_them(rng):
    windows = driver(0.05)
    feed(windows, rng, {}, 3)
    town = rng.choice(["Ely", "Rye", "Wem"], ROWS)
    table = pa.table({"y": rng.normal(2 * (town == "Rye")), "town": town})
    windows.advance(Window(table, family_named("gaussian")))
    assert [term.name for term in windows.model().terms] == ["town = Rye"]


def test_a_product_too_weak_for_one_window_becomes_a_lead(rng):
    # Its t statistic is about 2.8 in a window, and the best of 2,000 generated nulls has 3.6.
    windows = driver(0.05, generate=[ss.generators.Pairs()])
    for _ in range(30):
        X = rng.normal(size=(ROWS, 60))
        windows.advance(window(X, rng.normal(0.18 * X[:, 3] * X[:, 5])))
    assert {3, 5} <= selected(windows)


def test_a_column_that_outgrows_its_first_window_is_not_clipped(rng):
    windows = driver(0.05)
    for shift in range(0, 100, 10):
        X = rng.normal(shift, size=(ROWS, 1))
        windows.advance(window(X, rng.normal(X[:, 0])))
    assert model_of(windows.model()).predict({"0": [90.0]}) == pytest.approx([90], abs=0.2)
