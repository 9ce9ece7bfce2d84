"""The uncertainty of a fit's coefficients, from the rows in memory: sandwich standard errors."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats
from streamsel.inference.basis import solved, whiteners
from streamsel.inference.channel import Channel
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.fit import Fit, class_prior

_NEGLIGIBLE = 1e-5
#: The whole multinomial Hessian is formed up to this many coefficients.
_MOST_DENSE = 3000
# A Newton step away from the priors moves separated rows' predictor by 1, however far out it is
# already, and other rows' by next to nothing. A term has a part in it if its effect over its range
# changes by this much, and its coefficient by this share.
_MOVED_EFFECT, _MOVED_SHARE = 0.1, 0.01


def std_errors(fit: Fit) -> Floats:
    """Terms × C: HC1, or CR1 with clusters.

    Separated rows have no residual, so a sandwich takes the least certain coefficients for the
    most certain. `unbounded` ones get the variance that the curvature gives, if it is larger.
    """
    tile, dependence = fit.design.held(), fit.response.sample.dependence
    point, classes = tile.point(fit.coefficients), len(fit.coefficients)
    # An orthonormal basis keeps the digits that nearly collinear terms would lose.
    root = whiteners(tile.gram(tile.observed.weights)[None])[0]
    vectors, contrasts = root @ tile.columns, root.T[1:]
    curvature = tile.likelihood.curvature(vectors, point) + root @ class_prior(fit.design) @ root.T
    influences = contrasts @ np.linalg.inv(curvature)
    classical = np.vecdot(influences, contrasts) * fit.dispersion
    if classes > 1:  # A term's coefficients are given less their mean.
        classical = classical * (1 - 2 / classes) + classical.sum(axis=0) / classes**2
    if classes > 1 and classes * len(vectors) <= _MOST_DENSE:
        whole = _softmax_covariance(vectors, curvature, point.mean, tile.observed.weights)
        influence = np.vstack(contrasts @ whole.reshape(classes, len(vectors), -1))
        variances = sandwich_variances(influence, vectors, point.score, dependence)
    else:
        parts, scores = tile.likelihood.gradients(vectors, point)
        pairs = zip(influences, scores, strict=True)
        variances = np.array([sandwich_variances(i, parts, s[None], dependence) for i, s in pairs])
    variances = np.maximum(variances.reshape(classes, -1), classical * unbounded(fit))
    return np.asarray(np.sqrt(variances.T) / fit.design.standards()[1][1:, None])


def unbounded(fit: Fit) -> NDArray[np.bool_]:
    """Whether each term helps to mark rows that all have one outcome, or all a count of 0.

    The likelihood then has no maximum, and the priors set the size of the term's coefficient.
    """
    if fit.response.family.quadratic or len(fit.response.sample) < fit.response.n_rows:
        return np.zeros(fit.size, bool)
    tile, roots = fit.design.held(), fit.renewed().whiteners
    gradient = tile.project(tile.likelihood.observed_score(tile.point(fit.coefficients).eta))
    steps = np.abs(solved(roots, gradient))
    sizes = np.abs(fit.coefficients - fit.coefficients.mean(axis=0) * (len(roots) > 1))
    moved = (steps * np.ptp(tile.columns, axis=1) > _MOVED_EFFECT) & (steps > _MOVED_SHARE * sizes)
    return np.asarray(moved.any(axis=0)[1:])


def design_effects(channel: Channel, dependence: Dependence) -> Floats:
    """Each coefficient's sandwich variance over its classical one."""
    influence, basis = channel.whitener.T, channel.basis().T
    sandwich = sandwich_variances(influence, basis, channel.residual[None], dependence)
    return np.asarray(sandwich / channel.dispersion / np.vecdot(influence, influence))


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


def _softmax_covariance(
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


def _gram(vectors: Floats, factors: Floats, *, diagonal: bool) -> Floats:
    """Σ over rows of g·gᵀ, for g = factors ⊗ vectors, with or without the blocks on the diagonal.

    Few rows are in doubt between any two given classes, and only those rows are summed.
    """
    classes, k = len(factors), len(vectors)
    gram = np.zeros((classes, k, classes, k))
    for c in range(classes * diagonal):
        scaled = vectors * factors[c]
        gram[c, :, c] = scaled @ scaled.T
    by_row = np.ascontiguousarray(vectors.T) if classes > 1 else vectors.T
    for c, d in combinations(range(classes), 2):
        product = factors[c] * factors[d]
        rows = np.flatnonzero(np.abs(product) > _NEGLIGIBLE * np.abs(product).mean())
        part = by_row[rows]
        gram[c, :, d] = gram[d, :, c] = (part.T * product[rows]) @ part
    return gram.reshape(classes * k, -1)
