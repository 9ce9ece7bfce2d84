"""Results: text and JSON on standard output, and files that never replace an input."""

import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import unquote

from streamsel.cli.inputs import flag, switch
from streamsel.cli.messages import tell
from streamsel.data.printing import aligned
from streamsel.data.storage import check_writable, finite
from streamsel.errors import StreamselError

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray

AsJson = Annotated[bool, switch("--json", "Print the result as JSON.")]
TableOutput = Annotated[
    str | None, flag("FILE", "Write this .csv, .tsv, .jsonl, .parquet or .arrow.", "--output", "-o")
]
ModelOutput = Annotated[str | None, flag("FILE", "Save the model here.", "--output", "-o")]

_DATABASE_FILE = re.compile(r"(?:sqlite3?|duckdb)(?:\+\w+)?:///([^?]*)", re.IGNORECASE)


def check_outputs(*outputs: str | None, inputs: Iterable[Any], model: str | None = None) -> None:
    """Refuse, before any work, outputs that cannot be written or that would replace an input."""
    paths = [output for output in (model, *outputs) if output is not None]
    read = [_local(name) for name in inputs if name and name != "-"]
    for position, path in enumerate(paths):
        if path in ("", "-"):
            raise StreamselError(f"This output is a file. Give its name in place of {path!r}.")
        check_writable(path)
        if any(_same_file(path, other) for other in read):
            raise StreamselError(f"Cannot write {path}: it is also an input. Give another name.")
        if any(_same_file(path, other) for other in paths[:position]):
            raise StreamselError(f"Two outputs are both named {path}. Give each its own name.")
    if model is not None:
        check_writable(model, "model")


def write(path: str | None, writer: Callable[[str], object]) -> None:
    """Write an output, if it was asked for, and say so."""
    if path is not None:
        writer(path)
        tell(f"Wrote {path}")


def check_table_output(output: str | None, *, inputs: Iterable[str | None]) -> None:
    """As `check_outputs`, for a table. None and "-" mean standard output."""
    from streamsel.connectors.writing import check_output

    check_output(output)
    check_outputs(None if output == "-" else output, inputs=inputs)


def write_columns(
    columns: Sequence[tuple[str, Any]], output: str | None, *, key: "pa.Table | None" = None
) -> None:
    write_batches([(columns, key)], output)


def write_batches(
    batches: "Iterable[tuple[Sequence[tuple[str, Any]], pa.Table | None]]", output: str | None
) -> None:
    """Write named columns, after those of a key. A repeated name is numbered, never dropped."""
    import pyarrow as pa

    from streamsel.connectors.writing import write_tables
    from streamsel.model.terms import unique_names

    rows = 0

    def table(columns: Sequence[tuple[str, Any]], key: pa.Table | None) -> pa.Table:
        nonlocal rows
        first = [] if key is None else list(zip(key.column_names, key.columns, strict=True))
        # The results claim their names first, so that `prediction` always holds the prediction.
        names = unique_names([name for name, _ in (*columns, *first)])
        names = [*names[len(columns) :], *names[: len(columns)]]
        rows += len(columns[0][1])
        return pa.table([values for _, values in (*first, *columns)], names=names)

    write_tables((table(*batch) for batch in batches), output)
    if output not in (None, "-"):
        tell(f"Wrote {counted(rows, 'row')} to {output}")


def prediction_columns(means: "NDArray[Any]", classes: Sequence[Any]) -> list[tuple[str, Any]]:
    """`prediction`; for n × K means it is the likeliest label, and p_LABEL columns follow."""
    import pyarrow as pa

    if means.ndim == 1:
        return [("prediction", means)]
    likeliest = pa.array(list(classes)).take(means.argmax(axis=1))
    each = [(f"p_{label}", means[:, code]) for code, label in enumerate(classes)]
    return [("prediction", likeliest), *each]


def print_table(rows: Sequence[Sequence[object]], *, align: str) -> None:
    print("\n".join(aligned(rows, align)))


def print_json(record: object) -> None:
    """Print strict JSON, in which a number that is not finite is null."""
    print(json.dumps(finite(record), indent=1, allow_nan=False))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _local(name: str) -> str:
    database = _DATABASE_FILE.match(name)
    return os.path.expanduser(unquote(database[1]) if database else name)


def _same_file(one: str, other: str) -> bool:
    if os.path.exists(one) and os.path.exists(other):
        return os.path.isfile(one) and os.path.samefile(one, other)
    return os.path.realpath(one) == os.path.realpath(other)
