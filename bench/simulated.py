"""Simulated tables with known signals, and the count of what a selector found in them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

import streamsel as ss


@dataclass(frozen=True)
class Planted:
    X: Any
    y: np.ndarray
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
        X = np.ascontiguousarray(lfilter([1.0], [1.0, -correlation], X, axis=0))
    signals = rng.choice(columns, 20, replace=False)
    eta = (rng.uniform(*sizes, 20) * rng.choice([-1, 1], 20)) @ X[signals]
    y = (rng.random(rows) < expit(eta)).astype(float) if binary else eta + rng.standard_normal(rows)
    return Planted(X.T, y, frozenset(signals.tolist()))


def positions(model: ss.Model) -> list[int]:
    """The array columns that a model reads."""
    return [int(name[1:]) for name in model.columns]
