"""A screen may cost some power, but it must not hide what the honest test would plainly pass."""

import numpy as np
import pyarrow as pa
import pytest

import streamsel as ss
from tests.tables import names


def test_a_signal_is_found_behind_many_columns_that_only_look_stronger():
    rng = np.random.default_rng(0)
    signal, y = rng.standard_normal((2, 6000))
    decoys = np.zeros((6000, 60))
    decoys[np.arange(60), np.arange(60)] = 1
    y += 0.15 * signal
    y[:60] = 15 * rng.choice([-1, 1], 60)  # Each decoy marks one wild row.
    model = ss.select(np.column_stack([signal, decoys]), y, generate=False)
    assert names(model) == ["x0"]


@pytest.mark.parametrize("seed", range(6))
def test_a_rare_level_of_a_rare_event_is_found(seed):
    rng = np.random.default_rng(seed)
    shop, fraud = rng.integers(1, 1000, 10_000), rng.random(10_000) < 0.002
    shop[:5], fraud[:5] = 0, [True, True, True, False, False]
    table = pa.table({"shop": np.char.add("s", shop.astype(str)), "fraud": fraud})
    assert ss.p_values((shop == 0)[:, None], fraud)[0] < 1e-6
    assert "shop = s0" in names(ss.select(table, "fraud", generate=False))


def test_a_column_that_matters_only_beside_a_weak_winner_is_found_in_a_large_table(monkeypatch):
    monkeypatch.setattr("streamsel.engine.screen._DEAR_CELLS", 0)
    rng = np.random.default_rng(0)
    X, (signal, noise) = rng.normal(size=(20_000, 300)), rng.normal(size=(2, 20_000))
    X[:, 0] = X[:, 1] + 0.1 * signal
    assert ss.select(X, signal + noise, generate=False).columns[:2] == ["x0", "x1"]


def test_a_bend_takes_one_term_and_not_a_near_miss_with_a_correction():
    exact = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x, noise = rng.normal(size=(2, 20_000))
        model = ss.select({"x": x, "y": np.maximum(x, 0) + noise / 2}, "y", alpha=0.001)
        exact += len(model.terms) == 1
    assert exact >= 9
