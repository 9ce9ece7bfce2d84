"""What the cells of any source mean: as they show themselves, or as they did in training."""

import datetime as dt
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.reading import Reading
from streamsel.connectors.spool import hold
from streamsel.connectors.tables.cells import is_list
from streamsel.connectors.tables.memory import MemoryPart, numeric_column
from streamsel.connectors.tables.source import Part, TableSource
from streamsel.connectors.text.layout import is_value
from streamsel.connectors.values import words as spellings
from streamsel.connectors.values.detection import Detector
from streamsel.connectors.values.parser import ColumnParser
from streamsel.connectors.values.profile import Profile
from streamsel.data.frame import as_labels, as_numbers, zone_of
from streamsel.data.schema import ColumnSpec, Schema, is_text, kind_of
from streamsel.errors import StreamselError, warn

_VECTOR_ROWS = 1 << 14
_PIECE_BYTES, _FEWEST_PIECE_ROWS = 1 << 21, 2048
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?(e[-+]?\d\d?)?", re.ASCII)


def with_types(
    source: TableSource, reading: Reading, schema: Schema | None, *, unused: Collection[str] = ()
) -> TableSource:
    """`source` with its text typed. Other columns change only where options or training ask.

    `unused` columns, such as a key, lose no cell and cause no refusal.
    """
    source.schema([n for n in (*reading.categorical, *reading.numeric) if not source.has(n)])
    if source.typed and schema is None and not (reading.missing or reading.numeric):
        labels = [name for name in reading.categorical if not is_text(source.type_of(name))]
        return source.changed(parsers=source.parsers | dict.fromkeys(labels, ColumnParser("label")))
    source = with_vectors(source, schema, unused)
    if schema is not None:
        return _followed(source, reading, schema).changed(typed=True)
    source = _guessed(source, reading, unused)
    return (_stored(source) if _is_written(source) else source).changed(typed=True)


@lru_cache(maxsize=1 << 14)
def value_of(cell: str) -> Any:
    """What a cell means on its own. One that could be read in two ways is a label."""
    if _PLAIN_NUMBER.fullmatch(cell := cell.strip()):
        return float(cell)
    if not (is_value(cell) or is_value(cell.rpartition(" ")[0])):
        return None if not cell or cell in spellings.MISSING else cell
    if cell[4:5] == "-":
        with suppress(ValueError):
            return dt.datetime.fromisoformat(cell)
    row = TableSource([MemoryPart(pa.table({"": [cell]}))], "the row").changed(
        settings={"delimiter": ","}
    )
    return _unused_parser(row, Reading(), "").convert(pa.array([cell]), "", "")[0].as_py()


def without_index(source: TableSource, stored: pa.Schema) -> TableSource:
    """A pandas index that was saved among the columns labels the rows, and is not data."""
    saved = (stored.pandas_metadata or {}).get("index_columns", ())
    index = [name for name in saved if isinstance(name, str) and source.has(name)]
    named = [repr(name) for name in index if not name.startswith("__index_level_")]
    note = f"Left out the pandas index, {', '.join(named)}; reset_index() makes it data."
    return source.changed(unlisted=index, notes=[*source.notes, *[note] * bool(named)])


def without_unnamed(source: TableSource, unnamed: Sequence[str]) -> TableSource:
    """Without the unnamed columns that are empty, or are the row numbers of pandas and R."""
    found, notes = profiles(source, dict.fromkeys(unnamed, ())), list(source.notes)
    spare = [name for name in unnamed if not found[name].present]
    first = source.names[0]
    if first in found and found[first].counts["whole"] == source.n_rows > 0:
        cells = next(source.scan([first], spellings.PIECE_ROWS))[0]
        if len(cells.unique()) == len(cells) and not found[first].counts["padded"]:
            spare.append(first)
            notes.append("Left out the first column, which has no name and numbers the rows.")
    if named := [name for name in unnamed if name not in spare]:
        notes.append(f"Named the columns without a header by position: {', '.join(named[:6])}.")
    return source.changed(unlisted=spare, notes=notes)


def profiles(
    source: TableSource, missing: Mapping[str, Sequence[str]], labels: Collection[str] = ()
) -> dict[str, Profile]:
    """Of the columns that `missing` has further spellings for. No column is held whole."""
    found = {name: Profile(words, labels=name in labels) for name, words in missing.items()}
    raw = source.changed(parsers={}, guess=None, unlisted=())
    for names in _by_shard(raw, found):
        for table in raw.scan(names, _piece_rows(raw, names)):
            for name, column in zip(names, table.columns, strict=True):
                found[name].add(column)
    return {name: profile.settled() for name, profile in found.items()}


