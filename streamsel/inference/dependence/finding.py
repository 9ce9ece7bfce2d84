"""The time, the groups or the copies that nobody named, found before the search.

The look at the target can only make tests more cautious, so it costs no wealth.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamsel.data.frame import Floats
from streamsel.data.schema import Kind, Schema, kind_of
from streamsel.data.source import Source
from streamsel.errors import log
from streamsel.inference.dependence.evidence import (
    ID_NAME,
    TIME_NAME,
    Evidence,
    copies_in,
    numbers_of,
    positions,
)
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.roles import Roles
from streamsel.inference.sample import Sample
from streamsel.inference.timeline import Groups

#: Columns that have another kind than their type suggests, or None if they are no candidates.
Special = Mapping[str, Kind | None]
#: Besides likely IDs and times, the check reads at most this many columns, and this many cells.
_COLUMNS, _CELLS = 64, 1 << 22


def with_dependence(
    sample: Sample,
    source: Source,
    roles: Roles,
    special: Special,
    *,
    merge: bool = False,
    origin: Source | None = None,
) -> Sample:
    """The sample with the dependence that its rows show and `roles` do not name, and a note.

    With `merge`, only the first is kept of rows that are copies in every column.
    If `source` holds a subset of the rows, `origin` is where they came from.
    """
    if roles.independent or not source.repeatable or {"cluster", "time"} <= roles.given.keys():
        return sample
    cutoff = getattr(origin or source, "time", None)
    names = _names(source, roles, special, cutoff)
    table = source.read(names)
    kinds = {f.name: special.get(f.name) or kind_of(f.type) for f in table.schema}
    columns = {name: numbers_of(table[name], name)[sample.rows] for name in names if kinds[name]}
    aside = {name for name in columns if not special.get(name, True)}
    copies = None
    if sample.dependence.independent and roles.frequency is None:
        copies = copies_in([columns[name] for name in columns if name not in aside], sample.y)
    evidence = Evidence(sample, columns, kinds, aside)
    found = evidence.roles(cutoff, cases=roles.frequency is None)
    if copies is not None and "time" not in found and evidence.no_coarser(found, copies):
        repeats = f"{len(sample) - len(copies):,} rows repeat an earlier row exactly"
        whole = len({*names, *roles.names.values()}) == len(source.names)
        if not (merge and whole and sample.weights is None and sample.events is None):
            sample = replace(sample, dependence=Dependence(copies.codes, found={"cluster": None}))
            return _noted(sample, f"{repeats}, and tests count each once.")
        firsts = np.sort(np.unique(copies.codes, return_index=True)[1])
        return _noted(sample.take(firsts), f"{repeats}, and are left out.")
    if not found:
        return sample
    seen = [f"with the same {found['cluster']!r}"] if "cluster" in found else []
    if "time" in found:
        seen += [f"that are close in {found['time']!r}" if found["time"] else "that are neighbours"]
    note = f"Rows {', and rows '.join(seen)} may depend on each other, and tests allow for it."
    return _noted(with_roles(sample, table, found, special), note)


def with_roles(
    sample: Sample,
    table: pa.Table,
    found: Mapping[str, str | None],
    special: Special,
) -> Sample:
    """With the roles that were `found`, read from `table`. Unlike named ones, they refuse no row.

    A row without a cluster is one of its own. A time without a column is the order of the rows.
    """
    clusters, times, group = sample.dependence.clusters, sample.dependence.times, None
    if name := found.get("cluster"):
        clusters = Groups.of(numbers_of(table[name], name)[sample.rows]).codes
        group = name if special.get(name, kind_of(table[name].type)) == "category" else None
    if name := found.get("time"):
        times = _filled(numbers_of(table[name], name)[sample.rows])
    elif "time" in found:
        times = positions(sample.rows, clusters)
    return replace(sample, dependence=Dependence(clusters, times, dict(found), group))


def as_found(
    sample: Sample, source: Source, found: Mapping[str, str | None], schema: Schema
) -> Sample:
    """Other rows, with the roles that a selection `found`, as far as they have the columns."""
    found = {role: name for role, name in found.items() if not name or name in source.names}
    table = source.read(list(filter(None, found.values())))
    return with_roles(sample, table, found, {spec.name: spec.kind for spec in schema.columns})


def _filled(times: Floats) -> Floats:
    """A row without a time goes with the earliest."""
    known = np.isfinite(times)
    return np.where(known, times, times[known].min() if known.any() else 0.0)


def _noted(sample: Sample, note: str) -> Sample:
    log.info(note := f"{note} independent=True (--independent) turns this off.")
    return replace(sample, notes=(*sample.notes, note))


def _names(source: Source, roles: Roles, special: Special, cutoff: str | None) -> list[str]:
    """The first and the last columns, and the likely IDs and times."""
    every, half = source.names, min(max(_CELLS // source.n_rows, 8), _COLUMNS) // 2
    likely = [n for n in every[:1000] if n in special or ID_NAME.match(n) or TIME_NAME.match(n)]
    names = [*every[: half + 1], *every[-half:], *likely[:half], cutoff]
    barred = {*roles.names.values(), *getattr(source, "costly", ())}
    return [n for n in dict.fromkeys(names) if n and n in every and n not in barred]
