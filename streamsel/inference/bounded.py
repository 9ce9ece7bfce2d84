"""Huber's bounded scores, for a numeric target whose few wild rows would drown every test.

The fit is least squares on ỹ = fitted + clip(y − fitted, ±c), iterated until it settles. Its tests
ask whether a candidate moves the bulk of the target, which is another null than that of the mean.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import weighted
from streamsel.inference.estimate import LeastSquares
from streamsel.inference.fit import WorkingFit
from streamsel.inference.sample import Sample

#: c leaves this share of the residuals as they are. For normal errors it is 1.15 σ.
_UNCLIPPED = 0.75
#: Bounded scores are worth a search where they are this many times as efficient as least squares.
_WORTHWHILE = 2.5
#: Where c is below this share of σ, most rows have one value, and there is no bulk to move.
_DEGENERATE = 1e-6
_STEPS, _SAMPLE_ROWS = 25, 20_000
#: A candidate moves the spread if its effect on it has this many standard errors.
_MOVES_SPREAD = 2.0
#: A shift is refused if the spread cancels this share of it. The estimate errs on the low side.
_CANCELLED = 0.2
#: The mean of the residuals leaves out this share at each end, so that one typo does not set it.
_TRIMMED = 0.002


def is_heavy_tailed(fit: WorkingFit) -> bool:
    """Whether wild rows hold most of what least squares leaves. It looks at no candidate."""
    if not fit.family.quadratic or fit.saturated:
        return False
    errors = errors_of(fit)
    some = errors[:: 1 + fit.n // _SAMPLE_ROWS]
    some = some - np.median(some)
    bound, variance = _bound(some), float(errors @ errors) / fit.n
    bounded = np.mean(np.clip(some, -bound, bound) ** 2) / _UNCLIPPED**2
    ties = np.unique(fit.y[:: 1 + fit.n // _SAMPLE_ROWS], return_counts=True)[1].max() / len(some)
    return bool(ties < 0.5 and _DEGENERATE**2 * variance < bounded < variance / _WORTHWHILE)


def errors_of(fit: WorkingFit) -> Floats:
    """The target less a least-squares fit."""
    residual = fit.channels[0].residual
    return residual if fit.weights is None else residual / fit.weights


class BoundedFit(WorkingFit):
    """The first `for_mean` terms passed a test of the mean, and are never pruned."""

    def __init__(self, sample: Sample, for_mean: int, spreaders: Iterable[str] = ()) -> None:
        self._sample, self.for_mean = sample, for_mean
        #: The columns that were seen to move only the spread.
        self.spreaders = set(spreaders)
        super().__init__(
            sample.y, sample.family, weights=sample.weights, dependence=sample.dependence
        )

    def wald_log_p(self) -> Floats:
        log_p = super().wald_log_p()
        log_p[: self.for_mean] = -np.inf
        return log_p

    def refuses(self, columns: Collection[str], values: Floats) -> bool:
        """Whether a candidate moves only the spread, or reads a column that was seen to.

        Among a column's many transforms, one would otherwise get past the check by chance.
        """
        if self.spreaders.isdisjoint(columns) and not self._moves_only_spread(values):
            return False
        if len(columns) == 1:
            self.spreaders.update(columns)
        return True

    def _moves_only_spread(self, values: Floats) -> bool:
        """Whether the effect of a candidate on the bulk is no effect on the mean.

        If it shifts skewed errors by β and scales them by 1 + δ, their mean m moves by β + m·δ.
        """
        z = self.channels[0].sweep(values)
        z /= np.sqrt(np.mean(z * z))
        errors, shift = self._errors, 0.0
        for _ in range(_STEPS):
            shift += np.mean(z * np.clip(errors - shift * z, -self._bound, self._bound))
        errors = errors - shift * z
        clipped = np.clip(errors, -self._bound, self._bound)
        size, inside = np.abs(clipped), clipped == errors
        # With skewed errors, the error in the shift shows as a change of size too.
        pulls = z * (size - size.mean() - np.sign(errors[inside]).mean() * clipped)
        stretch = pulls.mean() / np.mean(size * inside)
        mean = np.clip(errors, *np.quantile(errors, [_TRIMMED, 1 - _TRIMMED])).mean()
        cancelled = -mean * stretch / shift > _CANCELLED
        return bool(cancelled and abs(pulls.sum()) > _MOVES_SPREAD * np.linalg.norm(pulls))

    def final_sample(self) -> Sample:
        """A target on which least squares gives the later terms their bounded coefficients.

        The intercept and the terms for the mean get back what was clipped.
        """
        basis = self._basis.vectors[: self.for_mean + 1]
        clipped = weighted(self._sample.y - self.y, self.weights)
        return replace(self._sample, y=self.y + (basis @ clipped) @ basis)

    def _changed(self) -> None:
        y, basis = self._sample.y, self._basis.vectors
        fitted = np.full(self.n, np.median(y))
        for _ in range(_STEPS):
            self._errors = y - fitted
            self._bound = _bound(self._errors)
            self.y = fitted + np.clip(self._errors, -self._bound, self._bound)
            fitted = (basis @ weighted(self.y, self.weights)) @ basis
        self._estimate = LeastSquares(self.y, self.weights, basis)
        super()._changed()


def _bound(errors: Floats) -> float:
    return float(np.quantile(np.abs(errors[:: 1 + len(errors) // _SAMPLE_ROWS]), _UNCLIPPED))
