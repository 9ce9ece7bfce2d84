"""Scores and tests that come from pivots and sums, against those of a model that is fitted anew."""

import numpy as np
import pytest

from bench.fits import fit_of
from streamsel.inference.dependence.column_tests import ColumnTests
from streamsel.inference.design import ArrayDesign
from streamsel.inference.path import PathTests
from streamsel.inference.tableau import Tableau


def problem(family, n=40_000, effect=0.1, seed=0):
    """Enough rows for several tiles. The first column is in the model."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, 6)) + 0.5 * rng.standard_normal((n, 1))
    eta = x[:, :4] @ [0.5, effect, effect / 2, effect / 3] - 1
    y = {
        "gaussian": eta + rng.standard_t(5, n),
        "binomial": eta + rng.logistic(size=n) > 0,
        "poisson": rng.poisson(np.exp(eta)),
    }[family]
    return x, y


def pivots(family, x, y, order):
    fit = fit_of(family, y, x[:, :1])
    tableaus = [Tableau.of(fit, ArrayDesign.of(fit.response, x.T))]
    for candidate in order:
        tableaus.append(tableaus[-1].pivot(candidate))
    return tableaus


def test_pivots_give_the_exact_scores_and_coefficients_of_least_squares():
    x, y = problem("gaussian", n=500)
    tableau, fit = pivots("gaussian", x, y, [0, 1])[-1], fit_of("gaussian", y, x[:, :3])
    np.testing.assert_allclose(
        tableau.statistics()[0], ColumnTests(fit).classical(x[:, 1:]), rtol=1e-8
    )
    np.testing.assert_allclose(tableau.coefficients, fit.coefficients, rtol=1e-8)
    given = tableau.given(np.array([3]), np.array([2])) * tableau.dispersion
    wider = fit_of("gaussian", y, x[:, :4])
    assert given == pytest.approx(ColumnTests(wider).classical(x[:, [4]]) * wider.dispersion)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_one_pass_gives_each_test_of_a_path_and_never_more_evidence(family):
    x, y = problem(family)
    tableaus = pivots(family, x, y, range(3))
    found = np.array([one(1.0).log_p for one in PathTests(tableaus[0]).outcomes(tableaus)])
    alone = np.array(
        [ColumnTests(fit_of(family, y, x[:, :k])).log_p(x[:, [k]])[0] for k in (1, 2, 3)]
    )
    np.testing.assert_allclose(found, alone, rtol=1e-6 if family == "gaussian" else 0.05)
    assert (found > 1.002 * alone).all()


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("effect", [0.2, 0.5, 1.5])
def test_what_a_rough_step_leaves_unfitted_is_no_discovery(family, effect):
    """The square of a column is null beside the column, but one Newton step does not show that."""
    for seed in range(5):
        x, y = problem(family, 5000, effect, seed)
        signal = x[:, 1:4] @ [6, 3, 2]
        columns = np.column_stack([x[:, 0], signal, signal**2])
        tableaus = pivots(family, columns, y, [0, 1])
        late = PathTests(tableaus[0]).outcomes(tableaus)[1](1.0)
        assert late is None or late.log_p > np.log(1e-3)


def test_one_surprise_in_a_class_does_not_hide_the_evidence_in_another():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((4000, 2))
    eta = np.column_stack([0 * x[:, 0], 0.25 * x[:, 1], 0 * x[:, 0], 4 * x[:, 0] - 13])
    y = (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
    x[0], y[0] = (0.0, 25.0), 3
    tableaus = pivots("multinomial", x, y, [0])
    assert tableaus[0].statistics()[:, 0].argmax() == 3
    (test,) = PathTests(tableaus[0]).outcomes(tableaus)
    alone = ColumnTests(fit_of("multinomial", y, x[:, :1])).log_p(x[:, [1]])[0]
    assert test(1.0).log_p == pytest.approx(alone, rel=0.02) and alone < -10
