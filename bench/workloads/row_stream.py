"""`ss.stream` on Arrow batches of 20 numeric columns: its speed, its memory, and pure noise."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.signal import lfilter

import streamsel as ss
from bench.harness import Setting, Table, in_fresh_process, peak_megabytes

WIDTH, BATCH_ROWS = 20, 50_000


class Batches:
    """Every column, and the target's noise, is an AR(1) series. `seconds` went on making them."""

    def __init__(self, n_rows: int, seed: int, *, persistence: float, signal: bool) -> None:
        self._n_rows, self._seed, self._persistence, self._signal = (
            n_rows,
            seed,
            persistence,
            signal,
        )
        self.seconds = 0.0

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        rng, state = np.random.default_rng(self._seed), np.zeros((WIDTH + 1, 1))
        for _ in range(self._n_rows // BATCH_ROWS):
            start = time.perf_counter()
            X = rng.standard_normal((WIDTH + 1, BATCH_ROWS))
            if self._persistence:
                X, state = lfilter([1], [1, -self._persistence], X, zi=state)
            if self._signal:
                X[WIDTH] += X[0] + X[1] * X[2] / 2 + (X[3] > 0)
            self.seconds += time.perf_counter() - start
            yield pa.record_batch(list(X), names=[*(f"x{j}" for j in range(WIDTH)), "y"])


def endless(n_rows: int) -> dict[str, Any]:
    list(ss.stream(Batches(BATCH_ROWS, 1, persistence=0.0, signal=True), "y"))  # Loads the kernels.
    batches, early = Batches(n_rows, 0, persistence=0.0, signal=True), 0.0
    start, models = time.perf_counter(), ss.stream(batches, "y")
    for model in models:
        early = peak_megabytes() if models.rows <= n_rows // 10 else early
        terms = len(model.terms)
    return {
        "rows": models.rows,
        "rows a second": round(n_rows / (time.perf_counter() - start - batches.seconds)),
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


def run(setting: Setting) -> list[Table]:
    speed = in_fresh_process(endless, 5_000_000 if setting.quick else 50_000_000)
    noise = on_noise(1_000_000, 2 if setting.quick else 30)
    return [Table("One stream with a slope, a product and a step", [speed]), noise]
