"""Which rows a fit learns from, and which it holds out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamsel.data.source import Source
from streamsel.errors import StreamselError
from streamsel.inference.dependence.finding import Special, with_dependence
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.roles import Roles
from streamsel.inference.sample import Sample
from streamsel.kernels.block import Indices
from streamsel.model.recipe import Recipe

HELD_SHARE, MAX_HELD = 0.2, 5000
#: A part of fewer rows is too small to learn from or to score.
_FEWEST_ROWS = 2


def with_its_dependence(
    sample: Sample, source: Source, roles: Roles, models: Sequence[Recipe], special: Special
) -> Sample:
    """With the `cluster` and `time` of the pool's models or the source, and those that rows show.

    `special` is as for `with_dependence`.
    """
    vouched = [model.origin and "independent" in model.origin.options for model in models]
    if roles.independent or (models and all(vouched)):
        return sample
    columns, lacking, present = {}, {}, set(source.names)
    origins: Sequence[object] = models or [source]
    for role in ("cluster", "time"):
        # What a selection found is found again, since it need not be a column.
        told = [one for one in origins if role not in getattr(one, "found_roles", ())]
        names = [name for one in told if (name := getattr(one, role, None))]
        if name := next((name for name in names if name in present), None):
            columns[role] = (name, source.read([name]).column(0))
        elif names:
            lacking[role] = f"the data has no column {names[0]!r}"
        elif any(role in model.array_roles for model in models):
            lacking[role] = "it was given as an array"
    roles = replace(roles, **{role: name for role, (name, _) in columns.items()})
    sample = replace(sample, dependence=Dependence.read(columns, sample.rows))
    sample = with_dependence(sample, source, roles, special)
    for role in sorted(lacking.keys() - sample.dependence.found.keys()):
        raise StreamselError(
            f"The pool's model was selected with {role}=, but {lacking[role]}. Rows held out "
            f"without it would flatter the policy. Name the {role} as a column of the data, or "
            "give independent=True."
        )
    return sample


def split(
    sample: Sample, most: int, rng: np.random.Generator, notes: list[str]
) -> tuple[Sample, int]:
    """At most `most` rows, shuffled but for the held-out ones coming first, and their number."""
    order, dependence = _stratified(sample, rng)[:most], sample.dependence
    if len(order) < len(sample):
        notes.append(
            f"The policy learns from {len(order):,} of the {len(sample):,} rows, drawn at random."
        )
    n_held, which = min(round(HELD_SHARE * len(order)), MAX_HELD), ""
    if not dependence.independent:
        dependence, share = dependence.take(order), n_held / len(order)
        seed = int(rng.integers(2**32))
        if dependence.times is None:  # At least one cluster is held out.
            share = max(share, 1 / len(np.unique(dependence.turns(len(order), seed))))
        out = dependence.held_out(len(order), share, seed)
        if min(out.sum(), (~out).sum()) < _FEWEST_ROWS:
            raise StreamselError(
                "These rows have too few times or clusters to hold some out and learn from the "
                "others. Give more of them, or independent=True."
            )
        # Held-out rows that may depend on each other are neighbours, for the scores' intervals.
        turns = np.where(out, dependence.turns(len(order), 0), len(order))
        order, n_held = order[np.argsort(turns, kind="stable")], int(out.sum())
        role, kind = (
            ("cluster", "whole clusters") if dependence.times is None else ("time", "the latest")
        )
        column = dependence.found.get(role)
        which = f" They are {kind}{f', by {column!r}' if column else ''}."
    notes.append(
        f"{n_held:,} of {len(order):,} rows are held out, to stop training, calibrate, and "
        f"score the frontier.{which}"
    )
    return sample.take(order), n_held


def _stratified(sample: Sample, rng: np.random.Generator) -> Indices:
    """An order of the rows in which every stretch holds each class in proportion."""
    strata = sample.y if sample.classes else np.zeros(len(sample))
    keys = np.empty(len(strata))
    for stratum in np.unique(strata):
        members = rng.permutation(np.flatnonzero(strata == stratum))
        keys[members] = (np.arange(len(members)) + 0.5) / len(members)
    return np.argsort(keys, kind="stable")
