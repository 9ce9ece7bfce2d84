import json
import os
import sqlite3
from contextlib import closing
from threading import Thread

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamsel as ss
from streamsel.cli import main
from tests.cli.running import aiming_at, loans, refusal, streamsel

pytestmark = pytest.mark.usefixtures("bank")


@pytest.mark.parametrize("saved", ["amount.json", "late.json"])
def test_predict_writes_the_key_and_the_exact_prediction(saved):
    ran = streamsel("predict", saved, "fresh.csv")
    assert list(ran.rows[0]) == ["id", "prediction"]
    assert ran.rows[7]["id"] == "00007"
    assert_array_equal(ran.numbers("prediction"), ss.load(saved).predict("fresh.csv"))


def test_several_classes_give_the_likeliest_and_each_probability():
    ran = streamsel("predict", "grade.json", "fresh.csv")
    means = ss.load("grade.json").predict("fresh.csv")
    assert list(ran.rows[0]) == ["id", "prediction", "p_a", "p_b", "p_c"]
    assert [row["prediction"] for row in ran.rows] == ["abc"[k] for k in means.argmax(axis=1)]
    assert_array_equal(ran.numbers("p_b"), means[:, 1])


def test_the_key_may_be_absent_or_another_column():
    table = loans(20).rename_columns({"id": "prediction"})
    pyarrow.csv.write_csv(table, "new.csv")
    assert list(streamsel("predict", "amount.json", "new.csv").rows[0]) == ["prediction"]
    row = streamsel("predict", "amount.json", "new.csv", "--key", "prediction").rows[3]
    assert row["prediction [2]"] == "00003"
    assert float(row["prediction"]) == ss.load("amount.json").predict(table)[3]


def test_contributions_add_up_to_the_linear_score():
    ran = streamsel("predict", "late.json", "fresh.csv", "--contributions")
    total, chance = sum(map(ran.numbers, list(ran.rows[0])[2:])), ran.numbers("prediction")
    assert_allclose(1 / (1 + np.exp(-total)), chance)


def test_contributions_of_several_classes_add_up_to_the_lead_over_the_runner_up():
    ran = streamsel("predict", "grade.json", "fresh.csv", "--contributions")
    odds = [float(r["p_" + r["prediction"]]) / float(r["p_" + r["runner-up"]]) for r in ran.rows]
    assert min(odds) >= 1
    assert_allclose(sum(map(ran.numbers, list(ran.rows[0])[6:])), np.log(odds), atol=1e-9)


def test_predict_runs_a_given_query_or_the_recorded_one():
    url, expected = "sqlite:///bank.db", ss.load("amount.json").predict("loans.csv")
    assert_allclose(
        streamsel("predict", "amount.json", url, "--table", "loans").numbers("prediction"), expected
    )
    streamsel("select", url, "--table", "loans", *aiming_at("amount"), "-o", "db.json")
    ran = streamsel("predict", "db.json", url)
    assert_allclose(ran.numbers("prediction"), expected)
    assert ran.rows[7]["id"] == "00007"


def test_transform_writes_the_terms():
    assert streamsel("transform", "amount.json", "fresh.csv", "-o", "terms.parquet").out == ""
    assert pq.read_table("terms.parquet") == ss.load("amount.json").transform("fresh.csv")


def test_evaluate_scores_under_any_name_for_the_target():
    expected = {"n_rows": 120, **ss.load("late.json").evaluate("fresh.csv")}
    pyarrow.csv.write_csv(loans(120, seed=1).rename_columns({"late": "fate"}), "new.csv")
    assert (
        json.loads(streamsel("evaluate", "late.json", "new.csv", "-t", "fate", "--json").out)
        == expected
    )
    assert f"{expected['auc']:.6g}" in streamsel("evaluate", "late.json", "fresh.csv").out


def test_refit_strikes_terms_and_gives_standard_errors():
    ran = streamsel("refit", "amount.json", "fresh.csv", "--without", "debt,region", "-o", "r.json")
    expected = ss.load("amount.json").refit("fresh.csv", without=["debt", "region"])
    assert ss.load("r.json").terms == expected.terms
    assert "std error" in ran.out


