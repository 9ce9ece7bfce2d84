"""Made-up rows that are spread as the training rows were, for finding what an effort would cost.

A policy keeps no training rows. It keeps the quantiles of each input within groups of like rows,
and a synthetic row joins quantiles of one group at random.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamsel.acquire.serving.environment import FullRows
from streamsel.acquire.serving.strategy import Strategy
from streamsel.data.frame import Floats

TENSOR = "stand_ins"
_MOST_HALVINGS, _QUANTILES = 6, 16
#: A smaller group's quantiles would be its rows' own values.
_SMALLEST_GROUP = 2 * _QUANTILES


def summarise(positions: Floats, likeness: Floats) -> NDArray[Any]:
    """Groups × quantiles × inputs. Groups are halved along their main axis in `likeness`."""
    groups = [np.arange(len(positions))]
    for _ in range(_MOST_HALVINGS):
        if len(groups[-1]) < 2 * _SMALLEST_GROUP:
            break
        ordered = (rows[np.argsort(_main_axis(likeness[rows]), kind="stable")] for rows in groups)
        groups = [half for rows in ordered for half in np.array_split(rows, 2)]
    shares = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    # Sorting puts NaN last, and never blends a null's slot or a label's with its neighbour.
    picked = [np.sort(positions[rows], 0)[(shares * len(rows)).astype(int)] for rows in groups]
    return np.array(picked, np.float32)


def synthetic_rows(strategy: Strategy) -> FullRows:
    """Without a summary, as in format 1, the inputs are taken to be independent."""
    pool, n_rows = strategy.pool, 2**_MOST_HALVINGS * _QUANTILES
    if TENSOR not in strategy.tensors:
        return FullRows(pool.typical_positions(n_rows))
    summary = strategy.tensors[TENSOR].astype(np.float64)
    repeated = summary.repeat(2**_MOST_HALVINGS // len(summary), axis=1)
    positions = np.random.default_rng(0).permuted(repeated, axis=1).reshape(n_rows, -1)
    if strategy.provenance.missing == "result":
        return FullRows(positions)
    return FullRows(positions, ~np.isnan(positions[:, : len(pool.columns)]))


def _main_axis(points: Floats) -> Floats:
    centred = points - points.mean(0)
    along: Floats = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
    return along
