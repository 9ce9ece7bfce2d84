"""One split of a table, and each method's score, size and time on it."""

import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel import api
from streamsel.compare import peers
from streamsel.data.frame import Floats, take
from streamsel.data.source import Source
from streamsel.errors import StreamselError, log, warn
from streamsel.inference.target import encode_target

_WARM_UP_ROWS = 200


@dataclass(frozen=True)
class Split:
    """The candidate columns and the coded target, of the rows to fit and the rows to score."""

    train: pa.Table
    test: pa.Table
    y_train: Floats
    y_test: Floats
    family: str
    categorical: Sequence[str]
    text: Sequence[str]
    seed: int

    @cached_property
    def prepared(self) -> tuple[Floats, Floats]:
        if self.text:
            log.info("The other packages do not read text, so they get the remaining columns.")
        train, test = (table.drop_columns(list(self.text)) for table in (self.train, self.test))
        return peers.prepare(train, test, categorical=self.categorical)


@dataclass(frozen=True)
class Entry:
    method: str
    score: float = math.nan
    terms: int | None = None
    seconds: float = math.nan

    def cells(self) -> tuple[str, ...]:
        if math.isnan(self.seconds):
            return self.method, "failed", "", ""
        terms = "-" if self.terms is None else f"{self.terms:,}"
        return self.method, f"{self.score:.4f}", terms, f"{self.seconds:.2f}"


def split(
    source: Source,
    target: str,
    share: float,
    *,
    family: str,
    positive: str | None,
    drop: Sequence[str],
    categorical: Sequence[str],
    text: Sequence[str],
    seed: int,
) -> Split:
    if not 0 < share < 1:
        raise StreamselError(f"--holdout must be a share between 0 and 1, not {share:g}.")
    source.schema([*drop, *categorical, *text])  # Refuses an unknown name.
    coded = encode_target(source.read([target])[0], name=target, family=family, positive=positive)
    barred = {target, *drop}
    columns = source.read([name for name in source.names if name not in barred])
    if not columns.num_columns:
        raise StreamselError(f"The data has no column besides {target!r} to compare methods on.")
    order = np.random.default_rng(seed).permutation(len(coded.y))
    scored, fitted = map(np.sort, np.split(order, [round(share * len(order))]))
    if len(scored) < 2 or len(np.unique(coded.y[fitted])) < max(2, len(coded.classes)):
        raise StreamselError(
            f"{len(order):,} rows are too few to split: both parts need rows, and the part that is "
            f"fitted needs every class of {target!r}. Give more rows, or another --holdout."
        )
    rows = np.flatnonzero(coded.kept)
    train, test = (
        pa.table([take(c, rows[part]) for c in columns.columns], names=columns.column_names)
        for part in (fitted, scored)
    )
    labels, words = (
        [name for name in given if name not in barred] for given in (categorical, text)
    )
    y = coded.y
    return Split(train, test, y[fitted], y[scored], coded.family.name, labels, words, seed)


def by_rule(split: Split, rule: str, *, alpha: float, generate: bool) -> Entry:
    """The time is that of a second run, as the first may have kernels to load or compile."""
    options: dict[str, Any] = {
        "rule": rule,
        "alpha": alpha,
        "generate": generate,
        "family": split.family,
        "categorical": split.categorical,
        "text": split.text,
        "seed": split.seed,
    }
    # The classes are codes here, so notes on them would only mislead.
    level = log.level
    log.setLevel("WARNING")
    try:
        for limit in (1.0, None):
            started = time.perf_counter()
            with warnings.catch_warnings(action=None if limit is None else "ignore"):
                model = api.select(split.train, split.y_train, max_seconds=limit, **options)
            seconds = time.perf_counter() - started
            if model.trail.stopped.startswith("Interrupted"):
                raise KeyboardInterrupt
    finally:
        log.setLevel(level)
    score = peers.score(split.family, split.y_test, model.predict(split.test))
    return Entry(f"streamsel, {rule}", score, len(model.terms), seconds)


def by_peer(split: Split, peer: peers.Peer) -> Entry:
    """The time leaves out preparing the columns, importing the package and compiling it."""
    x_train, x_test = split.prepared
    rng = np.random.default_rng(0)
    toy_x, toy_y = rng.normal(size=(_WARM_UP_ROWS, 3)), np.resize([0.0, 1.0], _WARM_UP_ROWS)
    try:
        peer.fit(toy_x + toy_y[:, None], toy_y, split.family)
        started = time.perf_counter()
        fitted = peer.fit(x_train, split.y_train, split.family, seed=split.seed)
        seconds = time.perf_counter() - started
        score = peers.score(split.family, split.y_test, fitted.predict(x_test))
    except Exception as error:  # One package's failure must not lose the others' results.
        warn(f"{peer.name} failed: {' '.join(str(error).split())[:300] or type(error).__name__}")
        return Entry(peer.name)
    return Entry(peer.name, score, fitted.terms, seconds)
