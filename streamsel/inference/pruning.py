"""Wald tests of the terms of a fit, by which those that have become redundant are found."""

import math
from functools import partial

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import covariances, relative, whiteners
from streamsel.inference.covariance import design_effects
from streamsel.inference.dependence.column_tests import ColumnTests
from streamsel.inference.fit import Fit, class_prior, gradients
from streamsel.inference.tails import (
    log_chi_squared_tail,
    log_normal_tail,
    log_student_tail,
    squared_deviate,
)

#: A Wald p-value above this is checked against the likelihood itself.
_WEAK = math.log(1e-4)


def wald_log_p(fit: Fit) -> Floats:
    """The log p-value for dropping each term.

    The classical one overstates the evidence of dependent or weighted rows, so for those its
    statistic is divided by the design effect, where that exceeds 1 for every class. A term also
    stays if the innovations of a series speak for it.
    """
    if not fit.size:
        return np.empty(0)
    fit = fit.renewed()
    log_p, dependence = _classical_log_p(fit), fit.response.sample.dependence
    if dependence.independent and relative(fit.response.observed.weights) is None:
        return log_p
    effects = np.min([design_effects(channel, dependence) for channel in fit.channels], axis=0)
    statistics = np.array(list(map(squared_deviate, log_p))) / np.maximum(effects[1:], 1.0)
    if dependence.times is not None:
        statistics = np.maximum(statistics, ColumnTests(fit).innovation_statistics())
    return log_normal_tail(statistics)


def _classical_log_p(fit: Fit) -> Floats:
    """Guarded against the Hauck–Donner effect.

    A coefficient on its way to infinity has a tiny Wald statistic. So for each weak term the
    likelihood is evaluated where the quadratic model puts the fit without it, and is believed if
    it has fallen by far more than that model says.
    """
    coefficients, classes, prior = fit.coefficients, len(fit.coefficients), class_prior(fit.design)
    roots = fit.whiteners if classes == 1 else whiteners(fit.curvature + prior)
    variances = covariances(roots)
    if classes > 1:  # Only the differences between classes count, and each is seen from both sides.
        coefficients = coefficients - (coefficients / variances).sum(0) / (1 / variances).sum(0)
    parts = np.square(coefficients / np.sqrt(variances)) / fit.dispersion
    statistics = parts.sum(axis=0) * classes / max(classes - 1, 1)
    log_p = log_normal_tail(statistics)
    if fit.response.family.quadratic:
        freedom = max(fit.response.n_rows - fit.design.width, 1)
        log_p = np.array([log_student_tail(t, freedom) for t in np.sqrt(statistics).tolist()])
    if classes > 1:  # A term is admitted on its strongest class, so that may keep it too.
        together = [log_chi_squared_tail(x, classes - 1) for x in statistics.tolist()]
        strongest = parts.max(axis=0) * (classes / (classes - 1)) ** 2
        log_p = np.minimum(together, log_normal_tail(strongest) + math.log(classes))
    for term in () if fit.response.family.quadratic else 1 + np.flatnonzero(log_p[1:] > _WEAK):
        reach = covariances(roots, int(term))
        without = fit.coefficients - reach * (coefficients / variances)[:, term, None]
        rise = 2 * (fit.design.total(partial(gradients, without)).loss - fit.gradient.loss)
        rise += np.vdot((without - fit.coefficients) @ prior, without + fit.coefficients)
        if (rise := min(rise / fit.dispersion, 1e300)) > 3 * statistics[term] + 1:
            log_p[term] = min(log_p[term], log_chi_squared_tail(rise, max(classes - 1, 1)))
    return np.asarray(log_p[1:])
