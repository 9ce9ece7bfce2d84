"""`ss.stream` on rows that do not change: its speed, its memory, pure noise, and real tables."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.signal import lfilter

import streamsel as ss
from bench.harness import Setting, Table, in_fresh_process, peak_megabytes
from bench.tasks import SUITE
from streamsel.compare.scoring import Scorer

WIDTH, BATCH_ROWS, FEWEST_ROWS = 20, 50_000, 3000


class Batches:
    """Every column, and the target's noise, is an AR(1) series. `seconds` went on making them."""

    def __init__(self, n_rows: int, seed: int, *, persistence: float, signal: bool) -> None:
        self._n_rows, self._seed = n_rows, seed
        self._persistence, self._signal = persistence, signal
        self.seconds = 0.0

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        rng, state = np.random.default_rng(self._seed), np.zeros((WIDTH + 1, 1))
        for _ in range(self._n_rows // BATCH_ROWS):
            start = time.process_time()
            X = rng.standard_normal((WIDTH + 1, BATCH_ROWS))
            if self._persistence:
                X, state = lfilter([1], [1, -self._persistence], X, zi=state)
            if self._signal:
                X[WIDTH] += X[0] + X[1] * X[2] / 2 + (X[3] > 0)
            self.seconds += time.process_time() - start
            yield pa.record_batch(list(X), names=[*(f"x{j}" for j in range(WIDTH)), "y"])


def endless(n_rows: int) -> dict[str, Any]:
    list(ss.stream(Batches(BATCH_ROWS, 1, persistence=0.0, signal=True), "y"))  # Loads the kernels.
    batches, early = Batches(n_rows, 0, persistence=0.0, signal=True), 0.0
    start, models = time.process_time(), ss.stream(batches, "y")
    for model in models:
        early = peak_megabytes() if models.rows <= n_rows // 10 else early
        terms = len(model.terms)
    return {
        "rows": models.rows,
        "rows a CPU second": round(n_rows / (time.process_time() - start - batches.seconds)),
        "peak MB after a tenth": early,
        "peak MB at the end": peak_megabytes(),
        "terms": terms,
    }


def on_noise(n_rows: int, streams: int) -> Table:
    rows = []
    for persistence in (0.0, 0.9):
        selecting = 0
        for seed in range(streams):
            models = ss.stream(Batches(n_rows, seed, persistence=persistence, signal=False), "y")
            selecting += any(model.trail.discoveries for model in models)
        rows.append({"AR": persistence, "streams": streams, "that ever select a term": selecting})
    return Table(f"Streams of {n_rows:,} rows of pure noise", rows)


def on_tables(setting: Setting, seeds: int) -> Table:
    """The suite's longer tables, shuffled. The last model is scored on the held-out quarter."""
    rows = []
    for task in (task for task in SUITE if len(setting.table(task.name)) >= FEWEST_ROWS):
        found = []
        for seed in range(seeds):
            train, test = task.tables(setting, seed)
            start = time.process_time()
            with warnings.catch_warnings(action="ignore", category=ss.StreamselWarning):
                *_, model = ss.stream(train, task.target, family=task.family)
            seconds, y = time.process_time() - start, task.arrays(train, test)[3]
            score = Scorer(task.family)(y, model.predict(test))
            found.append((score, len(model.terms), seconds))
        means = zip(("score", "terms", "CPU seconds"), np.mean(found, axis=0), strict=True)
        rows.append({"table": task.name, **dict(means)})
    rows.append(
        {"table": "mean"} | {key: np.mean([r[key] for r in rows]) for key in [*rows[0]][1:]}
    )
    return Table(f"R² or AUC of a stream's last model, mean of {seeds} orders", rows)


def run(setting: Setting) -> list[Table]:
    speed = in_fresh_process(endless, 2_000_000 if setting.quick else 10_000_000)
    noise = on_noise(1_000_000, 2 if setting.quick else 20)
    real = [on_tables(setting, 1 if setting.quick else 3)] if setting.data else []
    return [Table("One stream with a slope, a product and a step", [speed]), noise, *real]
