"""Which rows may depend on which."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow.compute as pc
from scipy import sparse

from streamsel.data.frame import as_labels
from streamsel.errors import StreamselError
from streamsel.inference.roles import RoleColumns
from streamsel.inference.target import Mask
from streamsel.kernels.block import Indices


@dataclass(frozen=True, eq=False)
class Dependence:
    """Rows with one code in `clusters` may depend on each other. By default none does."""

    clusters: Indices | None = None

    @classmethod
    def read(cls, columns: RoleColumns, rows: Indices) -> "Dependence":
        """Clusters are coded from 0 up, in the order of first appearance."""
        if "cluster" not in columns:
            return cls()
        name, column = columns["cluster"]
        labels = as_labels(column, name).take(rows)
        if labels.null_count:
            row = rows[pc.index(labels.is_null(), True).as_py()] + 1
            raise StreamselError(f"Row {row} has no cluster in {name!r}. Give every row a cluster.")
        return cls(np.asarray(pc.dictionary_encode(labels).indices, dtype=np.intp))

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
        return Dependence(None if self.clusters is None else self.clusters[rows])

    def held_out(self, n_rows: int, share: float, seed: int) -> Mask:
        """A random share of the rows. A cluster is held out whole, or not at all."""
        units = np.arange(n_rows) if self.clusters is None else self.clusters
        count = int(units.max()) + 1
        out: Mask = np.random.default_rng(seed).permutation(count)[units] < round(share * count)
        if not out.any():
            raise StreamselError(f"holdout={share} of {n_rows} rows is no row. Raise it.")
        return out
