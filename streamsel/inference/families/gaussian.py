"""Least squares: μ = η."""

from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.families.base import Family
from streamsel.inference.families.links import IDENTITY
from streamsel.inference.likelihood import Likelihood, Observed, SquaredError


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

    def likelihood_of(self, observed: Observed) -> Likelihood:
        return SquaredError(observed, self)

    def twin(self, sm: Any, y: Any, design: Any, observed: Observed, errors: Any) -> Any:
        weights = observed.weights
        return (sm.OLS(y, design) if weights is None else sm.WLS(y, design, weights)).fit(**errors)
