"""Two-sided tail probabilities as logarithms, which stay finite where the tails underflow."""

import math

import numpy as np
from scipy import special

from streamsel.data.frame import Floats

LOG_2 = math.log(2)
_UNDERFLOW = 1e-290


def log_normal_tail(squared: Floats | float) -> Floats:
    """ln P(N² ≥ squared)."""
    return np.asarray(np.minimum(LOG_2 + special.log_ndtr(-np.sqrt(squared)), 0.0))


def squared_deviate(log_p: float) -> float:
    """The inverse of `log_normal_tail`."""
    return float(special.ndtri_exp(log_p - LOG_2)) ** 2


def log_student_tail(t: float, freedom: float) -> float:
    """ln P(|T| ≥ t). Far out, one tail is the density times (ν + t²)/(νt)."""
    p = 2 * float(special.stdtr(freedom, -t))
    if p > _UNDERFLOW:
        return math.log(p)
    constant = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)
    constant -= math.log(freedom * math.pi) / 2
    return LOG_2 + constant - (freedom - 1) / 2 * math.log1p(t * t / freedom) - math.log(t)


def log_chi_squared_tail(x: float, freedom: int) -> float:
    """ln P(χ² ≥ x). Far out, the tail is the density times 2x/(x − ν + 2)."""
    p = float(special.chdtrc(freedom, x))
    if p > _UNDERFLOW:
        return math.log(p)
    half = freedom / 2
    return half * math.log(x / 2) - x / 2 - math.lgamma(half) - math.log(x / 2 - half + 1)


def log_bennett_bound(t: float, reach: float) -> float:
    """Bennett's bound on ln P(S ≥ t), for a sum of variance 1 whose terms are at most `reach`."""
    return t / reach - (t / reach + reach**-2) * math.log1p(reach * t)
