"""Values that arrive one column at a time, from a person or from a `fetch` callback."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamsel.acquire.serving.pool import Flags, Pool, view
from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import ColumnSpec
from streamsel.errors import StreamselError
from streamsel.kernels.block import Indices

#: Takes a column's name and the numbers of some rows; gives one value for each, None for a null.
Fetch = Callable[[str, Indices], Any]


class Observations:
    """The positions of what has arrived. A term is computed when its last input does."""

    def __init__(self, pool: Pool, n_rows: int, missing: str) -> None:
        self.pool, self.nulls_are_results = pool, missing == "result"
        self.positions = np.full((n_rows, len(pool.scales)), np.nan)
        self.arrived = np.zeros((n_rows, len(pool.columns)), bool)
        self._kept: dict[str, NDArray[Any]] = {}

    def record(self, j: int, rows: Indices, values: pa.Array) -> Flags:
        """Take column j's values for `rows`, and say which of them are to be paid for."""
        pool, name = self.pool, self.pool.columns[j]
        frame = Frame({name: values})
        positions, null = pool.encode_column(frame, j)
        charged = ~null | self.nulls_are_results
        self.positions[rows, j] = np.where(charged, positions, np.nan)
        self.arrived[rows, j] = True
        if pool.terms_of[j]:
            plain = plain_values(frame, pool.schema.columns[j])
            self._kept.setdefault(name, np.empty(len(self.arrived), plain.dtype))[rows] = plain
        for t in pool.terms_of[j]:
            ready = rows[self.arrived[rows][:, pool.needs[t]].all(1)]
            if len(ready):
                columns = pool.terms[t].columns
                inputs = Frame({c: as_column(self._kept[c][ready], pool.kinds[c]) for c in columns})
                self.positions[ready, len(pool.columns) + t] = pool.encode_term(inputs, t)
        return charged


class Fetcher:
    """An oracle that calls `fetch` once a step for each column that some rows ask for."""

    def __init__(
        self, seen: Observations, fetch: Fetch, in_hand: Mapping[str, Any], first_row: int
    ) -> None:
        self.seen, self.fetch, self.in_hand, self.first_row = seen, fetch, in_hand, first_row

    def reveal(self, rows: Indices, columns: Indices) -> tuple[Floats, Flags]:
        charged = np.empty(len(rows), bool)
        for j in np.unique(columns):
            asking = rows[columns == j]
            values = self._values(self.seen.pool.columns[j], asking + self.first_row)
            charged[columns == j] = self.seen.record(j, asking, values)
        return self.seen.positions[rows], charged

    def _values(self, name: str, rows: Indices) -> pa.Array:
        if name in self.in_hand:
            return self.in_hand[name].take(rows)
        values = as_array(self.fetch(name, rows), name)
        if len(values) != len(rows):
            raise StreamselError(
                f"fetch gave {len(values)} values of {name!r} for {len(rows)} rows. "
                "Return one for each row, in order, with None where there is none."
            )
        return values


class CaseObservations:
    """`Observations` for one live case, where a pass through Arrow would be most of a step."""

    def __init__(self, pool: Pool, missing: str) -> None:
        self.pool, self.nulls_are_results = pool, missing == "result"
        self.positions = np.full((1, len(pool.scales)), np.nan)
        self._frame = Frame({}, 1)

    def plain(self, name: str, value: Any) -> float | str | None:
        """A value as a number, as seconds or as a label, by the kind of its column."""
        kind = self.pool.kinds[name]
        notation = self.pool.notations[name]
        # The usual answers need no parsing, which would be most of a step.
        is_number = isinstance(value, float | int) and kind == "number" and not notation.missing
        if value is None or (isinstance(value, str) and value in self.pool.levels(name)):
            return value
        try:
            if not is_number:
                cells = notation.convert(as_array([value], name), name, "the case")
                value = plain_values(
                    Frame({name: cells}), self.pool.schema.columns[self.pool.index[name]]
                )[0]
            if value is None or isinstance(value, str):
                return value
            return None if value != value else float(value)
        except (StreamselError, OverflowError) as error:
            wanted = {"number": "a number", "time": "a date or time"}.get(kind, "a label")
            raise StreamselError(
                f"{name!r} takes {wanted} or None, and {value!r} is not one."
            ) from error

    def record(self, j: int, plain: Any) -> bool:
        """Take column j's plain value, and say whether it is to be paid for."""
        pool, frame, name = self.pool, self._frame, self.pool.columns[j]
        charged = plain is not None or self.nulls_are_results
        self.positions[0, j] = pool.position(j, plain) if charged else np.nan
        if pool.terms_of[j]:
            if name in frame.columns:  # A correction, which outdates what was derived.
                frame = self._frame = Frame(frame.columns, 1)
            is_label = pool.kinds[name] in ("category", "text")
            values = np.array([plain], object if is_label else float)
            frame.columns[name] = as_column(values, pool.kinds[name])
            if pool.kinds[name] == "number":
                frame.view(("numbers", name), lambda: values)
        for t in pool.terms_of[j]:
            if all(column in frame.columns for column in pool.terms[t].columns):
                i = len(pool.columns) + t
                self.positions[0, i] = pool.scales[i].position(pool.terms[t].evaluate(frame)[0])
        return charged


def plain_values(frame: Frame, spec: ColumnSpec) -> NDArray[Any]:
    """One type for each kind of column, whatever types its values arrive in."""
    if spec.kind in ("number", "time"):
        return np.asarray(view(frame, spec))
    return np.asarray(frame.labels(spec.name).to_numpy(zero_copy_only=False))


def as_column(plain: NDArray[Any], kind: str) -> pa.Array:
    if plain.dtype == object:
        return pa.array(plain, pa.string())
    numbers = pa.array(plain, from_pandas=True)
    return numbers if kind == "number" else numbers.cast(pa.int64()).view(pa.timestamp("s"))


def as_array(values: Any, name: str) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    try:
        if isinstance(values, str | bytes | Mapping):
            raise TypeError(f"got a {type(values).__name__}")
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise StreamselError(
            f"Cannot read the values of {name!r} ({error}). Give numbers, labels or times of one "
            "type, one for each row, with None for a null."
        ) from error
