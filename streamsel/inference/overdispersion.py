"""Weights for tests on rows that vary unequally. They depend on x alone, so the null is the same.

A few rows that vary far more than the rest would decide a test, and an honest test must discount
it. So candidates are tested under a variance with one more parameter, the excess ρ. The model's
coefficients keep the family's own weights.

- A row of size m, its exposure or its trials, has a rate of variance φ(1/m + ρ), after Williams.
  The part ρ does not shrink as the row grows: for successes it is the beta-binomial's.
- An amount that is fitted by least squares, with the mean μ, has the variance φ(1 + ρμ²).
"""

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import weighted
from streamsel.inference.design import Response
from streamsel.inference.fit import Fit, fit_columns, fitted
from streamsel.inference.honest import CENTRE, ContinuousTest, Scored
from streamsel.inference.sample import Sample
from streamsel.inference.tails import log_normal_tail

# The values of ρ that are tried, times the mean size or the square of the mean target.
_GRID = np.append(0.0, 4.0 ** np.arange(-3, 6))
# The residuals that choose ρ depend on the weights, so it is chosen again from the new ones.
_ROUNDS = 2
#: Least squares is exact and quick, so amounts keep it until weights are worth this many times the
#: rows, of which they need this many.
_WORTH, _FEWEST_ROWS = 2.0, 50
#: A candidate that would explain this share of what is left may bring weights of its own.
_DOMINANT = 0.25
#: Its test under those weights may raise the whole test's level by this share.
_SECOND_CHANCE = 0.02


def evened(fit: Fit) -> Fit:
    """The fit with the weights that its residuals call for."""
    sample = fit.response.sample
    for _ in range(_ROUNDS if sample.sizes is not None or _are_amounts(sample) else 0):
        response = fit.response
        if fit.saturated or (excess := _excess(fit)) == response.likeness.excess:
            break
        design = fit.design.beside(Response(sample, response.n_rows, excess))
        fit = fitted(design, fit.coefficients)
    return fit


def dominates(fit: Fit, score: float, kept: float) -> bool:
    """Whether a candidate is worth `log_p_as_it_spreads`, having `kept` little of its score."""
    sample = fit.response.sample
    if score < _DOMINANT * fit.response.n_rows or kept > _DOMINANT:
        return False
    plain = sample.sizes is None and sample.dependence.independent
    return plain and len(sample) == fit.response.n_rows and _are_amounts(sample)


def log_p_as_it_spreads(fit: Fit, values: Floats) -> float:
    """The honest test of a candidate, under the weights that the model would have with it.

    Where an amount is proportional to a skewed column, a few rows hold all of its variance, and no
    first term could pass without these. It is a second chance, at a small share of the level.
    """
    sample = fit.response.sample
    wider, new = fit_columns(sample, [*fit.design.held().columns[1:], values])
    if not new[-1] or not (wider := evened(wider)).response.likeness.excess:
        return 0.0
    precisions = 1 / wider.response.family.variance(wider.linear())[:, 0]
    roots = np.sqrt(weighted(precisions, wider.response.observed.weights))
    basis = np.linalg.qr((wider.design.held().columns * roots).T)[0]
    model, swept = basis[:, :-1], basis[:, -1].copy()
    residual = sample.y * roots - model @ (sample.y * roots @ model)
    dispersion = float(residual @ residual) / (len(sample) - model.shape[1])
    rows = Scored(residual, np.ones(len(sample)), dispersion, np.square(model).sum(axis=1))
    test, score = ContinuousTest(len(sample)), float(swept @ residual) / dispersion**0.5
    log_p = test.log_p(test.sums(rows, swept), score, model.shape[1], CENTRE)
    return min(max(log_p, float(log_normal_tail(score * score))) - np.log(_SECOND_CHANCE), 0.0)


def _are_amounts(sample: Sample) -> bool:
    return bool(sample.family.quadratic and len(sample) >= _FEWEST_ROWS and sample.y.min() >= 0)


def _excess(fit: Fit) -> float:
    """The ρ under which the residuals are likeliest, were they normal."""
    response = fit.response
    sizes, likeness = response.sample.sizes, response.likeness
    if sizes is None:
        some = slice(None, None, 1 + len(response.sample) // 20_000)
        means = fit.design.held().point(fit.coefficients).eta[0, some] / likeness.average[0, 0]
        squares = np.square(response.sample.y[some] / likeness.average[0, 0] - means)
        variances = 1 + _GRID[:, None] * np.square(np.maximum(means, 0))
    else:
        (channel,) = fit.channels
        assert channel.weight is not None
        squares = np.square(channel.residual) / weighted(channel.weight, response.observed.weights)
        squares /= np.maximum(1 - channel.leverage, 0.05)
        variances = likeness.size / sizes + _GRID[:, None]
    costs = np.log(variances).mean(axis=1) + np.log((squares / variances).mean(axis=1) + 1e-300)
    best = int(costs.argmin())
    if sizes is None and not likeness.excess and costs[0] - costs[best] < np.log(_WORTH):
        return 0.0
    return float(_GRID[best])
