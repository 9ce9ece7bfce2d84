"""What some rows of a table show of how its rows depend on each other.

Dependence harms a test if the errors and the candidate are both alike in the same groups of rows.
The score's variance is then too small by Moulton's factor, 1 + (others in a row's group)·ρₑ·ρₓ.
Allowing for dependence that is not there costs little power, so the checks are eager.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import partial

import numpy as np
from scipy import special

from streamsel.data.frame import Floats
from streamsel.data.schema import Kind
from streamsel.inference.dependence.filters import season_of
from streamsel.inference.sample import Sample
from streamsel.inference.timeline import FEW_GROUPS, FEW_TIMES, MANY_GROUPS, Groups, Series
from streamsel.kernels.block import Indices

ID_NAME = re.compile(r"(?i:(.*[_. ])?(id|key|code|no))$|.*[a-z](Id|ID)$")
TIME_NAME = re.compile(
    r"(?i:(.*[_. ])?(t|ts|time|timestamp|date|day|week|month|year|period|step|wave|visit|age)s?)$"
    r"|.*ed(_at|At)$|.*[a-z](Date|Time|Timestamp)$"
)
#: Moulton's factor from which dependence is allowed for.
HARMFUL = 1.1
#: The p-value of a plain likeness; and that which is enough for the errors, if a column's is plain.
PLAIN, _LIKELY = 0.002, 0.1
#: Most categories and amounts describe rows, and do not group them. One that groups them has a
#: column that follows it with this correlation. Ties in a fraction stand for an ID, and another
#: category for such a column, only if the two are tied together.
_FOLLOWS, _TIED = 0.4, 0.95
#: An order is examined in runs of these many rows.
_RUNS = (4, 32)
#: The normal deviate of a column's likeness to its last value, below which an order is passed over.
_CHANCE = 2.5
#: In a series, a measured column has this correlation with its last value, or else the errors have
#: that one. Measurements that were merely filed in batches reach about 0.8, and their errors 0.35.
_WANDERS, _PERSISTS = 0.85, 0.4


class Evidence:
    """`values` are columns as numbers, on the rows of `sample`. Those `aside` are no candidates.

    Each of the rows stands for `thinning` rows of the table.
    """

    def __init__(
        self,
        sample: Sample,
        values: Mapping[str, Floats],
        kinds: Mapping[str, Kind],
        aside: Collection[str],
        thinning: float,
    ) -> None:
        self._sample, self._n, self._kinds, self._thinning = sample, len(sample), kinds, thinning
        self._values = {name: column for name, column in values.items() if kinds[name] != "text"}
        #: How many rows have each of a column's values.
        self._counts = {name: _counts(column) for name, column in self._values.items()}
        self._clocks = {
            name: filled(self._values[name])
            for name in sorted(self._values, key=lambda name: kinds[name] != "time")
            if kinds[name] == "time" or (kinds[name] == "number" and TIME_NAME.match(name))
        }
        self._names = [n for n in self._values if n not in aside and n not in self._clocks]
        labels = [len(sample.classes) > 2, *(kinds[name] == "category" for name in self._names)]
        columns = zip([sample.y, *map(self._values.__getitem__, self._names)], labels, strict=True)
        both = _standard(np.array([_is_commonest(v) if label else v for v, label in columns]))
        both[1:] *= np.vecdot(both, both)[1:, None] > self._n / 8  # A few rows make up no column.
        #: Whether `roles` found neighbours alike, but not as those of a series are.
        self.batched = False
        self._y, self._x, self._labels = both[0], both[1:].T.copy(), np.array(labels[1:], bool)

    def roles(self, cutoff: str | None, *, arriving: bool) -> dict[str, str | None]:
        """The column of each role that the rows show. The order of the rows has none.

        A `cutoff` is their time. So may their order be, and sooner if they are `arriving` in it.
        """
        given, found = self._sample.dependence, dict[str, str | None]()
        clocks = {name: times for name, times in self._clocks.items() if np.ptp(times) > 0}
        if given.times is not None:
            clocks = {"": given.times}
        elif cutoff:
            clocks, found["time"] = {cutoff: self._values[cutoff]}, cutoff
        moments, clusters = {n: Groups.of(times) for n, times in clocks.items()}, given.grouping
        if clusters is None and (best := max(self._groupings(moments), default=None)):
            found["cluster"], clusters = best[-1], Groups.of(self._values[best[-1]])
        if given.times is not None or cutoff:
            return found
        # Where the rows are in the order of a date, a number such as `lead_time` is a duration.
        dates = [n for n, times in clocks.items() if self._kinds[n] == "time" and _is_sorted(times)]
        for name, times in moments.items():
            may_be = name in dates or not dates
            if _is_panel(clusters, times) or (may_be and self._is_series(times, clusters, name)):
                return found | {"time": name}
        follows = np.einsum("ij,ij->j", self._x[1:], self._x[:-1]) > _CHANCE * self._n**0.5
        order = positions(rows := self._sample.rows, None if clusters is None else clusters.codes)
        if not (follows.any() and self._is_series(Groups.of(order), clusters)):
            return found
        self.batched = not (arriving or self._moves(clusters))
        counters = (name for name, v in self._values.items() if np.ptp(v - rows) == 0)
        counter = next((name for name in counters if self._kinds[name] == "number"), None)
        return found if self.batched else found | {"time": counter}

    def _groupings(self, moments: Mapping[str, Groups]) -> Iterator[tuple[bool, bool, float, str]]:
        """The columns whose groups do harm. A panel's units rank first, and then labels."""
        for name, counts in self._counts.items():
            values, named, count = self._values[name], bool(ID_NAME.match(name)), len(counts)
            tied = counts.sum() - count >= max(FEW_GROUPS, self._n / 4 / self._thinning)
            # One value, such as 0, may hold most of the pairs of rows.
            spike = tied and not named and 2 * counts.max() ** 2 > counts @ counts
            many = count >= FEW_GROUPS and not spike
            if name in self._clocks or not (tied and (many or (moments and count > 1))):
                continue
            groups, label = Groups.of(values), named or self._kinds[name] == "category"
            whole = _in_one_piece(groups.codes)
            # The hours of each day are no units, and nor are any other amounts.
            if not (label or whole or _is_unordered(groups, self._y)):
                continue
            if not label and any(_are_alike(groups, times) for times in moments.values()):
                continue  # It is a figure for each day, and the time covers it.
            # Among many measurements with a few ties, some would pass for a panel's by chance.
            counted = not (np.abs(values - np.rint(values)) > 0).any()
            unit = (label or whole or counted) and any(
                map(partial(_is_panel, groups), moments.values())
            )
            packed = np.ptp(values) < 2 * count and counted
            coded = (label := label or unit) or packed or whole
            if unit or (many and (coded or count >= MANY_GROUPS)):  # A few fractions are settings.
                eager = unit or (label and count >= MANY_GROUPS)
                least = 0.0 if eager else _FOLLOWS if coded else _TIED
                if harm := self._harm(groups, name, least, label=label, unit=unit):
                    yield unit, label, harm, name

    def _harm(self, groups: Groups, name: str, least: float, *, label: bool, unit: bool) -> float:
        """Moulton's factor for the worst column that is more than `least` alike; 0 if harmless."""
        shared = _plain_likeness(groups, self._x)
        shared *= shared > np.where(self._labels, _TIED * bool(least), least)
        for at in np.flatnonzero(shared > _FOLLOWS):
            other = self._names[at]
            renamed = np.ptp(self._values[other]) + 1 == len(self._counts[other]) == len(groups) > 2
            itself = other == name or (renamed and shared[at] > 0.999)
            shared[at] *= not itself and (label or _is_unordered(groups, self._x[:, at]))
        if not (unit or shared.any()):
            return 0.0
        errors, effective = _errors_within(groups, self._y, self._x)
        if least:  # A column whose effect shows within the groups can be no false discovery.
            shared[effective] = 0.0
        # In a panel, the units' own column and the time are wholly alike.
        return _moulton(groups, errors, self._thinning * shared.max(initial=unit), eager=label)

    def _moves(self, clusters: Groups | None) -> bool:
        """Whether neighbouring rows are a series, and not merely sorted or filed in batches.

        In a series, measured columns change from row to row, and yet by little. In batches, many
        of them stand still.
        """
        near = (gaps := np.diff(self._sample.rows)) <= np.median(gaps)
        many = [len(self._counts[name]) >= min(MANY_GROUPS, self._n / 2) for name in self._names]
        x = self._x[:, np.array(many, bool) & ~self._labels]
        x = x if clusters is None else clusters.less_means(x)
        steps = np.diff(x, axis=0)[near]
        moved = np.count_nonzero(steps, axis=0) / len(steps)
        kept = 1 - np.mean(steps**2, axis=0) / (2 * moved * np.mean(x**2, axis=0) + 1e-300)
        close = np.flatnonzero((kept > _PERSISTS) & (moved > 1 / 2))
        most = max((kept[at] for at in close if not _is_sorted(x[:, at])), default=0.0)
        if not most or np.mean(moved < 1 / 3) > 1 / 4:
            return False
        causes = np.c_[self._x, _standard(np.array([self._y, *self._clocks.values()]))[1:].T]
        errors = _errors_within(Groups(np.zeros(self._n, np.intp)), self._y, causes)[0]
        return bool(most > _WANDERS or 1 - np.mean(np.diff(errors)[near] ** 2) / 2 > _PERSISTS)

    def _is_series(self, times: Groups, clusters: Groups | None, name: str | None = None) -> bool:
        """Whether errors are alike at close times. Unless those are dates, a column must be too."""
        places = (np.cumsum(times.sizes) - times.sizes)[times.codes]
        ordered = (steps := np.diff(places)).min() >= 0 or steps.max() <= 0
        dated = bool(name and (self._kinds[name] == "time" or (ordered and not times.pairs)))
        if not dated and _is_sorted(self._sample.y[np.argsort(places, kind="stable")]):
            return False
        both = np.column_stack([self._y, self._x])
        both = both if clusters is None else clusters.less_means(both)
        if not (dated and ordered):
            # Independent rows have a path too, if they are sorted by a column or a date of birth.
            keys = [x for x in self._x.T if name is None and _is_sorted(x)]
            paths = np.column_stack([np.vander(places / self._n, 3), *keys])
            both -= paths @ np.linalg.lstsq(paths.T @ paths, paths.T @ both)[0]
        # Columns that share a season would explain it away, so it is sought in the target itself.
        if dated and _has_season(times, both):
            return True
        own = [] if clusters is None else [clusters.codes * self._n + times.codes // _RUNS[0]]
        for runs in map(Groups.of, [*(places // run for run in _RUNS), *own]):
            if not FEW_TIMES <= len(runs) <= self._n / 2:
                continue
            shared = _plain_likeness(runs, both)[1:].max(initial=0.0)
            if (witnessed := shared > (0 if dated or name is None else _FOLLOWS)) or dated:
                errors = _errors_within(runs, both[:, 0], both[:, 1:])[0]
                if _moulton(runs, errors, 1 if dated else shared, eager=witnessed):
                    return True
        return False


def positions(rows: Indices, clusters: Indices | None) -> Indices:
    """Each row's place in the table or, if the clusters come in one piece each, in its cluster."""
    if clusters is None or not _in_one_piece(clusters):
        return rows
    _, firsts, codes = np.unique(clusters, return_index=True, return_inverse=True)
    return np.arange(len(rows)) - firsts[codes]


def filled(times: Floats) -> Floats:
    """A row without a time goes with the earliest."""
    return np.nan_to_num(np.fmax(times, np.fmin.reduce(times)))


def _likeness(groups: Groups, columns: Floats) -> tuple[Floats, Floats]:
    """Each centred column's correlation within groups, and its p-value, by analysis of variance."""
    n, among = len(columns), max(len(groups) - 1, 1)
    total, within = np.einsum("ij,ij->j", columns, columns) + 1e-6, max(n - len(groups), 1)
    between = (1 / groups.sizes) @ np.square(groups.sums(columns))
    ratio = between / among / (np.maximum(total - between, 1e-9 * total) / within)
    size = (n - 1 - groups.pairs / n) / among
    return (ratio - 1) / (ratio - 1 + size + 1e-9), special.fdtrc(among, within, ratio)


def _moulton(groups: Groups, errors: Floats, shared: float, *, eager: bool) -> float:
    """The factor for a column whose correlation within groups is `shared`; 0 if it is harmless."""
    (alike,), (p,) = _likeness(groups, errors[:, None])
    factor = 1 + groups.pairs / len(errors) * alike * shared
    return float(factor) if factor > HARMFUL and p < (_LIKELY if eager else PLAIN) else 0.0


def _plain_likeness(groups: Groups, columns: Floats) -> Floats:
    correlation, p = _likeness(groups, columns)
    return np.where(p * len(p) < PLAIN, correlation, 0.0)


def _is_unordered(groups: Groups, values: Floats) -> bool:
    """Whether rows of one group are alike, and twice as much as those of neighbouring groups.

    An amount groups rows too, but its neighbouring values have like rows. An ID's have not.
    """
    sums, sizes = groups.sums(values), groups.sizes
    own, error = (sums @ sums - values @ values) / groups.pairs, np.sqrt(2 / groups.pairs)
    return bool(own > 2 * max(sums[1:] @ sums[:-1] / (sizes[1:] @ sizes[:-1]), error))


def _errors_within(groups: Groups, y: Floats, columns: Floats) -> tuple[Floats, Indices]:
    """The target less the effects that plainly show within groups; and those effects' columns."""
    x, target = groups.less_means(columns), groups.less_means(y)
    products, freedom = target @ x, len(y) - len(groups)
    gains = np.square(products) / (np.einsum("ij,ij->j", x, x) + 1e-6 * len(y))
    strong = np.flatnonzero(gains * freedom > special.chdtri(1, PLAIN) * (target @ target))
    x = x[:, strong := strong[np.argsort(-gains[strong])[: freedom // 4]]]
    errors = y - columns[:, strong] @ np.linalg.lstsq(x.T @ x, products[strong], 1e-9)[0]
    return _standard(errors[None])[0], strong


def _has_season(times: Groups, both: Floats) -> bool:
    """Whether the target, which comes first, recurs at a lag or has the columns' sharpest cycle."""
    values = times.sums(both) / np.sqrt(times.sizes)[:, None]
    power = np.square(np.abs(np.fft.rfft(values, 2 * len(times), axis=0)))
    power /= power.mean(axis=0) + 1e-300  # For noise, each entry is now exponential.
    sharpest = np.argmax(power[:, 1:].sum(axis=1))
    series = Series.of(np.arange(len(times), dtype=float))
    return bool(power[sharpest, 0] > -np.log(PLAIN) or season_of(series, values[:, 0]))


def _is_panel(units: Groups | None, times: Groups) -> bool:
    """Whether units share the times, and have one row at each far more often than by chance."""
    n = len(times.codes)
    if units is None or (expected := units.pairs * times.pairs / n**2 / 2) < FEW_GROUPS / 2:
        return False
    return n - len(_counts(units.codes * len(times) + times.codes)) < min(expected, n) / 20


def _are_alike(groups: Groups, times: Groups) -> bool:
    """Whether each time lies in one group, and most groups have only one time."""
    return len(_counts(groups.codes * len(times) + times.codes)) == len(times) < 2 * len(groups)


def _counts(values: Floats | Indices) -> Indices:
    return np.unique(values[np.isfinite(values)], return_counts=True)[1]


def _is_commonest(values: Floats) -> Floats:
    levels, counts = np.unique(values, return_counts=True)
    return np.asarray(values == levels[counts.argmax()], float)


def _standard(values: Floats) -> Floats:
    """Centre and scale m × n values in place. Wild ones are cut off, and missing ones are 0."""
    values[missing := np.isnan(values)] = 0.0
    values /= np.abs(values).max(axis=1, keepdims=True) + 1e-300
    values -= (values.sum(axis=1) / np.maximum(np.sum(~missing, axis=1), 1))[:, None]
    values[missing] = 0.0
    spread = np.sqrt(np.vecdot(values, values) / values.shape[1])
    values /= np.where(spread > 1e-12, spread, np.inf)[:, None]
    np.clip(values, -4, 4, out=values)
    values -= values.mean(axis=1, keepdims=True)
    return values


def _in_one_piece(codes: Indices) -> bool:
    return bool(np.count_nonzero(codes[1:] != codes[:-1]) < np.count_nonzero(np.bincount(codes)))


def _is_sorted(values: Floats) -> bool:
    """Also if it is sorted within groups, and so goes back seldom and far, or has a few steps."""
    steps = np.diff(values)
    back, on = sorted((steps[steps > 0], -steps[steps < 0]), key=len)
    if not len(back) or len(on) + len(back) < FEW_GROUPS:
        return True
    return bool(4 * len(back) < len(on) and back.mean() > 2 * on.mean())
