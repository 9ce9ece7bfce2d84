"""Default settings on 10,000 × 1,000: all 499,500 products, five of them planted at size 0.15."""

import numpy as np

import streamsel as ss
from bench.harness import Setting, Table
from bench.race import bare, race
from bench.simulated import Planted


def run(setting: Setting) -> list[Table]:
    width, rng = 200 if setting.quick else 1000, np.random.default_rng(0)
    X = rng.standard_normal((width, 10_000)).T
    pairs = np.sort(rng.choice(width, (5, 2), replace=False))
    y = 0.15 * (X[:, pairs[:, 0]] * X[:, pairs[:, 1]]).sum(axis=1) + rng.standard_normal(10_000)
    numbers = {frozenset(f"x{j}" for j in pair): number for number, pair in enumerate(pairs)}

    def select() -> list[int]:
        """A planted pair's number, or a negative one for any other term."""
        terms = ss.select(X, y).terms
        return [numbers.get(frozenset(t.columns), -1 - at) for at, t in enumerate(terms)]

    methods = {"streamsel": select, "X.T @ X in float64": bare(lambda: X.T @ X)}
    return [race(f"Pairs: 10,000 × {width:,}", Planted(X, y, frozenset(range(5))), methods)]
