"""Least squares: μ = η."""

from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.families.base import Family
from streamsel.inference.families.links import IDENTITY
from streamsel.inference.likelihood import Observed


class Gaussian(Family):
    name = "gaussian"
    quadratic = True

    def mean(self, eta: Floats) -> Floats:
        return IDENTITY.mean(np.asarray(eta, dtype=np.float64))

    def link(self, mu: Floats) -> Floats:
        return mu

    def variance(self, mu: Floats) -> Floats:
        return np.ones_like(mu)

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        return np.square(y - np.ravel(mu))

    def twin(self, sm: Any, y: Any, design: Any, observed: Observed, errors: Any) -> Any:
        weights = observed.weights
        return (sm.OLS(y, design) if weights is None else sm.WLS(y, design, weights)).fit(**errors)


class Spreading(Gaussian):
    """μ = η, with a variance of φ(1 + ρμ²) where μ is positive. It serves tests, and no model."""

    quadratic, faint_prior = False, True

    def __init__(self, excess: float, average: float) -> None:
        #: The mean at which the variance has doubled.
        self.knee: float = average / excess**0.5

    def variance(self, mu: Floats) -> Floats:
        return np.asarray(1 + np.square(np.maximum(mu, 0) / self.knee))

    def slope(self, eta: Floats, mu: Floats) -> Floats:
        return np.ones_like(mu)

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        """Twice the integral of (y − t)/variance(t), from μ to a y that is not negative."""
        y, mu = y / self.knee, np.ravel(mu) / self.knee
        above, below = np.maximum(mu, 0), np.minimum(mu, 0)
        curved = 2 * y * (np.arctan(y) - np.arctan(above)) - np.log((1 + y * y) / (1 + above**2))
        return np.asarray(self.knee**2 * (curved + below * (below - 2 * y)))
