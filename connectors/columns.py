"""What the cells of any source mean: as they show themselves, or as they did in training."""

import datetime as dt
import re
from collections.abc import Collection, Iterable, Sequence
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
from streamsel.connectors.tables.source import Part, TableSource
from streamsel.connectors.values import bulk
from streamsel.connectors.values.dates import Moment
from streamsel.connectors.values.detection import Detector
from streamsel.connectors.values.numbers import Numeral
from streamsel.connectors.values.parser import ColumnParser
from streamsel.connectors.values.profile import Profile
from streamsel.connectors.values.words import FALSE, MISSING, TRUE, tidied
from streamsel.data.frame import as_labels, as_numbers, zone_of
from streamsel.data.schema import Schema, is_text, kind_of
from streamsel.data.source import Matrix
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
    if schema is not None:
        return _followed(with_vectors(source, schema, unused), reading, schema).changed(typed=True)
    source = _guessed(with_vectors(without_index(source), None, unused), reading, unused)
    return (_converted(source) if source.is_written else source).changed(typed=True)


@lru_cache(maxsize=1 << 14)
def value_of(cell: str) -> Any:
    """What a cell means on its own. One that could be read in two ways is a label."""
    if _PLAIN_NUMBER.fullmatch(cell := cell.strip()):
        return float(cell)
    if not (Numeral.of(cell) or Moment.of(cell) or cell.lower() in TRUE | FALSE):
        return None if not cell or cell in MISSING else cell
    if cell[4:5] == "-":
        with suppress(ValueError):
            return dt.datetime.fromisoformat(cell)
    (column := Profile("")).add(cells := pa.array([cell]))
    parser = Detector([column.settled()], Reading(), "the row", ",").guess_unused(column)
    return parser.convert(cells, "", "")[0].as_py()


def without_index(source: TableSource) -> TableSource:
    """A pandas index that was saved among the columns labels the rows, and is not data."""
    saved = (source.parts[0].schema.pandas_metadata if source.parts else None) or {}
    index = [n for n in saved.get("index_columns", ()) if isinstance(n, str) and source.has(n)]
    index = [name for name in index if name not in source.unlisted]
    named = [repr(name) for name in index if not name.startswith("__index_level_")]
    note = f"Left out the pandas index, {', '.join(named)}; reset_index() makes it data."
    notes = [*source.notes, note] if named else source.notes
    return source.changed(unlisted=[*source.unlisted, *index], notes=notes)


def without_unnamed(source: TableSource, unnamed: Sequence[str]) -> TableSource:
    """Without the unnamed columns that are empty, or are the row numbers of pandas and R."""
    found, notes = _profiled(source, map(Profile, unnamed)), list(source.notes)
    spare = [name for name in unnamed if not found[name].counts.total()]
    first = source.names[0]
    if first in found and found[first].counts["whole"] == source.n_rows > 0:
        cells = next(source.scan([first], bulk.PIECE_ROWS))[0]
        if len(cells.unique()) == len(cells) and not found[first].counts["padded"]:
            spare.append(first)
            notes.append("Left out the first column, which has no name and numbers the rows.")
    if named := [name for name in unnamed if name not in spare]:
        notes.append(f"Named the columns without a header by position: {', '.join(named[:6])}.")
    return source.changed(unlisted=spare, notes=notes)


