"""100,000 documents × 1,000,000 terms with 10 million entries, beside scikit-learn's χ²."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import expit

import streamsel as ss
from bench.harness import Setting, Table, in_fresh_process, peak_megabytes
from bench.race import ours, race
from bench.simulated import Planted


def run(setting: Setting) -> list[Table]:
    from sklearn.feature_selection import chi2

    documents = 10_000 if setting.quick else 100_000
    data = _corpus(documents)
    methods = {
        "streamsel, generate=False": ours(data.X, data.y, generate=False),
        "streamsel, with products": ours(data.X, data.y),
        "χ², told k": lambda: np.argsort(-np.nan_to_num(chi2(data.X, data.y)[0]))[:20],
        "χ² scores alone": lambda: chi2(data.X, data.y) and None,
    }
    table = race(
        f"Sparse: {documents:,} × {10 * documents:,}, {data.X.nnz:,} entries", data, methods
    )
    peaks = [{"peak MB": in_fresh_process(_peak, documents, g)} for g in (False, True)] + [{}, {}]
    return [replace(table, rows=[row | peak for row, peak in zip(table.rows, peaks, strict=True)])]


def _corpus(documents: int) -> Planted:
    """Word frequencies follow Zipf's law. Twenty words of middling frequency move the log odds."""
    rng, width, length = np.random.default_rng(0), 10 * documents, 102
    words = (10 * (width / 10) ** rng.random(documents * length) - 10).astype(np.int32)
    starts = np.arange(0, len(words) + 1, length, dtype=np.int32)
    X = sparse.csr_array((np.ones(len(words)), words, starts), shape=(documents, width))
    X.sum_duplicates()
    signals = rng.choice(np.arange(100, 2000), 20, replace=False)
    y = rng.random(documents) < expit(X[:, signals] @ rng.choice([-1.0, 1.0], 20) - 1)
    return Planted(X, y.astype(int), frozenset(signals.tolist()))


def _peak(documents: int, generate: bool) -> float:
    data = _corpus(documents)
    ss.select(data.X, data.y, generate=generate)
    return peak_megabytes()
