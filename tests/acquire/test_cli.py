import csv
import io
import json
import re

import pyarrow as pa
import pyarrow.csv
import pytest

from streamsel import acquire
from streamsel.cli import main
from tests.acquire.clinic import PRICES, clinic


@pytest.fixture
def folder(policy, patients, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    policy.save("policy.safetensors")
    pyarrow.csv.write_csv(patients[:400], "patients.csv")
    return tmp_path


def test_fit_from_a_model_and_prices(folder, capsys):
    pyarrow.csv.write_csv(clinic(600, 2), "train.csv")
    pyarrow.csv.write_csv(pa.table(PRICES), "costs.csv")
    common = ["train.csv", "--target", "ill", "--drop", "dear"]
    assert main(["select", *common, "--key", "id", "--positive", "no", "-o", "model.json"]) == 0
    options = ["--pool", "model.json", "--pool", "noise", "--costs", "costs.csv", "--method", "mlp"]
    assert main(["acquire", "fit", *common, *options, "--nulls", "unavailable", "-o", "new"]) == 0
    assert "default" in capsys.readouterr().out
    policy = acquire.load("new")
    assert set(policy.columns) == {"ward", "left", "right", "noise"}
    assert (policy.key, policy.classes, policy.missing) == ("id", ("yes", "no"), "unavailable")


def test_run_writes_what_python_returns(folder, policy, patients, capsys):
    assert main(["acquire", "run", "policy.safetensors", "patients.csv", "--mean-cost", "4"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    result = policy.run(patients[:400], mean_cost=4)
    assert list(rows[0]) == ["id", "prediction", "cost", "queries"]
    assert [float(row["prediction"]) for row in rows] == pytest.approx(result.prediction)
    assert [json.loads(row["queries"]) for row in rows] == result.queries


@pytest.mark.parametrize(
    ("typed", "queries"),
    [("east\nhigh\n2.5\n", ["ward", "left"]), ("west\nstop\n", ["ward"]), ("\n", []), ("", [])],
)
def test_ask(folder, policy, monkeypatch, capsys, typed, queries):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    assert main(["acquire", "ask", "policy.safetensors", "--max-cost", "4", "--json"]) == 0
    printed = capsys.readouterr()
    answer = json.loads(printed.out)
    assert answer["queries"] == queries
    assert "east" in printed.err.partition("ward [")[2].partition("]")[0]
    assert "left" not in queries or re.search(r"left \[-[\d.]+ to [\d.]+\]", printed.err)
    assert ("takes a number" in printed.err) == ("high" in typed)
    assert (answer["prediction"] > 0.9) == ("2.5" in typed)


def test_ask_stores_a_case_and_goes_on_with_it(folder, monkeypatch, capsys):
    answers = []
    for typed, flags in (("east\nstop\n", ["--max-cost", "4"]), ("2.5\n", ["--resume", "case"])):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        assert (
            main(["acquire", "ask", "policy.safetensors", *flags, "--save", "case", "--json"]) == 0
        )
        answers.append(json.loads(capsys.readouterr().out))
    assert [(a["queries"], a["next"]) for a in answers] == [
        (["ward"], "left"),
        (["ward", "left"], None),
    ]
    assert answers[1]["decision"] == "yes"
    assert all(step["gain"] > step["price"] for step in answers[1]["steps"])


def test_show_writes_the_plot_and_the_report(folder, policy, capsys):
    options = ["--plot", "f.png", "--html", "r.html", "--json"]
    assert main(["acquire", "show", "policy.safetensors", *options]) == 0
    assert json.loads(capsys.readouterr().out)["frontier"] == policy.frontier().to_pylist()
    assert (folder / "f.png").read_bytes().startswith(b"\x89PNG")
    assert "query paths" in (folder / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "arguments",
    [
        ["fit", "patients.csv", "--target", "nope", "-o", "out.csv"],
        ["fit", "patients.csv", "--target", "ill", "--pool", "absent.json", "-o", "out.csv"],
        ["run", "patients.csv", "patients.csv", "-o", "out.csv"],
        ["run", "policy.safetensors", "patients.csv", "--mean-cost", "-1", "-o", "out.csv"],
        ["ask", "policy.safetensors", "--known", "ward"],
        ["ask", "policy.safetensors", "--resume", "patients.csv", "--save", "out.csv"],
        ["ask", "policy.safetensors", "--resume", "absent", "--max-cost", "3"],
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(folder, capsys, arguments):
    assert main(["acquire", *arguments]) == 2
    assert capsys.readouterr().err.count("error:") == 1
    assert not (folder / "out.csv").exists()
