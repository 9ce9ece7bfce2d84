"""How one column's values were spread over the training rows, without the rows themselves."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import Kind
from streamsel.kernels.block import Indices

#: A rarer level is not kept: it could name one person.
_LEVEL_ROWS = 3
_MOST_LEVELS = 1000
#: The usual range leaves out this share at each end, so that a stray code does not stretch it.
_TAIL = 0.001
#: Values this close, in proportion, are the same value written in single and double precision.
_ROUNDING = 1e-6
#: The shares are compared in tenths, or in the commonest levels and one bin for the others.
_BINS, _LEVEL_BINS = 10, 20


@dataclass(frozen=True)
class Marginal:
    """For a category, `rows` counts each of the common levels in `points`, commonest first.

    Otherwise `points` ascend from the least value to the greatest, and `rows` counts the values
    above the point before and up to this one. A time is in seconds, and a text is its length.
    """

    column: str
    kind: Kind
    points: tuple[Any, ...]
    rows: tuple[int, ...]
    missing: int
    #: The rows of other levels, or beyond the usual range.
    unfamiliar: int
    #: Whether `points` are all the values that there were.
    exact: bool

    @cached_property
    def n_rows(self) -> int:
        return sum(self.rows) + self.missing + self.unfamiliar * (self.kind == "category")

    @cached_property
    def usual(self) -> tuple[float, float]:
        """The range that held all the values but those of its far tails."""
        if not self.points:
            return np.inf, -np.inf
        shares = np.cumsum(self.rows) / sum(self.rows)
        low, high = np.searchsorted(shares, [_TAIL, 1 - _TAIL])
        return self.points[low], self.points[high]

    @cached_property
    def familiar(self) -> tuple[float, float]:
        """The usual range, with room for rounding."""
        low, high = self.usual
        room = _ROUNDING * max(abs(low), abs(high)) if self.points else 0.0
        return low - room, high + room

    def unfamiliar_in(self, values: Any) -> int:
        """How many of `values`, from `values_of`, are of other levels or beyond the usual range."""
        if self.kind == "category":
            known = pc.is_in(values, self._levels.cast(values.type)).true_count
            return int(len(values) - values.null_count - known)
        low, high = self.familiar
        return int(np.count_nonzero(((values < low) | (values > high)) & np.isfinite(values)))

    def binned(self, values: Any) -> tuple[Indices, Indices]:
        """The rows in each bin, in training and among `values`. The last bin is for the missing."""
        if self.kind == "category":
            common = self.rows[:_LEVEL_BINS]
            places = pc.index_in(values, self._levels[: len(common)].cast(values.type))
            bins = np.asarray(places.fill_null(len(common))) + np.asarray(values.is_null())
            then = [*common, self.n_rows - sum(common) - self.missing, self.missing]
        else:
            ends, points = self._tenths, np.array(self.points, float)
            room = np.minimum(_ROUNDING * np.abs(points[ends]), np.diff(points)[ends] / 2)
            bins = np.searchsorted(points[ends] + room, values)
            bins[~np.isfinite(values)] = len(ends) + 1
            then = [*(part.sum() for part in np.split(self.rows, ends + 1)), self.missing]
        return np.array(then, np.intp), np.bincount(bins, minlength=len(then))

    def rows_up_to(self, limits: Any) -> Floats:
        """The training rows with a value of at most each limit; between points, an estimate."""
        totals = np.cumsum(self.rows, dtype=float)
        if self.exact:
            places = np.searchsorted(self.points, limits, side="right")
            return np.asarray(np.append(0.0, totals)[places])
        return np.asarray(np.interp(limits, self.points, totals, left=0.0))

    @cached_property
    def _levels(self) -> pa.Array:
        return pa.array(self.points, pa.string())

    @cached_property
    def _tenths(self) -> Indices:
        """The points that end a bin: those nearest to each tenth of the rows."""
        if len(self.points) < 2:
            return np.empty(0, np.intp)
        shares = np.cumsum(self.rows)[:-1] / sum(self.rows)
        return np.unique(np.abs(shares - np.arange(1, _BINS)[:, None] / _BINS).argmin(axis=1))


def values_of(frame: Frame, name: str, kind: Kind) -> Any:
    """Arrow labels for a category, and otherwise numbers with NaN for a missing value."""
    if kind == "category":
        return frame.labels(name)
    if kind == "text":
        lengths = pc.utf8_length(frame.labels(name)).cast(pa.float64())
        return lengths.to_numpy(zero_copy_only=False)
    return frame.seconds(name) if kind == "time" else frame.numbers(name)


def missing_in(values: Any) -> int:
    """An infinity counts as missing."""
    if isinstance(values, np.ndarray):
        return len(values) - int(np.count_nonzero(np.isfinite(values)))
    return int(values.null_count)


def marginal(name: str, kind: Kind, values: Any, steps: int) -> Marginal:
    """Numbers are kept at about `steps` evenly spaced quantiles, and in their tails."""
    if kind == "category":
        missing = missing_in(values)
        found = pc.value_counts(values.drop_null())
        table = pa.Table.from_arrays(found.flatten(), ["level", "rows"])
        table = table.filter(pc.field("rows") >= _LEVEL_ROWS)
        table = table.sort_by([("rows", "descending"), ("level", "ascending")])[:_MOST_LEVELS]
        levels, rows = (tuple(column.to_pylist()) for column in table.columns)
        others = len(values) - missing - sum(rows)
        return Marginal(name, kind, levels, rows, missing, others, exact=not others)
    ordered = np.sort(values)
    ordered = ordered[np.searchsorted(ordered, -np.inf, "right") : np.searchsorted(ordered, np.inf)]
    missing = len(values) - len(ordered)
    exact = int(np.count_nonzero(ordered[1:] != ordered[:-1])) < steps
    if exact:
        points = np.unique(ordered)
    else:
        shares = np.array([_TAIL, 1 - _TAIL, *np.linspace(0, 1, steps + 1)])
        ranks = np.maximum(np.ceil(shares * len(ordered)).astype(np.intp) - 1, 0)
        points = np.unique(ordered[ranks])
    counts = np.diff(np.searchsorted(ordered, points, side="right"), prepend=0)
    kept = (name, kind, tuple(points.tolist()), tuple(counts.tolist()), missing)
    low, high = Marginal(*kept, 0, exact).familiar
    inside = int(np.searchsorted(ordered, high, "right") - np.searchsorted(ordered, low))
    return Marginal(*kept, len(ordered) - inside, exact)
