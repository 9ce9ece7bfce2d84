"""Policies that a release saved give the results that it recorded."""

import pytest

from streamsel import acquire
from tests.fixtures.policies.record import FITS
from tests.fixtures.policies.results import check


def test_every_method_has_a_file():
    assert set(acquire.methods.METHODS) <= set(FITS)


@pytest.mark.parametrize("name", FITS)
def test_a_released_file_gives_its_recorded_results(name):
    check(name)
