"""The memory that a selection adds on 500,000 rows, beside the size of its data."""

from itertools import product
from typing import Any

import numpy as np

import streamsel as ss
from bench.harness import Setting, Table, in_fresh_process
from streamsel.compare.measuring import measured


def run(setting: Setting) -> list[Table]:
    rows = 50_000 if setting.quick else 500_000
    cases = product((20, 100), (False, True), (False, True))
    return [Table(f"Memory on {rows:,} rows", [in_fresh_process(_once, rows, *c) for c in cases])]


def _once(rows: int, columns: int, binary: bool, generate: bool) -> dict[str, Any]:
    """The target has eight slopes, a bend and a product."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((columns, rows)).T
    y = 0.3 * (X[:, :8].sum(axis=1) + np.maximum(X[:, 8], 0) + X[:, 0] * X[:, 9])
    y += rng.standard_normal(rows)
    y = y > 0 if binary else y
    ss.select(X[:2000], y[:2000], generate=generate)  # Load the libraries and the kernels.
    with measured() as cost:
        model = ss.select(X, y, generate=generate)
    return {
        "columns": columns,
        "target": "binary" if binary else "number",
        "generation": generate,
        "terms": len(model.terms),
        "MB added": cost.megabytes,
        "÷ the data": cost.megabytes and cost.megabytes * 1e6 / X.nbytes,
    }
