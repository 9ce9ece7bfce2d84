"""`predict` on one dict, beside LightGBM on one row of an array."""

from functools import partial
from timeit import repeat

from bench.harness import Setting, Table
from bench.tasks import SUITE

TABLES, CALLS = ("abalone", "concrete", "adult"), 200


def microseconds(call) -> float:
    return min(repeat(call, number=CALLS, repeat=5)) / CALLS * 1e6


def run(setting: Setting) -> list[Table]:
    import lightgbm

    rows = []
    for task in (task for task in SUITE if task.name in TABLES):
        train, test = task.tables(setting, 0)
        model, (x, y, fresh, _) = task.select(train), task.arrays(train, test)
        trees = lightgbm.LGBMRegressor(verbose=-1).fit(x, y)
        ours = microseconds(partial(model.predict, test.slice(0, 1).to_pylist()[0]))
        theirs = microseconds(partial(trees.predict, fresh[:1]))
        bare = microseconds(partial(trees.booster_.predict, fresh[:1]))
        times = {"µs": ours, "÷ LightGBM's estimator": ours / theirs, "÷ its booster": ours / bare}
        rows.append({"table": task.name, "terms": len(model.terms), **times})
    return [Table("One row", rows)]
