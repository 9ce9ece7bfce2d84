"""The uncertainty of fitted coefficients: Wald tests for pruning, and sandwich standard errors."""

import math
from itertools import combinations

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.channel import Channel
from streamsel.inference.dependence.description import Dependence
from streamsel.inference.likelihood import curvatures
from streamsel.inference.tails import log_chi_squared_tail, log_normal_tail

_NEGLIGIBLE = 1e-5


def softmax_covariance(
    vectors: Floats, curvature: Floats, mean: Floats, weights: Floats | None
) -> Floats:
    """The inverse of the whole multinomial Hessian, K × k × K × k, for classes that sum to zero."""
    classes, k = len(mean), len(vectors)
    hessian = -_gram(vectors, mean if weights is None else mean * np.sqrt(weights), diagonal=False)
    blocks = hessian.reshape(classes, k, classes, k)
    blocks[np.arange(classes), :, np.arange(classes)] = curvature
    # A shift common to all classes changes nothing. Give it a curvature, and project it out after.
    blocks += (curvature.mean(axis=0) / classes)[:, None, :]
    covariance = np.linalg.inv(hessian).reshape(blocks.shape)
    covariance -= covariance.mean(axis=0, keepdims=True)
    covariance -= covariance.mean(axis=2, keepdims=True)
    return np.asarray(covariance, dtype=np.float64)


def softmax_wald(coefficients: Floats, covariance: Floats) -> tuple[Floats, Floats, Floats]:
    """For each term's K coefficients β and their K × K covariance: βᵀPβ, Pβ and a log p-value.

    P is the precision of the differences between classes. The p-value is the smaller of the χ²
    test of all classes and K times that of the strongest class, which is what admits a term.
    """
    classes = coefficients.shape[1]
    differences = np.eye(classes)[1:] - np.eye(classes)[0]
    precision = (
        differences.T @ np.linalg.inv(differences @ covariance @ differences.T) @ differences
    )
    pull = (precision @ coefficients[:, :, None])[:, :, 0]
    statistic = np.maximum(np.vecdot(pull, coefficients), 0.0)
    strongest = (pull**2 / np.abs(np.diagonal(precision, axis1=1, axis2=2))).max(axis=1)
    together = [log_chi_squared_tail(x, classes - 1) for x in statistic]
    return statistic, pull, np.minimum(together, log_normal_tail(strongest) + math.log(classes))


def sandwich_variances(
    influence: Floats, vectors: Floats, scores: Floats, dependence: Dependence
) -> Floats:
    """Σ over groups of (influence @ the group's gradient)², with the HC1 or CR1 correction.

    A row's gradient is scores ⊗ vectors, of length C·k. A panel's rows are grouped both by series
    and by stretch of time, and the larger variance is taken.
    """
    k, n = vectors.shape
    meats = [] if dependence.partitions else [_gram(vectors, scores, diagonal=True)]
    for groups in dependence.partitions:
        sums = np.array([groups.sums(score * vector) for score in scores for vector in vectors])
        meats.append(sums @ sums.T * ((n - 1) / n * len(groups) / (len(groups) - 1)))
    largest = np.max([np.vecdot(influence @ meat, influence) for meat in meats], axis=0)
    return np.asarray(n / max(n - k, 1) * np.maximum(largest, 0.0))


def design_effects(channel: Channel, contrasts: Floats, dependence: Dependence) -> Floats:
    """Each coefficient's sandwich variance over its classical one."""
    whitener = channel.whitener
    influence = contrasts if whitener is None else contrasts @ whitener.T @ whitener
    sandwich = sandwich_variances(influence, channel.vectors, channel.residual[None], dependence)
    return np.asarray(sandwich / channel.dispersion / np.vecdot(influence, contrasts))


def _gram(vectors: Floats, factors: Floats, *, diagonal: bool) -> Floats:
    """Σ over rows of g·gᵀ, for g = factors ⊗ vectors, with or without the blocks on the diagonal.

    Few rows are in doubt between any two given classes, and only those rows are summed.
    """
    classes, k = len(factors), len(vectors)
    gram = np.zeros((classes, k, classes, k))
    if diagonal:
        gram[np.arange(classes), :, np.arange(classes)] = curvatures(vectors, np.square(factors))
    by_row = np.ascontiguousarray(vectors.T) if classes > 1 else vectors.T
    for c, d in combinations(range(classes), 2):
        product = factors[c] * factors[d]
        rows = np.flatnonzero(np.abs(product) > _NEGLIGIBLE * np.abs(product).mean())
        part = by_row[rows]
        gram[c, :, d] = gram[d, :, c] = (part.T * product[rows]) @ part
    return gram.reshape(classes * k, -1)
