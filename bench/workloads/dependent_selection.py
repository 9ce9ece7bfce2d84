"""Whole selections on dependent rows: false terms, the unasked warning, and real series."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator

import streamsel as ss
from bench.harness import Setting, Skipped, Table
from bench.workloads.dependence import (
    FAMILIES,
    Null,
    autoregressive,
    clustered,
    independent,
    n_rows,
    series_nulls,
    standard,
    target,
)
from streamsel.data.frame import Floats
from streamsel.engine import cautions

ROWS, NOISE, DECOYS = 1000, 20, 20
Maker = Callable[[Generator], tuple[pa.Table, dict[str, Any]]]


def quietly(data: Any, y: Any, **options: Any) -> ss.Model:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ss.StreamselWarning)
        return ss.select(data, y, **options)


def admissions(null: Null, family: str, rng: Generator, *, signals: int) -> tuple[int, int]:
    """How many admitted candidates are noise, and how many there are, pruned ones included."""
    errors, *columns = standard(null.process(rng, 1 + signals + NOISE, n_rows(null)))
    y = target(rng, family, 0.5 * np.sum(columns[:signals], axis=0) + 0 * errors, errors)
    roles = {"time": null.dependence.times, "cluster": null.dependence.clusters}
    model = quietly(np.transpose(columns), y, family=family, generate=False, **roles)
    names = [discovery.name for discovery in model.trail.discoveries]
    return sum(int(name[1:]) >= signals for name in names), len(names)


def false_discoveries(runs: int) -> Table:
    rows = []
    for name, null in series_nulls(ROWS).items():
        rng, row = np.random.default_rng(0), {"null": name}
        for signals in (0, 3):
            found = [admissions(null, FAMILIES[i % 3], rng, signals=signals) for i in range(runs)]
            false, admitted = np.mean(found, axis=0)
            row[f"mFDR, {signals} signals"] = false / (admitted + 1)
        rows.append(row | {"signals found": admitted - false})
    means = {key: np.mean([row[key] for row in rows]) for key in list(rows[0])[1:]}
    return Table(f"Selections with time=, {runs} runs each", [*rows, {"null": "mean"} | means])


def table_of(series: Floats, **more: Any) -> pa.Table:
    y, *columns = series
    return pa.table({"y": y, **{f"x{j}": x for j, x in enumerate(columns)}, **more})


def series(rng: Generator, rho: float, **options: Any) -> tuple[pa.Table, dict[str, Any]]:
    return table_of(autoregressive(rng, 1 + NOISE, ROWS, rho)), options


def customers(rng: Generator) -> tuple[pa.Table, dict[str, Any]]:
    ids = rng.integers(0, ROWS // 5, ROWS)
    return table_of(clustered(rng, 1 + NOISE, ROWS, ids, 0.7), id=ids), {"drop": "id"}


def copied(rng: Generator) -> tuple[pa.Table, dict[str, Any]]:
    return table_of(independent(rng, 1 + NOISE, ROWS)[:, np.r_[[0] * 40, 40:ROWS]]), {}


def unrelated(rng: Generator, n: int = ROWS, by: str = "id") -> tuple[pa.Table, dict[str, Any]]:
    """Independent rows with a signal, a date and a customer, sorted `by` a column."""
    values = independent(rng, 1 + NOISE, n)
    values[0] += values[1] + values[2]
    dates = np.datetime64("2020-01-01") + rng.integers(0, 400, n)
    table = table_of(values, id=rng.integers(0, n // 5, n), date=dates)
    return table.sort_by(by), {"drop": "id"}


CASES: dict[str, Maker] = {
    "AR(0.9)": partial(series, rho=0.9),
    "AR(0.95), holdout=0.25": partial(series, rho=0.95, holdout=0.25),
    "five rows a customer, shuffled": customers,
    "one row copied 40 times": copied,
    "independent": unrelated,
    "independent, sorted by the target": partial(unrelated, by="y"),
}


def warns(make: Maker, rng: Generator) -> bool:
    table, options = make(rng)
    model = quietly(table, "y", generate=False, **options)
    return any("--time" in text or "--cluster" in text for text in model.warnings)


def warning_rates(runs: int) -> Table:
    rng = np.random.default_rng(0)
    rows = [
        {"table": name, "share that warns": np.mean([warns(make, rng) for _ in range(runs)])}
        for name, make in CASES.items()
    ]
    return Table(f"Warnings without time= or cluster=, {runs} runs each", rows)


def check_share(table: pa.Table, **options: Any) -> float:
    """The processor time of the check, over that of the rest of the selection."""
    check, spent = cautions.undeclared, [0.0]

    def timed_check(*arguments: Any) -> list[str]:
        start = time.process_time()
        found = list(check(*arguments))
        spent[0] += time.process_time() - start
        return found

    quietly(table[:500], "y", **options)
    with patch.object(cautions, "undeclared", timed_check):
        start = time.process_time()
        quietly(table, "y", **options)
    return spent[0] / (time.process_time() - start - spent[0])


def check_costs() -> Table:
    rows = []
    for n in (1000, 50_000):
        table, options = unrelated(np.random.default_rng(0), n)
        shares = {f"generate={g}": check_share(table, generate=g, **options) for g in (True, False)}
        rows.append({"rows": n} | shares)
    return Table("The time that the check adds, as a share", rows)


def bike(setting: Setting) -> tuple[pa.Table, pa.Table]:
    """The hours before July 2012 and those from then on, with the hour in the date."""
    table = setting.table("bike_sharing_hour").drop_columns(["instant", "casual", "registered"])
    days = table["dteday"].to_numpy().astype("datetime64[s]")
    hours = days + table["hr"].to_numpy().astype("timedelta64[h]")
    table = table.drop_columns("dteday").append_column("hour", pa.array(hours))
    early = pa.array(days < np.datetime64("2012-07-01"))
    return table.filter(early), table.filter(pc.invert(early))


def decoys_admitted(table: pa.Table, y: str, seed: int, **options: Any) -> int:
    for j, decoy in enumerate(
        autoregressive(np.random.default_rng(seed), DECOYS, len(table), 0.95)
    ):
        table = table.append_column(f"decoy{j}", pa.array(decoy))
    return sum(name.startswith("decoy") for name in quietly(table, y, **options).columns)


def real_series(setting: Setting, runs: int) -> list[Table]:
    past, future = bike(setting)
    y, forecasts = future["cnt"].to_numpy(), []
    for name in ("hour", None):
        model = quietly(past, "cnt", family="poisson", time=name)
        error = np.mean(np.square(y - model.predict(future)))
        forecasts.append({"time": str(name), "terms": len(model.terms), "R²": 1 - error / y.var()})
    tasks = {
        "bike_sharing_hour": partial(decoys_admitted, past, "cnt", family="poisson", time="hour"),
        "elec2": partial(decoys_admitted, setting.table("elec2"), "y", time="t"),
    }
    decoys = [
        {"table": k, "decoys used": [one(seed) for seed in range(runs)]} for k, one in tasks.items()
    ]
    return [
        Table("bike_sharing_hour, scored from July 2012", forecasts),
        Table(f"Of {DECOYS} AR(0.95) decoys, with time=", decoys),
    ]


def run(setting: Setting) -> list[Table]:
    runs = 3 if setting.quick else 15
    tables = [false_discoveries(runs), warning_rates(runs if setting.quick else 50), check_costs()]
    try:
        return tables if setting.quick else tables + real_series(setting, 1)
    except Skipped as reason:
        return [*tables, Table("Real series", [{"skipped": str(reason)}])]
