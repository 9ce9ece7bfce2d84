"""Bundles, caps, prerequisites, trees, nulls, and what a database is asked."""

import sqlite3

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import r2_score

import streamsel as ss
from streamsel import StreamselError, acquire, connectors
from streamsel.acquire.missing import refuse_telling_nulls
from streamsel.acquire.serving.outcome import Outcome
from streamsel.connectors.database.join import Joined
from tests.acquire.clinic import QUICK, TINY, play


def linear(n, **weights):
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=n) for name in weights}
    y = sum(weights[name] * x for name, x in columns.items()) + 0.5 * rng.normal(size=n)
    return pa.table({**columns, "y": y})


def test_a_panel_of_weak_fields_is_valued_as_a_whole():
    fields = dict.fromkeys("abcdef", 0.5)
    table = linear(800, **fields, single=0.7)
    costs = {
        "column": [*fields, "single"],
        "cost": [10] * 6 + [6],
        "group": ["report"] * 6 + [None],
        "group_cost": [0] * 6 + [None],
    }
    case = (policy := acquire.fit(table, "y", costs=costs, method=QUICK)).start(max_cost=10)
    assert case.gain("a") > 1.5 * case.gain("single")
    assert {frozenset(q) for q in policy.run(table, max_cost=10).queries} == {frozenset(fields)}


def test_cheap_tests_leave_room_under_a_cap_for_the_one_that_matters():
    table = linear(800, scan=2, a=0.6, b=0.6, c=0.6)
    policy = acquire.fit(table, "y", costs={"scan": 90, "a": 2, "b": 2, "c": 2}, method=QUICK)
    for cap, cheap in ((90, 0), (93, 1), (89, 3)):
        for queries in policy.run(table[:100], max_cost=cap).queries:
            assert ("scan" in queries, len(set(queries) - {"scan"})) == (cap >= 90, cheap)


def test_prerequisites_come_first_and_count_in_the_price(tmp_path):
    table = linear(600, consent=0, swab=0, culture=2, pulse=0.7)
    costs = {
        "column": ["consent", "swab", "culture", "pulse"],
        "cost": [1, 2, 0, 1],
        "requires": [None, "consent", "swab", None],
    }
    fitted = acquire.fit(table, "y", pool=["culture", "pulse"], costs=costs, method=QUICK)
    fitted.save(tmp_path / "policy")
    policy, chain = acquire.load(tmp_path / "policy"), ["consent", "swab", "culture"]
    assert all(queries == chain for queries in policy.run(table[:50], max_cost=3).queries)
    assert all(queries[0] == "pulse" for queries in policy.run(table[:50], max_cost=2).queries)
    for gone in chain[:2]:
        result = policy.run(table[:50], max_cost=9, costs={gone: None})
        assert not any("culture" in queries for queries in result.queries)

    # What waits for a result cannot be ordered together with it.
    case = policy.start(max_cost=3)
    assert case.next_batch() == ["consent"]
    case.skip("consent")
    assert play(case, table.to_pylist()[0]).queries == ["pulse"]
    assert policy.start({"swab": 0.1, "consent": 1.0}).next() == "culture"
    with pytest.raises(StreamselError, match="requires 'consent', which is dropped"):
        acquire.fit(table, "y", costs=costs, drop="consent")


def test_trees_learn_a_map_that_a_brief_network_cannot(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.random((2500, 2))
    y = rng.normal(size=(5, 5))[tuple((5 * x).astype(int).T)] + 0.1 * rng.normal(size=2500)
    acquire.fit(x[:2000], y[:2000], method=TINY).save(tmp_path / "policy")
    policy = acquire.load(tmp_path / "policy")
    prediction = policy.run(x[2000:], mean_cost=2).prediction
    assert r2_score(y[2000:], prediction) > 0.9
    assert policy.start({"x0": x[2000, 0], "x1": x[2000, 1]}).prediction == pytest.approx(
        prediction[0]
    )


def test_nulls_that_predict_the_target_need_their_meaning():
    table = linear(300, test=0, sign=1)
    unrun = table["y"].to_numpy() < np.random.default_rng(1).normal(size=300)
    table = table.set_column(0, "test", pa.array(table["test"].to_numpy(), mask=unrun))
    with pytest.raises(StreamselError, match=r"null in 'test' predicts.*missing=\"unavailable\""):
        acquire.fit(table, "y")


def test_random_nulls_are_not_refused_beside_a_rare_class():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(100):
        null, y = rng.random((300, 12)) < np.geomspace(0.003, 0.5, 12), np.arange(300) < 6
        try:
            refuse_telling_nulls(null, "abcdefghijkl", y, Outcome("binomial", (False, True)))
        except StreamselError:
            refused += 1
    assert refused <= 1


def test_a_policy_fitted_on_logs_with_gaps_keeps_its_budget_when_all_is_answered():
    table, rng = linear(1200, a=1, b=1, c=1, d=1, never=1), np.random.default_rng(1)
    rates = {"a": 0.5, "b": 0.5, "c": 0.5, "d": 0.5, "never": 1, "y": 0}
    logs = {n: pa.array(table[n].to_numpy(), mask=rng.random(1200) < r) for n, r in rates.items()}
    policy = acquire.fit(pa.table(logs), "y", missing="unavailable", method=QUICK)
    assert "never" not in policy.columns
    assert policy.run(table, mean_cost=2).cost.mean() == pytest.approx(2, rel=0.05)


def test_a_database_computes_a_summary_only_for_the_rows_that_ask(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    owner, fee, size = rng.integers(400, size=2000), rng.random(2000), rng.normal(size=400)
    y = size + 2 * np.bincount(owner, fee, 400) + 0.3 * rng.normal(size=400)
    asked_on = (np.datetime64("2020-01-01") + np.arange(400)).astype(str).tolist()
    loans = zip(range(400), asked_on, size, y, strict=True)
    fees = zip(owner.tolist(), fee, strict=True)
    with sqlite3.connect(tmp_path / "shop.db") as db:
        db.execute("CREATE TABLE loans (id INTEGER PRIMARY KEY, asked DATE, size REAL, y REAL)")
        db.execute("CREATE TABLE fees (loan INTEGER REFERENCES loans (id), fee REAL, paid DATE)")
        db.executemany("INSERT INTO loans VALUES (?, ?, ?, ?)", loans)
        db.executemany("INSERT INTO fees VALUES (?, ?, '2019-06-01')", fees)
    db.close()
    url = f"sqlite:///{tmp_path / 'shop.db'}"
    source = connectors.related(url, "loans", cutoff="asked", times={"fees": "paid"})
    policy = acquire.fit(source, "y", pool=ss.select(source, "y"), method=TINY)
    assert "They are the latest" in policy.notes[-1]
    expected = policy.run(source.read(["id", *policy.columns]), mean_cost=0.5)

    asked, read_rows = [], Joined.read_rows

    def spy(self, name, rows):
        asked.extend((name, row) for row in rows.tolist())
        return read_rows(self, name, rows)

    monkeypatch.setattr(Joined, "read_rows", spy)
    monkeypatch.setattr(Joined, "fetch", lambda self, names: names and pytest.fail(str(names)))
    result = policy.run(url, mean_cost=0.5)
    np.testing.assert_allclose(result.prediction, expected.prediction)
    assert sorted(asked) == sorted((n, row) for row, q in enumerate(result.queries) for n in q)
    assert 0 < sum(name.startswith("fees") for name, _ in asked) < 400
