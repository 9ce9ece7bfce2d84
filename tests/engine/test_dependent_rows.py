"""Selection on series and repeated customers, declared and not."""

import numpy as np
import pyarrow as pa
import pytest

import streamsel as ss
from bench.workloads.dependence import autoregressive, clustered, panel
from bench.workloads.dependent_selection import CASES, quietly, table_of, warns

N = 800
DAYS = np.datetime64("2020-01-01") + np.arange(N)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def advice(table, **options):
    model = quietly(table, "y", generate=False, **options)
    return " ".join(text for text in model.warnings if "not independent" in text)


@pytest.mark.parametrize("case", CASES)
def test_undeclared_dependence_is_warned_of_and_nothing_else(case, rng):
    assert [warns(CASES[case], rng) for _ in range(3)] == [not case.startswith("independent")] * 3


def test_the_warning_names_a_date_in_shuffled_rows_and_is_saved(rng, tmp_path):
    table = table_of(autoregressive(rng, 6, N, 0.9), **{"sold on": DAYS}).take(rng.permutation(N))
    with pytest.warns(ss.StreamselWarning, match=r"time='sold on' \(--time 'sold on'\)"):
        ss.select(table, "y", generate=False).save(tmp_path / "model.json")
    assert any("--time" in text for text in ss.load(tmp_path / "model.json").warnings)
    assert not advice(table, time="sold on")


def test_the_warning_names_a_counter(rng):
    table = table_of(autoregressive(rng, 6, N, 0.9), row=np.arange(N))
    assert "time='row' (--time row)" in advice(table, key="row")


@pytest.mark.parametrize("use", ["drop", "key", "categorical"])
def test_the_warning_names_the_customer(use, rng):
    ids = rng.integers(0, 150, N)
    table = table_of(clustered(rng, 6, N, ids, 0.5), who=[f"c{i}" for i in ids])
    assert "cluster='who' (--cluster who)" in advice(table, **{use: "who"})


def test_the_warning_names_both_columns_of_a_panel(rng):
    rows = np.arange(N)
    table = table_of(panel(rng, 6, N, 40, 1.5), shop=rows // 40, day=DAYS[rows % 40])
    assert "(--cluster shop --time day)" in advice(table, drop="shop")


def test_dependence_that_cannot_harm_is_not_warned_of(rng):
    values = rng.standard_normal((6, N))
    values[0] = autoregressive(rng, 1, N, 0.9)[0] + values[1]
    assert not advice(table_of(values, date=DAYS), drop="date")
    values[0] = values[1] + 0.5 * rng.standard_normal(N) > 0
    assert not advice(table_of(values).sort_by("y"))
    ages = rng.integers(18, 80, N)
    values[0], values[1] = np.square(ages - 50) / 100 + values[2], ages + values[3]
    assert not advice(table_of(values, age=ages))
    values[0] = np.cos(2.0 * ages) + values[2]
    assert not advice(table_of(values, age=ages))


def test_generated_features_of_a_series_are_found_and_the_future_is_held_out(rng):
    errors, *x = autoregressive(rng, 8, N, 0.9)
    y = errors + x[0] + 2 * np.maximum(x[1], 0)
    table = table_of([y, *x], date=DAYS)
    model = ss.select(table.take(rng.permutation(N)), "y", time="date", holdout=0.25)
    assert set(model.columns) == {"x0", "x1"} and model.n_rows == 600
    assert model.holdout.scores == pytest.approx(model.evaluate(table[600:]))


@pytest.mark.parametrize("family", ["multinomial", "gamma", "cox"])
def test_other_families_take_time(family, rng):
    errors, *x = autoregressive(rng, 12, N, 0.9)
    signal, roles = errors + 2 * x[0], {"event": rng.random(N) < 0.8} if family == "cox" else {}
    y = np.exp(signal / 2) * rng.gamma(4, size=N)
    y = np.digitize(signal + rng.standard_normal(N), [-1, 1]) if family == "multinomial" else y
    table = pa.table({f"x{j}": column for j, column in enumerate(x)})
    model = ss.select(table, y, family=family, time=DAYS, generate=False, **roles)
    assert list(model.columns) == ["x0"]
