"""The source protocol: typed raw columns, in shards, with the row order fixed once."""

import hashlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamsel.data.schema import ColumnSpec, Schema, kind_of
from streamsel.errors import StreamselError, unknown


@dataclass(frozen=True)
class Numbered(Sequence[str]):
    """The names x0, x1, … of unnamed columns, made only when asked for."""

    numbers: range

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Numbered(self.numbers[index])
        return f"x{self.numbers[index]}"

    def __contains__(self, name: object) -> bool:
        digits = name[1:] if isinstance(name, str) else ""
        return digits.isdecimal() and name == f"x{int(digits)}" and int(digits) in self.numbers

    def index(self, name: Any, start: int = 0, stop: int | None = None) -> int:
        if name not in self:
            raise ValueError(name)
        return self.numbers.index(int(name[1:]))


@dataclass(frozen=True)
class Matrix:
    """Numeric columns held together: a 2-D array in any layout, or a SciPy CSC matrix.

    NaN marks a missing value. An absent entry of a sparse matrix is 0. The methods are those of
    an Arrow table, so that either can be read without asking which it is.
    """

    names: Sequence[str]
    values: Any

    @property
    def num_rows(self) -> int:
        return int(self.values.shape[0])

    @property
    def column_names(self) -> Sequence[str]:
        return self.names

    def column(self, position: int) -> pa.ChunkedArray:
        return self.select([position]).column(0)

    def slice(self, start: int, length: int) -> "Matrix":
        whole = length == self.num_rows  # A slice of a sparse matrix is a copy.
        return self if whole else Matrix(self.names, self.values[start : start + length])

    def select(self, positions: Sequence[int]) -> pa.Table:
        values = self.values
        if not isinstance(values, np.ndarray):
            columns = values[:, positions].toarray(order="F").T
        elif values.strides[0] == values.itemsize or not positions:
            columns = [values[:, position] for position in positions]
        else:
            # Gathering a band of rows at a time visits each cache line of a row-major array once.
            columns = np.empty((len(positions), len(values)), values.dtype)
            index, band = np.asarray(positions), max(16, (1 << 15) // len(positions))
            for start in range(0, len(values), band):
                columns[:, start : start + band] = values[start : start + band, index].T
        return pa.table(list(map(_with_nulls, columns)), names=[self.names[at] for at in positions])


def _with_nulls(values: NDArray[Any]) -> pa.Array:
    """An Arrow view of a 1-D array, with null for NaN. `pa.array` would import pandas."""
    absent = values != values
    valid = pa.py_buffer(np.packbits(~absent, bitorder="little")) if absent.any() else None
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffers = [valid, pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


#: Some columns in memory, with all their rows.
Columns: TypeAlias = pa.Table | Matrix


class Shard(Protocol):
    """Some columns of a source, with all their rows.

    A shard of a file is a small picklable description, which a worker opens for itself.
    """

    @property
    def names(self) -> Sequence[str]: ...

    def load(self) -> Columns: ...


@dataclass(frozen=True)
class LoadedShard:
    """A shard that is already in memory."""

    columns: Columns

    @property
    def names(self) -> Sequence[str]:
        return self.columns.column_names

    def load(self) -> Columns:
        return self.columns


class Source(ABC):
    """Columns of one table. Subclasses give `shards`; the rest has working defaults."""

    #: False if `shards` can be iterated only once. Such a source may still `read` the columns
    #: of its first few shards beforehand, which it then holds until they are streamed.
    repeatable: bool = True
    #: The labels of the rows, if the data is a pandas frame.
    index: Any = None

    @abstractmethod
    def shards(self) -> Iterator[Shard]:
        """The columns in order, each in exactly one shard."""

    @property
    def notes(self) -> Sequence[str]:
        """What was guessed while reading, in sentences for the user."""
        return ()

    @property
    def names(self) -> Sequence[str]:
        return [name for shard in self.shards() for name in shard.names]

    @property
    def n_rows(self) -> int:
        return next((shard.load().num_rows for shard in self.shards()), 0)

    def read(self, names: Sequence[str]) -> pa.Table:
        """The named columns, in the order named."""
        found: dict[str, Any] = {}
        for shard in self.shards():
            if wanted := [name for name in names if name in shard.names]:
                columns = shard.load()
                for name in wanted:
                    found[name] = columns.column(shard.names.index(name))
        for name in names:
            if name not in found:
                raise unknown("column", name, self.names)
        n_rows = self.n_rows
        if uneven := [name for name in names if len(found[name]) != n_rows]:
            raise StreamselError(
                f"Column {uneven[0]!r} has {len(found[uneven[0]]):,} rows, and the first shard has "
                f"{n_rows:,}. Every shard must have the same rows."
            )
        return pa.table({name: found[name] for name in names})

    def as_written(self, name: str) -> Any:
        """A key's column, to be handed back: text stays text if its value would print otherwise."""
        return self.read([name]).column(0)

    def schema(self, names: Sequence[str]) -> Schema:
        """How the named columns were obtained."""
        fields = self.read(names).schema
        return Schema(tuple(ColumnSpec(f.name, kind_of(f.type) or "category") for f in fields))

    def fingerprint(self) -> str:
        """A digest that changes when the data does."""
        digest = hashlib.sha256()
        for shard in self.shards():
            digest.update("\0".join(shard.names).encode())
            for part in contents(shard.load()):
                digest.update(part)
        return digest.hexdigest()


def _forwarded(name: str) -> Any:
    return property(attrgetter(f"inner.{name}"))


class ForwardingSource(Source):
    """A source that leaves to `inner` whatever it does not do itself."""

    inner: Source
    notes = _forwarded("notes")
    names = _forwarded("names")
    n_rows = _forwarded("n_rows")
    shards = _forwarded("shards")
    read = _forwarded("read")
    as_written = _forwarded("as_written")
    schema = _forwarded("schema")
    fingerprint = _forwarded("fingerprint")


def index_of(values: Any) -> Any:
    """The labels of the rows of a pandas frame or series; None for anything else."""
    pandas = sys.modules.get("pandas")
    return values.index if pandas and isinstance(values, pandas.Series | pandas.DataFrame) else None


def check_row_order(values: Any, index: Any, what: str) -> None:
    """Refuse pandas values that have the labels of `index` in another order.

    Rows are matched by position. Here the labels say otherwise, and either may be what is meant:
    a shuffled frame beside a fresh series is in order, and beside its own series it is not.
    """
    own = index_of(values)
    if own is None or index is None or len(own) != len(index) or own.equals(index):
        return
    if own.nlevels == index.nlevels and own.isin(index).all() and index.isin(own).all():
        raise StreamselError(
            f"The pandas indexes of the data and of {what} differ: they have the same labels in "
            "another order. To match rows by label, give values.loc[data.index]; to match them by "
            "position, give values.to_numpy()."
        )


def contents(columns: Columns) -> Iterator[Any]:
    """The bytes of some columns' values, for a digest."""
    if not isinstance(columns, Matrix):
        for column in columns.columns:
            # Taking every row drops slice offsets and chunk boundaries, which are not data.
            whole = column.combine_chunks().take(np.arange(len(column)))
            if pa.types.is_dictionary(whole.type):
                whole = whole.dictionary_decode()
            yield pa.record_batch([whole], names=["column"]).serialize()
    elif isinstance(columns.values, np.ndarray):
        for start in range(0, columns.values.shape[1], 64):
            yield np.ascontiguousarray(columns.values[:, start : start + 64].T)
    else:
        yield from (columns.values.indptr, columns.values.indices, columns.values.data)
