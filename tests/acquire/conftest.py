import pytest

from streamsel import acquire
from tests.acquire.clinic import PRICES, clinic


@pytest.fixture(scope="session")
def policy():
    method = acquire.methods.Lookahead(width=32, steps=400, rounds=18)
    return acquire.fit(clinic(3000, 0), "ill", costs=PRICES, key="id", method=method)


@pytest.fixture(scope="session")
def patients():
    return clinic(2000, 1)
