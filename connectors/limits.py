"""The sizes that bound memory, and the limits past which input is refused."""

from collections.abc import Iterable, Iterator

from streamsel.errors import StreamselError

#: Columns of a file with a name for each. Arrays, sparse matrices and iterators have no limit.
MAX_COLUMNS = 1_000_000
MAX_CELL_BYTES = 16 << 20
MAX_ROW_BYTES = 64 << 20

#: Decoded columns in one shard, unless a single column is larger.
SHARD_BYTES = 64 << 20


def check_width(n_columns: int, origin: str) -> None:
    if n_columns > MAX_COLUMNS:
        raise StreamselError(
            f"{origin} has {n_columns:,} columns, over the limit of {MAX_COLUMNS:,} for a file. "
            "Give the columns as a sparse matrix, or as an iterator of blocks."
        )


def shard_spans(sizes: Iterable[float], n_rows: int = 0) -> Iterator[range]:
    """Runs of neighbouring columns, given their sizes in bytes, that each fit in a shard.

    A column counts at least as the `n_rows` of float64 that it may be widened to.
    """
    start, stop, total = 0, 0, 0.0
    for size in (max(size, 8 * n_rows) for size in sizes):
        if stop > start and total + size > SHARD_BYTES:
            yield range(start, stop)
            start, total = stop, 0.0
        stop, total = stop + 1, total + size
    if stop > start:
        yield range(start, stop)
