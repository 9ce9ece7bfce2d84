"""Published values, an independent implementation, and the classical procedures."""

import numpy as np
import pytest

from streamsel import rules
from streamsel.investing.investor import Investor
from streamsel.investing.rules import universal_sum
from tests.investing.own_rules import Constant


def levels_met(investor, p_values):
    levels = []
    for p in p_values:
        levels.append(investor.level)
        investor.test(p)
    return levels


def test_universal_constants():
    assert universal_sum(1) == pytest.approx(3.387735532, abs=1e-9)
    assert universal_sum(20) == pytest.approx(0.33460018, abs=1e-8)
    shares = Investor("universal").levels(31) / 0.05
    assert shares[[0, 30]] == pytest.approx([0.614384, 0.000793], abs=5e-7)


def test_the_offset_rule_is_the_tail_of_the_plain_one():
    tail = Investor("universal").levels(119)[19:] * 3.387735532 / 0.33460018
    np.testing.assert_allclose(Investor(rules.Universal(offset=20)).levels(100), tail, rtol=1e-7)


def test_geometric_shares_stay_exact_far_below_the_rounding_of_the_stake():
    expected = 0.05 * 0.25 * 0.75 ** np.arange(1000)
    np.testing.assert_allclose(Investor(rules.Geometric(0.25)).levels(1000), expected, rtol=1e-11)


def test_uniform_divides_the_stake_among_the_tests_left():
    stake = 0.05 - 2 * 0.01 + 0.05
    investor = Investor("uniform", n_tests=5)
    assert levels_met(investor, [1, 0, 1, 1, 1]) == pytest.approx([0.01] * 2 + [stake / 3] * 3)
    assert investor.wealth == pytest.approx(0, abs=1e-16)


def test_zhou_never_resets_its_count():
    assert levels_met(Investor("zhou"), [1, 0, 1]) == pytest.approx(
        [0.05 / 2, 0.025 / 4, (0.025 * 3 / 4 + 0.05) / 6]
    )


def test_wealth_only_universal():
    bids = Investor("wealth-universal", wealth=1).levels(3)
    assert [f"{bid:.4g}" for bid in bids] == ["0.3691", "0.1309", "0.06932"]
    assert Investor("wealth-universal").level == pytest.approx(3.4e-9, abs=5e-11)


@pytest.mark.parametrize(
    ("rule", "p_values", "levels"),
    [
        ("foster-stine", [1e-7, 3e-4, 0.1, 6e-4, 0.5], [0.025, 0.05, 0.075, 0.022973, 0.059459]),
        ("lord++", [1e-7, 0.1, 0.00025, 0.07], [0.000268, 0.002466, 0.000573, 0.003163]),
        ("saffron", [1e-7, 3e-4, 0.1, 6e-4], [0.005469, 0.010937, 0.021875, 0.021875]),
        ("addis", [1e-7, 3e-4, 0.1, 6e-4], [0.002734, 0.005469, 0.010937, 0.010937]),
        ("lond", [1e-7, 0.1, 6e-4], [0.002676, 0.001164, 0.000991]),
    ],
)
def test_published_levels(rule, p_values, levels):
    assert levels_met(Investor(rule), p_values) == pytest.approx(levels, abs=5e-7)


@pytest.mark.parametrize(
    ("accounting", "after_failure", "after_rejection"),
    [("level", 0.04, 0.08), ("odds", 0.05 - 1 / 99, 0.1 - 1 / 99)],
)
def test_accountings(accounting, after_failure, after_rejection):
    investor = Investor(Constant(0.01), accounting=accounting)
    assert not investor.test(0.011)
    assert investor.wealth == pytest.approx(after_failure)
    assert investor.test(0.01)
    assert investor.wealth == pytest.approx(after_rejection)


def online_fdr(rule):
    from online_fdr.p_values.investing.addis.addis import Addis
    from online_fdr.p_values.investing.lond.lond import Lond
    from online_fdr.p_values.investing.lord.plus_plus import LordPlusPlus
    from online_fdr.p_values.investing.saffron.saffron import Saffron

    if rule.name == "saffron":
        return Saffron(0.05, 0.025, rule.candidate)
    if rule.name == "addis":
        return Addis(0.05, 0.025, rule.candidate, rule.discard)
    return Lond(0.05) if rule.name == "lond" else LordPlusPlus(0.05, 0.005)


@pytest.mark.parametrize(
    "rule",
    [
        rules.Lord(),
        rules.Lond(),
        rules.Saffron(),
        rules.Saffron(candidate=0.05),
        rules.Addis(),
        rules.Addis(candidate=0.1, discard=0.8),
    ],
    ids=repr,
)
def test_online_rules_match_the_online_fdr_package(rule):
    random = np.random.default_rng(0)
    p_values = random.random(300) ** np.where(random.random(300) < 0.3, 12, 1)
    ours, theirs = Investor(rule), online_fdr(rule)
    for p in p_values.tolist():
        level = ours.level
        assert ours.test(p) == theirs.test_one(p)
        # The package gives no level for a p-value that ADDIS discards.
        if p <= getattr(rule, "discard", 1):
            assert level == pytest.approx(theirs.last_rejection_threshold, rel=1e-9)
    assert ours.rejected > 20


@pytest.mark.parametrize("accounting", ["level", "odds"])
def test_spending_everything_under_the_global_null(accounting):
    class AllIn(rules.SpendingRule):
        def levels(self, account, m):
            return account.level_for(account.wealth) * (np.arange(m) == 0)

    random, alpha, counts = np.random.default_rng(1), 0.3, []
    for _ in range(4000):
        investor = Investor(AllIn(), alpha=alpha, accounting=accounting)
        while investor.test(random.random()):
            pass
        counts.append(investor.rejected)
    error = np.std(counts) / np.sqrt(len(counts))
    assert np.mean(counts) == pytest.approx(alpha / (1 - alpha), abs=3 * error)


def mixture(seed, m=60):
    random = np.random.default_rng(seed)
    return random.random(m) ** np.where(random.random(m) < 0.4, 7, 1)


@pytest.mark.parametrize("seed", range(5))
def test_investing_reproduces_bonferroni(seed):
    p = mixture(seed)
    bonferroni = p <= 0.05 / len(p)
    assert bonferroni.any()
    np.testing.assert_array_equal(Investor(Constant(0.05 / len(p))).test_many(p), bonferroni)
    assert Investor("uniform", n_tests=len(p)).test_many(p)[bonferroni].all()


def step_down_by_investing(p, alpha):
    found, wealth, passed = np.zeros(len(p), dtype=bool), alpha, 0.0
    while not found.all() and (bar := (found.sum() + 1) * alpha / len(p)) > passed:
        investor = Investor(Constant((bar - passed) / (1 - passed)), alpha=alpha, wealth=wealth)
        found[~found] = investor.test_many((p[~found] - passed) / (1 - passed))
        wealth, passed = investor.wealth, bar
    return found


@pytest.mark.parametrize("alpha", [0.05, 0.3])
@pytest.mark.parametrize("seed", range(10))
def test_investing_reproduces_step_down_fdr(seed, alpha):
    p = mixture(seed)
    count = np.cumprod(np.sort(p) <= alpha * np.arange(1, len(p) + 1) / len(p)).sum()
    assert count > np.sum(p <= alpha / len(p))
    np.testing.assert_array_equal(step_down_by_investing(p, alpha), p <= np.sort(p)[count - 1])
