"""Smooth models: what they recover, what they promise, and that they are served like any other."""

import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamsel as ss
from streamsel.cli.options import directions
from streamsel.data.frame import Frame
from streamsel.inference.penalised import design

pytestmark = pytest.mark.filterwarnings("ignore::streamsel.StreamselWarning")
WEAK = [f"weak{j}" for j in range(12)]


def rows(n, seed):
    """A table without a target, and the true linear score of its rows."""
    rng = np.random.default_rng(seed)
    a, b, weak = *rng.normal(size=(2, n)), rng.normal(size=(len(WEAK), n))
    shop = rng.integers(0, 6, n)
    score = np.sin(2 * a) + a + 0.7 * a * b + 0.4 * (shop % 3) + 0.06 * weak.sum(axis=0)
    columns = {
        "a": np.where(rng.random(n) < 0.03, np.nan, a),
        "b": b,
        "shop": [f"it's {code}" for code in shop],
        **dict(zip(WEAK, weak, strict=True)),
    }
    return pa.table(columns), score


def labelled(n, seed):
    table, score = rows(n, seed)
    return table.append_column("y", [score + np.random.default_rng(seed + 99).normal(size=n)])


def term_of(model, *columns):
    return next(t for t in model.terms if set(t.columns) == set(columns))


@pytest.fixture(scope="module")
def train():
    return labelled(1200, 0)


@pytest.fixture(scope="module")
def model(train):
    return ss.select(train, "y", smooth=True)


@pytest.fixture(scope="module")
def odd():
    """Rows unlike any in training."""
    table = rows(60, 5)[0]
    extremes = np.resize([None, 1e12, -1e12, 0.3, float("inf"), -7.0, 2.0], 60).tolist()
    table = table.set_column(0, "a", [extremes]).set_column(1, "b", [extremes[::-1]])
    return table.set_column(2, "shop", [["new", None, "it's 1"] * 20])


def test_it_predicts_better_than_the_formula_and_the_background_helps(train, model):
    fresh, truth = rows(3000, 1)
    plain = ss.select(train, "y")
    bare = plain.refit(train, smooth=True)
    errors = [np.mean((m.predict(fresh) - truth) ** 2) for m in (model, bare, plain)]
    assert errors[0] < errors[1] < errors[2]
    assert [t.name for t in model.selected] == [t.name for t in plain.terms]
    assert set(bare.columns) == set(plain.columns)
    assert [t.is_background for t in model.terms] == [False] * (len(model.terms) - 1) + [True]


def test_each_column_and_pair_has_one_term_with_its_first_entry(model, train):
    spans = [frozenset(t.columns) for t in model.terms if len(t.columns) < 3]
    assert len(set(spans)) == len(spans)
    first = next(t for t in model.selected if t.columns == ("a",))
    assert term_of(model, "a").log_p_value == first.log_p_value
    parts = model.contributions(train)
    total = model.intercept + np.sum([column.to_numpy() for column in parts.columns], axis=0)
    np.testing.assert_allclose(total, model.predict(train), atol=1e-9)
    for term in model.terms:
        assert parts[term.name].to_numpy().std() == pytest.approx(term.importance, rel=1e-3)
    printed = repr(model)
    assert all(text in printed for text in ("importance", "entry p", "▁", "█", "untested"))


def test_a_band_covers_the_true_curve():
    rng, covered = np.random.default_rng(0), []
    for _ in range(5):
        x = rng.uniform(-2, 2, 1000)
        table = pa.table({"x": x, "y": np.sin(2 * x) + rng.normal(size=1000)})
        shape = ss.select(table, "y", smooth=True).terms[0].expression
        knots, outline = np.array(shape.grids[0].axes[0].at), shape.outline
        fitted = shape.evaluate(Frame({"x": pa.array(knots)}))
        truth = np.sin(2 * knots) - np.sin(2 * x).mean()
        covered += list(np.abs(fitted - truth) < 2 * np.array(outline.errors[:-1]))
        assert sum(outline.rows) == pytest.approx(1000)
        assert np.median(outline.errors) < 0.15
    assert np.mean(covered) > 0.8


def test_a_difference_does_not_hide_its_columns_effects():
    rng = np.random.default_rng(0)
    a = rng.lognormal(size=1500)
    b = a * rng.lognormal(sigma=0.5, size=1500)
    table = pa.table({"a": a, "b": b, "y": np.log(a / b) + rng.normal(size=1500) / 4})
    model = ss.select(table, "y", smooth=True)
    assert len(model.selected[0].columns) == 2
    assert term_of(model, "a").importance > 3 * term_of(model, "a", "b").importance


