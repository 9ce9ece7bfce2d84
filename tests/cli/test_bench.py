import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from streamsel.compare import peers
from tests.cli.running import aiming_at, refusal, streamsel


def test_preparation_learns_from_the_training_rows_alone():
    train = pa.table({"x": [1.0, None, 3.0, 8.0], "c": ["a", "b", "b", None], "code": [7, 7, 9, 7]})
    test = pa.table({"x": [None, np.inf, 99.0], "c": ["z", "a", None], "code": [9, 8, 7]})
    assert peers.prepare(train, test, categorical=["code"])[1].tolist() == [
        [3, 1, 0, 0, 0, 0, 1],
        [3, 1, 0, 1, 0, 0, 0],
        [99, 0, 0, 0, 1, 1, 0],
    ]


def test_scores_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    y, means = rng.integers(2, size=80).astype(float), rng.random(80).round(1)
    assert peers.score("binomial", y, means) == pytest.approx(roc_auc_score(y, means))
    assert peers.score("gaussian", y, means) == pytest.approx(r2_score(y, means))


@pytest.mark.parametrize(("target", "least"), [("amount", 0.7), ("late", 0.8), ("grade", 0.6)])
def test_rules_and_peers_are_scored_on_one_split(bank, target, least):
    flags = ["--rule", "revisiting,uniform", "--peer", "lasso", "--json"]
    record = json.loads(streamsel("bench", "loans.csv", *aiming_at(target), *flags).out)
    assert (record["n_train"], record["n_test"]) == (225, 75)
    assert len(record["results"]) == 3
    for entry in record["results"]:
        assert least < entry["score"] < 0.99
        assert 1 <= entry["terms"] <= 6


def test_a_peer_that_fails_or_is_absent_does_not_stop_the_rest(bank, monkeypatch):
    def broken(*_):
        raise RuntimeError("no luck")

    lasso = peers.PEERS[0]
    absent = replace(lasso, name="absent", packages=("no_such_package",))
    monkeypatch.setattr(
        peers, "PEERS", (replace(lasso, name="broken", method=broken), absent, lasso)
    )
    ran = streamsel("bench", "loans.csv", *aiming_at("amount"), "--rule", "uniform")
    assert "broken failed: no luck" in ran.err
    assert "Not installed: absent" in ran.err
    assert [line.split()[0] for line in ran.out.splitlines()[3:]] == [
        "streamsel,",
        "broken",
        "lasso",
    ]


@pytest.mark.parametrize("flags", [["--peer", "ridge"], ["--rule", "lavish"], ["--holdout", "1"]])
def test_bad_choices_are_refused(bank, flags):
    assert flags[1] in refusal("bench", "loans.csv", *aiming_at("amount"), *flags)
