"""The seconds of the fits that `accuracy` scores. Apart from its lasso, they need only minutes."""

import time
from functools import partial

import numpy as np
from scipy.stats import gmean

from bench.harness import Setting, Table, timed
from bench.race import SETTLE_SECONDS
from bench.tasks import OUTSIDE, SUITE


def run(setting: Setting) -> list[Table]:
    for task in (SUITE[0], *OUTSIDE[1:3]):
        task.select(task.tables(setting, 0)[0], max_terms=8)  # Load the compiled kernels.
    SUITE[0].peer("lightgbm").fit(np.eye(40), np.arange(40.0), "gaussian")
    rows = []
    for task in SUITE[: 3 if setting.quick else None]:
        ours, trees = [], []
        for seed in range(1 if setting.quick else 3):
            train, test = task.tables(setting, seed)
            x, y, *_ = task.arrays(train, test)
            time.sleep(SETTLE_SECONDS)
            ours.append(timed(partial(task.select, train))[0])
            time.sleep(SETTLE_SECONDS)
            trees.append(timed(partial(task.peer("lightgbm").fit, x, y, task.family))[0])
        times = {"seconds": np.mean(ours), "LightGBM": np.mean(trees)}
        rows.append({"task": task.name, **times, "ratio": np.mean(ours) / np.mean(trees)})
    rows.append({"task": "geometric mean", "ratio": gmean([row["ratio"] for row in rows])})
    return [Table("Seconds to fit, over the splits", rows, ("task", "seconds"))]
