"""The checks of the data, which come before any search. `as_is` turns them off for a column.

They take the rows that are in memory: a whole table, a window of a stream, or a subset.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamsel.connectors.rows import row_batches
from streamsel.data.frame import Floats, as_numbers, take
from streamsel.data.labels import MOST_LABELS, likely_labels
from streamsel.data.schema import Kind, kind_of
from streamsel.data.source import Columns, Matrix, Numbered, Source
from streamsel.engine.column_checks import Copies, are_sentences, may_be_labels, whole_numbers_are
from streamsel.errors import abridged, log
from streamsel.inference.roles import TARGET_ROLES, RoleColumns, Roles
from streamsel.inference.sample import Sample, first_sample
from streamsel.inference.target_checks import may_be_classes, out_of_order, without_target_codes
from streamsel.kernels.block import Indices

Special = Mapping[str, Kind | None]

#: Of a wide table, the checks describe the likely labels, and this many columns at either end.
_ENDS = 100
#: The rows that rule out most columns, tell what one holds, and tell whether codes are classes.
_HEAD_ROWS, _SOME_ROWS, _CLASS_ROWS = 50, 30_000, 3000
_NOTES = {
    "copy": "Left out as a copy of the target: {}",
    "row number": "Left out as a row number: {}",
    "ID": "Read as labels, not amounts: {}",
    "code": "Read both as numbers and as labels: {}",
    "sentences": "Read as text, for holding sentences: {}",
}


@dataclass(frozen=True)
class Findings:
    """What each column was found to be: a key of `_NOTES`."""

    columns: Mapping[str, str] = field(default_factory=dict)

    def named(self, *what: str) -> tuple[str, ...]:
        return tuple(name for name, found in self.columns.items() if found in what)

    @property
    def special(self) -> Special:
        """The kinds that the columns take, with None for those that are left out."""
        left_out: Special = dict.fromkeys(self.named("copy", "row number"))
        return {**left_out, **dict.fromkeys(self.named("ID"), "category")}

    @property
    def notes(self) -> list[str]:
        return [
            note.format(abridged([repr(name) for name in names], 6)) + "; see as_is= (--as-is)."
            for what, note in _NOTES.items()
            if (names := self.named(what))
        ]


def unseen_copy(sample: Sample, column: Any, name: str) -> list[str]:
    """A note if it is a copy of the target or a row number, which could not be seen beforehand."""
    if Copies(sample).includes(column, name):
        return Findings({name: "copy"}).notes
    if kind_of(column.type) != "number":
        return []
    what = whole_numbers_are(name, as_numbers(column, name), len(sample))
    return Findings({name: what}).notes if what == "row number" else []


def check_columns(
    source: Source, sample: Sample, settled: Collection[str], n_rows: int | None = None
) -> Findings:
    """Of all but the `settled` columns. The sample may be a subset of `n_rows`."""
    if not source.repeatable:
        return Findings()
    found, copies, described = {}, Copies(sample), set(_described(source, settled))
    rows = np.unique(sample.rows[:: 1 + len(sample) // _SOME_ROWS])
    for shard in source.shards():
        columns = shard.load()
        names = columns.column_names
        for at in (at for at in copies.suspects(columns) if names[at] not in settled):
            if copies.includes(take(columns.column(at), sample.rows), names[at]):
                found[names[at]] = "copy"
        for name, values in _whole_numbers(columns, described, rows):
            if what := whole_numbers_are(name, values, n_rows or source.n_rows):
                found[name] = what if what == "row number" else found.get(name, what)
    return Findings(found)


def find_sentences(source: Source, settled: Collection[str]) -> Findings:
    """Apart from the other checks, as the generators depend on it and the target does not."""
    if not source.repeatable or not source.n_rows:
        return Findings()
    specs = source.schema(_described(source, settled)).columns
    if not (names := [spec.name for spec in specs if spec.kind == "category"]):
        return Findings()
    table = next(row_batches(source, names, _CLASS_ROWS))
    names = [name for name in names if kind_of(table[name].type) == "category"]
    return Findings({name: "sentences" for name in names if are_sentences(table[name], name)})


def checked_sample(
    source: Source, columns: RoleColumns, roles: Roles, special: Special, *, vouched: bool
) -> Sample:
    """The rows of a selection, without the target's codes, and with the family that it shows."""
    (name, target), notes = columns["target"], list[str]()
    if not vouched and not roles.lists_classes:
        target, notes = without_target_codes(target, name)
        plain = roles.family == "auto" and not set(TARGET_ROLES).intersection(columns)
        if plain and (witness := _class_witness(source, target, special)):
            roles = replace(roles, family="multinomial")
            notes.append(
                f"The codes of {name!r} are read as classes, as {witness!r} does not follow their "
                'order. If they are amounts, give family="gaussian".'
            )
    return noted(first_sample({**columns, "target": (name, target)}, roles), notes)


def noted(sample: Sample, notes: Sequence[str]) -> Sample:
    for note in notes:
        log.info(note)
    return replace(sample, notes=(*sample.notes, *notes))


def _class_witness(source: Source, target: Any, special: Special) -> str | None:
    if not source.repeatable or kind_of(target.type) != "number":
        return None
    if not may_be_classes(y := as_numbers(target, "target")):
        return None
    rows = np.arange(0, len(y), 1 + len(y) // _CLASS_ROWS)
    table = source.read(_described(source, special))
    numbers = [field.name for field in table.schema if kind_of(field.type) == "number"]
    columns = ((name, as_numbers(table[name].take(rows), name)) for name in numbers)
    # A table that is sorted by its codes has row numbers that follow any order of them.
    return out_of_order(y[rows], (c for c in columns if not whole_numbers_are(*c, len(y))))


def _described(source: Source, settled: Collection[str]) -> list[str]:
    names = source.names
    if len(names) > MOST_LABELS:
        names = list(dict.fromkeys([*names[:_ENDS], *names[-_ENDS:], *likely_labels(source)]))
    return [name for name in names if name not in settled]


def _whole_numbers(
    columns: Columns, wanted: Collection[str], rows: Indices
) -> Iterator[tuple[str, Floats]]:
    """Those of the `wanted` columns whose first values are whole, on these rows."""
    names = columns.column_names
    held = names if isinstance(names, Numbered) else set(names)
    positions = sorted(names.index(name) for name in wanted if name in held)
    if isinstance(columns, Matrix):
        if not isinstance(columns.values, np.ndarray):
            return
        head = columns.values[:_HEAD_ROWS, positions].astype(float)
        fractions = (head != np.rint(head)) & ~np.isnan(head)
        positions = np.compress(~fractions.any(axis=0), positions).tolist()
    found = columns.select(positions).columns
    for at, column in zip(positions, found, strict=True):
        name, numeric = names[at], kind_of(column.type) == "number"
        if numeric and may_be_labels(name, as_numbers(column[:_HEAD_ROWS], name)):
            yield name, as_numbers(column.take(rows), name)
