"""A window: some consecutive rows of a stream, as a table and as the sample of a fit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.stacking import stack
from streamsel.connectors.tables.memory import MemorySource
from streamsel.data.schema import Kind
from streamsel.data.source import Columns
from streamsel.inference.family import Family, family_named
from streamsel.inference.roles import RoleColumns
from streamsel.inference.sample import Sample, later_sample
from streamsel.inference.target import Label
from streamsel.investing.spending import whole

#: A refit needs this many rows off the commonest target, and so many more for each coefficient.
_EVENTS, _EVENTS_EACH = 15, 5
#: A window that is short of them grows to at most this many times its size.
_MOST_STEPS = 20
FEWEST_ROWS = 20
#: A window that grows by itself stops at this many cells.
MOST_CELLS = 1 << 22
_TYPES = {"number": pa.float64(), "time": pa.timestamp("s")}


@dataclass(frozen=True, eq=False)
class Window:
    """Columns side by side, the target among them. Every row has a target, and they vary.

    `spare` columns are read by the terms that name them, and are not candidates. A column that
    the window lacks is missing in every row or, if it is `sparse` and holds numbers, 0.
    """

    parts: Sequence[Columns]
    family: Family
    #: Classes in the order that they keep, such as the other label and then the positive one.
    order: Sequence[Label] = ()
    spare: Sequence[Columns] = ()
    sparse: bool = False

    def __len__(self) -> int:
        return int(self.parts[0].num_rows)

    def read(self, kinds: Mapping[str, Kind | None]) -> dict[str, Any]:
        source = MemorySource([*self.parts, *self.spare])
        present = source.read([name for name in kinds if source.has(name)])
        found = dict(zip(present.column_names, present.columns, strict=True))
        return {n: found[n] if n in found else self._absent(kind) for n, kind in kinds.items()}

    def source(self, needed: Mapping[str, Kind]) -> tuple[MemorySource, list[str]]:
        """The candidates and the `needed` columns, and which of those are not candidates."""
        source = MemorySource(self.parts)
        added = self.read({name: kind for name, kind in needed.items() if not source.has(name)})
        return (MemorySource([*self.parts, pa.table(added)]) if added else source), list(added)

    def sample(self, columns: RoleColumns) -> Sample:
        """Its classes are those that the rows have, so the stream may bring new ones."""
        if not self.family.has_classes:
            return later_sample(columns, self.family, ())
        spelling = {label: label for label in self.order}
        labels = pc.unique(columns["target"][1]).to_pylist()
        classes = sorted(spelling.get(label, label) for label in labels)
        if set(classes) == set(self.order):
            return later_sample(columns, self.family, self.order)
        family = family_named("binomial" if len(classes) == 2 else "multinomial")
        return later_sample(columns, family, classes)

    def _absent(self, kind: Kind | None) -> pa.Array:
        if kind == "number" and self.sparse:
            return pa.array(np.zeros(len(self)))
        return pa.nulls(len(self), _TYPES.get(kind or "", pa.string()))


def stacked(windows: Iterable[Window], kinds: Mapping[str, Kind | None]) -> pa.Table:
    """Some columns of several windows, one below the other."""
    return stack([pa.table(window.read(kinds)) for window in windows])


@dataclass(frozen=True)
class Schedule:
    """Where windows end. Between its bounds, a window is half as long as the rows before it.

    So the first terms come early, and later windows have the power to find weak ones.
    """

    shortest: int
    longest: int

    @classmethod
    def of(cls, window: int | None, default: "Schedule") -> "Schedule":
        if window is None:
            return default
        return cls(rows := whole("window", window, FEWEST_ROWS), rows)

    def step(self, rows_before: int) -> int:
        """The rows of the next window. If it is not `ready`, it grows by as many again."""
        return min(max(rows_before // 2, self.shortest), self.longest)


def ready(steps: int, events: int, n_terms: int, n_classes: int) -> bool:
    """Whether a window has enough `events`, the rows off its commonest target, or must end."""
    needed = _EVENTS + _EVENTS_EACH * (n_terms + 1) * max(n_classes - 1, 1)
    return events >= needed or steps >= _MOST_STEPS
