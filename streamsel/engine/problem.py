"""The problem: which rows are used, what the target is, and which columns are candidates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsel.blocks.block import Indices
from streamsel.engine.options import Roles
from streamsel.errors import StreamselError, warn
from streamsel.frame import Floats, Frame, take
from streamsel.inference.fit import WorkingFit
from streamsel.inference.target import Target, encode_target
from streamsel.model.rows import cluster_codes, column_or_array, row_weights
from streamsel.schema import Kind, kind_of
from streamsel.source import Source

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
    layout: Layout
    target: Target
    #: The target, weights and cluster codes of the training rows.
    y: Floats
    weights: Floats | None
    clusters: Indices | None
    #: The rows set aside for scoring, and their target and weights.
    held: tuple[Indices, Floats, Floats | None] | None
    #: What the user has been warned of so far.
    cautions: tuple[str, ...]

    def fit(self) -> WorkingFit:
        return WorkingFit(self.y, self.target.family, weights=self.weights, clusters=self.clusters)


def pose(source: Source, roles: Roles, held_share: float, seed: int) -> Problem:
    if not source.n_rows:
        raise StreamselError("The data has no rows. Check the file or the query.")
    special = _special_columns(source, roles)
    name = roles.target if isinstance(roles.target, str) else "target"
    values = column_or_array(source, roles.target, "target")
    target = encode_target(values, name=name, family=roles.family, positive=roles.positive)
    rows, y = np.flatnonzero(target.kept), target.y
    missing = source.n_rows - len(rows)
    cautions = [f"Rows left out for a missing target: {missing:,}."] if missing else []
    weights = row_weights(source, roles.weights, rows)
    if weights is not None and not weights.all():
        cautions.append(f"Rows left out for a weight of 0: {np.count_nonzero(weights == 0):,}.")
        warn(cautions[-1])
        rows, y, weights = rows[weights > 0], y[weights > 0], weights[weights > 0]
    clusters = cluster_codes(source, roles.cluster, rows)
    held = None
    if held_share:
        out = _held_out(len(rows), clusters, held_share, seed)
        held = rows[out], y[out], None if weights is None else weights[out]
        rows, y = rows[~out], y[~out]
        weights = None if weights is None else weights[~out]
        clusters = None if clusters is None else clusters[~out]
    if len(rows) < len(target.y):
        _check_remainder(y, target, name)
    layout = Layout(None if len(rows) == source.n_rows else rows, special)
    return Problem(source, roles, layout, target, y, weights, clusters, held, tuple(cautions))


class Store:
    """The source columns that are in memory: whole, and in `frame` on the training rows."""

    def __init__(self, problem: Problem) -> None:
        self.frame = Frame({}, len(problem.y))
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


def _special_columns(source: Source, roles: Roles) -> dict[str, Kind | None]:
    named = {"target": roles.target, "weights": roles.weights, "cluster": roles.cluster}
    barred = {name: role for role, name in named.items() if isinstance(name, str)}
    for name in roles.force:
        if name in (roles.target if isinstance(roles.target, str) else None, *roles.drop):
            raise StreamselError(
                f"Column {name!r} cannot be forced in: it is the target or dropped."
            )
    if both := set(roles.text) & set(roles.categorical):
        raise StreamselError(f"Column {min(both)!r} is given as both text and categorical.")
    special: dict[str, Kind | None] = {
        **dict.fromkeys(roles.categorical, "category"),
        **dict.fromkeys(roles.text, "text"),
        **dict.fromkeys([*roles.drop, *barred, *filter(None, [roles.key])]),
    }
    if source.repeatable:
        source.schema([*special, *roles.force])  # Refuses an unknown name.
    return special


def _held_out(n_rows: int, clusters: Indices | None, share: float, seed: int) -> Any:
    """A random share of the rows. A cluster is held out whole, or not at all."""
    units = np.arange(n_rows) if clusters is None else clusters
    count = int(units.max()) + 1
    out = np.random.default_rng(seed).permutation(count)[units] < round(share * count)
    if not out.any():
        raise StreamselError(f"holdout={share} of {n_rows} rows is no row. Raise it.")
    return out


def _check_remainder(y: Floats, target: Target, name: str) -> None:
    remedy = "Lower holdout, or give more rows with a positive weight."
    if len(y) < _FEWEST_ROWS or y.min() == y.max():
        raise StreamselError(f"Only {len(y)} rows are left, too few to model {name!r}. {remedy}")
    for code, label in enumerate(target.classes):
        if not (y == code).any():
            raise StreamselError(f"No training row of {name!r} is in the class {label!r}. {remedy}")
