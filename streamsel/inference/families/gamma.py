"""Positive amounts, such as the size of a claim: μ = e^η, with a variance of φμ²."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats
from streamsel.inference.families.base import Family
from streamsel.inference.families.links import LOG


class Gamma(Family):
    name = "gamma"
    faint_prior = True
    remedy = "use the tweedie family, which allows zeros"

    def mean(self, eta: Floats) -> Floats:
        return LOG.mean(eta)

    def link(self, mu: Floats) -> Floats:
        return np.log(mu)

    def slope(self, eta: Floats, mu: Floats) -> Floats:
        return mu

    def variance(self, mu: Floats) -> Floats:
        return mu * mu

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        ratio = y / np.ravel(mu)
        return np.asarray(2 * (ratio - 1 - np.log(ratio)))

    def impossible(self, y: Floats) -> NDArray[np.bool_]:
        return y <= 0

    def steepness(self, response: Floats, mu: Floats) -> Floats:
        return response / mu

    def statsmodels_family(self, families: Any) -> Any:
        return families.Gamma(families.links.Log())
