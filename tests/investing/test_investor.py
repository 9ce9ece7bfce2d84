import subprocess
import sys

import numpy as np
import pytest

from streamsel import StreamselError, StreamselWarning, rules
from streamsel.investing.investor import Investor
from tests.investing.own_rules import Constant, Halving


@pytest.mark.parametrize("p", [-0.1, 1.01, np.nan, np.inf, None, "0.1", True, [0.1]])
def test_a_bad_p_value_is_named_and_costs_nothing(p):
    investor = Investor()
    investor.test(0.5)
    before = investor.state()
    with pytest.raises(StreamselError, match="p-value of test 2"):
        investor.test(p)
    assert investor.state() == before


def test_a_batch_with_a_bad_p_value_is_refused_whole():
    investor = Investor()
    with pytest.raises(StreamselError, match="test 3 is nan"):
        investor.test_many([0.001, 0.5, np.nan])
    for bad in ([[0.1]], ["0.1"], [0.1, [0.2]], 0.1):
        with pytest.raises(StreamselError, match="one-dimensional"):
            investor.test_many(bad)
    assert investor.test_many([]).size == investor.tested == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"alpha": alpha}, "alpha must") for alpha in (0, 1, 5, np.nan, "0.05", None)),
        *(({"wealth": wealth}, "wealth must") for wealth in (-1, np.inf, np.nan)),
        ({"n_tests": 2.5}, "n_tests must"),
        ({"accounting": "odd"}, "Did you mean 'odds'"),
        ({"rule": "univrsal"}, "Did you mean 'universal'"),
        ({"rule": "geometric-2"}, "between 0 and 1"),
        ({"rule": "universal-0"}, "at least 1"),
        ({"rule": rules.Zhou}, r"write Zhou\(\)"),
        ({"rule": len}, "SpendingRule"),
        ({"rule": "uniform"}, "how many tests"),
        ({"rule": "revisiting"}, "only inside select"),
        ({"rule": "saffron", "accounting": "odds"}, "accounting of its own"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(StreamselError, match=message):
        Investor(**options)


def test_addis_needs_a_window():
    with pytest.raises(StreamselError, match="larger than candidate"):
        rules.Addis(candidate=0.6)


@pytest.mark.parametrize(
    ("level", "message"),
    [(0.06, "wealth then is 0.05"), (np.inf, "bids inf"), (-0.01, "at least 0"), (np.nan, "nan")],
)
def test_a_rule_with_an_impossible_level(level, message):
    with pytest.raises(StreamselError, match=message):
        Investor(Constant(level))


@pytest.mark.parametrize("answer", [0.01, None, "low", [0.01, 0.01]])
def test_a_rule_with_the_wrong_shape(answer):
    class Misshapen(rules.SpendingRule):
        def levels(self, account, m):
            return answer

    with pytest.raises(StreamselError, match="array of m numbers"):
        Investor(Misshapen())


def test_overspending_names_the_test_and_charges_nothing():
    investor = Investor(Constant(1e-6))
    with pytest.raises(StreamselError, match="on test 50001"):
        investor.fail(60_000)
    assert (investor.tested, investor.wealth) == (0, 0.05)


def test_a_batch_is_not_blamed_for_bids_that_a_rejection_pays_for():
    p = [0.5, 0.001, 0.5, 0.001, 0.5, 0.5]
    assert Investor(Constant(0.02)).test_many(p).tolist() == [value < 0.02 for value in p]
    investor = Investor(Constant(0.02))
    with pytest.raises(StreamselError, match="on test 6"):
        investor.test_many([0.001] + [0.5] * 5)
    assert investor.tested == 0


def test_levels_stop_at_one():
    investor = Investor("universal", wealth=10)
    assert investor.level == 1
    assert investor.test(1.0)
    assert investor.wealth == pytest.approx(9.05)


def test_a_forfeit_shrinks_later_levels_in_proportion():
    investor = Investor("universal")
    investor.fail(3)
    before = investor.levels(50)
    investor.forfeit(investor.wealth * 0.75)
    np.testing.assert_allclose(investor.levels(50), before / 4)
    investor.forfeit(np.inf)
    assert (investor.wealth, investor.level) == (0, 0)
    assert not investor.test(0.0)
    with pytest.raises(StreamselError, match="at least 0"):
        investor.forfeit(-1)


def test_a_forfeit_trims_a_rule_that_ignores_it():
    investor = Investor(Constant(0.01))
    investor.forfeit(0.025)
    assert investor.levels(5) == pytest.approx([0.01, 0.01, 0.005, 0, 0])


def test_the_uniform_rule_warns_once_beyond_its_count():
    investor = Investor(rules.Uniform(n_tests=2))
    investor.test_many([0.5, 0.0])
    with pytest.warns(StreamselWarning, match="told of 2 tests"):
        assert not investor.test(1e-9)
    assert not investor.test(1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rule": "Zhou()"}, "same rule"),
        ({"alpha": 0.1}, "same alpha"),
        ({"accounting": "odds"}, "same accounting"),
        ({"wealth": -1}, "wealth must"),
        ({"tested": None}, "tested must"),
    ],
)
def test_a_foreign_state_is_refused(change, message):
    investor = Investor()
    with pytest.raises(StreamselError, match=message):
        investor.restore(investor.state() | change)
    with pytest.raises(StreamselError, match="not an investor's state"):
        investor.restore({})


def test_memory_must_be_json():
    class Hoarding(Halving):
        def remember(self, account, p):
            return {1, 2}

    investor = Investor(Hoarding())
    investor.reject()
    with pytest.raises(StreamselError, match="not JSON"):
        investor.state()


def test_a_plain_class_has_a_stable_repr():
    class Tuned(Halving):
        def __init__(self, rate):
            self.rate, self.shape = rate, lambda i: i

    assert (Tuned(0.5).name, repr(Tuned(0.5))) == ("Tuned", "Tuned(rate=0.5)")


def test_rules_and_risk_import_nothing_heavy():
    code = "import sys, streamsel.rules, streamsel.risk; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert not {b"matplotlib", b"scipy.stats"} & set(loaded.split())
