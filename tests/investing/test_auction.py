import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsel.investing.auction import OPENING, Auction


def auction(counts):
    made = Auction({"a": 1.0, "b": 0.25, "c": 0.25}, ["c"], 0.05, 0.05)
    made.open(dict(zip("abc", counts, strict=True)))
    return made


def test_a_round_costs_each_generator_its_candidates_times_the_level():
    books = auction([100, 1_000_000, 0])
    assert [purse.wealth for purse in books.purses.values()] == pytest.approx([0.04, 0.01, 0])
    price = books.price("a", math.log(1e-4))
    assert (price, books.level("a", price)) == pytest.approx((0.25 / (1 - 1e-4), 1e-4))
    assert books.level("b", price) == pytest.approx(2.5e-9, rel=1e-3)
    books.pay(price)
    assert books.wealth == pytest.approx(0.05 * (1 - price))


def test_the_price_is_at_least_the_opening_and_no_level_passes_alpha():
    books = auction([1, 0, 0])
    books.deposit(10.0, ["a"])
    assert books.price("a", -900.0) == OPENING
    assert (books.level("a", 0.9), books.price("a", math.log(0.06))) == (0.05, math.inf)


COUNTS = st.lists(st.integers(0, 10**9), min_size=3, max_size=3)


@given(st.lists(st.tuples(COUNTS, st.floats(0, 1), st.sampled_from("abcx")), max_size=30))
def test_wealth_is_never_negative_and_never_appears_from_nowhere(rounds):
    books = auction([1, 1, 1])
    for counts, fraction, winner in rounds:
        books.open(dict(zip("abc", counts, strict=True)))
        books.pay(fraction)
        books.forfeit(0.05) if winner == "x" else books.reward(winner)
        assert min(purse.wealth for purse in books.purses.values()) >= 0
    balance = sum(purse.earned - purse.spent for purse in books.purses.values())
    assert books.wealth == pytest.approx(0.05 + balance, abs=1e-12)
