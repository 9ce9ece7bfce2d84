"""What the drivers of one run work with, and the limits at which they stop."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from streamsel.data.schema import Kind
from streamsel.engine.checkpoint import Checkpoint, Cursor
from streamsel.engine.journal import Journal
from streamsel.engine.options import Options
from streamsel.engine.pools import Pools
from streamsel.engine.problem import Problem
from streamsel.engine.runs import Screens
from streamsel.engine.selection import Selection
from streamsel.engine.store import Store
from streamsel.features.generators.generator import Inputs


class Stop(Exception):
    """Selection ends here, for the reason in the message."""

    def __init__(self, reason: str, *, complete: bool) -> None:
        super().__init__(reason)
        self.complete = complete


@dataclass(frozen=True)
class Search:
    """The parts of a run. Each keeps its own state, which only its methods change."""

    problem: Problem
    options: Options
    store: Store
    inputs: Inputs
    pools: Pools
    selection: Selection
    journal: Journal
    checkpoint: Checkpoint | None
    started: float = field(default_factory=time.monotonic)

    def tick(self, doing: str, done: int, total: int | None = None) -> None:
        """Report progress, and stop if the time is up."""
        self.journal.progress(f"{doing}; {len(self.selection.terms)} terms", done, total)
        limit = self.options.max_seconds
        if limit is not None and time.monotonic() - self.started >= limit:
            raise Stop(f"Stopped at max_seconds={limit:g}.", complete=False)

    def stop_if_full(self) -> None:
        fit, limit = self.selection.fit, self.options.max_terms
        if fit.separated:
            raise Stop("The terms separate the classes perfectly.", complete=True)
        if fit.saturated:
            raise Stop("The terms leave nothing more to explain.", complete=True)
        if limit is not None and len(self.selection.terms) >= limit:
            raise Stop(f"Stopped at max_terms={limit}.", complete=False)

    def save(self, cursor: Cursor) -> None:
        if self.checkpoint is not None:
            pools = self.pools.state(self.selection.expressions)
            self.checkpoint.write({"selection": self.selection.state(), "pools": pools}, cursor)

    def random(self, *occasion: int) -> np.random.Generator:
        """Random numbers that depend on the seed and the occasion, and on nothing before."""
        return np.random.default_rng([self.options.seed, *occasion])

    def screens(self, *, exact: bool) -> Screens:
        return Screens.of(self.selection, self.random(0, len(self.selection.discoveries)), exact)

    def enlist(self, columns: Iterable[tuple[str, Kind | None]]) -> None:
        """Make columns inputs of the generators."""
        usable = {}
        for name, kind in columns:
            if kind is None:
                self.journal.caution(
                    f"Column {name!r} holds lists, records or bytes, and is left out."
                )
            else:
                usable[name] = kind
        self.store.fetch(list(usable))
        self.inputs.enlist(usable)
