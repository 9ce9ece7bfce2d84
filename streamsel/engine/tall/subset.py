"""A random subset of the rows that fits in memory, and all the work that is done on it.

Each method reads rows and returns none, so with an executor it runs on a worker.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.tables.memory import MemorySource
from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import ColumnSpec, Kind
from streamsel.data.storage import Json
from streamsel.engine.cautions import cautions
from streamsel.engine.checkpoint import Cursor
from streamsel.engine.drivers.revisiting import RevisitingDriver
from streamsel.engine.options import Options, Uses
from streamsel.engine.problem import Problem, pose
from streamsel.engine.search import Search, Stop
from streamsel.engine.shortlist import LARGEST_BATCH, Shortlist
from streamsel.engine.start import start
from streamsel.engine.sweep import Sweeper
from streamsel.engine.tall.passes import Passes, Reader, Task, here
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.variables import Variable, as_given
from streamsel.inference.family import Family, family_named
from streamsel.inference.roles import TARGET_ROLES, Roles
from streamsel.inference.target import Label, present
from streamsel.investing.rules import Revisiting
from streamsel.model.recipe import Recipe
from streamsel.model.smoothing.shapes import smoothed
from streamsel.model.smoothing_options import Smoothing
from streamsel.model.terms import coefficient

#: The subset is drawn from at most this many shards, evenly spaced, so that one worker can read it.
_MOST_SHARDS = 24
#: Rows of which the subset expects this many are sure to be in it.
_SURELY_DRAWN = 20
#: A target with more values than this has no classes.
_MOST_CLASSES = 1000
#: Together the classes have at least this share of the subset, each alike if it has the rows.
_EVEN_SHARE = 0.5
#: The last round on the subset stakes only this share of the wealth, as all the rows come next.
_CLOSING = 0.1
#: A candidate is nominated only if its score on the subset is at least this.
_FLOOR = 2.0
#: A column with more labels than this share of the rows identifies them, and has no levels to find.
_IDENTIFYING = 0.9

#: The subset that this process holds, under its token and turn.
_held: dict[tuple[str, int], Problem] = {}


class Opening(NamedTuple):
    """What the selection on the subset leaves. `coefficients` suit all the rows."""

    state: Json
    coefficients: Floats
    family: Family
    classes: tuple[Label, ...]
    n_rows: int
    plain: list[Variable]
    categories: list[str]
    kinds: dict[str, Kind]
    notes: tuple[str, ...]
    cautions: tuple[str, ...]


class Nominee(NamedTuple):
    generator: str
    expression: Expression


@dataclass(frozen=True)
class Subset:
    """A row is drawn at the `rate`, or at that of its class, which is higher if that is rare."""

    tasks: Sequence[Task]
    reader: Reader
    columns: Sequence[str]
    roles: Roles
    uses: Uses
    options: Options
    rate: float
    class_rates: Mapping[Any, float]
    token: str = field(default_factory=lambda: uuid4().hex)
    #: Successive turns take other rows, until all have been taken.
    turn: int = 0

    @classmethod
    def draw(
        cls,
        passes: Passes,
        reader: Reader,
        columns: Sequence[str],
        settings: tuple[Roles, Uses, Options],
        size: int,
    ) -> tuple["Subset", int]:
        """After a survey of the target. The number is of the rows that count."""
        roles, uses, options = settings
        surveys = list(passes.each(partial(_survey, reader), "surveying the target"))
        chosen = set(np.linspace(0, len(surveys) - 1, _MOST_SHARDS).round().astype(int).tolist())
        labels = _classes(surveys, roles)
        chosen |= {max(range(len(surveys)), key=lambda at: surveys[at][label]) for label in labels}
        counts = sum((surveys[at] for at in sorted(chosen)), Counter[Any]())
        rate, rates = size / max(counts.total(), 1), {}
        if labels:
            least = {
                label: min(_EVEN_SHARE * size / len(labels) / counts[label], 1) for label in labels
            }
            for _ in labels[:3]:
                rate *= size / sum(max(least[label], rate) * counts[label] for label in labels)
            rates = {label: min(max(least[label], rate), 1.0) for label in labels}
        elif (
            roles.family == "auto"
            and not roles.given.keys() & set(TARGET_ROLES)
            and len(counts) > 2
        ):
            top_two = sum(count for _, count in counts.most_common(2))
            if None not in counts and (counts.total() - top_two) * rate < _SURELY_DRAWN:
                roles = replace(roles, family="gaussian")  # The subset may hold only two values.
        tasks = [passes.tasks[at] for at in sorted(chosen)]
        subset = cls(tasks, reader, columns, roles, uses, options, rate, rates)
        return subset, sum(survey.total() for survey in surveys)

    def open(self, state: Json | None) -> Opening:
        """Select on the subset, unless a checkpoint's `state` has gone beyond that."""
        search = self._search(state)
        selection, problem, store = search.selection, search.problem, search.store
        if state is None:
            with suppress(Stop):  # All the rows may yet show more, and limits are checked there.
                RevisitingDriver(search, Cursor(), columns=True).run(_CLOSING)
            selection.rebuild(problem.sample.fit())
        store.fetch(names := [n for n in self.columns if problem.layout.special.get(n, True)])
        frame, sample = store.frame, problem.sample
        kinds = {name: kind for name in names if (kind := store.kind(name))}
        intercepts, slopes = selection.fit.coefficients()
        return Opening(
            selection.state(),
            np.vstack([intercepts - self._shifts(sample.classes), slopes]).T,
            sample.family,
            sample.classes,
            len(sample),
            [as_given(frame, name) for name, kind in kinds.items() if kind in ("number", "time")],
            [name for name in kinds if kinds[name] == "category" and _has_levels(frame, name)],
            kinds,
            (*(f"In the subset: {note}" for note in sample.notes), *search.journal.notes),
            (*search.journal.cautions, *cautions(search)),
        )

    def nominate(self, state: Json, sweep: int, most: int) -> tuple[dict[str, int], list[Nominee]]:
        """How many candidates each generator has, and the `most` that are strongest here."""
        search = self._search(state)
        counts, survivors = Sweeper(search, columns=True).sweep(sweep, _FLOOR)
        made = [survivor for survivor in survivors if survivor.column is None]
        made = sorted(made, key=lambda survivor: -survivor.score)[: 3 * most]
        shortlist = Shortlist(made, search.selection, search.store)
        for first in range(0, len(made), step := _batch_width(search)):
            shortlist.rescore(np.arange(first, min(first + step, len(made))))
        shortlist.make(np.arange(len(made)))
        hurdles = np.array([2 * np.log(counts[survivor.generator]) for survivor in made])
        order = np.argsort(hurdles - shortlist.merits, kind="stable")
        best = order[shortlist.alive[order]][:most].tolist()
        return counts, [Nominee(made[at].generator, shortlist.expressions[at]) for at in best]

    def smooth(self, model: Recipe, smoothing: Smoothing, others: Sequence[ColumnSpec]) -> Recipe:
        """Its intercept suits all the rows, though their classes were drawn at different rates."""
        source, sample = self.problem().source, self.problem().sample
        frame = Frame(source.read(list(dict.fromkeys([*model.columns, *(c.name for c in others)]))))
        found = smoothed(model, frame, sample, smoothing, others)
        intercept = coefficient(np.atleast_1d(found.intercept) - self._shifts(sample.classes))
        return replace(found, intercept=intercept)

    def problem(self) -> Problem:
        if (problem := _held.get((self.token, self.turn))) is None:
            _held.clear()
            tables = [table for tables in here(self._drawn, self.tasks) for table in tables]
            source = MemorySource([pa.concat_tables(tables).combine_chunks()])
            del tables
            problem = _held[self.token, self.turn] = pose(source, self.roles, self.uses, 0.0, 0)
        return problem

    def release(self) -> None:
        for key in [key for key in _held if key[0] == self.token]:
            del _held[key]

    def rates_of(self, classes: Sequence[Label]) -> Floats:
        spelt = {str(label): rate for label, rate in self.class_rates.items()}
        return np.array([self.class_rates.get(c) or spelt.get(str(c), self.rate) for c in classes])

    def _search(self, state: Json | None) -> Search:
        options = self.options if state is None else replace(self.options, resume=None)
        search, _ = start(self.problem(), options, Revisiting())
        if state is not None:
            selection = search.selection
            selection.restore(state)
            search.store.fetch([name for term in selection.expressions for name in term.columns])
            selection.rebuild(search.problem.sample.fit())
        return search

    def _drawn(self, task: Task) -> list[pa.Table]:
        tables = []
        for table, drawn in self.reader.batches(task, self.columns):
            rates: Any = self.rate
            if self.class_rates and len(table):
                target = present(table[self.reader.roles["target"]], "target")[0]
                labels = pa.array(list(self.class_rates), target.type)
                codes = pc.index_in(target, labels).to_numpy()
                rates = np.array(list(self.class_rates.values()))[codes]
            places = (1 - drawn) / (1 - self.reader.held_share)
            kept = np.flatnonzero((places <= 1) & ((places - self.turn * rates) % 1 <= rates))
            tables.append(table.take(kept))
        return tables

    def _shifts(self, classes: Sequence[Label]) -> Floats | float:
        """What drawing the classes at different rates adds to their intercepts."""
        if not classes:
            return 0.0
        logs = np.log(self.rates_of(classes))
        return logs if self.problem().sample.family.per_class else float(logs[1] - logs[0])


