"""The rows of a search, as the design of any terms: kept in memory, or read again in batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self, TypeVar

import numpy as np

from streamsel.data.frame import Floats, Frame
from streamsel.engine.batches import Batches
from streamsel.engine.buffer import ColumnBuffer
from streamsel.engine.options import Options
from streamsel.engine.problem import Problem
from streamsel.engine.store import Store
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.variables import Variable, as_given, plain_limits
from streamsel.features.generators.generator import Inputs
from streamsel.inference.design import Design, Likeness, Response, Tile
from streamsel.inference.sample import Sample
from streamsel.kernels.standardise import limit_into, standardise_into

R = TypeVar("R")

#: With fewer rows than this, or no generated nominees, float32 would save no time.
_SINGLE_ROWS = 1 << 11


class Rows:
    """`store`, `inputs` and `response` are of the rows in memory.

    If those are a subset, `batches` has all the rows, and every design sums over them.
    """

    def __init__(self, problem: Problem, options: Options) -> None:
        self.store, sample = Store(problem), problem.sample
        self.inputs = Inputs(self.store.frame, fetch=self.store.borrow, dialect=options.dialect)
        self.inputs.factor_cells = min(self.inputs.factor_cells, problem.spare_cells)
        self._all = problem.batches
        #: Terms with a score for each class, and what multiplies each in the predictor.
        self.offsets: Sequence[tuple[Expression, float]] = ()
        # The tests of dependent rows, and the risk sets of durations, are not sums over batches.
        self.use_all(sample, sample.dependence.independent and not sample.family.censored)
        #: The bytes of each number in a design. Float32 may rank and test, but not finish a fit.
        many = options.generating and self.response.n_rows >= _SINGLE_ROWS
        self.precision = 4 if many and sample.dependence.independent else 8
        self._buffer: ColumnBuffer | None = None
        self._standards: dict[Expression, tuple[float, float]] = {}

    def use_all(self, sample: Sample, wanted: bool = True) -> None:
        """Say whether designs sum over all the rows, or only over those in memory."""
        self.batches: Batches | None = self._all if wanted else None
        n_rows = None if self.batches is None else self.batches.n_rows
        self.response = Response(sample, n_rows, offset=_offset(self.offsets, self.store.frame))

    def shift(self, offsets: Sequence[tuple[Expression, float]]) -> None:
        self.offsets = offsets
        self.use_all(self.response.sample, self.batches is not None)

    def design(self, expressions: Sequence[Expression]) -> "TermDesign":
        return TermDesign(self, self.response, list(expressions), self.precision)

    def values(self, expression: Expression) -> Floats:
        """On the rows in memory."""
        self.store.borrow(expression.columns)
        return self.inputs.values(expression)

    def plain(self, name: str) -> Variable:
        """A column as it is given, with the limits that all the rows call for."""
        self.store.borrow([name])
        variable = as_given(self.store.frame, name)
        if self._all is None or name not in self._all.ranges:
            return variable
        low, high = plain_limits(np.array(self._all.ranges[name]))[1:]
        return replace(variable, low=low, high=high)

    def buffer(self, precision: int) -> ColumnBuffer:
        if self._buffer is None or self._buffer.precision != precision:
            self._buffer = ColumnBuffer(self.inputs, precision)
        return self._buffer

    def forget(self, but: Sequence[Expression]) -> None:
        """In a stream of columns, a name may come back with other values."""
        if self._buffer is not None:
            self._buffer.forget(but)

    def standard(self, expression: Expression) -> tuple[float, float]:
        """The centre and scale of a column that is only screened, and so is not kept."""
        if expression not in self._standards:
            values = self.values(expression)
            self._standards[expression] = standardise_into(values, np.empty(len(values)))
        return self._standards[expression]


@dataclass(frozen=True, eq=False)
class TermDesign(Design):
    """Its columns are made when a pass needs them, and may then give way to another design's."""

    rows: Rows
    response: Response
    expressions: list[Expression]
    precision: int = 8

    @property
    def width(self) -> int:  # type: ignore[override]
        return 1 + len(self.expressions)

    def total(self, work: Callable[[Tile], R], more: Sequence[str] = ()) -> R:
        """In a batch, the tile's memo has its `frame`, with `more` columns, and its `sample`."""
        if self.rows.batches is None:
            return self.response.total(self.held().columns, work)
        terms = [*self.expressions, *(term for term, _ in self.rows.offsets)]
        columns = [*(name for term in terms for name in term.columns), *more]
        shape = self.rows.offsets, self.expressions, np.transpose(self.standards()), self.precision
        return self.rows.batches.total(
            partial(_on_batch, work, self.response.likeness, *shape), columns
        )

    def held(self) -> Tile:
        return self.response.whole(self.rows.buffer(self.precision).arranged(self.expressions)[0])

    def take(self, positions: Sequence[int]) -> Self:
        return replace(self, expressions=[self.expressions[at - 1] for at in positions[1:]])

    def beside(self, response: Response) -> Self:
        return replace(self, response=response)

    def sharpened(self) -> Self:
        return replace(self, precision=8)

    def standards(self) -> tuple[Floats, Floats]:
        return self._standards

    @cached_property
    def _standards(self) -> tuple[Floats, Floats]:
        centres, scales = self.rows.buffer(self.precision).arranged(self.expressions)[1].T.copy()
        return centres, scales


def batch_columns(
    inputs: Inputs, expressions: Sequence[Expression], standards: Floats, out: Floats
) -> None:
    """Write the expressions' values on a batch, standardised as on the rows in memory."""
    for expression, (centre, scale), row in zip(expressions, standards, out, strict=True):
        if isinstance(expression, Variable):
            limits = expression.fill, expression.low, expression.high, expression.fills_infinite
            limit_into(expression.read(inputs.frame), *limits, centre, scale, row)
        else:
            limit_into(inputs.values(expression), 0.0, -np.inf, np.inf, False, centre, scale, row)


def _offset(offsets: Sequence[tuple[Expression, float]], frame: Frame) -> Floats | None:
    parts = [multiple * term.evaluate(frame) for term, multiple in offsets]
    return np.sum(parts, axis=0) if parts else None


def _on_batch(
    work: Callable[[Tile], R],
    likeness: Likeness,
    offsets: Sequence[tuple[Expression, float]],
    expressions: Sequence[Expression],
    standards: Floats,
    precision: int,
    frame: Frame,
    sample: Sample,
) -> R:
    columns = np.ones((1 + len(expressions), len(sample)), f"f{precision}")
    batch_columns(
        Inputs(frame, factor_cells=16 * len(sample)), expressions, standards[1:], columns[1:]
    )
    tile = likeness.tile(
        columns, replace(likeness.observed(sample), offset=_offset(offsets, frame))
    )
    tile.memo |= {"frame": frame, "sample": sample}
    return work(tile)
