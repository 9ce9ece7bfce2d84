"""Timing several methods on one planted table, each beside what it found."""

import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

import streamsel as ss
from bench.harness import Table, timed
from bench.simulated import Planted, positions
from streamsel.kernels.threads import thread_count

Method = Callable[[], Iterable[int] | None]
#: BLAS and OpenMP threads spin for a while after a call, and would slow whoever comes next.
SETTLE_SECONDS = 0.3
_SECONDS_EACH = 4.0


def race(title: str, data: Planted, methods: Mapping[str, Method]) -> Table:
    """Median times after one warm-up call. Ratios are to the first method, which is ours."""
    rows: list[dict[str, Any]] = []
    for name, method in methods.items():
        time.sleep(SETTLE_SECONDS)
        with warnings.catch_warnings(action="ignore"):
            first, _ = timed(method)
            seconds, found = timed(method)
            if (repeats := min(9, int(_SECONDS_EACH / seconds))) > 1:
                seconds, found = timed(method, repeats)
        ours = rows[0]["seconds"] if rows else seconds
        row = {
            "method": name,
            "seconds": seconds,
            "ours ÷ this": ours / seconds,
            "first call": first,
        }
        rows.append(row if found is None else row | data.tally(found))
    return Table(title, rows, ("method", "seconds"))


def ours(X: Any, y: np.ndarray, **options: Any) -> Method:
    return lambda: positions(ss.select(X, y, **options))


def support(estimator: Any, data: Planted) -> Method:
    return lambda: np.flatnonzero(estimator.fit(data.X, data.y).coef_)


def adelie_lasso(data: Planted) -> dict[str, Method]:
    """Nothing if it is not installed. It pins an old NumPy, so the `peers` extra leaves it out."""
    try:
        import adelie
    except ImportError:
        return {}

    def method() -> Iterable[int]:
        options = {"n_threads": thread_count(), "progress_bar": False, "early_exit": False}
        path = np.array([universal_penalty(data)])
        state = adelie.grpnet(data.X, adelie.glm.gaussian(data.y), lmda_path=path, **options)
        return state.betas[-1].indices

    return {"adelie lasso, told λ": method}


def bare(work: Callable[[], Any]) -> Method:
    """A yardstick that selects nothing."""

    def method() -> None:
        work()

    return method


def universal_penalty(data: Planted) -> float:
    """λ = √(2 ln p / n), for unit noise."""
    rows, columns = data.X.shape
    return float(np.sqrt(2 * np.log(columns) / rows))
