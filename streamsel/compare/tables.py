"""The user's data or a built-in stream, as a table in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.compare.protocol import Dataset
from streamsel.compare.streams import Stream
from streamsel.connectors.opening import open_source
from streamsel.connectors.reading import Reading
from streamsel.data.source import Numbered, Source
from streamsel.errors import StreamselError, unknown
from streamsel.inference.family import family_named
from streamsel.inference.roles import Roles
from streamsel.inference.sample import Sample, first_sample, later_sample


def dataset_of(
    data: Any,
    roles: Roles,
    uses: Mapping[str, Sequence[str]],
    names: Sequence[str] | None = None,
    folds: Any = None,
    test: Any = None,
) -> Dataset:
    """`uses` holds the columns given as "drop", "categorical", "text", "as_is" and "truth"."""
    drop, categorical, text = (uses.get(use, ()) for use in ("drop", "categorical", "text"))
    labels, vouched = (*categorical, *text), uses.get("as_is", ())
    reading = Reading(categorical=labels) if labels and isinstance(data, str | PathLike) else None
    source = _in_memory(open_source(data, names=names, reading=reading))
    source.schema([*drop, *labels, *set(vouched) - {roles.target_name}])  # Refuses an unknown name.
    read = roles.read(source)
    barred = {*drop, *roles.names.values(), getattr(source, "key", None)}
    if isinstance(folds, str):
        barred.add(folds)
        folds = source.read([folds]).column(0)
    candidates = tuple(name for name in source.names if name not in barred)
    if not candidates:
        raise StreamselError("The data has no column besides the target to compare methods on.")
    truth = frozenset(uses["truth"]) if "truth" in uses else None
    if truth and (strangers := truth - set(candidates)):
        raise unknown("candidate column", min(strangers), candidates)
    given = {role: roles.names.get(role, read[role][1]) for role in read if role != "target"}
    named = dict.fromkeys(value for value in given.values() if isinstance(value, str))
    table, sample = source.read([*candidates, *named]), first_sample(read, roles)
    as_is = frozenset("target" if name == roles.target_name else name for name in vouched)
    kinds = frozenset(categorical), frozenset(text)
    dataset = Dataset(table, candidates, sample, given, *kinds, as_is, truth, folds=folds)
    if test is None:
        return dataset
    if not isinstance(test, tuple) and not isinstance(roles.target, str):
        raise StreamselError("The target is no column, so give test as a pair (X, y).")
    rows, target = test if isinstance(test, tuple) else (test, roles.target)
    schema = source.schema([*table.column_names, *[target] * isinstance(target, str)])
    later = _in_memory(open_source(rows, names=names, schema=schema))
    scored = later_sample(Roles(target).read(later), sample.family, sample.classes)
    present = [name for name in named if name in later.names]
    return replace(dataset, test=(later.read([*candidates, *present]), scored))


def _in_memory(source: Source) -> Source:
    if source.repeatable:
        return source
    blocks = ((shard.names, shard.load()) for shard in source.shards())
    columns = {name: block.column(i) for names, block in blocks for i, name in enumerate(names)}
    return open_source(pa.table(columns))


def drawn_from(stream: Stream, seed: int) -> Dataset:
    drawn, family = stream.draw(seed=seed), family_named(stream.family)
    names = tuple(Numbered(range(drawn.X.shape[1])))
    sample = Sample(np.arange(len(drawn.y)), drawn.y, family, (0, 1) if family.has_classes else ())
    truth = frozenset(names[position] for position in drawn.signals)
    table = pa.table(list(drawn.X.T), names=list(names))
    return Dataset(table, names, sample, {}, truth=truth, arrival=stream.arrival)
