"""The standardised columns of some expressions, side by side in one array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.features.expressions.expression import Expression
from streamsel.features.generators.generator import Inputs
from streamsel.inference.basis import Reals
from streamsel.kernels.jit import kernel
from streamsel.kernels.standardise import standardise_into
from streamsel.kernels.threads import in_threads, spans


class ColumnBuffer:
    """A design is the array's first rows. The others keep columns that may be asked for again."""

    def __init__(self, inputs: Inputs, precision: int) -> None:
        self._inputs, self.precision = inputs, precision
        #: After the constant, one row for each of the `_expressions`; and their centres and scales.
        self._columns = np.ones((1, inputs.frame.n_rows), f"f{precision}")
        self._standards = np.array([[0.0, 1.0]])
        self._expressions: list[Expression | None] = []
        self._places: dict[Expression | None, int] = {}

    def arranged(self, wanted: Sequence[Expression]) -> tuple[Reals, Floats]:
        """The constant and these distinct columns, and the centre and scale of each.

        They are views, which hold until the next call with other columns.
        """
        held = self._expressions
        pairs = enumerate(zip(wanted, held, strict=False))
        first = next(
            (at for at, (one, other) in pairs if one is not other), min(len(wanted), len(held))
        )
        if first < len(wanted):
            self._place(wanted, first)
        return self._columns[: 1 + len(wanted)], self._standards[: 1 + len(wanted)]

    def forget(self, but: Sequence[Expression]) -> None:
        self._expressions = [one if one in but else None for one in self._expressions]
        self._places = {one: at for at, one in enumerate(self._expressions)}

    def _place(self, wanted: Sequence[Expression], first: int) -> None:
        self._grow(len(wanted))
        held, places = self._expressions, self._places
        if lacking := [at for at in range(first, len(wanted)) if wanted[at] not in places]:
            needed = {places.get(one) for one in wanted[first:]}
            # A new column takes its own place if that is free, and so need not move.
            taken = needed.union(lacking)
            spare = (at for at in range(first, len(held)) if at not in taken)
            self._evaluate({next(spare) if at in needed else at: wanted[at] for at in lacking})
        for at, one in enumerate(wanted[first:], first):
            if (source := places[one]) != at:
                _swap(self._columns, self._standards, 1 + at, 1 + source)
                held[source], places[held[at]], places[one] = held[at], source, at
            held[at] = one

    def _grow(self, count: int) -> None:
        if (lacking := count - len(self._expressions)) <= 0:
            return
        used = 1 + len(self._expressions)
        if count >= len(self._columns):
            columns = np.empty(
                (1 + count + count // 2, self._columns.shape[1]), self._columns.dtype
            )
            columns[:used], self._columns = self._columns[:used], columns
            self._standards = np.resize(self._standards, (len(columns), 2))
        self._expressions += [None] * lacking

    def _evaluate(self, new: dict[int, Expression]) -> None:
        self._inputs.fetch([name for expression in new.values() for name in expression.columns])
        items, held = list(new.items()), self._expressions
        for place in new:
            self._places.pop(held[place], None)
            held[place] = None

        def fill(span: slice) -> None:
            for place, expression in items[span]:
                values = np.ascontiguousarray(self._inputs.values(expression))
                self._standards[1 + place] = standardise_into(values, self._columns[1 + place])
                held[place], self._places[expression] = expression, place

        # Short columns are mostly Python's work, which threads cannot share.
        long = self._columns.shape[1] >> 15
        in_threads(fill, spans(len(items), long << 15))


@kernel
def _swap(columns: Any, standards: Floats, first: int, second: int) -> None:
    one, other = columns[first], columns[second]
    for i in range(len(one)):
        one[i], other[i] = other[i], one[i]
    for i in range(2):
        standards[first, i], standards[second, i] = standards[second, i], standards[first, i]
