"""A design: some columns beside the target, which a fit knows only by sums over tiles of rows.

Every use of the rows is `design.total(work)`. The work takes one `Tile`, and gives sums that add
up over tiles, whether those are kept in memory, read again, or summed on a worker.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import Reals, weighted
from streamsel.inference.families.gaussian import Spreading
from streamsel.inference.family import Family
from streamsel.inference.likelihood import Likelihood, Observed, Point, mean_target
from streamsel.inference.sample import Sample
from streamsel.kernels.products import products
from streamsel.kernels.standardise import standardise_into
from streamsel.kernels.threads import in_threads

R = TypeVar("R")

#: The rows of a tile: enough to repay a thread, and few enough for their vectors to stay in cache.
TILE_ROWS = 1 << 14


@dataclass(eq=False)
class Tile:
    """Some rows. `columns` are T × n and standardised, but for the first, which is all ones."""

    columns: Reals
    observed: Observed
    likelihood: Likelihood
    #: What has been worked out for these rows. It lasts for as long as they are kept.
    memo: dict[str, Any] = field(default_factory=dict)

    def mix(self, coefficients: Floats) -> Floats:
        """The P × n mixtures of the first columns that P rows of coefficients give."""
        slopes, columns = coefficients[:, 1:], self.columns[1 : coefficients.shape[1]]
        if columns.dtype == np.float64:
            mixed: Floats = slopes @ columns
        else:
            unit = _magnitude(slopes)
            mixed = np.multiply((slopes / unit).astype(np.float32) @ columns, unit, dtype=float)
        mixed += coefficients[:, :1]
        return mixed

    def project(self, vectors: Floats) -> Floats:
        """The P × T products of P × n vectors with the columns."""
        if self.columns.dtype == np.float64:
            return np.asarray(vectors @ self.columns.T)
        unit, singles = _magnitude(vectors), np.empty(vectors.shape, np.float32)
        np.multiply(vectors, 1 / unit, out=singles, casting="same_kind")
        return np.multiply(singles @ self.columns.T, unit, dtype=float)

    def gram(self, weights: Floats | None, first: int = 0) -> Floats:
        """Σ w·a·bᵀ, where a runs over the columns from `first` on, and b over them all."""
        return products(self.columns, weights, first)

    def point(self, coefficients: Floats) -> Point:
        """The likelihood's expansion at these coefficients of the first columns."""
        if self.memo.get("coefficients") is not coefficients:
            point = self.likelihood.at(self.mix(coefficients))
            self.memo |= {"coefficients": coefficients, "point": point}
        found: Point = self.memo["point"]
        return found


@dataclass(frozen=True, eq=False)
class Likeness:
    """What all tiles must agree on, for their likelihoods to add up to one."""

    family: Family
    n_rows: int
    #: The C × 1 mean target; the mean weight and the mean size.
    average: Floats
    weight: float
    size: float
    #: How unequally the rows vary: see `overdispersion.py`.
    excess: float = 0.0

    def observed(self, sample: Sample) -> Observed:
        weights, sizes = sample.weights, sample.sizes
        if weights is not None:
            weights = np.maximum(weights / self.weight, 1e-100)
        if sizes is not None:
            evened = (1 + self.excess) / (1 + self.excess * sizes / self.size)
            weights, sizes = weighted(evened, weights), evened * sizes / self.size
        return Observed(sample.y, weights, sizes, sample.events, (self.n_rows, self.average))

    def tile(self, columns: Reals, observed: Observed) -> Tile:
        return Tile(columns, observed, self.family.likelihood_of(observed))


