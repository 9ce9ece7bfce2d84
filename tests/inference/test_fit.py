"""The fit against statsmodels, and under changes that must not matter."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from bench import fits
from streamsel.errors import StreamselError
from streamsel.inference.basis import standardise
from streamsel.inference.covariance import std_errors, unbounded
from streamsel.inference.dependence.column_tests import ColumnTests
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.family import Family, family_named
from streamsel.inference.fit import fit_columns
from streamsel.inference.pruning import wald_log_p

N = 600
ORACLES = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
}
FAMILIES = [*ORACLES, "multinomial"]


def sample(family, seed=0, n=N):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, 8)) + 0.5 * rng.standard_normal((n, 1))
    eta = x[:, :3] @ [0.7, -0.5, 0.4]
    y = {
        "gaussian": eta + rng.standard_normal(n),
        "binomial": eta + rng.logistic(size=n) > 0.5,
        "poisson": rng.poisson(np.exp(eta) * rng.gamma(4, 0.5, n)),
        "multinomial": (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(axis=1),
    }[family]
    return x * np.arange(1, 9) + 3, y.astype(float)


def fit_of(family, x, y, **options):
    fit = fits.fit_of(family, y, x, **options)
    assert fit.size == x.shape[1]
    return fit.polished().renewed()


def stacked(fit):
    return np.vstack(fit.slopes())


def deviance(fit):
    return fit.response.likelihood.deviance(fit.design.held().point(fit.coefficients))


@pytest.mark.parametrize("family", ORACLES)
@pytest.mark.parametrize("weighted", [False, True])
def test_coefficients_deviance_and_wald_tests_match_statsmodels(family, weighted):
    x, y = sample(family)
    weights = np.random.default_rng(1).uniform(0.2, 3, N) if weighted else np.ones(N)
    fit = fit_of(family, x[:, :5], y, weights=7 * weights)
    design = sm.add_constant(x[:, :5])
    model = sm.GLM(y, design, ORACLES[family], var_weights=weights / weights.mean())
    oracle = model.fit(scale=None if family == "binomial" else "X2", use_t=family == "gaussian")
    np.testing.assert_allclose(stacked(fit)[:, 0], oracle.params, rtol=1e-4)
    assert deviance(fit) == pytest.approx(oracle.deviance, rel=1e-6)
    deviates = stats.norm.isf(oracle.pvalues[1:] / 2)
    if weighted:
        sandwich = model.fit(cov_type="HC0").bse * np.sqrt(N / (N - 6))
        deviates /= np.maximum(sandwich / oracle.bse, 1)[1:]
    np.testing.assert_allclose(wald_log_p(fit), np.log(2 * stats.norm.sf(deviates)), rtol=3e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_repeating_rows_within_clusters_gives_pruning_no_more_evidence(family):
    x, y = sample(family)
    rows = np.repeat(np.arange(N), 20)
    once = wald_log_p(fit_of(family, x[:, :5], y))
    ignored = wald_log_p(fit_of(family, x[rows, :5], y[rows]))
    clustered = wald_log_p(fit_of(family, x[rows, :5], y[rows], dependence=Dependence(rows)))
    assert (ignored[:3] < 10 * once[:3]).all()
    assert (clustered[:3] < np.log(1e-3)).all()
    assert (clustered[:3] > 2 * once[:3]).all()
    assert (clustered[3:] > np.log(1e-2)).all()


@pytest.mark.parametrize("family", ORACLES)
def test_standard_errors_match_the_sandwich_of_statsmodels(family):
    x, y = sample(family)
    model = sm.GLM(y, sm.add_constant(x[:, :4]), ORACLES[family])
    plain = model.fit(cov_type="HC0").bse[1:] * np.sqrt(N / (N - 5))
    np.testing.assert_allclose(std_errors(fit_of(family, x[:, :4], y))[:, 0], plain, rtol=1e-4)
    groups = np.arange(N) % 40
    clustered = model.fit(cov_type="cluster", cov_kwds={"groups": groups}).bse[1:]
    errors = std_errors(fit_of(family, x[:, :4], y, dependence=Dependence(groups)))[:, 0]
    np.testing.assert_allclose(errors, clustered, rtol=1e-4)


def test_multinomial_matches_statsmodels():
    x, y = sample("multinomial")
    fit = fit_of("multinomial", x[:, :4], y)
    model = sm.MNLogit(y, sm.add_constant(x[:, :4]))
    oracle = model.fit(disp=0)
    ours = stacked(fit)
    np.testing.assert_allclose(ours.sum(axis=1), 0, atol=1e-12)
    np.testing.assert_allclose(ours[:, 1:] - ours[:, :1], oracle.params, rtol=1e-3, atol=1e-4)
    assert deviance(fit) == pytest.approx(-2 * oracle.llf, rel=1e-6)
    covariance = np.asarray(oracle.cov_params())
    scores = model.score_obs(oracle.params.ravel(order="F"))
    robust = covariance @ scores.T @ scores @ covariance * N / (N - 5)
    centring = (np.eye(3) - 1 / 3)[:, 1:]
    for term in range(1, 5):
        block = np.ix_([term, term + 5], [term, term + 5])
        errors = np.sqrt(np.diag(centring @ robust[block] @ centring.T))
        np.testing.assert_allclose(std_errors(fit)[term - 1], errors, rtol=1e-3)
        wald = oracle.params[term] @ np.linalg.solve(covariance[block], oracle.params[term])
        # Pruning takes each class's curvature apart from the others'.
        assert wald_log_p(fit)[term - 1] == pytest.approx(-wald / 2, rel=0.2, abs=1)


def test_with_many_classes_wald_tests_tell_signal_from_noise():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1500, 4))
    effects = np.zeros((4, 10))
    effects[0], effects[1, 3] = rng.standard_normal(10), 0.8
    y = (x @ effects + rng.gumbel(size=(1500, 10))).argmax(axis=1)
    log_p = wald_log_p(fit_of("multinomial", x, y))
    assert (log_p[:2] < np.log(1e-8)).all()
    assert (log_p[2:] > np.log(1e-2)).all()


@pytest.mark.parametrize("family", ORACLES)
def test_classical_is_the_score_test(family):
    x, y = sample(family)
    oracle = sm.GLM(y, sm.add_constant(x[:, :2]), ORACLES[family]).fit()
    dispersion = 1 if family == "binomial" else oracle.pearson_chi2 / oracle.df_resid
    expected = [
        np.ravel(oracle.score_test(exog_extra=x[:, [j]])[0])[0] * oracle.scale / dispersion
        for j in range(2, 8)
    ]
    np.testing.assert_allclose(
        ColumnTests(fit_of(family, x[:, :2], y)).classical(x[:, 2:]), expected, rtol=3e-3
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_channels_keep_their_contract(family):
    x, y = sample(family)
    fit = fit_of(family, x[:, :3], y, weights=np.linspace(1, 3, N))
    statistics = []
    for channel in fit.channels:
        basis, swept = channel.basis(), channel.swept(standardise(x[:, 3:]))[0].T
        np.testing.assert_allclose(basis.T * channel.weight @ basis, np.eye(4), atol=1e-10)
        assert np.ptp(basis[:, 0]) < 1e-12
        np.testing.assert_allclose(channel.residual @ sm.add_constant(x[:, :3]), 0, atol=1e-8)
        np.testing.assert_allclose(basis.T * channel.weight @ swept, 0, atol=1e-9)
        variance = channel.dispersion * channel.weight @ swept**2
        statistics.append((channel.residual @ swept) ** 2 / variance)
    np.testing.assert_allclose(
        ColumnTests(fit).classical(x[:, 3:]), np.max(statistics, axis=0), rtol=1e-7
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_removing_terms_reaches_the_same_fit_as_starting_afresh(family):
    x, y = sample(family)
    fit = fit_of(family, x[:, [5, 0, 6, 1, 2, 7]], y).without(3).without(1).without(4)
    fresh = fit_of(family, x[:, :3], y)
    np.testing.assert_allclose(stacked(fit.polished()), stacked(fresh), atol=1e-5)
    np.testing.assert_allclose(ColumnTests(fit).log_p(x), ColumnTests(fresh).log_p(x), atol=0.02)


def test_many_terms_are_fitted_exactly():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((200, 70)), rng.standard_normal(200)
    expected = np.linalg.lstsq(sm.add_constant(x), y)[0]
    np.testing.assert_allclose(stacked(fit_of("gaussian", x, y))[:, 0], expected, atol=1e-10)


@pytest.mark.parametrize("family", FAMILIES)
def test_columns_in_the_span_are_refused_and_score_nothing(family):
    x, y = sample(family)
    fit = fit_of(family, x[:, :3], y)
    jitter = np.where(y > y.mean(), 0.1 + 0.2, 0.3)
    useless = np.column_stack(
        [x[:, 0] - 2 * x[:, 2], 1e12 + x[:, 1], np.zeros(N), np.full(N, 0.1), jitter]
    )
    assert not ColumnTests(fit).classical(useless).any()
    assert not ColumnTests(fit).log_p(useless).any()
    assert (
        fit_columns(fit.response.sample, [*x.T[:3], *useless.T])[1].tolist()
        == [True] * 3 + [False] * 5
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_results_ignore_scale_layout_and_company(family):
    x, y = sample(family)
    fit, z = fit_of(family, x[:, :2], y), x[:, 2]
    copies = np.column_stack([z * 1e30, z * 1e-30, -z * 1e250, z * 1e-250, 1e9 + z, x[:, 5]])
    for method in (ColumnTests(fit).classical, ColumnTests(fit).log_p):
        alone = method(z[:, None])[0]
        np.testing.assert_allclose(method(copies)[:5], alone, rtol=1e-5)
        np.testing.assert_allclose(method(np.asfortranarray(copies)), method(copies), rtol=1e-9)
    scaled = fit_of(family, x[:, :2] * [1e30, 1e-30], y)
    np.testing.assert_allclose(stacked(scaled) * [[1], [1e30], [1e-30]], stacked(fit), atol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_results_ignore_the_unit_of_the_target(family, unit):
    x, y = sample(family)
    expected = ColumnTests(fit_of(family, x[:, :2], y)).log_p(x)
    np.testing.assert_allclose(
        ColumnTests(fit_of(family, x[:, :2], y * unit)).log_p(x), expected, atol=0.01
    )


def test_a_nearly_collinear_candidate_is_found():
    rng = np.random.default_rng(0)
    x, hidden, noise = rng.standard_normal((3, N))
    fit = fit_of("gaussian", x[:, None], x + hidden + noise)
    z = (x + 1e-5 * hidden)[:, None]
    assert ColumnTests(fit).classical(z) == pytest.approx(
        ColumnTests(fit).classical(hidden[:, None]), rel=1e-6
    )
    assert ColumnTests(fit).log_p(z)[0] < -100


@pytest.mark.parametrize("family", FAMILIES)
def test_honest_is_never_below_classical(family):
    x, y = sample(family)
    fit = fit_of(family, x[:, :1], y)
    z = np.column_stack([x, np.exp(x / 4), x > 7, y])
    classical = np.log(2 * len(fit.channels)) + stats.norm.logsf(
        np.sqrt(ColumnTests(fit).classical(z))
    )
    log_p = ColumnTests(fit).log_p(z)
    assert (log_p >= np.minimum(classical, 0) - 1e-6).all()
    assert np.isfinite(log_p).all()


@pytest.mark.parametrize("n", [30, 600, 20_000])
@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_separation_gives_a_finite_model_that_keeps_its_term(family, n):
    x = np.random.default_rng(0).standard_normal((n, 2))
    y = np.digitize(x[:, 0], [0.0] if family == "binomial" else [-0.5, 0.5])
    fit = fit_of(family, x[:, :0], y)
    assert not fit.separated
    assert ColumnTests(fit).log_p(x)[0] < np.log(1e-3)
    fit = fit_of(family, x[:, :1], y)
    # With few rows, the prior on several classes leaves the rows at a boundary in doubt.
    assert fit.separated == fit.saturated == (family == "binomial" or n > 600)
    assert np.isfinite(stacked(fit)).all()
    assert np.isfinite(std_errors(fit)).all()
    assert wald_log_p(fit)[0] < np.log(1e-3)


@pytest.mark.parametrize("family", ["binomial", "poisson", "multinomial"])
def test_a_term_that_marks_a_pure_group_survives_pruning(family):
    x, y = sample(family)
    group = np.arange(N) < 60
    y[group] = 0
    fit = fit_of(family, np.column_stack([group, x[:, :3]]), y)
    assert not fit.saturated
    assert np.abs(stacked(fit)).max() < 30
    assert wald_log_p(fit)[0] < np.log(1e-6)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("family", ["binomial", "poisson", "multinomial"])
def test_a_pure_group_makes_its_term_unbounded_and_uncertain(family, weighted):
    x, y = sample(family, n=3000)
    group = np.arange(len(y)) < 60
    y[group] = 0
    weights = np.random.default_rng(1).uniform(0.2, 3, len(y)) if weighted else None
    fit = fit_of(family, np.column_stack([1000.0 * group, x[:, :3]]), y, weights=weights)
    assert not fit.separated
    assert unbounded(fit).tolist() == [True, False, False, False]
    deviates = np.abs(fit.slopes()[1] / std_errors(fit)).max(axis=1)
    assert deviates[0] < 2
    assert deviates[1:].min() > 5


def test_terms_that_mark_a_pure_group_only_together_are_both_unbounded():
    x, y = sample("binomial")
    y[:30] = 1
    rows = np.arange(N)
    fit = fit_of("binomial", np.column_stack([rows < 200, (rows >= 30) & (rows < 200), x[:, 0]]), y)
    assert unbounded(fit).tolist() == [True, True, False]


@pytest.mark.parametrize("family", FAMILIES)
def test_small_units_an_outlier_and_a_nearly_pure_group_are_bounded(family):
    x, y = sample(family, n=3000)
    group = np.arange(len(y)) < 200
    y[group] = 0
    y[:2] = 1, y.max()
    if family == "binomial":
        x[-1, 0], y[-1] = 1e6, 1
    fit = fit_of(family, np.column_stack([group, x[:, :4] * [1, 1e-6, 1, 1]]), y)
    assert unbounded(fit).tolist() == [False] * 5


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_an_exact_fit_is_saturated_and_knows_its_redundant_term(family):
    x, _ = sample(family)
    fit = fit_of(family, x[:, :2], family_named(family).mean(1 + x[:, 1] / 3))
    assert fit.saturated
    assert not fit.separated
    assert not ColumnTests(fit).log_p(x).any()
    redundant, needed = wald_log_p(fit)
    assert redundant > np.log(1e-3)
    assert needed < -100


def test_running_out_of_rows_saturates():
    x, y = sample("gaussian", n=8)
    assert not fit_of("gaussian", x[:, :5], y).saturated
    assert fit_of("gaussian", x[:, :6], y).saturated


def test_a_class_with_one_member_is_fitted():
    x, y = sample("multinomial")
    y[0] = 3
    fit = fit_of("multinomial", x[:, :2], y)
    intercept, slopes = fit.slopes()
    shares = fit.response.family.mean(intercept + x[:, :2] @ slopes).mean(axis=0)
    np.testing.assert_allclose(shares, np.bincount(y.astype(int)) / N, atol=1e-5)
    own_row = (np.arange(N) == 0)[:, None].astype(float)
    assert ColumnTests(fit).log_p(own_row)[0] > np.log(1e-3)


def test_copies_of_rows_in_clusters_add_no_evidence():
    x, y = sample("gaussian", n=150)
    once = ColumnTests(fits.fit_of("gaussian", y)).log_p(x)
    rows = np.arange(150).repeat(6)
    copied = ColumnTests(fits.fit_of("gaussian", y[rows], dependence=Dependence(rows))).log_p(
        x[rows]
    )
    assert (copied >= 1.25 * once - 0.1).all()
    assert copied[0] < np.log(1e-4)


class Gamma(Family):
    name = "gamma"

    def mean(self, eta):
        return np.exp(np.clip(eta, -300, 300))

    def link(self, mu):
        return np.log(mu)

    def variance(self, mu):
        return mu**2

    def slope(self, eta, mu):
        return mu

    def deviance(self, y, mu):
        ratio = y / np.ravel(mu)
        return 2 * (ratio - 1 - np.log(ratio))


def test_a_users_family_with_its_own_link_matches_statsmodels():
    x, eta = sample("gaussian")
    y = np.exp(eta / 2)
    fit = fit_of(Gamma(), x[:, :2], y)
    oracle = sm.GLM(y, sm.add_constant(x[:, :2]), sm.families.Gamma(sm.families.links.Log())).fit()
    np.testing.assert_allclose(stacked(fit)[:, 0], oracle.params, rtol=1e-4)
    assert fit.channels[0].dispersion == pytest.approx(oracle.scale, rel=1e-3)
    assert (ColumnTests(fit).log_p(x[:, 2:]) < np.log(1e-4)).tolist() == [True] + [False] * 5


def test_a_single_cluster_is_refused():
    x, y = sample("gaussian")
    with pytest.raises(StreamselError, match="one cluster"):
        ColumnTests(fit_of("gaussian", x[:, :1], y, dependence=Dependence(np.full(N, 4)))).log_p(x)
