"""Series, panels and uneven clusters: oracles, invariances, and small runs of their workload."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm

import streamsel as ss
from bench.fits import fit_of
from bench.workloads import dependence as bench
from bench.workloads.dependence import autoregressive, cluster_designs, series_nulls, walks
from streamsel.inference.covariance import std_errors
from streamsel.inference.dependence.column_tests import ColumnTests
from streamsel.inference.dependence.filters import serial_filter
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.pruning import wald_log_p
from streamsel.inference.timeline import Series
from streamsel.kernels.dense import DenseColumns

N = 600
TIME = np.arange(N, dtype=float)
NULLS = series_nulls(N)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def ordered_fit(y, dependence=None, terms=None):
    return fit_of("gaussian", y, terms, dependence=dependence or Dependence(times=TIME))


@pytest.mark.parametrize("name", NULLS)
def test_the_level_holds_on_series(name, rng):
    null, p = NULLS[name], []
    for family in bench.FAMILIES:
        z = (null.candidates or null.process)(rng, 200, bench.n_rows(null)).T
        p.append(bench.p_values(bench.null_fit(rng, null, family), z, 1e-2))
    assert (np.array(p) <= 1e-2).sum() <= 16  # Six are expected.
    assert np.min(p) > 1e-5


@pytest.mark.parametrize("name", [n for n in bench.cluster_nulls() if "by both" in n])
def test_the_level_holds_on_uneven_clusters(name):
    assert bench.sizes(bench.cluster_nulls()[name], 4, ("gaussian",))[0, 0] <= 4


def test_the_same_series_fool_the_test_without_time(rng):
    y, *z = autoregressive(rng, 51, N, 0.95)
    assert (ss.p_values(np.transpose(z), y) < 1e-4).sum() > 10
    assert ss.p_values(np.transpose(z), y, time=TIME).min() > 1e-3


def test_it_is_close_to_exact_gls(rng):
    errors, *z = autoregressive(rng, 9, N, 0.9)
    y, sigma = errors + 0.1 * np.sum(z, axis=0), 0.9 ** np.abs(TIME - TIME[:, None])
    root = np.linalg.inv(np.linalg.cholesky(sigma))
    exact = [sm.OLS(root @ y, root @ sm.add_constant(x)).fit().pvalues[1] for x in z]
    ours = ss.p_values(np.transpose(z), y, time=TIME)
    np.testing.assert_allclose(np.log(ours), np.log(exact), rtol=0.3, atol=0.5)


@pytest.mark.parametrize("design", list(cluster_designs())[:2])
def test_a_few_large_clusters_leave_the_power(design):
    assert bench.cluster_power(cluster_designs()[design], 30) >= 0.85


def test_what_the_filter_removes_is_found_in_the_levels(rng):
    y = autoregressive(rng, 1, N + 1, 0.7)[0]
    assert ss.p_values(y[:-1], y[1:], time=TIME) < 1e-5
    assert ss.p_values(TIME, y[1:] + 5 * TIME / N, time=TIME) < 1e-4
    assert ss.p_values(TIME % 12 == 3, y[1:] + 2 * (TIME % 12 == 3), time=TIME) < 1e-5


@pytest.mark.parametrize("lag", [1, 7])
def test_the_past_of_a_walk_is_found_and_that_of_another_walk_is_not(lag, rng):
    y, *others = walks(rng, 40, N + lag)
    p = ss.p_values(np.transpose([y, *others])[:-lag], y[lag:], time=TIME)
    assert p[0] < 1e-5 and p[1:].min() > 1e-3


def test_curves_and_steps_in_time_do_not_explain_walks(rng):
    knots = np.linspace(100, 500, 4)
    z = np.c_[np.maximum(TIME[:, None] - knots, 0), TIME[:, None] > knots, np.sin(TIME / 60)]
    assert min(ss.p_values(z, y, time=TIME).min() for y in walks(rng, 20, N)) > 3e-4


def test_steps_in_time_do_not_pass_beside_a_lag_of_the_target(rng):
    z = (TIME[:, None] // 30) == np.arange(20)
    found = (ss.p_values(z, y[7:], given=y[:-7], time=TIME) for y in walks(rng, 10, N + 7))
    assert min(p.min() for p in found) > 1e-4


def test_a_walk_in_the_model_does_not_make_a_trend_pass(rng):
    pairs = walks(rng, 60, N).reshape(30, 2, N)
    assert sum(ss.p_values(TIME, y, given=x, time=TIME)[0] < 1e-3 for y, x in pairs) <= 2


@pytest.mark.parametrize("name", ["AR(0.95)", "ties, 10 rows a time", "panel, series of 5"])
def test_the_order_of_rows_and_the_unit_of_time_do_not_matter(name, rng):
    null, order = NULLS[name], rng.permutation(N)
    errors, *z = null.process(rng, 6, N)
    y, z, times = errors + 0.2 * z[0], np.transpose(z), null.dependence.times
    clusters = null.dependence.clusters
    expected = ss.p_values(z, y, time=times, cluster=clusters)
    stamps = np.datetime64("2021-03-01", "ms") + (20 * times).astype(int)
    clusters = None if clusters is None else clusters[order]
    shuffled = ss.p_values(z[order], y[order], time=stamps[order], cluster=clusters)
    np.testing.assert_allclose(shuffled, expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["gaps in a season", "ties, 10 rows a time", "panel, series of 5"])
def test_a_filter_whitens_and_has_its_transpose(name, rng):
    null = NULLS[name]
    series = Series.of(null.dependence.times, null.dependence.clusters)
    errors = null.process(rng, 1, N)[0]
    found = serial_filter(series, errors - errors.mean())
    np.testing.assert_allclose(found.transposed(np.eye(N)), found(np.eye(N)).T, atol=1e-12)
    left = series.cells.means(found(errors[:, None])[:, 0])
    assert abs(series.correlations(left, left)[1]) < 0.25


def test_independent_residuals_get_no_filter(rng):
    assert serial_filter(Series.of(TIME), rng.standard_normal(N)) is None


@pytest.mark.parametrize("exact", [True, False])
def test_screens_show_a_winner_that_the_plain_score_hides(exact, rng):
    z = np.c_[rng.standard_normal(N), walks(rng, 30, N).T, np.full(N, np.nan)]
    y = walks(rng, 1, N)[0] + 0.4 * z[:, 0]
    assert ColumnTests(ordered_fit(y, Dependence())).classical(z[:, :-1]).argmin() < 3
    tester = ColumnTests(ordered_fit(y))
    (screen,) = pickle.loads(pickle.dumps(tester.column_screens(rng, exact=exact)))
    scores = screen.scores(DenseColumns(z), lambda at: False)[0]
    assert np.isnan(scores[-1])
    assert scores[0] == pytest.approx(tester.classical(z[:, :1])[0]) and scores[0] > 50


def test_a_term_that_only_the_innovations_show_is_not_pruned(rng):
    z, noise = rng.standard_normal((2, N))
    fit = ordered_fit(walks(rng, 1, N)[0] + 0.4 * z, terms=np.c_[z, noise])
    kept, useless = np.exp(wald_log_p(fit))
    assert kept < 1e-10 and useless > 1e-3


def test_standard_errors_allow_for_time(rng):
    slopes, errors = [], []
    for _ in range(60):
        y, z = autoregressive(rng, 2, N, 0.7)
        fit = ordered_fit(y, terms=z[:, None])
        slopes.append(fit.slopes()[1].item())
        errors.append(std_errors(fit).item())
    assert np.mean(errors) == pytest.approx(np.std(slopes), rel=0.25)


def test_the_latest_rows_are_held_out_and_no_time_is_split():
    times = np.array([5, 1, 9, 9, 2, 7, 7, 3], float)
    dependence = Dependence(times=times)
    assert times[dependence.held_out(8, 0.25, 0)].tolist() == [9, 9]
    assert times[dependence.held_out(8, 0.45, 0)].tolist() == [9, 9, 7, 7]
    assert dependence.turns(8, 0).tolist() == [3, 0, 5, 5, 1, 4, 4, 2]


def test_one_sided_tests_have_one_tail(rng):
    z = rng.standard_normal((N, 1))
    tester = ColumnTests(ordered_fit(0.15 * z[:, 0] + rng.standard_normal(N), Dependence()))
    both, (up, down) = tester.log_p(z)[0], tester.log_p(np.c_[z, -z], upper=True)
    assert both - np.log(2) <= up < both and down == 0


@pytest.mark.parametrize(
    ("count", "message"), [(3, "too few to test anything"), (6, "constant within each cluster")]
)
def test_too_few_clusters_are_remarked(count, message, rng):
    with pytest.warns(ss.StreamselWarning, match=message):
        ss.p_values(rng.standard_normal(N), rng.standard_normal(N), cluster=TIME % count)
