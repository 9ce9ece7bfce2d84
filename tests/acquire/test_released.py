"""Policies that a release saved give the results that it recorded."""

import json

import numpy as np
import pytest

from streamsel import acquire
from tests.acquire.clinic import play
from tests.fixtures.policies.record import FITS, SECOND_FITS, THIRD_FITS
from tests.fixtures.policies.results import FOLDER, check


def test_every_method_has_a_file():
    assert set(acquire.methods.METHODS) <= set(FITS)


@pytest.mark.parametrize("name", FITS)
def test_a_released_file_gives_its_recorded_results(name):
    check(name)


@pytest.mark.parametrize("name", SECOND_FITS)
def test_a_file_of_format_2_gives_its_recorded_results(name):
    check(name, FOLDER / "v2")


@pytest.mark.parametrize("name", THIRD_FITS)
def test_a_file_of_format_3_gives_its_recorded_results(name):
    check(name, FOLDER / "v3")


@pytest.mark.parametrize("saved", json.loads((FOLDER / "cases-v1.json").read_text("utf-8")))
def test_a_released_case_goes_on_as_it_did(saved):
    policy = acquire.load(FOLDER / f"{saved['policy']}.safetensors")
    case = play(policy.resume(saved["case"]), saved["row"])
    assert (case.queries, case.cost) == (saved["queries"], saved["cost"])
    beliefs = [step.prediction for step in case.steps]
    np.testing.assert_allclose(beliefs, saved["beliefs"], rtol=1e-6, atol=1e-8)
