"""The problem: which rows are used, what the target is, and which columns are candidates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streamsel.data.frame import Frame, take
from streamsel.data.schema import Kind, kind_of
from streamsel.data.source import Source
from streamsel.engine.options import Uses
from streamsel.errors import StreamselError
from streamsel.inference.roles import Roles
from streamsel.inference.sample import Sample, first_sample
from streamsel.kernels.block import Indices

_FEWEST_ROWS = 5
#: Cells of shortlisted columns that are held before the unused ones are let go.
_HELD_CELLS = 1 << 24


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
    held: Sample | None


def pose(source: Source, roles: Roles, uses: Uses, held_share: float, seed: int) -> Problem:
    if not source.n_rows:
        raise StreamselError("The data has no rows. Check the file or the query.")
    special = _special_columns(source, roles, uses)
    sample, held = first_sample(roles.read(source), roles), None
    if held_share:
        sample, held = sample.split(held_share, seed)
    if len(sample) == source.n_rows:
        return Problem(source, roles, uses, Layout(None, special), sample, held)
    _check_remainder(sample, roles.names.get("target", "target"))
    return Problem(source, roles, uses, Layout(sample.rows, special), sample, held)


class Store:
    """The source columns that are in memory: whole, and in `frame` on the training rows."""

    def __init__(self, problem: Problem) -> None:
        self.frame = Frame({}, len(problem.sample))
        self.whole: dict[str, Any] = {}
        self._source, self._layout = problem.source, problem.layout
        self._passing: set[str] = set()

    def fetch(self, names: Sequence[str], *, passing: bool = False) -> None:
        """Read columns that are not held yet. `passing` ones may be let go by `trim`."""
        if lacking := [name for name in dict.fromkeys(names) if name not in self.whole]:
            for name, column in zip(lacking, self._source.read(lacking).columns, strict=True):
                self.hold(name, column)
        if passing:
            self._passing.update(lacking)
        else:
            self._passing.difference_update(names)

    def hold(self, name: str, column: Any) -> None:
        rows = self._layout.rows
        self.whole[name] = column
        self.frame.columns[name] = column if rows is None else take(column, rows)

    def trim(self) -> None:
        if len(self._passing) * self.frame.n_rows > _HELD_CELLS:
            while self._passing:
                self.release(self._passing.pop())

    def release(self, name: str) -> None:
        del self.whole[name]
        self.frame.forget(name)

    def kind(self, name: str) -> Kind | None:
        return self._layout.special.get(name) or kind_of(self.whole[name].type)

    def on_rows(self, names: Sequence[str], rows: Indices) -> Frame:
        return Frame({name: self.whole[name] for name in names}).take(rows)


def _special_columns(source: Source, roles: Roles, uses: Uses) -> dict[str, Kind | None]:
    for name in uses.force:
        if name in (roles.names.get("target"), *uses.drop):
            raise StreamselError(
                f"Column {name!r} cannot be forced in: it is the target or dropped."
            )
    if both := set(uses.text) & set(uses.categorical):
        raise StreamselError(f"Column {min(both)!r} is given as both text and categorical.")
    special: dict[str, Kind | None] = {
        **dict.fromkeys(uses.categorical, "category"),
        **dict.fromkeys(uses.text, "text"),
        **dict.fromkeys([*uses.drop, *roles.names.values(), *filter(None, [uses.key])]),
    }
    if source.repeatable:
        source.schema([*special, *uses.force])  # Refuses an unknown name.
    return special


def _check_remainder(sample: Sample, name: str) -> None:
    y = sample.y
    remedy = "Lower holdout, or give more rows with a positive weight."
    if len(y) < _FEWEST_ROWS or y.min() == y.max():
        raise StreamselError(f"Only {len(y)} rows are left, too few to model {name!r}. {remedy}")
    for code, label in enumerate(sample.classes):
        if not (y == code).any():
            raise StreamselError(f"No training row of {name!r} is in the class {label!r}. {remedy}")
