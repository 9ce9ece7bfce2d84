"""The protocol, the user's own methods, and the result."""

import csv
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Lasso
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streamsel as ss
from streamsel.compare import isolation, peers, streams
from streamsel.compare.encoding import encode
from streamsel.compare.scoring import Scorer

ROWS = 200


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    columns = dict(zip("abcdef", rng.normal(size=(6, ROWS)), strict=True))
    y = 2 * columns["a"] - columns["b"] + rng.normal(size=ROWS)
    return pa.table({**columns, "y": y})


def best_two(X, y):
    return np.argsort(-np.abs(np.corrcoef(X.T, y)[-1, :-1]))[:2]


def everything(X, y):
    return np.ones(X.shape[1], bool)


def first_two(X, y):
    return [0, 1]


def results(contest):
    return {row["method"]: row for row in contest.table.to_pylist()}


def rows_seen(**options):
    """The numbers of the rows that a method is handed in each repeat."""
    seen = []

    def spy(X, y):
        assert all(sorted(column) == sorted(y) for column in X.T)  # The decoy too.
        seen.append(set(y.astype(int).tolist()))
        return []

    numbers = np.random.default_rng(0).permutation(ROWS) * 1.0
    roles = {role: of(numbers) for role, of in options.items()}
    ss.compare({"x": numbers}, numbers, methods=spy, repeats=3, steps=1, family="gaussian", **roles)
    assert seen[::2] == seen[1::2]  # Each split is run in two orders.
    return seen[::2]


def test_the_function_keeps_its_name_when_its_package_is_imported():
    code = "import streamsel.compare.streams, streamsel; print(type(streamsel.compare).__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "function\n"


def test_encoding_learns_from_the_training_rows_alone():
    train = pa.table({"x": [1.0, None, 3.0, 8.0], "c": ["a", "b", "b", None], "code": [7, 7, 9, 7]})
    test = pa.table({"x": [None, np.inf, 99.0], "c": ["z", "a", None], "code": [9, 8, 7]})
    encoded = encode(train, test, {"categorical": ["code"]})
    assert encoded.test.tolist() == [
        [3, 1, 0, 0, 0, 0, 1],
        [3, 1, 0, 1, 0, 0, 0],
        [99, 0, 0, 0, 1, 1, 0],
    ]
    assert encoded.of(["code", "x"]).test[0].tolist() == [0, 1, 3, 1]


def test_a_text_becomes_counts_of_its_commonest_training_words():
    train = pa.table({"t": ["Red fox, red hen", None, "a red hen"]})
    encoded = encode(train, pa.table({"t": ["hen hen owl RED"]}), {"text": ["t"]})
    assert encoded.train.tolist() == [[1, 2, 0, 1], [0, 0, 0, 0], [1, 1, 1, 0]]
    assert encoded.test.tolist() == [[2, 1, 0, 0]]


@pytest.mark.parametrize("options", [{"methods": "osfs"}, {"methods": "all", "progressive": True}])
def test_rivals_read_a_text(options):
    rng = np.random.default_rng(0)
    texts = [" ".join(words) for words in rng.choice(["good", *"abcdefgh"], (400, 5))]
    data = {"body": texts, "liked": ["good" in text for text in texts]}
    contest = ss.compare(data, "liked", text="body", repeats=1, steps=1, **options)
    assert contest.table["score"][0].as_py() > 0.9


def test_scores_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    y, means = rng.integers(2, size=80).astype(float), rng.random(80).round(1)
    assert Scorer("binomial")(y, means) == pytest.approx(roc_auc_score(y, means))
    assert Scorer("gaussian")(y, means) == pytest.approx(r2_score(y, means))


def test_each_repeat_hides_another_quarter_of_the_rows():
    seen = rows_seen()
    assert [len(rows) for rows in seen] == [150] * 3
    assert seen[0] != seen[1] != seen[2]


