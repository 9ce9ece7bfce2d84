"""Coefficients that follow a stream: extended Kalman filters, one for each pace of drift.

Their predictions are mixed by how well each has done lately, so no learning rate need be chosen.
"""

from typing import Protocol

import numpy as np

from streamsel.data.frame import Floats

#: What each row adds to the variance of a coefficient: none, a slow drift, and a fast one.
_DRIFTS = np.array([0.0, 1e-5, 1e-3, 3e-2])
#: A filter's losses fade by this share with each row.
_FADING = 0.01


class Link(Protocol):
    """How predictors, with a last axis of channels, meet a target."""

    def means(self, scores: Floats) -> Floats: ...

    def curvatures(self, means: Floats) -> Floats: ...

    def losses(self, means: Floats, observed: Floats) -> Floats: ...


class Tracker:
    """Each channel has an offset, a row of inputs, and its own coefficients for them."""

    def __init__(self, link: Link, variances: Floats) -> None:
        """`variances` are the prior's, for each input."""
        self._link, self._prior, size = link, np.diag(variances), len(variances)
        self._coefficients = np.zeros((len(_DRIFTS), 0, size))
        self._covariances = np.zeros((len(_DRIFTS), 0, size, size))
        self._drift = _DRIFTS[:, None, None, None] * np.eye(size) / size
        self._losses = np.zeros(len(_DRIFTS))

    def add_channel(self) -> None:
        self._coefficients = np.pad(self._coefficients, ((0, 0), (0, 1), (0, 0)))
        prior = np.broadcast_to(self._prior, (len(_DRIFTS), 1, *self._prior.shape))
        self._covariances = np.append(self._covariances, prior, axis=1)

    def predict(self, offsets: Floats, inputs: Floats) -> Floats:
        shares = np.exp(self._losses.min() - self._losses)
        return np.asarray(shares @ self._means(offsets, inputs) / shares.sum())

    def learn(self, offsets: Floats, inputs: Floats, observed: Floats) -> None:
        means = self._means(offsets, inputs)
        self._losses = (1 - _FADING) * self._losses + self._link.losses(means, observed)
        reach = (self._covariances @ inputs[:, :, None])[..., 0]
        curvatures = self._link.curvatures(means)
        damping = 1 / (1 + curvatures * np.vecdot(reach, inputs))
        self._coefficients += reach * ((observed - means) * damping)[..., None]
        reach *= np.sqrt(curvatures * damping)[..., None]
        self._covariances += self._drift - reach[..., None] * reach[..., None, :]

    def _means(self, offsets: Floats, inputs: Floats) -> Floats:
        return self._link.means(offsets + np.vecdot(self._coefficients, inputs))
