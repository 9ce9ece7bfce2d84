"""Streaming selectors on six real tables, by `ss.compare` with ten repeats and decoys.

Each method's runs on each table are kept in contest-runs/ under --out. Delete a file there to run
it again. A repeat does not depend on who else runs, so kept runs pair with new ones.
"""

import pickle
import warnings
from collections.abc import Sequence
from dataclasses import replace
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
METHODS = ("streamsel", "smooth", *FIELD)
#: The figures that are shown, with their titles and decimals.
_SHOWN = {
    "score": ("Score of the method's own model", 3),
    "decoys": ("Decoys picked", 1),
    "columns": ("Columns picked", 1),
    "common": ("Score of a forest on the columns picked", 3),
    "stability": ("Stability across orders", 2),
}


def run(setting: Setting, methods: Sequence[str] = METHODS) -> list[Table]:
    tasks = TASKS[3:5] if setting.quick else TASKS
    options = {"repeats": 2 if setting.quick else 10, "learner": "forest"}
    contests = {t.name: contest(t, setting, methods, "contest-runs", **options) for t in tasks}
    found = {name: held.table.to_pylist() for name, held in contests.items()}
    tables = [_by_table(found, figure, *shown) for figure, shown in _SHOWN.items()]
    leads = [{"table": name, **_leads(held)} for name, held in contests.items()]
    return [tables[0], Table("Lead over the best rival", leads), *tables[1:]]


def _leads(held: Contest) -> dict[str, str]:
    """Each of our methods' score minus that of the rival with the best mean, repeat by repeat."""
    rows = [row for row in held.table.to_pylist() if row["score"] is not None]
    ours = [row["method"] for row in rows if row["method"].startswith("streamsel")]
    best = max((row for row in rows if row["method"] not in ours), key=lambda row: row["score"])
    paired = replace(held, statuses=dict.fromkeys([best["method"], *ours], "ok")).table.to_pylist()
    leads = {r["method"]: f"{r['difference']:+.3f} ± {r['difference_se']:.3f}" for r in paired[1:]}
    return {"best rival": best["method"], **leads}


def contest(
    task: Task, setting: Setting, methods: Sequence[str], folder_name: str, **options: Any
) -> Contest:
    """The runs that `folder_name` under --out does not hold yet are made, with these options."""
    folder = setting.out / folder_name
    paths = {m: folder / f"{task.name}-{m}-{options['repeats']}.pickle" for m in methods}
    if lacking := [method for method, path in paths.items() if not path.exists()]:
        options |= {"methods": lacking, "steps": 1, "family": task.family, "drop": task.drop}
        with warnings.catch_warnings(action="ignore", category=ss.StreamselWarning):
            held = ss.compare(setting.table(task.name), task.target, **options)
        if "interrupted" in held.statuses.values():
            raise KeyboardInterrupt
        if len(held.statuses) < len(lacking):
            raise Skipped("needs scikit-learn and LightGBM")
        folder.mkdir(exist_ok=True)
        for method, (label, status) in zip(lacking, held.statuses.items(), strict=True):
            runs = [run for run in held._runs if run["method"] == label]
            paths[method].write_bytes(pickle.dumps(Contest(held.setting, {label: status}, runs)))
    parts = [pickle.loads(path.read_bytes()) for path in paths.values()]
    statuses = {label: status for part in parts for label, status in part.statuses.items()}
    return Contest(parts[0].setting, statuses, [run for part in parts for run in part._runs])


def _by_table(
    found: dict[str, list[dict[str, Any]]], figure: str, title: str, decimals: int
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
    return Table(title, rows)