class Response:
    """The target of the rows in memory, cut into tiles. They may stand for `n_rows` in all."""

    def __init__(
        self,
        sample: Sample,
        n_rows: int | None = None,
        excess: float = 0.0,
        offset: Floats | None = None,
    ) -> None:
        self.sample, self.family = sample, sample.family
        self.n_rows = len(sample) if n_rows is None else n_rows
        weight, size = (1.0 if a is None else _mean(a) for a in (sample.weights, sample.sizes))
        average = mean_target(sample.observed, self.family)
        if excess and sample.sizes is None:
            self.family = Spreading(excess, float(average[0, 0]))
        self.likeness = Likeness(self.family, self.n_rows, average, weight, size, excess)
        self.observed = replace(self.likeness.observed(sample), offset=offset)
        self._whole = self.likeness.tile(np.empty(0), self.observed)
        self.likelihood = self._whole.likelihood

    @cached_property
    def null(self) -> tuple[float, float]:
        """The loss of the intercept alone, and its dispersion."""
        point = self._null_point
        return point.loss * self.n_rows / len(self.sample), self.likelihood.dispersion(point, 1)

    @cached_property
    def null_deviance(self) -> float:
        return self.likelihood.deviance(self._null_point) * self.n_rows / len(self.sample)

    @cached_property
    def _null_point(self) -> Point:
        return self.likelihood.at(np.repeat(self.likelihood.start[:, None], len(self.sample), 1))

    @cached_property
    def least_dispersion(self) -> float:
        if not self.family.quadratic:
            return 1e-9 * self.null[1]
        return max(1e-21 * self.null[1], float(2e-15 * self.likeness.average[0, 0]) ** 2, 1e-300)

    def whole(self, columns: Reals) -> Tile:
        return replace(self._whole, columns=columns)

    def total(self, columns: Reals, work: Callable[[Tile], R]) -> R:
        tiles = [replace(tile, columns=columns[:, rows]) for rows, tile in self._tiles]
        return added(in_threads(work, tiles))

    @cached_property
    def _tiles(self) -> list[tuple[slice, Tile]]:
        """A number of tiles that two or four threads share evenly. Risk sets cannot be cut."""
        n_rows = len(self.sample)
        if n_rows < TILE_ROWS // 2 or self.family.censored:
            return [(slice(None), self._whole)]
        count = 2 * (n_rows // (4 * TILE_ROWS) + 1)
        spans = [slice(*ends) for ends in pairwise(n_rows * i // count for i in range(count + 1))]
        return [(rows, self.likeness.tile(np.empty(0), self.observed.take(rows))) for rows in spans]


class Design(ABC):
    """A constant, and then `width` − 1 columns."""

    response: Response
    width: int

    @abstractmethod
    def total(self, work: Callable[[Tile], R]) -> R:
        """The sum of `work` over all the rows."""

    @abstractmethod
    def held(self) -> Tile:
        """The rows that are in memory, as one tile."""

    @abstractmethod
    def take(self, positions: Sequence[int]) -> Self:
        """The design of some of the columns, the first of which is the constant."""

    @abstractmethod
    def beside(self, response: Response) -> Self:
        """The same columns beside another view of the same target."""

    @abstractmethod
    def standards(self) -> tuple[Floats, Floats]:
        """The centre and the scale by which each column was standardised."""

    @property
    def precision(self) -> int:
        """The bytes of each number in the columns."""
        return 8


class ArrayDesign(Design):
    """Columns that are given in full."""

    def __init__(self, response: Response, columns: Reals, standards: Floats) -> None:
        self.response, self.width = response, len(columns)
        self._columns, self._standards = columns, standards

    @classmethod
    def of(cls, response: Response, columns: Iterable[Floats]) -> Self:
        """From the raw columns, one at a time, to which it adds the constant."""
        raw = [np.ascontiguousarray(column, float) for column in columns]
        values = np.ones((1 + len(raw), len(response.sample)))
        standards = [(0.0, 1.0), *map(standardise_into, raw, values[1:])]
        return cls(response, values, np.array(standards))

    def total(self, work: Callable[[Tile], R]) -> R:
        return self.response.total(self._columns, work)

    def held(self) -> Tile:
        return self.response.whole(self._columns)

    def take(self, positions: Sequence[int]) -> Self:
        chosen = list(positions)
        return type(self)(self.response, self._columns[chosen], self._standards[chosen])

    def beside(self, response: Response) -> Self:
        return type(self)(response, self._columns, self._standards)

    def standards(self) -> tuple[Floats, Floats]:
        return self._standards[:, 0], self._standards[:, 1]


def added(parts: Iterable[R]) -> R:
    """Their sum, in order. Tuples and lists are added item by item, and None is nothing."""
    return reduce(_add, parts)


def _add(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return second if first is None else first
    if not isinstance(first, tuple | list):
        return first + second
    return getattr(first, "_make", type(first))(map(_add, first, second))


def _magnitude(values: Floats) -> float:
    """What to divide the values by for them to suit float32."""
    return max(float(values.max(initial=0)), -float(values.min(initial=0)), 1e-300)


def _mean(values: Floats) -> float:
    return float((values / values.max()).mean() * values.max())
