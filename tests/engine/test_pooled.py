"""Terms that pool many weak effects."""

import sqlite3

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

import streamsel as ss
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.pooling import Turns, twins
from streamsel.kernels.forward import Design, predict_forward
from tests.tables import names

ROWS = 2000
EFFECTS = np.random.default_rng(1).normal(size=(200, 12))


def shops(signal, seed=0, rows=ROWS):
    rng = np.random.default_rng(seed)
    shop, a, b = (rng.integers(0, count, rows) for count in (200, 12, 12))
    x, noise = rng.normal(size=(2, rows))
    labels = {"shop": shop, "a": a, "b": b}
    y = signal(shop, a, b, x) + noise
    return pa.table(
        {**{k: np.char.add("it's ", v.astype(str)) for k, v in labels.items()}, "x": x, "y": y}
    )


SIGNALS = {
    ("shop",): lambda shop, a, b, x: 0.4 * EFFECTS[shop, 0],
    ("x", "a"): lambda shop, a, b, x: 0.4 * (EFFECTS[a, 1] - EFFECTS[:12, 1].mean()) * x,
    ("a", "b"): lambda shop, a, b, x: 0.5 * EFFECTS[a, b],
}


def everything(*columns):
    return sum(signal(*columns) for signal in SIGNALS.values())


def reviews(seed, classes=2, rows=1200, letters="abcdefghijklmnopqrstuvwxyz", gap=" "):
    """Each class leans a little towards its own fifth of 600 words."""
    words = [a + b for a in letters for b in letters][:600]
    leaning = np.random.default_rng(0).random((classes, 600)) < 0.2
    chances = (1 + 1.5 * leaning) / (1 + 1.5 * leaning).sum(axis=1, keepdims=True)
    rng = np.random.default_rng(seed)
    y = rng.integers(0, classes, rows)
    body = [gap.join(rng.choice(words, 15, p=chances[k])) for k in y]
    return pa.table({"body": body, "y": np.char.add("class ", y.astype(str))})


@pytest.fixture(scope="module")
def model():
    return ss.select(shops(everything), "y")


@pytest.mark.parametrize("columns", SIGNALS)
def test_each_kind_is_found_as_one_term_and_nothing_else_is(columns):
    assert [t.columns for t in ss.select(shops(SIGNALS[columns]), "y").terms] == [columns]


def test_values_are_shrunken_estimates_and_the_largest_are_named(model):
    (term,) = (term for term in model.terms if term.columns == ("shop",))
    table = {label: term.coef * value for label, value in term.expression.table().items()}
    truth = [0.4 * EFFECTS[int(label.split()[1]), 0] for label in table]
    assert np.polyfit(list(table.values()), truth, 1)[0] == pytest.approx(1, abs=0.25)
    assert term.name.startswith(f"level of shop ({max(table, key=table.get)}, ")


def test_an_unseen_level_adds_nothing(model):
    row = {"shop": ["new"], "a": ["new"], "b": [None], "x": [1.0]}
    assert model.predict(row) == pytest.approx([model.intercept])


def test_it_saves_and_exports(model, tmp_path):
    fresh = shops(everything, seed=5, rows=300)
    model.save(tmp_path / "model.json")
    expected = model.predict(fresh)
    np.testing.assert_array_equal(ss.load(tmp_path / "model.json").predict(fresh), expected)
    found = duckdb.sql(model.to_sql("fresh")).fetchall()
    np.testing.assert_allclose(np.ravel(found), expected, atol=1e-9)


def test_a_refit_on_the_training_rows_does_not_inflate_it(model):
    fresh = shops(everything, seed=5)
    again = model.refit(shops(everything))
    assert again.evaluate(fresh)["r2"] == pytest.approx(model.evaluate(fresh)["r2"], abs=0.01)


def test_a_run_from_a_checkpoint_ends_alike(model, tmp_path):
    def crash(doing, done, total):
        if doing.startswith("sweep 2"):
            raise RuntimeError

    with pytest.raises(RuntimeError):
        ss.select(shops(everything), "y", checkpoint=tmp_path / "c.json", progress=crash)
    assert '"column"' in (tmp_path / "c.json").read_text()
    assert names(ss.select(shops(everything), "y", checkpoint=tmp_path / "c.json")) == names(model)


def test_the_order_of_the_rows_changes_nothing(model):
    table = shops(everything)
    shuffled = ss.select(table.take(np.random.default_rng(3).permutation(ROWS)), "y")
    np.testing.assert_allclose(shuffled.predict(table), model.predict(table), atol=1e-3)


def test_a_pair_does_not_pass_on_the_effect_of_one_category():
    table = shops(lambda shop, a, b, x: EFFECTS[a, 0])
    found = ss.select(table, "y", generate=[ss.generators.PooledInteractions()])
    assert {term.columns for term in found.terms} == {("a",)}


