"""Holding a contest: from the arguments of `compare` to its result."""

import math
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from numbers import Integral, Real
from types import SimpleNamespace
from typing import Any

import numpy as np

from streamsel import api
from streamsel.compare import scoring
from streamsel.compare.contest import FINISHED, Contest
from streamsel.compare.datasets import Dataset, Split, dataset_of
from streamsel.compare.field.linear import ridge
from streamsel.compare.isolation import Failure, Runner, limit_of, quietly
from streamsel.compare.judging import Judge
from streamsel.compare.lineup import Lineup, given_as, learner_for
from streamsel.compare.protocol import Protocol, Trial
from streamsel.compare.streams import STREAMS, Stream
from streamsel.data.progress import Progress, progress_display
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, unknown, warn
from streamsel.inference.roles import Roles
from streamsel.inference.sample import Sample
from streamsel.investing.spending import fraction, whole

_PACKAGES = "streamsel numpy scipy pyarrow numba scikit-learn river lightgbm abess skglm"
_TOY_ROWS, _TOY_VALUES = 400, 20
#: The plot's points along the columns double a contest's time, so a larger table has none unasked.
_STEPS, _STEPPED_CELLS = 4, 1_000_000


def hold(asked: SimpleNamespace) -> Contest:
    """`asked` has an attribute for each argument of `compare`."""
    protocol = _protocol(asked)
    generate = list(asked.generate) if isinstance(asked.generate, Iterator) else asked.generate
    options = {"alpha": fraction("alpha", asked.alpha), "generate": generate}
    options["independent"] = bool(asked.independent)
    datasets = _datasets(asked, protocol)
    sample, n_columns = datasets[0].sample, len(datasets[0].candidates)
    if sample.family.censored:
        raise StreamselError("No other method has a Cox model, so durations cannot be compared.")
    budgets, learner = _budgets(asked.budgets, n_columns), learner_for(asked.learner, sample)
    usual = _STEPS if len(sample) * n_columns <= _STEPPED_CELLS else 1
    steps = whole("steps", usual if asked.steps is None else asked.steps, 1)
    protocol = replace(protocol, budgets=budgets, learner=learner, steps=steps)
    runners = Lineup(sample, options, protocol).entered(asked.methods)
    splits = [
        (data, _scorable(split, protocol.metric))
        for repeat, data in enumerate(datasets)
        for split in data.splits(protocol, repeat)
    ]
    setting = {
        "target": asked.target if isinstance(asked.target, str) else None,
        "stream": asked.stream,
        "family": sample.family.name,
        "n_train": round(np.mean([len(fitted) for _, (fitted, _) in splits])),
        "n_test": round(np.mean([len(scored) for _, (_, scored) in splits])),
        "n_columns": n_columns,
        **vars(protocol),
        **{name: _recorded(vars(asked)[name]) for name in ("folds", "test", "time", "cluster")},
        "metric": scoring.heading(sample.family, protocol.metric),
        "max_seconds": limit_of(protocol.max_seconds),
        **options,
        "generate": bool(generate),
        "seeds": [protocol.seed_of(number) for number in range(len(splits))],
        "learner": asked.learner if isinstance(asked.learner, str) else repr(asked.learner),
        "versions": _versions(),
    }
    with progress_display(asked.progress) as progress:
        return Contest(setting, *_run(runners, splits, protocol, progress))


def _run(
    runners: Mapping[str, Runner],
    splits: Sequence[tuple[Dataset, Split]],
    protocol: Protocol,
    progress: Progress | None,
) -> tuple[dict[str, str], list[Json]]:
    """Each method's status, and the runs. A method that gives up sits out the later splits."""
    statuses, runs, total = dict.fromkeys(runners, "interrupted"), list[Json](), len(splits)
    try:
        for number, (data, split) in enumerate(splits):
            judge = Judge(data, split, protocol, number)
            for done, (label, runner) in enumerate(runners.items(), number * len(runners)):
                if statuses[label] != "interrupted":
                    continue
                if progress is not None:
                    progress(f"split {number + 1} of {total}: {label}", done, total * len(runners))
                if runner.cold and not number:
                    with suppress(Failure, StreamselError):
                        runner.run(_toy(data.sample, protocol), limited=False)
                try:
                    runs += list(judge.runs(label, runner))
                    statuses[label] = FINISHED if number + 1 == total else "interrupted"
                except Failure as failure:
                    statuses[label] = status = str(failure)
                    warn(f"{label} {status}{'. Raise max_seconds.' * status.startswith('timed')}")
    except KeyboardInterrupt:
        warn("Interrupted; the table holds the repeats that had finished.")
    finally:
        for runner in runners.values():
            runner.close()
    return statuses, runs


