"""JSON objects, one to a line or in one array, as rows of text."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from streamsel.connectors.naming import check_width
from streamsel.connectors.reading import Request
from streamsel.connectors.spool import hold, stacked
from streamsel.connectors.tables.cells import array_of, whole_text
from streamsel.connectors.tables.source import MemoryPart, TableSource
from streamsel.connectors.text.pipe import Fault, Pipe, checked, line_count, lines_of
from streamsel.data.storage import MAX_NESTING
from streamsel.errors import StreamselError, warn

Record = dict[str, str | None]
# Numbers stay as they are written, so that one reader decides every column's type.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|NaN")


def read_json(pipe: Pipe, request: Request) -> TableSource:
    """An absent key is a missing value."""
    keys = dict[str, None]()

    def table(block: list[Record | Fault]) -> pa.Table:
        records = list(map(checked, block))
        keys.update(dict.fromkeys(chain.from_iterable(records)))
        check_width(len(keys), pipe.origin)
        return table_of(records, keys)

    source = stacked(map(table, record_blocks(pipe, request)), pipe.origin, hold)
    if not source.names:
        raise StreamselError(f"There is no table in {pipe.origin}: it is empty.")
    # Writers leave out null values, but a file with none of the keys is another table.
    absent, notes = [name for name in request.needed if not source.has(name)], []
    if 0 < len(absent) < len(request.needed):
        shown = ", ".join(map(repr, absent[:6]))
        notes.append(f"No record of {pipe.origin} has {shown}, which is taken as missing.")
        warn(notes[-1])
        empty = pa.table(dict.fromkeys(absent, pa.nulls(source.n_rows, pa.string())))
        source = source.changed(parts=[*source.parts, MemoryPart(empty)])
    return source.changed(notes=notes, settings={"format": "jsonl", "header": True})


def record_blocks(pipe: Pipe, request: Request) -> Iterator[list[Record | Fault]]:
    """The records that have come. A list of numbers is a vector, unless a model needs it whole."""
    texts, needed = pipe.texts(request), request.needed
    for text in texts:
        before = pipe.n_lines - line_count(text)
        if not before and text.lstrip().startswith("[") and not request.tolerant:
            items = enumerate(checked(_decoded("".join([text, *texts]), 1, pipe.origin)), 1)
            yield [_record(item, f"Item {at:,} of {pipe.origin}", needed) for at, item in items]
            return
        numbered = enumerate(lines_of(text), before + 1)
        values = [(at, _decoded(line, at, pipe.origin)) for at, line in numbered if line.strip()]
        if not before and len(values) == 1 and pipe.ended and _holds_columns(values[0][1]):
            raise StreamselError(
                f"{pipe.origin} is one object of whole columns or tables. Write one object for "
                "each row; in pandas, use to_json(orient='records')."
            )
        yield [_record(value, f"Line {at:,} of {pipe.origin}", needed) for at, value in values]


def table_of(records: Sequence[Record], names: Collection[str]) -> pa.Table:
    columns = ([record.get(name) or None for record in records] for name in names)
    arrays = [array_of(column).cast(pa.string()) for column in columns]
    return pa.table(arrays, names=list(map(whole_text, names)))


def _decoded(text: str, line: int, origin: str) -> Any:
    try:
        return _DECODER.decode(text.rstrip())
    except json.JSONDecodeError as error:
        return Fault(
            f"Line {line + error.lineno - 1:,} of {origin} is not valid JSON ({error.msg}). "
            "Write one whole object on each line, or one array of objects."
        )
    except RecursionError:
        return Fault(f"Line {line:,} of {origin} is nested over {MAX_NESTING} levels deep.")


def _record(value: Any, place: str, needed: Collection[str]) -> Record | Fault:
    if isinstance(value, Fault):
        return value
    if not isinstance(value, dict):
        return Fault(f'{place} is not an object such as {{"age": 54}}. Write one for each row.')
    if set(map(type, value.values())) == {str}:
        return value
    record: Record = {}
    try:
        _flatten(value, "", record, needed, MAX_NESTING)
    except RecursionError:
        return Fault(f"{place} is nested over {MAX_NESTING} levels deep.")
    return record


def _flatten(
    value: Mapping[str, Any], prefix: str, record: Record, needed: Collection[str], room: int
) -> None:
    """Nested objects give columns such as `address.city`, and vectors such as `v[0]`."""
    if not room:
        raise RecursionError
    for key, item in value.items():
        name = prefix + key
        if item is None or isinstance(item, str):
            record[name] = item
        elif isinstance(item, dict):
            _flatten(item, f"{name}.", record, needed, room - 1)
        elif isinstance(item, list) and item and name not in needed and all(map(_is_number, item)):
            record.update((f"{name}[{at}]", number) for at, number in enumerate(item))
        else:
            record[name] = json.dumps(item, ensure_ascii=False)


def _is_number(item: object) -> bool:
    return isinstance(item, str) and _NUMBER.fullmatch(item) is not None


def _holds_columns(value: Any) -> bool:
    cells = value.values() if isinstance(value, dict) else [None]
    return all(isinstance(v, list) or (isinstance(v, dict) and "0" in v) for v in cells)