def test_a_repeated_row_does_not_predict_its_twin():
    table = shops(lambda *columns: 0.0, rows=500)
    found = ss.select(table.take(np.arange(500).repeat(4)), "y")
    assert not [d for d in found.trail.discoveries if d.generator.startswith("pooled")]


def test_a_category_within_clusters_is_not_taken_for_their_effect():
    table = shops(SIGNALS["shop",])
    table = table.append_column("copy", table["shop"])
    assert ("copy",) in [term.columns for term in ss.select(table.drop("shop"), "y").terms]
    assert not ss.select(table, "y", cluster="shop").terms


def test_a_forward_value_is_the_shrunken_sum_of_earlier_turns():
    rng = np.random.default_rng(0)
    levels, residual, weight = rng.integers(0, 5, 60), rng.normal(size=60), rng.random(60)
    turns = Turns.of(Dependence(rng.integers(0, 20, 60)), np.arange(60), np.arange(60))
    design = Design(np.arange(61), levels, np.ones(60), 5)
    earlier = (turns.turns < turns.turns[:, None]) & (levels == levels[:, None])
    found = predict_forward(design, turns.order, turns.turns, residual, weight, 3.0)
    np.testing.assert_allclose(found, earlier @ residual / (earlier @ weight + 3), atol=1e-12)


def test_a_common_target_makes_no_twins():
    keys, y = np.array([0, 0, 0, 3, 3, 5, 5, 5]), np.array([1, 1, 0, 1, 0, 7, 7, 0.0])
    assert twins(keys, keys == 3, y).tolist() == [0, 1, 2, 3, 3, 5, 5, 7]


def test_rows_that_are_alike_by_chance_do_not_give_a_rare_target_away():
    rng = np.random.default_rng(0)
    table = {f"c{count}": rng.integers(0, count, 10_000).astype(str) for count in (10, 20, 25)}
    assert not ss.select(table, rng.random(10_000) < 0.1).trail.discoveries


@pytest.mark.parametrize("spread", [0.0, 2.0])
def test_a_balanced_panel_has_no_slope_by_chance(spread):
    rng, person = np.random.default_rng(0), np.arange(300).repeat(3)
    y = spread * rng.normal(size=300)[person] + rng.normal(size=900)
    found = ss.select({"person": [f"p{p}" for p in person], "wave": np.tile([1, 2, 3], 300)}, y)
    assert ("person" in found.columns) == bool(spread)
    assert not [d for d in found.trail.discoveries if d.name.startswith("slope")]


def test_levels_with_one_outcome_keep_their_values_on_resuming():
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 200, ROWS)
    y = np.where(shop < 150, shop % 2, rng.integers(0, 2, ROWS))
    table = {"shop": np.char.add("s", shop.astype(str)), "x": rng.normal(size=ROWS), "y": y}
    first = ss.select(table, "y", max_terms=1)
    again = ss.select(table, "y", resume=first, max_terms=1)
    assert names(first)[0].startswith("level of shop")
    assert again.evaluate(table)["auc"] == pytest.approx(first.evaluate(table)["auc"], abs=0.01)


@pytest.mark.parametrize(
    ("options", "least"),
    [
        ({}, 0.68),
        ({"letters": "天地人山川日月水火木金土花鳥風雨雪空海森石竹犬猫魚馬", "gap": ""}, 0.62),
    ],
)
def test_a_text_of_weak_words_is_one_term(options, least):
    found = ss.select(reviews(1, **options), "y", text="body")
    assert [name.split(" (")[0] for name in names(found)] == ["words of body"]
    assert found.evaluate(reviews(2, **options))["accuracy"] > least


def test_a_text_of_many_classes_beats_its_single_words():
    train, test = reviews(1, classes=6, rows=2400), reviews(2, classes=6)
    single = ss.select(train, "y", text="body", generate=False).evaluate(test)["accuracy"]
    assert ss.select(train, "y", text="body").evaluate(test)["accuracy"] > single + 0.15


def test_a_pooled_text_exports_and_does_not_depend_on_the_batch():
    found, test = ss.select(reviews(1), "y", text="body", exportable="sqlite"), reviews(2, rows=20)
    assert names(found)[0].startswith("words of body")
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t (body)")
    database.executemany("INSERT INTO t VALUES (?)", zip(test["body"].to_pylist()))
    scored = database.execute(found.to_sql("t", dialect="sqlite")).fetchall()
    database.close()
    np.testing.assert_allclose(np.ravel(scored), found.predict(test), rtol=1e-9)
    assert found.predict(test[3:4])[0] == found.predict(test)[3]


@pytest.mark.parametrize(("size", "advised"), [(0.08, True), (0.0, False)])
def test_many_weak_columns_earn_the_advice_to_smooth(size, advised):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 150))
    y = rng.random(1500) < expit(X @ rng.normal(0, size, 150))
    found = ss.select(X, y)
    assert any("smooth=True" in note for note in found.notes) == advised
    assert "remaining columns" in [totals.generator for totals in found.trail.totals]
