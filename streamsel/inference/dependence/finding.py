"""The time, the groups or the copies that nobody named, found before the search.

The look at the target can only make tests more cautious, so it costs no wealth.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.frame import Floats, as_labels, as_numbers, as_seconds
from streamsel.data.labels import likely_labels
from streamsel.data.schema import Kind, Schema, kind_of
from streamsel.data.source import Source
from streamsel.inference.dependence import evidence
from streamsel.inference.dependence.dates import are_dates, date_in, is_part, parts_like, seconds_of
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.roles import Roles
from streamsel.inference.sample import Sample
from streamsel.inference.timeline import FEW_TIMES, Groups
from streamsel.kernels.block import Indices

#: Columns that have another kind than their type suggests, or None if they are no candidates.
Special = Mapping[str, Kind | None]
#: Besides likely IDs and times, the check reads at most this many columns, and this many cells.
_COLUMNS, _CELLS = 64, 1 << 22
#: It reads this many more that look like labels, whatever their names and places.
_LABELS = 16
#: It examines this many rows, or this multiple of the root of their number. Even groups of two
#: rows then meet a hundred times.
_ROWS, _ROOTS = 1 << 12, 20

_BATCHED = (
    "Neighbouring rows are alike, as in a table that is sorted or filed in batches. They are taken "
    "as independent: if they are a series, or repeat one unit, give time= or cluster=."
)
_OFF = "independent=True (--independent) turns this off."


def with_dependence(
    sample: Sample,
    source: Source,
    roles: Roles,
    special: Special,
    *,
    merge: bool = False,
    arriving: bool = False,
    origin: Source | None = None,
) -> Sample:
    """The sample with the dependence that its rows show and `roles` do not name, and a note.

    With `merge`, only the first is kept of rows that are copies in every column. Rows that are
    `arriving` are in time order, and no note is logged: a stream would repeat it at each window.
    If `source` holds a subset of the rows, `origin` has them all.
    """
    if roles.independent or not source.repeatable or {"cluster", "time"} <= roles.given.keys():
        return sample
    cutoff = getattr(origin or source, "time", None)
    table = source.read(_names(source, roles, special, cutoff))
    kinds = {f.name: kind for f in table.schema if (kind := special.get(f.name) or kind_of(f.type))}
    some = sample.take(_examined(len(sample)))
    values = {name: _numbers(table, name, some.rows) for name in kinds}
    if "time" in roles.given or not (cutoff in values and np.ptp(values[cutoff]) > 0):
        cutoff = None
    used = [name for name in kinds if special.get(name, True)]
    thinning = len(sample) / len(some) * (origin or source).n_rows / source.n_rows
    found: dict[str, str | None] = {"time": cutoff} if cutoff else {}
    # Tallies of several cases repeat by design, and have no neighbours.
    if cases := roles.frequency is None or np.diff(sample.rows).all():
        seen = values
        if not cutoff:
            seen, kinds = _with_whole_dates(table, some.rows, values, kinds)
        shown = evidence.Evidence(some, seen, kinds, kinds.keys() - used, thinning)
        found = shown.roles(cutoff, arriving=arriving)
        if shown.batched and not found:
            sample = sample.noted(_BATCHED, quiet=arriving)
    grouped = with_roles(sample, table, found, special) if found else sample
    unordered = cases and sample.dependence.independent and "time" not in found
    if unordered and _repeat([values[name] for name in used], some.y, thinning):
        copies = Groups.of(_hashed((_numbers(table, name, sample.rows) for name in used), sample.y))
        # A found cluster that is much coarser than the copies covers them too.
        if 2 * len(grouped.dependence.grouping or copies) > len(copies):
            whole = len({*table.column_names, *roles.names.values()}) == len(source.names)
            sample, note = _counting_once(sample, copies, merge and whole)
            return sample.noted(note, quiet=arriving)
    return grouped.noted(_note_on(found), quiet=arriving) if found else sample


def with_roles(
    sample: Sample, table: pa.Table, found: Mapping[str, str | None], special: Special
) -> Sample:
    """With the roles that were `found`, read from `table`. Unlike named ones, they refuse no row.

    A row without a cluster is one of its own. A time without a column is the order of the rows.
    """
    clusters, times, fixed = sample.dependence.clusters, sample.dependence.times, []
    if name := found.get("cluster"):
        clusters = Groups.of(_numbers(table, name, sample.rows)).codes
        if special.get(name, kind_of(table[name].type)) == "category":
            fixed.append(name)
    if name := found.get("time"):
        parts, rows = date_in(table, name), sample.rows
        times = seconds_of(parts, table)[rows] if parts else _numbers(table, name, rows)
        times = evidence.filled(times)
        if kind_of(table[name].type) == "number" and len(Groups.of(times)) < FEW_TIMES:
            fixed.append(name)
    elif "time" in found:
        times = evidence.positions(sample.rows, clusters).astype(float)
    return replace(sample, dependence=Dependence(clusters, times, dict(found), tuple(fixed)))


def as_found(
    sample: Sample, source: Source, found: Mapping[str, str | None], schema: Schema
) -> Sample:
    """Other rows, with the roles that a selection `found`, as far as they have the columns."""
    found = {role: name for role, name in found.items() if not name or name in source.names}
    table = source.read(_with_parts(list(found.values()), source))
    return with_roles(sample, table, found, {spec.name: spec.kind for spec in schema.columns})


def _with_whole_dates(
    table: pa.Table, rows: Indices, values: Mapping[str, Floats], kinds: Mapping[str, Kind]
) -> tuple[dict[str, Floats], dict[str, Kind]]:
    """A date stands in for its parts, under the name of the coarsest that varies."""
    values, kinds = dict(values), dict(kinds)
    kinds |= {name: "time" for name, numbers in values.items() if are_dates(numbers)}
    dates = (date_in(table, name) for name in values if is_part(name))
    for parts in {tuple(parts.values()): parts for parts in dates if parts}.values():
        varying = [one for one in parts.values() if np.ptp(evidence.filled(values.pop(one))) > 0]
        if varying:
            values[varying[0]], kinds[varying[0]] = seconds_of(parts, table)[rows], "time"
    return values, kinds


def _with_parts(names: Sequence[str | None], source: Source) -> list[str]:
    """Those that the source has, with the rest of any date that one is a part of."""
    more = (part for name in names for part in parts_like(name, source.names).values())
    return [name for name in dict.fromkeys([*names, *more]) if name and name in source.names]


def _counting_once(sample: Sample, copies: Groups, merge: bool) -> tuple[Sample, str]:
    repeats = f"{len(sample) - len(copies):,} rows repeat an earlier row exactly"
    if merge and sample.weights is None and sample.events is None:
        firsts = np.sort(np.unique(copies.codes, return_index=True)[1])
        return sample.take(firsts), f"{repeats}, and are left out. {_OFF}"
    sample = replace(sample, dependence=Dependence(copies.codes, found={"cluster": None}))
    return sample, f"{repeats}, and tests count each once. {_OFF}"


def _note_on(found: Mapping[str, str | None]) -> str:
    seen = [f"with the same {found['cluster']!r}"] if "cluster" in found else []
    if "time" in found:
        seen += [f"that are close in {found['time']!r}" if found["time"] else "that are neighbours"]
    rows = " or ".join(seen)
    return f"Rows {rows} may depend on each other, and tests allow for it. {_OFF}"


def _repeat(columns: Sequence[Floats], y: Floats, thinning: float) -> bool:
    """Whether these rows, one in `thinning` of all, repeat beyond chance, and do harm."""
    n, pairs = len(y), Groups.of(_hashed(columns, y)).pairs
    if pairs * thinning < (evidence.HARMFUL - 1) * n:
        return False
    # Cases that merely look alike have targets that differ, if less often than any two cases do.
    if 1 - pairs / Groups.of(_hashed(columns, 0 * y)).pairs > (1 - Groups.of(y).pairs / n**2) / 4:
        return False
    some = (Groups.of(np.nan_to_num(values[:: 1 + n // 512])) for values in columns)
    chance = np.prod([groups.pairs / len(groups.codes) ** 2 for groups in some])
    return bool(chance * n**2 < evidence.PLAIN * pairs)


def _hashed(columns: Iterable[Floats], y: Floats) -> Indices:
    """A number for each row, which only rows with the same values share."""
    keys = (y + 0.0).view(np.intp)
    for values in columns:
        keys = (keys ^ keys >> 32) * 0x2545F4914F6CDD1D + values.view(np.intp)
    return keys


def _examined(n_rows: int) -> Indices:
    """The first rows, whose neighbours are there, and as many others at random."""
    if n_rows <= 2 * (half := max(_ROWS, int(_ROOTS * n_rows**0.5)) // 2):
        return np.arange(n_rows)
    later = np.random.default_rng(0).choice(n_rows - half, half, replace=False, shuffle=False)
    return np.append(np.arange(half), half + np.sort(later))


def _names(source: Source, roles: Roles, special: Special, cutoff: str | None) -> list[str]:
    """The first and the last columns, and the likely IDs and times."""
    every, half = source.names, min(max(_CELLS // source.n_rows, 8), _COLUMNS) // 2
    patterns = evidence.ID_NAME, evidence.TIME_NAME
    likely = [n for n in every[:1000] if n in special or any(p.match(n) for p in patterns)]
    labels = likely_labels(source) if len(every) > 2 * half + 1 else []
    names = [*every[: half + 1], *every[-half:], *likely[:half], *labels[:_LABELS], cutoff]
    barred = {*roles.names.values(), *getattr(source, "costly", ())}
    return [name for name in _with_parts(names, source) if name not in barred]


def _numbers(table: pa.Table, name: str, rows: Indices) -> Floats:
    """Numbers, seconds, or a code for each label, with NaN for what is missing or infinite."""
    if (kind := kind_of((column := table[name]).type)) == "time":
        return as_seconds(column, name, whole=False)[rows]
    if kind != "number":
        return as_numbers(pc.dictionary_encode(as_labels(column, name).take(rows)).indices, name)
    values = as_numbers(column, name)[rows]
    return np.where(np.isinf(values), np.nan, values)
