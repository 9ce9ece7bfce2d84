"""The posterior mode under normal priors, and the priors under which the rows are likeliest.

Coefficient j has the prior variance vⱼ = Σ τ_b·s_bj. The shares s are fixed, and each component's τ
follows the iteration of MacKay, and of Fellner and Schall. The rows enter only through sums.
"""

import math
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace

import numpy as np
from scipy import linalg

from streamsel.data.frame import Floats
from streamsel.inference.likelihood import Point
from streamsel.inference.penalised.design import Block, Component, Design, Part, prior_shares, times
from streamsel.inference.penalised.projection import Projection
from streamsel.inference.sample import Sample
from streamsel.kernels.block import Indices, Singles
from streamsel.kernels.threads import serial_blas

#: The most features, and the rounds of tuning, of each design in turn. The first is only there to
#: give the second its row weights. A round costs features³, and a design rows × features².
_STAGES = ((200, 2), (600, 4), (1000, 2))
#: A feature is left out if its prior variance is under this share of its estimate's.
_FAINT = 0.1
#: The Gram matrix is summed in single precision, and this share of its diagonal covers the error.
_ROUNDING = 1e-5
#: The intercept's prior variance, in units of the target's.
_FLAT = 1e4
#: The most by which one round multiplies or divides a τ.
_LEAP = 50.0
#: Steps end when twice the log posterior has less than this left to gain for each coefficient.
_TOLERANCE, _MOST_STEPS, _HALVINGS = 1e-3, 12, 30
#: The components that are `muted` stay at this share of their start.
_MUTED = 0.05
#: Each try multiplies the design effect, or the priors, by this.
_STRIDE, _MOST_TRIES = 4.0, 5
#: The weight of a row that a trial fit does not see.
_UNSEEN = 1e-6
_HELD_SHARE, _TRIAL_STAGES = 0.25, ((200, 2), (500, 5))


class PenalisedFit:
    """The `coefficients` of some blocks, once it has `run`.

    `design_effect` multiplies the dispersion: it is how many dependent rows are worth one.
    """

    def __init__(
        self,
        blocks: Sequence[Block],
        sample: Sample,
        *,
        design_effect: float = 1.0,
        muted: Collection[Component] = (),
    ) -> None:
        likelihood, n_rows = sample.likelihood(), len(sample)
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

    def root(self, places: Indices | slice = slice(None)) -> Floats:
        """R, for which RᵀR is the covariance of the coefficients at these places."""
        return np.asarray(self._root[:, places] * np.sqrt(self._variances[places]))

    @property
    def resolution(self) -> float:
        """The lesser of the predictor's standard deviation, and that of the noise in one row."""
        noise = self._dispersion / _row_information(self.point).mean()
        return float(np.sqrt(min(noise, self.point.eta.var(axis=1).sum())))

    def run(self, stages: Sequence[tuple[int, int]] = _STAGES) -> "PenalisedFit":
        for most, rounds in stages:
            self._choose(most)
            for _ in range(rounds):
                self._maximise(1)
                self._tune()
        self._maximise(_MOST_STEPS)
        return self

    def spread_of(self, part: Part) -> float:
        """Roughly the standard deviation of what a block adds to the predictor."""
        scaled = self.coefficients[:, part.places] * np.sqrt(part.block.squares[part.chosen])
        return float(np.linalg.norm(scaled))

    def widened(self) -> tuple["PenalisedFit", float]:
        """With priors as wide as suits rows left out singly, and those rows' −2 log likelihood."""
        fit, best = self, self._left_out_deviance()
        for _ in range(_MOST_TRIES):
            wider = copy(fit)
            wider._sizes = fit._sizes * _STRIDE
            wider._maximise(_MOST_STEPS)
            wider._choose(_STAGES[-1][0])
            wider._maximise(_MOST_STEPS)
            if not (deviance := wider._left_out_deviance()) < best:
                break
            fit, best = wider, deviance
        if self._likelihood.free_dispersion:
            best = self.design.n_rows * math.log(max(best, 1e-300))
        return fit, best

    def constrain(self) -> None:
        """Fit again, with Aβ ≥ 0 for each block that asks for it."""
        if rules := self.design.constraints():
            nearest = Projection(rules, self.root())
            self._move_to(nearest(self.coefficients))
            self._ascend(_MOST_STEPS, nearest)

    def _left_out_deviance(self) -> float:
        """The deviance of each row under the fit to the others, which one Newton step finds."""
        reach = np.square(self.root() @ self.design.features(slice(None))).sum(axis=0)
        reach /= self._dispersion
        rest = np.maximum(1 - reach * _row_information(self.point), 1e-3)
        without = self._likelihood.at(self.point.eta - self.point.score * reach / rest)
        return self._likelihood.deviance(without)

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
        self._information = float(weights.mean())
        self._gram = self.design.gram(weights / self._information)

    def _move_to(self, coefficients: Floats) -> None:
        self.coefficients = coefficients
        self.point = self._likelihood.at(self._start + self.design.predictor(coefficients))
        if not np.isfinite(self.point.loss):  # Outside the range of a family's link.
            self._move_to(coefficients / 2)

    def _maximise(self, steps: int) -> None:
        """Under the present priors V, in whose units (XᵀWX/φ + V⁻¹)⁻¹ is factorised."""
        self._variances = (self._shares @ self._sizes)[self.design.active]
        self._variances[0] = _FLAT * self._unit
        spreads = np.sqrt(self._variances)
        scales = (spreads * np.sqrt(self._information / self._dispersion)).astype(np.float32)
        curvature = self._gram * scales
        curvature *= scales[:, None]
        np.fill_diagonal(curvature, curvature.diagonal() * (1 + _ROUNDING) + 1)
        with serial_blas:
            factor = linalg.cholesky(curvature.T, lower=True, overwrite_a=True, check_finite=False)
            self._root: Singles = linalg.lapack.strtri(factor, lower=1, overwrite_c=1)[0]
        self._ascend(steps)

    def _tune(self) -> None:
        """τ ← the squared length of its part of the coefficients ÷ its degrees of freedom."""
        variances, shares = self._variances, self._shares[self.design.active]
        freedom = np.maximum(1 - np.einsum("ij,ij->j", self._root, self._root), 0)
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

    def _ascend(self, steps: int, nearest: Projection | None = None) -> None:
        """Newton steps, as far as the Gram matrix is up to date, to the `nearest` allowed point."""
        spreads = np.sqrt(self._variances)
        for _ in range(steps):
            gradient = self.design.score(self.point.score) / self._dispersion
            gradient -= self.coefficients / self._variances
            step = times(times(gradient * spreads, self._root.T), self._root) * spreads
            if nearest is not None:
                step = nearest(self.coefficients + step) - self.coefficients
            if (gain := float(np.vdot(gradient, step))) < _TOLERANCE * step.size:
                break
            self._search_line(step, gain, np.inf if nearest is None else 1.0)

    def _search_line(self, direction: Floats, gain: float, longest: float) -> None:
        change = self.design.predictor(direction)
        curvature = self._curvature_along(change) / self._dispersion + self._penalty(direction)
        length = min(gain / curvature, longest)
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


