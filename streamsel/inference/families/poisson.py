"""Counts: μ = e^η, with a variance of φμ and φ estimated, so overdispersion is allowed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from streamsel.data.frame import Floats
from streamsel.inference.families.base import Family
from streamsel.inference.families.links import LARGEST_EXPONENT, LOG
from streamsel.inference.likelihood import Expansion


class Poisson(Family):
    name = "poisson"
    out_of_range = "a negative count"

    def mean(self, eta: Floats) -> Floats:
        return LOG.mean(eta)

    def link(self, mu: Floats) -> Floats:
        return np.log(mu)

    def variance(self, mu: Floats) -> Floats:
        return mu

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        mu = np.maximum(np.ravel(mu), np.exp(-LARGEST_EXPONENT))
        return np.asarray(2 * np.maximum(xlogy(y, y / mu) - y + mu, 0))

    def impossible(self, y: Floats) -> NDArray[np.bool_]:
        return y < 0

    def expand(self, response: Floats, eta: Floats) -> Expansion:
        mu = self.mean(eta)
        return Expansion((mu - response * eta)[:, 0], response - mu, mu, mu)

    def statsmodels_family(self, families: Any) -> Any:
        return families.Poisson()
