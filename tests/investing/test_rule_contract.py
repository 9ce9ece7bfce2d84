"""What every spending rule promises, built in or not, under each accounting that it allows."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamsel import StreamselError, rules
from streamsel.investing.investor import Investor
from streamsel.investing.rules import built_in, check_for_selection, rule_named
from tests.investing.own_rules import Encouraged, Halving

ONLINE = ("lord++", "lond", "saffron", "addis")
RULES = [*(r for r in built_in().values() if r.name != "revisiting"), Halving(), Encouraged()]
CASES = [
    (rule, accounting)
    for rule in RULES
    for accounting in ([None] if rule.name in ONLINE else ["level", "odds"])
]
IN_BULK = [case for case in CASES if not case[0].needs_p_values]


def over(cases):
    return pytest.mark.parametrize("case", cases, ids=[f"{r.name}-{a}" for r, a in cases])


def investor_for(case, n_tests=5000, **options):
    return Investor(case[0], accounting=case[1], n_tests=n_tests, **options)


def stream(n=300):
    random = np.random.default_rng(3)
    return np.where(random.random(n) < 0.08, 1e-30, random.random(n))


def test_every_public_rule_is_covered_and_has_a_name():
    public = {value for value in vars(rules).values() if isinstance(value, type)}
    assert public - {rules.Account, rules.SpendingRule} == {
        type(rule) for rule in built_in().values()
    }


@pytest.mark.parametrize(
    "rule",
    [*built_in().values(), rules.Geometric(1e-5), rules.Geometric(0.25), rules.Uniform(7)],
    ids=repr,
)
def test_names_and_reprs_lead_back_to_the_rule(rule):
    assert rule_named(rule.name) == rule
    assert eval(repr(rule), vars(rules).copy()) == rule


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_selection_refuses_just_the_rules_that_need_every_p_value(rule):
    if rule.name in ("saffron", "addis", "Encouraged"):
        with pytest.raises(StreamselError, match="exact p-value of every test"):
            check_for_selection(rule)
        with pytest.raises(StreamselError, match="needs every p-value"):
            Investor(rule).fail(3)
    else:
        check_for_selection(rule)


@over(CASES)
def test_looking_ahead_changes_nothing(case):
    investor = investor_for(case)
    investor.test_many(stream(40))
    before, levels = investor.state(), investor.levels(500)
    assert investor.state() == before
    assert levels[0] == investor.level
    assert np.all((levels >= 0) & (levels <= 1))
    assert investor.levels(0).shape == (0,)


@over(IN_BULK)
def test_bulks_of_any_size_agree_with_single_tests(case):
    single, cut, whole = (investor_for(case) for _ in range(3))
    for _ in range(2):
        ahead, met = whole.levels(400), []
        for _ in range(400):
            met.append(single.level)
            single.fail()
        for m in (1, 0, 7, 300, 92):
            cut.fail(m)
        whole.fail(400)
        np.testing.assert_allclose(met, ahead, rtol=1e-12, atol=0)
        for other in (cut, whole):
            assert other.wealth == pytest.approx(single.wealth, rel=1e-12, abs=0)
            assert other.spent == pytest.approx(single.spent, rel=1e-12, abs=0)
        for investor in (single, cut, whole):
            investor.reject()


@over(CASES)
def test_many_is_one_test_after_another(case):
    single, bulk = investor_for(case), investor_for(case)
    outcomes = [single.test(p) for p in stream()]
    assert bulk.test_many(stream()).tolist() == outcomes
    assert (bulk.tested, bulk.rejected) == (300, sum(outcomes))
    assert bulk.rejected > 1
    assert (bulk.wealth, bulk.level) == pytest.approx((single.wealth, single.level), rel=1e-12)


@over(CASES)
def test_a_restored_investor_carries_on_exactly(case):
    first, second = investor_for(case), investor_for(case)
    first.test_many(stream()[:100])
    first.forfeit(first.wealth / 3)
    second.restore(json.loads(json.dumps(first.state())))
    for p in stream()[100:200]:
        assert (first.level, first.test(p)) == (second.level, second.test(p))
    assert first.state() == second.state()


STEPS = st.one_of(
    st.tuples(st.just("test"), st.floats(0, 1)),
    st.tuples(st.just("run"), st.tuples(st.sampled_from([0, 0.4, 1]), st.integers(1, 40))),
    st.tuples(st.just("forfeit"), st.floats(0, 2)),
)


@over(CASES)
@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(alpha=st.floats(1e-9, 0.99), steps=st.lists(STEPS, max_size=12))
def test_wealth_is_never_negative_and_never_appears_from_nowhere(case, alpha, steps):
    investor = investor_for(case, alpha=alpha)
    initial = investor.wealth
    for action, value in steps:
        if action == "run":
            investor.test_many(np.full(value[1], value[0]))
        elif action == "forfeit":
            investor.forfeit(value * investor.wealth)
        else:
            investor.test(value)
        assert 0 <= investor.wealth < math.inf
        assert 0 <= investor.level <= min(investor.wealth, 1) * (1 + 1e-12)
        earned = initial + alpha * investor.rejected
        if investor.rejected and case[0].name in ("lord++", "saffron", "addis"):
            earned -= initial
        assert investor.wealth + investor.spent == pytest.approx(earned, rel=1e-9)


@over(CASES)
def test_mfdr_is_controlled(case):
    random, alpha, excess = np.random.default_rng(5), 0.2, []
    for _ in range(60):
        signal = random.random(40) < 0.15
        p = np.where(signal, 1e-12, random.random(40))
        found = investor_for(case, n_tests=40, alpha=alpha).test_many(p)
        excess.append(np.sum(found & ~signal) - alpha * (found.sum() + 1))
    assert np.mean(excess) <= 3 * np.std(excess) / np.sqrt(len(excess))


@pytest.mark.parametrize("rule", ["universal-20", "geometric", "uniform"])
def test_a_hundred_million_tests(rule):
    investor = Investor(rule, n_tests=10**8)
    investor.reject()
    for m in (10**7 - 1, *[10**7] * 9):
        investor.fail(m)
        assert 0 <= investor.level <= investor.wealth < 0.1
    assert investor.tested == 10**8
    assert investor.wealth + investor.spent == pytest.approx(0.1, rel=1e-7)
