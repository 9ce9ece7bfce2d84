"""A run on an endless stream: rows are gathered into windows, and each window gives a model.

The last model predicts each batch before it is learnt. If its loss breaks, the window ends there,
the rows before the break are forgotten, and windows start short again.
"""

import base64
from collections.abc import Iterator
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.feed import Feed
from streamsel.connectors.stacking import stack
from streamsel.connectors.tables.memory import MemorySource
from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import kind_of
from streamsel.data.storage import Json, finite
from streamsel.engine.breaks import LossWatch
from streamsel.engine.checkpoint import READING, Checkpoint
from streamsel.engine.checks import checked_sample
from streamsel.engine.late_labels import LateLabels
from streamsel.engine.options import Options, Uses
from streamsel.engine.sound_rows import faults
from streamsel.engine.window import FEWEST_ROWS, MOST_CELLS, Schedule, Window, ready
from streamsel.engine.windows import Windows
from streamsel.errors import StreamselError, log, unknown, warn
from streamsel.inference.family import Family, family_from_json, family_json
from streamsel.inference.roles import Roles
from streamsel.inference.sample import Sample, later_sample
from streamsel.inference.target import Label, Mask, class_position
from streamsel.model.recipe import Recipe, linear_scores
from streamsel.model.scores import Assessment, assess

_SCHEDULE = Schedule(shortest=250, longest=1 << 15)
#: The loss is watched after each batch of at most this many rows.
_BATCH_ROWS = 4096
#: A join copies the waiting rows, so a batch has an event for every so many of them.
_WAITING_EACH = 32
#: A label that the stream has not had is a slip, until it has this many rows in one window.
_NEW_CLASS_ROWS = 5
#: This many rows mostly show that a target varies, and spare a count of all its values.
_GLANCE = 1000
_SCORED = "The held-out scores are the previous model's, on the latest window before it was learnt."


