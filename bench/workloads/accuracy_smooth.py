"""`smooth=True` beside its plain model and LightGBM, and what the smoothing costs."""

import time
from collections.abc import Sequence
from typing import Any
from unittest import mock

import numpy as np

from bench.harness import Setting, Table, timed
from bench.tasks import OUTSIDE, SUITE, Task
from streamsel.compare.scoring import Scorer
from streamsel.engine import finish
from streamsel.fitted import model_of

_STANDINGS = ("L", "Rank", "DivWin", "WCWin", "LgWin", "WSWin", "attendance")
#: Tables that played no part in the design of the smooth fit.
FRESH = (
    *OUTSIDE[:3],
    Task("elec2", "y", "binomial", ("t",)),
    Task("lahman_teams", "W", "gaussian", _STANDINGS),
    Task("nycflights13_weather", "visib", "gaussian", ("time_hour",)),
)


def run(setting: Setting) -> list[Table]:
    seeds = range(1 if setting.quick else 3)
    SUITE[0].select(SUITE[0].tables(setting, 0)[0], smooth=True)  # Load the compiled kernels.
    groups = {"The suite": SUITE[:3]} if setting.quick else {"The suite": SUITE, "Others": FRESH}
    return [table(title, tasks, setting, seeds) for title, tasks in groups.items()]


def table(title: str, tasks: Sequence[Task], setting: Setting, seeds: range) -> Table:
    rows = []
    for task in tasks:
        runs = [once(task, setting, seed) for seed in seeds]
        means = {key: float(np.mean([run[key] for run in runs])) for key in runs[0]}
        rows.append({"task": task.name, "score": Scorer(task.family).heading, **means})
    mean = {key: float(np.mean([row[key] for row in rows])) for key in means}
    ratios = [row["time ÷ LightGBM's"] for row in rows]
    mean["time ÷ LightGBM's"] = float(np.exp(np.mean(np.log(ratios))))  # A geometric mean.
    return Table(f"{title}: means over {len(seeds)} splits", [*rows, {"task": "mean", **mean}])


def once(task: Task, setting: Setting, seed: int) -> dict[str, float]:
    train, test = task.tables(setting, seed)
    x_train, y_train, x_test, y_test = task.arrays(train, test)
    smooth, plain, selecting, smoothing = both(task, train)
    boosting, trees = timed(lambda: task.peer("lightgbm").fit(x_train, y_train, task.family))
    return {
        "smooth": Scorer(task.family)(y_test, smooth.predict(test)),
        "plain": Scorer(task.family)(y_test, plain.predict(test)),
        "LightGBM": Scorer(task.family)(y_test, trees.predict(x_test)),
        "terms": len(smooth.terms),
        "seconds selecting": selecting,
        "seconds smoothing": smoothing,
        "time ÷ LightGBM's": (selecting + smoothing) / boosting,
    }


def both(task: Task, train: Any, clock: Any = time.perf_counter) -> tuple[Any, Any, float, float]:
    """A smooth model, the plain one that it was made from, and the seconds of the two steps."""
    smoothed, seen = finish.smoothed, {}

    def watched(plain: Any, **arguments: Any) -> Any:
        seen.update(plain=model_of(plain), selected=clock())
        return smoothed(plain, **arguments)

    start = clock()
    with mock.patch.object(finish, "smoothed", watched):
        smooth = task.select(train, smooth=True)
    return smooth, seen["plain"], seen["selected"] - start, clock() - seen["selected"]
