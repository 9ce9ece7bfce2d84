"""CUBE-σ: eight classes, each of which shows in three of the first ten features."""

import numpy as np
import pyarrow as pa
from scipy.stats import norm


def cube(n_rows: int, sigma: float, seed: int, n_features: int = 20) -> pa.Table:
    """In class k, features k, k+1 and k+2 are normal about the bits of k; the rest are U[0, 1]."""
    rng = np.random.default_rng(seed)
    y = rng.integers(8, size=n_rows)
    noise = rng.normal(0, sigma, (n_rows, 3))
    # Drawn a feature at a time, so that a wider table only adds columns to a narrower one.
    x = rng.random((n_features, n_rows)).T
    for bit in range(3):
        x[np.arange(n_rows), y + bit] = (y >> bit & 1) + noise[:, bit]
    return pa.table({**{f"x{j}": x[:, j] for j in range(n_features)}, "y": y})


def bayes_accuracy(table: pa.Table, sigma: float) -> float:
    """The accuracy of the true model with every feature: the most that any method can expect."""
    x = np.column_stack([table[f"x{j}"] for j in range(10)])
    log_density = np.repeat(np.where((x >= 0) & (x <= 1), 0.0, -np.inf)[None], 8, axis=0)
    for k in range(8):
        for bit in range(3):
            log_density[k, :, k + bit] = norm.logpdf(x[:, k + bit], k >> bit & 1, sigma)
    return float(np.mean(log_density.sum(2).argmax(0) == table["y"].to_numpy()))
