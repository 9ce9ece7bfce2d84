"""What a row is expected to cost, and what happens when the rows cost too much."""

import numpy as np
import pytest

import streamsel as ss
from streamsel.engine.memory import cgroup_limits


def in_batches(model):
    return any("read in batches" in note for note in model.notes)


def test_the_limits_of_the_groups_above_count_too(tmp_path):
    for folder, limit in {"": "max", "jobs": "4000", "jobs/mine": "max", "other": "10"}.items():
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "memory.max").write_text(limit)
    (tmp_path / "memory" / "old").mkdir(parents=True)
    (tmp_path / "memory" / "old" / "memory.limit_in_bytes").write_text("7000\n")
    assert cgroup_limits("0::/jobs/mine\n", tmp_path) == [4000]
    assert cgroup_limits("4:cpu:/other\n5:memory:/old/job\n", tmp_path) == [7000]


@pytest.mark.filterwarnings("ignore:The frequencies add up")
@pytest.mark.parametrize("most", [100, 100_000])
def test_cases_beyond_memory_give_the_same_fit(most, monkeypatch):
    monkeypatch.setattr("streamsel.inference.sample._MOST_REPEATS", 30_000)
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    table = {"x": x, "cases": rng.integers(most, size=400), "y": x + rng.normal(size=400)}
    held, read = (
        ss.select(table, "y", frequency="cases", generate=False, max_memory=size)
        for size in (None, "5MB")
    )
    assert in_batches(read) and not in_batches(held)
    assert read.terms[0].coef == pytest.approx(held.terms[0].coef)
    assert read.terms[0].log_p_value == pytest.approx(held.terms[0].log_p_value, rel=0.05)


def test_classes_and_texts_count():
    rng = np.random.default_rng(0)
    codes = rng.integers(12, size=5000)
    table = {"x": codes + rng.normal(size=5000), "y": [f"c{code}" for code in codes]}
    options = {"max_memory": "8MB", "max_terms": 1}
    assert in_batches(ss.select(table, "y", **options))
    table["y"] = codes + rng.normal(size=5000)
    assert not in_batches(ss.select(table, "y", **options))
    table["note"] = [" ".join(rng.choice(["some", "other", "words"], 30)) for _ in codes]
    assert in_batches(ss.select(table, "y", text="note", **options))
