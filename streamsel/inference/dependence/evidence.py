"""What a table shows of how its rows depend on each other.

Dependence harms a test if the errors and the candidate are both alike in the same groups of rows.
The score's variance is then too small by Moulton's factor, 1 + (others in a row's group)·ρₑ·ρₓ.
Allowing for dependence that is not there costs little power, so the checks are eager.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special

from streamsel.data.frame import Floats, as_labels, as_numbers, as_seconds
from streamsel.data.schema import Kind, kind_of
from streamsel.inference.sample import Sample
from streamsel.inference.timeline import FEW_GROUPS, MANY_GROUPS, Groups
from streamsel.kernels.block import Indices

ID_NAME = re.compile(r"(?i:(.*[_. ])?(id|key|code|no))$|.*[a-z](Id|ID)$")
TIME_NAME = re.compile(
    r"(?i)(.*[_. ])?(t|ts|time|timestamp|date|day|week|month|year|period|step|wave|visit|age)s?$"
)
#: The checks examine this many rows, or an eighth of them.
_ROWS = 1 << 12
#: Moulton's factor from which dependence is allowed for.
_HARMFUL = 1.1
#: The p-value of a plain likeness; and that which is enough for the errors, if a column's is plain.
_PLAIN, _LIKELY = 0.002, 0.1
#: Most categories and amounts describe rows, and do not group them. One that groups them has a
#: column that follows it with this correlation. Ties in a fraction stand for an ID, and another
#: category for such a column, only if the two are tied together.
_FOLLOWS, _TIED = 0.4, 0.95
#: An order is examined in runs of these many rows.
_RUNS = (4, 32)
#: Fewer times could show no trend. They are the waves of a study, and their levels its findings.
_FEWEST_TIMES = 6


class Evidence:
    """Some rows: the first, whose neighbours are there, and others at random.

    `columns` are numbers on all the sample's rows. Those `aside` are no candidates.
    """

    def __init__(
        self,
        sample: Sample,
        columns: Mapping[str, Floats],
        kinds: Mapping[str, Kind | None],
        aside: Collection[str],
    ) -> None:
        count, rows = max(_ROWS, len(sample) // 8), np.arange(len(sample))
        if len(sample) > count:
            later = np.random.default_rng(0).choice(rows[count // 2 :], count // 2, replace=False)
            rows = np.r_[: count // 2, np.sort(later)]
        self._n, self._thinning, self._kinds = len(rows), len(sample) / len(rows), kinds
        self._sample, self._whole = sample.take(rows), columns
        self._values = {name: v[rows] for name, v in columns.items() if kinds[name] != "text"}
        self._clocks = [
            name
            for name in sorted(self._values, key=lambda name: kinds[name] != "time")
            if kinds[name] == "time" or (kinds[name] == "number" and TIME_NAME.match(name))
        ]
        self._names = [n for n in self._values if n not in aside and n not in self._clocks]
        x = np.zeros((self._n, len(self._names) + 1))
        self._labels = np.array([*(kinds[name] == "category" for name in self._names), False])
        for at, name in enumerate(self._names):
            x[:, at] = _standard(self._values[name], labels=self._labels[at])
        x *= np.einsum("ij,ij->j", x, x) > self._n / 8  # Not a column that a few rows make up.
        self._x, self._y = x, _standard(self._sample.y, labels=len(sample.classes) > 2)

    def roles(self, cutoff: str | None, *, cases: bool) -> dict[str, str | None]:
        """The column of each role that the rows show. A `cutoff` is their time, if it varies.

        Unless each row is one of the `cases`, nothing else is looked for.
        """
        given, found = self._sample.dependence, dict[str, str | None]()
        clocks = {n: self._values[n] for n in self._clocks if np.ptp(self._whole[n]) > 0}
        if given.times is not None:
            clocks = {"": given.times}
        elif cutoff in self._values and np.ptp(self._whole[cutoff]) > 0:
            clocks, found["time"] = {cutoff: self._values[cutoff]}, cutoff
        if not cases:
            return found
        moments = {name: Groups.of(times) for name, times in clocks.items()}
        clusters = None if given.clusters is None else Groups.of(given.clusters)
        if clusters is None and (best := max(self._groupings(moments), default=None)):
            found["cluster"], clusters = best[-1], Groups.of(self._values[best[-1]])
        if given.times is not None or "time" in found:
            return found
        for name, times in moments.items():
            if len(times) < _FEWEST_TIMES and _is_panel(clusters, times):
                return found
            if _is_panel(clusters, times) or self._is_series(times, clusters, name):
                return found | {"time": name}
        order = Groups.of(positions(self._sample.rows, clusters and clusters.codes))
        if self._is_series(order, clusters, None):
            counters = (name for name, v in self._whole.items() if (np.diff(v) == 1).all())
            found["time"] = next((n for n in counters if self._kinds[n] == "number"), None)
        return found

    def no_coarser(self, found: Mapping[str, str | None], copies: Groups) -> bool:
        """Whether the found cluster, if any, holds little but copies."""
        name = found.get("cluster")
        return not name or 2 * len(Groups.of(self._whole[name])) > len(copies)

    def _groupings(self, moments: Mapping[str, Groups]) -> Iterator[tuple[bool, bool, float, str]]:
        """The columns whose groups do harm. A panel's units rank first, and then labels."""
        for name, values in self._values.items():
            ties = _ties(values)
            if name in self._clocks or ties < max(FEW_GROUPS, self._n / 4 / self._thinning):
                continue
            if (count := np.isfinite(values).sum() - ties) < (2 if moments else FEW_GROUPS):
                continue
            groups, named = Groups.of(values), bool(ID_NAME.match(name))
            label = named or self._kinds[name] == "category"
            # The hours of each day are no units, and nor are any other amounts.
            apart = label or _in_one_piece(groups.codes) or _is_unordered(groups, self._y)
            unit = apart and any(_is_panel(groups, times) for times in moments.values())
            label |= unit
            # One value, such as 0, may hold most of the pairs. A few fractions are mere settings.
            spike = 2 * groups.sizes.max() ** 2 > groups.pairs + self._n and not named
            packed = np.ptp(values) < 2 * count and (values == np.rint(values)).all()
            coded = label or packed or _in_one_piece(groups.codes)
            enough = unit or (count >= (FEW_GROUPS if coded else MANY_GROUPS) and not spike)
            if enough and apart:
                eager = unit or (label and count >= MANY_GROUPS)
                least = 0.0 if eager else _FOLLOWS if coded else _TIED
                if harm := self._harm(groups, name, least, label=label, unit=unit):
                    yield unit, label, harm, name

    def _harm(self, groups: Groups, name: str, least: float, *, label: bool, unit: bool) -> float:
        """Moulton's factor for the worst column that is more than `least` alike; 0 if harmless."""
        shared = _plain_likeness(groups, self._x)
        shared *= shared > np.where(self._labels, _TIED * bool(least), least)
        for at in np.flatnonzero(shared > _FOLLOWS):
            values = self._values[self._names[at]]
            renamed = shared[at] > 0.999 and np.ptp(values) + 1 == len(groups) > 2
            itself = self._names[at] == name or (renamed and len(np.unique(values)) == len(groups))
            if itself or not (label or _is_unordered(groups, self._x[:, at])):
                shared[at] = 0.0
        shared[-1] = unit  # In a panel, the units' own column and the time are such columns.
        if not shared.any():
            return 0.0
        errors, effective = _errors_within(groups, self._y, self._x)
        alike, p = _likeness(groups, errors)
        if least:  # A column whose effect shows within the groups can be no false discovery.
            shared[effective] = 0.0
        harm = 1 + self._thinning * groups.pairs / self._n * float(alike[0] * shared.max())
        return harm * bool(harm > _HARMFUL and p[0] < (_LIKELY if label else _PLAIN))

    def _is_series(self, times: Groups, clusters: Groups | None, name: str | None) -> bool:
        """Whether errors are alike at close times. Unless those are dates, a column must be too."""
        places = (np.cumsum(times.sizes) - times.sizes)[times.codes]
        counts_rows = len(times) == self._n and _is_sorted(places)
        dated = name is not None and (self._kinds[name] == "time" or counts_rows)
        if not dated and _is_sorted(self._sample.y[np.argsort(places, kind="stable")]):
            return False
        both = np.c_[self._y, self._x]
        if clusters is not None:
            both -= clusters.means(both)[clusters.codes]
        if not (dated and _is_sorted(places)):
            # Independent rows have a path too, if they are sorted by a column or a date of birth.
            steps = [x for x in self._x.T[:-1] if name is None and _is_sorted(x)]
            basis = np.linalg.qr(np.column_stack([np.vander(places / self._n, 3), *steps]))[0]
            both -= basis @ (basis.T @ both)
        own = [] if clusters is None else [clusters.codes * self._n + times.codes // _RUNS[0]]
        for keys in [*(places // run for run in _RUNS), *own]:
            if not _FEWEST_TIMES <= len(runs := Groups.of(keys)) <= self._n / 2:
                continue
            shared = float(_plain_likeness(runs, both[:, 1:]).max())
            if (witnessed := shared > (0 if dated or name is None else _FOLLOWS)) or dated:
                alike, p = _likeness(runs, _errors_within(runs, both[:, 0], both[:, 1:])[0])
                harm = 1 + runs.pairs / self._n * alike[0] * (1 if dated else shared)
                if harm > _HARMFUL and p[0] < (_LIKELY if witnessed else _PLAIN):
                    return True
        return False


def copies_in(columns: Sequence[Floats], y: Floats) -> Groups | None:
    """The rows by their target and these columns, if they repeat far beyond chance, and do harm."""
    n, rng = len(y), np.random.default_rng(0)
    rows, keys, harmful = np.arange(n), np.zeros(n, np.uint64), (_HARMFUL - 1) * n
    for count, values in enumerate([*columns, y], start=1):
        alike = keys[rows]
        mixed = (alike ^ values[rows].view(np.uint64)) * (rng.integers(2**63, dtype=np.uint64) | 1)
        keys[rows] = mixed ^ mixed >> np.uint64(32)
        if count in (1, 4, 16):
            if (groups := Groups.of(keys[rows])).pairs < harmful:
                return None
            rows = rows[groups.sizes[groups.codes] > 1] if count <= len(columns) else rows
    if (pairs := Groups.of(keys[rows]).pairs) < harmful:
        return None
    # Cases that merely look alike have targets that differ, if less often than any two cases do.
    if 1 - pairs / Groups.of(alike).pairs > (1 - Groups.of(y).pairs / n**2) / 4:
        return None
    some = (Groups.of(np.nan_to_num(values[:: 1 + n // 512])) for values in columns)
    chance = np.prod([groups.pairs / len(groups.codes) ** 2 for groups in some])
    return Groups.of(keys) if chance * n**2 < _PLAIN * pairs else None


def numbers_of(column: pa.Array | pa.ChunkedArray, name: str) -> Floats:
    """Numbers, seconds, or a code for each label, with NaN for what is missing or infinite."""
    if (kind := kind_of(column.type)) == "time":
        return as_seconds(column, name, whole=False)
    labels = column if kind == "number" else pc.dictionary_encode(as_labels(column, name)).indices
    values = as_numbers(labels, name)
    return values if np.isfinite(values).all() else np.where(np.isinf(values), np.nan, values)


def positions(rows: Indices, clusters: Indices | None) -> Floats:
    """Each row's place in the table or, if the clusters come in one piece each, in its cluster."""
    if clusters is None or not _in_one_piece(clusters):
        return rows.astype(float)
    _, firsts, codes = np.unique(clusters, return_index=True, return_inverse=True)
    return np.asarray(np.arange(len(rows)) - firsts[codes], float)


def _likeness(groups: Groups, columns: Floats) -> tuple[Floats, Floats]:
    """Each centred column's correlation within groups, and its p-value, by analysis of variance."""
    n, among = len(columns), max(len(groups) - 1, 1)
    total, within = np.einsum("ij,ij->j", columns, columns) + 1e-6, max(n - len(groups), 1)
    between = (1 / groups.sizes) @ np.square(groups.sums(columns))
    ratio = between / among / (np.maximum(total - between, 1e-9 * total) / within)
    size = (n - 1 - groups.pairs / n) / among
    return (ratio - 1) / (ratio - 1 + size + 1e-9), special.fdtrc(among, within, ratio)


def _plain_likeness(groups: Groups, columns: Floats) -> Floats:
    correlation, p = _likeness(groups, columns)
    return np.where(p < _PLAIN / len(p), correlation, 0.0)


def _is_unordered(groups: Groups, values: Floats) -> bool:
    """Whether rows of one group are alike, and twice as much as those of neighbouring groups.

    An amount groups rows too, but its neighbouring values have like rows. An ID's have not.
    """
    sums, squares, sizes = groups.sums(values), groups.sums(np.square(values)), groups.sizes
    own, error = (sums @ sums - squares.sum()) / groups.pairs, np.sqrt(2 / groups.pairs)
    return bool(own > 2 * max(sums[1:] @ sums[:-1] / (sizes[1:] @ sizes[:-1]), error))


def _errors_within(groups: Groups, y: Floats, columns: Floats) -> tuple[Floats, Indices]:
    """n × 1: the target less the effects that plainly show within groups; and their columns."""
    x, target = (values - groups.means(values)[groups.codes] for values in (columns, y))
    products, freedom = target @ x, len(y) - len(groups)
    gains = np.square(products) / (np.einsum("ij,ij->j", x, x) + 1e-6 * len(y))
    strong = np.flatnonzero(gains * freedom > special.chdtri(1, _PLAIN) * (target @ target))
    x = x[:, strong := strong[np.argsort(-gains[strong])[: freedom // 4]]]
    errors = y - columns[:, strong] @ np.linalg.lstsq(x.T @ x, products[strong], 1e-9)[0]
    return _standard(errors)[:, None], strong


def _is_panel(units: Groups | None, times: Groups) -> bool:
    """Whether units share the times, and have one row at each far more often than by chance."""
    n = len(times.codes)
    if units is None or (expected := units.pairs * times.pairs / n**2 / 2) < FEW_GROUPS / 2:
        return False
    return _ties(units.codes * len(times) + times.codes) < min(expected, n) / 20


def _ties(values: Floats | Indices) -> int:
    ordered = np.sort(values)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def _standard(values: Floats, *, labels: bool = False) -> Floats:
    """Centred and scaled, with wild values cut off. Labels become a flag for the commonest."""
    if labels:
        groups = Groups.of(values)
        values = np.asarray(groups.codes == groups.sizes.argmax(), float)
    if not (known := np.isfinite(values)).all():
        values = np.where(known, values, values[known].mean() if known.any() else 0.0)
    values = values / max(np.abs(values).max(), 1e-300)
    values -= values.sum() / len(values)
    if not (spread := np.sqrt(values @ values / len(values))) > 1e-12:
        return 0 * values
    values = np.minimum(np.maximum(values / spread, -4), 4)
    return np.asarray(values - values.sum() / len(values))


def _in_one_piece(codes: Indices) -> bool:
    return bool(np.count_nonzero(np.diff(codes)) < np.count_nonzero(np.bincount(codes)))


def _is_sorted(values: Floats | Indices) -> bool:
    """Also if it only steps through a few values, as a category that the rows are sorted by."""
    steps = np.diff(values)
    return bool(steps.min() >= 0 or steps.max() <= 0 or np.count_nonzero(steps) < FEW_GROUPS)
