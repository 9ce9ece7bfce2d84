"""Values that arrive one column at a time, from a person or from a `fetch` callback."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamsel.acquire.serving.pool import Flags, Pool
from streamsel.data.frame import Frame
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
        self._raw: dict[str, NDArray[Any]] = {}

    def record(self, j: int, rows: Indices, values: pa.Array) -> Flags:
        """Take column j's values for `rows`, and say which of them are to be paid for."""
        pool, name = self.pool, self.pool.columns[j]
        frame = Frame({name: values})
        positions, null = pool.encode_column(frame, j)
        charged = ~null | self.nulls_are_results
        self.positions[rows, j] = np.where(charged, positions, np.nan)
        self.arrived[rows, j] = True
        terms = np.flatnonzero(pool.needs[:, j]).tolist()
        if terms:
            self._keep(frame, j, rows)
        for t in terms:
            ready = rows[self.arrived[rows][:, pool.needs[t]].all(1)]
            if len(ready):
                inputs = Frame({c: self._column(c, ready) for c in pool.terms[t].columns})
                self.positions[ready, len(pool.columns) + t] = pool.encode_term(inputs, t)
        return charged

    def _keep(self, frame: Frame, j: int, rows: Indices) -> None:
        """Hold values in one type for each kind, whatever types they arrive in."""
        name, kind = self.pool.columns[j], self.pool.schema.columns[j].kind
        if kind in ("number", "time"):
            values = frame.numbers(name) if kind == "number" else frame.seconds(name)
        else:
            values = frame.labels(name).to_numpy(zero_copy_only=False)
        if name not in self._raw:
            self._raw[name] = np.empty(len(self.arrived), values.dtype)
        self._raw[name][rows] = values

    def _column(self, name: str, rows: Indices) -> pa.Array:
        kind, values = self.pool.schema.columns[self.pool.index[name]].kind, self._raw[name][rows]
        if values.dtype == object:
            return pa.array(values, pa.string())
        numbers = pa.array(values, from_pandas=True)
        return numbers if kind == "number" else numbers.cast(pa.int64()).view(pa.timestamp("s"))


class Fetcher:
    """An oracle that calls `fetch` once a step for each column that some rows ask for."""

    def __init__(
        self, seen: Observations, fetch: Fetch, in_hand: Mapping[str, Any], first_row: int
    ) -> None:
        self.seen, self.fetch, self.in_hand, self.first_row = seen, fetch, in_hand, first_row

    def reveal(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        numbers, wanted = rows.numpy(), columns.numpy()
        charged = np.empty(len(numbers), bool)
        for j in np.unique(wanted):
            asking = numbers[wanted == j]
            values = self._values(self.seen.pool.columns[j], asking + self.first_row)
            charged[wanted == j] = self.seen.record(j, asking, values)
        return torch.from_numpy(self.seen.positions[numbers]), torch.from_numpy(charged)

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
