"""Arrays, data frames and dicts seen as Arrow tables and matrices, sharing their memory."""

import datetime
import sys
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, islice
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from streamsel.connectors.tables.cells import array_of, as_label_array, ordinary, whole_text
from streamsel.data.source import Columns, Matrix, check_row_order, index_of
from streamsel.errors import StreamselError

#: Fewer neighbouring columns of a pandas frame than this are converted one by one.
_MATRIX_RUN = 16
_ARROW_UNITS = ("s", "ms", "us", "ns")

#: The columns that a model needs, each with its form in training; None for every column.
Wanted: TypeAlias = Mapping[str, str | None] | None


def is_a(data: Any, module: str, *names: str) -> bool:
    """`isinstance`, without importing a library that the user has not."""
    return any(isinstance(data, getattr(sys.modules.get(module), name, ())) for name in names)


def is_sparse(data: Any) -> bool:
    return is_a(data, "scipy.sparse", "sparray", "spmatrix")


def is_table(data: Any) -> bool:
    """Whether `data` holds columns with names."""
    return (
        isinstance(data, pa.Table | pa.RecordBatch | Mapping)
        or (isinstance(data, np.ndarray) and data.dtype.names is not None)
        or is_a(data, "pandas", "DataFrame")
        or is_a(data, "polars", "DataFrame", "LazyFrame")
    )


def table_parts(data: Any, wanted: Wanted = None) -> list[Columns]:
    """The columns of a table. Those not `wanted` may be left unconverted, as nulls."""
    if is_a(data, "polars", "LazyFrame"):
        data = data.collect()
    if is_a(data, "polars", "DataFrame"):
        data = {column.name: column for column in data}
    if isinstance(data, pa.Table | pa.RecordBatch):
        return [ordinary(pa.table(data) if isinstance(data, pa.RecordBatch) else data)]
    if is_a(data, "pandas", "DataFrame"):
        return list(_pandas_parts(data, wanted))
    if isinstance(data, np.ndarray):
        data = {name: data[name] for name in data.dtype.names or ()}
    if is_record(data, wanted):
        data = {name: [value] for name, value in data.items()}
    return [_table([whole_text(name) for name in data], list(data.values()), wanted)]


def is_record(row: Any, wanted: Wanted = None) -> bool:
    """Whether `row` is a dict of single values. What a model does not need may be anything."""
    if not isinstance(row, Mapping):
        return False
    single = [name for name, v in row.items() if _is_cell(v, wanted and wanted.get(name))]
    others = row.keys() - single
    return not others or bool(single and wanted is not None and wanted.keys().isdisjoint(others))


def _is_cell(value: Any, form: object) -> bool:
    return is_scalar(value) or (form == "list" and all(map(is_scalar, islice(value, 1))))


def as_array(data: Any) -> Any:
    """`data` as a 2-D NumPy array or a canonical CSC matrix."""
    if not is_sparse(data) and not isinstance(data, np.ma.MaskedArray):
        rows = isinstance(data, list | tuple)
        try:
            array = np.asarray(data)
        except (ValueError, TypeError, RuntimeError) as error:
            cause = "its rows differ in length" if rows else error
            raise StreamselError(f"The data is not a 2-D array: {cause}.") from error
        # NumPy turns every cell of a list into text if one of them is.
        data = np.array(data, dtype=object) if rows and array.dtype.kind in "US" else array
    if data.ndim != 2:
        raise StreamselError(
            f"The data must have rows and columns, but its shape is {data.shape}. "
            "Use reshape(-1, 1) for one column, or reshape(1, -1) for one row."
        )
    if data.dtype.kind == "c":
        raise StreamselError("Complex data not supported. Give real and imaginary parts apart.")
    return _canonical(data) if is_sparse(data) else data


def array_part(array: Any, names: Sequence[str], wanted: Wanted = None) -> Columns:
    """The result of `as_array`, with names."""
    if not isinstance(array, np.ndarray):
        return Matrix(names, array)
    if array.dtype.kind not in "fiub":
        return _table(list(names), list(array.T), wanted)
    if isinstance(array, np.ma.MaskedArray):
        array = np.ma.filled(array.astype(float), np.nan) if np.ma.is_masked(array) else array.data
    if not array.dtype.isnative or (array.dtype.kind == "f" and array.itemsize not in (4, 8)):
        array = array.astype(np.float32 if array.dtype.char == "e" else float)
    return Matrix(names, array)


def is_scalar(value: Any) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__")


def _canonical(matrix: Any) -> Any:
    from scipy import sparse

    dtype = matrix.dtype if matrix.dtype in (np.float32, np.float64) else np.float64
    columns = sparse.csc_array(matrix, dtype=dtype)
    if not columns.has_canonical_format:
        columns = columns.copy()  # Summing works in place, on what may be the user's buffers.
        columns.sum_duplicates()
    return columns


