"""Holding a contest: from checked options to its result."""

import platform
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from importlib import metadata
from itertools import chain
from os import PathLike
from typing import Any

from streamsel import api
from streamsel.compare import peers
from streamsel.compare.contest import FINISHED, Contest
from streamsel.compare.judging import Judge
from streamsel.compare.lineup import Lineup, learner_for
from streamsel.compare.methods import Ours
from streamsel.compare.protocol import Dataset, Protocol, dataset_of, repeats_of
from streamsel.compare.streams import STREAMS, Stream
from streamsel.connectors.opening import open_source
from streamsel.connectors.reading import Reading
from streamsel.data.progress import Progress
from streamsel.errors import StreamselError, log, unknown, warn
from streamsel.inference.roles import Roles
from streamsel.investing.spending import fraction

_PACKAGES = ("streamsel", "numpy", "scipy", "pyarrow", "numba", "scikit-learn", "river")
_PEER_PACKAGES = ("lightgbm", "abess", "skglm")


def table_of(
    data: Any, names: Sequence[str] | None, roles: Roles, uses: Mapping[str, Any]
) -> Dataset:
    """The user's data, read into memory. `uses` are the options that name columns."""
    if data is None or roles.target is None:
        raise StreamselError(
            f"Give data and its target, or a built-in stream: {', '.join(STREAMS)}."
        )
    named = {use: api.column_names(use, given) for use, given in uses.items() if given is not None}
    labels = (*named.get("categorical", ()), *named.get("text", ()))
    reading = Reading(categorical=labels) if labels and isinstance(data, str | PathLike) else None
    source = open_source(data, names=names, reading=reading)
    if key := getattr(source, "key", None):
        named["drop"] = (*named.get("drop", ()), key)
    return dataset_of(source, roles, **named)


def stream_named(name: str, data: Any, roles: Roles, uses: Mapping[str, Any]) -> Stream:
    if name not in STREAMS:
        raise unknown("stream", name, STREAMS)
    typed = roles.family != "auto" or roles.positive is not None
    if data is not None or roles.given or typed or any(uses.values()):
        raise StreamselError(
            f"The stream {name!r} has its own columns and target. Give data or a stream, not both."
        )
    return STREAMS[name]


def hold(
    data: Dataset | Stream,
    protocol: Protocol,
    methods: Any,
    learner: Any,
    *,
    options: Mapping[str, Any],
    about: Mapping[str, Any],
    progress: Progress | None,
) -> Contest:
    """`options` go to streamsel's methods, and `about` goes into the record."""
    options = {**options, "alpha": fraction("alpha", options["alpha"])}
    if isinstance(options["generate"], Iterator):  # Every run needs the generators again.
        options["generate"] = list(options["generate"])
    if isinstance(data, Stream) and data.of_rows:
        protocol = replace(protocol, progressive=True)
    repeats = repeats_of(data, protocol)
    first = next(repeats)
    train, sample = first.rows.train, first.rows.train.sample
    if sample.family.name == "cox":
        raise StreamselError("No other method has a Cox model, so durations cannot be compared.")
    entered = Lineup(sample, options, protocol.progressive).methods(methods)
    if train.text and not all(isinstance(method, Ours) for method in entered.values()):
        log.info("The other methods do not read text, so they get the remaining columns.")
    setting = {
        **about,
        "family": sample.family.name,
        "metric": peers.metric(sample.family.name),
        "n_train": len(sample),
        "n_test": len(first.y_test),
        "n_columns": len(train.candidates) - len(first.decoys),
        **asdict(protocol),
        "alpha": options["alpha"],
        "generate": bool(options["generate"]),
        **{
            role: given if isinstance(given, str) else "array"
            for role, given in train.roles.items()
        },
        "seeds": [protocol.seed_of(repeat) for repeat in range(protocol.repeats)],
        "learner": learner if isinstance(learner, str) else repr(learner),
        "versions": _versions(),
    }
    judge = Judge(protocol, learner_for(learner, sample), progress)
    try:
        judge.hold(chain([first], repeats), entered)
    except KeyboardInterrupt:
        warn("Interrupted; the table holds the repeats that had finished.")
    done = Counter(run.method for run in judge.runs)
    statuses = {
        label: FINISHED if done[label] == protocol.repeats else "interrupted" for label in entered
    }
    return Contest(setting, statuses | judge.failures, tuple(judge.runs))


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in (*_PACKAGES, *_PEER_PACKAGES):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
