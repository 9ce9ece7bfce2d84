"""Simulated streams whose truth is known, so that a first benchmark needs no data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from streamsel.data.frame import Floats

_ROWS, _COLUMNS, _SIGNALS = 600, 200, 20
#: The number of columns that matter at any one time in `drifting`.
ACTIVE = 5


@dataclass(frozen=True)
class Planted:
    """A matrix, its target, and the positions of the columns that the target depends on."""

    X: Any
    y: Floats
    signals: frozenset[int]

    def tally(self, chosen: Iterable[int]) -> dict[str, int]:
        found = set(map(int, chosen))
        return {"true": len(found & self.signals), "false": len(found - self.signals)}


def planted(
    rows: int,
    columns: int,
    *,
    sizes: tuple[float, float] = (0.2, 0.5),
    correlation: float = 0.0,
    binary: bool = False,
    seed: int = 0,
) -> Planted:
    """Column-major normal columns, AR(`correlation`) in order, 20 of them signals; unit noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((columns, rows))
    if correlation:
        X[1:] *= np.sqrt(1 - correlation**2)
        for column in range(1, columns):
            X[column] += correlation * X[column - 1]
    signals = rng.choice(columns, _SIGNALS, replace=False)
    eta = (rng.uniform(*sizes, _SIGNALS) * rng.choice([-1, 1], _SIGNALS)) @ X[signals]
    y = (rng.random(rows) < expit(eta)).astype(float) if binary else eta + rng.standard_normal(rows)
    return Planted(X.T, y, frozenset(signals.tolist()))


def interacting(rows: int, columns: int, *, seed: int = 0) -> Planted:
    """y = (a + b + c + d + ab + ce + fg)/2 + noise: e, f and g show nothing when taken alone."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((columns, rows))
    signals = rng.choice(columns, 7, replace=False)
    a, b, c, d, e, f, g = X[signals]
    y = (a + b + c + d + a * b + c * e + f * g) / 2 + rng.standard_normal(rows)
    return Planted(X.T, y, frozenset(signals.tolist()))


def drifting(rows: int, columns: int, *, binary: bool = True, seed: int = 0) -> Planted:
    """Columns 0 to 4 matter in the first half of the rows, and the signals 5 to 9 in the second.

    Slopes are of size U(0.5, 1.5). A number has noise of standard deviation 2.
    """
    rng = np.random.default_rng(seed)
    slopes = rng.uniform(0.5, 1.5, 2 * ACTIVE) * rng.choice([-1, 1], 2 * ACTIVE)
    X, y = np.empty((rows, columns)), np.empty(rows)
    for row in range(rows):
        real = slice(ACTIVE) if row < rows // 2 else slice(ACTIVE, 2 * ACTIVE)
        X[row] = rng.normal(size=columns)
        eta = X[row, real] @ slopes[real]
        y[row] = rng.random() < expit(eta) if binary else eta + 2 * rng.normal()
    return Planted(X, y, frozenset(range(ACTIVE, 2 * ACTIVE)))


@dataclass(frozen=True)
class Stream:
    """`draw(seed=…)` makes a fresh table. A stream `of_rows` is scored progressively.

    The true columns arrive in the part `arrival` of the stream, given as shares of its length.
    """

    draw: Callable[..., Planted]
    arrival: tuple[float, float] = (0.0, 1.0)
    family: str = "gaussian"
    of_rows: bool = False


_INDEPENDENT = Stream(partial(planted, _ROWS, _COLUMNS))
STREAMS = {
    "independent": _INDEPENDENT,
    "correlated": Stream(partial(planted, _ROWS, _COLUMNS, correlation=0.8)),
    "early": replace(_INDEPENDENT, arrival=(0.0, 0.1)),
    "late": replace(_INDEPENDENT, arrival=(0.9, 1.0)),
    "interactions": Stream(partial(interacting, 1200, 100)),
    "drift": Stream(partial(drifting, 4000, 60), family="binomial", of_rows=True),
}
