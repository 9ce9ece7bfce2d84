"""Signal that is spread out or drowned: how often it is found, and how often a decoy is."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import streamsel as ss
from bench.harness import Setting, Table

ROWS, NOISE = 2000, 10
Columns = dict[str, Any]
Case = Callable[[np.random.Generator, Columns], tuple[np.ndarray, set[str]]]


def columns(rng: np.random.Generator) -> Columns:
    """Ten normal columns, and categories of 200, 20, 12 and 12 levels."""
    numbers = {f"x{j}": rng.standard_normal(ROWS) for j in range(NOISE)}
    levels = {"shop": 200, "region": 20, "a": 12, "b": 12}
    return numbers | {name: rng.integers(0, count, ROWS) for name, count in levels.items()}


def category(rng, c):
    return 0.25 * rng.standard_normal(200)[c["shop"]] + rng.standard_normal(ROWS), {"shop"}


def slopes(rng, c):
    slope = 0.25 * rng.standard_normal(20)
    y = (slope - slope.mean())[c["region"]] * c["x0"] + rng.standard_normal(ROWS)
    return y, {"region", "x0"}


def cells(rng, c):
    effects = 0.3 * rng.standard_normal((12, 12))
    return effects[c["a"], c["b"]] + rng.standard_normal(ROWS), {"a", "b"}


def lognormal(rng, c):
    return 0.3 * c["x0"] + rng.lognormal(0, 1.5, ROWS), {"x0"}


def student(rng, c):
    return 0.25 * c["x0"] + rng.standard_t(2, ROWS), {"x0"}


def typo(rng, c):
    y = 0.2 * c["x0"] + rng.standard_normal(ROWS)
    y[rng.integers(ROWS)] = 9999
    return y, {"x0"}


def spread_alone(rng, c):
    errors = rng.lognormal(0, 1.5, ROWS) - np.exp(1.5**2 / 2)
    return np.exp(0.3 * c["x0"]) * errors, {"x0"}


CASES: dict[str, Case] = {
    "200 levels, effects of s.d. 0.25": category,
    "a slope for each of 20 levels, s.d. 0.25": slopes,
    "12 × 12 cells, s.d. 0.3": cells,
    "a slope of 0.3, lognormal errors (σ = 1.5)": lognormal,
    "a slope of 0.25, t(2) errors": student,
    "a slope of 0.2, one y of 9999": typo,
    "a column that moves only the spread of lognormal errors (a null)": spread_alone,
}


def outcome(case: Case, seed: int) -> tuple[bool, int]:
    """Whether a term reads just the planted columns, and how many terms read another."""
    rng = np.random.default_rng(seed)
    drawn = columns(rng)
    y, planted = case(rng, drawn)
    with warnings.catch_warnings(action="ignore", category=ss.StreamselWarning):
        model = ss.select(drawn, y, categorical=["shop", "region", "a", "b"])
    read = [set(term.columns) for term in model.terms]
    return planted in read, sum(not names <= planted for names in read)


def run(setting: Setting) -> list[Table]:
    runs, rows = 20 if setting.quick else 50, []
    for name, case in CASES.items():
        found, false = np.sum([outcome(case, seed) for seed in range(runs)], axis=0)
        rows.append({"planted": name, "runs": runs, "found": int(found), "false terms": int(false)})
    return [Table("Spread-out and drowned signal", rows)]
