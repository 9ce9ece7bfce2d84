"""Amounts that are often zero, such as a policy's total claims: μ = e^η, with a variance of φμᵖ."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats
from streamsel.errors import StreamselError
from streamsel.inference.families.base import Family
from streamsel.inference.families.links import LOG
from streamsel.inference.likelihood import Expansion


class Tweedie(Family):
    """A Poisson number of gamma amounts. `power` lies between 1 (Poisson) and 2 (gamma).

    >>> Tweedie(1.7)
    Tweedie(power=1.7)
    """

    name = "tweedie"
    faint_prior = True

    def __init__(self, power: float = 1.5) -> None:
        if not (isinstance(power, Real) and 1 < float(power) < 2):
            raise StreamselError(
                f"A Tweedie power lies between 1 and 2, not {power!r}. "
                "For 1 use the poisson family, and for 2 the gamma."
            )
        self.power: float = float(power)

    def mean(self, eta: Floats) -> Floats:
        return LOG.mean(eta)

    def link(self, mu: Floats) -> Floats:
        return np.log(mu)

    def slope(self, eta: Floats, mu: Floats) -> Floats:
        return mu

    def variance(self, mu: Floats) -> Floats:
        return mu**self.power

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        p, mu = self.power, np.ravel(mu)
        fitted = mu ** (1 - p) * (y / (p - 1) + mu / (2 - p))
        return np.asarray(2 * np.maximum(fitted - y ** (2 - p) / ((p - 1) * (2 - p)), 0))

    def impossible(self, y: Floats) -> NDArray[np.bool_]:
        return y < 0

    def saved_parameters(self) -> dict[str, Any]:
        return {"power": self.power}

    def expand(self, response: Floats, eta: Floats) -> Expansion:
        p, mu = self.power, self.mean(eta)
        gain = mu ** (1 - p)
        loss = gain * (response / (p - 1) + mu / (2 - p))
        return Expansion(loss[:, 0], gain * (response - mu), gain * mu, mu)

    def steepness(self, response: Floats, mu: Floats) -> Floats:
        return (self.power - 1) * response / mu + 2 - self.power

    def statsmodels_family(self, families: Any) -> Any:
        return families.Tweedie(families.links.Log(), var_power=self.power, eql=True)
