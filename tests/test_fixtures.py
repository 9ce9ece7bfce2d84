"""Files that earlier releases wrote. A fixture is never written again: a new format adds one."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest

import streamsel as ss
from streamsel.features.expressions import expression
from tests.tables import names

FIXTURES = Path(__file__).parent / "fixtures"
ROWS = FIXTURES / "model-v1-rows.csv"


def frozen_problem():
    """NumPy never changes the stream of a RandomState, and rounding hides its last bits."""
    X = np.random.RandomState(0).standard_normal((400, 13)).round(3)
    return X[:, :12], X[:, 0] + X[:, 1] * X[:, 2] + np.abs(X[:, 3]) + 0.5 * X[:, 12]


def test_a_version_1_model_predicts_as_it_did(tmp_path):
    model = ss.load(FIXTURES / "model-v1.json")
    recorded = pyarrow.csv.read_csv(FIXTURES / "model-v1-predictions.csv")["prediction"]
    np.testing.assert_allclose(model.predict(ROWS), recorded, rtol=1e-12)
    assert model.transform(ROWS)["id"][0].as_py() == "000"
    assert (model.classes, model.holdout.n_rows) == (("late", "paid"), 100)
    model.report(tmp_path / "report.html")
    model.save(tmp_path / "again.json")
    assert str(ss.load(tmp_path / "again.json")) == str(model)


def test_the_fixtures_hold_every_kind_of_term():
    saved = "".join(path.read_text() for path in FIXTURES.glob("model-v*.json"))
    ours = [k for k, cls in expression._KINDS.items() if cls.__module__.startswith("streamsel.")]
    assert "component" in ours
    assert [kind for kind in ours if f'"kind": "{kind}"' not in saved] == []


@pytest.mark.parametrize(("name", "rule"), [("revisiting", "auto"), ("one-pass", "universal-20")])
def test_a_version_1_checkpoint_carries_on(name, rule, tmp_path):
    checkpoint = shutil.copy(FIXTURES / f"checkpoint-v1-{name}.json", tmp_path)
    model = ss.select(*frozen_problem(), rule=rule, checkpoint=checkpoint)
    assert any(note.startswith("Carrying on from the checkpoint") for note in model.notes)
    assert "x0" in names(model) and {"x1", "x2", "x3"} < set(model.columns)
