import json

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

import streamsel as ss
from streamsel.data.storage import seal
from tests.tables import linear, mixed, names, replaced

FAMILIES = ["gaussian", "binomial", "poisson", "multinomial"]


@pytest.fixture(scope="module", params=FAMILIES)
def case(request):
    family = request.param
    return ss.select(mixed(1500, family), "y", family=family), mixed(1500, family, seed=1)


@pytest.fixture(scope="module")
def model():
    return ss.select(mixed(), "y")


def test_contributions_add_up_to_the_prediction(case):
    model, test = case
    parts = model.contributions(test)
    assert parts.column_names == model.transform(test).column_names == names(model)
    eta = np.array(model.intercept) + sum(np.array(column.to_pylist()) for column in parts.columns)
    expected = {
        "gaussian": lambda: eta,
        "poisson": lambda: np.exp(eta),
        "binomial": lambda: 1 / (1 + np.exp(-eta)),
        "multinomial": lambda: np.exp(eta) / np.exp(eta).sum(axis=1, keepdims=True),
    }[model.family]()
    np.testing.assert_allclose(model.predict(test), expected, atol=1e-12)


def test_scores_match_scikit_learn(case):
    model, test = case
    y, predicted, scores = test["y"].to_pylist(), model.predict(test), model.evaluate(test)
    if model.family == "binomial":
        assert scores["auc"] == pytest.approx(metrics.roc_auc_score(y, predicted))
    if model.classes:
        assert scores["log_loss"] == pytest.approx(metrics.log_loss(y, predicted))
    else:
        assert scores["r2"] == pytest.approx(metrics.r2_score(y, predicted))


def test_refit_matches_statsmodels(case):
    model, test = case
    refitted, oracle = model.refit(test), model.to_statsmodels(test)
    assert list(oracle.params.index) == ["const", *names(model)]
    np.testing.assert_allclose(refitted.predict(test), oracle.predict(), atol=1e-4)
    assert model.terms[0].std_error is None
    if model.family != "multinomial":
        errors = [term.std_error for term in refitted.terms]
        np.testing.assert_allclose(errors, oracle.bse.iloc[1:], rtol=0.01)


def test_refit_strikes_a_term_or_a_column(model):
    test = mixed(seed=1)
    assert names(model.refit(test, without=names(model)[0])) == names(model)[1:]
    assert "city" not in model.refit(test.drop(["city"]), without=["city"]).columns
    with pytest.raises(ss.StreamselError, match="no term or column 'cty'"):
        model.refit(test, without=["cty"])
    with pytest.raises(ss.StreamselError, match="'city = Lima' is constant"):
        model.refit(replaced(test, "city", ["Oslo"] * 1200))


def test_prediction_reads_its_columns_by_name(model):
    test = mixed(50, seed=1)
    moved = test.select(model.columns[::-1]).append_column("extra", pa.array([[1]] * 50))
    np.testing.assert_array_equal(model.predict(moved), model.predict(test))
    np.testing.assert_array_equal(model.predict(test.to_pandas()), model.predict(test))
    assert model.predict(test[:0]).shape == (0,)
    with pytest.raises(ss.StreamselError, match="'income'"):
        model.predict(test.drop(["income"]))
    with pytest.raises(
        ss.StreamselError, match=r"'income'.*should hold numbers, but row 8 holds 'x'"
    ):
        model.predict(replaced(test, "income", ["1"] * 7 + ["x"] * 43))


def test_the_key_is_carried_and_is_no_candidate():
    table = mixed()
    table = table.append_column("id", pa.array(table["y"].to_numpy().argsort().argsort()))
    model = ss.select(table, "y", key="id")
    assert "id" not in model.columns
    assert model.transform(table)["id"] == model.contributions(table)["id"] == table["id"]
    assert model.transform(table.drop(["id"])).column_names == names(model)


def test_positive_chooses_the_event():
    table = mixed(family="binomial")
    yes, no = ss.select(table, "y"), ss.select(table, "y", positive="no")
    assert "P(y = yes)" in str(yes) and "P(y = no)" in str(no)
    assert yes.predict(table).mean() + no.predict(table).mean() == pytest.approx(1)


def test_a_name_cannot_steer_the_terminal():
    X, y = linear()
    assert "a\\x1b[2J\\n" in str(ss.select({"a\x1b[2J\n": X[:, 3]}, y))


def test_the_file_does_not_grow_with_the_candidates(tmp_path):
    sizes = []
    for columns in (30, 3000):
        ss.select(*linear(columns=columns), generate=False, max_terms=3).save(tmp_path / "m.json")
        sizes.append((tmp_path / "m.json").stat().st_size)
    assert sizes[1] < 1.1 * sizes[0]


def resealed(text, change):
    body = {k: v for k, v in json.loads(text).items() if k not in ("format", "version", "sha256")}
    change(body)
    return seal("model", 3, body)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: text.replace('"n_rows": 1200', '"n_rows": 1201'), "edited"),
        (lambda text: text.replace('"version": 3', '"version": 99'), "Upgrade streamsel"),
        (lambda text: text.replace("streamsel-model", "streamsel-checkpoint"), "holds a"),
        (lambda text: "[1, 2]", "not a streamsel model"),
        (lambda text: "[" * 100_000, "nested"),
        (lambda text: resealed(text, lambda body: body.pop("terms")), "not a valid model"),
        (
            lambda text: resealed(
                text, lambda b: b["terms"][0]["expression"].update(kind="os.system")
            ),
            "'os.system', that is not registered",
        ),
    ],
)
def test_a_damaged_file_is_refused(model, tmp_path, damage, message):
    path = tmp_path / "model.json"
    model.save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(ss.StreamselError, match=message):
        ss.load(path)


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    path.write_text("old")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(ss.StreamselError, match="No space"):
        model.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_array_target_must_be_given_again():
    X, y = linear()
    with pytest.raises(ss.StreamselError, match="Give target="):
        ss.select(X, y).evaluate(X)


@pytest.mark.parametrize("role", ["weights", "cluster"])
def test_a_role_given_as_an_array_must_be_given_again(role, tmp_path):
    table, values = mixed(), 1 + np.arange(1200) // 10
    named = table.append_column("role", [values])
    ss.select(table, "y", generate=False, **{role: values}).save(tmp_path / "model.json")
    model = ss.load(tmp_path / "model.json")
    for fit in (model.refit, model.to_statsmodels):
        with pytest.raises(ss.StreamselError, match=f"Give {role}= for these rows"):
            fit(table)
    expected = ss.select(named, "y", generate=False, **{role: "role"}).refit(named)
    assert model.refit(table, **{role: values}).terms == expected.terms
    assert model.refit(named, **{role: "role"}).terms == expected.terms
    errors = model.to_statsmodels(table, **{role: values}).bse.to_numpy()[1:]
    np.testing.assert_allclose(errors, [term.std_error for term in expected.terms])


@pytest.mark.parametrize(
    ("method", "keyword"), [("evaluate", "cluster"), ("refit", "family"), ("to_statsmodels", "y")]
)
def test_a_keyword_that_is_no_role_of_a_method_is_refused(model, method, keyword):
    with pytest.raises(ss.StreamselError, match=f"no role '{keyword}'"):
        getattr(model, method)({}, **{keyword: "x"})
