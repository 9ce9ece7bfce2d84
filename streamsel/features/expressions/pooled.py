"""Terms that pool many small effects, such as one for each level of a category."""

import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streamsel.data.frame import Floats, Frame
from streamsel.errors import FEWEST_NAMED
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.levels import coded
from streamsel.features.expressions.notation import operand, short
from streamsel.kernels.block import Indices
from streamsel.kernels.forward import Design, Pool, cells_deviate, slopes_deviate

if TYPE_CHECKING:
    from streamsel.data.dialect import Dialect

#: A cell of one row gets no value, which would only repeat that row's target.
_CELL_ROWS = 2
#: A name shows this many of the largest values on each side.
_SHOWN = 3
#: The prior expects a level's effect to be about a third of the noise.
_PRIOR_ROWS = 10.0
Cell = tuple[str | None, ...]


class Pooled(Expression):
    """A design times shrunken values. It is proposed without values, and `fitted` gives it them.

    Its design comes from the columns alone. The engine learns the values, and tests the whole.
    """

    @property
    def channel(self) -> int:
        """The class whose residuals it is learnt from, where there are several."""
        return int(getattr(self, "of_class", 0))

    @property
    def complexity(self) -> float:
        return 36.0  # It goes before a plain column only where it scores three times as much.

    @abstractmethod
    def design(self, frame: Frame) -> Design: ...

    @abstractmethod
    def pool(self, frame: Frame) -> Pool:
        """Its design, with how that is learnt."""

    @abstractmethod
    def fitted(self, frame: Frame, values: Floats) -> "Pooled":
        """With one value for each column of its design on `frame`."""

    @abstractmethod
    def table(self) -> dict[str, float]:
        """The value of each level or word."""

    def for_classes(self, count: int) -> "Pooled | None":
        """Its form with a value for each of several classes, if it has one."""
        return None

    def shown(self) -> dict[str, float]:
        """The part of `table` that may be printed: what is too common to name a person."""
        return self.table()

    def _described(self, what: str) -> str:
        """`what`, and the levels or words that most raise it and lower it."""
        table = self._prominent()
        ranked = sorted(table, key=lambda label: (-table[label], label))
        up = [label for label in ranked[:_SHOWN] if table[label] > 0]
        down = [label for label in ranked[: -_SHOWN - 1 : -1] if table[label] < 0]
        sides = " vs ".join(", ".join(side) for side in (up, down) if side)
        return f"{what} ({sides})" if sides else what

    def _prominent(self) -> dict[str, float]:
        return self.shown()

    def _exactly(self, what: str, noun: str) -> str:
        table = self.table()
        digest = hashlib.sha256(repr(table).encode()).hexdigest()[:8]
        return f"{what} [{len(table):,} {noun}, #{digest}]"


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

    @property
    def columns(self) -> tuple[str, ...]:
        return (*(self.factor.columns if self.factor else ()), *self.categories)

    @property
    def name(self) -> str:
        return self._described(self._what(self.factor and self.factor.name))

    @property
    def formula(self) -> str:
        return self._exactly(self._what(self.factor and self.factor.formula), "levels")

    def design(self, frame: Frame) -> Design:
        slots, cells = self._slots(frame)
        return Design.one_a_row(slots, self._entries(frame), len(cells))

    def pool(self, frame: Frame) -> Pool:
        design = self.design(frame)
        if self.factor is not None:
            overall = design._replace(slots=np.zeros(frame.n_rows, np.intp), width=1)
            return Pool(design, _PRIOR_ROWS, (overall,), slopes=True)
        alone = [ByLevel((name,)) for name in self.categories if len(self.categories) > 1]
        return Pool(design, _PRIOR_ROWS, tuple(main.design(frame) for main in alone))

    def promise(self, frame: Frame, residual: Floats, weight: Floats) -> float:
        """An interaction's rough normal deviate, from sums by cell."""
        slots, cells = self._slots(frame)
        rest = residual, weight, _PRIOR_ROWS
        if self.factor is not None:
            return slopes_deviate(slots, len(cells), self._entries(frame), *rest)
        first, second = (coded(frame, name)[0] for name in self.categories)
        return cells_deviate(slots, len(cells), first, second, *rest)

    def fitted(self, frame: Frame, values: Floats) -> "ByLevel":
        slots, cells = self._slots(frame)
        rows = np.bincount(slots, minlength=len(cells))
        kept = np.flatnonzero(rows >= _CELL_ROWS)
        labels = self._labels(frame, cells[kept])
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
        return {cell: value for cell, value in self.table().items() if cell not in rare}

    def table(self) -> dict[str, float]:
        return dict(zip(map(_written, self.cells), self.values, strict=True))

    def evaluate(self, frame: Frame) -> Floats:
        slots, cells = self._slots(frame)
        known = dict(zip(self.cells, self.values, strict=True))
        values = np.array([known.get(cell, 0.0) for cell in self._labels(frame, cells)])
        return np.asarray(values[slots] * self._entries(frame))

    def sql(self, dialect: "Dialect") -> str:
        value = _look_up(dialect, self.categories, list(zip(self.cells, self.values, strict=True)))
        if self.factor is None:
            return value
        return f"({value} * {dialect.factor(self.factor.sql(dialect))})"

    def _what(self, factor: Any) -> str:
        by = " & ".join(map(operand, self.categories))
        return f"slope of ({factor}) by {by}" if factor else f"level of {by}"

    def _entries(self, frame: Frame) -> Floats:
        if (factor := self.factor) is None:
            return np.ones(frame.n_rows)
        return frame.view(("factor", factor.columns[0], factor), lambda: factor.evaluate(frame))

    def _slots(self, frame: Frame) -> tuple[Indices, Indices]:
        """Each row's slot, and each slot's cell as a number whose digits are the levels."""
        codes, numbering = coded(frame, name := self.categories[0])
        numbers = frame.view(("slots", name), lambda: codes.astype(np.intp) + 1)
        count = len(numbering) + 1
        for name in self.categories[1:]:
            codes, numbering = coded(frame, name)
            numbers = numbers * (len(numbering) + 1) + (codes + 1)
            count *= len(numbering) + 1
        if count <= frame.n_rows:
            return numbers, np.arange(count)
        cells, slots = np.unique(numbers, return_inverse=True)
        return slots, cells

    def _labels(self, frame: Frame, cells: Indices) -> list[Cell]:
        levels = [[None, *coded(frame, name)[1]] for name in self.categories]
        digits = np.unravel_index(cells, [len(labels) for labels in levels])
        spelt = (
            [labels[d] for d in own.tolist()] for labels, own in zip(levels, digits, strict=True)
        )
        return list(zip(*spelt, strict=True))


def _written(cell: Cell) -> str:
    return " & ".join("(missing)" if level is None else level for level in cell)


def _look_up(dialect: "Dialect", columns: Sequence[str], cells: list[tuple[Cell, float]]) -> str:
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