def _piece_rows(source: TableSource, names: Sequence[str]) -> int:
    """Fewer where the cells are long, as those of texts are."""
    if source.n_rows <= _FEWEST_PIECE_ROWS:
        return spellings.PIECE_ROWS
    first = next(source.scan(names, _FEWEST_PIECE_ROWS))
    longest = max(column.nbytes for column in first.columns) / len(first)
    return int(min(max(_PIECE_BYTES / (longest + 1), _FEWEST_PIECE_ROWS), spellings.PIECE_ROWS))


def _by_shard(source: TableSource, names: Collection[str]) -> Iterable[list[str]]:
    """The names in groups that fit in memory."""
    if len(names) < 2 or all(isinstance(part, MemoryPart) for part in source.parts):
        return [list(names)] if names else []
    shards = (shard for part in source.parts for shard in part.shards())
    return filter(None, ([name for name in shard.names if name in names] for shard in shards))


def _is_written(source: TableSource) -> bool:
    """Whether it is a text file or a sheet, in which every cell is text."""
    return "header" in source.settings


def _guessed(source: TableSource, reading: Reading, unused: Collection[str]) -> TableSource:
    """All columns are looked through first, since one's decimal mark may settle another's."""
    types = {field.name: field.type for part in source.parts for field in part.fields}
    skipped = {*source.unlisted, *(() if _is_written(source) else unused)}
    texts = {name: held for name, held in types.items() if is_text(held) and name not in skipped}
    declared = {name for name in texts if pa.types.is_dictionary(types[name])}
    declared |= {name for name, held in types.items() if getattr(held, "ordered", False)} - skipped
    forced = [name for name in reading.categorical if kind_of(source.type_of(name))]
    labels = {*declared, *forced}
    found = profiles(source, dict.fromkeys([*texts, *sorted(labels)], reading.missing), labels)
    fractions = any(pa.types.is_floating(held) for held in types.values())
    delimiter = source.settings.get("delimiter")
    detector = Detector(found, reading, source.origin, delimiter, typed_fractions=fractions)
    parsers = {
        name: ColumnParser("number", tuple(reading.missing))
        for name in (source.names if reading.missing else ())
        if kind_of(source.type_of(name)) == "number"
    }
    recorded = dict(source.recorded)
    for name in found:
        parser = detector.guess_unused(name) if name in unused else detector.guess(name)
        if aliases := source.recorded.get(name, {}).get("aliases"):
            parser = replace(parser, aliases=(*parser.aliases, *map(tuple, aliases)))
        if getattr(types.get(name), "ordered", False):
            parser = replace(parser, ranks=_ranks(source, name), aliases=())
        if name in texts and _changes_nothing(parser, found[name]):
            recorded[name] = parser.to_json()
        else:
            parsers[name] = parser
    notes = [*source.notes, *detector.reported()]
    return source.changed(parsers=parsers, recorded=recorded, notes=notes)


def _changes_nothing(parser: ColumnParser, profile: Profile) -> bool:
    if parser.form != "label" or not profile.levels:
        return False
    cells = list(profile.written)
    return bool(parser.convert(pa.array(cells), "", "").to_pylist() == cells)


def _ranks(source: TableSource, name: str) -> tuple[str, ...]:
    chunks = (chunk for table in source.scan([name]) for chunk in table[0].chunks)
    labels = (spellings.tidied(as_labels(chunk.dictionary, name)).to_pylist() for chunk in chunks)
    return tuple(dict.fromkeys(label for some in labels for label in some))


def _stored(source: TableSource) -> TableSource:
    """The values in place of the cells, so that no number is parsed twice."""
    parts: list[Part] = []
    for some in _by_shard(source, dict.fromkeys(source.names)):
        types = pa.schema({name: source.type_of(name) for name in some})
        parts += hold(source.scan(some, spellings.PIECE_ROWS), types, source.origin).parts
    # The columns of a wide file share a few parsers.
    saved = {parser: parser.to_json() for parser in set(source.parsers.values())}
    recorded = {name: saved[parser] for name, parser in source.parsers.items()}
    return source.changed(
        parts=parts, parsers={}, unlisted=(), recorded={**source.recorded, **recorded}
    )


