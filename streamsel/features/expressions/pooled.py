"""Terms that pool many small effects, such as one for each level of a category."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from streamsel.data.dialect import Dialect
from streamsel.data.frame import Floats, Frame
from streamsel.errors import FEWEST_NAMED
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.levels import coded
from streamsel.features.expressions.notation import digest, operand, short, versus
from streamsel.kernels.block import Indices
from streamsel.kernels.forward import Design, Pool, interaction_deviate

#: A cell of one row gets no value, which would only repeat that row's target.
_CELL_ROWS = 2
#: The prior expects a level's effect to be about a third of the noise.
_PRIOR_ROWS = 10.0
Cell = tuple[str | None, ...]


class Pooled(Expression):
    """A design times shrunken values. It is proposed without values, and `fitted` gives it them.

    Its design comes from the columns alone. The engine learns the values, and tests the whole.
    """

    #: The class whose residuals it is learnt from, where there are several.
    of_class: int
    complexity = 36.0  # It goes before a plain column only where it scores three times as much.

    @abstractmethod
    def pool(self, frame: Frame) -> Pool:
        """Its design, with how that is learnt."""

    @abstractmethod
    def fitted(self, frame: Frame, values: Floats) -> "Pooled":
        """With one value for each column of its design on `frame`."""

    @abstractmethod
    def table(self) -> dict[str, float]:
        """The value of each level or word."""

    def for_classes(self, count: int, joint: bool) -> list["Pooled"]:
        """Its forms for several classes: one for each or, if it may be `joint`, one for all."""
        return [replace(self, of_class=k) for k in range(count)]  # type: ignore[type-var]

    @abstractmethod
    def shown(self) -> dict[str, float]:
        """The part of `table` that is too common to name a person, what matters most first."""

    def _described(self, what: str) -> str:
        """`what`, and the levels or words that most raise it and lower it."""
        table = self.shown()
        up, down = ([label for label in table if sign * table[label] > 0] for sign in (1, -1))
        return f"{what} ({versus(up, down)})" if up or down else what

    def _exactly(self, what: str, noun: str) -> str:
        table = self.table()
        return f"{what} [{len(table):,} {noun}, {digest(repr(table))}]"


@dataclass(frozen=True)
class ByLevel(Pooled, kind="by-level"):
    """A value for each level of one or two categories, times `factor` if there is one.

    A null is a level. An unseen level gives 0, which is the average.
    """

    categories: tuple[str, ...]
    factor: Expression | None = None
    of_class: int = 0
    cells: tuple[Cell, ...] = field(default=(), repr=False)
    values: tuple[float, ...] = field(default=(), repr=False)
    #: The places of the cells that have too few rows to be shown.
    rare: tuple[int, ...] = field(default=(), repr=False)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return (*(self.factor.columns if self.factor else ()), *self.categories)

    @property
    def name(self) -> str:
        return self._described(self._what(self.factor and self.factor.name))

    @property
    def formula(self) -> str:
        return self._exactly(self._what(self.factor and self.factor.formula), "levels")

    def pool(self, frame: Frame) -> Pool:
        design = self._design(frame)[0]
        if self.factor is not None:
            overall = design._replace(slots=np.zeros(frame.n_rows, np.intp), width=1)
            return Pool(design, _PRIOR_ROWS, (overall,), slopes=True)
        alone = [ByLevel((name,)) for name in self.categories if len(self.categories) > 1]
        return Pool(design, _PRIOR_ROWS, tuple(main._design(frame)[0] for main in alone))

    def promise(self, frame: Frame, residual: Floats, weight: Floats) -> float:
        """An interaction's rough normal deviate, from sums by cell."""
        design, levels = self._design(frame)
        margins = levels if self.factor is None else np.zeros_like(levels)
        return interaction_deviate(design, margins, residual, weight, _PRIOR_ROWS)

    def fitted(self, frame: Frame, values: Floats) -> "ByLevel":
        design, levels = self._design(frame)
        rows = np.bincount(design.slots, minlength=design.width)
        kept = np.flatnonzero(rows >= _CELL_ROWS)
        labels = self._labels(frame, levels[:, kept])
        order = sorted(range(len(kept)), key=lambda at: repr(labels[at]))
        return replace(
            self,
            cells=tuple(labels[at] for at in order),
            values=tuple(float(short(value)) for value in values[kept[order]].tolist()),
            rare=tuple(np.flatnonzero(rows[kept[order]] < FEWEST_NAMED).tolist()),
        )

    def unbounded(self) -> "ByLevel":
        return replace(self, cells=(), values=(), rare=())

    def shown(self) -> dict[str, float]:
        rare = {_written(self.cells[at]) for at in self.rare}
        ranked = sorted(self.table().items(), key=lambda item: -abs(item[1]))
        return {cell: value for cell, value in ranked if cell not in rare}

    def table(self) -> dict[str, float]:
        return dict(zip(map(_written, self.cells), self.values, strict=True))

    def evaluate(self, frame: Frame) -> Floats:
        design, levels = self._design(frame)
        known = dict(zip(self.cells, self.values, strict=True))
        values = np.array([known.get(cell, 0.0) for cell in self._labels(frame, levels)])
        return np.asarray(values[design.slots] * design.entries)

    def sql(self, dialect: Dialect) -> str:
        value = _look_up(dialect, self.categories, list(zip(self.cells, self.values, strict=True)))
        if self.factor is None:
            return value
        return f"({value} * {dialect.factor(self.factor.sql(dialect))})"

    def _what(self, factor: Any) -> str:
        by = " & ".join(map(operand, self.categories))
        return f"slope of ({factor}) by {by}" if factor else f"level of {by}"

    def _design(self, frame: Frame) -> tuple[Design, Indices]:
        """With one entry a row, and categories × slots: each slot's levels, where 0 is null."""
        codes, numberings = zip(*(coded(frame, name) for name in self.categories), strict=True)
        sizes = [len(numbering) + 1 for numbering in numberings]
        slots = frame.view(("slots", self.categories[0]), lambda: codes[0].astype(np.intp) + 1)
        for own, size in zip(codes[1:], sizes[1:], strict=True):
            slots = slots * size + (own + 1)
        if math.prod(sizes) > frame.n_rows:
            cells, slots = np.unique(slots, return_inverse=True)
        else:
            cells = np.arange(math.prod(sizes))
        if (factor := self.factor) is None:
            entries = np.ones(len(slots))
        else:
            entries = frame.view(
                ("factor", factor.columns[0], factor), lambda: factor.evaluate(frame)
            )
        starts = frame.view("row starts", lambda: np.arange(len(slots) + 1))
        return Design(starts, slots, entries, len(cells)), np.array(np.unravel_index(cells, sizes))

    def _labels(self, frame: Frame, levels: Indices) -> list[Cell]:
        labels = (np.array([None, *coded(frame, name)[1]], object) for name in self.categories)
        return list(zip(*map(np.take, labels, levels), strict=True))


def _written(cell: Cell) -> str:
    return " & ".join("(missing)" if level is None else level for level in cell)


def _look_up(dialect: Dialect, columns: Sequence[str], cells: list[tuple[Cell, float]]) -> str:
    """One CASE for the first column, with one inside it for each further column."""
    if not columns or not cells:
        return dialect.literal(cells[0][1] if cells else 0.0)
    groups: dict[str | None, list[tuple[Cell, float]]] = {}
    for cell, value in cells:
        groups.setdefault(cell[0], []).append((cell[1:], value))
    label = dialect.label(columns[0])
    branches = (
        f"WHEN {label} {'IS NULL' if level is None else f'= {dialect.literal(level)}'} "
        f"THEN {_look_up(dialect, columns[1:], group)}"
        for level, group in groups.items()
    )
    return f"CASE {' '.join(branches)} ELSE {dialect.literal(0.0)} END"