def _profiled(source: TableSource, profiles: Iterable[Profile]) -> dict[str, Profile]:
    """The profiles by name, with every row counted. No column is held whole."""
    found, raw = {column.name: column for column in profiles}, source.unconverted
    for names in raw.by_shard(found):
        size = bulk.PIECE_ROWS
        if raw.n_rows > _FEWEST_PIECE_ROWS:  # Fewer rows where cells are long, as texts are.
            longest = max(c.nbytes for c in next(raw.scan(names, _FEWEST_PIECE_ROWS)).columns)
            size = min(_FEWEST_PIECE_ROWS * (1 + _PIECE_BYTES // (longest + 1)), size)
        for table in raw.scan(names, size):
            for name, column in zip(names, table.columns, strict=True):
                found[name].add(column)
    return {name: column.settled() for name, column in found.items()}


def _guessed(source: TableSource, reading: Reading, unused: Collection[str]) -> TableSource:
    """All columns are looked through first, since one's decimal mark may settle another's."""
    types, missing = source.held_types(), tuple(reading.missing)
    skipped = {*source.unlisted, *(() if source.is_written else unused)}
    ordered = [n for n, held in types.items() if getattr(held, "ordered", 0) and n not in skipped]
    texts = {name: held for name, held in types.items() if is_text(held) and name not in skipped}
    labels = {name for name, held in texts.items() if pa.types.is_dictionary(held)}
    labels |= {*ordered, *(name for name in reading.categorical if kind_of(source.type_of(name)))}
    found = _profiled(source, (Profile(n, missing, n in labels) for n in [*texts, *sorted(labels)]))
    detector = Detector(
        found.values(),
        reading,
        source.origin,
        source.settings.get("delimiter"),
        typed_fractions=any(map(pa.types.is_floating, types.values())),
    )
    numeric = (
        n for n in (source.names if missing else ()) if kind_of(source.type_of(n)) == "number"
    )
    parsers = dict.fromkeys(numeric, ColumnParser("number", missing))
    recorded = dict(source.recorded)
    for name, column in found.items():
        parser = detector.guess_unused(column) if name in unused else detector.guess(column)
        if aliases := recorded.get(name, {}).get("aliases"):
            parser = replace(parser, aliases=(*parser.aliases, *map(tuple, aliases)))
        if name in ordered:
            parser = replace(parser, ranks=_ranks(source, name), aliases=())
        kept = name in texts and parser.form == "label" and column.written
        if kept and all(parser.label(cell) == cell for cell in kept):
            recorded[name] = parser.to_json()  # No label changes, so the column is not copied.
        else:
            parsers[name] = parser
    notes = [*source.notes, *detector.reported()]
    return source.changed(parsers=parsers, recorded=recorded, notes=notes)


def _ranks(source: TableSource, name: str) -> tuple[str, ...]:
    chunks = (chunk for table in source.scan([name]) for chunk in table[0].chunks)
    labels = (as_labels(chunk.dictionary, name).to_pylist() for chunk in chunks)
    return tuple(dict.fromkeys(tidied(label) for some in labels for label in some))


def _converted(source: TableSource) -> TableSource:
    """The values in place of the cells, so that no number is parsed twice."""
    parts: list[Part] = []
    for some in source.by_shard(source.names):
        types = pa.schema({name: source.type_of(name) for name in some})
        parts += hold(source.scan(some, bulk.PIECE_ROWS), types, source.origin).parts
    # The columns of a wide file share a few parsers.
    saved = {parser: parser.to_json() for parser in set(source.parsers.values())}
    recorded = {**source.recorded, **{name: saved[p] for name, p in source.parsers.items()}}
    return source.changed(parts=parts, parsers={}, unlisted=(), recorded=recorded)


def _followed(source: TableSource, reading: Reading, schema: Schema) -> TableSource:
    """A column is converted when it is read, so that a fault in another cannot matter."""
    parsers = dict(source.parsers) if source.guess else {}  # It was opened before.
    source, delimiter = source.unconverted, source.settings.get("delimiter")
    specs = {s.name: s for s in schema.columns if source.has(s.name) and s.name not in parsers}
    types = {name: source.type_of(name) for name in specs}
    trained = {
        n: ColumnParser.of(s, reading.missing) for n, s in specs.items() if kind_of(types[n])
    }
    unparsed = (n for n, parser in trained.items() if parser.form != "label" and is_text(types[n]))
    found = _profiled(source, (Profile(name, trained[name].missing) for name in unparsed))
    alike = delimiter in (None, schema.reading.get("delimiter"))
    detector = Detector(found.values(), reading, source.origin, delimiter, alike)
    for name, parser in trained.items():
        labels, held = specs[name].kind in ("category", "text"), types[name]
        if name in found:
            parser = detector.follow(found[name], parser, labels=labels)
        elif (parser.neat and source.is_written) or (labels and parser.tidy):
            parser = replace(parser, form="label", tidy=True)
        if is_text(held) or parser.changes(held):
            parsers[name] = parser
        if specs[name].parse.get("zone") == "" and (zone := zone_of(parser.type_from(held))):
            raise StreamselError(
                f"Column {name!r} of {source.origin} has the time zone {zone}, and it had none in "
                "training. Give the clock times without a zone, as they were then."
            )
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
    return source.changed(parsers=parsers, guess=partial(_unneeded, source, reading), notes=notes)


def _unneeded(source: TableSource, reading: Reading, name: str) -> ColumnParser:
    """A column that the model does not need may be asked for, as a key or a target."""
    column = _profiled(source, [Profile(name, reading.missing)])[name]
    delimiter = source.settings.get("delimiter")
    return Detector([column], reading, source.origin, delimiter).guess_unused(column)


def with_vectors(
    source: TableSource, schema: Schema | None, unused: Collection[str] = ()
) -> TableSource:
    """A column `v` of lists of numbers, all of one length, becomes the columns v[0], v[1], …"""
    trained = schema.reading.get("vectors", {}) if schema else {}
    for name, held in source.held_types().items():
        if not is_list(held) or kind_of(held.value_type) != "number" or name in source.unlisted:
            continue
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
    return Matrix(types.names, values.T).select(range(len(types)))
