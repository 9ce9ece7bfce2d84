"""The svmlight (LIBSVM) format: a target and index:value pairs on each line."""

from array import array
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from streamsel.connectors.limits import MAX_SPARSE_COLUMNS
from streamsel.connectors.naming import names_for
from streamsel.connectors.tables.memory import MemorySource
from streamsel.connectors.tables.source import TableSource
from streamsel.connectors.text.pipe import Pipe, lines_of
from streamsel.data.schema import Schema
from streamsel.data.source import Matrix, Numbered
from streamsel.errors import StreamselError

TARGET = "target"


def read_svmlight(
    file: Pipe, encoding: str | None, names: Sequence[str] | None, schema: Schema | None
) -> TableSource:
    """Index 7 is always the column x7, so a name never depends on where the counting starts."""
    from scipy import sparse

    targets, values, indices, starts = array("d"), array("d"), array("i"), array("q", [0])
    for number, line in enumerate(chain.from_iterable(map(lines_of, file.texts(encoding))), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        try:
            targets.append(np.nan if ":" in words[0] else float(words.pop(0)))
            pairs = [word.split(":") for word in words if not word.startswith("qid:")]
            row = [int(index) for index, _ in pairs]
            values.extend([float(value) for _, value in pairs])
        except ValueError:
            raise StreamselError(
                f"Line {number:,} of {file.origin} is not a number and then index:value "
                f"pairs: {line.strip()[:60]!r}. Correct that line."
            ) from None
        if len(set(row)) < len(row) or not all(0 <= at < MAX_SPARSE_COLUMNS for at in row):
            raise StreamselError(
                f"Line {number:,} of {file.origin} repeats an index, or has one that is "
                f"negative or over the limit of {MAX_SPARSE_COLUMNS - 1:,}. Correct that line."
            )
        indices.extend(row)
        starts.append(len(indices))
    if not targets:
        raise StreamselError(f"There is no table in {file.origin}: it is empty.")
    width = int(np.max(indices, initial=0)) + 1
    # A column that is 0 in every row leaves no trace in the file.
    every = Numbered(range(MAX_SPARSE_COLUMNS))
    needed = [name for name in schema.names if name != TARGET] if schema else []
    if names is None and all(name in every for name in needed):
        names = every[: max([width, *(every.index(name) + 1 for name in needed)])]
    else:
        known = len(names) if names else schema.reading.get("width", 0) if schema else 0
        names = names_for(max(width, known), names, schema, file.origin)
    rows = sparse.csr_array((values, indices, starts), shape=(len(targets), len(names)))
    target = pa.table({TARGET: pa.array(np.asarray(targets), from_pandas=True)})
    source = MemorySource([Matrix(names, rows.tocsc()), target], file.origin)
    note = f"Read svmlight: the first value is {TARGET!r}, and index 1 is the column {'x1'!r}."
    return source.changed(notes=[note], settings={"format": "svmlight", "width": len(names)})
