"""The screen on all the rows, where only a subset of them is in memory.

It scores every numeric column, level and missing flag, and the generated candidates that are
strongest in the subset. One that was weak is left out of later passes, unless it may have gained.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import Kind
from streamsel.engine.nomination import Estimate
from streamsel.engine.rows import batch_columns
from streamsel.engine.search import Search
from streamsel.engine.shortlist import Nominee
from streamsel.features.catalogue import COLUMNS
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.levels import LEAST_ROWS, Level, Missing
from streamsel.features.generators.generator import Inputs
from streamsel.inference.basis import IN_SPAN
from streamsel.inference.design import Tile

#: A pass evaluates about this many cells of generated nominees, and between so many of them.
_NOMINATED_CELLS, _NOMINEES = 1 << 28, (16, 1500)
#: A batch's columns are made this many at a time.
_AT_ONCE = 16
#: A category keeps the sums of this many of its commonest levels.
_MOST_LEVELS = 1 << 15
#: The generators that pay for a category's indicators, and for a number's flag.
_PURSES = {"category": "levels", "number": "transforms"}


class Scores(NamedTuple):
    """C × m, for each candidate z̃ less its fit on the model: Σ z̃·r, and Σ w·z̃²."""

    products: Floats
    variances: Floats

    def statistics(self, dispersion: float) -> Floats:
        deviates = self.products / np.sqrt(self.variances + 1e-300)
        return np.asarray(np.square(deviates).max(axis=0) / dispersion)


class Rescreen:
    def __init__(self, search: Search, *, columns: bool) -> None:
        self._search, self._columns_bid = search, columns
        #: By a candidate's formula: its `Scores` when it was last read, and the subset's then.
        self.read: dict[str, list[list[float]]] = {}
        #: The numeric columns in which nothing is missing.
        self._complete: set[str] = set()

    def sweep(
        self,
        nominate: Callable[[int], dict[Nominee, float]],
        counts: dict[str, int],
        floors: Mapping[str, float],
    ) -> list[Estimate]:
        """`nominate` gives so many from the subset. `counts` gains the levels that it lacks."""
        search, kinds = self._search, self._search.problem.kinds()
        fit, plain = search.fit, search.rows.plain
        nominated = nominate(int(np.clip(_NOMINATED_CELLS // fit.response.n_rows, *_NOMINEES)))
        made = [one for one in nominated if not one.forward and one.generator != COLUMNS]
        numeric = [name for name, kind in kinds.items() if kind in ("number", "time")]
        made += [Nominee(COLUMNS, plain(name)) for name in numeric if self._columns_bid]
        in_subset = {one: self._in_subset(one.expression) for one in made}
        made = [one for one in made if self._most(one, in_subset[one]) >= floors[one.generator]]
        coded = {name: kind for name, kind in kinds.items() if self._has_levels(name, kind, counts)}
        scores, levels = scores_on_all(search, [one.expression for one in made], coded)
        for at, one in enumerate(made):
            record = np.array([*(sums[:, at] for sums in scores), *in_subset[one]])
            self.read[one.expression.formula] = np.nan_to_num(record).tolist()
        self._complete.update(coded.keys() - levels.keys())
        found = [(score, one) for one, score in nominated.items() if one.forward]
        found += zip(scores.statistics(fit.dispersion).tolist(), made, strict=True)
        totals = dict.fromkeys(_PURSES.values(), 0)
        for name, table in levels.items():
            count, strong = table.screened(name, kinds[name], search)
            totals[_PURSES[kinds[name]]] += count
            found += [(score, Nominee(_PURSES[kinds[name]], level)) for level, score in strong]
        counts |= {name: max(totals[name], counts[name]) for name in totals.keys() & counts.keys()}
        make = [one.expression for _, one in found].__getitem__
        return [
            Estimate(score, one.generator, make, at, forward=one.forward)
            for at, (score, one) in enumerate(found)
        ]

    def _in_subset(self, expression: Expression) -> Scores:
        """Scaled up to all the rows. The products are with the residuals as the fit leaves them."""
        rows, fit = self._search.rows, self._search.fit
        centre, scale = rows.standard(expression)
        values = (rows.values(expression) - centre) / scale
        products = fit.design.held().point(fit.coefficients).score @ values
        variances = np.array([channel.variance(values) for channel in fit.channels])
        share = len(values) / fit.response.n_rows
        return Scores(products / share, variances / share)

    def _most(self, nominee: Nominee, now: Scores) -> float:
        """Its score if all that the model has changed since it was read were in its favour.

        The target cancels from that change, so the subset shows it with little noise.
        """
        if (record := self.read.get(nominee.expression.formula)) is None:
            return np.inf
        products, variances, *then = np.array(record)
        left = np.clip(now.variances / np.maximum(then[1], 1e-100), 1e-12, 1.0)
        most = Scores(np.abs(products) + np.abs(now.products - then[0]), variances * left)
        return float(most.statistics(self._search.fit.dispersion))

    def _has_levels(self, name: str, kind: Kind, counts: Mapping[str, int]) -> bool:
        """A column with a new label in nearly every row identifies the rows, and has none."""
        if _PURSES.get(kind) not in counts or name in self._complete:
            return False
        frame, labelled = self._search.store.frame, name in self._search.inputs.categories
        return not labelled or len(frame.labels(name).unique()) <= 0.9 * frame.n_rows


def scores_on_all(
    search: Search, expressions: Sequence[Expression], coded: Mapping[str, Kind]
) -> tuple[Scores, dict[str, "_Levels"]]:
    """Those of the expressions, and the sums by level of the `coded` columns."""
    fit, design = search.fit, search.design()
    if not expressions and not coded:
        return Scores(*np.empty((2, len(fit.coefficients), 0))), {}
    standards = np.array([search.rows.standard(one) for one in expressions]).reshape(-1, 2)
    work = _Sums(fit.coefficients, expressions, standards, coded)
    columns = [*(name for one in expressions for name in one.columns), *coded]
    sums, own, tables = design.total(work, columns)
    scores, squares, shared = sums[:, :, 0], sums[:, :, 1], sums[:, :, 2:] @ fit.whiteners.mT
    scores = scores - (shared @ (fit.whiteners @ own[:, :, None]))[:, :, 0]
    left = np.maximum(squares - np.vecdot(shared, shared), IN_SPAN[design.precision] * squares)
    levels = {name: table for name, table in zip(coded, tables, strict=True) if table is not None}
    return Scores(scores, left), levels


@dataclass(frozen=True, eq=False)
class _Sums:
    """Gives C × m × (2 + k): each column's Σ z·r, Σ w·z², and Σ w·z·a for the model's columns a.

    After those come the model's own Σ a·r, and the sums by level.
    """

    coefficients: Floats
    expressions: Sequence[Expression]
    standards: Floats
    coded: Mapping[str, Kind]

    def __call__(self, tile: Tile) -> tuple[Floats, Floats, list[Any]]:
        point, frame = tile.point(self.coefficients), tile.memo["frame"]
        inputs = Inputs(frame, factor_cells=_AT_ONCE * frame.n_rows)
        weights, width = point.floored_information(), len(tile.columns)
        sums = np.empty((len(weights), len(self.expressions), 2 + width))
        both = np.empty((width + _AT_ONCE, frame.n_rows), tile.columns.dtype)
        both[:width] = tile.columns
        for first in range(0, len(self.expressions), _AT_ONCE):
            some = slice(first, first + _AT_ONCE)
            wider = both[: width + len(self.standards[some])]
            batch_columns(inputs, self.expressions[some], self.standards[some], wider[width:])
            sums[:, some, 0] = replace(tile, columns=wider[width:]).project(point.score)
            for found, weight in zip(sums[:, some], weights, strict=True):
                gram = replace(tile, columns=wider).gram(weight, width)
                found[:, 1], found[:, 2:] = gram.diagonal(width), gram[:, :width]
        rows = np.concatenate([np.ones((1, frame.n_rows)), point.score, weights])
        levels = [_Levels.of_column(frame, name, kind, rows) for name, kind in self.coded.items()]
        return sums, tile.project(point.score), levels


@dataclass(frozen=True, eq=False)
class _Levels:
    """For each label of a column, null among them: its rows, C scores and C informations."""

    labels: pa.Array
    sums: Floats

    @classmethod
    def of(cls, labels: pa.Array, rows: Floats) -> Self:
        coded = pc.dictionary_encode(labels, null_encoding="encode")
        codes = coded.indices.to_numpy()
        return cls(coded.dictionary, np.array([np.bincount(codes, row) for row in rows]))

    @classmethod
    def of_column(cls, frame: Frame, name: str, kind: Kind, rows: Floats) -> Self | None:
        """A number has only the level of its missing values, if it has any."""
        if kind == "category":
            return cls.of(frame.labels(name).cast(pa.string()), rows)
        missing = np.isnan(frame.numbers(name))
        return cls(pa.nulls(1, pa.string()), rows @ missing[:, None]) if missing.any() else None

    def __add__(self, other: Self) -> Self:
        labels = pa.concat_arrays([self.labels, other.labels])
        both = self.of(labels, np.concatenate([self.sums, other.sums], axis=1))
        kept = np.sort(np.argsort(-both.sums[0], kind="stable")[:_MOST_LEVELS])
        return type(self)(both.labels.take(kept), both.sums[:, kept])

    def screened(
        self, column: str, kind: Kind, search: Search
    ) -> tuple[int, Iterator[tuple[Expression, float]]]:
        """How many indicators there are, and the strongest, each scored on its own."""
        fit, rows, (scores, weights) = search.fit, self.sums[0], np.split(self.sums[1:], 2)
        testable = (rows >= LEAST_ROWS) & (rows < fit.response.n_rows)
        variances = fit.dispersion * weights * (1 - weights / fit.curvature[:, :1, 0])
        found = testable * (np.square(scores) / np.maximum(variances, 1e-300)).max(axis=0)
        strong = np.argsort(-found, kind="stable")[: min(_NOMINEES[0], testable.sum())]
        labels = self.labels.take(strong).to_pylist()
        made = (Missing(column, kind) if one is None else Level(column, one) for one in labels)
        return int(testable.sum()), zip(made, found[strong].tolist(), strict=True)
