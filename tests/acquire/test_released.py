"""Policies that a release saved give the results that it recorded."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from streamsel import acquire
from tests.fixtures.policies.record import FITS, results

FOLDER = Path(__file__).parents[1] / "fixtures" / "policies"
RECORDED = json.loads((FOLDER / "results.json").read_text(encoding="utf-8"))


def check(name):
    policy = acquire.load(FOLDER / f"{name}.safetensors")
    found, recorded = results(policy, pa.table(RECORDED["rows"])), RECORDED[name]
    for part in ("queries", "costs", "case", "batch", "frontier"):
        assert found[part] == recorded[part]
    for part in ("predictions", "beliefs"):
        np.testing.assert_allclose(found[part], recorded[part], rtol=1e-6, atol=1e-8)


def test_every_method_has_a_file():
    assert set(acquire.methods.METHODS) <= set(FITS)


@pytest.mark.parametrize("name", FITS)
def test_a_released_file_gives_its_recorded_results(name):
    check(name)
