"""How long the default policy takes to fit, to run, and to take one live step."""

import time

import numpy as np
import pyarrow as pa

import streamsel as ss
from bench.harness import Setting, Table, timed
from bench.policies import cube_rows
from streamsel import acquire

MEAN_COST = 5.3


def live_steps(policy: acquire.Policy, test: pa.Table) -> np.ndarray:
    """The milliseconds of each `observe`, with its new prediction and the `next` after it."""
    times = []
    for row in test.slice(0, 300).to_pylist():
        case = policy.start(mean_cost=MEAN_COST)
        column = case.next()
        while column is not None:
            start = time.perf_counter()
            case.observe(column, row[column])
            column = case.next()
            times.append(1000 * (time.perf_counter() - start))
    return np.array(times)


def measured(name: str, train: pa.Table, test: pa.Table, pool: ss.Model | None) -> dict:
    cpu = time.process_time()
    seconds, policy = timed(lambda: acquire.fit(train, "y", family="multinomial", pool=pool))
    cpu = time.process_time() - cpu
    steps = live_steps(policy, test)
    return {
        "pool": name,
        "fit s": seconds,
        "fit CPU s": cpu,
        "live step ms, median": np.median(steps),
        "99th percentile": np.quantile(steps, 0.99),
        "run, rows a second": round(
            test.num_rows / timed(lambda: policy.run(test, mean_cost=MEAN_COST), 3)[0]
        ),
    }


def run(setting: Setting) -> list[Table]:
    train, test = cube_rows(setting, 0.3, 0)
    model = ss.select(train, "y", family="multinomial")
    rows = [
        measured("all 20 columns", train, test, None),
        measured(f"a model of {len(model.terms)} terms", train, test, model),
    ]
    return [Table(f"CUBE-0.3, {train.num_rows:,} training rows", rows)]
