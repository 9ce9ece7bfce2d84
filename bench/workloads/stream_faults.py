"""`streamsel stream` when things go wrong: kills at random moments, and changes of concept."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

import streamsel as ss
from bench.harness import Setting, Table
from streamsel.cli import main

Batch = dict[str, Any]
CALM_ROWS, BATCH_ROWS = 100_000, 500


def _write_events(path: Path, n_rows: int) -> None:
    """A CSV whose effect moves halfway, with labels 50 events late and some broken lines."""
    rng, lines = np.random.default_rng(0), ["id,a,b,c,y"]
    a, b, c, error = rng.normal(size=(4, n_rows)).round(4)
    y = np.where(np.arange(n_rows) < n_rows // 2, 2 * a + b * c, 2 * c) + error
    for row in range(n_rows):
        lines.append(f"{row},{a[row]},{b[row]},{c[row]},")
        lines += [f"{row - 50},,,,{y[row - 50]:.4f}"] if row >= 50 else []
        lines += ["1,2,3,4,5,6"] if row % 997 == 996 else []
    path.write_text("\n".join(lines) + "\n")


def _command(folder: Path, name: str) -> None:
    files = ["-o", f"{folder}/{name}.json", "--checkpoint", f"{folder}/{name}-state.json"]
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        main(["stream", f"{folder}/events.csv", "-t", "y", "--key", "id", *files])


def kills(count: int) -> Table:
    """Each run is forked from a process that has its kernels loaded, so the kills fall in work."""

    def killed(folder: Path, name: str, seconds: float | None) -> bool:
        process = multiprocessing.get_context("fork").Process(target=_command, args=(folder, name))
        process.start()
        process.join(seconds)
        process.kill()
        process.join()
        return bool(process.exitcode)

    rng, same, tried = np.random.default_rng(0), list[bool](), 0
    with TemporaryDirectory() as name:
        _write_events((folder := Path(name)) / "events.csv", 12_000)
        _command(folder, "unbroken")
        start = time.perf_counter()
        killed(folder, "timed", None)
        seconds = time.perf_counter() - start
        while len(same) < count:
            if killed(folder, run := f"run{(tried := tried + 1)}", rng.uniform(0, seconds)):
                killed(folder, run, None)
                files = (folder / f"{one}.json" for one in (run, "unbroken"))
                same.append(len({file.read_bytes() for file in files}) == 1)
    return Table("Kills", [{"kills": count, "that end with the unbroken run's file": sum(same)}])


def _turned(rng: np.random.Generator, changed: bool, n: int) -> Batch:
    a, b = rng.normal(size=(2, n))
    return {"a": a, "b": b, "y": (-3 if changed else 3) * a > rng.logistic(size=n)}


def _replaced(rng: np.random.Generator, changed: bool, n: int) -> Batch:
    a, new, error = rng.normal(size=(3, n))
    return {"a": a, "new": new, "y": new + error} if changed else {"a": a, "y": a + error}


def _delay(make: Callable[..., Batch], followed: Callable[[Any, Batch], bool], seed: int) -> int:
    """The rows from a change, somewhere in a long window, to the first model that follows it."""
    rng = np.random.default_rng(seed)
    change = CALM_ROWS + BATCH_ROWS * int(rng.integers(60))

    def batches() -> Iterator[pa.Table]:
        for row in range(0, change + 2 * CALM_ROWS, BATCH_ROWS):
            yield pa.table(make(rng, row >= change, BATCH_ROWS))

    models, test = ss.stream(batches(), "y"), make(rng, True, 4000)
    next((model for model in models if models.rows > change and followed(model, test)), None)
    return models.rows - change


def changes(seeds: int) -> Table:
    cases: dict[str, tuple[Callable[..., Batch], Callable[[Any, Batch], bool]]] = {
        "an effect turns round, until 80% are right": (
            _turned,
            lambda model, test: np.mean((model.predict(test) > 0.5) == test["y"]) > 0.8,
        ),
        "a new column takes over, until the old one has gone": (
            _replaced,
            lambda model, _: "new" in model.columns and "a" not in model.columns,
        ),
    }
    rows = []
    for name, case in cases.items():
        delays = [_delay(*case, seed) for seed in range(seeds)]
        rows.append({"change": name, "median": float(np.median(delays)), "most": max(delays)})
    return Table(f"Rows that it takes to follow a change, {seeds} seeds", rows)


def run(setting: Setting) -> list[Table]:
    return [kills(3 if setting.quick else 20), changes(2 if setting.quick else 10)]