def test_it_is_saved_and_exported_whole(model, odd, tmp_path):
    model.save(tmp_path / "model.json")
    loaded, expected = ss.load(tmp_path / "model.json"), model.predict(odd)
    assert np.isfinite(expected).all()
    assert (loaded.predict(odd) == expected).all()
    assert repr(loaded) == repr(model)
    with duckdb.connect() as duck:
        found = duck.register("odd", odd).sql(loaded.to_sql("odd")).fetchnumpy()
    np.testing.assert_allclose(found["prediction"], expected, atol=1e-9)
    lite = sqlite3.connect(":memory:")
    lite.execute(f"CREATE TABLE odd ({', '.join(odd.column_names)})")
    marks = ", ".join("?" * odd.num_columns)
    lite.executemany(f"INSERT INTO odd VALUES ({marks})", [[*r.values()] for r in odd.to_pylist()])
    found = lite.execute(loaded.to_sql("odd", dialect="sqlite")).fetchall()
    lite.close()
    np.testing.assert_allclose(np.ravel(found), expected, atol=1e-9)


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma", "multinomial", "cox"])
def test_every_family_gains(family):
    def drawn(n, seed):
        (table, score), rng = rows(n, seed), np.random.default_rng(seed + 99)
        choices = np.column_stack([score, table["b"].to_numpy() ** 2, 0 * score])
        y = {
            "binomial": 1 * (score + rng.logistic(size=n) > 0),
            "poisson": rng.poisson(np.exp(score / 2)),
            "gamma": rng.gamma(2, np.exp(score / 2)),
            "multinomial": np.argmax(choices + rng.gumbel(size=(n, 3)), axis=1),
            "cox": rng.exponential(np.exp(-score)),
        }[family]
        return table.drop_columns(WEAK).append_column("y", [y])

    train, test = drawn(1000, 0), drawn(4000, 1)
    plain = ss.select(train, "y", family=family, max_terms=2)
    before, after = plain.evaluate(test), plain.refit(train, smooth=True).evaluate(test)
    name = next(name for name in ("log_loss", "deviance", "concordance") if name in before)
    assert (after[name] - before[name]) * (1 if family == "cox" else -1) > 0


def moves(model, table, column):
    """The changes in each row's prediction, as one column runs from far below to far above."""
    values = [-1e300, -50, *np.linspace(-4, 4, 41), 50, 1e300]
    at = table.column_names.index(column)
    swept = [table.set_column(at, column, [np.full(len(table), value, float)]) for value in values]
    predicted = model.predict(pa.concat_tables(swept), as_is=column)
    return np.diff(predicted.reshape(len(values), -1), axis=0)


def test_monotone_holds_for_every_row(train, model, odd):
    signs = {"a": 1, "b": -1, "weak0": -1}
    probes = pa.concat_tables([odd, rows(60, 6)[0]])
    assert moves(model, probes, "a").min() < -0.01
    bound = ss.select(train, "y", monotone=signs)
    again = bound.refit(labelled(600, 2), without="shop")
    later = model.refit(train, monotone={"a": 1}).refit(train, monotone={"b": -1, "weak0": -1})
    for fitted in (bound, again, later):
        for column, sign in signs.items():
            assert (sign * moves(fitted, probes, column)).min() >= -1e-12
        assert moves(fitted, probes, "a").sum(axis=0).mean() > 2


def test_a_true_direction_costs_nothing():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(size=(2, 4000))
    truth = 3 * a * b + 2 * (a > 0.5) + np.sqrt(b)
    table = pa.table({"a": a, "b": b, "y": truth + rng.normal(size=4000) / 2})
    fitted = ss.select(table[:2000], "y", monotone={"a": 1, "b": 1})
    assert np.mean((fitted.predict(table[2000:]) - truth[2000:]) ** 2) < 0.02 * truth.var()


@pytest.mark.parametrize(
    ("monotone", "message"),
    [
        ({"aa": 1}, "Did you mean 'a'"),
        ({"shop": 1}, "no order"),
        ({"a": 2}, "1 \\(rising\\) or -1"),
        (["a"], "must give each column its direction"),
        ({"y": 1}, "no candidate column"),
    ],
)
def test_a_bad_direction_is_refused(model, train, monotone, message):
    with pytest.raises(ss.StreamselError, match=message):
        model.refit(train, monotone=monotone)


def test_the_flag_takes_names_with_commas_and_signs():
    assert directions(["a=1,b, c=-1", "x=y=+1"]) == {"a": 1, "b, c": -1, "x=y": 1}
    for bad in (["a"], ["a=up"], ["a=1", "a=-1"]):
        with pytest.raises(ss.StreamselError, match="--monotone"):
            directions(bad)


def test_what_is_struck_stays_out(model, train):
    assert "weak1" in model.columns
    shorter = model.refit(train, without=[term_of(model, "a", "b"), "weak1"])
    assert "weak1" not in shorter.columns
    grids = [grid for term in shorter.terms for grid in getattr(term.expression, "grids", ())]
    assert {"a", "b"} not in [set(part.columns) for part in (*grids, *shorter.selected)]
    assert not any(t.is_background for t in model.refit(train, without="background").terms)


@pytest.mark.parametrize("dense", [True, False])
def test_many_columns_on_few_rows(dense):
    rng = np.random.default_rng(1)
    common = rng.normal(size=(600, 1))
    x = rng.normal(size=(600, 400)) + 0.3 * dense * common
    y = (common[:, 0] if dense else x[:, 0]) + rng.normal(size=600) / 2
    model = ss.select(x[:80], y[:80], smooth=True, generate=False)
    assert model.evaluate(x[80:], target=y[80:])["r2"] > 0.65


