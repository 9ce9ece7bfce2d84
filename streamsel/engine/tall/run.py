"""A selection within a bound on memory: whether the data fits, and the run if it does not."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamsel.connectors.rows import fingerprint_by_rows, row_shards
from streamsel.connectors.tables.memory import MemorySource
from streamsel.data.frame import Frame
from streamsel.data.schema import Schema
from streamsel.data.source import Source
from streamsel.data.storage import Json
from streamsel.data.trail import Trail
from streamsel.engine.journal import Journal
from streamsel.engine.memory import FEWEST_SUBSET_ROWS, Budget, allowed_bytes
from streamsel.engine.options import Options, Uses
from streamsel.engine.problem import special_columns
from streamsel.engine.saved_state import SavedState
from streamsel.engine.search import Stop
from streamsel.engine.selection import Selection
from streamsel.engine.tall.driver import TallDriver
from streamsel.engine.tall.passes import Labelling, Passes, Reader, Task
from streamsel.engine.tall.rescaling import rescaled
from streamsel.engine.tall.subset import Opening, Subset
from streamsel.errors import StreamselError, log
from streamsel.features.catalogue import COLUMNS, without_pools
from streamsel.features.expressions.pooled import Pooled
from streamsel.inference.roles import Roles, as_column
from streamsel.inference.sample import Sample
from streamsel.investing.auction import Auction
from streamsel.investing.rules import Revisiting
from streamsel.model.final import entered
from streamsel.model.recipe import Recipe, linear_scores
from streamsel.model.scores import Tally
from streamsel.model.smoothing_options import Smoothing
from streamsel.model.terms import coefficient, unique_names

#: A shard has at least this many batches, so that it is worth sending to a worker.
_BATCHES_A_SHARD = 8
#: Beyond this many columns, a table is better swept by columns than cut into subsets of rows.
_WIDEST = 5000


def run_within(
    source: Source,
    roles: Roles,
    uses: Uses,
    held_share: float,
    options: Options,
    max_memory: str | float | None,
) -> Recipe | None:
    """Select in batches of rows; or give None, if the rows are to be held in memory."""
    allowed = allowed_bytes(max_memory)
    if not source.repeatable or hasattr(source, "grow"):
        return None
    budget = Budget(allowed, len(source.names), options.generating)
    if budget.holds(source.n_rows) or source.n_rows <= FEWEST_SUBSET_ROWS:
        return None
    if (obstacle := _obstacle(roles, options, budget)) is None:
        return _TallRun(source, roles, uses, held_share, options, budget).run()
    trouble = (
        f"The {source.n_rows:,} rows may need more than {allowed / 1e6:,.0f} MB, but {obstacle}"
    )
    if max_memory is not None:
        raise StreamselError(f"{trouble}. Raise max_memory, or give fewer rows.")
    log.info(f"{trouble}, so all are held.")
    return None


def _obstacle(roles: Roles, options: Options, budget: Budget) -> str | None:
    for role in ("cluster", "time", "frequency", "event"):
        if role in roles.given:
            return f"selection with {role}= cannot take them in batches"
    if getattr(roles.family, "name", roles.family) == "cox":
        return "a Cox model cannot take them in batches"
    if options.rule is not None and not isinstance(options.rule, Revisiting):
        return "only revisiting can take them in batches"
    if budget.width > _WIDEST and budget.subset_rows < FEWEST_SUBSET_ROWS:
        return f"a subset of them with all {budget.width:,} columns would need more too"
    if options.resume and any(isinstance(t.expression, Pooled) for t in options.resume.selected):
        return "the pooled terms of the resumed model cannot be learnt in batches"
    if options.checkpoint is not None and Path(options.checkpoint).is_file():
        with open(options.checkpoint, "rb") as file:
            if b'"streamsel-checkpoint"' in file.read(100):
                return "the checkpoint is of a run that held them"
    return None


class _TallRun:
    def __init__(
        self,
        source: Source,
        roles: Roles,
        uses: Uses,
        held_share: float,
        options: Options,
        budget: Budget,
    ) -> None:
        self._source, self._roles, self._uses, self._budget = source, roles, uses, budget
        self._options = replace(options, generators=without_pools(options.generators))
        self._journal, self._started = Journal(options.progress), time.monotonic()
        special = special_columns(source, roles, uses)
        self._columns = [name for name in source.names if special.get(name, True)]
        if options.smoothing is not None:  # A mistaken name is refused before the long work.
            source.schema(list(options.smoothing.monotone))
        self._columns += [name for name in uses.force if name not in self._columns]
        given = {role: value for role, value in roles.given.items() if role not in roles.names}
        self._arrays = {f"({r})": as_column(value, r, source.n_rows) for r, value in given.items()}
        names = {**roles.names, **{role: f"({role})" for role in given}}
        self._reader = Reader(names, budget.batch_rows, held_share, int(options.seed))
        read = list(dict.fromkeys([*self._columns, *roles.names.values()]))
        shards = row_shards(source, read, _BATCHES_A_SHARD * budget.batch_rows)
        tasks = [Task(s, {n: a[s.start : s.stop] for n, a in self._arrays.items()}) for s in shards]
        self._passes = Passes(tasks, options.executor, self._tick)
        #: The limit on time applies from the opening until the final fit.
        self._limited = False

    def run(self) -> Recipe:
        checkpoint = self._checkpoint()
        saved, subset = checkpoint.read(), self._subset()
        try:
            self._journal.progress("selecting on a subset of the rows", 0, None)
            opening = self._passes.once(partial(subset.open, saved and saved["selection"]))
            labelling = Labelling(self._reader, opening.family, opening.classes)
            if (smoothing := self._options.smoothing) is not None:
                smoothing.check(opening.kinds, opening.family)
            selection = self._selection(opening)
            driver = TallDriver(selection, self._passes, labelling, subset, opening, self._options)
            if saved is not None:
                driver.restore(saved)
                self._journal.note(
                    f"Carrying on from the checkpoint, with {len(selection.terms)} terms."
                )
            model = self._frozen(driver, self._drive(driver, checkpoint.write), opening)
            if smoothing is not None:
                model = self._smooth(model, smoothing, driver, subset, opening)
        finally:
            subset.release()
        if self._reader.held_share:
            work = partial(_tally, model)
            tally = self._passes.total(labelling, work, model.columns, "scoring", held=True)
            model = replace(model, holdout=tally.assessment())
        notes = (*self._source.notes, *self._journal.notes)
        return replace(model, notes=notes, warnings=self._journal.cautions)

    def _subset(self) -> Subset:
        uses, size = self._uses, max(self._budget.subset_rows, FEWEST_SUBSET_ROWS)
        if self._budget.subset_rows < size:
            self._journal.note(
                f"A subset needs {size:,} rows, which may take more than max_memory."
            )
        kept = {
            role: tuple(set(getattr(uses, role)) & set(self._columns))
            for role in ("categorical", "text")
        }
        settings = (
            replace(self._roles, **self._reader.roles),
            Uses(force=uses.force, key=None, **kept),
            replace(self._options, checkpoint=None, executor=None, progress=None, smoothing=None),
        )
        subset, counted = Subset.draw(self._passes, self._reader, self._columns, settings, size)
        if not self._reader.held_share and (lost := self._source.n_rows - counted):
            self._journal.caution(f"Rows left out for a missing target, or no weight: {lost:,}.")
        return subset

    def _selection(self, opening: Opening) -> Selection:
        options, journal = self._options, self._journal
        journal.note(
            f"The rows do not fit in {self._budget.size / 1e6:,.0f} MB, so a subset of "
            f"{opening.n_rows:,} nominates the generated features, and all are read in batches."
        )
        journal.notes += opening.notes
        for message in opening.cautions:
            journal.caution(message)
        shares = {COLUMNS: 1.0, **{g.name: g.share for g in options.generators}}
        breeders = [generator.name for generator in options.generators if generator.breeds]
        wealth = options.alpha if options.resume is None else options.resume.trail.initial_wealth
        selection = Selection(None, None, Auction(shares, breeders, options.alpha, wealth))
        selection.restore(opening.state)
        return selection

    def _drive(self, driver: TallDriver, save: Callable[[Json], None]) -> Trail:
        self._limited, state = True, driver.state()

        def keep() -> None:
            nonlocal state
            save(state := driver.state())

        try:
            stopped, complete = driver.run(keep), True
        except Stop as stop:
            stopped, complete = str(stop), stop.complete
        except KeyboardInterrupt:
            stopped, complete = "Interrupted; the model holds the terms found so far.", False
            self._journal.caution(stopped)
            driver.restore(state)  # The interrupt may have come in the middle of a change.
        self._limited = False
        self._sums = driver.fit()
        return driver.selection.trail(Revisiting().name, stopped, complete=complete)

    def _frozen(self, driver: TallDriver, trail: Trail, opening: Opening) -> Recipe:
        sums, held, coefficients = self._sums, driver.selection.terms, driver.coefficients
        if opening.family.per_class:
            coefficients = coefficients - coefficients.mean(axis=0)
        names = unique_names([one.expression.name for one in held])
        ranges = np.transpose([sums.lows, sums.highs])[1 : 1 + len(held)]
        terms = tuple(
            replace(
                entered(one.expression.bounded(span), one.discovery, trail),
                name=name,
                coef=coefficient(slope),
            )
            for one, span, name, slope in zip(held, ranges, names, coefficients.T[1:], strict=True)
        )
        named = {**self._roles.names, "key": self._uses.key}
        return Recipe(
            terms=terms,
            intercept=coefficient(coefficients[:, 0]),
            distribution=opening.family,
            classes=opening.classes,
            n_rows=sums.n_rows,
            schema=self._schema([name for term in terms for name in term.columns], opening),
            trail=trail,
            array_roles=self._roles.arrays,
            **named,  # type: ignore[arg-type]
        )

    def _smooth(
        self,
        model: Recipe,
        smoothing: Smoothing,
        driver: TallDriver,
        subset: Subset,
        opening: Opening,
    ) -> Recipe:
        self._journal.progress("smoothing", 0, None)
        self._journal.note(
            "The shapes come from the subset, and the size of each from all the rows."
        )
        others = list(opening.kinds) * smoothing.background
        schema = self._schema([*model.columns, *others], opening)
        early = tuple(
            term for term in model.terms if term.discovery in (None, *range(driver.opened))
        )
        start = replace(model, terms=early, schema=schema)
        work = partial(subset.smooth, start, smoothing, schema.only(others).columns)
        late = [term for term in model.terms if term not in early]
        model = rescaled(replace(self._passes.once(work), plain=model.terms), late, driver)
        used = [name for term in (*model.terms, *model.selected) for name in term.columns]
        return replace(model, schema=self._schema(used, opening))

    def _schema(self, columns: list[str], opening: Opening) -> Schema:
        roles = filter(None, [*self._roles.names.values(), self._uses.key])
        schema = self._source.schema(list(dict.fromkeys([*columns, *roles])))
        return schema.with_kinds({name: opening.kinds[name] for name in columns})

    def _tick(self, doing: str, done: int, total: int) -> None:
        self._journal.progress(doing, done, total)
        limit = self._options.max_seconds
        if self._limited and limit is not None and time.monotonic() - self._started >= limit:
            raise Stop(f"Stopped at max_seconds={limit:g}.", complete=False)

    def _checkpoint(self) -> SavedState:
        options, identity = self._options, {}
        if options.checkpoint is not None:
            arrays = MemorySource([pa.table(self._arrays)])
            identity = {
                "data": [fingerprint_by_rows(self._source), arrays.fingerprint()],
                "held-out rows": self._reader.held_share,
                "resumed model": options.resume and options.resume.n_tested,
            }
        return SavedState("tall", self._roles, self._uses, options, identity)


def _tally(model: Recipe, frame: Frame, sample: Sample) -> Tally:
    return Tally.of(linear_scores(model, frame), sample)
