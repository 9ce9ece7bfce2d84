"""How far the predictions move when the same training rows come in another order."""

from itertools import combinations

import numpy as np

from bench.harness import Setting, Table
from bench.tasks import SUITE
from bench.workloads.accuracy_smooth import both

_MOVED = 0.05


def run(setting: Setting) -> list[Table]:
    task = next(task for task in SUITE if task.name == "taiwan_credit_default")
    train, test = task.tables(setting, 0)
    predictions: dict[str, list[np.ndarray]] = {"smooth": [], "plain": []}
    for seed in range(2 if setting.quick else 5):
        shuffled = train.take(np.random.RandomState(seed).permutation(train.num_rows))
        for found, model in zip(predictions.values(), both(task, shuffled), strict=False):
            found.append(model.predict(test))
    rows = [
        {
            "model": name,
            "across all orders": float(np.mean(np.ptp(found, axis=0) > _MOVED)),
            "between two": float(np.mean([abs(a - b) > _MOVED for a, b in combinations(found, 2)])),
        }
        for name, found in predictions.items()
    ]
    return [Table(f"{task.name}: test rows that move by more than five points", rows)]
