"""How much memory a run may add to the process, and how many rows that can hold."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from streamsel.connectors.rows import row_batches
from streamsel.data.frame import Floats, as_numbers
from streamsel.data.schema import kind_of
from streamsel.data.source import Source
from streamsel.engine.options import Options, Uses
from streamsel.errors import StreamselError
from streamsel.inference.roles import Roles, as_column
from streamsel.inference.sample import thinning

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?)b?|b)?\s*", re.IGNORECASE)
#: Where Linux keeps a container's limit, in the second version of cgroups and in the first.
_CGROUP_LIMITS = {"": "memory.max", "memory": "memory.limit_in_bytes"}
#: For each row, a selection holds about this many numbers: its basis, probes and residuals. The
#: generators hold about this many more for each column, up to the cells that they work on.
_NUMBERS_A_ROW, _NUMBERS_A_CELL, _GENERATED_CELLS = 100, 7, 50_000_000
#: Each class adds this many numbers to a row, and each byte of its texts this many.
_NUMBERS_A_CLASS, _NUMBERS_A_BYTE = 20, 3
#: The subset takes this share of the memory, and the batches that are being summed this one.
_SUBSET_SHARE, _BATCH_SHARE = 0.5, 0.05
#: A smaller subset could nominate little, and a larger one costs more time than it saves.
_FEWEST_SUBSET_ROWS, _MOST_SUBSET_ROWS = 2000, 1 << 18
#: Beyond this many columns, a table is better swept by columns than cut into subsets of rows.
_WIDEST = 5000
#: Learning a table of levels holds about this many numbers for each row.
_NUMBERS_A_LEVEL = 24
#: Shorter batches are mostly overhead, and longer ones leave the processor's cache.
_FEWEST_BATCH_ROWS, _MOST_BATCH_ROWS = 2048, 1 << 16


@dataclass(frozen=True)
class Budget:
    """The bytes that a run may add, for a table of this `width`."""

    size: float
    width: int
    generating: bool
    #: The numbers that a row needs, apart from those for its columns.
    row: float = _NUMBERS_A_ROW
    #: The rows with their repeats; and the cases that frequencies add up to, if they are given.
    n_rows: int = 0
    cases: float = 0.0
    thinning: float = 1.0

    @classmethod
    def of(
        cls, size: float, source: Source, roles: Roles, uses: Uses, options: Options
    ) -> "Budget":
        if not source.repeatable or hasattr(source, "grow") or not (n_rows := source.n_rows):
            return cls(size, 0, options.generating)
        row = _NUMBERS_A_ROW + _NUMBERS_A_BYTE * _text_bytes(source, uses) / n_rows
        budget = cls(size, len(source.names), options.generating, row, n_rows)
        if roles.frequency is not None:
            cases = np.nan_to_num(_frequencies(source, roles), posinf=0).clip(0)
            thinned = thinning(cases)
            n_rows = int(np.ceil(cases / thinned).sum())
            budget = replace(budget, n_rows=n_rows, cases=cases.sum(), thinning=thinned)
        if replace(budget, row=row + _NUMBERS_A_CLASS * _FEWEST_BATCH_ROWS).holds_all:
            return budget
        return replace(budget, row=row + _NUMBERS_A_CLASS * _further_classes(source, roles))

    @property
    def holds_all(self) -> bool:
        """Whether a selection can keep every row in memory, or must."""
        resident = self.generating and self.n_rows * self.width <= _GENERATED_CELLS
        fits = 8 * self.n_rows * (self.row + _NUMBERS_A_CELL * self.width * resident) <= self.size
        wide = self.width > _WIDEST and self.subset_rows == _FEWEST_SUBSET_ROWS
        return fits or wide or self.n_rows <= _FEWEST_SUBSET_ROWS

    @property
    def spare_cells(self) -> int:
        """The cells of source columns that the generators may work on."""
        return int(min(self.size / (8 * _NUMBERS_A_CELL), 1e18))

    @property
    def subset_rows(self) -> int:
        row = 8 * (self.row + self.width * (_NUMBERS_A_CELL if self.generating else 2))
        return int(
            min(max(_SUBSET_SHARE * self.size / row, _FEWEST_SUBSET_ROWS), _MOST_SUBSET_ROWS)
        )

    @property
    def narrow_rows(self) -> int:
        """The rows from which a table of levels may be learnt."""
        return max(int(_SUBSET_SHARE * self.size / (8 * _NUMBERS_A_LEVEL)), self.subset_rows)

    @property
    def batch_rows(self) -> int:
        rows = int(_BATCH_SHARE * self.size / (8 * (self.row + self.width)))
        return min(max(rows, _FEWEST_BATCH_ROWS), _MOST_BATCH_ROWS)


def _text_bytes(source: Source, uses: Uses) -> int:
    names = [name for name in (*uses.text, *uses.sentences) if name in source.names]
    tables = row_batches(source, names, _FEWEST_BATCH_ROWS) if names else ()
    return sum(table.nbytes for table in tables)


def _frequencies(source: Source, roles: Roles) -> Floats:
    if name := roles.names.get("frequency"):
        return as_numbers(source.read([name])[name], name)
    return as_numbers(as_column(roles.frequency, "frequency", source.n_rows), "frequency")


def _further_classes(source: Source, roles: Roles) -> int:
    """Beyond two, by the first rows of the target."""
    if name := roles.names.get("target"):
        first = next(iter(row_batches(source, [name], _FEWEST_BATCH_ROWS)))[name]
    else:
        first = as_column(roles.target, "target", source.n_rows)[:_FEWEST_BATCH_ROWS]
    labels = roles.family == "auto" and kind_of(first.type) == "category"
    return max(len(pc.unique(first)) - 2, 0) if labels or roles.family == "multinomial" else 0


def allowed_bytes(max_memory: str | float | None) -> float:
    """A size such as "1GB" or "512 MiB", or a number of bytes. None is half of what there is."""
    if max_memory is None:
        return min(_limits(), default=float("inf")) / 2
    size = 0.0
    if isinstance(max_memory, str) and (match := _SIZE.fullmatch(max_memory)):
        power = " kmgt".index((match[2] or " ").lower())
        size = float(match[1]) * (1024 if match[3] else 1000) ** power
    elif isinstance(max_memory, Real):
        size = float(max_memory)
    if not size >= 1e5:
        raise StreamselError(
            f"max_memory must be a size such as '500MB' or '2GB', not {max_memory!r}."
        )
    return size


def _limits() -> list[float]:
    """The machine's memory, and any limit of the container or the process."""
    limits: list[float] = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError):
        limits += cgroup_limits(Path("/proc/self/cgroup").read_text(), Path("/sys/fs/cgroup"))
    with suppress(ImportError):
        import resource

        limits += [resource.getrlimit(r)[0] for r in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return [limit for limit in limits if limit > 0]


def cgroup_limits(memberships: str, root: Path) -> list[int]:
    """A process is bound by the limit of its own control group, and of each one above it."""
    limits = []
    for _, controller, group in (line.split(":", 2) for line in memberships.splitlines()):
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents) if controller in _CGROUP_LIMITS else ():
            with suppress(ValueError, OSError):  # No limit is written as "max".
                path = root / controller / folder / _CGROUP_LIMITS[controller]
                limits.append(int(path.read_text()))
    return limits
