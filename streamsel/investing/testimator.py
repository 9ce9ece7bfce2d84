"""The testimator: it keeps Y ~ N(μ, 1) if a two-sided test rejects μ = 0, and gives 0 otherwise."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from streamsel.errors import StreamselError
from streamsel.investing.spending import Floats


def threshold(level: ArrayLike) -> Floats:
    """z = Φ⁻¹(1 − a/2), the least |Y| that is kept."""
    a = _numbers("level", level)
    if not np.all((a >= 0) & (a <= 1)):
        raise StreamselError("A level must be a number from 0 to 1.")
    return np.asarray(-ndtri(a / 2))


def testimator_power(mean: ArrayLike, level: ArrayLike) -> Floats:
    """The chance of keeping Y: r = Φ(μ−z) + Φ(−μ−z). The arguments broadcast."""
    mu, z = _numbers("mean", mean), threshold(level)
    power: Floats = ndtr(mu - z) + ndtr(-mu - z)
    return power


def testimator_risk(mean: ArrayLike, level: ArrayLike) -> Floats:
    """The expected squared error. With Q = 1 − Φ, and arguments that broadcast,

        R = μ²(1−r) + (z−μ)φ(z−μ) + Q(z−μ) + (z+μ)φ(z+μ) + Q(z+μ)

    >>> testimator_risk([0, 1, 2], 0.05).round(3)
    array([0.279, 1.256, 2.437])
    """
    mu, z = np.abs(_numbers("mean", mean)), threshold(level)

    def kept(t: Floats) -> Floats:
        # E[N²; N > t]. The density is 0 beyond ±40, and clipping there avoids ∞·0.
        t = np.clip(t, -40, 40)
        return np.asarray(t * np.exp(-t * t / 2) / math.sqrt(2 * math.pi) + ndtr(-t))

    dropped = ndtr(z - mu) - ndtr(-z - mu)
    risk: Floats = mu * (mu * dropped) + kept(z - mu) + kept(z + mu)
    return risk


def oracle_risk(mean: ArrayLike) -> Floats:
    """min(μ², 1): the risk of one who knows μ, and keeps Y just when that beats 0."""
    return np.square(np.minimum(np.abs(_numbers("mean", mean)), 1.0))


def _numbers(what: str, values: ArrayLike) -> Floats:
    try:
        numbers = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if not np.isfinite(numbers).all():
        raise StreamselError(f"Every {what} must be a finite number.")
    return numbers


# Their names begin with "test", so pytest would collect them from any module that imports them.
vars(testimator_power)["__test__"] = vars(testimator_risk)["__test__"] = False
