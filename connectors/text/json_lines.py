"""JSON objects, one to a line or in one array, as columns of text."""

import json
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from streamsel.connectors.limits import MAX_CELL_BYTES, check_width
from streamsel.connectors.tables.cells import whole_text
from streamsel.connectors.text.body import batched, hold, text_schema
from streamsel.connectors.text.conversion import TextTable
from streamsel.connectors.text.unpacking import Local
from streamsel.data.schema import Schema
from streamsel.data.storage import MAX_NESTING
from streamsel.errors import StreamselError, warn

# Numbers stay as they are written, so that one reader decides every column's type.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def read_json_lines(file: Local, schema: Schema | None) -> TextTable:
    """Nested objects give columns such as `address.city`. An absent key is a missing value."""
    keys: dict[str, str] = {}
    for record in _records(file):
        keys.update(record if record.keys() - keys.keys() else {})
        check_width(len(keys), file.origin)
    if not keys:
        raise StreamselError(f"There is no table in {file.origin}: it is empty.")
    notes = []
    needed = schema.names if schema else ()
    # Writers leave out null values, but a file with none of the keys is another table.
    if 0 < len(absent := [name for name in needed if name not in keys]) < len(needed):
        keys.update(dict.fromkeys(absent, ""))
        shown = ", ".join(map(repr, absent[:6]))
        notes.append(f"No record of {file.origin} has {shown}, which is taken as missing.")
        warn(notes[-1])
    names = list(keys)
    types = text_schema(names)
    rows = ([record.get(name, "") for name in names] for record in _records(file))
    return TextTable(
        hold(batched(rows, types), types, file.origin), notes, {"format": "jsonl"}, names
    )


def _records(file: Local) -> Iterator[dict[str, str]]:
    for place, value in _values(file):
        record = _record(value, f"{place} of {file.origin}")
        if place == "Line 1" and _holds_columns(value) and sum(1 for _ in _values(file)) == 1:
            raise StreamselError(
                f"{file.origin} is one object of whole columns or tables. Write one object for "
                "each row; in pandas, use to_json(orient='records')."
            )
        yield record


def record_of(line: str, place: str) -> dict[str, str]:
    """The cells of one line, which messages call `place`."""
    try:
        return _record(_DECODER.decode(line), place)
    except (json.JSONDecodeError, RecursionError) as error:
        raise StreamselError(f"{place} is not one whole object of JSON.") from error


def _record(value: Any, place: str) -> dict[str, str]:
    if not isinstance(value, dict):
        raise StreamselError(
            f'{place} is not an object such as {{"age": 54}}. Write one object for each row.'
        )
    record: dict[str, str] = {}
    _flatten(value, "", record, place, MAX_NESTING)
    return record


def _holds_columns(value: dict[str, Any]) -> bool:
    return all(isinstance(v, list) or (isinstance(v, dict) and "0" in v) for v in value.values())


def _values(file: Local) -> Iterator[tuple[str, Any]]:
    number = 0
    try:
        if file.head().lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["):
            with open(file.path, encoding="utf-8-sig") as text:
                array = _DECODER.decode(text.read())
            yield from ((f"Item {at:,}", item) for at, item in enumerate(array, 1))
            return
        with closing(file.lines()) as lines:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    yield f"Line {number:,}", _DECODER.decode(line)
    except json.JSONDecodeError as error:
        raise StreamselError(
            f"Line {number or error.lineno:,} of {file.origin} is not valid JSON ({error.msg}). "
            "Write one whole object on each line, or one array of objects."
        ) from error
    except RecursionError:
        raise StreamselError(f"{file.origin} is nested over {MAX_NESTING} levels deep.") from None


def _flatten(
    value: dict[str, Any], prefix: str, record: dict[str, str], place: str, room: int
) -> None:
    if not room:
        raise StreamselError(f"{place} is nested over {MAX_NESTING} levels deep.")
    for key, item in value.items():
        if isinstance(item, dict):
            _flatten(item, f"{prefix}{key}.", record, place, room - 1)
            continue
        if not isinstance(item, str):
            item = "" if item is None else json.dumps(item, ensure_ascii=False)
        if len(item) > MAX_CELL_BYTES:
            raise StreamselError(
                f"{place} has a value over the limit of {MAX_CELL_BYTES >> 20} MiB. Shorten it."
            )
        record[whole_text(prefix + key)] = whole_text(item)
