"""Tail probabilities against exact sums and published values."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from streamsel.inference.event_tests import BernoulliTest, _bernoulli_tail
from streamsel.inference.honest import EmpiricalLaw, Scored
from streamsel.inference.saddlepoint import atoms_of, binned
from streamsel.inference.tails import (
    log_bennett_bound,
    log_chi_squared_tail,
    log_normal_tail,
    log_student_tail,
    squared_deviate,
)


def uncompressed(cumulant, s, limit):
    """r* for one tail, from the whole cumulant function by numerical search."""
    t = optimize.minimize_scalar(lambda t: cumulant(t) - t * s, bounds=(0, limit)).x
    curvature = (cumulant(t + 1e-4) - 2 * cumulant(t) + cumulant(t - 1e-4)) / 1e-8
    w = np.sqrt(2 * (t * s - cumulant(t)))
    return special.log_ndtr(-w - np.log(t * np.sqrt(curvature) / w) / w)


def both_tails(cumulant, s, limit):
    near, far = uncompressed(cumulant, s, limit), uncompressed(lambda t: cumulant(-t), s, limit)
    return np.logaddexp(near, far)


def bernoulli_log_p(chances, multipliers, score):
    """From the binned rows. With these constants the multipliers are binned as they are."""
    rows = Scored(None, None, 1.0, events=np.zeros(len(chances), bool), mean=chances)
    atoms = atoms_of(BernoulliTest(8, 0.5).sums(rows, multipliers)[0])
    return _bernoulli_tail(atoms.values, atoms.chances, atoms.counts, score)[0]


def test_bennetts_bound_has_its_known_value():
    assert np.exp(log_bennett_bound(3.5, 0.05)) == pytest.approx(0.0030396, abs=5e-8)


def test_bennetts_bound_serves_where_the_saddlepoint_has_no_root():
    log_p = bernoulli_log_p(np.full(16, 0.5), np.ones(16), 8.0)
    assert log_p == pytest.approx(np.log(2) + log_bennett_bound(4, 0.25))
    assert log_p > np.log(2 * 0.5**16)


@pytest.mark.parametrize("events", [5, 9, 20])
def test_a_sum_of_rare_events_has_the_binomial_tail(events):
    log_p = bernoulli_log_p(np.full(30, 0.02), np.ones(30), events - 0.6)
    beyond, from_here = stats.binom.logsf([events, events - 1], 30, 0.02)
    assert beyond < log_p < from_here


def test_one_surprising_row_is_worth_no_more_than_its_chance():
    rng = np.random.default_rng(0)
    chances, multipliers = rng.uniform(0.005, 0.05, 1000), 1e-3 * rng.standard_normal(1000)
    for row in range(30):
        lone = np.where(np.arange(1000) == row, 1.0, multipliers)
        log_p = bernoulli_log_p(chances, lone, 1 - chances[row])
        assert log_p > np.log(chances[row] / 3)


@pytest.mark.parametrize("deviate", [3, 6, 12])
def test_compression_keeps_the_bernoulli_tail(deviate):
    rng = np.random.default_rng(0)
    a, mu = rng.standard_t(4, 3000), special.expit(-np.abs(3 * rng.standard_normal(3000)))
    s = deviate * np.sqrt(a**2 @ (mu * (1 - mu)))
    exact = both_tails(lambda t: np.sum(np.log1p(mu * np.expm1(t * a)) - t * a * mu), s, 3)
    assert bernoulli_log_p(mu, a, s) == pytest.approx(exact, rel=0.015)


@pytest.mark.parametrize("deviate", [3, 6, 12])
def test_compression_keeps_the_empirical_tail(deviate):
    rng = np.random.default_rng(0)
    a, r = rng.exponential(size=300) - 1, np.exp(rng.standard_normal(300))
    r -= r.mean()
    s = deviate * np.sqrt(a @ a) * r.std()
    exact = both_tails(
        lambda t: np.sum(special.logsumexp(t * np.outer(a, r), axis=1) - np.log(300)), s, 2
    )
    assert EmpiricalLaw(binned(a, 1.0), binned(r, 1.0), s).both_tails(s) == pytest.approx(
        exact, rel=0.005
    )


def test_far_tails_join_up_with_the_near_ones():
    assert log_student_tail(3.0, 7.5) == pytest.approx(np.log(2 * stats.t.sf(3, 7.5)))
    assert log_student_tail(37.5, 1e5) == pytest.approx(np.log(2 * stats.t.sf(37.5, 1e5)), abs=0.01)
    assert log_chi_squared_tail(1450, 25) == pytest.approx(stats.chi2.logsf(1450, 25), abs=0.01)
    assert -np.inf < log_student_tail(1e12, 1e6) < log_student_tail(1e3, 1e6) < -1e5
    assert squared_deviate(float(log_normal_tail(5000.0))) == pytest.approx(5000)
