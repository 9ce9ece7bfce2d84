"""The terms of a smooth model: the whole effect of a column, of a pair, or of all that is left.

They are sums of grids, which hold values at the nodes of one or two axes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.dialect import Dialect
from streamsel.data.frame import Floats, Frame
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.notation import exact, operand
from streamsel.features.expressions.variables import Column, TimePart, Variable, finite_sql
from streamsel.kernels.block import Indices

#: A singular value below this share of the largest is rounding.
_ROUNDING = 1e-13


class Places(NamedTuple):
    """Where rows lie on an axis: at a node, and a share of the way from there to the next."""

    node: Indices
    share: Floats

    @property
    def next(self) -> Indices:
        return self.node + (self.share > 0)


@dataclass(frozen=True)
class Knots:
    """An axis of numbers. Its nodes are the knots `at`, and then one for a missing value.

    A value beyond the outer knots counts as the nearer of them. `part` names a part of a time.
    With `finite`, an infinity counts as missing, as there were some in training.
    """

    column: str
    at: tuple[float, ...]
    part: str | None = None
    finite: bool = False
    #: On whose clocks a time is read, if not on those of UTC.
    zone: str | None = None

    def __len__(self) -> int:
        return len(self.at) + 1

    @property
    def variable(self) -> Variable:
        limits = (self.column, self.at[0], self.at[0], self.at[-1])
        return (
            Column(*limits) if self.part is None else TimePart(*limits, self.part, zone=self.zone)
        )

    @property
    def symbol(self) -> str:
        return self.variable.bare

    @property
    def nodes(self) -> list[str]:
        return [*map(exact, self.at), "missing"]

    def places(self, frame: Frame) -> Places:
        return frame.view(("places", self.column, self), lambda: self._places(frame))

    def _places(self, frame: Frame) -> Places:
        values = self.variable.read(frame)
        position = np.interp(values, self.at, np.arange(len(self.at)))
        position[~np.isfinite(values) if self.finite else np.isnan(values)] = len(self.at)
        node = position.astype(np.intp)
        return Places(node, position - node)

    def sql(self, values: Floats, dialect: Dialect) -> str:
        x, slopes = self.variable.read_sql(dialect), np.diff(values[:-1]) / np.diff(self.at)
        at, heights = (list(map(dialect.literal, numbers)) for numbers in (self.at, values))
        cases = [
            f"WHEN {finite_sql(x, dialect) if self.finite else x} IS NULL THEN {heights[-1]}",
            f"WHEN {x} <= {at[0]} THEN {heights[0]}",
        ]
        for j, slope in enumerate(map(dialect.literal, slopes)):
            cases.append(f"WHEN {x} < {at[j + 1]} THEN {heights[j]} + {slope} * ({x} - {at[j]})")
        return f"CASE {' '.join(cases)} ELSE {heights[-2]} END"


@dataclass(frozen=True)
class Labels:
    """An axis of a category. Its nodes are `labels`, then any other level, then a missing one."""

    column: str
    labels: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.labels) + 2

    @property
    def symbol(self) -> str:
        return operand(self.column)

    @property
    def nodes(self) -> list[str]:
        return [*map(repr, self.labels), "other", "missing"]

    def places(self, frame: Frame) -> Places:
        return frame.view(("places", self.column, self), lambda: self._places(frame))

    def _places(self, frame: Frame) -> Places:
        labels = frame.labels(self.column)
        found = pc.index_in(labels, value_set=pa.array(self.labels, labels.type))
        node = np.asarray(found.fill_null(len(self.labels)), dtype=np.intp)
        return Places(node + np.asarray(labels.is_null()), np.zeros(len(node)))

    def sql(self, values: Floats, dialect: Dialect) -> str:
        label, heights = dialect.label(self.column), list(map(dialect.literal, values))
        pairs = zip(map(dialect.literal, self.labels), heights, strict=False)
        cases = "".join(f" WHEN {label} = {text} THEN {height}" for text, height in pairs)
        return f"CASE WHEN {label} IS NULL THEN {heights[-1]}{cases} ELSE {heights[-2]} END"


Axis = Knots | Labels


@dataclass(frozen=True)
class Grid(Expression, kind="grid"):
    """`values` at the nodes, with the last axis running fastest, and straight lines between."""

    axes: tuple[Axis, ...]
    values: tuple[float, ...]

    @cached_property
    def table(self) -> Floats:
        return np.reshape(self.values, [len(axis) for axis in self.axes])

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(axis.column for axis in self.axes))

    @property
    def name(self) -> str:
        return f"grid({', '.join(axis.symbol for axis in self.axes)})"

    @property
    def formula(self) -> str:
        axes = (f"{axis.symbol} at [{', '.join(axis.nodes)}]" for axis in self.axes)
        return f"grid({', '.join(axes)}: {self.table.tolist()})"

    def evaluate(self, frame: Frame) -> Floats:
        return _interpolated(self.table, [axis.places(frame) for axis in self.axes])

    def sql(self, dialect: Dialect) -> str:
        """A surface is written as a sum of products of curves, since a few of those make most."""
        if len(self.axes) == 1:
            return self.axes[0].sql(self.table, dialect)
        left, sizes, right = np.linalg.svd(self.table, full_matrices=False)
        first, second = self.axes
        products = (
            f"{first.sql(size * u, dialect)} * {second.sql(v, dialect)}"
            for u, size, v in zip(left.T, sizes, right, strict=True)
            if size > _ROUNDING * sizes[0]
        )
        return dialect.total(list(products))


def _interpolated(table: Floats, places: Sequence[Places], *chosen: Indices) -> Floats:
    """As a start plus a share of a step, so that equal neighbours give exactly their value."""
    if not places:
        return table[chosen]
    first, *rest = places
    start = _interpolated(table, rest, *chosen, first.node)
    return start + (_interpolated(table, rest, *chosen, first.next) - start) * first.share


@dataclass(frozen=True)
class Outline:
    """A shape as the training rows met it, at each node of its first grid.

    A row between knots is shared among them. `means` is the shape's average over a node's rows.
    `errors` is the posterior standard deviation of that average, and is empty for a surface.
    """

    rows: tuple[float, ...] = ()
    means: tuple[float, ...] = ()
    errors: tuple[float, ...] = ()


@dataclass(frozen=True)
class Shape(Expression, kind="shape"):
    """The sum of `grids`, and of selected terms, `parts`, times their `weights`, less `centre`.

    On the training rows its mean is 0.
    """

    grids: tuple[Grid, ...]
    parts: tuple[Expression, ...] = ()
    weights: tuple[float, ...] = ()
    centre: float = 0.0
    outline: Outline = Outline()

    @cached_property
    def columns(self) -> tuple[str, ...]:
        pieces = (*self.grids, *self.parts)
        return tuple(dict.fromkeys(name for piece in pieces for name in piece.columns))

    @property
    def name(self) -> str:
        return f"shape({', '.join(map(operand, self.columns))})"

    @property
    def formula(self) -> str:
        weighted = zip(self.weights, self.parts, strict=True)
        parts = [f"{exact(weight)} * ({part.formula})" for weight, part in weighted]
        return " + ".join([*(grid.formula for grid in self.grids), *parts, exact(-self.centre)])

    def evaluate(self, frame: Frame) -> Floats:
        values = np.full(frame.n_rows, -self.centre)
        for grid in self.grids:
            values += grid.evaluate(frame)
        for weight, part in zip(self.weights, self.parts, strict=True):
            values += weight * part.evaluate(frame)
        return values

    def sql(self, dialect: Dialect) -> str:
        weighted = zip(self.weights, self.parts, strict=True)
        parts = [
            f"{dialect.literal(w)} * {dialect.factor(part.sql(dialect), w)}" for w, part in weighted
        ]
        grids = [grid.sql(dialect) for grid in self.grids]
        return dialect.total([dialect.literal(-self.centre), *grids, *parts])


class Background(Shape, kind="background"):
    """The many small effects that no test singled out. It claims nothing about any of them."""

    pools_columns: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return "background"
