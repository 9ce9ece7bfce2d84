"""The posterior mode under normal priors, and the priors under which the rows are likeliest.

Coefficient j has the prior variance vⱼ = Σ τ_b·s_bj. The shares s are fixed, and each component's τ
follows the iteration of MacKay, and of Fellner and Schall. The rows enter only through sums.
"""

from collections.abc import Collection, Sequence

import numpy as np
from scipy import linalg

from streamsel.data.frame import Floats
from streamsel.inference.likelihood import Likelihood, Point
from streamsel.inference.penalised.design import Block, Component, Design, Part, prior_shares
from streamsel.inference.penalised.projection import Projection
from streamsel.kernels.threads import serial_blas

#: The most features, and the rounds of tuning, of each design in turn. The first is only there to
#: give the second its row weights. A round costs features³, and a design rows × features².
STAGES = ((200, 2), (1000, 4), (1300, 3))
#: A feature is left out if its prior variance is under this share of its estimate's.
_FAINT = 0.1
#: The Gram matrix is summed in single precision, and this share of its diagonal covers the error.
_ROUNDING = 3e-6
#: The intercept's prior variance, in units of the target's.
_FLAT = 1e4
#: The most by which one round multiplies or divides a τ.
_LEAP = 50.0
#: Steps end when twice the log posterior has less than this left to gain.
_TOLERANCE = 0.01
_STEPS_A_ROUND, _LAST_STEPS, _HALVINGS = 2, 12, 30
#: The components that are `muted` stay at this share of their start.
_MUTED = 0.05


