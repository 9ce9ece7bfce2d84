"""The protocol: the rows, decoys and order of columns of each repeat, and what a method may see."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn import model_selection

from streamsel.compare.encoding import Encoded, encode
from streamsel.compare.field.linear import Folds
from streamsel.data.frame import Floats, as_labels, take
from streamsel.errors import StreamselError
from streamsel.inference.roles import as_column
from streamsel.inference.sample import Sample
from streamsel.investing.spending import whole
from streamsel.kernels.block import Indices

_INNER_FOLDS, _INNER_SHARE = 3, 0.25
#: The rows that are fitted, and those that are scored.
Split = tuple[Sample, Sample]

#: Splits drawn in search of one that leaves every class in the training rows.
_MOST_DRAWS = 20


@dataclass(frozen=True)
class Protocol:
    """The options of `compare` that say how methods are tried, once they are checked."""

    repeats: int
    holdout: float
    decoys: bool
    order: str
    steps: int
    budgets: tuple[int, ...]
    progressive: bool
    max_seconds: float | None
    seed: int

    def seed_of(self, number: int) -> int:
        """Unrelated to the seeds of other splits, also in a contest with the next `seed`."""
        return int(np.random.SeedSequence([self.seed, number]).generate_state(1)[0] >> 1)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A table in memory. `table` holds the `candidates`, and any column named in `roles`."""

    table: pa.Table
    candidates: tuple[str, ...]
    sample: Sample
    #: `time` and `cluster`, where they are given: a column's name, or its values.
    roles: Mapping[str, Any]
    categorical: frozenset[str] = frozenset()
    text: frozenset[str] = frozenset()
    #: The columns that the user vouches for, with "target" for the target.
    as_is: frozenset[str] = frozenset()
    truth: frozenset[str] | None = None
    #: The part of the stream, as shares of its length, in which the true columns arrive.
    arrival: tuple[float, float] = (0.0, 1.0)
    #: The user's own protocol: folds as `_in_folds` takes them, or the test rows and their target.
    folds: Any = None
    test: tuple[pa.Table, Sample] | None = None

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


@dataclass(frozen=True, eq=False)
class Rows:
    """A repeat's training rows with their target, and its test rows without theirs."""

    train: Dataset
    test: pa.Table
    seed: int

    @cached_property
    def encoded(self) -> Encoded:
        train = self.train
        return encode(
            train.table.select(train.candidates), self.test, train.categorical, train.text
        )

    @cached_property
    def folds(self) -> Folds:
        """Splits of the training rows on which to tune, drawn as the test rows were."""
        sample = self.train.sample
        count = _INNER_FOLDS if sample.dependence.times is None else 1
        splits = (sample.split(_INNER_SHARE, self.seed + fold) for fold in range(count))
        return [(kept.rows, left.rows) for kept, left in splits]


@dataclass(frozen=True, eq=False)
class Trial:
    """All that a method sees in one run. `columns` are those that arrive, in their order."""

    rows: Rows
    columns: Sequence[str]
    #: If it is not 0, the method is asked for this many columns, best first, and for no model.
    budget: int


@dataclass(frozen=True, eq=False)
class Repeat:
    """One split, with what only the judge knows: the test rows' target, and the decoys."""

    protocol: Protocol
    number: int
    rows: Rows
    y_test: Floats
    decoys: frozenset[str]

    def trial(self, order: int = 0, share: float = 1.0) -> Trial:
        """The first `share` of the columns, in the order that has this number."""
        train = self.rows.train
        places = np.random.default_rng([self.rows.seed, 1, order]).random(len(train.candidates))
        signals = np.array([name in (train.truth or ()) for name in train.candidates])
        places[signals] = np.interp(places[signals], (0, 1), train.arrival)
        if self.protocol.order == "given":  # The decoys, which are last, still fall anywhere.
            places[: len(places) - len(self.decoys)].sort()
        arriving = np.argsort(places)[: max(1, round(share * len(places)))]
        columns = [train.candidates[position] for position in arriving]
        return Trial(self.rows, columns, max(self.protocol.budgets, default=0))


def repeat_of(dataset: Dataset, split: Split, protocol: Protocol, number: int) -> Repeat:
    """It depends on the seed and the split's number, and not on the methods."""
    (fitted, scored), seed = split, protocol.seed_of(number)
    originals = _decoy_names(dataset) if protocol.decoys else {}
    rng = np.random.default_rng([seed, 0])
    train = test = _with_decoys(dataset.table, fitted.rows, originals, rng)
    if not protocol.progressive:
        table = dataset.table if dataset.test is None else dataset.test[0]
        test = _with_decoys(table, scored.rows, originals, rng)
    training = replace(
        dataset,
        table=train,
        candidates=(*dataset.candidates, *originals),
        sample=replace(fitted, rows=np.arange(len(fitted))),
        roles={
            role: value if isinstance(value, str) else take(value, fitted.rows)
            for role, value in dataset.roles.items()
        },
        categorical=_and_copies(dataset.categorical, originals),
        text=_and_copies(dataset.text, originals),
        as_is=_and_copies(dataset.as_is, originals),
        folds=None,
        test=None,
    )
    return Repeat(protocol, number, Rows(training, test, seed), scored.y, frozenset(originals))


def _decoy_names(dataset: Dataset) -> dict[str, str]:
    """The original of each decoy, by a name that no column has."""
    taken, prefix = set(dataset.table.column_names), "decoy_"
    while any(prefix + name in taken for name in dataset.candidates):
        prefix += "_"
    return {prefix + name: name for name in dataset.candidates}


def _with_decoys(
    table: pa.Table, rows: Indices, originals: Mapping[str, str], rng: np.random.Generator
) -> pa.Table:
    """Each decoy is shuffled within `rows`, so it holds no value from the other part."""
    given = dict(zip(table.column_names, table.columns, strict=True))
    columns = {name: take(column, rows) for name, column in given.items()}
    copies = {copy: take(given[name], rng.permutation(rows)) for copy, name in originals.items()}
    return pa.table(columns | copies)


def _and_copies(names: Collection[str], originals: Mapping[str, str]) -> frozenset[str]:
    return frozenset([*names, *(copy for copy, name in originals.items() if name in names)])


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
    """`folds` is a count, a splitter, (train, test) pairs, or a label for each of `n_rows` rows."""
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
    """Positions in `sample`, which lacks the rows that have no target."""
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
