"""The subset of a table beyond memory: its rows show the dependence, which the holdout follows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa

from streamsel.connectors.tables.source import MemorySource
from streamsel.engine.batches import ROW, Batches
from streamsel.inference.dependence.dates import date_in, seconds_of
from streamsel.inference.dependence.finding import Special, with_dependence, with_roles
from streamsel.inference.dependent_rows import times_of
from streamsel.inference.roles import Roles
from streamsel.inference.sample import Sample, first_sample, later_sample


def draw_subset(
    batches: Batches, columns: Sequence[str], size: int, roles: Roles, special: Special, held: float
) -> tuple[pa.Table, Callable[[Sample], Sample]]:
    """About `size` training rows, and what gives their sample the dependence that was found.

    From here on, `batches` holds out the share `held`.
    """
    names, table = batches.reader.roles, batches.draw(columns, size)

    def source_of(rows: pa.Table) -> MemorySource:
        return MemorySource([rows.drop_columns([ROW, *batches.tasks[0].arrays])])

    def examined(sample: Sample) -> Sample:
        sample = _as_tallies(sample, table)
        seen = with_dependence(sample, source_of(table), roles, special, origin=batches.source)
        if roles.independent or not seen.dependence.independent:
            return seen
        # Rows that are drawn far apart hide what neighbours share, so the first batch is seen too.
        for head in islice(batches.reader.batches(batches.tasks[0], columns), 1):
            read = {role: (name, head[name]) for role, name in batches.reader.roles.items()}
            first = _as_tallies(later_sample(read, sample.family, sample.classes), head)
            first = with_dependence(first, source_of(head), roles, special)
            if found := {r: n for r, n in first.dependence.found.items() if n or r == "time"}:
                seen = replace(sample, notes=(*sample.notes, *first.notes))
                return with_roles(seen, table, found, special)
        return seen

    if not held:
        return table, examined
    plain = first_sample({role: (name, table[name]) for role, name in names.items()}, roles)
    first = examined(plain)
    found, cutoff, notes = first.dependence.found, np.inf, first.notes[len(plain.notes) :]
    if "cluster" not in names:  # A named cluster is held out whole, whatever time is found.
        names = {r: name or ROW for r, name in found.items() if name or r == "time"} | dict(names)
    time = names.get("time")
    parts = date_in(table, time) if "time" in found else {}
    if time:
        times = seconds_of(parts, table) if parts else times_of(time, table[time], plain.rows)
        cutoff = float(np.nanquantile(times, 1 - held, method="lower"))
    batches.reader = replace(
        batches.reader, roles=names, held_share=held, cutoff=cutoff, parts=parts
    )
    batches.ranges.clear()
    training = batches.draw(columns, size)
    return training, lambda sample: replace(
        with_roles(sample, training, found, special), notes=(*sample.notes, *notes)
    )


def _as_tallies(sample: Sample, table: pa.Table) -> Sample:
    """The repeats of a row with a frequency all point to its first, as they do in memory."""
    origins = table[ROW].to_numpy()
    return replace(sample, rows=np.searchsorted(origins, origins[sample.rows]))
