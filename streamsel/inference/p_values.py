"""Honest p-values for the columns of an array, outside any selection."""

from typing import Any

import numpy as np
from scipy import sparse

from streamsel.errors import StreamselError, warn
from streamsel.inference.dependence.description import Dependence
from streamsel.inference.family import Family, Floats
from streamsel.inference.fit import WorkingFit
from streamsel.inference.target import Mask, encode_target, present

__all__ = ["p_values"]

_CHUNK_ENTRIES = 1 << 21


def p_values(
    candidates: Any,
    y: Any,
    given: Any = None,
    family: str | Family = "auto",
    *,
    weights: Any = None,
    cluster: Any = None,
    positive: object = None,
) -> Floats:
    """For each column of `candidates`, the p-value of "it adds nothing to the model".

    The model is an intercept and the columns of `given`. Both arrays are rows × columns, dense or
    sparse. `weights` are relative row weights, and rows with the same `cluster` label may depend on
    each other. A column that is constant, or a combination of the given ones, gets 1.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.standard_normal((500, 3))
    >>> (p_values(x, x[:, 0] + rng.standard_normal(500)) < 1e-4).tolist()
    [True, False, False]
    """
    target = encode_target(y, name="y", family=family, positive=positive)
    kept = target.kept
    matrix = _matrix(candidates, "candidates", len(kept))
    fit = WorkingFit(
        target.y,
        target.family,
        weights=None if weights is None else _weights(weights, kept),
        dependence=Dependence(None if cluster is None else _clusters(cluster, kept)),
    )
    if given is not None:
        fit.extend(_columns(_matrix(given, "given", len(kept)), slice(0, None), kept, "given"))
    if fit.saturated:
        warn("The given columns leave nothing of y to explain, so every p-value is 1.")
    log_p = np.empty(matrix.shape[1])
    width = max(_CHUNK_ENTRIES // len(kept), 8)
    for start in range(0, len(log_p), width):
        part = slice(start, start + width)
        log_p[part] = fit.tester.log_p(_columns(matrix, part, kept, "candidates"))
    return np.exp(log_p)


def _matrix(data: Any, name: str, n_rows: int) -> Any:
    try:
        matrix: Any = data if sparse.issparse(data) else np.asarray(data)
    except ValueError as error:
        raise StreamselError(f"`{name}` must be an array of rows × columns ({error})") from error
    if matrix.ndim == 1:
        matrix = matrix.reshape(-1, 1)
    if matrix.ndim != 2 or matrix.shape[0] != n_rows:
        raise StreamselError(
            f"`{name}` must have one row for each of the {n_rows:,} values of y, "
            f"but its shape is {matrix.shape}."
        )
    if matrix.dtype.kind in "cmM":
        raise StreamselError(f"`{name}` must hold real numbers, but holds {matrix.dtype}.")
    return matrix.tocsc() if sparse.issparse(matrix) else matrix


def _columns(matrix: Any, part: slice, kept: Mask, name: str) -> Floats:
    block = matrix[:, part].toarray() if sparse.issparse(matrix) else matrix[:, part]
    try:
        values = np.asarray(block if kept.all() else block[kept], dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise StreamselError(
            f"`{name}` must hold numbers ({error}). `select` takes categories and text."
        ) from error
    if not (finite := np.isfinite(values)).all():
        row, column = np.argwhere(~finite)[0]
        raise StreamselError(
            f"`{name}` holds {values[row, column]} at index "
            f"[{np.flatnonzero(kept)[row]}, {part.start + column}]. "
            "Fill it in, or use `select`, which takes missing values."
        )
    return values


def _weights(weights: Any, kept: Mask) -> Floats:
    matrix = _matrix(weights, "weights", len(kept))
    if matrix.shape[1] != 1:
        raise StreamselError(f"`weights` must be one column, but its shape is {matrix.shape}.")
    values = np.ones(len(kept))
    values[kept] = _columns(matrix, slice(0, 1), kept, "weights")[:, 0]
    if values.min() <= 0:
        raise StreamselError(
            f"`weights` must be positive, but holds {values.min():g} at index {values.argmin()}. "
            "Correct it, or leave the row out."
        )
    return values[kept]


def _clusters(cluster: Any, kept: Mask) -> Any:
    labels, known = present(cluster, "cluster")
    if len(known) != len(kept):
        raise StreamselError(
            f"`cluster` must have one label for each of the {len(kept):,} values of y, "
            f"but has {len(known):,}."
        )
    if (unlabelled := kept & ~known).any():
        raise StreamselError(
            f"`cluster` is missing at index {unlabelled.argmax()}. Give every row a label."
        )
    return labels.dictionary_encode().indices.to_numpy()[kept[known]]