class StreamRun:
    def __init__(
        self, feed: Feed, roles: Roles, uses: Uses, options: Options, window: int | None
    ) -> None:
        if arrays := [role for role in roles.given if role not in roles.names]:
            raise StreamselError(f"In a stream, {arrays[0]} must be the name of a column.")
        self.feed, self._roles, self._uses = feed, roles, uses
        self._driver = Windows(roles, uses, options)
        self._schedule, self._grows = Schedule.of(window, _SCHEDULE), window is None
        self.labels = LateLabels(uses.key or "", roles.target, [*roles.names.values(), *uses.drop])
        #: The rows that have been used, and those of them that came before the last break.
        self.rows = self._rows_before_break = 0
        self._width, self._watch = 1, LossWatch()
        #: What the first window settles: the family, the classes' order, and what was chosen.
        self._family: Family | None = None
        self._order: list[Label] = []
        self._known: list[Label] = []
        self._notes: list[str] = []
        self._latest: Recipe | None = None
        self._checkpoint = Checkpoint(roles, uses, options)
        self._checkpoint.identify(lambda: {READING: "stream"})

    def models(self) -> Iterator[Recipe]:
        digest, saved = self.feed.digest(), self._checkpoint.saved
        if saved is not None:
            self._restore(saved, again=digest == saved["digest"])
        if self._latest is not None:  # The run may have been killed before this one was served.
            yield self._latest
        while (gathered := self._gather()) is not None:
            table, whole, since_break = gathered
            predicted = self._predicted(table)
            if self._advance(table, since_break, whole=whole):
                self._latest = self._model(predicted and assess(*predicted))
                if whole:
                    self._checkpoint.write(lambda: {"digest": digest, **self._state()})
                yield self._latest
        if not self._driver.count:
            raise StreamselError(
                f"The stream ended before it had {FEWEST_ROWS} sound rows in which the target "
                f"{self._roles.target!r} varies."
            )

    def _gather(self) -> tuple[pa.Table, bool, int] | None:
        """The next window's rows, whether they are enough to test, and how many follow a break."""
        step = self._schedule.step(self.rows - self._rows_before_break)
        if self._grows:
            step = max(min(step, MOST_CELLS // self._width), self._schedule.shortest)
        tables, held, steps = [], 0, 1
        while (table := self._take(min(steps * step - held, _BATCH_ROWS))) is not None:
            if not len(table):
                continue
            tables.append(table)
            held += len(table)
            since = min(self._watched(table), held)
            if since >= FEWEST_ROWS and self._ready(stack(tables)[-since:], steps):
                return stack(tables), True, since
            if held >= steps * step and self._ready(table := stack(tables), steps):
                return table, True, 0
            steps = held // step + 1
        if not held:
            return None
        table = stack(tables)
        first = not self._driver.count and held >= FEWEST_ROWS
        return table, first or (2 * held >= step and self._ready(table, 1)), 0

    def _ready(self, table: pa.Table, steps: int) -> bool:
        target = table[self._roles.target]
        labels = self._family.has_classes if self._family else kind_of(target.type) != "number"
        n_terms = len(self._driver.selection.held)
        if not labels and ready(steps, _distinct(target[:_GLANCE]) - 1, n_terms, 0):
            return True
        counts = pc.value_counts(target).field("counts").to_numpy()
        return ready(steps, len(table) - counts.max(), n_terms, len(counts) * labels)

    def _take(self, count: int) -> pa.Table | None:
        """The sound rows that some more events complete; None at the end."""
        if (table := self.feed.take(max(count, len(self.labels.waiting) // _WAITING_EACH))) is None:
            return None
        waits = lost = np.zeros(len(table), bool)
        if self._uses.key:
            table, waits, lost = self.labels.join(table)
        for name in self._roles.names.values():
            if name not in table.column_names:
                may_come = self._family or (waits.any() and not self.labels.given_up)
                if not may_come and len(table) >= FEWEST_ROWS:
                    what = "column with values in the first rows named"
                    raise unknown(what, name, table.column_names)
                table = table.append_column(name, pa.nulls(len(table)))
        found = faults(table, self._roles, self._family, vouched=self._vouched)
        every = [*found, (lost, f"No row waits for a target under this {self._uses.key!r}.")]
        kept = ~waits
        for unfit, reason in every:
            self.feed.leave_out(unfit & kept, reason, taken=True)
            kept &= ~unfit
        return table if kept.all() else table.filter(kept)

    @property
    def _vouched(self) -> bool:
        return self._roles.target in self._uses.as_is

    def _predicted(self, table: pa.Table) -> tuple[Floats, Sample] | None:
        """The latest model's linear scores, on those rows that are of its classes."""
        if (model := self._latest) is None:
            return None
        rows, target = np.arange(len(table)), table[self._roles.target]
        if classes := model.classes:
            new = [v for v in target.unique().to_pylist() if class_position(v, classes) is None]
            if new:
                table = table.take(rows := np.flatnonzero(~_among(target, new)))
        names = self._roles.names.items()
        roles = {role: (n, table[n]) for role, n in names if role not in ("cluster", "time")}
        try:
            sample = later_sample(roles, model.distribution, classes)
        except StreamselError:  # No row counts.
            return None
        kinds = {spec.name: spec.kind for spec in model.schema.only(model.columns).columns}
        frame = Frame(Window([table], model.distribution).read(kinds), len(table))
        return linear_scores(model, frame)[sample.rows], replace(sample, rows=rows[sample.rows])

    def _watched(self, table: pa.Table) -> int:
        """Watch the loss on a batch, and say how many rows have followed a break."""
        # A duration has no loss of its own: it is compared with the others.
        if self._family and not self._family.censored and (predicted := self._predicted(table)):
            linear, sample = predicted
            losses = sample.family.deviance(sample.y, sample.family.mean(linear))
            losses = losses if sample.weights is None else losses * sample.weights
            self._watch.add(np.bincount(sample.rows, losses, len(table)))
        return self._watch.rows_since_break

    def _advance(self, table: pa.Table, since_break: int, *, whole: bool) -> bool:
        """Say whether the rows changed the model. The short end of a stream is only fitted."""
        self._width, stale = table.num_columns, since_break and len(table) - since_break
        if self._watch.rows_since_break:
            self._watch = LossWatch()
        table, self.rows = table[stale:], self.rows + stale
        if self._family is not None and self._family.has_classes:
            table = self._of_known_classes(table, self._family)
        if not _varies(table[self._roles.target]) or not (whole or self._driver.recent):
            return False
        self._family = self._family or self._settle(table)
        if since_break:
            log.info(f"The loss rose after {self.rows:,} rows, so those are forgotten.")
            self._rows_before_break = self.rows
            self._driver.recent.clear()
        window = Window([table.combine_chunks()], self._family, self._order)
        try:
            if whole:
                self._driver.check(window)
            (self._driver.advance if whole else self._driver.remember)(window)
        except StreamselError as error:
            if not self._driver.count:
                raise
            self.feed.leave_out(np.ones(len(table), bool), f"A window was refused. {error}")
            return False
        self.rows += len(table)
        return True

    def _settle(self, table: pa.Table) -> Family:
        source, roles, uses = MemorySource([table]), self._roles, self._uses
        special = self._driver.special(source)
        sample = checked_sample(source, roles.read(source), roles, special, vouched=self._vouched)
        self._order, self._known = list(sample.classes), list(sample.classes)
        self._notes = [f"In the first {len(table):,} rows: {note}" for note in sample.notes]
        for name in (*uses.drop, *uses.categorical, *uses.text, *uses.as_is):
            if name not in table.column_names:
                warn(f"The first {len(table):,} rows have no column {name!r}. Is it misspelt?")
        if smoothing := self._driver.options.smoothing:
            schema = self.feed.schema(n for n in table.column_names if special.get(n, True))
            smoothing.check({spec.name: spec.kind for spec in schema.columns}, sample.family)
            smoothing.check_order(schema)
        return sample.family

    def _of_known_classes(self, table: pa.Table, family: Family) -> pa.Table:
        name = self._roles.target
        counts = {c["values"]: c["counts"] for c in pc.value_counts(table[name]).to_pylist()}
        asked = self._roles.family != "auto" or self._roles.positive is not None
        two = asked and not family.per_class
        new = [label for label in counts if label not in self._known]
        self._known += [label for label in new if counts[label] >= _NEW_CLASS_ROWS and not two]
        if not (strays := [label for label in new if label not in self._known]):
            return table
        reason = f"The target {name!r} is {strays[0]!r}, which is not one of its classes."
        self.feed.leave_out(unfit := _among(table[name], strays), reason)
        return table.filter(~unfit)

    def _model(self, scores: Assessment | None) -> Recipe:
        model = self._driver.model(self.feed.schema)
        counts = {
            "Rows left out as malformed": self.feed.malformed,
            "Rows given up while they waited for a target": self.labels.given_up,
        }
        return replace(
            model,
            holdout=scores,
            notes=(*self._notes, *model.notes, *[_SCORED] * bool(scores)),
            warnings=tuple(f"{what}: {count:,}." for what, count in counts.items() if count),
        )

    def _state(self) -> Json:
        assert self._family is not None and self._latest is not None
        return {
            "feed": self.feed.state(),
            "driver": self._driver.state(),
            "run": [self.rows, self._width, self._order, self._known, self._notes],
            "family": family_json(self._family),
            "break": [self._rows_before_break, asdict(self._watch)],
            "scores": self._latest.holdout and finite(asdict(self._latest.holdout)),
            "labels": [self.labels.given_up, _packed(self.labels.waiting)],
            "windows": list(map(_packed, self._driver.fitted_rows())),
        }

    def _restore(self, saved: Json, *, again: bool) -> None:
        self.rows, self._width, self._order, self._known, self._notes = saved["run"]
        self._family = family_from_json(saved["family"])
        self._driver.restore(saved["driver"])
        passed = " The stream has started again, so those are passed over." * again
        log.info(f"Carrying on from the checkpoint, after {self.rows:,} rows.{passed}")
        self.feed.restore(saved["feed"], again=again)
        if "windows" not in saved:  # Version 1 holds no rows, and so no model.
            return
        self._rows_before_break, self._watch = saved["break"][0], LossWatch(**saved["break"][1])
        self.labels.given_up, self.labels.waiting = saved["labels"][0], _table(saved["labels"][1])
        for packed in saved["windows"]:
            self._driver.recent.append(Window([_table(packed)], self._family, self._order))
        if scores := saved["scores"]:
            tables = {name: tuple(map(tuple, scores[name])) for name in ("calibration", "gains")}
            scores = Assessment(**scores | tables)
        self._latest = self._model(scores)


def _among(values: pa.ChunkedArray, labels: list[Label]) -> Mask:
    return np.asarray(pc.is_in(values, pa.array(labels, values.type)))


def _distinct(values: pa.ChunkedArray) -> int:
    return int(pc.count_distinct(values).as_py())


def _varies(values: pa.ChunkedArray) -> bool:
    return _distinct(values[:_GLANCE]) > 1 or _distinct(values) > 1


def _packed(table: pa.Table) -> str:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return base64.b64encode(sink.getvalue()).decode()


def _table(packed: str) -> pa.Table:
    return pa.ipc.open_stream(base64.b64decode(packed)).read_all()
