"""The estimates behind a working fit: exact least squares, or an iterated generalised model.

Both work in the coordinates of an orthonormal basis Q, given as its k × n `vectors`. `contrasts`
maps those coordinates to the coefficients of the terms, one row a term.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats
from streamsel.inference.basis import weighted
from streamsel.inference.channel import Channel
from streamsel.inference.covariance import sandwich_variances, softmax_covariance, softmax_wald
from streamsel.inference.dependence.description import Dependence
from streamsel.inference.family import Family
from streamsel.inference.likelihood import (
    Likelihood,
    Observed,
    Optimum,
    Point,
    Posterior,
    bordered,
    curvatures,
)
from streamsel.inference.tails import log_chi_squared_tail, log_normal_tail, log_student_tail

# Deviance left to gain for each coefficient, over the dispersion, in a fit that tests candidates.
_WORKING_TOLERANCE = 2e-5
# The whole multinomial Hessian is formed up to these many coefficients.
_DENSE_FOR_PRUNING = 200
_DENSE_FOR_ERRORS = 3000
# A Wald p-value above this is checked against the likelihood itself.
_WEAK = np.log(1e-5)
# A Newton step away from the priors moves separated rows' predictor by 1, however far out it is
# already, and other rows' by next to nothing. A term has a part in it if its effect over its range
# changes by this much, and its coefficient by this share.
_MOVED_EFFECT, _MOVED_SHARE = 0.1, 0.01


class LeastSquares:
    """The Gaussian fit. Each new basis vector updates it in one pass over the rows."""

    separated, free_dispersion = False, True

    def __init__(self, y: Floats, weights: Floats | None, vectors: Floats) -> None:
        self._weights = weights
        self._offset = float(y.mean())
        self._centred = y - self._offset
        spread = float(weighted(self._centred, weights) @ self._centred)
        self._rounding = max(1e-22 * spread, len(y) * (1e-15 * self._offset) ** 2, 1e-300)
        self.shrink(vectors)

    def shrink(self, vectors: Floats, rotation: Floats | None = None) -> None:
        self._coordinates = vectors @ weighted(self._centred, self._weights)
        self._errors = self._centred - self._coordinates @ vectors
        self._leverage = weighted(np.einsum("ki,ki->i", vectors, vectors), self._weights)
        self._settle(vectors)

    def grow(self, vectors: Floats) -> None:
        for vector in vectors[len(self._coordinates) :]:
            heavy = weighted(vector, self._weights)
            step = heavy @ self._errors
            errors, leverage = vector * -step, heavy * vector
            self._errors = np.add(errors, self._errors, out=errors)
            self._leverage = np.add(leverage, self._leverage, out=leverage)
            self._coordinates = np.append(self._coordinates, step)
        self._settle(vectors)

    def _settle(self, vectors: Floats) -> None:
        residual = weighted(self._errors, self._weights)
        self.deviance = float(residual @ self._errors)
        self.exact = self.deviance <= self._rounding
        self._freedom = max(len(residual) - len(vectors), 1)
        dispersion = self._rounding if self.exact else self.deviance / self._freedom
        self.channels = [
            Channel(residual, self._weights, dispersion, vectors, known_leverage=self._leverage)
        ]

    def coordinates(self) -> Floats:
        coordinates = self._coordinates.copy()
        coordinates[0] += self._offset * np.sqrt(len(self._errors))
        return coordinates[None]

    working_coordinates = coordinates

    def wald_log_p(self, contrasts: Floats) -> Floats:
        errors = np.sqrt(np.vecdot(contrasts, contrasts)) * self.channels[0].dispersion ** 0.5
        t = np.abs(contrasts @ self._coordinates) / errors
        return np.array([log_student_tail(value, self._freedom) for value in t.tolist()])

    def variances(self, contrasts: Floats, ranges: Floats, dependence: Dependence) -> Floats:
        channel = self.channels[0]
        return sandwich_variances(contrasts, channel.vectors, channel.residual[None], dependence)[
            None
        ]


class Generalised:
    """The fit of any other family, refitted from its last coefficients after each change."""

    def __init__(self, observed: Observed, family: Family, vectors: Floats) -> None:
        self._y, self._family, self._weights = observed.y, family, observed.weights
        self._likelihood = family.likelihood_of(observed)
        self.free_dispersion = self._likelihood.free_dispersion
        self._posterior = Posterior(self._likelihood, len(self._y), prior=family.per_class)
        start = self._posterior.intercept_only(vectors)
        self._state = _State(vectors, start, self._likelihood)
        self._first_dispersion = self._state.dispersion
        self._first_loss = start.point.loss

    @property
    def channels(self) -> list[Channel]:
        return self._state.channels

    @property
    def point(self) -> Point:
        return self._state.optimum.point

    @property
    def deviance(self) -> float:
        return self._likelihood.deviance(self.point)

    @property
    def exact(self) -> bool:
        """Whether so little variation is left that it is rounding, or the prior's doing."""
        if not self.free_dispersion:
            return self._state.optimum.point.loss < 1e-3 * self._first_loss
        return self._state.dispersion <= 1e-9 * self._first_dispersion

    @property
    def separated(self) -> bool:
        state = self._state
        fit = state.optimum
        if not self._family.has_classes or fit.point.loss > 0.6 * self._first_loss:
            return False
        if self.exact:
            return True
        if len(fit.coordinates) == 1:
            eta, event = fit.point.eta[0], self._y > 0.5
            return bool(eta[event].min() > eta[~event].max())
        # The prior blurs the borders between classes, so a near miss is judged without it.
        missed = np.count_nonzero(fit.point.eta.argmax(axis=0) != self._y)
        size = fit.coordinates.size
        if 0 < missed <= 2 * size <= 2 * _DENSE_FOR_PRUNING:
            plain = Posterior(self._likelihood, len(self._y), prior=False)
            fit = plain.maximise(state.vectors, fit, state.curvature, _WORKING_TOLERANCE * size)
        return bool((fit.point.eta.argmax(axis=0) == self._y).all())

    def grow(self, vectors: Floats) -> None:
        state = self._state
        coordinates = np.zeros((len(state.curvature), len(vectors)))
        coordinates[:, : len(state.vectors)] = state.optimum.coordinates
        curvature = bordered(state.curvature, vectors, state.information)
        self._refit(vectors, Optimum(coordinates, state.optimum.point), curvature)

    def shrink(self, vectors: Floats, rotation: Floats) -> None:
        coordinates = self._state.optimum.coordinates @ rotation.T
        start = Optimum(coordinates, self._likelihood.at(coordinates @ vectors))
        if not start.point.loss < self._first_loss:
            start = self._posterior.intercept_only(vectors)
        self._refit(vectors, start, curvatures(vectors, start.point.floored_information()))

    def _refit(self, vectors: Floats, start: Optimum, curvature: Floats) -> None:
        # The tolerance is relative to the dispersion, which the fit itself may lower greatly.
        for _ in range(4):
            dispersion = self._state.dispersion
            tolerance = _WORKING_TOLERANCE * dispersion * start.coordinates.size
            start = self._posterior.maximise(vectors, start, curvature, tolerance)
            self._state = _State(vectors, start, self._likelihood)
            if self._state.dispersion > 0.1 * dispersion:
                break
            curvature = self._state.curvature

    def coordinates(self) -> Floats:
        coordinates = self._polished().coordinates
        return coordinates - coordinates.mean(axis=0) if len(coordinates) > 1 else coordinates

    def working_coordinates(self) -> Floats:
        """Those that the channels are of, which need no polishing."""
        return self._state.optimum.coordinates + self._state.step

    def _polished(self) -> Optimum:
        state = self._state
        if state.polished is None:
            size = state.optimum.coordinates.size
            slow = len(state.curvature) > 1 and size > _DENSE_FOR_PRUNING
            tolerance = (_WORKING_TOLERANCE / 10 if slow else self._likelihood.tolerance) * size
            tolerance *= state.dispersion
            state.polished = self._posterior.maximise(
                state.vectors, state.optimum, state.curvature, tolerance
            )
        return state.polished

    def wald_log_p(self, contrasts: Floats) -> Floats:
        """Wald tests, guarded against the Hauck–Donner effect.

        A coefficient on its way to infinity has a tiny Wald statistic. So for each weak term the
        likelihood is evaluated where the quadratic model puts the fit without it, and is believed
        if it has fallen by far more than that model says.
        """
        state = self._state
        fit, posterior, classes = state.optimum, self._posterior, len(state.curvature)
        statistic, steps, log_p = self._wald(contrasts)
        for term in np.flatnonzero(log_p > _WEAK):
            point = self._likelihood.at(fit.point.eta - steps[term] @ state.vectors)
            without = posterior.objective(Optimum(fit.coordinates - steps[term], point))
            rise = min(2 * (without - posterior.objective(fit)) / state.dispersion, 1e300)
            if rise > 3 * statistic[term] + 1:
                log_p[term] = min(log_p[term], log_chi_squared_tail(rise, max(classes - 1, 1)))
        return log_p

    def _wald(self, contrasts: Floats) -> tuple[Floats, Floats, Floats]:
        """Each term's statistic, the change of coordinates that drops it, and its log p-value."""
        state = self._state
        classes = len(state.curvature)
        coefficients = contrasts @ state.optimum.coordinates.T
        curvature = self._posterior.penalised(state.curvature)
        if classes == 2 or (1 < classes <= 6 and coefficients.size <= _DENSE_FOR_PRUNING):
            whole = softmax_covariance(state.vectors, curvature, self.point.mean, self._weights)
            reach = whole @ contrasts.T
            statistic, pull, log_p = softmax_wald(
                coefficients, np.einsum("tk,ckdt->tcd", contrasts, reach)
            )
            return statistic, np.einsum("ckdt,td->tck", reach, pull), log_p
        inverse = state.inverse if classes == 1 else np.linalg.inv(curvature)
        reach = (contrasts @ inverse).transpose(1, 0, 2)
        variances = np.vecdot(reach, contrasts[:, None, :])
        if classes > 1:
            apart = variances[:, :, None] * np.eye(classes) * (classes - 1) / classes
            statistic, pull, log_p = softmax_wald(coefficients, apart)
            pull *= (classes - 1) / classes
        else:
            pull = coefficients / variances
            statistic = (pull * coefficients)[:, 0] / state.dispersion
            log_p = log_normal_tail(statistic)
        return statistic, reach * pull[:, :, None], log_p

    def unbounded(self, contrasts: Floats, ranges: Floats) -> NDArray[np.bool_]:
        """Which of the C × terms coefficients the priors hold back from infinity."""
        return self._unbounded(contrasts, ranges, self._final_curvature())

    def _final_curvature(self) -> Floats:
        return self._likelihood.curvature(self._state.vectors, self._polished().point)

    def _unbounded(self, contrasts: Floats, ranges: Floats, curvature: Floats) -> NDArray[np.bool_]:
        gradient = self._likelihood.observed_score(self._polished().point.eta)
        gradient = gradient @ self._state.vectors.T
        steps = np.abs(np.linalg.solve(curvature, gradient[:, :, None])[:, :, 0] @ contrasts.T)
        sizes = np.abs(self.coordinates() @ contrasts.T)
        return np.asarray((steps * ranges > _MOVED_EFFECT) & (steps > _MOVED_SHARE * sizes))

    def variances(self, contrasts: Floats, ranges: Floats, dependence: Dependence) -> Floats:
        """The sandwich's, except for unbounded coefficients.

        Separated rows have no residual, so a sandwich takes the least certain coefficients for the
        most certain. Those get the variance that the curvature gives, if it is larger.
        """
        curvature = self._final_curvature()
        unbounded = self._unbounded(contrasts, ranges, curvature)
        curvature = self._posterior.penalised(curvature)
        classical = np.vecdot(contrasts @ np.linalg.inv(curvature), contrasts)
        if (classes := len(classical)) > 1:  # A term's coefficients are given less their mean.
            classical = classical * (1 - 2 / classes) + classical.sum(axis=0) / classes**2
        least = np.where(unbounded.any(axis=0), classical * self._state.dispersion, 0.0)
        return np.asarray(np.maximum(self._sandwich(contrasts, curvature, dependence), least))

    def _sandwich(self, contrasts: Floats, curvature: Floats, dependence: Dependence) -> Floats:
        vectors, point = self._state.vectors, self._polished().point
        classes = len(curvature)
        if classes > 1 and classes * len(vectors) <= _DENSE_FOR_ERRORS:
            whole = softmax_covariance(vectors, curvature, point.mean, self._weights)
            influence = contrasts @ whole.reshape(classes, len(vectors), -1)
            influence = influence.reshape(-1, classes * len(vectors))
            return sandwich_variances(influence, vectors, point.score, dependence).reshape(
                classes, -1
            )
        vectors, scores = self._likelihood.gradients(vectors, point)
        return np.array(
            [
                sandwich_variances(contrasts @ inverse, vectors, score[None], dependence)
                for inverse, score in zip(np.linalg.inv(curvature), scores, strict=True)
            ]
        )


