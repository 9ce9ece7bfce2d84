"""A run on an endless stream: rows are gathered into windows, and each window gives a model.

The last model predicts each batch before it is learnt. If its loss breaks, the window ends there,
the rows before the break are forgotten, and windows start short again.
"""

import base64
import math
import time
from collections.abc import Iterator
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.feed import ROW, Feed
from streamsel.connectors.spool import stack
from streamsel.connectors.tables.source import MemorySource
from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import kind_of
from streamsel.data.storage import Json
from streamsel.engine.checkpoint import READING, Checkpoint
from streamsel.engine.checks import checked_sample
from streamsel.engine.memory import Budget
from streamsel.engine.options import Options, Uses
from streamsel.engine.streams.cusum import LossCusum
from streamsel.engine.streams.late_labels import LateLabels
from streamsel.engine.streams.malformed import faults, wild_rows
from streamsel.engine.streams.search import WindowSearch
from streamsel.engine.streams.window import FEWEST_ROWS, Window, ready, window_length
from streamsel.errors import StreamselError, log, unknown, warn
from streamsel.inference.family import Family, family_from_json, family_json
from streamsel.inference.fit import Fit
from streamsel.inference.roles import Roles
from streamsel.inference.sample import Sample, later_sample
from streamsel.inference.target import Label, Mask, class_position
from streamsel.model import saving
from streamsel.model.recipe import Recipe, linear_scores
from streamsel.model.scores import assess

#: The rows of a window that grows by itself, and its most cells.
_SHORTEST, _LONGEST, _MOST_CELLS = 250, 1 << 15, 1 << 22
#: The loss is watched after each batch of at most this many rows.
_BATCH_ROWS = 4096
#: A join copies the waiting rows, so a batch has an event for every so many of them.
_WAITING_EACH = 32
#: A label that the stream has not had is a slip, until it has this many rows in one window.
_NEW_CLASS_ROWS = 5
#: This many rows mostly show that a numeric target varies enough, and spare a count of its values.
_GLANCE = 1000
#: A window's own fit beats an equally good one by two units of deviance for each coefficient, on
#: average. A resting stream's model is not fitted again unless it loses more than this many.
_EXCESS_DEVIANCE = 4.0
_SCORED = "The held-out scores are the previous model's, on the latest window before it was learnt."


