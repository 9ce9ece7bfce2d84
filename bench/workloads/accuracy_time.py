"""The seconds of the fits that `accuracy` scores. Apart from its lasso, they need only minutes."""

from functools import partial

import numpy as np

from bench.harness import Setting, Table, timed
from bench.tasks import OUTSIDE, SUITE


def run(setting: Setting) -> list[Table]:
    for task in (SUITE[0], *OUTSIDE[1:3]):
        task.select(task.tables(setting, 0)[0], max_terms=8)  # Load the compiled kernels.
    rows = []
    for task in SUITE[:3] if setting.quick else (*SUITE, *OUTSIDE):
        ours, trees = [], []
        for seed in range(1 if setting.quick else 3):
            train, test = task.tables(setting, seed)
            x, y, *_ = task.arrays(train, test)
            ours.append(timed(partial(task.select, train))[0])
            trees.append(timed(partial(task.peer("lightgbm").fit, x, y, task.family))[0])
        times = {"seconds": np.mean(ours), "slowest": max(ours), "LightGBM": np.mean(trees)}
        rows.append({"task": task.name, **times})
    return [Table("Seconds to fit, over the splits", rows, ("task", "seconds"))]
