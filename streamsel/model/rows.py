"""Per-row roles, given as a column's name or as an array: the target, weights and clusters."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.blocks.block import Indices
from streamsel.errors import StreamselError
from streamsel.frame import Floats, as_labels, as_numbers
from streamsel.inference.target import arrow_column
from streamsel.source import Source


def as_column(values: Any, what: str, n_rows: int | None = None) -> pa.Array | pa.ChunkedArray:
    column = arrow_column(values, what)
    if n_rows is not None and len(column) != n_rows:
        raise StreamselError(
            f"The data has {n_rows:,} rows, but {what} has {len(column):,}. Give one value a row."
        )
    return column


def column_or_array(source: Source, given: Any, role: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(given, str):
        return source.read([given]).column(0)
    return as_column(given, role, source.n_rows)


def row_weights(source: Source, given: Any, rows: Indices) -> Floats | None:
    if given is None:
        return None
    name = given if isinstance(given, str) else "weights"
    weights = as_numbers(column_or_array(source, given, "weights"), name)[rows]
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise StreamselError(
            f"Weights must be numbers from 0 up, but row {rows[bad[0]] + 1} of {name!r} has "
            f"{weights[bad[0]]}. Correct it, or give that row the weight 0."
        )
    if not weights.any():
        raise StreamselError(f"Every weight in {name!r} is zero. Give some rows a positive weight.")
    return weights


def cluster_codes(source: Source, given: Any, rows: Indices) -> Indices | None:
    """Codes from 0 up, in the order of first appearance."""
    if given is None:
        return None
    name = given if isinstance(given, str) else "cluster"
    labels = as_labels(column_or_array(source, given, "cluster"), name).take(rows)
    if labels.null_count:
        row = rows[pc.index(labels.is_null(), True).as_py()] + 1
        raise StreamselError(f"Row {row} has no cluster in {name!r}. Give every row a cluster.")
    return np.asarray(pc.dictionary_encode(labels).indices, dtype=np.intp)
