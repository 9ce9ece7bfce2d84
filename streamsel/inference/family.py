"""Families: how the mean of the target depends on the model, and how the target varies about it.

Linear predictors and means are n × C arrays. C is the number of classes for the multinomial
family, and 1 for every other.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, xlogy

from streamsel.errors import StreamselError, unknown

__all__ = [
    "Binomial",
    "Family",
    "Gaussian",
    "Multinomial",
    "Poisson",
    "family_named",
    "register_family",
]

Floats = NDArray[np.float64]

# A mean is kept this far from an impossible value, so that every deviance is finite.
_SMALLEST_MEAN = 1e-15
# exp(300) can still be squared.
_LARGEST_EXPONENT = 300.0


class Expansion(NamedTuple):
    """The second-order expansion of each row's negative log-likelihood in the predictor."""

    loss: Floats
    score: Floats
    information: Floats
    mean: Floats


class Family(ABC):
    """A generalised linear model, given by its link, its variance function and its deviance.

    A subclass sets `name` and defines `mean`, `link`, `variance` and `deviance`, and also `slope`
    if its link is not the canonical one. Its dispersion is estimated from the residuals.
    """

    name: str

    @abstractmethod
    def mean(self, eta: Floats) -> Floats:
        """The inverse link. It is finite for every finite predictor."""

    @abstractmethod
    def link(self, mu: Floats) -> Floats:
        """The predictor that gives this mean."""

    @abstractmethod
    def variance(self, mu: Floats) -> Floats:
        """The variance of the target at this mean, up to the dispersion."""

    @abstractmethod
    def deviance(self, y: Floats, mu: Floats) -> Floats:
        """Each row's deviance, for n targets and n × C means."""

    def slope(self, eta: Floats, mu: Floats) -> Floats:
        """dμ/dη, which for a canonical link is the variance."""
        return self.variance(mu)

    def impossible(self, y: Floats) -> NDArray[np.bool_]:
        """Which targets lie outside the family's range."""
        return np.zeros(len(y), dtype=bool)

    def expand(self, response: Floats, eta: Floats) -> Expansion:
        """What the fit needs at one predictor. Override it only for speed or precision."""
        mu = self.mean(eta)
        slope = self.slope(eta, mu)
        gain = slope / self.variance(mu)
        loss = self.deviance(response[:, 0], mu) / 2
        return Expansion(loss, gain * (response - mu), gain * slope, mu)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Gaussian(Family):
    """Least squares: μ = η."""

    name = "gaussian"

    def mean(self, eta: Floats) -> Floats:
        return np.nan_to_num(np.asarray(eta, dtype=np.float64))

    def link(self, mu: Floats) -> Floats:
        return mu

    def variance(self, mu: Floats) -> Floats:
        return np.ones_like(mu)

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        return np.square(y - np.ravel(mu))


class Binomial(Family):
    """Logistic regression of a 0/1 target: μ = 1/(1 + e^−η)."""

    name = "binomial"

    def mean(self, eta: Floats) -> Floats:
        return np.asarray(expit(eta))

    def link(self, mu: Floats) -> Floats:
        return np.log(mu / (1 - mu))

    def variance(self, mu: Floats) -> Floats:
        return mu * (1 - mu)

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        mu = np.ravel(mu)
        return -2 * np.log(np.maximum(np.where(y > 0.5, mu, 1 - mu), _SMALLEST_MEAN))

    def expand(self, response: Floats, eta: Floats) -> Expansion:
        odds = np.exp(-np.minimum(np.abs(eta), _LARGEST_EXPONENT))
        likelier = 1 / (1 + odds)
        rarer = odds * likelier
        mu = 0.5 + np.copysign(0.5 - rarer, eta)
        loss = np.maximum(eta, 0) - response * eta - np.log(likelier)
        return Expansion(loss[:, 0], response - mu, rarer * likelier, mu)


class Poisson(Family):
    """Counts: μ = e^η, with a variance of φμ and φ estimated, so overdispersion is allowed."""

    name = "poisson"

    def mean(self, eta: Floats) -> Floats:
        return np.exp(np.clip(eta, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))

    def link(self, mu: Floats) -> Floats:
        return np.log(mu)

    def variance(self, mu: Floats) -> Floats:
        return mu

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        mu = np.maximum(np.ravel(mu), np.exp(-_LARGEST_EXPONENT))
        return np.asarray(2 * np.maximum(xlogy(y, y / mu) - y + mu, 0))

    def impossible(self, y: Floats) -> NDArray[np.bool_]:
        return y < 0

    def expand(self, response: Floats, eta: Floats) -> Expansion:
        mu = self.mean(eta)
        return Expansion((mu - response * eta)[:, 0], response - mu, mu, mu)


class Multinomial(Family):
    """Classes coded 0 to K − 1: μ = softmax(η)."""

    name = "multinomial"

    def mean(self, eta: Floats) -> Floats:
        halved = np.nan_to_num(eta) / 2
        odds = np.exp(2 * np.maximum(halved - halved.max(axis=1, keepdims=True), -350))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def link(self, mu: Floats) -> Floats:
        return np.log(mu)

    def variance(self, mu: Floats) -> Floats:
        return mu * (1 - mu)

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        observed = mu[np.arange(len(y)), y.astype(np.intp)]
        return np.asarray(-2 * np.log(np.maximum(observed, _SMALLEST_MEAN)))

    def expand(self, response: Floats, eta: Floats) -> Expansion:
        mu = eta - eta.max(axis=1, keepdims=True)
        loss = -np.einsum("ic,ic->i", response, mu)
        np.exp(np.maximum(mu, -100, out=mu), out=mu)
        total = mu.sum(axis=1, keepdims=True)
        mu /= total
        return Expansion(loss + np.log(total[:, 0]), response - mu, self.variance(mu), mu)


_BUILT_IN = (Gaussian(), Binomial(), Poisson(), Multinomial())
_FAMILIES: dict[str, Family] = {family.name: family for family in _BUILT_IN}


def register_family(family: Family) -> Family:
    """Make a family known by its name, so that models saved with it can be loaded."""
    name = getattr(family, "name", None)
    if not isinstance(family, Family) or not isinstance(name, str):
        raise StreamselError(
            f"{family!r} is not a family. Give a name such as 'gaussian', "
            "or an instance of a subclass of Family that has a `name`."
        )
    if name == "auto" or any(name == f.name and type(f) is not type(family) for f in _BUILT_IN):
        raise StreamselError(f"The family name {name!r} is taken. Give yours another `name`.")
    _FAMILIES[name] = family
    return family


def family_named(name: str) -> Family:
    if name not in _FAMILIES:
        hint = "A family of your own must first be passed to register_family."
        raise StreamselError(f"{unknown('family', name, _FAMILIES)} {hint}")
    return _FAMILIES[name]


def has_classes(family: Family) -> bool:
    return isinstance(family, Binomial | Multinomial)
