"""The Gram matrix of a shortlist of candidates, swept of the model and pivoted as terms enter.

After each pivot every candidate's classical score is known at no cost in rows. It is exact for
least squares. Another family keeps the weights of its last fit, and takes one Newton step.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import IN_SPAN, rounding_of
from streamsel.inference.design import Design, Tile
from streamsel.inference.fit import Fit, Gradient, curvatures, gradients
from streamsel.kernels.block import Indices


@dataclass(frozen=True, eq=False)
class Tableau:
    """For C channels, m candidates, and a model of j columns that began as those of `fit`."""

    #: The fit's columns and then the candidates, and the positions there of the model's columns.
    design: Design
    inside: tuple[int, ...]
    #: The last fit that was made on the rows. It has the first columns of the model.
    fit: Fit
    #: The model's C × j coefficients, and its sum of squared Pearson residuals.
    coefficients: Floats
    pearson: float
    #: C × T × T: Σ w·a·bᵀ of all the design's columns.
    gram: Floats
    #: C × j × j: the mixtures of the model's columns that are orthonormal.
    whiteners: Floats
    #: C × m × j: the candidates' products with those mixtures.
    coordinates: Floats
    #: C × m, for each candidate z̃ less its fit on the model: Σ z̃·r, and Σ w·z̃².
    scores: Floats
    variances: Floats
    #: C × m: the variance below which a candidate is in the model's span.
    least: Floats
    #: Whether the weights are still those of the model as it stands.
    current: bool = True

    @classmethod
    def of(cls, fit: Fit, design: Design) -> "Tableau":
        """`design` has the fit's columns, and then the candidates. It takes one pass."""
        k, first = fit.design.width, fit.design.width * fit.exact_curvature
        products, gradient = fit.curvature[:, :0], fit.gradient
        if design.width > first:
            products, gradient = design.total(partial(_sums, fit.coefficients, first))
        scores = gradient.scores
        gram = np.empty((len(products), design.width, design.width))
        gram[:, :k, :k], gram[:, first:] = fit.curvature, products
        gram[:, :k, k:] = gram[:, k:, :k].mT
        if not fit.exact_curvature:
            fit = replace(fit, curvature=gram[:, :k, :k], exact_curvature=True)
        coordinates = gram[:, k:, :k] @ fit.whiteners.mT
        totals = gram.diagonal(axis1=1, axis2=2)[:, k:]
        rounding = rounding_of(*design.standards())
        rounding = np.maximum(rounding[k:], min(rounding[:k].max(), 1e-8))
        return cls(
            design,
            tuple(range(k)),
            fit,
            fit.coefficients,
            gradient.pearson,
            gram,
            fit.whiteners,
            coordinates,
            _swept(scores[:, k:], scores[:, :k], coordinates, fit.whiteners),
            totals - np.vecdot(coordinates, coordinates),
            IN_SPAN[design.precision] * totals + rounding * gram[:, :1, 0],
        )

    @property
    def first(self) -> int:
        """The position in `design` of the first candidate."""
        return self.design.width - len(self.scores[0])

    @property
    def dispersion(self) -> float:
        if not self.fit.response.family.quadratic:
            return self.fit.dispersion
        return self.pearson / max(self.fit.response.n_rows - len(self.inside), 1)

    @property
    def curvature(self) -> Floats:
        inside = np.array(self.inside)
        return self.gram[:, inside[:, None], inside]

    def statistics(self) -> Floats:
        """C × m: each candidate's classical squared statistic, or 0 if it is in the span."""
        return _ratios(self.scores, self.variances, self.least) / self.dispersion

    def rounding(self, candidate: int) -> float:
        """The share of its statistic that may be rounding, which grows as it nears the span."""
        least = self.least[:, candidate]
        return float((least / np.maximum(self.variances[:, candidate], least + 1e-300)).min()) / 10

    def given(self, candidates: Indices, others: Indices) -> Floats:
        """The largest `statistics` of some candidates, each with one other in the model too."""
        first, coordinates = self.first, self.coordinates
        shared = self.gram[:, first + candidates, first + others]
        shared = shared - np.vecdot(coordinates[:, candidates], coordinates[:, others])
        variances = self.variances[:, others]
        slopes = shared / np.where(variances > self.least[:, others], variances, np.inf)
        scores = self.scores[:, candidates] - slopes * self.scores[:, others]
        left = self.variances[:, candidates] - slopes * shared
        return np.asarray(_ratios(scores, left, self.least[:, candidates]).max(0) / self.dispersion)

    def pivot(self, candidate: int) -> "Tableau":
        """With one more candidate in the model."""
        classes, j = self.coefficients.shape
        own, at = self.coordinates[:, candidate], self.first + candidate
        variance = np.maximum(self.variances[:, candidate], self.least[:, candidate])[:, None]
        length = np.sqrt(variance + 1e-300)
        whiteners = np.zeros((classes, j + 1, j + 1))
        whiteners[:, :j, :j], whiteners[:, j, j] = self.whiteners, 1.0
        whiteners[:, j, :j] = -(own[:, None] @ self.whiteners)[:, 0]
        whiteners[:, j] /= length
        products = (
            self.gram[:, at, self.first :] - np.vecdot(self.coordinates, own[:, None])
        ) / length
        step = self.scores[:, candidate, None] / length
        coefficients = step * whiteners[:, j]
        coefficients[:, :j] += self.coefficients
        variances = self.variances - products * products
        variances[:, candidate] = 0.0
        quadratic = self.fit.response.family.quadratic
        return Tableau(
            self.design,
            (*self.inside, at),
            self.fit,
            coefficients,
            max(
                self.pearson - float(step[0, 0]) ** 2, IN_SPAN[self.design.precision] * self.pearson
            ),
            self.gram,
            whiteners,
            np.concatenate([self.coordinates, products[:, :, None]], axis=2),
            self.scores - products * step,
            variances,
            self.least,
            quadratic,
        )

    def rescored(self, fit: Fit) -> "Tableau":
        """With the scores at a new fit of the model, and the old weights. It takes one pass."""
        inside, spread = list(self.inside), np.zeros((len(self.gram), self.design.width))
        spread[:, inside] = fit.coefficients
        scores = self.design.total(partial(gradients, spread)).scores
        scores = _swept(
            scores[:, self.first :], scores[:, inside], self.coordinates, self.whiteners
        )
        pearson = fit.gradient.pearson
        return replace(self, fit=fit, coefficients=fit.coefficients, pearson=pearson, scores=scores)


def _sums(coefficients: Floats, first: int, tile: Tile) -> tuple[Floats, Gradient]:
    return curvatures(coefficients, first, tile), gradients(coefficients, tile)


def _swept(scores: Floats, own: Floats, coordinates: Floats, whiteners: Floats) -> Floats:
    """The candidates' scores, less what the model's `own` scores account for."""
    return scores - (coordinates @ (whiteners @ own[:, :, None]))[:, :, 0]


def _ratios(scores: Floats, variances: Floats, least: Floats) -> Floats:
    return np.square(scores / np.sqrt(np.where(variances > least, variances, np.inf)))