class _State:
    """What follows from one optimum, each part computed when it is first needed."""

    def __init__(self, vectors: Floats, optimum: Optimum, likelihood: Likelihood) -> None:
        self.vectors = vectors
        self.optimum = optimum
        self.polished: Optimum | None = None
        self.information = optimum.point.floored_information()
        self.dispersion = likelihood.dispersion(optimum.point, len(vectors))

    @cached_property
    def curvature(self) -> Floats:
        return curvatures(self.vectors, self.information)

    @cached_property
    def whiteners(self) -> Floats:
        return np.tril(np.linalg.inv(np.linalg.cholesky(self.curvature)))

    @cached_property
    def inverse(self) -> Floats:
        return self.whiteners.transpose(0, 2, 1) @ self.whiteners

    @cached_property
    def step(self) -> Floats:
        """One linearised Newton step, which makes each residual exactly orthogonal to the model."""
        return (self.inverse @ (self.optimum.point.score @ self.vectors.T)[:, :, None])[:, :, 0]

    @cached_property
    def channels(self) -> list[Channel]:
        score = self.optimum.point.score
        residuals = np.ascontiguousarray(score - self.information * (self.step @ self.vectors))
        return [
            Channel(residual, np.ascontiguousarray(weight), self.dispersion, self.vectors, whitener)
            for residual, weight, whitener in zip(
                residuals, self.information, self.whiteners, strict=True
            )
        ]
