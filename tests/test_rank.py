"""Verdicts on columns, their order, and the places where stand-ins are named."""

import json

import numpy as np
import pandas as pd
import pytest

import streamsel as ss
from streamsel.cli import main
from streamsel.sklearn import StreamSelector


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 1500
    rows = pd.DataFrame(rng.normal(size=(n, 6)), columns=["big", "small", "twin", "a", "b", "c"])
    rows["twin_in_logs"] = np.exp(-rows.twin + rng.normal(0, 0.01, n))
    rows["echo"] = rows.big + rng.normal(0, 0.6, n)
    state = rng.integers(4, size=n)
    rows["state"], rows["code"] = np.array(list("wxyz"))[state], np.array(list("QRST"))[state]
    signal = 2 * rows.big + 0.3 * rows.small + 0.8 * rows.twin + 1.2 * (state == 1)
    return rows.assign(y=signal + rng.normal(size=n))


def verdicts(ranking):
    return {row["column"]: (row["verdict"], row["like"]) for row in ranking.to_pylist()}


def check(ranking):
    found = verdicts(ranking)
    assert ranking["column"][0].as_py() == "big" and len(found) == 10
    assert found["big"] == ("needed", [])
    assert found["echo"] == ("redundant", ["big"])
    assert found["twin"] == ("interchangeable", ["twin_in_logs"])
    assert found["twin_in_logs"] == ("interchangeable", ["twin"])
    assert found["state"] == ("interchangeable", ["code"])
    assert [found[name][0] for name in "abc"] == ["no evidence"] * 3


def test_each_kind_of_column_gets_its_verdict(table):
    check(ranking := ss.rank(table, "y"))
    assert verdicts(ranking)["small"] == ("needed", [])
    assert ranking["importance"][0].as_py() == pytest.approx(4 / table.y.var(), rel=0.1)


@pytest.mark.parametrize(
    "kind", ["binary", "classes", "counts", "durations", "clusters", "batches"]
)
def test_every_family_and_every_kind_of_row(table, kind):
    rng, y = np.random.default_rng(1), table.y
    target, options = {
        "binary": (y > 0, {}),
        "classes": (np.array(["low", "middle", "high"])[np.digitize(y, [-1, 1])], {}),
        "counts": (rng.poisson(np.exp(y / 3)), {"family": "poisson"}),
        "durations": (rng.exponential(np.exp(y / 2)), {"event": rng.random(len(y)) < 0.8}),
        "clusters": (y, {"cluster": np.arange(len(y)) // 5}),
        "batches": (np.tile(y, 2) + rng.normal(size=3000), {"max_memory": "1MB"}),
    }[kind]
    rows = pd.concat([table] * (len(target) // len(y)), ignore_index=True).drop(columns="y")
    check(ss.rank(rows, np.asarray(target), independent=kind == "batches", **options))


def test_an_empty_model_still_gives_an_order(table):
    ranking = ss.rank(table[["a", "b", "c", "y"]], "y")
    assert set(ranking["verdict"].to_pylist()) == {"no evidence"} and len(ranking) == 3


def test_an_iterator_is_refused(table):
    with pytest.raises(ss.StreamselError, match="only once"):
        ss.rank((table[[name]] for name in "abc"), table.y)


def test_a_model_names_its_stand_ins(table, tmp_path):
    ss.select(table, "y").save(tmp_path / "model.json")
    model = ss.load(tmp_path / "model.json")
    assert "twin_in_logs for twin" in str(model)
    model.report(tmp_path / "page.html")
    assert "twin_in_logs for twin" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_stability_counts_stand_ins_together(table):
    shares = dict(map(dict.values, ss.stability(table, "y", runs=4).to_pylist()))
    assert shares["state"] == shares["code"] == 1


def test_a_selector_keeps_the_first_k(table):
    X = table[["a", "small", "b", "big", "echo"]]
    assert list(StreamSelector(k=1).fit(X, table.y).get_feature_names_out()) == ["big"]
    names = StreamSelector(k=3).fit(X, table.y).get_feature_names_out()
    assert list(names) == ["small", "big", "echo"]
    with pytest.raises(ss.StreamselError, match="k must be"):
        StreamSelector(k=0).fit(X, table.y)


def test_the_command(table, tmp_path, capsys):
    table.to_csv(path := str(tmp_path / "rows.csv"), index=False)
    assert main(["rank", path, "--target", "y"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[:2] == ["big", "needed"]
    assert main(["rank", path, "--target", "y", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["column"] == "big"
    assert main(["rank", path, "--target", "y", "-o", str(tmp_path / "out.csv")]) == 0
    assert pd.read_csv(tmp_path / "out.csv").set_index("column").like["echo"] == "big"
