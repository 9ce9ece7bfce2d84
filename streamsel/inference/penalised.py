"""A fit of many blocks of features, each shrunk by as much as the rows say it should be.

Coefficient j has a normal prior of variance vⱼ = Σ τ_b·s_bj. The shares s are fixed, and each
component's τ maximises the marginal likelihood, by the iteration of MacKay, and of Fellner and
Schall. The rows enter through three sums alone, which `Design` adds up over batches: the Gram
matrix, the score and the predictor. Coefficients are C × k arrays, and predictors C × n.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import linalg, optimize, sparse

from streamsel.data.frame import Floats
from streamsel.inference.likelihood import Likelihood, Point
from streamsel.inference.sample import Sample
from streamsel.kernels.block import Indices, Singles

K = dict(stages=((200, 2), (1000, 4), (1300, 4)), least=0.05, a=0.0, steps=2, last=10)
_BATCH_CELLS, _KEPT_CELLS = 1 << 22, 1 << 27
#: The Gram matrix is summed in single precision, and this share of its diagonal covers the error.
_ROUNDING = 3e-6
#: The intercept's prior variance, in units of the working target's.
_FLAT = 1e4


class Component(NamedTuple):
    """One τ, which all blocks that name it share. It starts at `start` × the target's variance."""

    name: Hashable
    start: float


class Block(Protocol):
    """Features, of which only those that the rows can tell something about are ever computed."""

    #: Each feature's mean square over the rows, roughly.
    squares: Floats
    #: Each component's share in the prior variance of each feature.
    prior: Mapping[Component, Floats]

    def features(self, chosen: Indices, rows: slice) -> Singles:
        """The chosen features × these rows."""

    def constraints(self, chosen: Indices) -> Floats | None:
        """A matrix A for which the coefficients must have Aβ ≥ 0."""


class Part(NamedTuple):
    """A block, its features that a design has, and their positions there."""

    block: Any
    chosen: Indices
    places: Indices


