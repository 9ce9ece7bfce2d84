"""1,000 rows × 2,000,000 columns from an iterator, beside the time of making its blocks."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

import streamsel as ss
from bench.harness import Setting, Table, in_fresh_process, peak_megabytes, timed
from bench.simulated import Planted, positions

_ROWS, _BLOCK = 1000, 2000


def run(setting: Setting) -> list[Table]:
    widths = (20_000, 100_000) if setting.quick else (200_000, 2_000_000)
    return [Table("Endless: 1,000 rows", [in_fresh_process(_stream, width) for width in widths])]


def _stream(width: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    signals, where = rng.standard_normal((10, _ROWS)), np.linspace(0, width - 1, 10).astype(int)
    y = 0.5 * signals.sum(axis=0) + rng.standard_normal(_ROWS)

    def blocks(columns: int) -> Iterator[np.ndarray]:
        maker = np.random.default_rng(1)
        for start in range(0, columns, _BLOCK):
            block = maker.standard_normal((_ROWS, _BLOCK))
            inside = (where >= start) & (where < start + _BLOCK)
            block[:, where[inside] - start] = signals[inside].T
            yield block

    ss.select(blocks(_BLOCK), y, generate=False)  # Load the compiled kernels.
    making, _ = timed(lambda: deque(blocks(width), maxlen=0))
    seconds, model = timed(lambda: ss.select(blocks(width), y, generate=False))
    return {
        "columns": width,
        "seconds": seconds,
        "making the blocks": making,
        "ratio": seconds / making,
        "peak MB": peak_megabytes(),
        "signals": 10,
        **Planted(None, y, frozenset(where.tolist())).tally(positions(model)),
    }
