import numpy as np
import pytest

from bench.fits import fit_of
from streamsel.inference.dependence.column_tests import ColumnTests
from streamsel.inference.screen import ColumnScreen, probe_noise, probes_for
from streamsel.kernels.block import statistics
from streamsel.kernels.dense import DenseColumns


@pytest.fixture(params=["gaussian", "binomial"])
def case(request):
    """Columns 0 to 9 are nearly terms of the model, and what sets them apart matters."""
    rng = np.random.default_rng(0)
    terms, Z = rng.standard_normal((2000, 12)), rng.standard_normal((2000, 200))
    eta = 0.3 * terms.sum(axis=1) + 0.4 * Z[:, :10].sum(axis=1)
    y = eta + rng.logistic(size=2000)
    Z[:, :10] = terms[:, :10] + 1e-4 * Z[:, :10] + 1e6
    fit = fit_of(request.param, y if request.param == "gaussian" else y > 0, terms)
    return fit, Z, rng


def test_a_nearly_collinear_column_is_not_hidden(case):
    fit, Z, rng = case
    screen = ColumnScreen.of(fit.channels[0], rng, exact=False)
    scores, exact = (
        screen.scores(DenseColumns(Z), lambda at: False)[0],
        ColumnTests(fit).classical(Z),
    )
    assert exact[:10].min() > 15
    np.testing.assert_allclose(scores[:10], exact[:10], rtol=1e-3)
    np.testing.assert_allclose(scores, exact, rtol=0.05, atol=1e-4)


def test_probes_estimate_the_variance_whatever_the_collinearity(case):
    fit, Z, rng = case
    Z = Z[:, :40] - Z[:, :40].mean(axis=0)
    Z[:, :10] += 0.05 * rng.standard_normal((2000, 10))
    lanes = [probes_for(fit.channels[0], probe_noise(2000, rng)).lanes for _ in range(20)]
    ratio = np.mean(
        [ColumnTests(fit).classical(Z) / statistics(np.float32(Z.T @ lane)) for lane in lanes],
        axis=0,
    )
    np.testing.assert_allclose(ratio, 1, atol=0.3)
