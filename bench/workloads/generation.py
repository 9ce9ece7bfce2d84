"""What generated features recover, how often they use a decoy, and their memory."""

from typing import Any

import numpy as np
import pyarrow as pa

import streamsel as ss
from bench.harness import Setting, Table, in_fresh_process, peak_megabytes, timed
from bench.simulated import positions
from bench.tasks import SUITE

_COPY = " (shuffled)"


def run(setting: Setting) -> list[Table]:
    seeds = range(3 if setting.quick else 20)
    size = in_fresh_process(_memory, 5000 if setting.quick else 50_000)
    tables = [
        Table("Recovery on 2,000 rows with unit noise", [_friedman(seeds), _pure_product(seeds)]),
        Table("Memory with generation on, 100 columns", [size]),
    ]
    return tables if setting.data is None else [*tables, _decoys(setting)]


def _friedman_one(X: np.ndarray) -> np.ndarray:
    a, b, c, d, e = X.T[:5]
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def _friedman(seeds: range) -> dict[str, Any]:
    models = []
    for rng in map(np.random.default_rng, seeds):
        X = rng.random((2000, 10))
        models.append(ss.select(X, _friedman_one(X) + rng.standard_normal(2000)))
    return _recovery("Friedman #1, 10 columns", models, {0, 1, 2, 3, 4})


def _pure_product(seeds: range) -> dict[str, Any]:
    models = []
    for rng in map(np.random.default_rng, seeds):
        X = rng.standard_normal((2000, 1000))
        models.append(ss.select(X, 0.3 * X[:, 0] * X[:, 1] + rng.standard_normal(2000)))
    return _recovery("0.3·x·z, 1,000 columns", models, {0, 1})


def _recovery(name: str, models: list[ss.Model], variables: set[int]) -> dict[str, Any]:
    joined = [any(set(t.columns) == {"x0", "x1"} for t in model.terms) for model in models]
    return {
        "workload": name,
        "runs": len(models),
        "with every variable": sum(variables <= set(positions(model)) for model in models),
        "with the interaction": sum(joined),
        "with a noise column": sum(bool(set(positions(model)) - variables) for model in models),
        "mean terms": float(np.mean([len(model.terms) for model in models])),
    }


def _memory(rows: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    X = rng.random((rows, 100))
    y = _friedman_one(X) + X[:, 5:25].sum(axis=1) + rng.standard_normal(rows)
    seconds, model = timed(lambda: ss.select(X, y))
    return {
        "rows": rows,
        "terms": len(model.terms),
        "seconds": seconds,
        "peak MB": peak_megabytes(),
    }


def _decoys(setting: Setting) -> Table:
    rows = []
    for task in SUITE[: 3 if setting.quick else None]:
        terms = []
        for seed in range(1 if setting.quick else 3):
            train, rng = task.tables(setting, seed)[0], np.random.default_rng(seed)
            columns = dict(zip(train.column_names, train.columns, strict=True))
            for name in train.drop_columns(task.target).column_names:
                columns[name + _COPY] = train[name].take(rng.permutation(train.num_rows))
            terms += task.select(pa.table(columns)).terms
        fooled = sum(any(name.endswith(_COPY) for name in term.columns) for term in terms)
        rows.append({"task": task.name, "terms": len(terms), "using a copy": fooled})
    total = {key: sum(row[key] for row in rows) for key in ("terms", "using a copy")}
    rows.append({"task": "all", **total, "share": total["using a copy"] / total["terms"]})
    return Table("With a shuffled copy of every column", rows)