def _pandas_parts(frame: Any, wanted: Wanted) -> Iterator[Columns]:
    """The index is not data, so it is left out."""
    names = [whole_text(name) for name in frame.columns]
    if not all(getattr(dtype, "isnative", True) for dtype in set(frame.dtypes)):
        yield _table(names, [column for _, column in frame.items()], wanted)  # pandas cannot slice.
        return

    def storage(dtype: Any) -> str:
        if is_a(dtype, "pandas", "SparseDtype"):
            return "sparse" if dtype.subtype.kind in "fiub" and dtype.fill_value == 0 else ""
        return dtype.char if isinstance(dtype, np.dtype) and dtype.char in "fd" else ""

    def is_copy(start: int, stop: int) -> bool:
        """Whether the columns span several blocks, so that pandas must copy to give an array."""
        row = frame.iloc[:1, start:stop]
        return not np.shares_memory(row.to_numpy(), row.iloc[:, 0].to_numpy())

    def loose(start: int, stop: int) -> list[Columns]:
        columns = [column for _, column in frame.iloc[:, start:stop].items()]
        return [_table(names[start:stop], columns, wanted)] if columns else []

    done = stop = 0
    for stored, group in groupby(frame.dtypes, storage):
        start, stop = stop, stop + len(list(group))
        if stored == "sparse":
            yield from loose(done, start)
            yield Matrix(names[start:stop], _canonical(frame.iloc[:, start:stop].sparse.to_coo()))
            done = start = stop
        while stored and start + _MATRIX_RUN <= stop:
            end = start + _MATRIX_RUN
            if not is_copy(start, end):
                beyond = range(end + 1, stop + 1)
                end += bisect_left(beyond, True, key=partial(is_copy, start))
                yield from loose(done, start)
                yield array_part(frame.iloc[:, start:end].to_numpy(), names[start:end])
                done = end
            start = end
    yield from loose(done, stop)


def _table(names: list[str], columns: list[Any], wanted: Wanted) -> pa.Table:
    vectors = (list(c) if isinstance(c, np.ndarray) and c.ndim == 2 else c for c in columns)
    given = list(zip(names, vectors, strict=True))
    forms = dict.fromkeys(names) if wanted is None else wanted
    used = [(name, column) for name, column in given if name in forms] or given[:1]
    _check_rows(used)
    unused = pa.nulls(len(used[0][1]) if used else 0)
    arrays = [_column(c, name, forms[name]) if name in forms else unused for name, c in given]
    return ordinary(pa.table(arrays, names=names))


def _check_rows(columns: list[tuple[str, Any]]) -> None:
    index = None
    for name, column in columns:
        if is_scalar(column) or isinstance(column, Mapping) or getattr(column, "ndim", 1) != 1:
            shape = getattr(column, "shape", None) or type(column).__name__
            raise StreamselError(f"Column {name!r} must be a list or a 1-D array, not {shape}.")
        if len(column) != len(columns[0][1]):
            raise StreamselError(
                f"Column {name!r} has {len(column):,} rows, but {columns[0][0]!r} has "
                f"{len(columns[0][1]):,}. Give every column one value for each row."
            )
        check_row_order(column, index, f"column {name!r}")
        index = index_of(column) if index is None else index


def _column(values: Any, name: str, form: object) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if is_a(values, "polars", "Series"):
        if str(values.dtype) not in ("Object", "Int128", "UInt128"):
            return values.to_arrow()
        values = values.to_list()
    dtype = getattr(values, "dtype", None)
    if getattr(dtype, "kind", "") == "c":
        raise StreamselError(f"Column {name!r} holds complex numbers. Give their parts apart.")
    if is_a(dtype, "pandas", "SparseDtype"):
        values = np.asarray(values)
    elif is_a(dtype, "pandas", "PeriodDtype") and form != "label":
        values = getattr(values, "array", values).to_timestamp()
    elif isinstance(dtype, np.dtype) and dtype.kind in "fiumM" and not dtype.isnative:
        values = np.asarray(values).astype(dtype.newbyteorder())
    if isinstance(dtype, np.dtype) and dtype.kind in "mM" and form != "label":
        values = _in_arrow_units(values)
    try:
        column = pa.array(values, from_pandas=True)
        plain = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        # Arrow would drop the times of a column that starts with a date.
        cut = pa.types.is_date(plain) and any(isinstance(v, datetime.datetime) for v in values)
        if not cut and not isinstance(plain, pa.BaseExtensionType):
            return column.cast(pa.string()) if pa.types.is_binary(column.type) else column
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        pass
    cells = [None if is_missing(value) else value for value in values]
    if is_a(dtype, "pandas", "CategoricalDtype"):
        return as_label_array(cells).dictionary_encode()
    return as_label_array(cells) if bytes in map(type, cells) else array_of(cells)


def _in_arrow_units(times: Any) -> Any:
    """Arrow counts days for dates only, and has no months, weeks, hours or minutes."""
    kind, unit = times.dtype.kind, np.datetime_data(times.dtype)[0]
    if unit in _ARROW_UNITS:
        return times
    return times.astype("M8[D]" if kind == "M" and unit in "YMWD" else f"{kind}8[us]")


def is_missing(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    if value is None or value is np.ma.masked or (pandas and value is pandas.NA):
        return True
    return is_scalar(value) and bool(value != value)
