"""How long a policy of the default method takes to fit, to run, and to take one live step."""

import time

import numpy as np
import pyarrow as pa

import streamsel as ss
from bench.harness import Setting, Table, timed
from bench.policies import cube_rows, fitted
from streamsel import acquire

MEAN_COST = 5.3


def live_steps(policy: acquire.Policy, test: pa.Table) -> np.ndarray:
    """The milliseconds of each `observe`, with its new prediction and the `next` after it."""
    times = []
    for number, row in enumerate(test.slice(0, 300).to_pylist()):
        case = policy.start(mean_cost=MEAN_COST, number=number)
        column = case.next()
        while column is not None:
            start = time.perf_counter()
            case.observe(column, row[column])
            column = case.next()
            times.append(1000 * (time.perf_counter() - start))
    return np.array(times)


def measured(setting: Setting, name: str, pool: ss.Model | None) -> dict:
    train, test = cube_rows(setting, 0.3, 0)
    fit = fitted(setting, name, lambda: acquire.fit(train, "y", family="multinomial", pool=pool))
    steps = live_steps(fit.policy, test)
    seconds = timed(lambda: fit.policy.run(test, mean_cost=MEAN_COST), 3)[0]
    return {
        "pool": name,
        "fit s": fit.seconds,
        "live step ms, median": np.median(steps),
        "99th percentile": np.quantile(steps, 0.99),
        "run, rows a second": round(test.num_rows / seconds),
    }


def run(setting: Setting) -> list[Table]:
    train = cube_rows(setting, 0.3, 0)[0]
    model = ss.select(train, "y", family="multinomial")
    rows = [
        measured(setting, "all 20 columns", None),
        measured(setting, f"a model of {len(model.terms)} terms", model),
    ]
    return [Table(f"CUBE-0.3, {train.num_rows:,} training rows", rows)]
