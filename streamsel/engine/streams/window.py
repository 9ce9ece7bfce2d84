"""A window, which is some consecutive rows of a stream, and the schedule by which windows end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.connectors.spool import stack
from streamsel.connectors.tables.source import MemorySource
from streamsel.data.frame import Frame
from streamsel.data.row_keys import row_keys
from streamsel.data.schema import Kind
from streamsel.data.source import Columns
from streamsel.errors import whole
from streamsel.inference.family import Family, family_named
from streamsel.inference.roles import RoleColumns
from streamsel.inference.sample import Sample, later_sample
from streamsel.inference.target import Label

FEWEST_ROWS = 20
#: A refit needs this many rows off the commonest target, and so many more for each coefficient.
_EVENTS, _EVENTS_EACH = 15, 5
#: A window that is short of them grows to at most this many times its length.
_MOST_STEPS = 20
#: A window is a replay if this share more of its rows than by chance have been seen before.
_REPLAYED = 0.1
TYPES = {"number": pa.float64(), "time": pa.timestamp("s"), "category": pa.string()}


@dataclass(frozen=True, eq=False)
class Window:
    """`table` has the target, which varies and is never missing, and any other columns."""

    table: pa.Table
    family: Family
    #: Classes in the order that they keep, such as the other label and then the positive one.
    classes: Sequence[Label] = ()
    #: More candidates, and columns that terms may read but that are too rare to be candidates.
    matrices: Sequence[Columns] = ()
    rare: Sequence[Columns] = ()
    #: Whether a column of numbers that the window lacks is 0, and not missing.
    sparse: bool = False

    def __len__(self) -> int:
        return len(self.table)

    def read(self, kinds: Mapping[str, Kind | None]) -> dict[str, Any]:
        """The named columns. Any that the window lacks is made, of its kind."""
        found = dict(zip(self.table.column_names, self.table.columns, strict=True))
        if self.matrices or self.rare:
            source = MemorySource([self.table, *self.matrices, *self.rare])
            found |= Frame(source.read(list(filter(source.has, kinds)))).columns
        return {n: found[n] if n in found else self._absent(kind) for n, kind in kinds.items()}

    def sample(self, columns: RoleColumns) -> Sample:
        """Its classes are those that the rows have, so the stream may bring new ones."""
        family, classes = self.family, self.classes
        labels = columns["target"][1].unique().to_pylist() if family.has_classes else ()
        if set(labels) != set(classes):
            spelling = {label: label for label in classes}  # 1.0 is the class True.
            classes = sorted(spelling.get(label, label) for label in labels)
            family = family_named("binomial" if len(classes) == 2 else "multinomial")
        return later_sample(columns, family, classes)

    def replays(self, earlier: Sequence["Window"], kinds: Mapping[str, Kind | None]) -> bool:
        """Whether, in these columns, it repeats `earlier` rows far more than it repeats its own."""
        rows = stack([pa.table(window.read(kinds)) for window in (self, *earlier)])
        own, others = np.split(row_keys(Frame(rows), list(kinds)), [len(self)])
        distinct = np.count_nonzero(np.bincount(own))
        by_chance = 2 * (1 - distinct / len(own)) * len(others) / len(own)
        return bool(np.isin(own, others).mean() > by_chance + _REPLAYED)

    def _absent(self, kind: Kind | None) -> pa.Array:
        if kind == "number" and self.sparse:
            return pa.array(np.zeros(len(self)))
        return pa.nulls(len(self), TYPES.get(kind or "", pa.string()))


def window_length(window: int | None, rows_before: int, shortest: int, longest: int) -> int:
    """The user's `window`, or else half the rows before it, within the bounds.

    So the first terms come early, and later windows have the power to find weak ones.
    """
    if window is not None:
        return whole("window", window, FEWEST_ROWS)
    return max(min(rows_before // 2, longest), shortest)


def ready(steps: int, events: int, n_terms: int, n_classes: int) -> bool:
    """Whether a window of `steps` times its length may end, with so many `events`.

    Those are the rows off its commonest target. If it is not ready, it grows by another step.
    """
    needed = _EVENTS + _EVENTS_EACH * (n_terms + 1) * max(n_classes - 1, 1)
    return events >= needed or steps >= _MOST_STEPS