class PenalisedFit:
    """The `coefficients` of some blocks, whose covariance is `root`ᵀ·`root`, once it has `run`.

    `design_effect` multiplies the dispersion: it is how many dependent rows are worth one.
    """

    def __init__(
        self,
        blocks: Sequence[Block],
        likelihood: Likelihood,
        n_rows: int,
        *,
        design_effect: float = 1.0,
        muted: Collection[Component] = (),
    ) -> None:
        self._blocks, self._likelihood, self._design_effect = blocks, likelihood, design_effect
        self._start = np.reshape(likelihood.start, (-1, 1))
        self.point = likelihood.at(np.repeat(self._start, n_rows, axis=1))
        self._dispersion = self._first_dispersion = self._dispersion_at(1.0)
        self._unit = likelihood.dispersion(self.point, 1.0) / _row_information(self.point).mean()
        self._shares, components = prior_shares(blocks)
        self._muted = np.array([component in muted for component in components], dtype=bool)
        starts = np.array([component.start for component in components])
        self._sizes = self._unit * starts * np.where(self._muted, _MUTED, 1.0)
        self._hurdles = np.array([component.hurdle for component in components])
        self._squares = np.concatenate([[1.0], *(block.squares for block in blocks)])
        self.design = Design(blocks, np.arange(1), n_rows)
        self.coefficients = np.zeros((len(self._start), 1))

    @property
    def intercept(self) -> Floats:
        return self._start[:, 0] + self.coefficients[:, 0]

    @property
    def resolution(self) -> float:
        """The lesser of the predictor's standard deviation, and that of the noise in one row."""
        noise = self._dispersion / _row_information(self.point).mean()
        return float(np.sqrt(min(noise, self.point.eta.var(axis=1).sum())))

    def run(self, stages: Sequence[tuple[int, int]] = STAGES) -> "PenalisedFit":
        for most, rounds in stages:
            self._choose(most)
            for _ in range(rounds):
                self._factorise()
                self._maximise(_STEPS_A_ROUND)
                self._tune()
        self._factorise()
        self._maximise(_LAST_STEPS)
        return self

    def spread_of(self, part: Part) -> float:
        """Roughly the standard deviation of what a block adds to the predictor."""
        scaled = self.coefficients[:, part.places] * np.sqrt(part.block.squares[part.chosen])
        return float(np.linalg.norm(scaled))

    def widen(self, factor: float) -> None:
        """Widen every prior, and fit again."""
        self._sizes = self._sizes * factor
        self._factorise()
        self._maximise(_LAST_STEPS)
        self._choose(STAGES[-1][0])
        self._factorise()
        self._maximise(_LAST_STEPS)

    def left_out_deviance(self) -> float:
        """The deviance of each row under the fit to the others, which one Newton step finds."""
        reach = np.square(self.root @ self.design.features(slice(None))).sum(axis=0)
        reach /= self._dispersion
        rest = np.maximum(1 - reach * _row_information(self.point), 1e-3)
        without = self._likelihood.at(self.point.eta - self.point.score * reach / rest)
        return self._likelihood.deviance(without)

    def constrain(self) -> None:
        """Newton steps, each to the best point of the quadratic model at which Aβ ≥ 0."""
        if not (rules := self.design.constraints()):
            return
        projected = Projection(rules, self.root)
        self._move_to(projected(self.coefficients))
        for _ in range(_LAST_STEPS):
            gradient = self._gradient()
            step = projected(self.coefficients + self._newton(gradient)) - self.coefficients
            if np.vdot(gradient, step) < _TOLERANCE:
                break
            self._step(step, gradient, longest=1.0)

    def _choose(self, most: int) -> None:
        """Make a design of the features whose prior is widest beside the noise in the rows."""
        weights = _row_information(self.point)
        signal = self._shares @ self._sizes * self._squares * weights.sum() / self._dispersion
        signal[0] = np.inf
        ranked = np.argsort(-signal, kind="stable")[:most]
        active = np.sort(ranked[signal[ranked] > _FAINT])
        coefficients = np.zeros((len(self._start), len(signal)))
        coefficients[:, self.design.active] = self.coefficients
        del self.design  # Its features may be large.
        self.design = Design(self._blocks, active, len(weights))
        self._move_to(coefficients[:, active])
        self._gram = self.design.gram(weights)

    def _move_to(self, coefficients: Floats) -> None:
        self.coefficients = coefficients
        self.point = self._likelihood.at(self._start + self.design.predictor(coefficients))
        if not np.isfinite(self.point.loss):  # Outside the range of a family's link.
            self._move_to(coefficients / 2)

    def _factorise(self) -> None:
        """The root of the covariance (XᵀWX/φ + V⁻¹)⁻¹, found in units of the prior."""
        self._variances = (self._shares @ self._sizes)[self.design.active]
        self._variances[0] = _FLAT * self._unit
        spreads = np.sqrt(self._variances)
        curvature = self._gram * (spreads / self._dispersion)
        curvature *= spreads[:, None]
        np.fill_diagonal(curvature, curvature.diagonal() * (1 + _ROUNDING) + 1)
        with serial_blas:
            factor = linalg.cholesky(curvature.T, lower=True, overwrite_a=True, check_finite=False)
            self.root: Floats = linalg.lapack.dtrtri(factor, lower=1, overwrite_c=1)[0]
        self.root *= spreads

    def _tune(self) -> None:
        """τ ← the squared length of its part of the coefficients ÷ its degrees of freedom."""
        variances, shares = self._variances, self._shares[self.design.active]
        freedom = np.maximum(1 - np.einsum("ij,ij->j", self.root, self.root) / variances, 0)
        channels = max(len(self.coefficients) - 1, 1)
        lengths = np.square(self.coefficients / variances).sum(axis=0) / channels
        found, used = (self._sizes * (x @ shares) + 1e-9 for x in (lengths, freedom / variances))
        change = np.where(self._muted, 1.0, np.clip(found / used / self._hurdles, 1 / _LEAP, _LEAP))
        self._sizes = self._sizes * change
        # An exact fit leaves nothing but the rounding of the features.
        least = _ROUNDING**2 * self._first_dispersion
        self._dispersion = max(self._dispersion_at(float(freedom.sum())), least)

    def _dispersion_at(self, freedom: float) -> float:
        """Relative weights add no evidence, so it grows as far as heavy rows have the residuals."""
        dispersion = self._design_effect * self._likelihood.dispersion(self.point, freedom)
        if (weights := self._likelihood.weights) is None:
            return dispersion
        pearson = np.square(self.point.score).sum(axis=0) / _row_information(self.point)
        return dispersion * float(np.average(weights, weights=pearson + 1e-300))

    def _gradient(self) -> Floats:
        score = self.design.score(self.point.score) / self._dispersion
        return np.asarray(score - self.coefficients / self._variances)

    def _newton(self, gradient: Floats) -> Floats:
        return gradient @ self.root.T @ self.root

    def _maximise(self, steps: int) -> None:
        """Conjugate gradients, which are Newton steps as far as the Gram matrix is up to date."""
        direction = before = np.zeros_like(self.coefficients)
        last = np.inf
        for _ in range(steps):
            gradient = self._gradient()
            newton = self._newton(gradient)
            if (gain := float(np.vdot(gradient, newton))) < _TOLERANCE:
                break
            direction = newton + max(np.vdot(gradient - before, newton) / last, 0) * direction
            if np.vdot(direction, gradient) <= 0:
                direction = newton
            self._step(direction, gradient)
            before, last = gradient, gain

    def _step(self, direction: Floats, gradient: Floats, longest: float = np.inf) -> None:
        change = self.design.predictor(direction)
        curvature = self._curvature_along(change) / self._dispersion + self._penalty(direction)
        length = min(float(np.vdot(gradient, direction)) / curvature, longest)
        before = 2 * self.point.loss / self._dispersion + self._penalty(self.coefficients)
        for _ in range(_HALVINGS):
            point = self._likelihood.at(self.point.eta + length * change)
            coefficients = self.coefficients + length * direction
            if 2 * point.loss / self._dispersion + self._penalty(coefficients) <= before:
                self.point, self.coefficients = point, coefficients
                return
            length /= 2

    def _penalty(self, coefficients: Floats) -> float:
        return float(np.vdot(coefficients / self._variances, coefficients))

    def _curvature_along(self, change: Floats) -> float:
        """The loss's second derivative along a change of the predictor."""
        point, weights = self.point, self._likelihood.weights
        if len(change) == 1:
            return float(np.vdot(point.floored_information() * change, change))
        centred = change - (point.mean * change).sum(axis=0)
        bends = (point.mean * np.square(centred)).sum(axis=0)
        return float(bends.sum() if weights is None else bends @ weights)


def _row_information(point: Point) -> Floats:
    """One weight a row. Classes share one Gram matrix, that of their average information."""
    information = point.floored_information()
    return np.asarray(information.sum(axis=0) / max(len(information) - 1, 1))