class StreamRun:
    """`window` is the user's length, if any, and `allowed` the bytes that it may add."""

    def __init__(
        self,
        feed: Feed,
        roles: Roles,
        uses: Uses,
        options: Options,
        window: int | None,
        allowed: float,
    ) -> None:
        if arrays := [role for role in roles.given if role not in roles.names]:
            raise StreamselError(f"In a stream, {arrays[0]} must be the name of a column.")
        self.feed, self._roles, self._uses, self._options = feed, roles, uses, options
        self._window, self._allowed = window, allowed
        self._search = WindowSearch(roles, uses, options)
        others = [*roles.names.values(), *uses.drop, ROW]
        self.labels = LateLabels(uses.key or "", roles.target, others)
        #: The rows that have been used, and the columns of the last window.
        self.rows, self._width = 0, 1
        #: The rows since the last break. A resumed model's own rows count, so windows start long.
        self._age, self._losses = options.resume.n_rows if options.resume else 0, LossCusum()
        #: What the first window settles: the family, the classes' order, and what was chosen.
        self._family: Family | None = None
        self._classes: list[Label] = []
        self._notes: list[str] = []
        #: Every class so far.
        self._known: list[Label] = []
        self._latest = options.resume
        self._checkpoint = Checkpoint(roles, uses, options)
        self._checkpoint.identify(lambda: {READING: "stream"})
        self._length()  # Refuses a bad `window`.

    def models(self) -> Iterator[Recipe]:
        limit = self._options.max_seconds
        end = time.monotonic() + (math.inf if limit is None else limit)
        digest, saved = self.feed.digest(), self._checkpoint.saved
        if saved is not None:
            self._restore(saved, again=digest == saved["digest"])
        if self._latest is not None:  # The run may have been killed before this one was served.
            yield self._served(self._latest) if self._family else self._latest
        while (gathered := self._gather()) is not None:
            table, whole, since_break = gathered
            if self._learn(table, since_break, whole=whole) and self._latest is not None:
                if whole:
                    self._checkpoint.write(lambda: {"digest": digest, **self._state()})
                yield self._served(self._latest)
            if time.monotonic() >= end:
                return
        if not self._search.count:
            raise StreamselError(
                f"The stream ended before it had {FEWEST_ROWS} usable rows in which the target "
                f"{self._roles.target!r} varies."
            )

    def _length(self) -> int:
        budget = Budget(self._allowed, self._width, self._options.generating)
        longest = min(_LONGEST, _MOST_CELLS // self._width, budget.subset_rows)
        return window_length(self._window, self._age, _SHORTEST, longest)

    def _gather(self) -> tuple[pa.Table, bool, int] | None:
        """The next window's rows, whether they are enough to test, and how many follow a break."""
        length, batches, held, steps = self._length(), [], 0, 1
        while (batch := self._take(min(steps * length - held, _BATCH_ROWS))) is not None:
            if not len(batch):
                continue
            batches.append(batch)
            held += len(batch)
            since = min(self._rows_since_break(batch), held)
            if since >= FEWEST_ROWS and self._ready(stack(batches)[-since:], steps):
                return stack(batches), True, since
            if held >= steps * length and self._ready(table := stack(batches), steps):
                return table, True, 0
            steps = held // length + 1
        if not held:
            return None
        table, first = stack(batches), not self._search.count and held >= FEWEST_ROWS
        return table, first or (2 * held >= length and self._ready(table, 1)), 0

    def _ready(self, table: pa.Table, steps: int) -> bool:
        target = table[self._roles.target]
        labels = self._family.has_classes if self._family else kind_of(target.type) != "number"
        n_terms = len(self._search.selection.held)
        if not labels and ready(steps, len(target[:_GLANCE].unique()) - 1, n_terms, 0):
            return True
        counts = pc.value_counts(target).field("counts").to_numpy()
        return ready(steps, len(table) - counts.max(), n_terms, len(counts) * labels)

    def _take(self, count: int) -> pa.Table | None:
        """The rows that some more events complete, bar the malformed ones; None at the end."""
        if (table := self.feed.take(max(count, len(self.labels.waiting) // _WAITING_EACH))) is None:
            return None
        waits = lost = np.zeros(len(table), bool)
        if self._uses.key:
            table, waits, lost = self.labels.join(table)
        for name in self._roles.names.values():
            if name not in table.column_names:
                may_come = self._family or (waits.any() and not self.labels.given_up)
                if not may_come and len(table) >= FEWEST_ROWS:
                    names = [other for other in table.column_names if other != ROW]
                    raise unknown("column with values in the first rows named", name, names)
                table = table.append_column(name, pa.nulls(len(table)))
        unjoined = lost, f"No row waits for a target under this {self._uses.key!r}."
        found = [*faults(table, self._roles, self._family), unjoined]
        return self.feed.leave_out(table, found, waits)

    def _predicted(self, table: pa.Table) -> tuple[Floats, Sample] | None:
        """The latest model's linear scores, on those rows that are of its classes."""
        if (model := self._latest) is None:
            return None
        rows, target = np.arange(len(table)), table[self._roles.target]
        labels = target.unique().to_pylist() if model.classes else []
        if new := [label for label in labels if class_position(label, model.classes) is None]:
            table = table.take(rows := np.flatnonzero(~_among(target, new)))
        names = self._roles.names.items()
        roles = {role: (n, table[n]) for role, n in names if role not in ("cluster", "time")}
        try:
            sample = later_sample(roles, model.distribution, model.classes)
        except StreamselError:  # No row counts.
            return None
        kinds = {spec.name: spec.kind for spec in model.schema.only(model.columns).columns}
        frame = Frame(Window(table, model.distribution).read(kinds), len(table))
        return linear_scores(model, frame)[sample.rows], replace(sample, rows=rows[sample.rows])

    def _rows_since_break(self, batch: pa.Table) -> int:
        """Take in the loss on a batch. A duration has none, as it is only compared with others."""
        if self._family and not self._family.censored and (predicted := self._predicted(batch)):
            self._losses.add(np.bincount(predicted[1].rows, _losses(*predicted), len(batch)))
        return self._losses.rows_since_break

    def _learn(self, table: pa.Table, since_break: int, *, whole: bool) -> bool:
        """Say whether the rows gave a new model. The short end of a stream is only fitted."""
        search, self._width = self._search, table.num_columns
        if self._losses.rows_since_break:
            self._losses = LossCusum()
        table = self._cleaned(given := table.combine_chunks())
        predicted, fresh = self._predicted(table), table[-since_break:] if since_break else table
        target = fresh[self._roles.target]
        varies = len(fresh) and pc.any(pc.not_equal(target, target[0])).as_py()
        if not varies or not (whole or search.recent):
            return False
        rows = fresh.drop_columns(ROW)
        self._family = self._family or self._settle(rows)
        if since_break:
            log.info(f"The loss rose at row {fresh[ROW][0].as_py():,}; earlier rows are forgotten.")
            self._age, search.recent = 0, []
        window, fit = Window(rows, self._family, self._classes), None
        try:
            if whole:
                search.check(window)
                fit = search.advance(window)
            else:
                search.remember(window)
        except StreamselError as error:
            if not search.count:
                raise
            everything = np.ones(len(table), bool)
            self.feed.leave_out(table, [(everything, f"A window was refused. {error}")])
            return False
        self.rows, self._age = self.rows + len(table), self._age + len(rows)
        as_before = search.resting and table is given and not since_break
        model = self._latest if as_before and _as_good(predicted, fit) else None
        model = model or search.model(self.feed.schema)
        self._latest = replace(model, trail=search.trail, holdout=predicted and assess(*predicted))
        return True

    def _cleaned(self, table: pa.Table) -> pa.Table:
        """Without what only a whole window shows: codes such as -999, wild targets and slips."""
        roles, name, family = self._roles, self._roles.target, self._family
        vouched = name in self._uses.as_is or roles.lists_classes
        others = (other for other in roles.names.values() if vouched or other != name)
        table = self.feed.without_codes(table, {*self._uses.as_is, *others})
        found = [(np.asarray(table[name].is_null()), f"The target {name!r} is a code for missing.")]
        if family is not None and family.has_classes:
            for slip in self._slips(table[name], family):
                reason = f"The target {name!r} is {slip!r}, which is not one of its classes."
                found.append((_among(table[name], [slip]), reason))
        elif not vouched:
            reason = f"The target {name!r} is far from all others; see as_is= (--as-is)."
            found.append((wild_rows(table, roles, family), reason))
        return self.feed.leave_out(table, found)

    def _slips(self, target: pa.ChunkedArray, family: Family) -> list[Label]:
        """The labels that are no classes, once those with enough rows have become new ones."""
        counts = {c["values"]: c["counts"] for c in pc.value_counts(target.drop_null()).to_pylist()}
        new = [label for label in counts if label not in self._known]
        if family.per_class or (self._roles.family == "auto" and self._roles.positive is None):
            self._known += [label for label in new if counts[label] >= _NEW_CLASS_ROWS]
        return [label for label in new if label not in self._known]

    def _settle(self, table: pa.Table) -> Family:
        source, roles, uses = MemorySource([table]), self._roles, self._uses
        special, vouched = self._search.special(source), roles.target in uses.as_is
        sample = checked_sample(source, roles.read(source), roles, special, vouched=vouched)
        self._classes, self._known = list(sample.classes), list(sample.classes)
        self._notes = [f"In the first {len(table):,} rows: {note}" for note in sample.notes]
        for name in (*uses.drop, *uses.categorical, *uses.text, *uses.as_is):
            if name not in table.column_names:
                warn(f"The first {len(table):,} rows have no column {name!r}. Is it misspelt?")
        if smoothing := self._options.smoothing:
            schema = self.feed.schema([n for n in table.column_names if special.get(n, True)])
            smoothing.check({spec.name: spec.kind for spec in schema.columns}, sample.family)
            smoothing.check_order(schema)
        return sample.family

    def _served(self, model: Recipe) -> Recipe:
        """With what the run has to say of it."""
        counts = {
            "Rows left out as malformed": self.feed.malformed,
            "Rows given up while they waited for a target": self.labels.given_up,
        }
        lost = (f"{what}: {count:,}." for what, count in counts.items() if count)
        notes = (*self._notes, *model.notes, *([_SCORED] if model.holdout else []))
        return replace(model, notes=notes, warnings=(*model.warnings, *lost))

    def _state(self) -> Json:
        assert self._family is not None and self._latest is not None
        return {
            "feed": self.feed.state(),
            "driver": self._search.state(),
            "run": [self.rows, self._width, self._classes, self._known, self._notes],
            "family": family_json(self._family),
            "break": [self._age, asdict(self._losses)],
            "model": saving.to_json(self._latest),
            "labels": [self.labels.given_up, _packed(self.labels.waiting)],
            "windows": [_packed(window.table) for window in self._search.recent],
        }

    def _restore(self, saved: Json, *, again: bool) -> None:
        self.rows, self._width, self._classes, self._known, self._notes = saved["run"]
        self._family, self._age = family_from_json(saved["family"]), self.rows
        self._search.restore(saved["driver"])
        passed = " The stream has started again, so those are passed over." if again else ""
        log.info(f"Carrying on from the checkpoint, after {self.rows:,} rows.{passed}")
        self.feed.restore(saved["feed"], again=again)
        if "windows" not in saved:  # Version 1 holds no rows, and so no model.
            return
        self._age, self._losses = saved["break"][0], LossCusum(**saved["break"][1])
        self.labels.given_up, self.labels.waiting = saved["labels"][0], _table(saved["labels"][1])
        tables = map(_table, saved["windows"])
        self._search.recent = [Window(table, self._family, self._classes) for table in tables]
        self._latest = saving.from_json(saved["model"])


def _losses(linear: Floats, sample: Sample) -> Floats:
    losses = sample.family.deviance(sample.y, sample.family.mean(linear))
    return losses if sample.weights is None else losses * sample.weights


def _as_good(predicted: tuple[Floats, Sample] | None, fit: Fit | None) -> bool:
    """Whether a model predicted all of a window as well as the window's own `fit` would."""
    if not (predicted and fit) or fit.response.family.censored:
        return False
    served, own = _losses(*predicted), _losses(fit.linear(), fit.response.sample)
    allowed = _EXCESS_DEVIANCE * fit.coefficients.size * own.mean()
    return len(served) == len(own) and bool(served.sum() - own.sum() <= allowed)


def _among(values: pa.ChunkedArray, labels: list[Label]) -> Mask:
    return np.asarray(pc.is_in(values, pa.array(labels, values.type)))


def _packed(table: pa.Table) -> str:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return base64.b64encode(sink.getvalue()).decode()


def _table(packed: str) -> pa.Table:
    return pa.ipc.open_stream(base64.b64decode(packed)).read_all()
