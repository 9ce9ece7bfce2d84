"""Whole selections at alpha = 0.05: terms under the global null, then power and mFDR by peers."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import stats

import streamsel as ss
from bench.harness import Setting, Table
from bench.simulated import Planted, planted, positions
from bench.tasks import OUTSIDE, SUITE, Task

_REAL = ("concrete", "ames", "polish_bankruptcy_1year", "bike_sharing_hour", "thyroid_ann")
#: A real table is cut to this many random rows, so that thousands of runs are affordable.
_ROWS = 1500


def run(setting: Setting) -> list[Table]:
    runs = 50 if setting.quick else 1000
    nulls = [_null("normal, 500 × 50", _normal, runs, g) for g in (False, True)]
    for task in (t for t in (*SUITE, *OUTSIDE) if t.name in _REAL and setting.data is not None):
        table = task.tables(setting, 0)[0][:_ROWS]
        name = f"{task.name}, {task.family}, shuffled"
        nulls += [_null(name, partial(_shuffled, task, table), runs, g) for g in (False, True)]
    sizes = (10, 2) if setting.quick else (300, 20)
    power = [row for rho in (0.0, 0.5) for row in _power(rho, *sizes)]
    return [
        Table("Terms selected under the global null", nulls),
        Table("1,000 rows × 2,000 columns, 20 signals of size U(0.12, 0.3)", power),
        Table(
            "False terms that outlast pruning, with 12 stand-ins before each of 3 signals",
            [_stand_ins(rule, runs) for rule in ("revisiting", "universal-20", "uniform")],
        ),
    ]


def _normal(rng: np.random.Generator, generate: bool) -> ss.Model:
    return ss.select(rng.standard_normal((500, 50)), rng.standard_normal(500), generate=generate)


def _shuffled(task: Task, table: pa.Table, rng: np.random.Generator, generate: bool) -> ss.Model:
    target = table[task.target].take(rng.permutation(table.num_rows))
    shuffled = table.drop_columns(task.target).append_column(task.target, target)
    return task.select(shuffled, generate=generate)


def _null(name: str, select: Callable[..., ss.Model], runs: int, generate: bool) -> dict[str, Any]:
    counts = [len(select(np.random.default_rng(seed), generate).terms) for seed in range(runs)]
    return {
        "data": name,
        "generation": "on" if generate else "off",
        "runs": runs,
        "mean terms": float(np.mean(counts)),
        "standard error": float(stats.sem(counts)),
    }


def _power(correlation: float, runs: int, slow_runs: int) -> Iterable[dict[str, Any]]:
    methods = {
        "streamsel": (_revisiting, runs),
        "streamsel, one pass": (partial(_revisiting, rule="universal-20"), runs),
        "Benjamini–Hochberg": (_benjamini_hochberg, runs),
        "cross-validated lasso": (_lasso, slow_runs),
        "abess": (_abess, slow_runs),
    }
    tallies: dict[str, list[Any]] = {name: [] for name in methods}
    for seed in range(runs):
        data = planted(1000, 2000, sizes=(0.12, 0.3), correlation=correlation, seed=seed)
        for name, (method, count) in methods.items():
            if seed < count:
                tallies[name].append(list(data.tally(method(data)).values()))
    for name, tally in tallies.items():
        true, false = np.transpose(tally)
        yield {
            "columns": f"AR({correlation})" if correlation else "independent",
            "method": name,
            "runs": len(tally),
            "power": true.mean() / 20,
            "power s.e.": stats.sem(true) / 20,
            **_mfdr(true, false),
        }


def _mfdr(true: np.ndarray, false: np.ndarray) -> dict[str, float]:
    """A ratio of means, with its standard error by the delta method."""
    found = true + false + 1
    mfdr = false.mean() / found.mean()
    return {"mFDR": mfdr, "mFDR s.e.": stats.sem(false - mfdr * found) / found.mean()}


def _stand_ins(rule: str, runs: int) -> dict[str, Any]:
    """A stand-in is a signal plus noise. It is a false term once its signal is in the model."""
    counts = []
    for rng in map(np.random.default_rng, range(runs)):
        signals = rng.standard_normal((1000, 3))
        copies = np.repeat(signals, 12, axis=1) + rng.standard_normal((1000, 36))
        y = signals.sum(axis=1) + rng.standard_normal(1000)
        chosen = positions(ss.select(np.c_[copies, signals], y, generate=False, rule=rule))
        false = sum(at < 36 and 36 + at // 12 in chosen for at in chosen)
        counts.append((len(chosen) - false, false))
    true, false = np.transpose(counts)
    return {"rule": rule, "runs": runs, "mean false terms": false.mean(), **_mfdr(true, false)}


def _revisiting(data: Planted, rule: str = "auto") -> Iterable[int]:
    return positions(ss.select(data.X, data.y, generate=False, rule=rule))


def _benjamini_hochberg(data: Planted) -> Iterable[int]:
    """On each column's own t test."""
    p_values = stats.pearsonr(data.X, data.y[:, None], axis=0).pvalue
    return np.flatnonzero(stats.false_discovery_control(p_values) <= 0.05)


def _lasso(data: Planted) -> Iterable[int]:
    from sklearn.linear_model import LassoCV

    with warnings.catch_warnings(action="ignore"):
        return np.flatnonzero(LassoCV(cv=5, alphas=30, eps=0.05).fit(data.X, data.y).coef_)


def _abess(data: Planted) -> Iterable[int]:
    from abess.linear import LinearRegression

    return np.flatnonzero(
        LinearRegression(path_type="gs", s_min=0, s_max=40).fit(data.X, data.y).coef_
    )
