"""Dependence between rows that the user has not declared, and the option that would allow for it.

It harms a test only if the residuals and the candidate are both alike within the same groups of
rows. So a table that is merely sorted by its target, or by noise, passes without a word.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from shlex import quote

import numpy as np
import pyarrow.compute as pc

from streamsel.data.frame import Floats, Frame
from streamsel.engine.search import Search
from streamsel.inference.channel import Channel
from streamsel.inference.dependence.filtered import row_scales
from streamsel.inference.dependence.timeline import Groups
from streamsel.inference.fit import fit_columns
from streamsel.kernels.block import Indices

#: The check reads this many leading rows, and this many dropped columns.
_ROWS, _DROPPED = 10_000, 24
#: A likeness is believed beyond this normal deviate.
_PLAIN = 4.0
#: A score's variance is understated harmfully by this factor: a level of 1e-5 becomes 8e-5.
_HARMFUL = 1.25
#: An order is examined in runs of these many rows.
_RUNS = (4, 32)
#: A column is like an ID if it has this many values. One that the model uses may have taken its
#: groups' effects out of the residuals, and must have more, and a column that mostly follows it.
_FEWEST_IDS, _FEWEST_USED_IDS, _FOLLOWS = 15, 50, 0.4
#: Whole numbers are amounts, not IDs, if the rows of neighbouring values are this alike.
_SMOOTH = 0.4
_ID_NAME = re.compile(r"(?i:(.*[_. ])?(id|key|code|no))|.*[a-z](Id|ID)")
_TIME_NAME = re.compile(r"(.*[_. ])?(t|ts|time|timestamp|date|day|week|year|step|period)", re.I)


@dataclass(frozen=True, order=True)
class _Finding:
    #: How many times too small the variance of the worst column's score is.
    inflation: float
    witness: str
    #: The column that groups or orders the rows; empty for their own order.
    column: str


def undeclared(search: Search, names: Sequence[str]) -> Iterator[str]:
    """A warning, if rows depend on each other. `names` are candidates that the store holds."""
    if search.fit.saturated:
        return
    rows = _Rows(search, names)
    cluster = max(filter(None, map(rows.within, rows.columns)), default=None)
    time = max(filter(None, map(rows.along, rows.clocks)), default=None)
    if cluster is None and time is None:
        time = rows.in_order()
    if found := [finding for finding in (cluster, time) if finding is not None]:
        yield _warning(cluster, time, max(found))


def _warning(cluster: _Finding | None, time: _Finding | None, worst: _Finding) -> str:
    seen, options = [], {}
    if cluster is not None:
        seen.append(f"with the same {cluster.column!r}")
        options["cluster"] = cluster.column
    if time is not None and time.column:
        seen.append(f"that are close in {time.column!r}")
        options["time"] = time.column
    if options:
        keywords = ", ".join(f"{option}={name!r}" for option, name in options.items())
        flags = " ".join(f"--{option} {quote(name)}" for option, name in options.items())
        remedy = f"Add {keywords} ({flags})."
    else:
        seen.append("that are next to each other")
        remedy = (
            "If they are in time order, add time= (--time) with a column that numbers them. "
            "If they come in groups, add cluster= (--cluster) with a column that names the group."
        )
    return (
        f"Rows {', and rows '.join(seen)} are not independent: their residuals are alike, and so "
        f"is {worst.witness!r}. Terms may be false, and held-out scores too good. {remedy}"
    )


class _Rows:
    """The leading training rows, with their residuals and the columns that might explain them."""

    def __init__(self, search: Search, names: Sequence[str]) -> None:
        self._search, self._names = search, names
        problem, store = search.problem, search.store
        extra = [*search.inputs.times, *search.inputs.numbers[:_DROPPED]]
        if problem.source.repeatable:
            aside = [*filter(None, [problem.uses.key]), *problem.uses.drop[:_DROPPED]]
            extra += [name for name in aside if name not in problem.roles.names.values()]
            store.borrow(extra)
        self._kinds = {name: store.kind(name) for name in dict.fromkeys([*names, *extra])}
        self._n = min(len(problem.sample), _ROWS)
        self._frame = Frame({name: store.frame.raw(name) for name in self._kinds})
        if self._n < len(problem.sample):
            self._frame = Frame({name: c[: self._n] for name, c in self._frame.columns.items()})
        self._y = problem.sample.y[: self._n]
        self._residuals = self._scaled(search.fit.channels)
        self._used = {name for term in search.selection.expressions for name in term.columns}
        self.columns = [
            name for name, kind in self._kinds.items() if kind in ("number", "category")
        ]
        self.clocks = [
            name
            for name, kind in self._kinds.items()
            if kind == "time" or (kind == "number" and _TIME_NAME.fullmatch(name))
        ]

    def within(self, name: str) -> _Finding | None:
        """Dependence among rows that share a value of this column."""
        groups = None if name in self.clocks else self._groups(name)
        if groups is None:
            return None
        used = name in self._used and len(groups) >= _FEWEST_USED_IDS
        residuals = self._unexplained if used else self._residuals
        # The rows that were not read hold more of each group, unless groups come in one piece.
        pieces = np.count_nonzero(np.diff(groups.codes)) + 1
        scale = len(self._search.problem.sample) / self._n if pieces > len(groups) else 1.0
        found = self._harm(groups, residuals, name, scale=scale, least=_FOLLOWS * used)
        if found is None or self._kinds[name] != "number" or _ID_NAME.fullmatch(name):
            return found
        # An amount groups rows too, and what the model misses of its effect is no dependence.
        alike = (residuals, _standard(self._values(found.witness)))
        means = (_standard(groups.means(values)) for values in alike)
        amount = name in self._used or any(m[1:] @ m[:-1] > _SMOOTH * len(m) for m in means)
        # Nor is a spike, such as many zeros, that holds most of the pairs of rows.
        spike = name in self._names and 2 * groups.sizes.max() ** 2 > groups.sizes @ groups.sizes
        return None if amount or spike else found

    def along(self, name: str) -> _Finding | None:
        """Dependence among rows that are close in this column."""
        times = self._values(name)
        if not np.isfinite(times).any() or np.nanmin(times) == np.nanmax(times):
            return None
        return self._ordered(np.argsort(times, kind="stable"), name)

    def in_order(self) -> _Finding | None:
        """Dependence among neighbours. It names a column that counts the rows, if there is one."""
        if (found := self._ordered(np.arange(self._n), "")) is None:
            return None
        numbers = (name for name, kind in self._kinds.items() if kind == "number")
        counter = next((n for n in numbers if (np.diff(self._values(n)) == 1).mean() > 0.5), "")
        return _Finding(found.inflation, found.witness, counter)

    def _ordered(self, order: Indices, name: str) -> _Finding | None:
        if _is_sorted(self._y[order]):
            return None
        places = np.empty(self._n, np.intp)
        places[order] = np.arange(self._n)
        found = (self._harm(Groups(places // run), self._residuals, name) for run in _RUNS)
        return max(filter(None, found), default=None)

    def _harm(
        self, groups: Groups, residuals: Floats, name: str, scale: float = 1.0, least: float = 0.0
    ) -> _Finding | None:
        """Moulton's factor, 1 + (others in a row's group)·ρ(residuals)·ρ(column), if it matters."""
        others = scale * float(groups.sizes @ (groups.sizes - 1)) / self._n
        reach = others * _likeness(groups, residuals)
        if 1 + reach < _HARMFUL:
            return None
        alike = [
            (min(_likeness(groups, z) for z in forms), other)
            for other, *forms in self._witnesses
            if other != name
        ]
        likeness, witness = max(alike, default=(0.0, ""))
        inflation = 1 + reach * likeness
        return (
            _Finding(inflation, witness, name)
            if inflation >= _HARMFUL and likeness > least
            else None
        )

    @cached_property
    def _witnesses(self) -> list[tuple[str, Floats, Floats]]:
        """Candidates, also less what the target explains: like targets have like causes.

        One that the rows are sorted by is alike in neighbours for that reason alone.
        """
        y = _standard(self._y)
        bins = Groups.of(np.searchsorted(np.quantile(y, np.linspace(0, 1, 33)), y))
        y = _standard(y - bins.means(y)[bins.codes])
        found = []
        for name in self._names:
            if self._kinds[name] != "text" and not _is_sorted(values := self._values(name)):
                z = _standard(values)
                rest = z - bins.means(z)[bins.codes]
                found.append((name, z, _standard(rest - y * (y @ rest) / self._n)))
        return found

    @cached_property
    def _unexplained(self) -> Floats:
        return self._scaled(fit_columns(self._search.problem.sample, [])[0].channels)

    def _scaled(self, channels: Iterable[Channel]) -> Floats:
        channel = max(channels, key=lambda c: float(c.residual @ c.residual))
        return _standard((channel.residual / row_scales(channel))[: self._n])

    def _values(self, name: str) -> Floats:
        """A column as numbers. A category's are whether it has its commonest level."""
        if self._kinds[name] == "category":
            codes = self._codes(name)
            return np.asarray(codes == np.bincount(codes).argmax(), float)
        return (self._frame.seconds if self._kinds[name] == "time" else self._frame.numbers)(name)

    def _codes(self, name: str) -> Indices:
        encoded = pc.dictionary_encode(self._frame.labels(name), null_encoding="encode")
        return np.asarray(encoded.indices, np.intp)

    def _groups(self, name: str) -> Groups | None:
        """The rows by their value, if the column could be an ID that some of them share."""
        if self._kinds[name] == "category":
            groups = Groups(self._codes(name))
        else:
            first = self._frame.raw(name)[0].as_py()
            if isinstance(first, float) and not first.is_integer():
                return None
            if ((values := self._values(name)) != np.rint(values)).any():
                return None
            groups = Groups.of(values)
        spread = groups.sizes.max() < self._n / 2
        return groups if spread and _FEWEST_IDS <= len(groups) < self._n else None


def _likeness(groups: Groups, values: Floats) -> float:
    """The correlation of standardised values between rows of one group; 0 if it may be chance."""
    squares = np.square(values)
    sums, powers = (np.bincount(groups.codes, x) for x in (values, squares))
    products = float(sums @ sums - powers.sum())
    if not products > _PLAIN * np.sqrt(2 * max(powers @ powers - squares @ squares, 1.0)):
        return 0.0
    return min(products / float(groups.sizes @ (groups.sizes - 1)), 1.0)


def _standard(values: Floats) -> Floats:
    """With mean 0 and variance 1, or all 0. A missing value becomes the mean."""
    known = np.isfinite(values)
    values = np.where(known, values, 0.0)
    values = values / max(np.abs(values).max(), 1e-300)
    values = (values - values.sum() / max(known.sum(), 1)) * known
    spread = values.std()
    return np.asarray(values / spread if spread > 1e-12 else 0 * values)


def _is_sorted(values: Floats) -> bool:
    return bool((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all())
