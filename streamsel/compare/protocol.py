"""A contest's protocol: its options, its data in memory, and the rows to fit and to score."""

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral, Real
from os import PathLike
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn import model_selection

from streamsel.api import column_names
from streamsel.compare.isolation import quietly
from streamsel.compare.methods import given_as, learner_for
from streamsel.compare.scoring import Scorer
from streamsel.compare.streams import STREAMS
from streamsel.connectors import Reading, open_source
from streamsel.connectors.iterator import repeatable
from streamsel.data.frame import as_labels
from streamsel.errors import StreamselError, fraction, unknown, whole
from streamsel.inference.roles import Roles, as_column
from streamsel.inference.sample import Sample, first_sample, later_sample
from streamsel.kernels.block import Indices

#: The rows that are fitted, and those that are scored.
Split = tuple[Sample, Sample]

#: Splits drawn in search of one that leaves every class in the training rows.
_MOST_DRAWS = 20
#: The plot's points along the columns double a contest's time, so a larger table has none unasked.
_STEPS, _STEPPED_CELLS = 4, 1_000_000


class Dataset:
    """`table` holds the `candidates`, and any column that `roles` names.

    `uses` are the columns given as "drop", "categorical", "text", "as_is" and "truth".
    """

    def __init__(
        self,
        data: Any,
        roles: Roles,
        uses: Mapping[str, Sequence[str]],
        names: Sequence[str] | None = None,
        folds: Any = None,
        test: Any = None,
    ) -> None:
        drop, categorical, text = (uses.get(use, ()) for use in ("drop", "categorical", "text"))
        labels, vouched = (*categorical, *text), uses.get("as_is", ())
        is_file = isinstance(data, str | PathLike)
        reading = Reading(categorical=labels) if labels and is_file else None
        source = repeatable(open_source(data, names=names, reading=reading))
        source.schema([*drop, *labels, *set(vouched) - {roles.target_name}])  # Refuses strangers.
        read = roles.read(source)
        barred = {*drop, *roles.names.values(), getattr(source, "key", None)}
        self.folds = list(folds) if isinstance(folds, Iterator) else folds
        if isinstance(folds, str):
            barred.add(folds)
            self.folds = source.read([folds]).column(0)
        self.candidates = tuple(name for name in source.names if name not in barred)
        if not self.candidates:
            raise StreamselError("The data has no column besides the target to compare methods on.")
        self.truth = frozenset(uses["truth"]) if "truth" in uses else None
        if self.truth and (strangers := self.truth - set(self.candidates)):
            raise unknown("candidate column", min(strangers), self.candidates)
        self.roles = {r: roles.names.get(r, read[r][1]) for r in read if r != "target"}
        named = dict.fromkeys(value for value in self.roles.values() if isinstance(value, str))
        self.table, self.sample = source.read([*self.candidates, *named]), first_sample(read, roles)
        as_is = {"target" if name == roles.target_name else name for name in vouched}
        self.uses = {"categorical": {*categorical}, "text": {*text}, "as_is": as_is}
        #: The table and the target of the rows to score, which without `test` are among its own.
        self.test_table, self.test = self.table, self.sample
        if test is None:
            return
        if not isinstance(test, tuple) and not isinstance(roles.target, str):
            raise StreamselError("The target is no column, so give test as a pair (X, y).")
        rows, target = test if isinstance(test, tuple) else (test, roles.target)
        schema = source.schema([*self.table.column_names, *[target] * isinstance(target, str)])
        later = repeatable(open_source(rows, names=names, schema=schema))
        self.test = later_sample(Roles(target).read(later), self.sample.family, self.sample.classes)
        self.test_table = later.read([*self.candidates, *(n for n in named if n in later.names)])


