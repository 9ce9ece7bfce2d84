"""What a pass takes from one batch of rows: the sums of some expressions, and of all levels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import Kind
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.levels import LEAST_ROWS, Level, Missing
from streamsel.features.expressions.variables import Variable
from streamsel.features.generators.generator import Inputs
from streamsel.inference.sample import Sample
from streamsel.inference.sums import Sums, row_scores

#: A category keeps the sums of this many of its commonest levels.
_MOST_LEVELS = 1 << 15


@dataclass(frozen=True, eq=False)
class Levels:
    """For each label of a column, null among them: its rows, C scores and C informations."""

    labels: pa.Array
    sums: Floats

    @classmethod
    def of(cls, labels: pa.Array, rows: Floats) -> Self:
        coded = pc.dictionary_encode(labels, null_encoding="encode")
        codes = coded.indices.to_numpy()
        return cls(coded.dictionary, np.array([np.bincount(codes, row) for row in rows]))

    def __add__(self, other: Self) -> Self:
        labels = pa.concat_arrays([self.labels, other.labels])
        both = self.of(labels, np.concatenate([self.sums, other.sums], axis=1))
        kept = np.sort(np.argsort(-both.sums[0], kind="stable")[:_MOST_LEVELS])
        return type(self)(both.labels.take(kept), both.sums[:, kept])

    def screened(
        self, column: str, kind: Kind, sums: Sums, floor: float
    ) -> tuple[int, dict[Expression, float]]:
        """How many indicators there are, and those whose score on its own reaches `floor`."""
        rows, (scores, weights) = self.sums[0], np.split(self.sums[1:], 2)
        shares = weights / sums.products[:, :1, 0]
        testable = (rows >= LEAST_ROWS) & (rows < sums.n_rows)
        variances = np.maximum(sums.dispersion * weights * (1 - shares), 1e-300)
        found = (np.square(scores - shares * sums.scores[:, :1]) / variances).max(axis=0)
        strong = np.flatnonzero(testable & (found >= floor))
        labels = self.labels.take(strong).to_pylist()
        made = (Missing(column, kind) if one is None else Level(column, one) for one in labels)
        return int(testable.sum()), dict(zip(made, found[strong].tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Summed:
    sums: Sums
    levels: Mapping[str, Levels]

    def __add__(self, other: Self) -> Self:
        levels = {**self.levels, **other.levels}
        levels |= {
            n: mine + other.levels[n] for n, mine in self.levels.items() if n in other.levels
        }
        return type(self)(self.sums + other.sums, levels)


@dataclass(frozen=True, eq=False)
class Summing:
    """The predictor is `coefficients` times a constant and the `inner` expressions.

    The outer columns are the `plain` ones, without their limits, and then the `nominees`.
    """

    inner: Sequence[Expression]
    coefficients: Floats
    plain: Sequence[Variable] = ()
    nominees: Sequence[Expression] = ()
    categories: Sequence[str] = field(default=())
    testing: bool = False

    @property
    def columns(self) -> list[str]:
        every = (*self.inner, *self.plain, *self.nominees)
        return [*(name for expression in every for name in expression.columns), *self.categories]

    def __call__(self, frame: Frame, sample: Sample) -> Summed:
        inputs = Inputs(frame)
        inner = np.empty((1 + len(self.inner), len(sample)))
        inner[0] = 1.0
        for row, expression in zip(inner[1:], self.inner, strict=True):
            row[:] = inputs.values(expression)
        scored = row_scores(sample, self.coefficients @ inner)
        gaps: dict[str, Floats] = {}
        sums = Sums.of(scored, inner, self._outer(inputs, gaps), testing=self.testing)
        if not (gaps or self.categories):
            return Summed(sums, {})
        rows = np.concatenate([np.ones((1, len(sample))), scored.scores, scored.informations])
        levels = {n: Levels.of(frame.labels(n).cast(pa.string()), rows) for n in self.categories}
        for name, missing in gaps.items():
            levels[name] = Levels(pa.nulls(1, pa.string()), rows @ missing[:, None])
        return Summed(sums, levels)

    def _outer(self, inputs: Inputs, gaps: dict[str, Floats]) -> Iterator[Floats]:
        """Where a plain column has missing values, their indicator is put among the `gaps`."""
        for variable in self.plain:
            values = variable.read(inputs.frame)
            if not (finite := np.isfinite(values)).all():
                gaps[variable.column] = np.isnan(values).astype(float)
                values = np.where(finite, values, variable.limit(values))
            yield values
        yield from map(inputs.values, self.nominees)
