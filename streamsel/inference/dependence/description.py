"""Which rows may depend on which."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from streamsel.data.frame import Floats, as_labels, as_numbers, as_seconds
from streamsel.data.schema import kind_of
from streamsel.errors import StreamselError
from streamsel.inference.roles import RoleColumns
from streamsel.inference.target import Mask
from streamsel.kernels.block import Indices


@dataclass(frozen=True, eq=False)
class Dependence:
    """Rows with one code in `clusters` may depend on each other, and rows on earlier `times`.

    With both, each cluster is a series. By default no row depends on another.
    """

    clusters: Indices | None = None
    times: Floats | None = None

    @classmethod
    def read(cls, columns: RoleColumns, rows: Indices) -> "Dependence":
        return cls(
            _clusters(*columns["cluster"], rows) if "cluster" in columns else None,
            _times(*columns["time"], rows) if "time" in columns else None,
        )

    @property
    def independent(self) -> bool:
        return self.clusters is None and self.times is None

    @property
    def identity(self) -> tuple[Indices | Floats | None, ...]:
        """The arrays by whose digest a checkpoint knows it. Released ones have no times."""
        return (self.clusters,) if self.times is None else (self.clusters, self.times)

    @cached_property
    def members(self) -> sparse.csr_array | None:
        """The clusters × rows indicator matrix."""
        if self.clusters is None:
            return None
        distinct, codes = np.unique(self.clusters, return_inverse=True)
        if len(distinct) < 2:
            raise StreamselError(
                "All rows are in one cluster, so nothing can be tested. "
                "Give a cluster column that tells independent groups of rows apart."
            )
        return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))

    def take(self, rows: Mask | Indices) -> "Dependence":
        return Dependence(
            None if self.clusters is None else self.clusters[rows],
            None if self.times is None else self.times[rows],
        )

    def turns(self, n_rows: int, seed: int) -> Indices:
        """A rank from 0 up for each row. A row may be predicted from those of lower rank.

        With times, it is their order. Otherwise it is random, and a cluster's rows share one.
        """
        if self.times is not None:
            return _ranks(self.times)
        units = np.arange(n_rows) if self.clusters is None else self.clusters
        ranks = np.random.default_rng(seed).permutation(int(units.max()) + 1)[units]
        return ranks if self.clusters is None else _ranks(ranks)

    def held_out(self, n_rows: int, share: float, seed: int) -> Mask:
        """A share of the rows: the latest, or else at random. No time or cluster is split."""
        turns = self.turns(n_rows, seed)
        if self.times is None:
            out: Mask = turns < round(share * (int(turns.max()) + 1))
        else:
            later = n_rows - np.cumsum(np.bincount(turns))
            if len(later) < 2:
                raise StreamselError("All rows have one time, so none are later to hold out.")
            out = turns > np.abs(later[:-1] - share * n_rows).argmin()
        if not out.any():
            raise StreamselError(f"holdout={share} of {n_rows} rows is no row. Raise it.")
        return out


def _clusters(name: str, column: pa.Array | pa.ChunkedArray, rows: Indices) -> Indices:
    """Codes from 0 up, in the order of first appearance."""
    labels = as_labels(column, name).take(rows)
    if labels.null_count:
        row = rows[pc.index(labels.is_null(), True).as_py()] + 1
        raise StreamselError(f"Row {row} has no cluster in {name!r}. Give every row a cluster.")
    return np.asarray(pc.dictionary_encode(labels).indices, dtype=np.intp)


def _times(name: str, column: pa.Array | pa.ChunkedArray, rows: Indices) -> Floats:
    """Numbers in the order of the times, and as far apart."""
    if pa.types.is_timestamp(column.type):
        times = as_numbers(column.cast(pa.int64()), name)  # Parts of a second tell rows apart.
    elif kind_of(column.type) == "number":
        times = as_numbers(column, name)
    else:
        times = as_seconds(column, name)
    if len(unknown := rows[~np.isfinite(times[rows])]):
        raise StreamselError(
            f"Row {unknown[0] + 1} has no time in {name!r}. Give every row a date or a number."
        )
    return times[rows]


def _ranks(values: Floats | Indices) -> Indices:
    return np.unique(values, return_inverse=True)[1]
