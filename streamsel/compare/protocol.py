"""The protocol: the rows, decoys and order of columns of each repeat, and what a method may see."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.compare.encoding import Encoded, encode
from streamsel.compare.field.grafting import Folds
from streamsel.compare.streams import ANYWHERE, Stream
from streamsel.connectors.opening import open_source
from streamsel.data.frame import Floats, take
from streamsel.data.source import Numbered, Source
from streamsel.errors import StreamselError, unknown
from streamsel.inference.family import family_named
from streamsel.inference.roles import Roles
from streamsel.inference.sample import Sample, first_sample
from streamsel.investing.spending import fraction, whole
from streamsel.kernels.block import Indices

#: Splits drawn in search of one that leaves every class in the training rows.
_MOST_DRAWS = 20
_INNER_FOLDS, _INNER_SHARE = 3, 0.25


@dataclass(frozen=True)
class Protocol:
    """The options of `compare` that say how methods are tried."""

    repeats: int
    holdout: float
    decoys: bool
    steps: int
    progressive: bool
    max_seconds: float | None
    seed: int

    def __post_init__(self) -> None:
        checked = {
            "repeats": whole("repeats", self.repeats, 1),
            "steps": whole("steps", self.steps, 1),
            "seed": whole("seed", self.seed, 0),
            "holdout": fraction("holdout", self.holdout),
        }
        if (limit := self.max_seconds) is not None:
            if not (isinstance(limit, Real) and 0 < limit < np.inf):
                raise StreamselError(f"max_seconds must be a number above 0, not {limit!r}.")
            checked["max_seconds"] = float(limit)
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def seed_of(self, repeat: int) -> int:
        """Unrelated to the seeds of other repeats, also in a contest with the next `seed`."""
        return int(np.random.SeedSequence([self.seed, repeat]).generate_state(1)[0] >> 1)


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
    truth: frozenset[str] | None = None
    arrival: tuple[float, float] = ANYWHERE


def dataset_of(
    source: Source,
    roles: Roles,
    *,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    text: Sequence[str] = (),
    truth: Sequence[str] | None = None,
) -> Dataset:
    if not source.repeatable:
        blocks = ((shard.names, shard.load()) for shard in source.shards())
        columns = {name: block.column(i) for names, block in blocks for i, name in enumerate(names)}
        source = open_source(pa.table(columns))
    source.schema([*drop, *categorical, *text])  # Refuses an unknown name.
    read = roles.read(source)
    barred = {*drop, *roles.names.values()}
    candidates = tuple(name for name in source.names if name not in barred)
    if not candidates:
        raise StreamselError("The data has no column besides the target to compare methods on.")
    if strangers := set(truth or ()) - set(candidates):
        raise unknown("candidate column", min(strangers), candidates)
    given = {role: roles.names.get(role, read[role][1]) for role in read if role != "target"}
    named = dict.fromkeys(value for value in given.values() if isinstance(value, str))
    return Dataset(
        source.read([*candidates, *named]),
        candidates,
        first_sample(read, roles),
        given,
        frozenset(categorical),
        frozenset(text),
        None if truth is None else frozenset(truth),
    )


def drawn_from(stream: Stream, seed: int) -> Dataset:
    drawn, family = stream.draw(seed=seed), family_named(stream.family)
    names = tuple(Numbered(range(drawn.X.shape[1])))
    sample = Sample(np.arange(len(drawn.y)), drawn.y, family, (0, 1) if family.has_classes else ())
    truth = frozenset(names[position] for position in drawn.signals)
    table = pa.table(list(drawn.X.T), names=list(names))
    return Dataset(table, names, sample, {}, truth=truth, arrival=stream.arrival)


@dataclass(frozen=True, eq=False)
class Rows:
    """A repeat's training rows with their target, and its test rows without theirs."""

    train: Dataset
    test: pa.Table
    seed: int

    @cached_property
    def encoded(self) -> Encoded:
        """Every candidate but the texts, which only streamsel reads."""
        train = self.train
        names = [name for name in train.candidates if name not in train.text]
        tables = train.table.select(names), self.test.select(names)
        return encode(*tables, categorical=train.categorical)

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

    @property
    def sample(self) -> Sample:
        return self.rows.train.sample


@dataclass(frozen=True, eq=False)
class Repeat:
    """One split, with what only the judge knows: the test rows' target, and the decoys."""

    number: int
    rows: Rows
    y_test: Floats
    decoys: frozenset[str]

    def trial(self, order: int = 0, share: float = 1.0) -> Trial:
        """The first `share` of the columns, in the random order that has this number."""
        train = self.rows.train
        places = np.random.default_rng([self.rows.seed, 1, order]).random(len(train.candidates))
        signals = np.array([name in (train.truth or ()) for name in train.candidates])
        places[signals] = np.interp(places[signals], ANYWHERE, train.arrival)
        arriving = np.argsort(places)[: max(1, round(share * len(places)))]
        return Trial(self.rows, [train.candidates[position] for position in arriving])


def repeats_of(data: Dataset | Stream, protocol: Protocol) -> Iterator[Repeat]:
    """Each is made when it is needed, and depends on the seed and not on the methods."""
    for number in range(protocol.repeats):
        seed = protocol.seed_of(number)
        dataset = drawn_from(data, seed) if isinstance(data, Stream) else data
        fitted, scored = _split(dataset.sample, protocol, number)
        originals = _decoy_names(dataset) if protocol.decoys else {}
        rng = np.random.default_rng([seed, 0])
        train = _with_decoys(dataset.table, fitted.rows, originals, rng)
        test = train
        if not protocol.progressive:
            test = _with_decoys(dataset.table, scored.rows, originals, rng)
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
        )
        yield Repeat(number, Rows(training, test, seed), scored.y, frozenset(originals))


def _split(sample: Sample, protocol: Protocol, repeat: int) -> tuple[Sample, Sample]:
    """With times, the latest rows are scored, and each further repeat ends a little earlier."""
    times = sample.dependence.times
    if protocol.progressive:
        ordered = sample if times is None else sample.take(np.argsort(times, kind="stable"))
        return ordered, ordered
    if times is not None and repeat:
        sample = sample.split(protocol.holdout * repeat / protocol.repeats, 0)[0]
    for draw in range(_MOST_DRAWS):
        fitted, scored = sample.split(protocol.holdout, protocol.seed_of(repeat) + draw)
        if len(np.unique(fitted.y)) >= max(2, len(sample.classes)) and np.ptp(scored.y):
            return fitted, scored
    raise StreamselError(
        f"Cannot split {len(sample):,} rows so that the target varies in both parts, and the part "
        "that is fitted has every class. Give more rows, or another holdout."
    )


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
