"""The source columns that are in memory."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamsel.data.frame import Floats, Frame, take
from streamsel.data.schema import Kind, kind_of
from streamsel.engine.batches import ROW
from streamsel.engine.problem import Problem
from streamsel.errors import StreamselError
from streamsel.kernels.block import Indices

#: Cells of shortlisted columns that are held before the unused ones are let go.
_HELD_CELLS = 1 << 24
#: This many rows of a column stay behind, by which those that are alike can be found later.
_GLIMPSE_ROWS = 512


class Store:
    """Holds columns whole, and in `frame` on the training rows. It never holds the target."""

    def __init__(self, problem: Problem) -> None:
        self.frame = Frame({}, len(problem.sample))
        self._whole: dict[str, Any] = {}
        self._source, self._layout = problem.source, problem.layout
        self._target = problem.roles.names.get("target")
        self._borrowed: set[str] = set()
        self._glimpses: dict[str, Any] = {}
        drawn = np.random.default_rng(0).choice(
            len(problem.sample), min(len(problem.sample), _GLIMPSE_ROWS), replace=False
        )
        self._glimpsed = np.sort(drawn)
        if problem.batches is not None:
            self.fetch([ROW])

    def __contains__(self, name: str) -> bool:
        return name in self._whole

    def fetch(self, names: Sequence[str]) -> None:
        """Read the columns that are not held yet, and keep them."""
        self.borrow(names)
        self._borrowed.difference_update(names)

    def borrow(self, names: Sequence[str]) -> None:
        """Like `fetch`, but `trim` may let them go."""
        if self._target in names:
            raise StreamselError(f"No candidate may read the target {self._target!r}.")
        if lacking := [name for name in dict.fromkeys(names) if name not in self._whole]:
            for name, column in zip(lacking, self._source.read(lacking).columns, strict=True):
                self.hold(name, column)
            self._borrowed.update(lacking)

    def hold(self, name: str, column: Any) -> None:
        rows = self._layout.rows
        self._whole[name] = column
        self.frame.columns[name] = column if rows is None else take(column, rows)

    def trim(self) -> None:
        if len(self._borrowed) * self.frame.n_rows > _HELD_CELLS:
            self._glance(self._borrowed)
            self.release(list(self._borrowed))

    def glimpse(self) -> tuple[dict[str, Floats], Frame]:
        """A few rows of the candidates that are or were held: numbers and times, and labels."""
        self._glance(self._whole)
        every = dict(sorted(self._glimpses.items()))
        ordered = {name: rows for name, rows in every.items() if isinstance(rows, np.ndarray)}
        labels = {name: rows for name, rows in every.items() if name not in ordered}
        return ordered, Frame(labels, len(self._glimpsed))

    def _glance(self, names: Iterable[str]) -> None:
        for name in set(names) - self._glimpses.keys():
            kind = self.kind(name) if self._layout.special.get(name, True) else None
            if kind in ("number", "time"):
                self._glimpses[name] = self.frame.ordered(name)[self._glimpsed]
            elif kind:
                self._glimpses[name] = take(self.frame.raw(name), self._glimpsed)

    def release(self, names: Iterable[str]) -> None:
        for name in names:
            self._whole.pop(name, None)
            self._borrowed.discard(name)
            self.frame.forget(name)

    def kind(self, name: str) -> Kind | None:
        return self._layout.special.get(name) or kind_of(self._whole[name].type)

    def on_rows(self, names: Sequence[str], rows: Indices) -> Frame:
        return Frame({name: self._whole[name] for name in names}).take(rows)
