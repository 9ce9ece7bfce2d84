"""Test scores on real tables beside LightGBM and the lasso, with default settings."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from bench.harness import Setting, Table, timed
from bench.tasks import OUTSIDE, SUITE, Task
from streamsel.cli import peers


def run(setting: Setting) -> list[Table]:
    seeds = range(1 if setting.quick else 3)
    suite = SUITE[:3] if setting.quick else SUITE
    for task in (SUITE[0], *OUTSIDE[1:3]):
        task.select(task.tables(setting, 0)[0], max_terms=8)  # Load the compiled kernels.
    tables = [_table("The suite", suite, setting, seeds)]
    return tables if setting.quick else [*tables, _table("Other tables", OUTSIDE, setting, seeds)]


def _table(title: str, tasks: Sequence[Task], setting: Setting, seeds: range) -> Table:
    rows = []
    for task in tasks:
        runs = [_once(task, setting, seed) for seed in seeds]
        means = {key: float(np.mean([run[key] for run in runs])) for key in runs[0]}
        slowest = max(run["seconds"] for run in runs)
        rows.append(
            {"task": task.name, "score": peers.metric(task.family), **means, "slowest": slowest}
        )
    mean = {key: float(np.mean([row[key] for row in rows])) for key in means}
    title = f"{title}: means over {len(seeds)} splits"
    return Table(title, [*rows, {"task": "mean", **mean}], ("task", "behind LightGBM"))


def _once(task: Task, setting: Setting, seed: int) -> dict[str, Any]:
    train, test = task.tables(setting, seed)
    x_train, y_train, x_test, y_test = task.arrays(train, test)
    seconds, model = timed(partial(task.select, train))
    ours = peers.score(task.family, y_test, model.predict(test))
    trees_seconds, trees = timed(partial(task.peer("lightgbm").fit, x_train, y_train, task.family))
    lasso = task.peer("lasso").fit(x_train, y_train, task.family)
    boosted = peers.score(task.family, y_test, trees.predict(x_test))
    return {
        "streamsel": ours,
        "LightGBM": boosted,
        "lasso": peers.score(task.family, y_test, lasso.predict(x_test)),
        "behind LightGBM": boosted - ours,
        "terms": len(model.terms),
        "lasso terms": lasso.terms,
        "seconds": seconds,
        "LightGBM seconds": trees_seconds,
    }
