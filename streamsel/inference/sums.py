"""All that a fit needs of some rows, as sums that add up over batches and workers.

At one predictor, each row has a score r and an information w in each of C channels. The *inner*
columns, of which the first is constant, have all their products with each other. The *outer* ones
have only their products with the inner ones, which is enough to screen them. Every column is less
a centre near its mean, so that no digits are lost.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import weighted
from streamsel.inference.sample import Sample
from streamsel.kernels.outer import WIDTH, outer_sums

#: The classes' joint curvature is summed for up to this many coefficients.
_MOST_JOINT = 3000
#: No row's information is below this, so that a separated row still has a variance.
_LEAST_INFORMATION = 1e-12
#: A centre need only be near the mean, so it is that of about this many rows.
_CENTRE_ROWS = 64
_TILE_CELLS = 1 << 15


class RowScores(NamedTuple):
    """The C × n arrays count the rows' weights; the means count their square roots."""

    loss: float
    scatter: float
    scores: Floats
    informations: Floats
    means: Floats


def row_scores(sample: Sample, linear: Floats) -> RowScores:
    """At the C × n predictor. Weights are taken as they are, since batches must agree on them."""
    family, weights = sample.family, sample.weights
    response = sample.y == np.arange(len(linear))[:, None] if family.per_class else sample.y[None]
    with np.errstate(all="ignore"):
        loss, r, w, means = family.expand(response.T.astype(float), linear.T)
    r, w = weighted(r.T, weights), weighted(np.maximum(w.T, _LEAST_INFORMATION), weights)
    mass = len(sample) if weights is None else weights.sum()
    return RowScores(
        float(weighted(loss, weights).sum()),
        float(mass if family.has_classes else np.vdot(r / w, r)),
        np.ascontiguousarray(r),
        np.ascontiguousarray(w),
        weighted(means.T, None if weights is None else np.sqrt(weights)),
    )


@dataclass(frozen=True, eq=False)
class Sums:
    """For p inner columns x, and then the outer ones, q columns z in all."""

    n_rows: int
    #: The negative log-likelihood; and the sum whose mean over the rows is the dispersion.
    loss: float
    scatter: float
    #: Each of the q columns' centre, least value and greatest value.
    centres: Floats
    lows: Floats
    highs: Floats
    #: Σ r·z and Σ w·z², each C × q; and Σ w·z·xᵀ, C × q × p.
    scores: Floats
    squares: Floats
    products: Floats
    #: Σ r²·x·xᵀ, C × p × p, if candidates are to be tested.
    spreads: Floats | None
    #: With several classes, Σ μ_c·μ_d·x·xᵀ as C × p × C × p, if a Newton step is to be taken.
    joint: Floats | None

    @classmethod
    def of(cls, rows: RowScores, inner: Floats, outer: Iterable[Floats], *, testing: bool) -> Self:
        """`inner` is p × n with a first row of ones, and is overwritten. `outer` are columns."""
        r, w, rest = rows.scores, rows.informations, iter(outer)
        parts = [_inner_moments(inner, r, w)]
        while some := list(islice(rest, WIDTH)):
            centres = np.array(list(map(_centre, some)))
            parts.append((centres, *outer_sums(some, centres, inner, r, w)))
        *plain, blocks = zip(*parts, strict=True)
        spreads = joint = None
        if testing:
            spreads = np.array([_gram(inner, row) for row in r])
        elif 1 < len(r) <= _MOST_JOINT // len(inner):
            joint = _joint(inner, rows.means)
        centres, lows, highs, scores, squares = (np.concatenate(part, axis=-1) for part in plain)
        totals = inner.shape[1], rows.loss, rows.scatter
        products = np.concatenate(blocks, axis=1)
        return cls(*totals, centres, lows, highs, scores, squares, products, spreads, joint)

    def __add__(self, other: Self) -> Self:
        other = other.about(self.centres)
        added = {
            name: mine + getattr(other, name)
            for name, mine in vars(self).items()
            if name not in ("centres", "lows", "highs") and mine is not None
        }
        lows, highs = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs)
        return replace(self, lows=lows, highs=highs, **added)

    def about(self, centres: Floats) -> Self:
        """The same sums about other centres, as each column gains a multiple of the constant."""
        shifts = self.centres - centres

        def moved(sums: Floats, *axes: int) -> Floats:
            for axis in axes:
                last = np.moveaxis(sums, axis, -1)
                sums = np.moveaxis(last + last[..., :1] * shifts[: last.shape[-1]], -1, axis)
            return sums

        firsts = self.products[:, :, 0]
        return replace(
            self,
            centres=centres,
            scores=moved(self.scores, 1),
            squares=self.squares + shifts * (2 * firsts + shifts * firsts[:, :1]),
            products=moved(self.products, 1, 2),
            spreads=None if self.spreads is None else moved(self.spreads, 1, 2),
            joint=None if self.joint is None else moved(self.joint, 1, 3),
        )

    def centred(self) -> Self:
        """About the columns' means, where the rows count by their information."""
        firsts = self.products[:, :, 0].sum(axis=0)
        return self.about(np.append(0.0, (self.centres + firsts / firsts[0])[1:]))

    @property
    def dispersion(self) -> float:
        return max(self.scatter / self.n_rows, 1e-300)


def _centre(values: Floats) -> float:
    sample = values[:: 1 + len(values) // _CENTRE_ROWS]
    return float(sample.sum() / len(sample))


def _inner_moments(inner: Floats, r: Floats, w: Floats) -> tuple[Floats, ...]:
    """As `outer_sums` gives them, after the centres. The columns are centred in place."""
    lows, highs = inner.min(axis=1), inner.max(axis=1)
    centres = np.array([0.0, *map(_centre, inner[1:])])
    inner -= centres[:, None]
    # Least squares without weights needs no product with them.
    roots = [None] if w.min() == 1 == w.max() and len(w) == 1 else np.sqrt(w)
    products = np.array([_gram(inner, root) for root in roots])
    return centres, lows, highs, r @ inner.T, products.diagonal(axis1=1, axis2=2), products


def _gram(columns: Floats, factors: Floats | None) -> Floats:
    """Σ f²·x·xᵀ, over so few rows at a time that they stay in the processor's cache."""
    total = np.zeros((len(columns),) * 2)
    step = max(_TILE_CELLS // len(columns), 512)
    for start in range(0, columns.shape[1], step):
        tile = columns[:, start : start + step]
        tile = tile if factors is None else tile * factors[start : start + step]
        total += tile @ tile.T
    return total


def _joint(inner: Floats, means: Floats) -> Floats:
    size = len(means) * len(inner)
    total = np.zeros((size, size))
    step = max((1 << 20) // size, 256)
    for start in range(0, inner.shape[1], step):
        rows = slice(start, start + step)
        tile = (means[:, None, rows] * inner[:, rows]).reshape(size, -1)
        total += tile @ tile.T
    return np.reshape(total, (len(means), len(inner)) * 2)
