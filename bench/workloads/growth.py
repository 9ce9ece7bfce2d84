"""What `time`, pooled terms and `smooth` cost, and at ten times the rows or the columns."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.signal import lfilter

import streamsel as ss
from bench.harness import Setting, Table, timed

Case = tuple[pa.Table, dict[str, Any]]
_COLUMNS, _LEVELS = 10, 100


def run(setting: Setting) -> list[Table]:
    height, rows = 500 if setting.quick else 5000, []
    cases = {"the default": plain, "time": series, "pooled terms": pooled, "smooth": smooth}
    for name, case in cases.items():
        base = seconds(case, height, _COLUMNS, 3)
        growth = {
            "ten times the rows": seconds(case, 10 * height, _COLUMNS, 1) / base,
            "ten times the columns": seconds(case, height, 10 * _COLUMNS, 1) / base,
        }
        rows.append({"with": name, "seconds": base, **growth})
    return [Table(f"Growth from {height:,} × {_COLUMNS}, with generation", rows)]


def seconds(case: Callable[[np.ndarray], Case], height: int, width: int, repeats: int) -> float:
    table, options = case(np.random.default_rng(0).standard_normal((width + 1, height)))
    with warnings.catch_warnings(action="ignore", category=ss.StreamselWarning):
        return timed(partial(ss.select, table, "y", **options), repeats)[0]


def plain(draws: np.ndarray) -> Case:
    """Three slopes, a bend and a product. The last of the draws is the noise."""
    *x, noise = draws
    y = 0.5 * (x[0] + x[1] + x[2] + np.maximum(x[3], 0) + x[0] * x[4]) + noise
    return pa.table({"y": y, **{f"x{j}": column for j, column in enumerate(x)}}), {}


def series(draws: np.ndarray) -> Case:
    """Every column, and the noise, is AR(0.9)."""
    table, _ = plain(lfilter([0.19**0.5], [1, -0.9], draws))
    return table.append_column("t", [np.arange(table.num_rows)]), {"time": "t"}


def pooled(draws: np.ndarray) -> Case:
    """One more column in five is a category of 100 levels. Each level of the first matters."""
    (table, _), rng = plain(draws), np.random.default_rng(1)
    levels = rng.integers(0, _LEVELS, (len(draws) // 5, table.num_rows))
    y = np.asarray(table["y"]) + rng.normal(0, 0.3, _LEVELS)[levels[0]]
    for j, codes in enumerate(levels):
        table = table.append_column(f"c{j}", [np.char.add("level ", codes.astype(str))])
    return table.set_column(0, "y", [y]), {}


def smooth(draws: np.ndarray) -> Case:
    return plain(draws)[0], {"smooth": True}
