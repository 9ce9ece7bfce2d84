"""Honest p-values for the columns of an array, outside any selection."""

from typing import Any

import numpy as np
from scipy import sparse

from streamsel.data.frame import Floats
from streamsel.data.source import index_of
from streamsel.errors import StreamselError, warn
from streamsel.inference.dependence.column_tests import ColumnTests
from streamsel.inference.family import Family
from streamsel.inference.fit import fit_columns
from streamsel.inference.overdispersion import evened
from streamsel.inference.roles import Roles
from streamsel.inference.sample import first_sample
from streamsel.kernels.block import Indices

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
    time: Any = None,
    exposure: Any = None,
    trials: Any = None,
    frequency: Any = None,
    event: Any = None,
) -> Floats:
    """For each column of `candidates`, the p-value of "it adds nothing to the model".

    The model is an intercept and the columns of `given`. Both arrays are rows × columns, dense or
    sparse. The other arguments are those of `select`, as arrays with one value a row. A column that
    is constant, or a combination of the given ones, gets 1.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.standard_normal((500, 3))
    >>> (p_values(x, x[:, 0] + rng.standard_normal(500)) < 1e-4).tolist()
    [True, False, False]
    """
    roles = Roles(y, family, positive, weights, cluster, time, exposure, trials, frequency, event)
    columns = roles.read_arrays(index=index_of(candidates))
    sample, n_rows = first_sample(columns, roles), len(columns["target"][1])
    matrix, rows = _matrix(candidates, "candidates", n_rows), sample.rows
    given = np.empty((n_rows, 0)) if given is None else _matrix(given, "given", n_rows)
    fit = evened(fit_columns(sample, _columns(given, slice(0, None), rows, "given").T)[0])
    if remark := sample.dependence.too_few():
        warn(remark)
    if fit.saturated:
        warn("The given columns leave nothing of y to explain, so every p-value is 1.")
    log_p, tester = np.empty(matrix.shape[1]), ColumnTests(fit)
    width = max(_CHUNK_ENTRIES // len(rows), 8)
    for start in range(0, len(log_p), width):
        part = slice(start, start + width)
        log_p[part] = tester.log_p(_columns(matrix, part, rows, "candidates"))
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


def _columns(matrix: Any, part: slice, rows: Indices, name: str) -> Floats:
    block = matrix[:, part].toarray() if sparse.issparse(matrix) else matrix[:, part]
    whole = len(rows) == len(block) and (rows == np.arange(len(rows))).all()
    try:
        values = np.asarray(block if whole else block[rows], dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise StreamselError(
            f"`{name}` must hold numbers ({error}). `select` takes categories and text."
        ) from error
    if not (finite := np.isfinite(values)).all():
        row, column = np.argwhere(~finite)[0]
        raise StreamselError(
            f"`{name}` holds {values[row, column]} at index "
            f"[{rows[row]}, {part.start + column}]. "
            "Fill it in, or use `select`, which takes missing values."
        )
    return values
