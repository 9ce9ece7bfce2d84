"""Streaming selectors on six real tables, by `ss.compare` with ten repeats and decoys.

Each method's runs on each table are kept in contest-runs/ under --out. Delete a file there to run
it again. A repeat does not depend on who else runs, so kept runs pair with new ones.
"""

import pickle
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

import streamsel as ss
from bench.harness import Setting, Skipped, Table
from bench.tasks import Task
from streamsel.compare.contest import Contest
from streamsel.compare.lineup import FIELD

TASKS = (
    Task("madelon", "y", "binomial"),
    Task("arcene", "y", "binomial"),
    Task("allaml", "y", "binomial"),
    Task("colon", "y", "binomial"),
    Task("riboflavin", "y", "gaussian"),
    Task("spambase", "spam", "binomial"),
)
METHODS = ("streamsel", "smooth", *FIELD, "lasso", "lightgbm")
#: The figures that are shown for each table, with their decimals.
_SHOWN = {"score": 3, "common": 3, "columns": 1, "decoys": 1, "stability": 2, "seconds": 2}


def run(setting: Setting) -> list[Table]:
    tasks = TASKS[3:5] if setting.quick else TASKS
    found = {task.name: contest(task, setting).table.to_pylist() for task in tasks}
    return [_by_table(found, figure, decimals) for figure, decimals in _SHOWN.items()] + [
        _by_table(found, "difference", 3, "score minus streamsel's")
    ]


def contest(task: Task, setting: Setting, methods: Sequence[str] = METHODS) -> Contest:
    repeats, folder = 2 if setting.quick else 10, setting.out / "contest-runs"
    paths = {method: folder / f"{task.name}-{method}-{repeats}.pickle" for method in methods}
    if lacking := [method for method, path in paths.items() if not path.exists()]:
        options = {"repeats": repeats, "steps": 1, "learner": "forest", "family": task.family}
        with warnings.catch_warnings(action="ignore", category=ss.StreamselWarning):
            held = ss.compare(setting.table(task.name), task.target, methods=lacking, **options)
        if "interrupted" in held.statuses.values():
            raise KeyboardInterrupt
        if len(held.statuses) < len(lacking):
            raise Skipped("needs scikit-learn and LightGBM")
        folder.mkdir(exist_ok=True)
        for method, (label, status) in zip(lacking, held.statuses.items(), strict=True):
            runs = [run for run in held._runs if run.method == label]
            paths[method].write_bytes(pickle.dumps(Contest(held.setting, {label: status}, runs)))
    parts = [pickle.loads(path.read_bytes()) for path in paths.values()]
    statuses = {label: status for part in parts for label, status in part.statuses.items()}
    return Contest(parts[0].setting, statuses, [run for part in parts for run in part._runs])


def _by_table(
    found: dict[str, list[dict[str, Any]]], figure: str, decimals: int, title: str = ""
) -> Table:
    def cell(row: dict[str, Any]) -> str:
        if row[figure] is None:
            return "" if row["repeats"] else row["status"]
        error = row.get(f"{figure}_se") if figure != "common" else None
        return f"{row[figure]:.{decimals}f}" + (f" ± {error:.{decimals}f}" if error else "")

    rows = []
    for results in zip(*found.values(), strict=True):
        values = [row[figure] for row in results]
        mean = None if None in values else f"{np.mean(values):.{decimals}f}"
        cells = dict(zip(found, map(cell, results), strict=True))
        rows.append({"method": results[-1]["method"], **cells, "mean": mean})
    return Table(title or figure, rows)