def test_a_cluster_is_never_split():
    for rows in rows_seen(cluster=lambda numbers: numbers // 10):
        assert len(rows) == 150 == 10 * len({row // 10 for row in rows})


def test_with_time_each_repeat_learns_from_a_past():
    seen = rows_seen(time=lambda numbers: numbers)
    assert all(rows == set(range(len(rows))) for rows in seen)
    assert 150 == len(seen[0]) > len(seen[1]) > len(seen[2])


@pytest.mark.filterwarnings("ignore::streamsel.StreamselWarning")
@pytest.mark.parametrize("role", ["time", "cluster"])
def test_a_role_reaches_streamsel_and_is_no_candidate(table, role, monkeypatch):
    calls, select = [], ss.select
    monkeypatch.setattr("streamsel.api.select", lambda *a, **k: calls.append(k) or select(*a, **k))
    table = table.append_column("when", pa.array(np.arange(ROWS) // 4))
    methods = ["plain", "lasso", "grafting", everything]
    contest = ss.compare(table, "y", methods=methods, repeats=1, steps=1, **{role: "when"})
    assert calls[-1][role] == "when"
    assert all(row["score"] > 0.6 for row in results(contest).values())
    assert results(contest)["everything"]["columns"] == 12


def test_the_figures_of_known_selections(table):
    contest = ss.compare(table, "y", methods=[best_two, everything, first_two], truth=["a", "b"])
    best, every, first = results(contest).values()
    names = ("terms", "decoys", "power", "fdr", "stability", "overlap")
    assert [best[name] for name in names] == [2, 0, 1, 0, 1, 1]
    assert [every[name] for name in names] == pytest.approx([12, 6, 1, 10 / 12, 1, 1])
    assert first["stability"] < 0.5 and first["overlap"] < 0.5
    scores = np.reshape(contest.runs["score"], (5, 3))
    spread = np.sqrt(1 / 5 + 50 / 150)
    assert every["score_se"] == pytest.approx(scores[:, 1].std(ddof=1) * spread)
    gaps = scores[:, 1] - scores[:, 0]
    assert every["difference"] == pytest.approx(gaps.mean())
    assert every["difference_se"] == pytest.approx(gaps.std(ddof=1) * spread)


def test_a_result_depends_on_the_seed_and_not_on_the_other_methods(table):
    def vandal(X, y):
        X[:], y[:] = 0, 0
        return [0]

    def score(methods, seed):
        return results(ss.compare(table, "y", methods=methods, seed=seed))["saola"]["score"]

    assert score("saola", 1) == score([vandal, "saola"], 1) != score("saola", 2)


def test_selectors_rules_and_the_common_learner(table):
    class Halving(ss.rules.SpendingRule):
        def levels(self, account, m):
            return account.stake * 0.5 ** (account.since + 1 + np.arange(m))

    methods = {
        "k": make_pipeline(
            StandardScaler(), SelectKBest(f_regression, k=5), SelectKBest(f_regression, k=2)
        ),
        "l1": Lasso(0.6),
        "rule": Halving,
    }
    options = {"repeats": 2, "steps": 1, "generate": False, "learner": KNeighborsRegressor()}
    k, l1, rule = results(ss.compare(table, "y", methods=methods, **options)).values()
    assert k["terms"] == l1["terms"] == rule["terms"] == 2
    assert k["common"] == l1["common"] == rule["common"] < k["score"]
    assert l1["score"] < k["score"] - 0.03  # Its own model is shrunken.


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        (lambda X, y: 1 / 0, "ZeroDivisionError"),
        (lambda X, y: sys.exit(3), "SystemExit"),
        (lambda X, y: None, "It returned None"),
        (lambda X, y: [12], "positions below 12"),
        (lambda X, y: X[0], "It returned array"),
        (KNeighborsRegressor(), "neither get_support nor coef_"),
        (make_pipeline(PCA(), Lasso()), "makes new features"),
    ],
)
def test_a_method_that_fails_gets_a_row(table, method, reason):
    with pytest.warns(ss.StreamselWarning, match=reason):
        failed, other = results(ss.compare(table, "y", methods=[method, best_two])).values()
    assert reason in failed["status"] and failed["score"] is None
    assert (other["status"], other["repeats"], other["difference"]) == ("ok", 5, 0)


def test_a_method_that_hangs_or_crashes_is_ended(table):
    methods = {
        "hangs": lambda X, y: time.sleep(600),
        "crashes": lambda X, y: [0] if len(y) == 100 else os._exit(1),
    }
    folds = [(range(100), range(100, ROWS)), (range(50), range(100, ROWS))]
    with pytest.warns(ss.StreamselWarning):
        contest = ss.compare(table, "y", methods=methods, folds=folds, steps=1, max_seconds=2)
    assert contest.table["status"].to_pylist() == [
        "timed out after 2 s",
        "failed: its process died",
    ]
    assert contest.runs["terms"].to_pylist() == [1]


def test_every_method_has_a_time_limit_by_default(table, monkeypatch):
    def stubborn(X, y):
        while True:
            with suppress(Exception):
                time.sleep(600)

    monkeypatch.setattr(isolation, "DEFAULT_SECONDS", 0.5)
    with pytest.warns(ss.StreamselWarning, match="Raise max_seconds"):
        contest = ss.compare(table, "y", methods=[stubborn, first_two], repeats=1, steps=1)
    assert contest.table["status"].to_pylist() == ["timed out after 0.5 s", "ok"]
    monkeypatch.setattr(isolation, "DEFAULT_SECONDS", 1e-6)
    unlimited = ss.compare(table, "y", methods=best_two, repeats=1, max_seconds=np.inf)
    assert json.loads(unlimited.to_json())["results"][0]["status"] == "ok"


def test_an_absent_peer_is_left_out(table, monkeypatch):
    monkeypatch.setattr(peers, "PEERS", (replace(peers.PEERS[0], package="no_such_package"),))
    assert list(results(ss.compare(table, "y", methods=["lasso", best_two]))) == ["best_two"]


def test_an_interrupt_keeps_what_had_finished(table):
    def stop(X, y):
        raise KeyboardInterrupt

    with pytest.warns(ss.StreamselWarning, match="Interrupted"):
        done, stopped = results(ss.compare(table, "y", methods=[best_two, stop])).values()
    assert (done["repeats"], stopped["repeats"], done["status"]) == (1, 0, "interrupted")
    assert done["score"] > 0.6


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells the peak")
def test_memory_is_each_methods_own(table):
    def greedy(X, y):
        return np.ones(10**7).nonzero()[0][:1]

    big, small = results(ss.compare(table, "y", methods=[greedy, first_two], repeats=1)).values()
    assert big["megabytes"] > 80 > 10 > small["megabytes"]


def test_signals_arrive_where_the_stream_says():
    def curve(stream):
        run = ss.compare(stream=stream, methods="saola", repeats=1, steps=2).runs.to_pylist()[0]
        assert run["power"] > 0.5
        return [point["score"] for point in run["curve"]]

    assert min(curve("early")) > 0.4
    assert curve("late")[0] < 0.05 < 0.4 < curve("late")[1]


def test_correlated_columns_have_their_correlation():
    X = streams.planted(4000, 30, correlation=0.8).X
    assert np.cov(X[:, 27:].T)[0] == pytest.approx([1, 0.8, 0.64], abs=0.06)


def test_rows_are_predicted_before_they_are_learnt_from():
    rng = np.random.default_rng(0)
    noise, y = rng.normal(size=(150, 100)), rng.random(150) < 0.5
    contest = ss.compare(noise, y, methods="all", progressive=True, repeats=1, decoys=False)
    assert 0.35 < results(contest)["all"]["score"] < 0.65


def test_a_row_stream_follows_a_change():
    table = streams.drifting(2000, 12)
    truth = [f"x{position}" for position in table.signals]
    options = {"progressive": True, "repeats": 1, "decoys": False, "truth": truth}
    contest = ss.compare(table.X, table.y, methods=["streamsel", "selector", "k-best-5"], **options)
    learner, selector, theirs = results(contest).values()
    assert min(learner["power"], selector["power"]) > theirs["power"]
    assert learner["score"] > theirs["score"]
    assert theirs["terms"] == 5


def test_files_hold_the_table_the_seeds_and_the_versions(table, tmp_path):
    contest = ss.compare(table, "y", methods={"=1+$\\x$": best_two}, repeats=2, seed=7)
    for name in ("c.json", "c.csv"):
        contest.save(tmp_path / name)
    contest.plot(tmp_path / "c.svg")
    record = json.loads((tmp_path / "c.json").read_text())
    assert record["results"] == contest.table.to_pylist()
    assert [run["seed"] for run in record["runs"]] == record["seeds"]
    assert record["versions"]["numpy"] == np.__version__
    (row,) = csv.DictReader((tmp_path / "c.csv").read_text().splitlines())
    assert (row["method"], row["seed"]) == ("'=1+$\\x$", "7")
    assert f"numpy=={np.__version__}" in row["versions"]
    assert "Share of the columns seen" in (tmp_path / "c.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["soala"]}, "Did you mean 'saola'"),
        ({"methods": ["osfs-2"]}, "level of osfs"),
        ({"methods": [3]}, "A method is"),
        ({"methods": []}, "no method"),
        ({"methods": ["no_such_module:f"]}, "Cannot load"),
        ({"methods": ["saffron"]}, "exact p-value"),
        ({"methods": ["mrmr"]}, "Give budgets"),
        ({"budgets": [0]}, "A budget"),
        ({"budgets": [2.5]}, "A budget"),
        ({"budgets": 2, "progressive": True}, "no budgets"),
        ({"order": "reversed"}, "no order"),
        ({"metric": "rmes"}, "Did you mean 'rmse'"),
        ({"metric": "accuracy"}, "no gaussian metric"),
        ({"folds": 1}, "Cannot divide"),
        ({"folds": ROWS}, "no AUC or R²"),
        ({"folds": [0, 1]}, "one value a row"),
        ({"folds": [([0, 1, 2], [2, 3])]}, "that it does not fit"),
        ({"folds": 3, "test": {"y": [1]}}, "Give one"),
        ({"test": {"a": [1, 2], "y": [1, 2]}}, "'b'"),
        ({"repeats": 0}, "repeats must"),
        ({"max_seconds": -1}, "max_seconds must"),
        ({"learner": "svm"}, "no learner"),
        ({"truth": ["z"]}, "no candidate column"),
        ({"stream": "late"}, "not both"),
        ({"holdout": 0.004}, "Cannot split"),
    ],
)
def test_bad_choices_are_refused(table, options, message):
    with pytest.raises(ss.StreamselError, match=message):
        ss.compare(table, "y", **options)