def _followed(source: TableSource, reading: Reading, schema: Schema) -> TableSource:
    """A column is converted when it is read, so that a fault in another cannot matter."""
    parsers: dict[str, Any] = dict(source.parsers) if source.guess else {}  # Opened before.
    source = source.unconverted
    specs = {s.name: s for s in schema.columns if source.has(s.name) and s.name not in parsers}
    types = {name: source.type_of(name) for name in specs}
    trained = {name: ColumnParser.of(spec) for name, spec in specs.items() if kind_of(types[name])}
    unparsed = {
        name: (*parser.missing, *reading.missing)
        for name, parser in trained.items()
        if parser.form != "label" and is_text(types[name])
    }
    delimiter = source.settings.get("delimiter")
    alike = delimiter in (None, schema.reading.get("delimiter"))
    detector = Detector(profiles(source, unparsed), reading, source.origin, delimiter, alike)
    for name, parser in trained.items():
        labels, held = specs[name].kind in ("category", "text"), types[name]
        parser = replace(parser, missing=(*parser.missing, *reading.missing))
        if name in unparsed:
            parser = detector.follow(name, parser, labels=labels)
        elif (parser.neat and _is_written(source)) or (labels and parser.tidy):
            parser = replace(parser, form="label", tidy=True)
        if is_text(held) or parser.changes(held):
            parsers[name] = parser
        _check_zone(specs[name], parser.type_from(held), source.origin)
    notes = detector.reported()
    for note in source.notes:
        # A row left out below the header is a row without a prediction.
        above = source.settings.get("header") and "above the table" in note
        if note.startswith("Skipped") and not above:
            warn(f"{source.origin}: {note}")
        else:
            notes.append(note)
    decimals = {parser.decimal for parser in parsers.values()} - {None}
    if len(decimals) == 1 and reading.decimal is None and reading.thousands is None:
        reading = replace(reading, decimal=decimals.pop())
    guess = partial(_unused_parser, source, reading)
    return source.changed(parsers=parsers, guess=guess, notes=notes)


def _unused_parser(source: TableSource, reading: Reading, name: str) -> ColumnParser:
    """A column that the model does not need may be asked for, as a key or a target."""
    found, delimiter = profiles(source, {name: reading.missing}), source.settings.get("delimiter")
    return Detector(found, reading, source.origin, delimiter).guess_unused(name)


def _check_zone(spec: ColumnSpec, held: pa.DataType, origin: str) -> None:
    if spec.parse.get("zone") == "" and (zone := zone_of(held)):
        raise StreamselError(
            f"Column {spec.name!r} of {origin} has the time zone {zone}, and it had none in "
            "training. Give the clock times without a zone, as they were then."
        )


def with_vectors(
    source: TableSource, schema: Schema | None, unused: Collection[str] = ()
) -> TableSource:
    """A column `v` of lists of numbers, all of one length, becomes the columns v[0], v[1], …"""
    trained = schema.reading.get("vectors", {}) if schema else {}
    fields = [field for part in source.parts for field in part.fields if is_list(field.type)]
    fields = [field for field in fields if field.name not in source.unlisted]
    for name in (field.name for field in fields if kind_of(field.type.value_type) == "number"):
        if name in unused or (schema is not None and name not in schema.vectors):
            continue
        counted = (pc.list_value_length(t[0]).drop_null().unique() for t in source.scan([name]))
        lengths = {length for some in counted for length in some.to_pylist()}
        lengths |= {trained[name]} if name in trained else set()
        if schema is not None and len(lengths) > 1:
            raise StreamselError(
                f"Column {name!r} of {source.origin} should hold vectors of one length, as in "
                f"training. Their lengths are {min(lengths):,} and {max(lengths):,}."
            )
        if len(lengths) == 1 and (length := lengths.pop()):
            types = pa.schema({f"{name}[{at}]": pa.float64() for at in range(length)})
            tables = (_spread(table[0], types) for table in source.scan([name], _VECTOR_ROWS))
            vectors = {**source.settings.get("vectors", {}), name: length}
            source = source.changed(
                parts=[*source.parts, *hold(tables, types, source.origin).parts],
                unlisted=[*source.unlisted, name],
                settings={**source.settings, "vectors": vectors},
            )
    return source


def _spread(vectors: Any, types: pa.Schema) -> pa.Table:
    values = np.full((len(types), len(vectors)), np.nan)
    numbers = as_numbers(pc.list_flatten(vectors), types.names[0]).reshape(-1, len(types))
    values[:, np.asarray(vectors.is_valid())] = numbers.T
    return pa.table(list(map(numeric_column, values)), schema=types)