class Design:
    """A constant and the `active` features of the blocks, in batches of rows."""

    def __init__(self, blocks: Sequence[Block], active: Indices, n_rows: int) -> None:
        self.active, self._n_rows = active, n_rows
        edges = np.cumsum([1, *(len(block.squares) for block in blocks)])
        cuts = np.searchsorted(active, edges)
        self.parts = [
            Part(block, active[first:last] - edge, np.arange(first, last))
            for block, edge, first, last in zip(blocks, edges, cuts, cuts[1:], strict=False)
        ]
        count = -(-n_rows * len(active) // _BATCH_CELLS)
        # Each batch takes rows from all over the data, so that a few batches are a fair sample.
        self._batches = [slice(first, None, count) for first in range(count)]
        self._kept: dict[int, Singles] = {}

    def batches(self) -> Iterator[tuple[slice, Singles]]:
        for number, rows in enumerate(self._batches):
            if (features := self._kept.get(number)) is None:
                features = np.ones((len(self.active), len(range(self._n_rows)[rows])), np.float32)
                for block, chosen, place in self.parts:
                    if len(chosen):
                        features[place] = block.features(chosen, rows)
                if number < _KEPT_CELLS // _BATCH_CELLS:
                    self._kept[number] = features
            yield rows, features

    def constraints(self) -> tuple[Floats, Indices]:
        """The matrix A of all the blocks, and the positions of the features that it covers."""
        rules, places = [], [np.arange(0)]
        for block, chosen, place in self.parts:
            if len(chosen) and (own := block.constraints(chosen)) is not None:
                rules.append(own)
                places.append(place)
        return linalg.block_diag(*rules), np.concatenate(places)

    def gram(self, weights: Floats) -> Floats:
        """XᵀWX."""
        roots, scale = _single(np.sqrt(weights))
        total = np.zeros((len(self.active),) * 2, order="F")
        for rows, features in self.batches():
            total += linalg.blas.ssyrk(1.0, (features * roots[rows]).T, trans=1, lower=1)
        return np.asarray(total * scale**2)

    def score(self, residuals: Floats) -> Floats:
        """Xᵀr."""
        single, scale = _single(residuals)
        total = np.zeros((len(residuals), len(self.active)))
        for rows, features in self.batches():
            total += np.ascontiguousarray(single[:, rows]) @ features.T
        return total * scale

    def predictor(self, coefficients: Floats, places: Indices | slice = slice(None)) -> Floats:
        """Xβ, for the features at `places`."""
        single, scale = _single(coefficients)
        values = np.empty((len(coefficients), self._n_rows))
        for rows, features in self.batches():
            values[:, rows] = single @ features[places]
        return values * scale


@dataclass(frozen=True, eq=False)
class Estimate:
    """`root`ᵀ·`root` is the coefficients' covariance, and `spread` the predictor's deviation."""

    design: Design
    intercept: Floats
    coefficients: Floats
    root: Floats
    spread: float

    def errors(self, averages: sparse.csr_array, places: Indices) -> Floats:
        """The standard error of averages of a part of the predictor, less that part's mean.

        `averages` is rows × averages, and the part is that of the features at `places`.
        """
        means, total = np.zeros((len(places), averages.shape[1])), np.zeros((len(places), 1))
        for rows, features in self.design.batches():
            means += features[places] @ averages[rows]
            total += features[places].sum(axis=1, keepdims=True)
        means -= total / averages.shape[0]
        return np.asarray(np.linalg.norm(self.root[:, places] @ means, axis=0))


def penalised_fit(blocks: Sequence[Block], sample: Sample) -> Estimate:
    doubt = 1.0
    return _Fit(blocks, sample.likelihood(), len(sample), doubt).run()


class _Fit:
    def __init__(
        self, blocks: Sequence[Block], likelihood: Likelihood, n_rows: int, doubt: float
    ) -> None:
        self._blocks, self._likelihood, self._n_rows = blocks, likelihood, n_rows
        self._doubt = doubt
        self._offset = np.reshape(likelihood.start, (-1, 1))
        self._point = likelihood.at(np.repeat(self._offset, n_rows, axis=1))
        self._dispersion = likelihood.dispersion(self._point, 1.0)
        self._unit = self._dispersion / float(_row_information(self._point).mean())
        self._shares, components = _shares(blocks)
        self._sizes = self._unit * np.array([component.start for component in components])
        self._groups = np.unique([c.name[0] for c in components], return_inverse=True)[1]
        self._squares = np.concatenate([[1.0], *(block.squares for block in blocks)])
        self.design = Design(blocks, np.arange(1), n_rows)
        self.coefficients = np.zeros((len(self._offset), 1))

    def run(self) -> Estimate:
        for most, rounds in K["stages"]:
            self.choose(most)
            for _ in range(rounds):
                self.climb(K["steps"])
                self.tune()
        self.climb(K["last"])
        self.constrain()
        intercept = self._offset[:, 0] + self.coefficients[:, 0]
        spread = float(np.linalg.norm(self._point.eta.std(axis=1)))
        return Estimate(self.design, intercept, self.coefficients, self.root, spread)

    def choose(self, most: int) -> None:
        """Make a design of the features whose prior is widest beside the noise in the rows."""
        weights = _row_information(self._point)
        signal = self._shares @ self._sizes * self._squares * weights.sum() / self._dispersion
        signal[0] = np.inf
        ranked = np.argsort(-signal, kind="stable")[:most]
        active = np.sort(ranked[signal[ranked] > K["least"]])
        coefficients = np.zeros((len(self._offset), len(signal)))
        coefficients[:, self.design.active] = self.coefficients
        self.design = Design(self._blocks, active, self._n_rows)
        self.coefficients = coefficients[:, active]
        self._point = self._likelihood.at(self._offset + self.design.predictor(self.coefficients))
        self._gram = self.design.gram(weights)
        self._factorise()

    def _factorise(self) -> None:
        """The root of the covariance (XᵀWX/φ + V⁻¹)⁻¹, found in units of the prior."""
        self._variances = (self._shares @ self._sizes)[self.design.active]
        self._variances[0] = _FLAT * self._unit
        spreads = np.sqrt(self._variances)
        curvature = self._gram * (spreads / self._dispersion)
        curvature *= spreads[:, None]
        np.fill_diagonal(curvature, curvature.diagonal() * (1 + _ROUNDING) + 1)
        factor = linalg.cholesky(curvature, lower=True, overwrite_a=True, check_finite=False)
        self.root = linalg.lapack.dtrtri(factor, lower=1, overwrite_c=1)[0]
        self.root *= spreads

    def tune(self) -> None:
        """τ ← the squared length of its part of the coefficients ÷ its degrees of freedom."""
        variances, shares = self._variances, self._shares[self.design.active]
        freedom = np.maximum(1 - np.einsum("ij,ij->j", self.root, self.root) / variances, 0)
        channels = max(len(self.coefficients) - 1, 1)
        lengths = np.square(self.coefficients / variances).sum(axis=0) / channels
        used = self._sizes * ((freedom / variances) @ shares)
        found = self._sizes * (lengths @ shares)
        change = np.divide(found, used / self._sizes, out=np.ones_like(used), where=used > 1e-9)
        change = (lengths @ shares * self._sizes + K["a"] + 1e-9) / (used + K["a"] + 1e-9)
        self._sizes = self._sizes * np.clip(change, 0.02, 50)
        self.edf = float(freedom.sum())
        self._dispersion = max(
            self._likelihood.dispersion(self._point, self.edf), 1e-12 * self._dispersion
        )
        self._factorise()

    def _gradient(self) -> Floats:
        score = self.design.score(self._point.score) / self._dispersion
        return score - self.coefficients / self._variances

    def climb(self, steps: int) -> None:
        """Conjugate gradients, which are Newton steps as far as the Gram matrix is up to date."""
        direction, before, last = np.zeros_like(self.coefficients), 0.0, np.inf
        for _ in range(steps):
            gradient = self._gradient()
            newton = gradient @ self.root.T @ self.root
            if (gain := float(np.vdot(gradient, newton))) < 0.01:
                break
            direction = newton + max(np.vdot(gradient - before, newton) / last, 0) * direction
            if np.vdot(direction, gradient) <= 0:
                direction = newton
            self._step(direction, gradient, np.inf)
            before, last = gradient, gain

    def _step(self, direction: Floats, gradient: Floats, longest: float) -> None:
        change = self.design.predictor(direction)
        bend = _bend(self._point, change) / self._dispersion
        bend += float(np.vdot(direction / self._variances, direction))
        length = min(float(np.vdot(gradient, direction)) / bend, longest)
        before = self._objective(self._point, self.coefficients)
        for _ in range(30):
            point = self._likelihood.at(self._point.eta + length * change)
            coefficients = self.coefficients + length * direction
            if self._objective(point, coefficients) <= before:
                self._point, self.coefficients = point, coefficients
                return
            length /= 2

    def _objective(self, point: Point, coefficients: Floats) -> float:
        prior = float(np.vdot(coefficients / self._variances, coefficients)) / 2
        return point.loss / self._dispersion + prior

    def constrain(self) -> None:
        """Newton steps, each to the best point of the quadratic model at which Aβ ≥ 0."""
        rules, places = self.design.constraints()
        if not len(places):
            return
        root = self.root[:, places]
        reach, factor = self.root.T @ root, np.linalg.qr(root, mode="r")
        dual = factor @ rules.T
        dual /= (lengths := np.maximum(np.linalg.norm(dual, axis=0), 1e-300))

        def projected(target: Floats) -> Floats:
            centre = linalg.solve_triangular(factor, target[0, places], trans="T")
            pushes = optimize.nnls(dual, -centre, maxiter=50 * len(rules))[0] / lengths
            return np.asarray(target + reach @ (pushes @ rules))

        self.coefficients = projected(self.coefficients)
        self._point = self._likelihood.at(self._offset + self.design.predictor(self.coefficients))
        for _ in range(12):
            gradient = self._gradient()
            target = projected(self.coefficients + gradient @ self.root.T @ self.root)
            if np.vdot(gradient, target - self.coefficients) < 0.01:
                break
            self._step(target - self.coefficients, gradient, 1.0)


def _row_information(point: Point) -> Floats:
    """One weight a row. Classes share one Gram matrix, that of their average information."""
    information = point.floored_information()
    return np.asarray(information.sum(axis=0) / max(len(information) - 1, 1))


def _bend(point: Point, change: Floats) -> float:
    """The loss's second derivative along a change of the predictor."""
    if len(change) == 1:
        return float(np.vdot(point.floored_information() * change, change))
    centred = change - (point.mean * change).sum(axis=0)
    weights = point.information.sum(axis=0) / np.maximum(
        1 - np.square(point.mean).sum(axis=0), 1e-12
    )
    return float((point.mean * np.square(centred)).sum(axis=0) @ weights)


def _shares(blocks: Sequence[Block]) -> tuple[sparse.csr_array, list[Component]]:
    """The features × components matrix of the shares, whose first row is the constant's."""
    numbers: dict[Component, int] = {}
    rows, columns, shares, first = [np.arange(0)], [np.arange(0)], [np.empty(0)], 1
    for block in blocks:
        for component, share in block.prior.items():
            rows.append(first + np.arange(len(share)))
            columns.append(np.full(len(share), numbers.setdefault(component, len(numbers))))
            shares.append(share)
        first += len(block.squares)
    entries = np.concatenate(shares), (np.concatenate(rows), np.concatenate(columns))
    return sparse.csr_array(entries, shape=(first, len(numbers))), list(numbers)


def _single(values: Floats) -> tuple[Singles, float]:
    """In single precision, with the scale that was taken out so that nothing overflows."""
    scale = float(np.abs(values).max(initial=0)) or 1.0
    return (values / scale).astype(np.float32), scale
