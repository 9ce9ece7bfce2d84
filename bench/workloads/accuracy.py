"""Test scores on real tables beside LightGBM and the lasso, with default settings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bench.harness import Setting, Table
from bench.tasks import OUTSIDE, SUITE, Task
from streamsel.compare.scoring import Scorer


def run(setting: Setting) -> list[Table]:
    seeds = range(1 if setting.quick else 3)
    suite = SUITE[:3] if setting.quick else SUITE
    tables = [_table("The suite", suite, setting, seeds)]
    return tables if setting.quick else [*tables, _table("Other tables", OUTSIDE, setting, seeds)]


def _table(title: str, tasks: Sequence[Task], setting: Setting, seeds: range) -> Table:
    rows = []
    for task in tasks:
        runs = [_once(task, setting, seed) for seed in seeds]
        means = {key: float(np.mean([run[key] for run in runs])) for key in runs[0]}
        rows.append({"task": task.name, "score": Scorer(task.family).heading, **means})
    mean = {key: float(np.mean([row[key] for row in rows])) for key in means}
    title = f"{title}: means over {len(seeds)} splits"
    return Table(title, [*rows, {"task": "mean", **mean}], ("task", "behind LightGBM"))


def _once(task: Task, setting: Setting, seed: int) -> dict[str, Any]:
    train, test = task.tables(setting, seed)
    x_train, y_train, x_test, y_test = task.arrays(train, test)
    model = task.select(train)
    ours = Scorer(task.family)(y_test, model.predict(test))
    trees = task.peer("lightgbm").fit(x_train, y_train, task.family)
    lasso = task.peer("lasso").fit(x_train, y_train, task.family)
    boosted = Scorer(task.family)(y_test, trees.predict(x_test))
    return {
        "streamsel": ours,
        "LightGBM": boosted,
        "lasso": Scorer(task.family)(y_test, lasso.predict(x_test)),
        "behind LightGBM": boosted - ours,
        "terms": len(model.terms),
        "lasso terms": lasso.terms,
    }
