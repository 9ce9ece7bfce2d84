"""Tests on rows of unequal size, whose own rates differ by more than chance.

A row of size m, its exposure or its trials, has a rate of variance φ(1/m + ρ). The part ρ does not
shrink as the row grows: for successes it is the beta-binomial's. Weighing rows by m then lets a
few large ones decide a test, which an honest test must discount. So candidates are tested with
the weights m/(1 + ρm), after Williams. The model's coefficients keep the family's own weights.
"""

import numpy as np

from streamsel.inference.basis import weighted
from streamsel.inference.design import Response
from streamsel.inference.fit import Fit, fitted

# The values of ρ that are tried, times the mean size.
_GRID = np.append(0.0, 4.0 ** np.arange(-3, 6))
# The residuals that choose ρ depend on the weights, so it is chosen again from the new ones.
_ROUNDS = 2


def evened(fit: Fit) -> Fit:
    """The fit with the weights that its residuals call for."""
    for _ in range(_ROUNDS):
        response = fit.response
        if response.sample.sizes is None or fit.saturated:
            break
        if (excess := _excess(fit)) == response.likeness.excess:
            break
        design = fit.design.beside(Response(response.sample, response.n_rows, excess))
        fit = fitted(design, fit.coefficients)
    return fit


def _excess(fit: Fit) -> float:
    """The ρ under which the residuals of the rates are likeliest, were they normal."""
    (channel,), response = fit.channels, fit.response
    assert channel.weight is not None and response.sample.sizes is not None
    squares = np.square(channel.residual) / weighted(channel.weight, response.observed.weights)
    squares /= np.maximum(1 - channel.leverage, 0.05)
    inverse_sizes, costs = response.likeness.size / response.sample.sizes, []
    for excess in _GRID:
        variances = inverse_sizes + excess
        costs.append(np.log(variances).mean() + np.log((squares / variances).mean() + 1e-300))
    return float(_GRID[np.argmin(costs)])
