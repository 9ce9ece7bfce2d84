"""A family that statsmodels lacks, written in its terms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamsel.data.frame import Floats


def quasi_family(families: Any, own: Any) -> Any:
    """`own` is a `Family`. It has no density, so the twin's `llf` and `aic` are NaN."""

    def flat(function: Callable[..., Floats], *values: Floats) -> Floats:
        return np.ravel(function(*(np.asarray(x, dtype=np.float64).reshape(-1, 1) for x in values)))

    class OwnLink(families.links.Link):  # type: ignore[misc]
        def __call__(self, mu: Floats) -> Floats:
            return flat(own.link, mu)

        def inverse(self, eta: Floats) -> Floats:
            return flat(own.mean, eta)

        def deriv(self, mu: Floats) -> Floats:
            return 1 / flat(own.slope, self(mu), mu)

        def deriv2(self, mu: Floats) -> Floats:
            return _derivative(self.deriv, mu)

    class OwnVariance:
        def __call__(self, mu: Floats) -> Floats:
            return flat(own.variance, mu)

        def deriv(self, mu: Floats) -> Floats:
            return _derivative(self, mu)

    class OwnFamily(families.Family):  # type: ignore[misc]
        safe_links = (OwnLink,)

        def _resid_dev(self, endog: Floats, mu: Floats) -> Floats:
            return np.asarray(own.deviance(endog, np.broadcast_to(mu, endog.shape)[:, None]))

        def loglike_obs(self, endog: Floats, *_: Any, **__: Any) -> Floats:
            return np.full(len(endog), np.nan)

    OwnFamily.__name__ = own.name
    return OwnFamily(OwnLink(), OwnVariance(), check_link=False)


def _derivative(function: Callable[[Floats], Floats], x: Floats) -> Floats:
    step = 1e-6 * np.abs(x) + 1e-100
    return (function(x + step) - function(x - step)) / (2 * step)
