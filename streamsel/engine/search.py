"""What the drivers of one selection share: its inputs, limits, progress and checkpoint."""

import time
from collections.abc import Iterable

import numpy as np

from streamsel.data.schema import Kind
from streamsel.engine.checkpoint import Checkpoint, Cursor
from streamsel.engine.options import Options
from streamsel.engine.problem import Problem, Store
from streamsel.engine.runs import Screens
from streamsel.engine.selection import Selection
from streamsel.errors import log, warn
from streamsel.features.expressions.variables import Column
from streamsel.features.generators.generator import Inputs
from streamsel.inference.screen import ColumnScreen


class Stop(Exception):
    """Selection ends here, for the reason in the message."""

    def __init__(self, reason: str, *, complete: bool) -> None:
        super().__init__(reason)
        self.complete = complete


class Search:
    """A selection in progress on one problem."""

    def __init__(
        self, problem: Problem, options: Options, store: Store, inputs: Inputs, selection: Selection
    ) -> None:
        self.problem, self.options = problem, options
        self.store, self.inputs, self.selection = store, inputs, selection
        self.cursor = Cursor()
        self.checkpoint: Checkpoint | None = None
        self.notes: list[str] = []
        self.cautions: list[str] = []
        self._started = time.monotonic()

    def note(self, message: str) -> None:
        """Say what was chosen for the user, and keep it with the model."""
        log.info(message)
        self.notes.append(message)

    def caution(self, message: str) -> None:
        """Warn once, and keep the warning with the model."""
        if message not in self.cautions:
            warn(message)
            self.cautions.append(message)

    def tick(self, doing: str, done: int, total: int | None = None) -> None:
        """Report progress, and stop if the time is up."""
        if self.options.progress is not None:
            self.options.progress(f"{doing}; {len(self.selection.terms)} terms", done, total)
        limit = self.options.max_seconds
        if limit is not None and time.monotonic() - self._started >= limit:
            raise Stop(f"Stopped at max_seconds={limit:g}.", complete=False)

    def check_room(self) -> None:
        """Stop if the model can take no further term."""
        fit, limit = self.selection.fit, self.options.max_terms
        if fit.separated:
            raise Stop("The terms separate the classes perfectly.", complete=True)
        if fit.saturated:
            raise Stop("The terms leave nothing more to explain.", complete=True)
        if limit is not None and len(self.selection.terms) >= limit:
            raise Stop(f"Stopped at max_terms={limit}.", complete=False)

    def save(self) -> None:
        if self.checkpoint is not None:
            self.checkpoint.write(self.selection, self.cursor)

    def random(self, *occasion: int) -> np.random.Generator:
        """Random numbers that depend on the seed and the occasion, and on nothing before."""
        return np.random.default_rng([self.options.seed, *occasion])

    def screens(self, *, exact: bool) -> Screens:
        rng = self.random(0, len(self.selection.discoveries))
        channels = [ColumnScreen.of(c, rng, exact=exact) for c in self.selection.fit.channels]
        terms = self.selection.expressions
        return Screens(channels, frozenset(t.column for t in terms if isinstance(t, Column)))

    def enlist(self, columns: Iterable[tuple[str, Kind | None]]) -> None:
        """Make columns inputs of the generators."""
        inputs = self.inputs
        known = {
            "number": set(inputs.numbers),
            "category": set(inputs.categories),
            "time": set(inputs.times),
            "text": set(inputs.texts),
        }
        wanted = []
        for name, kind in columns:
            if kind is not None:
                known[kind].add(name)
                wanted.append(name)
            else:
                self.caution(f"Column {name!r} holds lists, records or bytes, and is left out.")
        self.store.fetch(wanted)
        ordered = (tuple(sorted(names)) for names in known.values())
        inputs.numbers, inputs.categories, inputs.times, inputs.texts = ordered
