import json
from pathlib import Path

import pyarrow as pa
import pytest
import safetensors.torch

from streamsel import StreamselError, acquire
from streamsel.data.storage import write_document
from tests.acquire.clinic import clinic

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def saved(policy, tmp_path):
    policy.save(tmp_path / "policy.safetensors")
    return tmp_path / "policy.safetensors"


def parts(path):
    with safetensors.safe_open(path, "pt") as opened:
        header = json.loads(opened.metadata()["streamsel"])
    return header, safetensors.torch.load(path.read_bytes())


def test_a_loaded_policy_is_the_saved_one(policy, patients, saved, tmp_path):
    loaded = acquire.load(saved)
    assert (
        loaded.run(patients, mean_cost=5).to_table() == policy.run(patients, mean_cost=5).to_table()
    )
    assert (loaded.frontier(), loaded.schema) == (policy.frontier(), policy.schema)
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()


def test_it_holds_no_training_rows(saved):
    header, tensors = parts(saved)
    assert "p17" not in json.dumps(header)
    assert str(clinic(3000, 0)["left"][17]) not in json.dumps(header)
    assert (
        max(max(tensor.shape, default=0) for n, tensor in tensors.items() if "trees" not in n) < 100
    )


@pytest.mark.parametrize("kept", [0, 5, 200, -1])
def test_a_truncated_file_is_refused(saved, kept):
    saved.write_bytes(saved.read_bytes()[:kept])
    with pytest.raises(StreamselError, match="cut short"):
        acquire.load(saved)


def test_an_edited_weight_is_refused(saved):
    contents = bytearray(saved.read_bytes())
    contents[-3] ^= 1
    saved.write_bytes(contents)
    with pytest.raises(StreamselError, match="checksum of its weights"):
        acquire.load(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 4}, "Upgrade streamsel"), ({"outcome": {}}, "edited or damaged")],
)
def test_an_edited_or_newer_header_is_refused(saved, change, message):
    header, tensors = parts(saved)
    safetensors.torch.save_file(tensors, saved, {"streamsel": json.dumps(header | change)})
    with pytest.raises(StreamselError, match=message):
        acquire.load(saved)


def test_other_files_are_told_apart(saved, tmp_path):
    safetensors.torch.save_file(parts(saved)[1], saved)
    with pytest.raises(StreamselError, match="not a streamsel policy"):
        acquire.load(saved)
    write_document(tmp_path / "model.json", "model", 1, {})
    with pytest.raises(StreamselError, match="holds a streamsel-model"):
        acquire.load(tmp_path / "model.json")
    with pytest.raises(StreamselError, match="Cannot read"):
        acquire.load(tmp_path / "absent")


def test_a_file_of_version_1_still_gives_its_recorded_results():
    recorded = json.loads((FIXTURES / "policy-v1-results.json").read_text(encoding="utf-8"))
    policy = acquire.load(FIXTURES / "policy-v1.safetensors")
    rows = pa.Table.from_pylist(recorded["rows"])
    for run in recorded["runs"]:
        result = policy.run(rows, **run["budget"])
        assert result.queries == run["queries"]
        assert result.cost.tolist() == run["cost"]
        assert result.prediction == pytest.approx(run["prediction"], rel=1e-6)
