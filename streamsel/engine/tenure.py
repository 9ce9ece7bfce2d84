"""How long a term stays in a stream: until the windows show that its effect is gone."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from streamsel.inference.fit import Fit
from streamsel.inference.pruning import wald_log_p

#: A term is dropped when no effect is e⁷ ≈ 1,100 times as likely as an effect, over some run of
#: the latest windows. One window can give at most `_MOST_DOUBT` of that, so it drops nothing.
_DROP, _MOST_DOUBT = 7.0, 5.0
#: A window with this many standard errors confirms a term, whichever way its effect now points.
_CONFIRMED = 3.5
#: The effect that is looked for is half the usual one, within these bounds in standard errors.
_LEAST_EFFECT, _MOST_EFFECT = 1.0, 4.0
#: A window counts for at most this many standard errors, and for this share of the usual strength.
_STRONGEST, _NEWEST_SHARE = 1000.0, 0.25


@dataclass(frozen=True)
class Showing:
    """A term's Wald test in one window, and its coefficient's sign, or 0 where it has none.

    The defaults, the median of no effect, stand for a term that is constant or repeats others.
    """

    log_p: float = math.log(0.5)
    sign: float = 0.0

    @property
    def size(self) -> float:
        """The standard errors that have this two-sided p-value."""
        return min(-float(special.ndtri_exp(self.log_p - math.log(2))), _STRONGEST)


@dataclass(frozen=True)
class Tenure:
    """Page's cumulative sum of the evidence that a term's effect is gone."""

    #: Its usual size in one window, in standard errors, and its usual sign.
    strength: float
    sign: float
    doubt: float = 0.0

    @property
    def over(self) -> bool:
        return self.doubt >= _DROP

    def after(self, showing: Showing) -> "Tenure":
        """Take in one window. A weak term is only expected to look weak."""
        if showing.size >= _CONFIRMED:
            return Tenure(self._averaged(showing.size), showing.sign)
        if agreement := showing.sign * self.sign:
            z = showing.size * agreement
        else:  # The one-sided deviate is standard normal too if there is no effect.
            z = max(-float(special.ndtri_exp(showing.log_p)), -_CONFIRMED)
        effect = min(max(self.strength / 2, _LEAST_EFFECT), _MOST_EFFECT)
        doubt = self.doubt + min(effect**2 / 2 - effect * z, _MOST_DOUBT)
        return replace(self, doubt=doubt) if doubt > 0 else Tenure(self._averaged(z), self.sign)

    def _averaged(self, size: float) -> float:
        return self.strength + _NEWEST_SHARE * (size - self.strength)


def signs(fit: Fit) -> list[float]:
    return list(map(float, np.sign(fit.coefficients[0, 1:]) * (len(fit.coefficients) == 1)))


def showings(fit: Fit) -> list[Showing]:
    return list(map(Showing, wald_log_p(fit).tolist(), signs(fit)))
