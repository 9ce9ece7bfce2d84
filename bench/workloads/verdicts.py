"""`ss.rank` on planted causes with near-copies, and its time beside that of `select`."""

import time
import warnings
from collections import Counter
from typing import Any

import numpy as np

import streamsel as ss
from bench.harness import Setting, Table
from bench.tasks import SUITE, Task

_ROWS, _COLUMNS, _CAUSES, _COPIED, _COPIES, _CORRELATION = 2000, 300, 14, 5, 3, 0.995


def run(setting: Setting) -> list[Table]:
    runs, tasks = (2, SUITE[:2]) if setting.quick else (30, SUITE)
    with warnings.catch_warnings(action="ignore", category=ss.StreamselWarning):
        found = [planted(family, runs) for family in ("gaussian", "binomial")]
        times = [seconds(task, setting) for task in tasks]
    title = f"{_CAUSES} causes among {_COLUMNS} columns, {runs} runs"
    return [Table(title, found), Table("CPU seconds", times)]


def draw(family: str, seed: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Columns whose names tell what they are, in a random order, and a target."""
    rng = np.random.default_rng(seed)
    causes = rng.normal(size=(_CAUSES, _ROWS))
    columns = {f"cause {j}": values for j, values in enumerate(causes)}
    for j in range(_COPIED):
        for copy in range(_COPIES):
            blur = rng.normal(0, np.sqrt(1 - _CORRELATION**2), _ROWS)
            columns[f"copy {j} {copy}"] = _CORRELATION * causes[j] + blur
    columns |= {f"noise {j}": rng.normal(size=_ROWS) for j in range(_COLUMNS - len(columns))}
    signal = rng.permutation(np.linspace(0.3, 1.0, _CAUSES)) @ causes
    y = signal + rng.logistic(size=_ROWS)
    shuffled = {name: columns[name] for name in rng.permutation(list(columns)).tolist()}
    return shuffled, y > 0 if family == "binomial" else y


def planted(family: str, runs: int) -> dict[str, Any]:
    counts = Counter[tuple[str, str]]()
    for seed in range(runs):
        ranking = ss.rank(*draw(family, seed)).to_pylist()
        counts.update((row["column"].split()[0], row["verdict"]) for row in ranking)
    claims = Counter(kind for kind, verdict in counts.elements() if verdict != "no evidence")
    found = counts["cause", "needed"] + counts["cause", "interchangeable"]
    return {
        "family": family,
        "causes needed or interchangeable": found / runs,
        "copies called needed, per copied cause": counts["copy", "needed"] / (runs * _COPIED),
        "share of claims about noise": claims["noise"] / claims.total(),
    }


def seconds(task: Task, setting: Setting) -> dict[str, Any]:
    """The lesser of two runs each, since the first may load compiled code."""
    train, spent = task.tables(setting, 0)[0], dict[str, float]()
    for function in 2 * (ss.select, ss.rank):
        started, name = time.process_time(), function.__name__
        function(train, task.target, family=task.family)
        spent[name] = min(time.process_time() - started, spent.get(name, np.inf))
    return {"table": task.name, **spent, "ratio": spent["rank"] / spent["select"]}
