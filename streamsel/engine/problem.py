"""The problem: which rows are used, what the target is, and which columns are candidates."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.connectors.rows import row_shards
from streamsel.connectors.tables.source import MemorySource
from streamsel.data.frame import Frame
from streamsel.data.schema import Kind, kind_of
from streamsel.data.source import Source
from streamsel.engine.batches import ROW, Batches, Reader, Task
from streamsel.engine.checks import Findings, check_columns, checked_sample, noted
from streamsel.engine.column_checks import names_an_id
from streamsel.engine.memory import Budget
from streamsel.engine.options import Options, Uses
from streamsel.engine.subset import draw_subset
from streamsel.errors import StreamselError, warn
from streamsel.inference.dependence.finding import with_dependence
from streamsel.inference.roles import Roles, as_column
from streamsel.inference.sample import Sample, thinning_caution
from streamsel.inference.target_checks import Centre, Extremes, refuse_wild, without_target_codes
from streamsel.kernels.block import Indices

_FEWEST_ROWS = 5
#: A shard has at least this many batches, so that it is worth sending to a worker.
_BATCHES_A_SHARD = 8
#: A subset has this many dropped columns too, for the checks of the data.
_MOST_ASIDE = 24


@dataclass(frozen=True)
class Layout:
    """What a worker needs to turn a shard into candidates.

    `rows` are the training rows, or None for all. `special` maps each column that is not simply
    taken as its type suggests to its kind, or to None if it is no candidate.
    """

    rows: Indices | None
    special: Mapping[str, Kind | None]


@dataclass(frozen=True)
class Problem:
    source: Source
    roles: Roles
    uses: Uses
    layout: Layout
    #: The training rows, and those set aside for scoring.
    sample: Sample
    held: Sample | None = None
    #: The cells of source columns that the generators may work on.
    spare_cells: int = 1 << 62
    #: All the rows, if `source` is a subset of them; and the roles that were given as arrays.
    batches: Batches | None = None
    arrays: Mapping[str, Any] = field(default_factory=dict)
    #: What the checks of the data made of the columns. The layout follows it.
    findings: Findings = field(default_factory=Findings)

    @property
    def origin(self) -> Source:
        """The source that the user gave."""
        return self.source if self.batches is None else self.batches.source

    @property
    def holds_out(self) -> bool:
        return self.held is not None or bool(self.batches and self.batches.reader.held_share)

    @property
    def named(self) -> dict[str, str | None]:
        """The columns that a model records as having roles."""
        return {**self.sample.dependence.found, **self.roles.names, "key": self.uses.key}

    def kinds(self) -> dict[str, Kind]:
        """Of the candidate columns. It reads them all."""
        special = self.layout.special
        fields = self.source.read([n for n in self.source.names if special.get(n, True)]).schema
        return {f.name: kind for f in fields if (kind := special.get(f.name) or kind_of(f.type))}


def pose(
    source: Source, roles: Roles, uses: Uses, held_share: float, options: Options, budget: Budget
) -> Problem:
    if not source.n_rows:
        raise StreamselError("The data has no rows. Check the file or the query.")
    special = special_columns(source, roles, uses)
    vouched, held = roles.target_name in uses.as_is, None
    sample = checked_sample(source, roles.read(source), roles, special, vouched=vouched)
    if not vouched:
        refuse_wild(sample, roles.target_name)
    sample = with_dependence(sample, source, roles, special, merge=True)
    if held_share:
        sample, held = sample.split(held_share, options.seed)
    layout = layout_of(sample, source.n_rows, special)
    if layout.rows is not None:
        _check_remainder(sample, roles.target_name)
    return checked(Problem(source, roles, uses, layout, sample, held, budget.spare_cells), options)


def pose_in_batches(
    source: Source, roles: Roles, uses: Uses, held_share: float, options: Options, budget: Budget
) -> Problem:
    """The problem of a random subset of the training rows, with `batches` for them all."""
    special = special_columns(source, roles, uses)
    candidates = [name for name in source.names if special.get(name, True)]
    aside = [name for name in (uses.key, *uses.drop[:_MOST_ASIDE]) if name]
    given = {role: value for role, value in roles.given.items() if role not in roles.names}
    arrays = {f"({role})": as_column(value, role, source.n_rows) for role, value in given.items()}
    vouched, notes = roles.target_name in uses.as_is, list[str]()
    if "target" in given and not (vouched or roles.lists_classes):
        arrays["(target)"], notes = without_target_codes(arrays["(target)"], "target")
    if budget.thinning > 1 and roles.weights is None:
        arrays["(weights)"] = pa.array(np.ones(source.n_rows))
    names = {**roles.names, **{name.strip("()"): name for name in arrays}}
    columns = list(dict.fromkeys([*candidates, *uses.force, *aside, *roles.names.values()]))
    shards = row_shards(source, columns, _BATCHES_A_SHARD * budget.batch_rows)
    tasks = [Task(s, {name: a[s.start : s.stop] for name, a in arrays.items()}) for s in shards]
    reader = Reader(names, budget.batch_rows, 0.0, int(options.seed), budget.thinning)
    batches = Batches(source, tasks, reader, options.executor, budget.narrow_rows, budget.n_rows)
    table, dependent = draw_subset(batches, columns, budget.subset_rows, roles, special, held_share)
    subset, special = MemorySource([table]), {**special, **dict.fromkeys([ROW, *arrays])}
    read = {role: (name, table[name]) for role, name in names.items()}
    sample = checked_sample(subset, read, roles, special, vouched=vouched)
    batches.family, batches.classes = sample.family, sample.classes
    if len(late := np.setdiff1d(np.arange(len(table)), sample.rows)):
        raise StreamselError(
            f"The target {roles.target_name!r} holds {table[names['target']][late[0]]} in row "
            f"{table[ROW][late[0]].as_py() + 1}, a code for missing that the first rows lack. "
            "Leave such cells empty; if they are right, give as_is= (--as-is)."
        )
    if not vouched:
        refuse_wild(sample, roles.target_name, lambda c: batches.total(partial(_extremes, c), []))
    sample = dependent(sample)
    notes.append(
        f"The rows do not fit in {budget.size / 1e6:,.0f} MB, so they are read in batches, and a "
        f"subset of {len(sample):,} nominates the generated features."
    )
    sample = replace(sample, notes=(*notes, *(f"In the subset: {note}" for note in sample.notes)))
    cautions = [thinning_caution(budget.cases, batches.n_rows)] if budget.thinning > 1 else []
    if not (held_share or cautions) and (lost := budget.n_rows - batches.n_rows):
        cautions.append(f"Rows left out for a missing target, or no weight: {lost:,}.")
    for caution in cautions:
        warn(caution)
    sample = replace(sample, cautions=(*sample.cautions, *cautions))
    layout = layout_of(sample, len(table), special)
    problem = Problem(subset, roles, uses, layout, sample, batches=batches, arrays=arrays)
    return checked(problem, options)


def checked(problem: Problem, options: Options) -> Problem:
    """With each column as the checks find it to be. One that the user has named is as it is."""
    uses, layout, sample = problem.uses, problem.layout, problem.sample
    settled = {*layout.special, *uses.as_is, *uses.force, *problem.roles.names.values()}
    settled.update(options.smoothing.monotone if options.smoothing else ())
    found = check_columns(problem.source, sample, settled, problem.origin.n_rows)
    time, cluster = map(sample.dependence.found.get, ("time", "cluster"))
    if time in found.named("row number") and not names_an_id(time):  # It carries the trend.
        found = Findings({name: what for name, what in found.columns.items() if name != time})
    if cluster and cluster in found.named("ID"):
        fixed = (*sample.dependence.fixed, cluster)
        sample = replace(sample, dependence=replace(sample.dependence, fixed=fixed))
    found = Findings({**dict.fromkeys(uses.sentences, "sentences"), **found.columns})
    layout = replace(layout, special={**layout.special, **found.special})
    return replace(problem, layout=layout, sample=noted(sample, found.notes), findings=found)


def layout_of(sample: Sample, n_rows: int, special: Mapping[str, Kind | None]) -> Layout:
    every = len(sample) == n_rows and np.array_equal(sample.rows, np.arange(n_rows))
    return Layout(None if every else sample.rows, special)


def special_columns(source: Source, roles: Roles, uses: Uses) -> dict[str, Kind | None]:
    for name in uses.force:
        if name in (roles.names.get("target"), *uses.drop):
            raise StreamselError(
                f"Column {name!r} cannot be forced in: it is the target or dropped."
            )
    if both := set(uses.text) & set(uses.categorical):
        raise StreamselError(f"Column {min(both)!r} is given as both text and categorical.")
    # A time stays a candidate: its trend and its calendar parts are what forecasts need.
    barred = [name for role, name in roles.names.items() if role != "time"]
    special: dict[str, Kind | None] = {
        **dict.fromkeys(uses.categorical, "category"),
        **dict.fromkeys([*uses.text, *uses.sentences], "text"),
        **dict.fromkeys([*uses.drop, *barred, *filter(None, [uses.key])]),
    }
    if source.repeatable:
        source.schema([*special, *uses.force])  # Refuses an unknown name.
    return special


def _extremes(centre: Centre, frame: Frame, sample: Sample) -> Extremes:
    return Extremes.of(centre.distances(sample), np.asarray(frame.raw(ROW)))


def _check_remainder(sample: Sample, name: str) -> None:
    y = sample.y
    remedy = "Lower holdout, or give more rows with a positive weight."
    if len(y) < _FEWEST_ROWS or y.min() == y.max():
        raise StreamselError(f"Only {len(y)} rows are left, too few to model {name!r}. {remedy}")
    for code, label in enumerate(sample.classes):
        if not (y == code).any():
            raise StreamselError(f"No training row of {name!r} is in the class {label!r}. {remedy}")
