"""Explainable boosting on the first split of each table that `accuracy_smooth` scores."""

from typing import Any

import numpy as np

from bench.harness import Setting, Table
from bench.tasks import SUITE, Task
from bench.workloads.accuracy_smooth import FRESH
from streamsel.compare import peers
from streamsel.compare.scoring import Scorer


def run(setting: Setting) -> list[Table]:
    tasks = SUITE[:2] if setting.quick else (*SUITE, *FRESH)
    rows = [row(task, setting) for task in tasks]
    return [Table("Explainable boosting with one bag, on the split of seed 0", rows)]


def row(task: Task, setting: Setting) -> dict[str, Any]:
    """The default of 14 bags takes 14 times as long."""
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    train, test = task.tables(setting, 0)
    x_train, y_train, x_test, y_test = task.arrays(train, test)
    if task.family in ("binomial", "multinomial"):
        learner = ExplainableBoostingClassifier(outer_bags=1, n_jobs=1)
    else:
        objective = "poisson_deviance" if task.family == "poisson" else "rmse"
        learner = ExplainableBoostingRegressor(outer_bags=1, n_jobs=1, objective=objective)
    means = peers.means_of(learner.fit(x_train, y_train), task.family, x_test)
    smooth = task.select(train, smooth=True)
    return {
        "task": task.name,
        "smooth": Scorer(task.family)(y_test, smooth.predict(test)),
        "EBM": Scorer(task.family)(y_test, np.asarray(means)),
    }
