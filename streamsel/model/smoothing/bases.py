"""An axis for each variable, and the waves along it from which shapes are built.

Knots and levels come from the column alone, never from the target.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamsel.data.codes import uncoded
from streamsel.data.frame import Floats, Frame
from streamsel.features.expressions.shapes import Axis, Knots, Labels, Places
from streamsel.kernels.block import Indices, Singles
from streamsel.kernels.lattice import read_curves
from streamsel.model.marginals import Marginal, marginal

#: Beyond this size, the distance between two knots could overflow.
_LARGEST = 1e300


class Coordinate(NamedTuple):
    """A way to read a column: as a "number", as a "category", or as a part of a time."""

    column: str
    way: str

    @classmethod
    def of(cls, axis: Axis) -> "Coordinate":
        return cls(axis.column, "category" if isinstance(axis, Labels) else axis.part or "number")


@dataclass(frozen=True, eq=False)
class Basis:
    """Functions of one axis, as a functions × nodes `matrix`. Each has mean 0 over the rows.

    `orders` counts each wave's half-periods from one end of the knots to the other. It is 0 for
    the flag of a level or of a missing value, and −1 for a straight line.
    """

    axis: Axis
    places: Places
    rows: Floats
    matrix: Floats
    orders: Floats

    @cached_property
    def squares(self) -> Floats:
        return np.asarray(np.square(self.matrix) @ self.rows / len(self.places.node))

    @property
    def ordered(self) -> slice:
        """The nodes that have a place in the order of the axis."""
        return slice(len(self.axis.at if isinstance(self.axis, Knots) else self.axis.labels))

    def with_constant(self) -> "Basis":
        matrix = np.vstack([np.ones(len(self.axis)), self.matrix])
        return replace(self, matrix=matrix, orders=np.append(0.0, self.orders))

    def with_line(self) -> "Basis":
        """With the number itself, standardised, if the axis is of numbers that vary."""
        if not isinstance(self.axis, Knots) or np.count_nonzero(rows := self.rows[:-1]) < 2:
            return self
        line = np.array(self.axis.at) / np.abs(self.axis.at).max()
        line -= np.average(line, weights=rows)
        line = np.append(line / np.sqrt(np.average(line**2, weights=rows)), 0.0)
        return replace(
            self, matrix=np.vstack([self.matrix, line]), orders=np.append(self.orders, -1)
        )

    def features(self, rows: slice | Indices, chosen: slice | Indices = slice(None)) -> Singles:
        """The chosen functions × these rows."""
        curves = np.ascontiguousarray(self.matrix[chosen])
        node = np.ascontiguousarray(self.places.node[rows])
        values = np.empty((len(curves), len(node)), np.float32)
        read_curves(curves, node, np.ascontiguousarray(self.places.share[rows]), values)
        return values


def basis_of(
    frame: Frame, coordinate: Coordinate, most: int, ranks: tuple[str, ...] = ()
) -> Basis | None:
    """With up to `most` knots or levels, or with the levels `ranks` in order. None if constant."""
    axis: Axis | None
    if coordinate.way == "category":
        labels = ranks or sorted(levels_of(frame, coordinate.column).points[:most])
        axis = Labels(coordinate.column, tuple(labels))
    else:
        axis = _knots(frame, coordinate, most)
    if axis is None:
        return None
    places = axis.places(frame)
    rows = np.bincount(places.node, 1 - places.share, len(axis)).astype(float)
    rows += np.bincount(places.next, places.share, len(axis))
    if np.count_nonzero(rows) < 2:
        return None
    if ranks:  # Any other level has no place in the order, and so counts as missing.
        matrix, orders = _waves(np.append(rows[:-2], rows[-2:].sum()))
        matrix = np.c_[matrix, matrix[:, -1]]
    elif isinstance(axis, Labels):
        matrix, orders = np.eye(len(axis))[rows > 0], np.zeros(np.count_nonzero(rows))
    else:
        matrix, orders = _waves(rows)
    return Basis(axis, places, rows, matrix - (matrix @ rows / rows.sum())[:, None], orders)


def _waves(rows: Floats) -> tuple[Floats, Floats]:
    """Cosines over the knots' ranks, and a flag. A missing value starts from the median's."""
    count = len(rows) - 1
    orders = np.arange(1.0, count)
    median = np.searchsorted(np.cumsum(rows[:-1]), rows[:-1].sum() / 2)
    positions = (np.append(np.arange(count), median) + 0.5) / count
    waves = np.sqrt(2) * np.cos(np.pi * np.outer(orders, positions))
    if not rows[-1]:
        return waves, orders
    return np.vstack([waves, np.arange(count + 1) == count]), np.append(orders, 0.0)


def levels_of(frame: Frame, column: str) -> Marginal:
    """With the levels that may have a value of their own, commonest first."""
    return marginal(column, "category", frame.labels(column), 0)


def _knots(frame: Frame, coordinate: Coordinate, most: int) -> Knots | None:
    """Quantiles in which ties count by the root of their number, so that a spike takes few."""
    name, way = coordinate
    part, zone = (None, None) if way == "number" else (way, frame.zone(name))
    values = Knots(name, (0.0,), part, zone=zone).variable.read(frame)
    knots, counts = np.unique(values[np.abs(values) < _LARGEST], return_counts=True)
    if not len(knots):
        return None
    if most == 2 < len(knots):
        knots = knots[[0, -1]]
    elif most < len(knots):
        ranks = np.cumsum(np.sqrt(counts))
        quantiles = knots[np.searchsorted(ranks, np.linspace(ranks[0], ranks[-1], most))]
        # Knots at the ends of the true values keep a code, such as -999, apart from them.
        knots = np.union1d(quantiles, uncoded(np.repeat(knots, counts))[[0, -1]])
    return Knots(name, tuple(knots.tolist()), part, bool(np.isinf(values).any()), zone)
