"""Coefficients that follow a stream: extended Kalman filters, one for each pace of drift.

Their predictions are mixed by how well each has done lately, so no learning rate need be chosen.
"""

import math

import numpy as np

from streamsel.data.frame import Floats
from streamsel.kernels.jit import kernel

#: What each row adds to the variance of a coefficient: none, a slow drift, and a fast one.
_DRIFTS = np.array([0.0, 1e-5, 1e-3, 3e-2])
#: A filter's losses fade by this share with each row.
_FADING = 0.01
#: The prior variances of the coefficients: of the background's score, which is also the offset,
#: of the neighbours' score and of the intercept; and of a standard term.
_FIRST_VARIANCES, _TERM_VARIANCE = [0.25, 1.0, 10.0], 1.0
#: No curvature is taken as less than this, or a confident mistake would throw the filters far.
_LEAST_CURVATURE = 0.01

#: A row's inputs, outputs × inputs; and the means and curvatures in each output, of each filter
#: and last of the background alone.
Forecast = tuple[Floats, Floats, Floats]


class Tracker:
    """Each output has its own two scores, and its own coefficients for those and the terms."""

    def __init__(self, outputs: int, values: Floats, classes: bool) -> None:
        """`values` are the terms' on some rows, by which they are made standard."""
        self._classes = classes
        spreads, prior = values.std(axis=0), [*_FIRST_VARIANCES, *[_TERM_VARIANCE] * len(values.T)]
        self._standards = np.array([values.mean(axis=0), np.where(spreads > 0, spreads, np.inf)])
        self._prior = np.tile(np.diag(prior), (len(_DRIFTS), 1, 1, 1))
        self._coefficients = np.zeros((len(_DRIFTS), outputs, len(prior)))
        self._covariances = self._prior.repeat(outputs, axis=1)
        self._losses = np.zeros(len(_DRIFTS))
        #: How much each filter's prediction counts.
        self.shares = np.full(len(_DRIFTS), 1 / len(_DRIFTS))

    def add_output(self) -> None:
        self._coefficients = np.pad(self._coefficients, ((0, 0), (0, 1), (0, 0)))
        self._covariances = np.append(self._covariances, self._prior, axis=1)

    def forecast(self, background: Floats, local: Floats, terms: Floats, scale: float) -> Forecast:
        """From a row's two scores and its terms. `scale` is the dispersion."""
        state = self._coefficients, self._standards, self._classes
        return _forecast(*state, background, local, terms, scale)

    def learn(self, forecast: Forecast, observed: Floats, weight: float, scale: float) -> None:
        state = self._coefficients, self._covariances, self._losses, self.shares
        _update(*state, forecast, observed, weight, scale)


@kernel
def _forecast(
    coefficients: Floats,
    standards: Floats,
    classes: bool,
    background: Floats,
    local: Floats,
    terms: Floats,
    scale: float,
) -> Forecast:
    paces, outputs, size = coefficients.shape
    inputs, linear = np.ones((outputs, size)), np.empty((paces + 1, outputs))
    for output in range(outputs):
        inputs[output, 0] = background[output] / math.sqrt(scale)
        inputs[output, 1] = local[output] / math.sqrt(scale)
        for j, value in enumerate(terms):
            inputs[output, 3 + j] = (value - standards[0, j]) / standards[1, j]
        linear[:, output] = background[output]
        for pace, j in np.ndindex(paces, size):
            linear[pace, output] += coefficients[pace, output, j] * inputs[output, j]
    if not classes:
        return inputs, linear, np.ones_like(linear)
    means = linear
    for scores in means:
        np.exp(scores - scores.max(), scores)
        scores /= scores.sum()
    # Each class steps on its own, while the others step the opposite way.
    together = outputs / max(outputs - 1, 1)
    return inputs, means, together * np.maximum(means * (1 - means), _LEAST_CURVATURE)


@kernel(fastmath=True)
def _update(
    coefficients: Floats,
    covariances: Floats,
    losses: Floats,
    shares: Floats,
    forecast: Forecast,
    observed: Floats,
    weight: float,
    dispersion: float,
) -> None:
    inputs, means, curvatures = forecast
    outputs, size = inputs.shape
    gain, residuals = np.empty(size), observed - means
    for pace, output in np.ndindex(len(losses), outputs):
        covariance, x, variance = covariances[pace, output], inputs[output], 0.0
        for j in range(size):
            gain[j] = 0.0
            for k in range(size):
                gain[j] += covariance[j, k] * x[k]
            variance += gain[j] * x[j]
        damping = weight / (1 + weight * curvatures[pace, output] * variance)
        shrinking = curvatures[pace, output] * damping
        for j in range(size):
            coefficients[pace, output, j] += gain[j] * residuals[pace, output] * damping
            for k in range(size):
                covariance[j, k] -= gain[j] * gain[k] * shrinking
            covariance[j, j] += _DRIFTS[pace] / size
    for pace in range(len(losses)):
        miss = residuals[pace].max()
        # The log loss; for a number, that of long tails, lest one wild target decide.
        loss = 2 * math.log1p(miss * miss / (4 * dispersion))
        if outputs > 1:
            loss = -math.log(max(1 - miss, 1e-15))
        losses[pace] = (1 - _FADING) * losses[pace] + weight * loss
    np.exp(losses.min() - losses, shares)
    shares /= shares.sum()
