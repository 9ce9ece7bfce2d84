"""Counts and amounts: μ = e^η, with a variance of φμᵖ. φ is estimated, for counts too."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from streamsel.data.frame import Floats
from streamsel.errors import StreamselError
from streamsel.inference.families.base import Family
from streamsel.inference.families.links import LARGEST_EXPONENT, LOG
from streamsel.inference.likelihood import Expansion


class PowerVariance(Family):
    power: float
    faint_prior = True

    def mean(self, eta: Floats) -> Floats:
        return LOG.mean(eta)

    def link(self, mu: Floats) -> Floats:
        return np.log(mu)

    def slope(self, eta: Floats, mu: Floats) -> Floats:
        return mu

    def variance(self, mu: Floats) -> Floats:
        return mu**self.power

    def impossible(self, y: Floats) -> NDArray[np.bool_]:
        return y <= 0 if self.power == 2 else y < 0

    def steepness(self, response: Floats, mu: Floats) -> Floats:
        return (self.power - 1) * response / mu + (2 - self.power)


class Poisson(PowerVariance):
    name, power = "poisson", 1
    faint_prior = False
    out_of_range = "a negative count"

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        mu = np.maximum(np.ravel(mu), np.exp(-LARGEST_EXPONENT))
        return np.asarray(2 * np.maximum(xlogy(y, y / mu) - y + mu, 0))

    def expand(self, response: Floats, eta: Floats) -> Expansion:
        mu = self.mean(eta)
        return Expansion((mu - response * eta)[:, 0], response - mu, mu, mu)

    def statsmodels_family(self, families: Any) -> Any:
        return families.Poisson()


class Gamma(PowerVariance):
    name, power = "gamma", 2
    remedy = "use the tweedie family, which allows zeros"

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        ratio = y / np.ravel(mu)
        return np.asarray(2 * (ratio - 1 - np.log(ratio)))

    def statsmodels_family(self, families: Any) -> Any:
        return families.Gamma(families.links.Log())


class Tweedie(PowerVariance):
    """A Poisson number of gamma amounts. `power` lies between 1 (Poisson) and 2 (gamma).

    >>> Tweedie(1.7)
    Tweedie(power=1.7)
    """

    name = "tweedie"

    def __init__(self, power: float = 1.5) -> None:
        if not (isinstance(power, Real) and 1 < float(power) < 2):
            raise StreamselError(
                f"A Tweedie power lies between 1 and 2, not {power!r}. "
                "For 1 use the poisson family, and for 2 the gamma."
            )
        self.power = float(power)

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        p, mu = self.power, np.ravel(mu)
        fitted = mu ** (1 - p) * (y / (p - 1) + mu / (2 - p))
        return np.asarray(2 * np.maximum(fitted - y ** (2 - p) / ((p - 1) * (2 - p)), 0))

    def saved_parameters(self) -> dict[str, Any]:
        return {"power": self.power}

    def expand(self, response: Floats, eta: Floats) -> Expansion:
        p, mu = self.power, self.mean(eta)
        gain = mu ** (1 - p)
        loss = gain * (response / (p - 1) + mu / (2 - p))
        return Expansion(loss[:, 0], gain * (response - mu), gain * mu, mu)

    def statsmodels_family(self, families: Any) -> Any:
        return families.Tweedie(families.links.Log(), var_power=self.power, eql=True)
