"""The standardised columns of some expressions, side by side in one array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.features.expressions.expression import Expression
from streamsel.features.generators.generator import Inputs
from streamsel.inference.basis import Reals, standardise_into
from streamsel.kernels.jit import kernel
from streamsel.kernels.threads import in_threads, spans


class ColumnBuffer:
    """A design is the array's first rows. The others keep columns that may be asked for again."""

    def __init__(self, inputs: Inputs, precision: int) -> None:
        self._inputs, self.precision = inputs, precision
        #: After the constant, one row for each of the `_expressions`; and their centres and scales.
        self._columns = np.ones((1, inputs.frame.n_rows), f"f{precision}")
        self._standards = np.array([[0.0, 1.0]])
        self._expressions: list[Expression | None] = []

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

    def _place(self, wanted: Sequence[Expression], first: int) -> None:
        self._grow(len(wanted))
        held = self._expressions
        where = {one: at for at, one in enumerate(held[first:], first)}
        places = [where.get(one) for one in wanted[first:]]
        needed = set(places)
        # A new column takes its own place if that is free, and so need not move.
        spare = [at for at in range(first, len(held)) if at not in needed]
        free = set(spare) & {at for at, place in enumerate(places, first) if place is None}
        others = (at for at in spare if at not in free)
        new = {}
        for at, place in enumerate(places, first):
            if place is None:
                place = places[at - first] = at if at in free else next(others)
                new[place], held[place] = wanted[at], None
        self._evaluate(new)
        order = np.array(places) + 1
        for place, source in _rearranged(self._columns, self._standards, order, first + 1):
            held[place - 1], held[source - 1] = held[source - 1], held[place - 1]
        held[first : len(wanted)] = wanted[first:]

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
        items = list(new.items())

        def fill(span: slice) -> None:
            for place, expression in items[span]:
                values = np.ascontiguousarray(self._inputs.values(expression))
                self._standards[1 + place] = standardise_into(values, self._columns[1 + place])
                self._expressions[place] = expression

        # Short columns are mostly Python's work, which threads cannot share.
        long = self._columns.shape[1] >> 15
        in_threads(fill, spans(len(items), long << 15))


@kernel
def _rearranged(columns: Any, standards: Floats, order: Any, first: int) -> list[tuple[int, int]]:
    """Swap rows until those at `order` lie from `first` on, and give the swaps."""
    swaps = []
    for at in range(len(order)):
        place, source = first + at, order[at]
        if source != place:
            one, other = columns[place], columns[source]
            for i in range(len(one)):
                one[i], other[i] = other[i], one[i]
            for i in range(2):
                standards[place, i], standards[source, i] = (
                    standards[source, i],
                    standards[place, i],
                )
            order[order == place] = source
            swaps.append((place, source))
    return swaps
