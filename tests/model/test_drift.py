import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import streamsel as ss
from streamsel.model.drift import DriftWarning
from streamsel.model.marginals import marginal

FIXTURES = Path(__file__).parents[1] / "fixtures"
COLUMNS = ["heat", "doors", "town", "at"]


def rows(n, seed, start=1.6e9):
    rng = np.random.default_rng(seed)
    heat, doors = rng.gamma(9, 2, n).round(1), rng.integers(2, 6, n)
    town = rng.choice(["Ayr", "Bath", "Cork"], n, p=[0.6, 0.3, 0.1])
    seconds = rng.integers(start, start + 1e7, n)
    y = heat / 3 + doors + 2 * (town == "Bath") + (seconds - start) / 3e6 + rng.normal(size=n)
    heat[rng.random(n) < 0.1] = np.nan
    at = pa.array(seconds, pa.timestamp("s"))
    return {"heat": heat, "doors": doors, "town": town, "at": at, "y": y}


@pytest.fixture(scope="module")
def model():
    found = ss.select(rows(2000, 0), "y", generate=False)
    assert sorted(found.columns) == sorted(COLUMNS)
    return found


def alarms(model, data):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.predict(data, as_is=COLUMNS)
    return [str(one.message) for one in caught if one.category is DriftWarning]


def drifted(model, data):
    return {row["column"]: row["reason"] for row in model.drift(data).to_pylist() if row["drifted"]}


@pytest.mark.parametrize(
    ("column", "spoil", "said"),
    [
        ("heat", lambda x: pa.nulls(len(x)), "missing in 100% of rows, against 10%"),
        ("heat", lambda x: x * 1.8 + 32, "outside"),
        ("town", lambda x: np.char.add(x, "shire"), "of an unseen or rare level in 100%"),
        ("at", lambda x: pa.nulls(len(x)), "missing in 100%"),
    ],
)
def test_a_spoilt_column_is_named_once(model, column, spoil, said):
    batch = rows(40, 1)
    batch[column] = spoil(batch[column])
    [message] = alarms(model, batch)
    assert f"{column!r} is {said}" in message
    assert said in drifted(model, batch)[column]
    assert set(drifted(model, batch)) <= {column, "(prediction)"}


def test_several_spoilt_columns_make_one_warning(model):
    [message] = alarms(model, rows(100, 1) | {"doors": np.full(100, 9), "town": ["Rye"] * 100})
    assert "'doors' is outside 2 to 5" in message
    assert "'town'" in message


@pytest.mark.parametrize("n", [1, 9])
def test_a_few_rows_have_no_shares(model, n):
    batch = rows(n, 1) | {"heat": np.full(n, np.nan), "town": ["Rye"] * n}
    assert not alarms(model, batch)
    assert not drifted(model, batch)


@pytest.mark.parametrize("n_training", [40, 2000])
def test_fresh_rows_seldom_raise_an_alarm(n_training):
    model = ss.select(rows(n_training, 0), "y", force=COLUMNS, generate=False)
    batches = [rows((10, 30, 100, 3000)[seed % 4], seed) for seed in range(1, 101)]
    assert sum(bool(alarms(model, batch) or drifted(model, batch)) for batch in batches) <= 1


def test_later_dates_and_single_precision_are_no_drift(model):
    batch = rows(2000, 0)
    narrow = model.drift(batch | {"heat": batch["heat"].astype(np.float32)}).to_pylist()
    assert all(row["psi"] == 0 for row in narrow if row["column"] in COLUMNS)
    later = rows(500, 1, start=1.7e9)
    assert not alarms(model, later)
    assert "at" not in drifted(model, later)


def test_psi_is_the_textbook_sum_and_finds_a_shift_within_the_range(model):
    batch = rows(1000, 1) | {"town": ["Ayr"] * 200 + ["Bath"] * 300 + ["Cork"] * 500}
    p, q = np.unique(rows(2000, 0)["town"], return_counts=True)[1] / 2000, np.array([0.2, 0.3, 0.5])
    found = {row["column"]: row["psi"] for row in model.drift(batch).to_pylist()}
    assert found["town"] == pytest.approx(((q - p) * np.log(q / p)).sum())
    assert list(found)[-1] == "(prediction)"
    assert not alarms(model, batch)
    assert drifted(model, batch) == {"town": "its distribution has shifted"}


