"""LightGBM on the first quarter and the first half of each suite table's columns, by ranker.

Each ranker's runs are kept in ranker-runs/ under --out. Delete a file there to run it again.
"""

from collections.abc import Sequence

import numpy as np

from bench.harness import Setting, Table
from bench.tasks import SUITE
from bench.workloads.contest import contest

METHODS = ("streamsel", "f-test", "mutual-information", "mrmr", "lasso", "lightgbm")
_SHARES = {"quarter": 0.25, "half": 0.5}


def run(setting: Setting, methods: Sequence[str] = METHODS) -> list[Table]:
    options = {"learner": "lightgbm", "decoys": False, "order": "given"}
    options |= {"budgets": list(_SHARES.values()), "repeats": 1 if setting.quick else 3}
    found = {
        task.name: contest(task, setting, methods, "ranker-runs", **options).table.to_pylist()
        for task in (SUITE[:3] if setting.quick else SUITE)
    }
    tables = []
    for place, share in enumerate(_SHARES):
        rows = []
        for name, results in found.items():
            own = results[place * len(methods) : (place + 1) * len(methods)]
            scores = {method: row["score"] for method, row in zip(methods, own, strict=True)}
            rows.append({"table": name, "columns": own[0]["budget"], **scores})
        # A ranker that failed on a table has no mean.
        means = {m: float(np.array([row[m] for row in rows], float).mean()) for m in methods}
        rows.append({"table": "mean", **means})
        for row in rows:
            ahead = [m for m in methods[1:] if (row[m] or 0) > (row[methods[0]] or 0) + 1e-9]
            row[f"ahead of {methods[0]}"] = ", ".join(ahead)
        tables.append(Table(f"LightGBM's R² or AUC on the first {share} of the columns", rows))
    return tables
