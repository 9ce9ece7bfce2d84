"""One pooled term for all the classes of a text."""

import numpy as np
import pyarrow as pa
import pytest

import streamsel as ss
from streamsel.kernels.forward import Design, ridge_pass

CLASSES, NAME = 6, "words of text, for each class"
pytestmark = pytest.mark.filterwarnings("ignore::streamsel.StreamselWarning")


def topics(rows, seed=0):
    """Each class has 40 words of its own among 600, which it uses six times as often."""
    rng = np.random.default_rng(seed)
    y = rng.integers(CLASSES, size=rows)
    chances = 1 + 5 * (np.arange(600) // 40 == np.arange(CLASSES)[:, None])
    texts = [" ".join(f"w{w:03}" for w in rng.choice(600, 12, p=chances[k] / 800)) for k in y]
    return {"text": texts, "x": rng.normal(size=rows) + 2 * (y == 0), "y": [f"c{k}" for k in y]}


@pytest.fixture(scope="module")
def train():
    return topics(1200)


@pytest.fixture(scope="module")
def fresh():
    return topics(1000, seed=1)


@pytest.fixture(scope="module")
def model(train):
    return ss.select(train, "y", text="text")


def test_one_term_serves_all_classes_beside_a_column(model, fresh):
    assert [term.columns for term in model.terms] == [("text",), ("x",)]
    assert model.terms[0].name == NAME
    assert model.evaluate(fresh)["accuracy"] > 0.7
    chances = model.predict(fresh)
    right = np.array(model.classes)[chances.argmax(axis=1)] == fresh["y"]
    assert chances.max(axis=1).mean() == pytest.approx(right.mean(), abs=0.04)


def test_each_class_lists_its_own_words(model):
    listed = [row for row in model.words(5).to_pylist() if "*" not in row["word"]]
    assert {row["class"] for row in listed} == set(model.classes)
    own = [f"c{int(row['word'].split()[0][1:]) // 40}" == row["class"] for row in listed]
    assert np.mean(own) > 0.9


def test_it_is_saved_and_scores_a_row_as_it_does_a_table(model, fresh, tmp_path):
    model.save(tmp_path / "model.json")
    loaded, table = ss.load(tmp_path / "model.json"), pa.table(fresh)
    np.testing.assert_array_equal(loaded.predict(fresh), model.predict(fresh))
    np.testing.assert_array_equal(loaded.predict(table[:1]), model.predict(fresh)[:1])


def test_it_has_a_column_and_a_contribution_for_each_class(model, fresh, tmp_path):
    assert {f"{NAME} [c{k}]" for k in range(CLASSES)} < set(model.transform(fresh).column_names)
    parts = [np.array(column.to_pylist()) for column in model.contributions(fresh).columns]
    odds = np.exp(sum(parts) + model.intercept)
    np.testing.assert_allclose(odds / odds.sum(axis=1, keepdims=True), model.predict(fresh))
    model.report(tmp_path / "report.html")
    assert NAME in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_it_is_learnt_again_by_a_refit_and_on_resuming(model, train, fresh):
    refitted = model.refit(fresh)
    term = next(term for term in refitted.terms if term.name == NAME)
    assert 0 < term.interval[0][0] < term.coef[0] < term.interval[1][0]
    assert refitted.evaluate(train)["accuracy"] > 0.68
    resumed = ss.select(fresh, "y", text="text", resume=model)
    assert [term.name for term in resumed.terms].count(NAME) == 1
    assert resumed.evaluate(train)["accuracy"] > 0.68


def test_a_checkpoint_keeps_it(model, train, fresh, tmp_path):
    options = {"text": "text", "checkpoint": tmp_path / "run.json"}
    assert len(ss.select(train, "y", max_terms=1, **options).terms) == 1
    np.testing.assert_allclose(
        ss.select(train, "y", **options).predict(fresh), model.predict(fresh), atol=0.02
    )


def test_it_gives_way_to_a_column_that_explains_the_words(train):
    rng, y = np.random.default_rng(2), np.array(train["y"])
    noisy = np.where(rng.random(len(y)) < 0.4, rng.choice(y, len(y)), y)
    found = ss.select({"text": train["text"], "desk": y, "y": noisy}, "y", text="text")
    assert found.columns == ["desk"]


def test_it_stays_where_it_separates_the_classes():
    rng = np.random.default_rng(0)
    y = rng.integers(CLASSES, size=600)
    texts = [" ".join(f"w{w:03}" for w in 40 * k + rng.integers(40, size=12)) for k in y]
    table = {"text": texts, "y": [f"c{k}" for k in y]}
    found = ss.select(table, "y", text="text")
    assert [term.name for term in found.terms] == [NAME]
    assert found.evaluate(table)["accuracy"] == pytest.approx(1)
    assert found.terms[0].coef[0] < 5


def test_a_plain_list_of_texts_is_scored(train, fresh):
    alone = ss.select({"text": train["text"], "y": train["y"]}, "y")
    np.testing.assert_array_equal(alone.predict(fresh["text"]), alone.predict(fresh))


def test_least_squares_reaches_the_ridge_optimum():
    rng = np.random.default_rng(0)
    x, y, costs = rng.normal(size=(60, 8)), rng.normal(size=60), rng.random(60) / 4
    values, duals, base = (np.zeros((rows, 1), np.float32) for rows in (8, 60, 60))
    design = Design.of(x.astype(np.float32))
    for _ in range(100):
        ridge_pass(design, rng.permutation(60), (y, base, costs), values, duals)
    expected = np.linalg.solve((x.T * costs) @ x + np.eye(8), (x.T * costs) @ y)
    np.testing.assert_allclose(values[:, 0], expected, atol=1e-4)


def test_the_softmax_reaches_the_ridge_optimum():
    rng = np.random.default_rng(0)
    x, y, base = rng.normal(size=(60, 8)), rng.integers(3, size=60), rng.normal(size=(60, 3))
    values, duals = np.zeros((8, 3), np.float32), np.zeros((60, 3), np.float32)
    design, rows = (
        Design.of(x.astype(np.float32)),
        (1.0 * y, base.astype(np.float32), np.full(60, 0.5)),
    )
    for _ in range(100):
        ridge_pass(design, rng.permutation(60), rows, values, duals)
    odds = np.exp(base + x @ values)
    residuals = np.eye(3)[y] - odds / odds.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(values, 0.5 * x.T @ residuals, atol=1e-3)
