"""The terms of a smooth model: the whole effect of a column, of a pair, or of all that is left."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from streamsel.data.dialect import Dialect
from streamsel.data.frame import Floats, Frame
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.grids import Grid
from streamsel.features.expressions.notation import exact, operand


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
