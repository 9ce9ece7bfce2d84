"""How one column's values were spread over the training rows, without the rows themselves."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import Kind
from streamsel.errors import FEWEST_NAMED
from streamsel.kernels.block import Indices

_MOST_LEVELS = 1000
#: The usual range leaves out this share at each end, so that a stray code does not stretch it.
_TAIL = 0.001
#: Values this close, in proportion, are the same value written in single and double precision.
_ROUNDING = 1e-6
#: The shares are compared in tenths, or in the commonest levels and one bin for the others.
_BINS, _LEVEL_BINS = 10, 20
#: An effect is drawn at these quantiles, or at this many levels.
_DRAWN_SHARES, _DRAWN_LEVELS = np.linspace(0.01, 0.99, 15), 12
#: A column is mostly one value if that has more than this share of the rows that have any.
MOSTLY = 0.5
#: The quantiles of a long column come from this many of its rows.
_SORTED_ROWS = 30_000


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
    def typical(self) -> Any:
        """The median, the commonest level or an empty text. None if there was no value."""
        if self.kind == "text":
            return ""
        if not self.points:
            return None
        return self.points[0] if self.kind == "category" else self.quantiles([0.5])[0]

    @cached_property
    def grid(self) -> tuple[Any, ...]:
        """Distinct quantiles over the middle 98% of the rows, or the commonest levels."""
        if self.kind == "category" or not self.points:
            return self.points[:_DRAWN_LEVELS]
        return tuple(dict.fromkeys(self.quantiles(_DRAWN_SHARES)))

    def quantiles(self, shares: Any) -> list[float]:
        places = np.searchsorted(np.cumsum(self.rows) / sum(self.rows), shares)
        return [self.points[place] for place in places]

    @cached_property
    def usual(self) -> tuple[float, ...]:
        """The range that held all the values but those of its far tails."""
        return tuple(self.quantiles([_TAIL, 1 - _TAIL])) if self.points else (np.inf, -np.inf)

    def unfamiliar_in(self, values: Any) -> int:
        """How many of `values`, from `values_of`, are of other levels or beyond the usual range."""
        if self.kind == "category":
            known = pc.is_in(values, self._levels.cast(values.type)).true_count
            return int(len(values) - values.null_count - known)
        low, high = self.usual
        room = _ROUNDING * max(abs(low), abs(high)) if self.points else 0.0
        beyond = (values < low - room) | (values > high + room)
        return int(np.count_nonzero(beyond & np.isfinite(values)))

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
        if len(rows := np.array(self.rows)) < 2:
            return np.empty(0, np.intp)
        ends, mode = [], rows.argmax()
        if rows[mode] > MOSTLY * rows.sum():  # It has a bin of its own, and the others the tenths.
            ends, rows[mode] = np.clip([mode - 1, mode], 0, len(rows) - 2).tolist(), 0
        shares = np.cumsum(rows)[:-1] / max(rows.sum(), 1)
        tenths = np.abs(shares - np.arange(1, _BINS)[:, None] / _BINS).argmin(axis=1)
        return np.unique([*ends, *tenths])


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
    missing = missing_in(values)
    if kind == "category":
        found = pc.value_counts(values.drop_null())
        table = pa.Table.from_arrays(found.flatten(), ["level", "rows"])
        table = table.filter(pc.greater_equal(table["rows"], FEWEST_NAMED))
        table = table.sort_by([("rows", "descending"), ("level", "ascending")])[:_MOST_LEVELS]
        levels, rows = (tuple(column.to_pylist()) for column in table.columns)
        others = len(values) - missing - sum(rows)
        return Marginal(name, kind, levels, rows, missing, others, exact=not others)
    ordered = _in_order(values[np.isfinite(values)] if missing else values)
    distinct = ordered[ordered != np.append(np.nan, ordered[:-1])]
    points = distinct if (exact := len(distinct) <= steps) else _points(ordered, steps)
    scale = (len(values) - missing) / max(len(ordered), 1)
    counts = np.diff(np.rint(scale * np.searchsorted(ordered, points, "right")), prepend=0)
    rows = tuple(counts.astype(int).tolist())
    found = Marginal(name, kind, tuple(points.tolist()), rows, missing, 0, exact)
    return replace(found, unfamiliar=round(scale * found.unfamiliar_in(ordered)))


def _in_order(values: Floats) -> Floats:
    """All the values or, of very many, a sample with the least and the greatest."""
    if len(values) > 2 * _SORTED_ROWS:
        sample = np.sort(values[np.random.default_rng(0).integers(len(values), size=_SORTED_ROWS)])
        # In a column that is mostly one value, a sample has too few of the others.
        if np.mean(sample == sample[_SORTED_ROWS // 2]) <= MOSTLY:
            return np.concatenate([[values.min()], sample, [values.max()]])
    return np.sort(values)


def _points(ordered: Floats, steps: int) -> Floats:
    """Quantiles. If the column is mostly one value they are those of the others, and that one."""
    middle = ordered[len(ordered) // 2]
    first, last = np.searchsorted(ordered, middle), np.searchsorted(ordered, middle, "right")
    points = [middle]
    if last - first > MOSTLY * len(ordered):
        points.append(ordered[max(first - 1, 0)])
        ordered = np.concatenate([ordered[:first], ordered[last:]])
    shares = np.array([_TAIL, 1 - _TAIL, *_DRAWN_SHARES[[0, -1]], *np.linspace(0, 1, steps + 1)])
    ranks = np.maximum(np.ceil(shares * len(ordered)).astype(np.intp) - 1, 0)
    return np.union1d(points, ordered[ranks])
