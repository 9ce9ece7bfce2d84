"""The screen on all the rows, where only a subset of them is in memory.

It scores every numeric column, level and missing flag, and the generated candidates that are
strongest in the subset.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import Kind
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


def rescreened(
    search: Search,
    nominate: Callable[..., list[tuple[float, Nominee]]],
    counts: dict[str, int],
    *,
    columns: bool,
) -> list[tuple[float, Nominee]]:
    """Nominees with their scores. `counts` gains the levels that the subset lacks."""
    fit, rows, problem = search.fit, search.rows, search.problem
    found = nominate(most=int(np.clip(_NOMINATED_CELLS // fit.response.n_rows, *_NOMINEES)))
    made = [one for _, one in found if not one.forward and one.generator != COLUMNS]
    kinds = problem.kinds()
    numeric = [name for name, kind in kinds.items() if kind in ("number", "time")]
    made += [Nominee(COLUMNS, rows.plain(name)) for name in numeric if columns]
    # A column with a new label in nearly every row identifies the rows, and has no levels to find.
    frame = search.store.frame
    named = {
        n for n in search.inputs.categories if len(frame.labels(n).unique()) > 0.9 * frame.n_rows
    }
    coded = {n: kind for n, kind in kinds.items() if _PURSES.get(kind) in counts and n not in named}
    scores, levels = scores_on_all(search, [one.expression for one in made], coded)
    found = [
        *((s, one) for s, one in found if one.forward),
        *zip(scores.tolist(), made, strict=True),
    ]
    totals = dict.fromkeys(_PURSES.values(), 0)
    for name, table in levels.items():
        count, strong = table.screened(name, kinds[name], search)
        totals[_PURSES[kinds[name]]] += count
        found += [(score, Nominee(_PURSES[kinds[name]], level)) for level, score in strong]
    counts |= {name: max(totals[name], counts[name]) for name in totals.keys() & counts.keys()}
    return found


def scores_on_all(
    search: Search, expressions: Sequence[Expression], coded: Mapping[str, Kind]
) -> tuple[Floats, dict[str, "_Levels"]]:
    """The expressions' classical scores, and the sums by level of the `coded` columns."""
    fit, design = search.fit, search.design()
    standards = np.array([search.rows.standard(one) for one in expressions]).reshape(-1, 2)
    work = _Sums(fit.coefficients, expressions, standards, coded)
    columns = [*(name for one in expressions for name in one.columns), *coded]
    sums, tables = design.total(work, columns)
    scores, squares, products = sums[:, :, 0], sums[:, :, 1], sums[:, :, 2:] @ fit.whiteners.mT
    scores = scores - (products @ (fit.whiteners @ fit.gradient.scores[:, :, None]))[:, :, 0]
    left = np.maximum(squares - np.vecdot(products, products), IN_SPAN[design.precision] * squares)
    statistics = np.square(scores / np.sqrt(left + 1e-300)).max(axis=0) / fit.dispersion
    return statistics, {name: t for name, t in zip(coded, tables, strict=True) if t is not None}


@dataclass(frozen=True, eq=False)
class _Sums:
    """Gives C × m × (2 + k): each column's Σ z·r, Σ w·z², and Σ w·z·a for the model's columns a."""

    coefficients: Floats
    expressions: Sequence[Expression]
    standards: Floats
    coded: Mapping[str, Kind]

    def __call__(self, tile: Tile) -> tuple[Floats, list[Any]]:
        point, frame, dtype = tile.point(self.coefficients), tile.memo["frame"], tile.columns.dtype
        weights, inputs = (
            point.floored_information(),
            Inputs(frame, factor_cells=_AT_ONCE * frame.n_rows),
        )
        sums = np.empty((len(weights), len(self.expressions), 2 + len(tile.columns)))
        chunk, units = np.empty((_AT_ONCE, frame.n_rows), dtype), weights.mean(axis=1)
        factors = (weights / units[:, None]).astype(dtype)
        for first in range(0, len(self.expressions), _AT_ONCE):
            some = slice(first, first + _AT_ONCE)
            values = chunk[: len(self.standards[some])]
            batch_columns(inputs, self.expressions[some], self.standards[some], values)
            sums[:, some, 0] = Tile(values, tile.observed, tile.likelihood).project(point.score)
            for found, factor, unit in zip(sums[:, some], factors, units, strict=True):
                heavy = values * factor
                found[:, 1], found[:, 2:] = (
                    unit * np.vecdot(heavy, values),
                    unit * (heavy @ tile.columns.T),
                )
        rows = np.concatenate([np.ones((1, frame.n_rows)), point.score, weights])
        return sums, [
            _Levels.of_column(frame, name, kind, rows) for name, kind in self.coded.items()
        ]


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