class Protocol(SimpleNamespace):
    """An attribute for each argument of `compare`, checked and with its default filled in."""

    def __init__(self, **asked: Any) -> None:
        super().__init__(**asked)
        if self.stream is not None and self.stream not in STREAMS:
            raise unknown("stream", self.stream, STREAMS)
        if self.order not in ("random", "given"):
            raise unknown("order", self.order, ["random", "given"])
        limit = self.max_seconds
        if limit is not None and not (isinstance(limit, Real) and float(limit) > 0):
            raise StreamselError(f"max_seconds must be a number above 0, not {limit!r}.")
        of_rows = self.stream is not None and STREAMS[self.stream].of_rows
        self.progressive = bool(asked["progressive"]) or of_rows
        own = [name for name in ("folds", "test") if asked[name] is not None]
        if len(rivals := own + ["progressive"] * self.progressive) > 1:
            raise StreamselError(
                f"{' and '.join(rivals)} each say which rows are scored. Give one."
            )
        if self.progressive and asked["budgets"] is not None:
            raise StreamselError("A stream of rows has no best columns, so it takes no budgets.")
        repeats = (1 if own else 5) if asked["repeats"] is None else asked["repeats"]
        self.repeats, self.seed = whole("repeats", repeats, 1), whole("seed", asked["seed"], 0)
        self.holdout, self.decoys = fraction("holdout", asked["holdout"]), bool(asked["decoys"])
        generate = list(self.generate) if isinstance(self.generate, Iterator) else self.generate
        #: What each of streamsel's methods is given.
        self.options = {"alpha": fraction("alpha", self.alpha), "generate": generate}
        self.options["independent"] = bool(self.independent)

        self.datasets = self._datasets()
        sample, self.n_columns = self.datasets[0].sample, len(self.datasets[0].candidates)
        if sample.family.censored:
            raise StreamselError(
                "No other method has a Cox model, so durations cannot be compared."
            )
        if isinstance(metric := given_as(asked["metric"]), str):
            metric = metric.lower().replace("-", "_")
        self.sample, self.metric, self.score = sample, metric, Scorer(sample.family, metric)
        self.budgets = _budgets(asked["budgets"], self.n_columns)
        self.common_learner = learner_for(self.learner, sample)
        usual = _STEPS if len(sample) * self.n_columns <= _STEPPED_CELLS else 1
        self.steps = whole("steps", usual if asked["steps"] is None else asked["steps"], 1)

    def seed_of(self, number: int) -> int:
        """Unrelated to the seeds of other splits, also in a contest with the next `seed`."""
        return int(np.random.SeedSequence([self.seed, number]).generate_state(1)[0] >> 1)

    def splits(self) -> Iterator[tuple[Dataset, Split]]:
        for repeat, data in enumerate(self.datasets):
            sample, seed, times = data.sample, self.seed_of(repeat), data.sample.dependence.times
            if self.progressive:
                ordered = sample if times is None else sample.take(np.argsort(times, kind="stable"))
                yield data, (ordered, ordered)
            elif self.test is not None:
                yield data, (sample, data.test)
            elif self.folds is not None:
                yield from ((data, s) for s in _in_folds(sample, data.folds, len(data.table), seed))
            else:
                earlier = self.holdout * repeat / self.repeats
                yield data, _held_out(sample, self.holdout, seed, earlier)

    def _datasets(self) -> list[Dataset]:
        """One for each repeat: the user's table every time, or fresh draws from a stream."""
        roles = Roles(self.target, self.family, self.positive, cluster=self.cluster, time=self.time)
        lists = {use: vars(self)[use] for use in ("drop", "categorical", "text", "as_is", "truth")}
        uses = {use: column_names(use, names) for use, names in lists.items() if names is not None}
        if self.stream is None:
            if self.data is None or self.target is None:
                streams = ", ".join(STREAMS)
                raise StreamselError(f"Give data and its target, or a built-in stream: {streams}.")
            data = Dataset(self.data, roles, uses, self.names, self.folds, self.test)
            return [data] * self.repeats
        of_data = (self.data, self.positive, self.folds, self.test, *roles.given)
        typed = self.family != "auto" or self.order == "given" or any(uses.values())
        if typed or any(value is not None for value in of_data):
            raise StreamselError(
                f"The stream {self.stream!r} has its own rows, columns, order and target. "
                "Give data or a stream, not both."
            )
        stream = STREAMS[self.stream]
        tables = (stream.draw(seed=self.seed_of(repeat)) for repeat in range(self.repeats))
        with quietly():
            return [
                Dataset(t.X, Roles(t.y, stream.family), {"truth": [f"x{j}" for j in t.signals]})
                for t in tables
            ]


def _budgets(given: Any, n_columns: int) -> tuple[int, ...]:
    """Distinct counts of columns, in rising order. A share is rounded up."""
    counts = set()
    for budget in () if given is None else np.ravel(np.array(given, object)):
        if isinstance(budget, Real) and 0 < float(budget) < 1:
            counts.add(math.ceil(round(float(budget) * n_columns, 9)))
        else:
            counts.add(whole("A budget that is no share below 1", budget, 1))
    return tuple(sorted(counts))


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
