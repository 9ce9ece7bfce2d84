"""What is left to find beside LightGBM: selection with its out-of-fold score forced in."""

from typing import Any

import numpy as np
import pyarrow as pa

from bench.harness import Setting, Table
from bench.tasks import OUTSIDE, SUITE, Task
from streamsel.compare.scoring import Scorer

_SCORE = "lightgbm_score"
_TASKS = [task for task in (*SUITE, *OUTSIDE) if task.family in ("gaussian", "binomial")]


def run(setting: Setting) -> list[Table]:
    rows = [scores(task, setting) for task in _TASKS[: 2 if setting.quick else None]]
    means = {key: float(np.mean([row[key] for row in rows])) for key in list(rows[0])[1:]}
    return [Table("Held-out R² or AUC", [*rows, {"table": "mean", **means}])]


def scores(task: Task, setting: Setting) -> dict[str, Any]:
    from lightgbm import LGBMClassifier, LGBMRegressor
    from sklearn.model_selection import KFold

    train, test = task.tables(setting, 0)
    x, y, x_test, y_test = task.arrays(train, test)
    trees = (LGBMClassifier if task.family == "binomial" else LGBMRegressor)(verbose=-1)
    out_of_fold = np.empty(len(y))
    for inside, held in KFold(5, shuffle=True, random_state=0).split(x):
        out_of_fold[held] = trees.fit(x[inside], y[inside]).booster_.predict(
            x[held], raw_score=True
        )
    score = trees.fit(x, y).booster_.predict(x_test, raw_score=True)
    model = task.select(train.append_column(_SCORE, pa.array(out_of_fold)), force=_SCORE)
    on_top = model.predict(test.append_column(_SCORE, pa.array(score)))
    before, after = (Scorer(task.family)(y_test, one) for one in (score, on_top))
    return {
        "table": task.name,
        "LightGBM": before,
        "with the terms on top": after,
        "gain": after - before,
        "terms": len(model.terms) - 1,
    }