@pytest.mark.parametrize("seed", range(4))
def test_noise_in_clusters_is_not_fitted(seed):
    rng = np.random.default_rng(seed)
    groups, signal = np.repeat(np.arange(50), 30), rng.normal(size=1500)
    columns = {f"noise{j}": rng.normal(size=50)[groups] for j in range(6)}
    y = signal + rng.normal(size=50)[groups] + rng.normal(size=1500) / 2
    table = pa.table({"signal": signal, **columns, "group": groups, "y": y})
    model = ss.select(table, "y", smooth=True, cluster="group")
    assert np.std(model.predict(table) - signal) < 0.35


@pytest.mark.parametrize("levels", [100, 600])
def test_a_table_of_levels_keeps_its_size(levels):
    rng = np.random.default_rng(0)
    effects, codes = rng.normal(size=levels) / 2, rng.integers(0, levels, 10 * levels)
    table = pa.table(
        {"c": [f"k{c}" for c in codes], "y": effects[codes] + rng.normal(size=len(codes))}
    )
    plain = ss.select(table, "y")
    every = pa.table({"c": [f"k{c}" for c in range(levels)]})
    for fitted in (plain.refit(table), plain.refit(table, smooth=True)):
        assert np.polyfit(fitted.predict(every), effects, 1)[0] == pytest.approx(1, abs=0.2)
        assert np.corrcoef(fitted.predict(every), effects)[0, 1] > 0.75
    smooth = plain.refit(table[100:], smooth=True)
    assert smooth.refit(table, without=smooth.terms).terms == ()


def test_units_and_the_order_of_rows_do_not_matter(train):
    plain = ss.select(train, "y")
    expected = plain.refit(train, smooth=True).predict(train)
    turned = train.take(np.arange(len(train))[::-1])
    scaled = plain.refit(turned, smooth=True, target=turned["y"].to_numpy() * 1e30 + 1e33)
    np.testing.assert_allclose((scaled.predict(train) - 1e33) / 1e30, expected, atol=5e-3)


def test_an_exact_target_and_pure_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 4))
    exact = ss.select(x, 2 * x[:, 0], smooth=True, as_is="x0")
    np.testing.assert_allclose(exact.predict(x), 2 * x[:, 0], atol=1e-3)
    assert ss.select(x, rng.normal(size=300), smooth=True).predict(x).std() < 0.15
    assert ss.select(x[:, :1] * 0, x[:, 1], smooth=True).terms == ()


def test_a_refit_gives_intervals_and_labels_the_old_p_value(train):
    plain = ss.select(train, "y", generate=False)
    fresh = labelled(300, 3)
    refitted, twin = plain.refit(fresh), plain.to_statsmodels(fresh)
    np.testing.assert_allclose([t.interval for t in refitted.terms], twin.conf_int()[1:], atol=3e-3)
    assert "entry p" in repr(refitted)
    assert "95% interval" in repr(refitted)


def test_tall_data_needs_only_a_sample_for_its_gram_matrix(model, monkeypatch):
    table = labelled(6000, 4)
    expected = model.refit(table).predict(table)
    monkeypatch.setattr(design, "_FEWEST_GRAM_ROWS", 3000)
    found = model.refit(table).predict(table)
    assert 0 < np.std(found - expected) < 0.02


def test_a_role_may_have_a_name_that_training_lacked(train):
    frame = train.to_pandas().assign(w=np.arange(len(train)) % 3 + 1, later=train["y"].to_numpy())
    plain = ss.select(frame[["b", "shop", "y"]], "y", generate=False)
    assert plain.evaluate(frame, target="later") == plain.evaluate(frame)
    by_name, by_array = (plain.refit(frame, weights=w) for w in ("w", frame["w"].to_numpy()))
    assert by_name.intercept == by_array.intercept != plain.intercept


def test_one_row_is_predicted_as_in_a_table(model, odd):
    found = [model.predict(row)[0] for row in odd[:8].to_pylist()]
    assert found == model.predict(odd[:8]).tolist()


def test_an_ordered_category_can_be_monotone():
    rng, grades = np.random.default_rng(0), ["low", "mid", "never", "high", "top"]
    codes, x = rng.choice([0, 1, 3, 4], 800), rng.normal(size=800)
    table = pd.DataFrame({"grade": pd.Categorical.from_codes(codes, grades, ordered=True), "x": x})
    y = np.array([0, 2, 0, 1, 4])[codes] + x * (codes == 1) + rng.normal(size=800)
    model = ss.select(table, y, monotone={"grade": 1})
    for at in (-2.0, 0.0, 2.0):
        steps = np.diff(model.predict({"grade": grades, "x": [at] * 5}))
        assert steps.min() > -1e-9 and steps.sum() > 3


def test_many_small_effects_in_few_rows_are_met_as_by_a_ridge():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2040, 10))
    y = X.sum(axis=1) + 2 * rng.normal(size=2040)
    model = ss.select(X[:40], y[:40], smooth=True)
    assert model.evaluate(X[40:], target=y[40:])["r2"] > 0.5
