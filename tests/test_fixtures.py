"""Files that earlier releases wrote. A fixture is never written again: a new format adds one."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest

import streamsel as ss
from streamsel.features.expressions import expression
from tests.fixtures import record
from tests.tables import names

FIXTURES = Path(__file__).parent / "fixtures"
ROWS = FIXTURES / "model-v1-rows.csv"
#: These need a registration, which lasts as long as the process, so they get one of their own.
REGISTERED = ("-own-gamma", "-text-own-tokenizer")
READ_REGISTERED = """
import json, record, sys
record.register()
print(json.dumps({name: record.results(name) for name in sys.argv[1:]}))
"""


def recorded(stem):
    return json.loads((FIXTURES / f"{stem}-results.json").read_text(encoding="utf-8"))


def assert_holds(found, expected, where=""):
    """All that was recorded is still there, up to rounding. A dict may have gained keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, f"{where}/{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for at, value in enumerate(expected):
            assert_holds(found[at], value, f"{where}/{at}")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-9, abs=1e-14, nan_ok=True), where
    else:
        assert found == expected, where


def frozen_problem():
    """NumPy never changes the stream of a RandomState, and rounding hides its last bits."""
    X = np.random.RandomState(0).standard_normal((400, 13)).round(3)
    return X[:, :12], X[:, 0] + X[:, 1] * X[:, 2] + np.abs(X[:, 3]) + 0.5 * X[:, 12]


def test_a_version_1_model_predicts_as_it_did(tmp_path):
    model = ss.load(FIXTURES / "model-v1.json")
    expected = pyarrow.csv.read_csv(FIXTURES / "model-v1-predictions.csv")["prediction"]
    np.testing.assert_allclose(model.predict(ROWS), expected, rtol=1e-12)
    assert model.transform(ROWS)["id"][0].as_py() == "000"
    assert (model.classes, model.holdout.n_rows) == (("late", "paid"), 100)
    model.report(tmp_path / "report.html")
    model.save(tmp_path / "again.json")
    assert str(ss.load(tmp_path / "again.json")) == str(model)


@pytest.mark.parametrize("name", [name for name in record.models() if name not in REGISTERED])
def test_a_version_1_model_gives_its_recorded_results(name, tmp_path):
    assert_holds(record.results(name), recorded(f"model-v1{name}"))
    model, rows = ss.load(FIXTURES / f"model-v1{name}.json"), record.models()[name][1]
    model.save(tmp_path / "again.json")
    again = ss.load(tmp_path / "again.json")
    np.testing.assert_array_equal(again.predict(rows), model.predict(rows))


@pytest.mark.parametrize("name", record.later_models())
def test_a_version_2_model_gives_its_recorded_results(name, tmp_path):
    assert_holds(record.results(name, 2), recorded(f"model-v2{name}"))
    ss.load(FIXTURES / f"model-v2{name}.json").save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text(encoding="utf-8"))["version"] == 3


@pytest.mark.parametrize("name", record.third_models())
def test_a_version_3_model_gives_its_recorded_results(name):
    assert_holds(record.results(name, 3), recorded(f"model-v3{name}"))


def test_version_1_models_of_a_users_own_family_and_tokenizer():
    command = [sys.executable, "-c", READ_REGISTERED, *REGISTERED]
    ran = subprocess.run(command, cwd=FIXTURES, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert_holds(json.loads(ran.stdout), {name: recorded(f"model-v1{name}") for name in REGISTERED})


def test_the_fixtures_hold_every_kind_of_term():
    saved = "".join(path.read_text("utf-8") for path in FIXTURES.glob("model-v*.json"))
    ours = [k for k, cls in expression._KINDS.items() if cls.__module__.startswith("streamsel.")]
    assert "component" in ours
    assert [kind for kind in ours if f'"kind": "{kind}"' not in saved] == []


@pytest.mark.parametrize(("name", "rule"), [("revisiting", "auto"), ("one-pass", "universal-20")])
def test_a_version_1_checkpoint_carries_on(name, rule, tmp_path):
    checkpoint = shutil.copy(FIXTURES / f"checkpoint-v1-{name}.json", tmp_path)
    model = ss.select(*frozen_problem(), rule=rule, checkpoint=checkpoint)
    assert any(note.startswith("Carrying on from the checkpoint") for note in model.notes)
    assert "x0" in names(model) and {"x1", "x2", "x3"} < set(model.columns)


@pytest.mark.parametrize("name", record.RUNS)
def test_a_version_1_checkpoint_resumes_with_its_terms_and_wealth(name, tmp_path):
    held = recorded(f"checkpoint-v1-{name}")
    checkpoint = shutil.copy(FIXTURES / f"checkpoint-v1-{name}.json", tmp_path)
    at_once = record.run(name, checkpoint, max_terms=len(held["terms"]))
    assert any(note.startswith("Carrying on from the checkpoint") for note in at_once.notes)
    assert_holds(record.holdings(at_once), held)

    # Where the search ends is free, but it goes on from those discoveries, and tests more.
    checkpoint = shutil.copy(FIXTURES / f"checkpoint-v1-{name}.json", tmp_path)
    finished = record.run(name, checkpoint)
    earlier = [{k: v for k, v in found.items() if k != "pruned"} for found in held["discoveries"]]
    assert_holds(record.holdings(finished)["discoveries"][: len(earlier)], earlier)
    assert finished.trail.complete and finished.n_tested > held["n_tested"]


def test_a_version_1_checkpoint_of_a_long_table_resumes(tmp_path):
    held = recorded("tall-checkpoint-v1")
    checkpoint = shutil.copy(FIXTURES / "tall-checkpoint-v1.json", tmp_path)
    assert_holds(record.holdings(record.long_run(checkpoint, max_terms=3)), held)
    finished = record.long_run(checkpoint)
    assert names(finished)[:3] == held["terms"] and {"b", "dose"} < set(finished.columns)


@pytest.mark.parametrize("name", ["memory", "batches"])
def test_a_version_2_checkpoint_resumes_with_its_terms_and_wealth(name, tmp_path):
    checkpoint = shutil.copy(FIXTURES / f"checkpoint-v2-{name}.json", tmp_path)
    model = record.SECOND_RUNS[name](checkpoint)
    assert any(note.startswith("Carrying on from the checkpoint") for note in model.notes)
    assert_holds(record.holdings(model), recorded(f"checkpoint-v2-{name}"))


@pytest.mark.parametrize("stem", ["stream-checkpoint-v1", "checkpoint-v2-stream"])
def test_a_checkpoint_of_a_stream_resumes(stem, tmp_path):
    held = recorded(stem)
    stream = record.stream_run(shutil.copy(FIXTURES / f"{stem}.json", tmp_path))
    *_, third, _ = stream
    assert stream.rows == 4000
    earlier = [{k: v for k, v in found.items() if k != "pruned"} for found in held["discoveries"]]
    assert_holds(record.holdings(third)["discoveries"][: len(earlier)], earlier)
    assert set(held["terms"]) <= set(names(third)) and third.n_tested > held["n_tested"]
