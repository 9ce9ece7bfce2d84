"""Following a published protocol: its folds, test rows, metric, order and budgets."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import RFE, SelectFromModel, SelectKBest, f_regression
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, cross_val_score

import streamsel as ss

ROWS = 120
NUMBERS = np.arange(ROWS) * 1.0
PLAIN = {"decoys": False, "order": "given", "steps": 1}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, 8))
    return X, X[:, [5, 2, 7]] @ [4, 2, 1] + rng.normal(size=ROWS)


def rows_fitted(y=NUMBERS, columns=(), **options):
    seen = []

    def spy(X, y):
        assert X.shape[1] == 1
        seen.append(set(X[:, 0].astype(int).tolist()))
        return []

    ss.compare({"x": NUMBERS, **dict(columns)}, y, methods=spy, **PLAIN, **options)
    return seen


def rows_scored(*arguments, **options):
    return [set(range(ROWS)) - rows for rows in rows_fitted(*arguments, **options)]


def test_folds_score_each_row_once_and_share_out_a_rare_class():
    scored = rows_scored(NUMBERS < 8, folds=4, repeats=2)
    for folds in (scored[:4], scored[4:]):
        assert sorted(row for fold in folds for row in fold) == list(range(ROWS))
        assert [len(fold & set(range(8))) for fold in folds] == [2] * 4
    assert scored[:4] != scored[4:]


def test_folds_keep_clusters_whole_and_learn_from_the_past():
    for fold in rows_scored(folds=3, cluster=NUMBERS // 10):
        assert len(fold) == 40 == 10 * len({row // 10 for row in fold})
    assert rows_fitted(folds=3, time=NUMBERS // 2) == [set(range(end)) for end in (30, 60, 90)]


def test_given_folds_are_followed_though_a_target_is_missing():
    y, labels = np.r_[np.nan, NUMBERS[1:]], np.array(["b", "a", "c"] * 40)
    expected = [set(np.flatnonzero(labels != label).tolist()) - {0} for label in "acb"]
    pairs = ((np.flatnonzero(labels != label), labels == label) for label in "acb")
    with pytest.warns(ss.StreamselWarning, match="missing target"):
        assert rows_fitted(y, folds=labels) == rows_fitted(y, folds=pairs) == expected
        assert rows_fitted(y, {"fold": labels}, folds="fold") == expected


@pytest.mark.parametrize(
    ("metric", "scoring"),
    [
        (None, "roc_auc"),
        ("Accuracy", "accuracy"),
        ("balanced-accuracy", "balanced_accuracy"),
        ("f1", "f1"),
        ("log_loss", "neg_log_loss"),
        (metrics.average_precision_score, "average_precision"),
    ],
)
def test_cross_validation_agrees_with_scikit_learn(data, metric, scoring):
    X, y, model = data[0], data[1] > 2, LogisticRegression(C=0.1)
    contest = ss.compare(X, y, methods=model, folds=KFold(3), metric=metric, **PLAIN)
    expected = np.abs(cross_val_score(model, X, y, cv=KFold(3), scoring=scoring))
    assert contest.runs["score"].to_pylist() == pytest.approx(expected)


def test_a_test_table_is_scored_by_a_fit_to_all_the_rows(data):
    X, y = data
    model = LinearRegression().fit(X[:80], y[:80])
    expected = metrics.root_mean_squared_error(y[80:], model.predict(X[80:]))
    table = pa.table([*X.T, y], names=[*"abcdefgh", "y"])
    reordered = table[80:].select(table.column_names[::-1])
    for *train, test in [(X[:80], y[:80], (X[80:], y[80:])), (table[:80], "y", reordered)]:
        contest = ss.compare(*train, test=test, methods=model, metric="rmse", repeats=2, **PLAIN)
        (row,) = contest.table.to_pylist()
        assert (row["score"], row["score_se"]) == (pytest.approx(expected), None)


def test_test_rows_keep_the_training_codes_of_their_classes():
    train = {"x": NUMBERS // 40 + NUMBERS % 2 / 10, "y": np.repeat(["a", "b", "c"], 40)}
    contest = ss.compare(train, "y", test={"x": [2, 1], "y": ["c", "b"]}, methods="grafting")
    assert contest.table["score"].to_pylist() == [1]


def test_the_given_order_is_kept_with_decoys_in_between(data):
    X, y = data
    places = []

    def spy(seen, y):
        places.extend(seen.T.tolist().index(column) for column in X.T.tolist())
        return []

    contest = ss.compare(X, y, test=data, methods=spy, order="given", steps=1)
    assert len(places) == 8 and places == sorted(places) != list(range(8))
    assert contest.table["stability"].null_count == 1


def test_every_ranker_gives_its_best_columns(data):
    methods = ["f-test", "mutual-information", "mrmr", "lasso", "plain"]
    options = {"folds": KFold(2), "learner": LinearRegression()}
    contest = ss.compare(*data, methods=methods, budgets=[0.2, 1], **options)
    expected = cross_val_score(LinearRegression(), data[0][:, [5]], data[1], cv=KFold(2)).mean()
    rows = contest.table.to_pylist()
    assert [(row["budget"], row["columns"]) for row in rows] == [(1, 1)] * 5 + [(2, 2)] * 5
    assert [row["score"] for row in rows[:5]] == pytest.approx([expected] * 5)
    assert rows[-1]["score"] > expected + 0.1 and rows[-1]["difference"] == 0


def test_lightgbm_ranks_by_gain(data):
    pytest.importorskip("lightgbm")
    contest = ss.compare(*data, methods="lightgbm", learner="lightgbm", budgets=2, repeats=1)
    assert contest.runs["picked"].to_pylist() == [["x5", "x2"]]


@pytest.mark.parametrize(
    "method",
    [
        lambda X, y: [5, 2, 7, 0],
        SelectKBest(f_regression, k=4),
        SelectFromModel(Lasso(0.1)),
        RFE(LinearRegression()),
        Lasso(0.1),
        RandomForestRegressor(10),
    ],
)
def test_a_users_method_gives_its_best_first(data, method):
    contest = ss.compare(*data, methods=method, budgets=2, repeats=1, **PLAIN)
    assert contest.runs["picked"].to_pylist() == [["x5", "x2"]]


def test_a_category_is_one_column_of_a_budget(data):
    X, y = data
    table = {"band": np.digitize(y, [-3, 0, 3]).astype(str), "x": X[:, 7], "noise": X[:, 0]}
    contest = ss.compare(table, y, categorical="band", methods="f-test", budgets=2, **PLAIN)
    assert contest.runs["picked"][0].as_py() == ["band", "x"]


def test_independent_and_as_is_reach_selection():
    rng = np.random.default_rng(0)
    y = rng.normal(size=200)
    table = {"copy": 2 * y, "noise": rng.normal(size=200), "y": y}
    options = {"methods": "plain", "repeats": 1, "steps": 1, "order": "given", "decoys": False}
    with pytest.warns(ss.StreamselWarning, match="(reproduce|is) the target"):
        contest = ss.compare(table, "y", as_is=["copy", "y"], independent=True, **options)
    assert contest.runs["picked"].to_pylist() == [["copy"]]
    assert contest.setting["independent"]
    with pytest.raises(ss.StreamselError, match="nowhere"):
        ss.compare(table, "y", as_is="nowhere", **options)
