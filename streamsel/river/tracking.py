"""Coefficients that follow a stream: extended Kalman filters, one for each pace of drift.

Their predictions are mixed by how well each has done lately, so no learning rate need be chosen.
"""

import numpy as np

from streamsel.data.frame import Floats
from streamsel.kernels.jit import kernel

#: What each row adds to the variance of a coefficient: none, a slow drift, and a fast one.
_DRIFTS = np.array([0.0, 1e-5, 1e-3, 3e-2])
#: A filter's losses fade by this share with each row.
_FADING = 0.01


class Tracker:
    """Each channel has a row of inputs, and its own coefficients for them."""

    def __init__(self, channels: int, variances: Floats) -> None:
        """`variances` are the prior's, for each input."""
        self._prior = np.tile(np.diag(variances), (len(_DRIFTS), 1, 1, 1))
        self.coefficients = np.zeros((len(_DRIFTS), channels, len(variances)))
        self._covariances = self._prior.repeat(channels, axis=1)
        self._losses = np.zeros(len(_DRIFTS))
        #: How much each filter's prediction counts.
        self.shares = np.full(len(_DRIFTS), 1 / len(_DRIFTS))

    def add_channel(self) -> None:
        self.coefficients = np.pad(self.coefficients, ((0, 0), (0, 1), (0, 0)))
        self._covariances = np.append(self._covariances, self._prior, axis=1)

    def learn(
        self, inputs: Floats, residuals: Floats, curvatures: Floats, losses: Floats, weight: float
    ) -> None:
        """Of one row, with a first axis of filters for all but the inputs."""
        state = self.coefficients, self._covariances, self._losses, self.shares
        _update(*state, inputs, residuals, curvatures, losses, weight)


@kernel
def _update(
    coefficients: Floats,
    covariances: Floats,
    totals: Floats,
    shares: Floats,
    inputs: Floats,
    residuals: Floats,
    curvatures: Floats,
    losses: Floats,
    weight: float,
) -> None:
    channels, size = inputs.shape
    reach = np.empty(size)
    for pace, channel in np.ndindex(len(totals), channels):
        covariance, x, doubt = covariances[pace, channel], inputs[channel], 0.0
        for j in range(size):
            reach[j] = 0.0
            for k in range(size):
                reach[j] += covariance[j, k] * x[k]
            doubt += reach[j] * x[j]
        damping = weight / (1 + weight * curvatures[pace, channel] * doubt)
        shrinking = curvatures[pace, channel] * damping
        for j in range(size):
            coefficients[pace, channel, j] += reach[j] * residuals[pace, channel] * damping
            for k in range(size):
                covariance[j, k] -= reach[j] * reach[k] * shrinking
            covariance[j, j] += _DRIFTS[pace] / size
    totals *= 1 - _FADING
    totals += weight * losses
    np.exp(totals.min() - totals, shares)
    shares /= shares.sum()
