"""The user's data as a table in memory, and its splits into rows to fit and rows to score."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn import model_selection

from streamsel.compare.encoding import Uses
from streamsel.compare.protocol import Protocol
from streamsel.connectors.iterator import repeatable
from streamsel.connectors.opening import open_source
from streamsel.connectors.reading import Reading
from streamsel.data.frame import as_labels
from streamsel.errors import StreamselError, unknown
from streamsel.inference.roles import Roles, as_column
from streamsel.inference.sample import Sample, first_sample, later_sample
from streamsel.investing.spending import whole
from streamsel.kernels.block import Indices

#: The rows that are fitted, and those that are scored.
Split = tuple[Sample, Sample]

#: Splits drawn in search of one that leaves every class in the training rows.
_MOST_DRAWS = 20


@dataclass(frozen=True, eq=False)
class Dataset:
    """`table` holds the `candidates`, and any column that `roles` names."""

    table: pa.Table
    candidates: tuple[str, ...]
    sample: Sample
    roles: Mapping[str, Any]
    uses: Uses
    truth: frozenset[str] | None
    #: The user's own protocol: folds as `_pairs` takes them, or the test rows and their target.
    folds: Any
    test: tuple[pa.Table, Sample] | None = None
    #: The part of the stream, as shares of its length, in which the true columns arrive.
    arrival: tuple[float, float] = (0.0, 1.0)

    def splits(self, protocol: Protocol, repeat: int) -> Iterator[Split]:
        sample, seed, times = self.sample, protocol.seed_of(repeat), self.sample.dependence.times
        if protocol.progressive:
            ordered = sample if times is None else sample.take(np.argsort(times, kind="stable"))
            yield ordered, ordered
        elif self.test is not None:
            yield sample, self.test[1]
        elif self.folds is not None:
            yield from _in_folds(sample, self.folds, len(self.table), seed)
        else:
            earlier = protocol.holdout * repeat / protocol.repeats
            yield _held_out(sample, protocol.holdout, seed, earlier)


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
    source = repeatable(open_source(data, names=names, reading=reading))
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
    as_is = {"target" if name == roles.target_name else name for name in vouched}
    kinds = {"categorical": {*categorical}, "text": {*text}, "as_is": as_is}
    dataset = Dataset(table, candidates, sample, given, kinds, truth, folds)
    if test is None:
        return dataset
    if not isinstance(test, tuple) and not isinstance(roles.target, str):
        raise StreamselError("The target is no column, so give test as a pair (X, y).")
    rows, target = test if isinstance(test, tuple) else (test, roles.target)
    schema = source.schema([*table.column_names, *[target] * isinstance(target, str)])
    later = repeatable(open_source(rows, names=names, schema=schema))
    scored = later_sample(Roles(target).read(later), sample.family, sample.classes)
    present = [name for name in named if name in later.names]
    return replace(dataset, test=(later.read([*candidates, *present]), scored))


def _held_out(sample: Sample, share: float, seed: int, earlier: float) -> Split:
    """At random or, with times, the latest rows once the last `earlier` of them are cut off."""
    if sample.dependence.times is not None and earlier:
        sample = sample.split(earlier, 0)[0]
    for draw in range(_MOST_DRAWS):
        fitted, scored = sample.split(share, seed + draw)
        if _can_fit(fitted) and np.ptp(scored.y):
            return fitted, scored
    raise StreamselError(
        f"Cannot split {len(sample):,} rows so that the target varies in both parts, and the part "
        "that is fitted has every class. Give more rows, or another holdout."
    )


def _in_folds(sample: Sample, folds: Any, n_rows: int, seed: int) -> Iterator[Split]:
    try:
        pairs = list(_pairs(sample, folds, n_rows, seed))
    except (ValueError, TypeError, IndexError) as error:
        raise StreamselError(f"Cannot divide the rows by folds={folds!r:.60}. {error}") from error
    for number, (kept, left) in enumerate(pairs, 1):
        if not len(left) or np.intersect1d(kept, left).size:
            raise StreamselError(f"Fold {number} must have rows to score that it does not fit.")
        if not _can_fit(fitted := sample.take(kept)):
            raise StreamselError(
                f"The training rows of fold {number} lack a class, or their target does not vary. "
                "Give other folds, or leave out the rarest classes."
            )
        yield fitted, sample.take(left)


def _pairs(sample: Sample, folds: Any, n_rows: int, seed: int) -> Iterator[tuple[Indices, Indices]]:
    """Positions in `sample`, from a count, a splitter, pairs of rows, or a label for each row."""
    y, clusters, times = sample.y, sample.dependence.clusters, sample.dependence.times
    if isinstance(folds, Integral) and times is not None:
        distinct, turns = np.unique(times, return_inverse=True)
        for _, later in model_selection.TimeSeriesSplit(whole("folds", folds, 2)).split(distinct):
            yield np.flatnonzero(turns < later[0]), np.flatnonzero(np.isin(turns, later))
    elif isinstance(folds, Integral):
        kind = "Stratified" * bool(sample.classes) + ("KFold" if clusters is None else "GroupKFold")
        splitter = getattr(model_selection, kind)(folds, shuffle=True, random_state=seed)
        yield from splitter.split(y, y, clusters)
    elif hasattr(folds, "get_n_splits"):
        yield from folds.split(y[:, None], y, clusters)
    elif isinstance(folds, list) and np.iterable(folds[0]) and not isinstance(folds[0], str):
        for pair in folds:
            kept, left = (np.isin(sample.rows, np.arange(n_rows)[rows]) for rows in pair)
            yield np.flatnonzero(kept), np.flatnonzero(left)
    else:
        labels = as_labels(as_column(folds, "folds", n_rows), "folds").take(sample.rows)
        if labels.null_count:
            raise StreamselError("A row has no fold.")
        codes = np.asarray(labels.dictionary_encode().indices)
        yield from model_selection.LeaveOneGroupOut().split(y, y, codes)


def _can_fit(sample: Sample) -> bool:
    return len(np.unique(sample.y)) >= max(2, len(sample.classes))
