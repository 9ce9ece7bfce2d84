"""Awkward data gives a right result or a clear message."""

import numpy as np
import pyarrow as pa
import pytest

import streamsel as ss
from tests.tables import linear, mixed, names, replaced

X, Y = linear()
TABLE = mixed(300)
BOTH = pytest.mark.parametrize("rule", ["auto", "universal"])


@BOTH
def test_constant_duplicate_and_empty_columns_change_nothing(rule):
    columns = {f"x{j}": X[:, j] for j in (3, 11, 20)}
    columns |= {
        "zz": X[:, 3],
        "one": np.ones(400),
        "same": ["a"] * 400,
        "nan": np.full(400, np.nan),
    }
    kinds = (pa.null(), pa.float64(), pa.string(), pa.timestamp("s"))
    columns |= {f"null {kind}": pa.nulls(400, kind) for kind in kinds}
    assert names(ss.select(pa.table(columns), Y, rule=rule)) == ["x3", "x11", "x20"]


def test_one_predictor_and_none():
    assert names(ss.select(X[:, [3]], Y)) == ["x0"]
    assert "no usable column" in str(ss.select({"y": Y}, "y"))


def test_duplicated_rows_with_more_columns_than_rows():
    rng = np.random.default_rng(0)
    rows = np.tile(np.arange(15), 4)
    wide, y = rng.standard_normal((15, 300))[rows], rng.standard_normal(15)[rows]
    model = ss.select(wide, y)
    assert any("repeat an earlier row" in note for note in model.notes)
    assert np.isfinite(model.predict(wide)).all()


@BOTH
def test_infinities_count_as_missing(rule):
    wild = X.copy()
    wild[Y.argmax(), 3], wild[Y.argmin(), 3], wild[:, 5] = np.inf, -np.inf, np.inf
    with pytest.warns(ss.StreamselWarning, match="is infinite in"):
        model = ss.select(wild, Y, rule=rule)
    assert model.columns == ["x3", "x11", "x20"] and np.isfinite(model.predict(wild)).all()


@BOTH
@pytest.mark.parametrize("generate", [False, True])
@pytest.mark.parametrize(("scale", "offset"), [(1e30, 0), (1e-30, 0), (1e200, 0), (1e-3, 1e9)])
def test_units_do_not_matter(scale, offset, generate, rule):
    moved, options = X * scale + offset, {"generate": generate, "rule": rule}
    expected = ss.select(X, Y, **options).predict(X)
    np.testing.assert_allclose(ss.select(moved, Y, **options).predict(moved), expected, atol=2e-3)


@pytest.mark.parametrize("scale", [1e30, 1e-30])
def test_the_targets_units_do_not_matter(scale):
    model = ss.select(replaced(TABLE, "y", TABLE["y"].to_numpy() * scale), "y")
    assert names(model) == names(ss.select(TABLE, "y"))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            TABLE["y"].to_numpy() + np.random.default_rng(9).normal(0, 0.05, 300),
            "nearly is the target",
        ),
        ([[1, 2], [3]] * 150, "holds lists"),
    ],
)
def test_suspicious_columns_are_named(values, message):
    with pytest.warns(ss.StreamselWarning, match=f"'odd'.*{message}"):
        model = ss.select(TABLE.append_column("odd", pa.array(values)), "y")
    assert any(message in warning for warning in model.warnings)


def test_a_target_computed_from_columns():
    with pytest.warns(ss.StreamselWarning, match="reproduce the target exactly"):
        assert sorted(names(ss.select(X, X[:, 1] + X[:, 2], generate=False))) == ["x1", "x2"]


def test_perfect_separation():
    with pytest.warns(ss.StreamselWarning, match="separate the classes"):
        model = ss.select(X, X[:, 0] > 0, generate=False)
    assert np.isfinite(model.terms[0].coef) and ((model.predict(X) > 0.5) == (X[:, 0] > 0)).all()


def test_a_class_with_one_member():
    labels = np.where(Y > 1, "high", "low").astype(object)
    labels[0] = "lone"
    chances = ss.select(X, labels).predict(X)
    assert chances.shape == (400, 3) and chances[1:, 1].mean() < 0.01
    assert not ss.select(X, np.arange(400) == 0).terms


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "Y"}, "no column.*'Y'"),
        ({"target": np.ones(300)}, "constant"),
        ({"target": np.arange(7.0)}, "300 rows, but target has 7"),
        ({"data": TABLE[:0]}, "no rows"),
        ({"data": TABLE[:3]}, "too few rows"),
        ({"data": "absent.csv"}, "absent.csv"),
        ({"drop": ["incom"]}, "Did you mean 'income'"),
        ({"drop": [3.5]}, "column names"),
        ({"force": "y"}, "cannot be forced"),
        ({"key": "id"}, "no column"),
        ({"text": "city", "categorical": "city"}, "both text and categorical"),
        ({"alpha": 1.5}, "alpha"),
        ({"max_terms": -1}, "max_terms"),
        ({"seed": None}, "seed"),
        ({"holdout": 1.0}, "holdout"),
        ({"holdout": 0.999}, "too few"),
        ({"rule": "saffron"}, "p-value of every test"),
        ({"rule": "universel"}, "universal"),
        ({"generate": "yes"}, "generate must be"),
        ({"weights": "noise"}, "row 1 of 'noise'|Weights must be"),
        ({"cluster": "dose"}, "has no cluster"),
        ({"executor": 4}, "executor must be"),
        ({"exportable": "oracle"}, "oracle"),
        ({"checkpoint": "no/such/folder/run.json"}, "does not exist"),
        ({"data": iter([TABLE]), "rule": "revisiting"}, "only once"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ss.StreamselError, match=message):
        ss.select(**{"data": TABLE, "target": "y", **options})


def test_bad_offers_cost_nothing():
    selector = ss.Selector(Y)
    assert selector.offer("a", X[:, 3]).accepted
    wealth = selector.wealth
    for name, values, message in (
        ("a", X[:, 4], "already in the model"),
        ("b", X[:9, 4], "400 rows"),
        ("b", ["u"] * 400, "holds labels"),
    ):
        with pytest.raises(ss.StreamselError, match=message):
            selector.offer(name, values)
    assert selector.wealth == wealth


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_long_table_that_was_appended_to_itself_counts_once(family):
    rng = np.random.default_rng(0)
    columns, noise = rng.standard_normal((25_000, 3)), rng.standard_normal(25_000)
    y = noise + columns[:, 0] if family == "gaussian" else noise > columns[:, 0]
    assert not ss.select(columns, y, generate=False).warnings
    assert ss.select(np.tile(columns, (2, 1)), np.tile(y, 2), generate=False).n_rows == len(y)


def test_a_level_with_one_outcome_is_noted():
    rng = np.random.default_rng(0)
    city = rng.choice(["Oslo", "Lima", "Pune"], 900)
    table = {"city": city, "y": (city == "Lima") | (rng.random(900) < 0.3)}
    model = ss.select(table, "y")
    assert any("one outcome are set apart by 'city = Lima'" in note for note in model.notes)
    with pytest.warns(ss.StreamselWarning, match="its size is not"):
        model.refit(table)


def test_whole_dollars_held_as_text_are_thousands():
    rng = np.random.default_rng(0)
    pay = rng.integers(20_000, 90_000, 200)
    table = {"pay": [f"${amount:,}" for amount in pay], "y": pay / 1e4 + rng.normal(size=200)}
    assert ss.select(table, "y", generate=False).terms[0].coef == pytest.approx(1e-4, rel=0.1)
