"""How long a policy of the default method takes to run, and to take one live step."""

import time
from functools import partial

import numpy as np
import pyarrow as pa

import streamsel as ss
from bench.harness import Setting, Table
from bench.policies import fitted
from bench.workloads.acquire_tables import DEVELOPED_ON
from streamsel import acquire

MEAN_COST = 5
TABLES = ("adult", "letter", "CUBE-0.3", "PhysioNet")


def live_steps(policy: acquire.Policy, test: pa.Table) -> np.ndarray:
    """The milliseconds of CPU of each `observe`, with its new prediction and the next `next`."""
    times = []
    for number, row in enumerate(test.slice(0, 200).to_pylist()):
        case = policy.start(mean_cost=MEAN_COST, number=number)
        column = case.next()
        while column is not None:
            start = time.thread_time()
            case.observe(column, row[column])
            column = case.next()
            times.append(1000 * (time.thread_time() - start))
    return np.array(times)


def measured(name: str, policy: acquire.Policy, test: pa.Table) -> dict:
    steps, start = live_steps(policy, test), time.process_time()
    policy.run(test, mean_cost=MEAN_COST)
    return {
        "policy": name,
        "live step ms, median": np.median(steps),
        "99th percentile": np.quantile(steps, 0.99),
        "run, rows a second": round(test.num_rows / (time.process_time() - start)),
    }


def run(setting: Setting) -> list[Table]:
    tasks = [task for task in DEVELOPED_ON if task.name in TABLES]
    rows = [measured(t.name, t.fit(setting, 0).policy, t.tables(setting)[1]) for t in tasks]
    adult = next(task for task in tasks if task.name == "adult")
    train, test = adult.tables(setting)
    model = ss.select(train, adult.target)
    fit = partial(acquire.fit, train, adult.target, pool=model, missing="result")
    policy = fitted(setting, "adult from a model", fit).policy
    rows.append(measured(f"adult, from a model of {len(model.terms)} terms", policy, test))
    return [Table("Serving, in CPU time", rows)]
