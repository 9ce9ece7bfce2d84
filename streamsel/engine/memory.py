"""How much memory a run may add to the process, and how many rows that can hold."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path

from streamsel.data.source import Source
from streamsel.engine.options import Options, Uses
from streamsel.errors import StreamselError

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?)b?|b)?\s*", re.IGNORECASE)
#: Where Linux keeps a container's limit, in the second version of cgroups and in the first.
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
#: For each row, a selection holds about this many numbers: its basis, probes and residuals. The
#: generators hold about this many more for each column, up to the cells that they work on.
_NUMBERS_A_ROW, _NUMBERS_A_CELL, _GENERATED_CELLS = 100, 7, 50_000_000
#: The subset takes this share of the memory, and the batches that are being summed this one.
_SUBSET_SHARE, _BATCH_SHARE = 0.5, 0.05
#: A smaller subset could nominate little, and a larger one costs more time than it saves.
_FEWEST_SUBSET_ROWS, _MOST_SUBSET_ROWS = 2000, 1 << 18
#: Beyond this many columns, a table is better swept by columns than cut into subsets of rows.
_WIDEST = 5000
#: Learning a table of levels holds about this many numbers for each row.
_NUMBERS_A_LEVEL = 24
#: Shorter batches are mostly overhead, and longer ones leave the processor's cache.
_FEWEST_BATCH_ROWS, _MOST_BATCH_ROWS = 2048, 1 << 15


@dataclass(frozen=True)
class Budget:
    """The bytes that a run may add, for a table of this `width`."""

    size: float
    width: int
    generating: bool
    #: Whether a selection can keep every row in memory, or must.
    holds_all: bool = True

    @classmethod
    def of(cls, size: float, source: Source, uses: Uses, options: Options) -> "Budget":
        if not source.repeatable or hasattr(source, "grow"):
            return cls(size, 0, options.generating)
        budget, n_rows = cls(size, len(source.names), options.generating), source.n_rows
        resident = options.generating and n_rows * budget.width <= _GENERATED_CELLS
        fits = 8 * n_rows * (_NUMBERS_A_ROW + _NUMBERS_A_CELL * budget.width * resident) <= size
        wide = budget.width > _WIDEST and budget.subset_rows == _FEWEST_SUBSET_ROWS
        return replace(budget, holds_all=fits or wide or n_rows <= _FEWEST_SUBSET_ROWS)

    @property
    def spare_cells(self) -> int:
        """The cells of source columns that the generators may work on."""
        return int(min(self.size / (8 * _NUMBERS_A_CELL), 1e18))

    @property
    def subset_rows(self) -> int:
        row = 8 * (_NUMBERS_A_ROW + self.width * (_NUMBERS_A_CELL if self.generating else 2))
        return int(
            min(max(_SUBSET_SHARE * self.size / row, _FEWEST_SUBSET_ROWS), _MOST_SUBSET_ROWS)
        )

    @property
    def narrow_rows(self) -> int:
        """The rows from which a table of levels may be learnt."""
        return max(int(_SUBSET_SHARE * self.size / (8 * _NUMBERS_A_LEVEL)), self.subset_rows)

    @property
    def batch_rows(self) -> int:
        rows = int(_BATCH_SHARE * self.size / (8 * (_NUMBERS_A_ROW + self.width)))
        return min(max(rows, _FEWEST_BATCH_ROWS), _MOST_BATCH_ROWS)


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
    for path in _CGROUP_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    with suppress(ImportError):
        import resource

        limits += [resource.getrlimit(r)[0] for r in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return [limit for limit in limits if limit > 0]
