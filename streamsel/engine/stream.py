"""A run on an endless stream: rows are gathered into windows, and each window gives a model."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.feed import Feed
from streamsel.connectors.stacking import stack
from streamsel.data.frame import as_numbers
from streamsel.data.schema import kind_of
from streamsel.engine.checkpoint import READING, Checkpoint
from streamsel.engine.options import Options, Uses
from streamsel.engine.window import FEWEST_ROWS, Schedule, Window, ready
from streamsel.engine.windows import Windows
from streamsel.errors import StreamselError, log, unknown, warn
from streamsel.inference.family import Family, family_from_json, family_json
from streamsel.inference.roles import Roles
from streamsel.inference.sample import first_sample
from streamsel.inference.target import Label, Mask
from streamsel.model.recipe import Recipe

_SCHEDULE = Schedule(shortest=250, longest=1 << 15)
#: A window that grows by itself stops at this many cells.
_MOST_CELLS = 1 << 22
#: A label that the stream has not had is a slip, until it has this many rows in one window.
_NEW_CLASS_ROWS = 5
#: This many rows mostly show that a target varies, and spare a count of all its values.
_GLANCE = 1000


class StreamRun:
    def __init__(
        self, feed: Feed, roles: Roles, uses: Uses, options: Options, window: int | None
    ) -> None:
        if arrays := [role for role in roles.given if role not in roles.names]:
            raise StreamselError(f"In a stream, {arrays[0]} must be the name of a column.")
        self.feed, self._roles, self._uses = feed, roles, uses
        self._driver = Windows(roles, uses, options, serial=True)
        self._schedule, self._grows = Schedule.of(window, _SCHEDULE), window is None
        #: The rows that have been used.
        self.rows = 0
        self._width = 1
        #: What the first window settles: the family, the classes' order, and what was chosen.
        self._family: Family | None = None
        self._order: list[Label] = []
        self._known: list[Label] = []
        self._notes: list[str] = []
        self._checkpoint = Checkpoint(roles, uses, self._driver.options)
        self._checkpoint.identify(lambda: {READING: "stream"})

    def models(self) -> Iterator[Recipe]:
        digest = self.feed.digest()
        self._restore(digest)
        while (gathered := self._gather()) is not None:
            table, whole = gathered
            if self._advance(table, whole=whole):
                model = self._model()
                if whole and self._driver.options.checkpoint is not None:
                    self._save(digest)
                yield model
        if not self._driver.count:
            raise StreamselError(
                f"The stream ended before it had {FEWEST_ROWS} sound rows in which the target "
                f"{self._roles.target!r} varies."
            )

    def _gather(self) -> tuple[pa.Table, bool] | None:
        """The next window's rows, and whether they are enough to be tested."""
        step = self._schedule.step(self.rows)
        if self._grows:
            step = max(min(step, _MOST_CELLS // self._width), self._schedule.shortest)
        tables, held, steps = [], 0, 1
        while (table := self.feed.take(steps * step - held)) is not None:
            tables.append(self._sound(table))
            if (held := held + len(tables[-1])) < steps * step:
                continue
            if self._ready(table := stack(tables), steps):
                return table, True
            steps += 1
        if not held:
            return None
        table = stack(tables)
        first = not self._driver.count and held >= FEWEST_ROWS
        return table, first or (2 * held >= step and self._ready(table, 1))

    def _ready(self, table: pa.Table, steps: int) -> bool:
        target = table[self._roles.target]
        labels = self._family.has_classes if self._family else kind_of(target.type) != "number"
        n_terms = len(self._driver.selection.held)
        if not labels and ready(steps, _distinct(target[:_GLANCE]) - 1, n_terms, 0):
            return True
        counts = pc.value_counts(target).field("counts").to_numpy()
        return ready(steps, len(table) - counts.max(), n_terms, len(counts) * labels)

    def _sound(self, table: pa.Table) -> pa.Table:
        """Without the rows whose target, or other role, is missing or impossible."""
        for role, name in self._roles.names.items():
            if name not in table.column_names:
                if self._family is None and len(table) >= FEWEST_ROWS:
                    raise unknown(
                        "column with values in the first rows named", name, table.column_names
                    )
                table = table.append_column(name, pa.nulls(len(table)))
            reason = f"The {role} {name!r} is missing or impossible."
            table = self.feed.without(table, self._impossible(table, role, name), reason)
        return table

    def _impossible(self, table: pa.Table, role: str, name: str) -> Mask:
        if kind_of(table[name].type) != "number":
            return np.asarray(table[name].is_null())
        values, family = as_numbers(table[name], name), self._family
        unfit = ~np.isfinite(values)
        if role == "target" and family and not family.has_classes and not self._roles.trials:
            return unfit | family.impossible(values)
        if role == "event":
            return ~np.isin(values, (0, 1))
        return unfit if role in ("target", "cluster", "time") else unfit | (values < 0)

    def _advance(self, table: pa.Table, *, whole: bool) -> bool:
        """Say whether the rows changed the model. The short end of a stream is only fitted."""
        self._width = table.num_columns
        if self._family is not None and self._family.has_classes:
            table = self._of_known_classes(table, self._family)
        if not _varies(table[self._roles.target]) or not (whole or self._driver.fitted):
            return False
        self._family = self._family or self._settle(table)
        window = Window([table.combine_chunks()], self._family, self._order)
        try:
            (self._driver.advance if whole else self._driver.remember)(window)
        except StreamselError as error:
            if not self._driver.count:
                raise
            self.feed.without(table, np.ones(len(table), bool), f"A window was refused. {error}")
            return False
        self.rows += len(table)
        return True

    def _settle(self, table: pa.Table) -> Family:
        columns = {role: (name, table[name]) for role, name in self._roles.names.items()}
        sample = first_sample(columns, self._roles)
        self._order, self._known = list(sample.classes), list(sample.classes)
        self._notes = [f"In the first {len(table):,} rows: {note}" for note in sample.notes]
        for name in (*self._uses.drop, *self._uses.categorical, *self._uses.text):
            if name not in table.column_names:
                warn(f"The first {len(table):,} rows have no column {name!r}. Is it misspelt?")
        return sample.family

    def _of_known_classes(self, table: pa.Table, family: Family) -> pa.Table:
        name = self._roles.target
        counts = Counter(
            {c["values"]: c["counts"] for c in pc.value_counts(table[name]).to_pylist()}
        )
        asked = self._roles.family != "auto" or self._roles.positive is not None
        two = asked and not family.per_class
        new = [label for label in counts if label not in self._known]
        self._known += [label for label in new if counts[label] >= _NEW_CLASS_ROWS and not two]
        if not (strays := [label for label in new if label not in self._known]):
            return table
        unfit = np.asarray(pc.is_in(table[name], pa.array(strays, table[name].type)))
        reason = f"The target {name!r} is {strays[0]!r}, which is not one of its classes."
        return self.feed.without(table, unfit, reason)

    def _model(self) -> Recipe:
        model = self._driver.model()
        named = {**self._roles.names, "key": self._uses.key}
        schema = self.feed.schema([*model.columns, *filter(None, named.values())])
        left_out = self.feed.malformed
        return replace(
            model,
            schema=schema.with_kinds({spec.name: spec.kind for spec in model.schema.columns}),
            notes=(*self._notes, *model.notes),
            warnings=(f"Rows left out as malformed: {left_out:,}.",) * bool(left_out),
            **named,  # type: ignore[arg-type]
        )

    def _save(self, digest: str) -> None:
        assert self._family is not None
        family = family_json(self._family)
        self._checkpoint.write(
            lambda: {
                "digest": digest,
                "feed": self.feed.state(),
                "driver": self._driver.state(),
                "run": [self.rows, self._width, self._order, self._known, self._notes],
                "family": family,
            }
        )

    def _restore(self, digest: str) -> None:
        if (saved := self._checkpoint.saved) is None:
            return
        self.rows, self._width, self._order, self._known, self._notes = saved["run"]
        self._family = family_from_json(saved["family"])
        self._driver.restore(saved["driver"])
        again = digest == saved["digest"]
        passed = " The stream has started again, so those are passed over." * again
        log.info(f"Carrying on from the checkpoint, after {self.rows:,} rows.{passed}")
        self.feed.restore(saved["feed"], again=again)


def _distinct(values: pa.ChunkedArray) -> int:
    return int(pc.count_distinct(values).as_py())


def _varies(values: pa.ChunkedArray) -> bool:
    return _distinct(values[:_GLANCE]) > 1 or _distinct(values) > 1