def test_the_prediction_of_several_classes_drifts_by_its_likeliest():
    table = rows(600, 0)
    grade = np.digitize(table.pop("y"), [10, 13])
    model = ss.select(table, grade, family="multinomial", generate=False)
    assert not drifted(model, rows(600, 1))
    assert "(prediction)" in drifted(model, rows(600, 1) | {"heat": np.full(600, 35.0)})


def test_a_pooled_text_is_not_held_to_its_scores_on_the_rows_that_it_learnt():
    rng = np.random.default_rng(0)
    words, values = rng.integers(3000, size=(3000, 12)), rng.normal(size=3000)
    said = [" ".join(f"w{word}" for word in row) for row in words]
    model = ss.select({"said": said[:2000]}, values[words[:2000]].sum(axis=1), text="said")
    assert model.terms
    assert not drifted(model, {"said": said[2000:]})
    assert "(prediction)" in drifted(model, {"said": [s.replace("w", "v") for s in said[2000:]]})


def test_the_record_is_saved_whole_and_a_refit_renews_it(model, tmp_path):
    model.save(tmp_path / "model.json")
    loaded = ss.load(tmp_path / "model.json")
    assert (loaded.training, loaded.origin) == (model.training, model.origin)
    moved = rows(500, 1) | {"town": ["Ayr", "Bath", "Cork", "Rye"] * 125}
    assert alarms(model, moved)
    assert not alarms(replace(model, training=None).refit(moved), moved)


def test_a_released_model_says_what_it_lacks():
    with pytest.raises(ss.StreamselError, match=r"saved without .* Refit it"):
        ss.load(FIXTURES / "model-v1.json").drift(FIXTURES / "model-v1-rows.csv")


@pytest.mark.parametrize(
    ("column", "spoil", "said"),
    [
        ("doors", lambda x: pa.nulls(len(x)), "is missing in all 40 rows"),
        ("town", lambda x: pa.nulls(len(x)), "is missing in all 40 rows"),
        ("heat", lambda x: x * 100, "is in other units"),
        ("heat", lambda x: x / 100, "is in other units"),
    ],
)
@pytest.mark.filterwarnings("ignore:These rows differ")
def test_an_unusable_column_is_refused_unless_it_is_vouched_for(model, column, spoil, said):
    batch = rows(40, 1)
    batch[column] = spoil(batch[column])
    with pytest.raises(ss.StreamselError, match=f"'{column}' {said}"):
        model.predict(batch)
    vouched = replace(model, as_is=(column,)).predict(batch)
    np.testing.assert_array_equal(model.predict(batch, as_is=column), vouched)


def test_drift_is_seen_among_the_few_rows_that_differ_from_a_usual_value():
    def gains(seed, share=0.04):
        rng = np.random.default_rng(seed)
        return np.where(rng.random(6000) < share, rng.lognormal(5, 1, 6000), 0)

    model = ss.select({"gain": gains(0)}, gains(0) / 200 + np.sin(np.arange(6000)), generate=False)
    assert not any(drifted(model, {"gain": gains(seed)}) for seed in range(1, 20))
    assert "apart from the usual one" in drifted(model, {"gain": gains(1) / 4})["gain"]
    assert "other than its usual value" in drifted(model, {"gain": gains(1, share=0.005)})["gain"]


def test_a_long_column_keeps_its_exact_ends_and_its_rows():
    values = np.append(np.random.default_rng(0).normal(size=100_000), [np.nan, 50])
    known = marginal("x", "number", values, 50)
    assert (known.points[0], known.points[-1]) == (np.nanmin(values), 50)
    assert (known.n_rows, known.missing) == (len(values), 1)
    assert known.rows_up_to([1.0])[0] == pytest.approx(84_134, rel=0.01)
