"""Which rows may depend on which."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.frame import Floats, as_labels, as_numbers, as_seconds
from streamsel.data.schema import kind_of
from streamsel.errors import StreamselError
from streamsel.inference.roles import RoleColumns
from streamsel.inference.target import Mask
from streamsel.inference.timeline import FEW_GROUPS, Groups, Timeline
from streamsel.kernels.block import Indices

#: With this few clusters, a p-value of 0.001 needs a t statistic above 12.
_HOPELESS = 4


@dataclass(frozen=True, eq=False)
class Dependence:
    """Rows with one code in `clusters` may depend on each other, and rows on earlier `times`.

    With both, each cluster is a series. By default no row depends on another.
    """

    clusters: Indices | None = None
    times: Floats | None = None
    #: The roles that nobody named, each with its column. Copies, and the rows' order, have none.
    found: Mapping[str, str | None] = field(default_factory=dict)
    #: The found columns whose own terms are claims about these very groups, or waves of a study.
    fixed: tuple[str, ...] = ()

    @classmethod
    def read(cls, columns: RoleColumns, rows: Indices) -> "Dependence":
        return cls(
            _clusters(*columns["cluster"], rows, ranked="time" in columns)
            if "cluster" in columns
            else None,
            times_of(*columns["time"], rows) if "time" in columns else None,
        )

    @property
    def independent(self) -> bool:
        return self.clusters is None and self.times is None

    @property
    def identity(self) -> tuple[Indices | Floats | None, ...]:
        """The arrays by whose digest a checkpoint knows it. What was found is found again."""
        clusters = None if "cluster" in self.found else self.clusters
        return (clusters,) if self.times is None or "time" in self.found else (clusters, self.times)

    def for_candidate(self, columns: tuple[str, ...]) -> "Dependence":
        """The levels of a `fixed` group are tested on rows, and those of waves across units."""
        if len(columns) != 1 or columns[0] not in self.fixed:
            return self
        return replace(self, times=None) if columns[0] == self.found.get("time") else Dependence()

    @cached_property
    def grouping(self) -> Groups | None:
        return None if self.clusters is None else Groups.of(self.clusters)

    @cached_property
    def timeline(self) -> Timeline | None:
        if self.times is None:
            return None
        several = self.grouping is not None and len(self.grouping) > 1
        return Timeline.of(self.times, self.grouping if several else None)

    @cached_property
    def partitions(self) -> list[Groups]:
        """Each way of putting the rows in nearly independent groups: none, if all are so."""
        if self.timeline is not None:
            found = [groups for groups in self.timeline.partitions if len(groups) > 1]
            if not found:
                raise StreamselError(
                    "All rows have the same time, so it does not order them. "
                    "Give a time column that varies, or none."
                )
            return found
        if self.grouping is not None and len(self.grouping) < 2:
            raise StreamselError(
                "All rows are in one cluster, so nothing can be tested. "
                "Give a cluster column that tells independent groups of rows apart."
            )
        return [] if self.grouping is None else [self.grouping]

    @property
    def finest(self) -> Groups | None:
        """The partition with the most groups."""
        return max(self.partitions, key=len, default=None)

    def too_few(self) -> str | None:
        """A warning, if there are too few clusters or times for some or all tests."""
        if self.found or self.finest is None or (count := len(self.finest)) >= FEW_GROUPS:
            return None
        if self.times is None and count <= _HOPELESS:
            return (
                f"There are only {count} clusters, too few to test anything: even a strong effect "
                "is unlikely to pass. Name smaller independent groups as the cluster or, if only "
                "these groups are of interest, give the column as a category instead."
            )
        unit = "cluster" if self.times is None else "time"
        return (
            f"There are only {count} {unit}s, so a column that is constant within each {unit} can "
            "hardly be tested. Effects within them can be found."
        )

    def take(self, rows: Mask | Indices) -> "Dependence":
        return replace(
            self,
            clusters=None if self.clusters is None else self.clusters[rows],
            times=None if self.times is None else self.times[rows],
        )

    def turns(self, n_rows: int, seed: int) -> Indices:
        """A rank from 0 up for each row. A row may be predicted from those of lower rank.

        With times, it is their order. Otherwise it is random, and a cluster's rows share one.
        """
        if self.times is not None:
            return Groups.of(self.times).codes
        units = np.arange(n_rows) if self.clusters is None else self.clusters
        ranks = np.random.default_rng(seed).permutation(int(units.max()) + 1)[units]
        return ranks if self.clusters is None else Groups.of(ranks).codes

    def held_out(self, n_rows: int, share: float, seed: int) -> Mask:
        """A share of the rows: the latest, or else at random. No time or cluster is split."""
        if self.clusters is not None and self.found.keys() == {"time"}:
            return Dependence(self.clusters).held_out(n_rows, share, seed)  # As the user asked.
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


def _clusters(
    name: str, column: pa.Array | pa.ChunkedArray, rows: Indices, *, ranked: bool
) -> Indices:
    """Codes from 0 up, in the order of first appearance or, if `ranked`, of the labels."""
    labels = as_labels(column, name).take(rows)
    if labels.null_count:
        row = rows[pc.index(labels.is_null(), True).as_py()] + 1
        raise StreamselError(f"Row {row} has no cluster in {name!r}. Give every row a cluster.")
    encoded = pc.dictionary_encode(labels)
    codes = np.asarray(encoded.indices, dtype=np.intp)
    return np.argsort(pc.sort_indices(encoded.dictionary).to_numpy())[codes] if ranked else codes


def times_of(name: str, column: pa.Array | pa.ChunkedArray, rows: Indices) -> Floats:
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
