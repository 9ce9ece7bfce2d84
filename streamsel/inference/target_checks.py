"""Checks of a numeric target: codes for missing, lone wild values, and codes that are classes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import optimize, special

from streamsel.data.codes import codes_in, written
from streamsel.data.frame import Floats, as_numbers
from streamsel.data.schema import kind_of
from streamsel.errors import StreamselError
from streamsel.inference.sample import Sample
from streamsel.kernels.block import Indices

#: Up to this many rows are wild, if they lie this many times as far out as any other.
_MOST_WILD, _FAR = 3, 10.0
#: The next values give the length of the tail, which must leave such a gap less than this chance.
_TAIL, _SHORTEST_TAIL, _GAP_CHANCE = 30, 10, 1e-4
#: Classes are this many at most, and each has this many rows.
_MOST_CLASSES, _CLASS_ROWS = 30, 5
#: A column tells codes apart out of their order if that is this share of its variance, and of what
#: any column has in order. The chance of it is so small that the look costs no wealth to speak of.
_OUT_OF_ORDER, _OF_THE_ORDERED, _ORDER_CHANCE = 0.1, 0.5, 1e-6
#: A column with fewer values is a group, and a group may well have middling amounts.
_FEWEST_VALUES = 10


def without_target_codes(column: Any, name: str) -> tuple[Any, list[str]]:
    """The target with nulls for its codes, such as -999, and a note if it had any."""
    if kind_of(column.type) != "number" or not (codes := codes_in(y := as_numbers(column, name))):
        return column, []
    listed = " and ".join(map(written, codes))
    note = f"Read {listed} as missing in {name!r}, far from the other values; see as_is= (--as-is)."
    return pa.array(y, mask=np.isin(y, codes)), [note]


@dataclass(frozen=True)
class Centre:
    """The usual target of some rows, and their usual exposure."""

    target: float
    size: float

    def distances(self, sample: Sample) -> Floats:
        """A large total over a long exposure is no surprise, nor a high rate over a short one."""
        sizes = 1.0 if sample.sizes is None else np.minimum(sample.sizes, self.size)
        return np.abs(sample.y - self.target) * sizes


@dataclass(frozen=True, eq=False)
class Extremes:
    """Of `n_rows` targets, those furthest from a centre, in order. They add up over batches."""

    distances: Floats
    rows: Indices
    n_rows: int

    @classmethod
    def of(cls, distances: Floats, rows: Indices, n_rows: int = 0) -> "Extremes":
        count = min(_MOST_WILD + _TAIL + 1, len(rows))
        furthest = np.argpartition(-distances, count - 1)[:count]
        furthest = furthest[np.argsort(-distances[furthest], kind="stable")]
        return cls(distances[furthest], rows[furthest], n_rows or len(rows))

    def __add__(self, other: "Extremes") -> "Extremes":
        distances, rows = np.r_[self.distances, other.distances], np.r_[self.rows, other.rows]
        return self.of(distances, rows, self.n_rows + other.n_rows)


#: The extremes of all the rows, where a sample is only a subset of them.
AllRows = Callable[[Centre], Extremes] | None


def wild_targets(sample: Sample, all_rows: AllRows = None) -> Indices:
    """The rows whose targets outweigh all the others, and lie beyond what their tail could give.

    In a tail as long as a power law's, the k-th gap between the logarithms, times k, is
    exponential, and all have the same mean.
    """
    # Classes and shares are bounded, and of durations only the order counts.
    if sample.classes or sample.family.censored or sample.family.name == "binomial":
        return sample.rows[:0]
    some = slice(None, None, 1 + len(sample) // 10_000)
    size = 1.0 if sample.sizes is None else float(np.median(sample.sizes[some]))
    usual = (centre := Centre(float(np.median(sample.y[some])), size)).distances(sample)
    extremes = Extremes.of(usual, sample.rows) if all_rows is None else all_rows(centre)
    distances = extremes.distances[extremes.distances > 0]
    gaps = -np.diff(np.log(distances)) * np.arange(1, len(distances))
    for count in range(min(_MOST_WILD, len(gaps) - _SHORTEST_TAIL), 0, -1):
        least, others, tail = distances[count - 1], distances[count], gaps[count:]
        chance = (tail.sum() / max(tail.sum() + gaps[count - 1], 1e-300)) ** len(tail)
        if least > _FAR * others and chance < _GAP_CHANCE:
            rest = np.square(usual[usual <= others] / distances[0]).mean() * extremes.n_rows
            if np.square(distances[:count] / distances[0]).sum() > rest:
                return np.unique(extremes.rows[:count])
    return sample.rows[:0]


def refuse_wild(sample: Sample, name: str, all_rows: AllRows = None) -> None:
    if listed := " and ".join(f"row {row + 1}" for row in wild_targets(sample, all_rows)):
        raise StreamselError(
            f"The target {name!r} in {listed} is over {_FAR:g} times as far out as in any other, "
            "and would decide the model. Correct it or leave it empty; if it is right, give "
            f"as_is={name!r} (--as-is)."
        )


def may_be_classes(y: Floats) -> bool:
    """Whether they are a few whole numbers, of which none is rare."""
    head = y[:1000]
    if (head != np.rint(head))[~np.isnan(head)].any() or len(np.unique(head)) > _MOST_CLASSES + 1:
        return False
    counts = np.unique(y[~np.isnan(y)], return_counts=True)[1]
    return 2 < len(counts) <= _MOST_CLASSES and counts.min() >= _CLASS_ROWS


def out_of_order(y: Floats, columns: Iterable[tuple[str, Floats]]) -> str | None:
    """The column which shows that the order of the target's codes means nothing, if one does.

    Its mean rank at each code is compared with the nearest means that only rise, or only fall.
    """
    found: list[tuple[float, float, float, str]] = []
    for name, x in columns:
        known = np.isfinite(x) & np.isfinite(y)
        _, positions, ties = np.unique(x[known], return_inverse=True, return_counts=True)
        _, codes, counts = np.unique(y[known], return_inverse=True, return_counts=True)
        if len(ties) < 2 or len(counts) < 3 or len(codes) <= len(counts):
            continue
        ranks = (np.cumsum(ties) - ties / 2)[positions]
        means = np.bincount(codes, (ranks - ranks.mean()) / ranks.std()) / counts
        shares = counts / len(codes)
        fits = (
            optimize.isotonic_regression(means, weights=shares, increasing=up).x
            for up in (True, False)
        )
        between, ordered = shares @ means**2, max(shares @ fit**2 for fit in fits)
        left = (between - ordered) * (len(ties) >= _FEWEST_VALUES)
        free, within = len(counts) - 1, len(codes) - len(counts)
        chance = special.fdtrc(free, within, left / free * within / max(1 - between, 1e-12))
        found.append((left, ordered, chance, name))
    left, _, chance, name = max(found, default=(0.0, 0.0, 1.0, ""))
    needed = max([_OUT_OF_ORDER, *(_OF_THE_ORDERED * ordered for _, ordered, _, _ in found)])
    return name if left > needed and chance * len(found) < _ORDER_CHANCE else None
