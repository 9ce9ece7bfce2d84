"""Policies that a release saved give the results that it recorded."""

import pytest

from streamsel import acquire
from tests.fixtures.policies.record import FITS, SECOND_FITS
from tests.fixtures.policies.results import FOLDER, check


def test_every_method_has_a_file():
    assert set(acquire.methods.METHODS) <= set(FITS)


@pytest.mark.parametrize("name", FITS)
def test_a_released_file_gives_its_recorded_results(name):
    check(name)


@pytest.mark.parametrize("name", SECOND_FITS)
def test_a_file_of_format_2_gives_its_recorded_results(name):
    check(name, FOLDER / "v2")
