"""The problem: which rows are used, what the target is, and which columns are candidates."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamsel.data.schema import Kind
from streamsel.data.source import Source
from streamsel.engine.options import Uses
from streamsel.errors import StreamselError
from streamsel.inference.hints import with_hints
from streamsel.inference.roles import Roles
from streamsel.inference.sample import Sample, first_sample
from streamsel.kernels.block import Indices

_FEWEST_ROWS = 5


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
    special = special_columns(source, roles, uses)
    sample, held = with_hints(first_sample(roles.read(source), roles), source, roles), None
    if held_share:
        sample, held = sample.split(held_share, seed)
    if np.array_equal(sample.rows, np.arange(source.n_rows)):
        return Problem(source, roles, uses, Layout(None, special), sample, held)
    _check_remainder(sample, roles.names.get("target", "target"))
    return Problem(source, roles, uses, Layout(sample.rows, special), sample, held)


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
        **dict.fromkeys(uses.text, "text"),
        **dict.fromkeys([*uses.drop, *barred, *filter(None, [uses.key])]),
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
