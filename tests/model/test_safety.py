"""What a model does beyond its training rows, what it shows of them, and what saving replaces."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import streamsel as ss
from streamsel.errors import cell
from streamsel.features.expressions.expression import inside
from streamsel.features.expressions.variables import Variable


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("smooth", [False, True])
def test_a_target_that_is_never_negative_gets_no_negative_prediction(rng, smooth, tmp_path):
    x = rng.normal(size=400)
    y = np.maximum(x + rng.normal(size=400), 0)
    options = {"generate": False, "smooth": smooth, "family": "gaussian"}
    ss.select({"x": x}, y, **options).save(tmp_path / "model.json")
    model = ss.load(tmp_path / "model.json")
    unfloored = replace(model, never_negative=False).predict({"x": x})
    assert unfloored.min() < 0
    np.testing.assert_array_equal(model.predict({"x": x}), np.maximum(unfloored, 0))
    assert model.predict({"x": -4.0})[0] == 0
    assert ss.select({"x": x}, y - 0.01, **options).predict({"x": -4.0})[0] < -0.01


def test_the_terms_of_a_column_stop_together_and_a_line_alone_runs_on(rng):
    a, b, c = rng.uniform(0, 10, (3, 1500))
    model = ss.select({"a": a, "b": b, "c": c}, a * b - c + rng.normal(size=1500) / 4)
    variables = [v for term in model.terms for v in inside(term.expression, Variable)]
    assert sum(v.column == "a" for v in variables) > 1
    at = model.predict({"a": [a.max(), 13, 5, 5], "b": [5] * 4, "c": [5, 5, 10, 13]})
    assert at[1] == at[0]
    assert at[3] - at[2] == pytest.approx(-3, abs=0.1)


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.filterwarnings("ignore::streamsel.StreamselWarning")
@pytest.mark.parametrize("times", [pd.date_range("2020", periods=900), np.arange(900) * 2.5])
def test_a_trend_in_the_models_time_is_continued(rng, times, smooth):
    table = pd.DataFrame({"at": times, "y": 100 + 0.1 * np.arange(900) + rng.normal(size=900)})
    model = ss.select(table[:300], "y", time="at", force="at", generate=False, smooth=smooth)
    assert model.predict(table[-20:]).mean() == pytest.approx(189, abs=3)


@pytest.mark.parametrize("smooth", [False, True])
def test_no_rare_level_word_or_cell_is_shown(rng, smooth, tmp_path):
    who, words = rng.integers(500, size=1500), rng.integers(1500, size=(1500, 4))
    said = [" ".join(f"w{word}x" for word in row) for row in words]
    y = 2 * rng.normal(size=500)[who] + 2 * rng.normal(size=1500)[words].sum(axis=1)
    table = pd.DataFrame({"email": [f"p{k}@mail" for k in who], "said": said, "y": y})
    model = ss.select(table, "y", text="said", smooth=smooth)
    assert set(model.columns) == {"email", "said"}
    model = replace(model, notes=(f"Row 6 holds {cell('call » Jane')}.",))
    model.report(tmp_path / "report.html", data=table, by="email")
    model.save(tmp_path / "model.json")
    shown = f"{model} {model.words().to_pylist()} {(tmp_path / 'report.html').read_text('utf-8')}"
    rare = [f"p{k}@mail" for k in np.flatnonzero(np.bincount(who) < 5)]
    rare += [f"w{k}x" for k in np.flatnonzero(np.bincount(words.ravel()) < 5)]
    assert [name for name in [*rare, "Jane"] if name in shown] == []
    assert "@mail" in str(model) and "Row 6 holds a value." in shown
    assert "Jane" not in (tmp_path / "model.json").read_text("utf-8")


def test_a_file_is_replaced_only_by_one_of_its_kind(rng, tmp_path):
    table = pd.DataFrame({"x": rng.normal(size=50), "y": rng.normal(size=50)})
    model = ss.select(table, "y", force="x", generate=False)
    writers = [
        model.save,
        model.report,
        lambda p: ss.connectors.write_table(model.transform(table), p),
    ]
    for first in writers:
        (path := tmp_path / "file.csv").write_bytes(b"")
        first(path)
        first(path)
        before = path.read_bytes()
        for second in (writer for writer in writers if writer is not first):
            with pytest.raises(ss.StreamselError, match="something other than a"):
                second(path)
        assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_statsmodels_gets_no_shape_that_has_shrunk_to_nothing(rng):
    table = pd.DataFrame(rng.normal(size=(300, 2)), columns=["x", "z"])
    table["y"] = table.x + rng.normal(size=300)
    model = ss.select(table, "y", force="z", generate=False, monotone={"x": -1})
    assert "shape(x)" in [term.name for term in model.terms]
    fitted = model.to_statsmodels(table)
    assert "shape(x)" not in fitted.params and np.isfinite(fitted.bse).all()


def test_each_class_has_its_words_and_a_list_of_texts_is_predicted(rng, tmp_path):
    topics = rng.integers(8, size=1600)
    said = [f"about topic{k} and filler{rng.integers(30)}" for k in topics]
    labels = [f"class{k}" for k in np.where(rng.random(1600) < 0.9, topics, topics[::-1])]
    model = ss.select({"said": said}, labels, text="said")
    first = {row["class"]: row["word"] for row in model.words(1).to_pylist()}
    assert sum(f"topic{label[-1]}" in word for label, word in first.items()) >= 7
    model.report(tmp_path / "report.html")
    assert "Words for each class" in (tmp_path / "report.html").read_text("utf-8")
    assert all(f"{label}  {word}" in str(model) for label, word in first.items())
    for texts in (said[:5], np.array(said[:5]), pd.Series(said[:5])):
        np.testing.assert_array_equal(model.predict(texts), model.predict({"said": said[:5]}))