def _survey(reader: Reader, task: Task) -> Counter[Any]:
    """The training rows of each value of the target. If those are many, all are under None."""
    counts, name = Counter[Any](), reader.roles["target"]
    for table, drawn in reader.batches(task, ()):
        target = present(table[name], name)[0].filter(drawn >= reader.held_share)
        if None in counts or len(pc.unique(target[: 2 * _MOST_CLASSES])) > _MOST_CLASSES:
            counts = Counter({None: counts.total() + len(target)})
        else:
            found = pc.value_counts(target).flatten()
            counts.update(dict(zip(*(part.to_pylist() for part in found), strict=True)))
        if len(counts) > _MOST_CLASSES:
            counts = Counter({None: counts.total()})
    return counts


def _classes(surveys: Sequence[Counter[Any]], roles: Roles) -> list[Any]:
    """The target's values, if it will be modelled as classes."""
    labels = list(dict.fromkeys(label for survey in surveys for label in survey))
    if None in labels or len(labels) > _MOST_CLASSES or roles.given.keys() & set(TARGET_ROLES):
        return []
    if roles.family == "auto":
        return labels * (len(labels) == 2 or any(isinstance(label, str) for label in labels))
    family = roles.family if isinstance(roles.family, Family) else family_named(roles.family)
    return labels * family.has_classes


def _has_levels(frame: Frame, name: str) -> bool:
    return bool(len(pc.unique(frame.labels(name))) <= _IDENTIFYING * frame.n_rows)


def _batch_width(search: Search) -> int:
    return max(min(LARGEST_BATCH, (1 << 20) // search.selection.fit.n), 1)
