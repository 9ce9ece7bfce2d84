"""Where rows lie in time. Nothing here has seen the target."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from streamsel.data.frame import Floats
from streamsel.inference.basis import standardise
from streamsel.kernels.block import Indices

#: Stretches of time that stand in for independent clusters. More would be too short to be
#: independent, and fewer would leave a variance too few degrees of freedom.
STRETCHES = 40
#: A short table has fewer, of this many rows each, down to this number.
_STRETCH_ROWS, _FEWEST_STRETCHES = 25, 16
#: The runs into which the series are cut for screening.
_PIECES = 96
#: Fewer groups than this show nothing of the shape of their law, little of its variance, and next
#: to nothing of a candidate that is constant within each.
FEW_GROUPS = 10
#: From this many, a test on their sums has nearly the power of one on the rows.
MANY_GROUPS = 50
#: Fewer times than this cannot tell a trend from the shocks that their rows share.
FEW_TIMES = 6
#: Times that fill less than this share of an even grid are taken in their order alone.
_FILLED = 0.25


@dataclass(frozen=True, eq=False)
class Groups:
    """A partition of the rows, as `codes` from 0 up with none unused."""

    codes: Indices

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Groups":
        """Rows with equal values, in the order of the values. Each NaN is a group of its own."""
        if values.dtype.kind == "i" and 0 <= values.min(initial=0) < values.max(initial=0) < 1e5:
            return cls((np.cumsum(np.bincount(values) > 0) - 1)[values])  # Without a sort.
        return cls(np.unique(values, return_inverse=True, equal_nan=False)[1])

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def sizes(self) -> Indices:
        return np.bincount(self.codes)

    @cached_property
    def pairs(self) -> float:
        """How many ordered pairs of rows share a group."""
        return float(self.sizes @ (self.sizes - 1))

    @cached_property
    def members(self) -> sparse.csc_array:
        """The groups × rows indicator matrix."""
        return self.weighing(np.ones(len(self.codes)))

    def weighing(self, weights: Floats) -> sparse.csc_array:
        """The groups × rows matrix that gives each group's weighted sum."""
        starts = np.arange(len(weights) + 1)
        return sparse.csc_array((weights, self.codes, starts), (len(self), len(weights)))

    def sums(self, values: Floats) -> Floats:
        """Each group's sum of one column, or of each column of an n × m array."""
        found = np.bincount(self.codes, values) if values.ndim == 1 else self.members @ values
        return np.asarray(found)

    def means(self, values: Floats) -> Floats:
        return np.asarray((self.sums(values).T / self.sizes).T)

    def less_means(self, values: Floats) -> Floats:
        return np.asarray(values - self.means(values)[self.codes])

    def share(self, column: Floats) -> float:
        """The share of a centred column's variance that lies between the groups."""
        return float(self.sums(column) @ self.means(column) / (column @ column + 1e-300))

    def merged(self, count: int) -> "Groups":
        """Runs of neighbouring groups, at most `count` of them."""
        return Groups(self.codes * min(count, len(self)) // len(self))


@dataclass(frozen=True, eq=False)
class Series:
    """One or more series, end to end. A cell is the rows of one series that share a time."""

    cells: Groups
    #: For each cell, the first cell of its series.
    firsts: Indices
    #: Each cell's place on an even grid, on which a gap in time leaves places empty.
    slots: Indices

    @classmethod
    def of(cls, times: Floats, clusters: Indices | None = None) -> "Series":
        distinct, steps = np.unique(times, return_inverse=True)
        keys = steps if clusters is None else clusters * len(distinct) + steps
        keys, codes = np.unique(keys, return_inverse=True)
        owners, steps = np.divmod(keys, len(distinct))
        strides = np.ones(len(keys), np.intp)
        if (continues := np.flatnonzero(np.diff(owners) == 0)).size:
            gaps = np.diff(distinct[steps] / 2)[continues]  # Halved, so that none overflows.
            gaps = np.maximum(np.rint(gaps / np.median(gaps)), 1)
            if _FILLED * gaps.sum() <= len(gaps):
                strides[continues + 1] = gaps
        return cls(Groups(codes), np.searchsorted(owners, owners), np.cumsum(strides) - 1)

    def __len__(self) -> int:
        return len(self.slots)

    @cached_property
    def ages(self) -> Indices:
        """How many cells of its series come before each cell."""
        return np.arange(len(self)) - self.firsts

    def before(self, lag: int) -> Indices:
        """Each cell's latest that is `lag` slots back or more; −1 if that is not in its series."""
        found = np.searchsorted(self.slots, self.slots - lag, side="right") - 1
        return np.where(self.firsts[found] == self.firsts, found, -1)

    def spectrum(self, values: Floats, padding: int = 1) -> Floats:
        """The periodogram of a value for each cell, with zeros in the gaps."""
        return np.square(np.abs(self._transform(values, padding)))

    def correlations(self, earlier: Floats, later: Floats) -> Floats:
        """Of two values for each cell, at each lag in slots from 0, round a circular grid."""
        a, b = (self._transform(values - values.mean()) for values in (earlier, later))
        scale = np.linalg.norm(a) * np.linalg.norm(b) / len(a) + 1e-300
        return np.asarray(np.fft.ifft(a.conj() * b).real / scale)

    def _transform(self, values: Floats, padding: int = 1) -> NDArray[np.complex128]:
        from scipy import fft

        grid = np.zeros(fft.next_fast_len(padding * (int(self.slots[-1]) + 1), real=True))
        grid[self.slots] = values
        return np.asarray(fft.fft(grid))


@dataclass(frozen=True, eq=False)
class Timeline:
    """The `clock` is one series of all the rows. In a panel, each cluster has its `own` too."""

    clock: Series
    own: Series | None
    clusters: Groups | None
    #: Each row's time, centred and scaled.
    trend: Floats

    @classmethod
    def of(cls, times: Floats, clusters: Groups | None) -> "Timeline":
        own = None if clusters is None else Series.of(times, clusters.codes)
        return cls(Series.of(times), own, clusters, standardise(times[:, None]).values[0])

    @property
    def series(self) -> list[Series]:
        return [self.clock] if self.own is None else [self.own, self.clock]

    @property
    def short(self) -> bool:
        """Whether each time is a stretch of its own."""
        return len(self.clock) <= STRETCHES

    @property
    def units(self) -> Groups | None:
        """The clusters of a panel, if they can be compared with each other at each time."""
        shared = 3 * len(self.clock) <= len(self.trend)
        enough = self.clusters is not None and (self.short or len(self.clusters) >= FEW_GROUPS)
        return self.clusters if shared and enough else None

    @cached_property
    def stretches(self) -> Groups:
        return self.clock.cells.merged(STRETCHES)

    @cached_property
    def pieces(self) -> Groups:
        rows = Groups(np.arange(len(self.trend)))
        return rows if self.short else self.series[0].cells.merged(_PIECES)

    @cached_property
    def partitions(self) -> list[Groups]:
        """The ways of grouping the rows under which the groups are nearly independent."""
        count = np.clip(len(self.clock.cells.codes) // _STRETCH_ROWS, _FEWEST_STRETCHES, STRETCHES)
        stretches = self.clock.cells.merged(int(count))
        return [stretches] if self.clusters is None else [stretches, self.clusters]