def test_shown_sql_scores_the_table():
    query = streamsel("show", "late.json", "--sql", "sqlite", "--table", "loans").out
    with closing(sqlite3.connect("bank.db")) as bank:
        scored = [prediction for _, prediction in sorted(bank.execute(query))]
    assert_allclose(scored, ss.load("late.json").predict("loans.csv"))
    flags = ["--sql", "duckdb", "--table", "t", "--terms", "--key", "k", "--schema", "s"]
    expected = ss.load("late.json").to_sql("t", terms=True, key="k", schema="s")
    assert streamsel("show", "late.json", *flags).out == expected + "\n"


def test_show_gives_exact_formulas_the_trail_and_held_out_fit(bank):
    model = ss.load("amount.json")
    out = streamsel("show", "amount.json", "--exact", "--trail").out
    assert all(f"{abs(term.coef)!r} * ({term.formula})" in out for term in model.terms)
    assert model.trail.stopped in out
    assert streamsel("show", "grade.json", "--exact").out.count("score(") == 3
    assert "On 120 held-out rows" in streamsel("show", "amount.json", "--data", "fresh.csv").out
    streamsel("show", "amount.json", "--html", "r.html", "--data", "fresh.csv")
    assert "Measured on 120 held-out rows" in (bank / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("predict loans.csv amount.json", "not a whole streamsel model file"),
        ("predict amount.json fresh.csv -o fresh.csv", "also an input"),
        ("predict amount.json fresh.csv -o out.docx", "end its name in"),
        ("predict amount.json fresh.csv --key number", "named 'number'"),
        ("predict amount.json sqlite:///bank.db", "--query or --table"),
        ("refit amount.json fresh.csv -o amount.json", "also an input"),
        ("refit amount.json fresh.csv --without dept", "Did you mean 'debt'"),
        ("evaluate amount.json fresh.csv -t income", "not its target"),
        ("show amount.json --terms", "--sql"),
        ("show amount.json --table loans", "--sql"),
        ("show amount.json --sql duckdb", "--table"),
        ("show amount.json --sql duckdb --table t --json", "only the query"),
        ("show amount.json --html amount.json", "also an input"),
    ],
)
def test_refusals(arguments, said):
    assert said in refusal(*arguments.split())


def test_transform_hands_on_plain_names_and_raw_columns():
    model = ss.load("amount.json")
    plain = streamsel("transform", "amount.json", "fresh.csv", "--plain-names").rows[0]
    assert list(plain) == model.transform("fresh.csv", plain_names=True).column_names
    assert all(name.isidentifier() for name in plain)
    raw = streamsel("transform", "amount.json", "fresh.csv", "--raw")
    assert list(raw.rows[0]) == ["id", *model.columns]
    assert_array_equal(raw.numbers("income"), model.transform("fresh.csv", raw=True)["income"])


def test_reload_follows_the_model_file_and_outlasts_a_bad_one(tmp_path, monkeypatch):
    a, b = np.random.default_rng(0).normal(size=(2, 100))
    first, second = (
        ss.select({name: x}, x + a * b / 3, generate=False) for name, x in (("a", a), ("b", b))
    )
    first.save(path := tmp_path / "live.json")
    (source, sink), (answers, printed) = os.pipe(), os.pipe()
    with open(source) as stdin, open(printed, "w") as stdout, open(answers) as reader:
        monkeypatch.setattr("sys.stdin", stdin)
        monkeypatch.setattr("sys.stdout", stdout)
        thread = Thread(target=main, args=[["predict", str(path), "-", "--reload"]], daemon=True)
        thread.start()
        with open(sink, "w", buffering=1) as writer:
            writer.write("a,b\n1,-1\n")
            lines = [reader.readline(), reader.readline()]
            for change in (second.save, lambda path: path.write_text("{"), os.remove):
                change(path)
                writer.write("1,-1\n")
                lines.append(reader.readline())
        thread.join()
    expected = [model.predict({"a": 1, "b": -1})[0] for model in (first, second, second, second)]
    assert list(map(float, lines[1:])) == expected
