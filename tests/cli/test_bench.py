import json
import sys

import pytest

from tests.cli.running import aiming_at, refusal, streamsel


@pytest.mark.parametrize(("target", "least"), [("amount", 0.7), ("late", 0.8), ("grade", 0.6)])
def test_rules_and_peers_are_scored_on_the_same_rows(bank, target, least):
    flags = ["--methods", "revisiting,uniform,lasso", "--json", "--repeats", "1"]
    record = json.loads(streamsel("bench", "loans.csv", *aiming_at(target), *flags).out)
    assert (record["target"], record["n_train"], record["n_test"]) == (target, 225, 75)
    assert [entry["method"] for entry in record["results"]][:2] == [
        "streamsel, revisiting",
        "streamsel, uniform",
    ]
    assert len(record["results"]) == 3
    for entry in record["results"]:
        assert least < entry["score"] < 0.99
        assert entry["terms"] >= 1 and entry["seconds"] > 0


def test_the_users_methods_come_from_the_working_folder(bank, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (bank / "my_methods.py").write_text(
        "from streamsel.rules import Geometric\n"
        "thrifty = Geometric(0.01)\n"
        "def chatty(X, y): print('hello'); return range(X.shape[1])\n"
        "def broken(X, y): raise RuntimeError('no luck')\n"
    )
    flags = ["--methods", "my_methods:broken,my_methods:chatty,my_methods:thrifty"]
    ran = streamsel("bench", "loans.csv", *aiming_at("amount"), *flags, "--repeats", "2")
    broken, chatty, thrifty = ran.out.splitlines()[3:]
    assert broken.split(None, 1) == ["broken", "failed: RuntimeError: no luck"]
    assert float(chatty.split()[1]) > 0.7
    assert thrifty.startswith("streamsel, geometric-0.01")


def test_a_published_protocol_is_followed(bank):
    flags = ["loans.csv", *aiming_at("late"), "--json", "--order", "given", "--metric", "accuracy"]
    record = json.loads(streamsel("bench", *flags, "--methods", "saola", "--folds", "3").out)
    assert (record["folds"], record["n_test"], len(record["runs"])) == (3, 100, 3)
    assert (record["order"], record["metric"]) == ("given", "accuracy")
    flags += ["--methods", "mrmr", "--test", "loans.csv", "--budgets", "1,2", "--plot", "c.png"]
    record = json.loads(streamsel("bench", *flags).out)
    assert [(row["budget"], row["columns"]) for row in record["results"]] == [(1, 1), (2, 2)]
    assert record["n_train"] == record["n_test"] == 300


def test_a_built_in_stream_needs_no_data(bank):
    flags = ["--methods", "saola", "--repeats", "2", "-o", "c.json", "--plot", "c.png"]
    assert "power" in streamsel("bench", "--stream", "correlated", *flags).out
    assert len(json.loads((bank / "c.json").read_text())["runs"][0]["curve"]) == 4
    assert (bank / "c.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "flags",
    [
        ["--methods", "lavish"],
        ["--folds", "nowhere"],
        ["--budgets", "few"],
        ["--metric", "auc"],
        ["--order", "sorted"],
        ["--holdout", "1"],
        ["--plot", "c.doc"],
        ["-o", "loans.csv"],
    ],
)
def test_bad_choices_are_refused(bank, flags):
    assert flags[1] in refusal("bench", "loans.csv", *aiming_at("amount"), *flags)