def penalised_fit(
    named: Sequence[Block],
    rest: Sequence[Block],
    sample: Sample,
    selection_bias: float | None = None,
) -> PenalisedFit:
    """The fit of the `named` blocks, which selection chose, and the `rest`.

    The marginal likelihood takes rows to be independent, knows nothing of how terms were selected,
    and shrinks too much where few rows can be fitted exactly. There, the priors are checked on rows
    left out. With more columns than rows, give `selection_bias`: the deviance won by luck.
    """
    blocks, independent = [*named, *rest], sample.dependence.independent
    design_effect = 1.0 if independent else _design_effect(blocks, sample)
    fit = PenalisedFit(blocks, sample, design_effect=design_effect).run()
    if independent and selection_bias is not None:
        fit, deviance = fit.widened()
        # Among many columns that all tell a little, some pass by luck, and are no better.
        if muted := {component for block in named for component in block.prior}:
            rival, rivals_deviance = PenalisedFit(blocks, sample, muted=muted).run().widened()
            fit = rival if rivals_deviance < deviance + selection_bias else fit
    fit.constrain()
    return fit


def _design_effect(blocks: Sequence[Block], sample: Sample) -> float:
    """How many dependent rows are worth one, by how well other clusters or later times are met."""
    turns = sample.dependence.turns(len(sample), seed=0)
    kept = turns < round((1 - _HELD_SHARE) * (turns.max() + 1))
    seen = sample.take(kept)
    eventless = seen.events is not None and not seen.events.any()
    if kept.all() or eventless or len(np.unique(seen.y)) < max(len(sample.classes), 2):
        return 1.0
    weights = np.where(kept, 1.0, _UNSEEN) * (1.0 if sample.weights is None else sample.weights)
    whole, part = sample.likelihood(), replace(sample, weights=weights)

    def loss(design_effect: float) -> float:
        """With the seen rows' predictor held still, only the other rows' loss can differ."""
        fit = PenalisedFit(blocks, part, design_effect=design_effect).run(_TRIAL_STAGES)
        return whole.at(np.where(kept, whole.start[:, None], fit.point.eta)).loss

    # Every one is tried: the loss often rises before it falls, while noise is still being fitted.
    return min((_STRIDE**power for power in range(_MOST_TRIES)), key=loss)
