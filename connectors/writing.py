"""Tables of results, written as CSV, TSV, Parquet, Arrow IPC or JSON Lines."""

import json
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.schema import is_text, kind_of
from streamsel.data.storage import PathLike, atomic, check_writable, finite
from streamsel.errors import StreamselError

_FORMATS = {
    **dict.fromkeys((".csv", ".txt", ""), "csv"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), "arrow"),
}
_BATCH_CELLS = 1 << 19


def check_output(path: PathLike | None) -> None:
    """Refuse a path that `write_table` cannot write, before long work is done for it."""
    if path is not None and path != "-":
        _format(path)
        check_writable(path)


def write_table(table: pa.Table, path: PathLike | None) -> None:
    """Write the whole file or none of it, in the format of its suffix.

    With no path, or "-", CSV goes to standard output. Floats read back exactly. In CSV and TSV,
    text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    write_tables([table], path)


def write_tables(tables: Iterable[pa.Table], path: PathLike | None) -> None:
    """As `write_table`, for one or more batches. Standard output gets each as soon as it comes."""
    rest = iter(tables)
    first = next(rest)
    tables = chain([first], (table.cast(first.schema) for table in rest))
    if path is None or path == "-":
        binary = getattr(sys.stdout, "buffer", None)
        sys.stdout.flush()
        for text in _delimited(tables, ","):
            binary.write(text.encode()) if binary else sys.stdout.write(text)
            sys.stdout.flush()
        return
    form, compressed = _format(path)
    with atomic(path) as scratch, scratch.open("wb") as file:
        if form in ("parquet", "arrow"):
            import pyarrow.parquet as pq

            opened = pq.ParquetWriter if form == "parquet" else pa.ipc.new_file
            with opened(file, first.schema) as writer:
                for table in tables:
                    writer.write_table(table.unify_dictionaries())
        else:
            mark = "," if form == "csv" else "\t"
            with pa.output_stream(file, "gzip" if compressed else None) as stream:
                for text in _json_lines(tables) if form == "jsonl" else _delimited(tables, mark):
                    stream.write(text.encode())


def _format(path: PathLike) -> tuple[str, bool]:
    name = Path(path).name.lower()
    form = _FORMATS.get(Path(name.removesuffix(".gz")).suffix)
    if form is None or (name.endswith(".gz") and form in ("parquet", "arrow")):
        raise StreamselError(
            f"Cannot write {path}: end its name in .csv, .tsv, .jsonl (each may add .gz), "
            ".parquet or .arrow."
        )
    return form, name.endswith(".gz")


def _batches(tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    for table in tables:
        yield from table.to_batches(max(1, _BATCH_CELLS // max(1, table.num_columns)))


def _delimited(tables: Iterator[pa.Table], delimiter: str) -> Iterator[str]:
    first = next(tables)
    names = _cells(pa.array(first.column_names, pa.string()))
    yield delimiter.join(names.to_pylist()) + "\n"
    for batch in _batches(chain([first], tables)):
        lines = pc.binary_join_element_wise(*map(_cells, batch.columns), delimiter)
        # Many readers skip an empty line, which would shift the rows after it.
        yield "".join((line or '""') + "\n" for line in lines.to_pylist())


def _cells(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if kind_of(column.type) is None:
        texts = [v if v is None else _json(v) for v in column.to_pylist()]
        column = pa.array(texts, pa.string())
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())  # The shortest text of a float32 is another float64.
        column = pc.if_else(pc.is_nan(column), None, column)
    text = column.cast(pa.string())
    if is_text(column.type):
        # A signed number is no formula, and labels such as -1 must read back as they are.
        number = pc.match_substring_regex(text, r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$")
        formula = pc.and_not(pc.match_substring_regex(text, r"^[=+\-@\t\r]"), number)
        escaped = pc.replace_substring(text, '"', '""')
        quoted = pc.binary_join_element_wise(pc.if_else(formula, "\"'", '"'), escaped, '"', "")
        needed = pc.match_substring_regex(text, r'[",;|\t\r\n]|^\s|\s$|^0\d')
        text = pc.if_else(pc.or_(formula, needed), quoted, text)
    return text.fill_null("")


def _json_lines(tables: Iterable[pa.Table]) -> Iterator[str]:
    for batch in _batches(tables):
        yield "".join(_json(row) + "\n" for row in batch.to_pylist())


def _json(value: Any) -> str:
    return json.dumps(finite(value, infinity=str), ensure_ascii=False, default=str)