def _protocol(asked: SimpleNamespace) -> Protocol:
    if asked.stream is not None and asked.stream not in STREAMS:
        raise unknown("stream", asked.stream, STREAMS)
    if asked.order not in ("random", "given"):
        raise unknown("order", asked.order, ["random", "given"])
    limit = asked.max_seconds
    if limit is not None and not (isinstance(limit, Real) and float(limit) > 0):
        raise StreamselError(f"max_seconds must be a number above 0, not {limit!r}.")
    progressive = bool(asked.progressive or (asked.stream and STREAMS[asked.stream].of_rows))
    own = [name for name in ("folds", "test") if vars(asked)[name] is not None]
    if len(rivals := own + ["progressive"] * progressive) > 1:
        raise StreamselError(f"{' and '.join(rivals)} each say which rows are scored. Give one.")
    if progressive and asked.budgets is not None:
        raise StreamselError("A stream of rows has no best columns, so it takes no budgets.")
    repeats = (1 if own else 5) if asked.repeats is None else asked.repeats
    metric = given_as(asked.metric)
    return Protocol(
        repeats=whole("repeats", repeats, 1),
        holdout=fraction("holdout", asked.holdout),
        decoys=bool(asked.decoys),
        order=asked.order,
        progressive=progressive,
        max_seconds=None if limit is None else float(limit),
        seed=whole("seed", asked.seed, 0),
        metric=metric.lower().replace("-", "_") if isinstance(metric, str) else metric,
    )


def _datasets(asked: SimpleNamespace, protocol: Protocol) -> list[Dataset]:
    """One for each repeat: the user's table every time, or fresh draws from a stream."""
    roles = Roles(
        asked.target, asked.family, asked.positive, cluster=asked.cluster, time=asked.time
    )
    lists = {use: vars(asked)[use] for use in ("drop", "categorical", "text", "as_is", "truth")}
    uses = {use: api.column_names(use, names) for use, names in lists.items() if names is not None}
    if asked.stream is None:
        if asked.data is None or asked.target is None:
            streams = ", ".join(STREAMS)
            raise StreamselError(f"Give data and its target, or a built-in stream: {streams}.")
        folds = list(asked.folds) if isinstance(asked.folds, Iterator) else asked.folds
        data = dataset_of(asked.data, roles, uses, asked.names, folds, asked.test)
        return [data] * protocol.repeats
    of_data = (asked.data, asked.positive, asked.folds, asked.test, *roles.given)
    typed = asked.family != "auto" or asked.order == "given" or any(uses.values())
    if typed or any(value is not None for value in of_data):
        raise StreamselError(
            f"The stream {asked.stream!r} has its own rows, columns, order and target. "
            "Give data or a stream, not both."
        )
    return [_drawn(STREAMS[asked.stream], protocol.seed_of(n)) for n in range(protocol.repeats)]


def _drawn(stream: Stream, seed: int) -> Dataset:
    drawn = stream.draw(seed=seed)
    roles, truth = Roles(drawn.y, stream.family), [f"x{position}" for position in drawn.signals]
    with quietly():
        return replace(dataset_of(drawn.X, roles, {"truth": truth}), arrival=stream.arrival)


def _toy(sample: Sample, protocol: Protocol) -> Trial:
    """A small trial with the same kind of target, in which there is something to find."""
    rng = np.random.default_rng(0)
    y = rng.permutation(np.resize(np.unique(sample.y)[:_TOY_VALUES], _TOY_ROWS))
    x = rng.normal(size=(_TOY_ROWS, 3)) + (y / y.std())[:, None]
    with quietly():
        toy = dataset_of(x, Roles(y, sample.family), {})
    return Judge(toy, (toy.sample, toy.sample), protocol, 0).trial()


def _budgets(given: Any, n_columns: int) -> tuple[int, ...]:
    """Distinct counts of columns, in rising order. A share is rounded up."""
    counts = set()
    for budget in () if given is None else np.ravel(np.array(given, object)):
        if isinstance(budget, Real) and 0 < float(budget) < 1:
            counts.add(math.ceil(round(float(budget) * n_columns, 9)))
        else:
            counts.add(whole("A budget that is no share below 1", budget, 1))
    return tuple(sorted(counts))


def _scorable(split: Split, metric: scoring.Metric | None) -> Split:
    """The split, unless a named metric is unknown, or undefined on the rows that are scored."""
    fitted, scored = split
    if not callable(metric):
        constant = ridge(np.empty((len(fitted), 0)), fitted.y, bool(fitted.classes))
        means = constant(np.empty((len(scored), 0)))
        if math.isnan(scoring.score(fitted.family, metric, scored.y, means)):
            raise StreamselError(
                f"The target has one value in the {len(scored):,} rows that one split scores, so "
                "they have no AUC or R². Give fewer folds, or a metric such as accuracy or rmse."
            )
    return split


def _recorded(value: Any) -> str | int | None:
    """A name or a count as it is, and any other value as "given"."""
    if isinstance(value, Integral):
        return int(value)
    return value if value is None or isinstance(value, str) else "given"


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
