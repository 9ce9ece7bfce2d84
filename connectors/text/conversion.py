"""Columns of text turned into typed columns: by guessing, or as they were read in training."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.long_column import LongColumn, stretches
from streamsel.connectors.named import NamedSource
from streamsel.connectors.reading import Reading
from streamsel.connectors.spellings import PIECE_ROWS
from streamsel.connectors.spool import spool
from streamsel.connectors.tables.memory import MemorySource, arrow_columns
from streamsel.connectors.text.census import Census
from streamsel.connectors.text.guessing import Guesser
from streamsel.connectors.text.notation import Notation, in_days
from streamsel.data.schema import Schema, is_text
from streamsel.data.source import Shard
from streamsel.errors import StreamselError, abridged, unknown, warn

#: The numbers that spreadsheets give to the days of 1990 to 2039. Amounts seldom stay within
#: them for this many rows.
_SERIAL_DATES, _FEWEST_SERIALS = range(32_874, 51_136), 10


@dataclass(frozen=True)
class TextTable:
    """What a reader of a text format found: its cells as strings, and how it found them."""

    cells: NamedSource
    notes: Sequence[str]
    settings: Mapping[str, Any]
    #: The header's cells as written, if there is one.
    header: Sequence[str] | None
    #: Whether the user gave the names.
    renamed: bool = False


def typed(table: TextTable, reading: Reading, schema: Schema | None) -> NamedSource:
    _check_named(table.cells, reading)
    if schema is None:
        return _guessed(table, reading)
    cells, delimiter = table.cells, table.settings.get("delimiter")
    notations, notes = _followed(cells, reading, schema, table)
    for note in table.notes:
        # A row left out below the header is a row without a prediction.
        if note.startswith("Skipped") and not (table.header and "above the table" in note):
            warn(f"{cells.origin}: {note}")
        else:
            notes.append(note)
    decimals = {notation.decimal for notation in notations.values()} - {None}

    def guess(name: str, column: Any) -> Notation:
        """A column that the model does not need may be asked for, as a key or a target."""
        options = reading
        if len(decimals) == 1 and reading.decimal is None and reading.thousands is None:
            options = replace(reading, decimal=min(map(str, decimals)))
        guesser = Guesser(
            {name: Census.of(column, reading.missing)}, options, cells.origin, delimiter
        )
        try:
            notation = guesser.guess(name)
            deque(notation.converted(column, name, cells.origin), maxlen=0)
        except StreamselError:
            return Notation("label")
        return Notation("label") if guesser.cautions else notation

    source = ConvertedSource(cells, notations, guess)
    source.describe(notes, _settings(table), _parse(notations))
    return source


def conformed(
    source: NamedSource, reading: Reading, schema: Schema | None, untyped: Sequence[str] = ()
) -> NamedSource:
    """Typed columns, changed only where the user's options or their training ask for it.

    Those that are `untyped` hold text as a CSV file does.
    """
    _check_named(source, reading)
    notations: dict[str, Notation] = {}
    notes: list[str] = []
    missing = tuple(reading.missing)
    if missing:
        for name in source.names:
            labels = is_text(source.type_of(name))
            notations[name] = Notation("label" if labels else "number", missing)
    if schema is not None:
        followed, notes = _followed(source, reading, schema, None)
        notations.update(followed)
    else:
        for name in reading.categorical:
            if not is_text(source.type_of(name)):
                notations[name] = Notation("label", missing)
        texts = [n for n in (*reading.numeric, *untyped) if is_text(source.type_of(n))]
        censuses = {n: Census.of(c, missing) for n, c in source.columns_to_scan(texts).items()}
        guesser = Guesser(censuses, reading, source.origin)
        notations.update({name: guesser.guess(name) for name in censuses})
        notes = _reported(guesser)
    if not notations:
        return source
    converted = ConvertedSource(source, notations)
    converted.describe([*source.notes, *notes], source.settings, _parse(notations))
    return converted


def _guessed(table: TextTable, reading: Reading) -> NamedSource:
    """Two passes, since one column's decimal mark or order of dates may settle another's."""
    cells = table.cells
    censuses: dict[str, Census] = {}
    notes = list(table.notes)
    unnamed = [] if table.renamed else [at for at, h in enumerate(table.header or ()) if not h]
    spare = {cells.names[at] for at in unnamed}
    for shard in cells.shards():
        for name, column in _cells_of(shard, cells).items():
            census = Census.of(column, reading.missing)
            if name in spare and name == cells.names[0] and _counts_rows(column, census):
                notes.append("Left out the first column, which has no name and numbers the rows.")
            elif name not in spare or census.present:
                censuses[name] = census
    if named := [name for name in censuses if name in spare]:
        notes.append(f"Named the columns without a header by position: {', '.join(named[:6])}.")
    guesser = Guesser(censuses, reading, cells.origin, table.settings.get("delimiter"))
    notations = {name: guesser.guess(name) for name in censuses}
    parts, serials = [], []
    for shard in cells.shards():
        if kept := {n: c for n, c in _cells_of(shard, cells).items() if n in notations}:
            parts.append(part := _converted(kept, notations, cells))
            serials += [repr(name) for name in kept if _may_be_serial_dates(part, name)]
    if serials:
        notes.append(
            f"Read {abridged(serials, 4)} as numbers. If they are a spreadsheet's serial dates, "
            "format them as dates and save again."
        )
    source = _side_by_side(parts, cells.origin)
    source.describe([*notes, *_reported(guesser)], _settings(table), _parse(notations))
    return source


def _cells_of(shard: Shard, cells: NamedSource) -> dict[str, Any]:
    """A column that is alone in its shard may be of any length, and so is not loaded."""
    return cells.columns_to_scan(shard.names) if len(shard.names) == 1 else dict(_columns(shard))


def _converted(
    columns: Mapping[str, Any], notations: Mapping[str, Notation], cells: NamedSource
) -> NamedSource:
    """The values of some columns of `cells`: in memory if those are, or else on disk."""
    origin = cells.origin
    if isinstance(cells, MemorySource):
        values = {name: notations[name].convert(c, name, origin) for name, c in columns.items()}
        return MemorySource([pa.table(values)], origin)
    schema = pa.schema([(name, notations[name].type) for name in columns])
    pieces = (notations[name].converted(c, name, origin) for name, c in columns.items())
    batches = (pa.record_batch(list(some), schema=schema) for some in zip(*pieces, strict=True))
    return spool(batches, schema, origin=origin)


def _side_by_side(parts: Sequence[NamedSource], origin: str) -> NamedSource:
    held = [part.parts[0] for part in parts if isinstance(part, MemorySource)]
    return MemorySource(held, origin) if len(held) == len(parts) else Adjacent(parts, origin)


def _followed(
    source: NamedSource, reading: Reading, schema: Schema, table: TextTable | None
) -> tuple[dict[str, Notation], list[str]]:
    """The notations of a schema's columns, and notes. `table` is None if `source` is typed."""
    delimiter = table.settings.get("delimiter") if table else None
    notations: dict[str, Notation] = {}
    unparsed: dict[str, Notation] = {}
    for spec in schema.columns:
        if not source.has(spec.name):
            continue
        trained, held = Notation.of(spec), source.type_of(spec.name)
        if trained.form != "label" and is_text(held):
            unparsed[spec.name] = trained
            continue
        trained = replace(trained, missing=(*trained.missing, *reading.missing))
        if table and trained.neat:
            trained = replace(trained, tidy=True)
        as_text = is_text(held) and (trained.tidy or table is not None)
        respelt = trained.pad or trained.answers or trained.whole is not None
        if as_text or respelt or trained.missing or in_days(trained, held):
            notations[spec.name] = trained
    text = source.columns_to_scan(list(unparsed))
    censuses = {n: Census.of(text[n], (*t.missing, *reading.missing)) for n, t in unparsed.items()}
    alike = delimiter == schema.reading.get("delimiter") or delimiter is None
    guesser = Guesser(censuses, reading, source.origin, delimiter, as_trained=alike)
    for spec in schema.columns:
        if spec.name in unparsed:
            notation = guesser.follow(spec.name, unparsed[spec.name])
            # Numbers that were used as labels may have words beside them: levels not seen before.
            words = censuses[spec.name].words and notation.form != "boolean"
            as_labels = spec.kind in ("category", "text") and words
            notations[spec.name] = Notation("label", tidy=True, whole="") if as_labels else notation
    return notations, _reported(guesser)


class ConvertedSource(NamedSource):
    """Converts a column when it is read, so that a fault in another cannot matter."""

    def __init__(
        self,
        base: NamedSource,
        notations: Mapping[str, Notation],
        guess: Callable[[str, Any], Notation] | None = None,
    ) -> None:
        super().__init__(base.names, base.origin)
        self.base, self._notations, self._guess = base, dict(notations), guess
        self.index = base.index

    @property
    def n_rows(self) -> int:
        return self.base.n_rows

    def shards(self) -> Iterator[Shard]:
        for shard in self.base.shards():
            notations = {name: n for name in shard.names if (n := self.notation(name))}
            yield _ConvertedShard(shard, notations, self.origin) if notations else shard

    def as_written(self, name: str) -> Any:
        written = self.base.as_written(name)
        if is_text(written.type):
            with suppress(StreamselError):
                values = self.read([name]).column(0)
                if values.cast(pa.string()).equals(written.cast(pa.string())):
                    return values
        return written

    def notation(self, name: str) -> Notation | None:
        if self._guess and name not in self._notations:
            self._notations[name] = self._guess(name, self.base.columns_to_scan([name])[name])
        return self._notations.get(name)

    def _take(self, positions: Sequence[int]) -> list[Any]:
        table = self.base.read([self.names[at] for at in positions])
        return [
            notation.convert(column, name, self.origin)
            if (notation := self.notation(name))
            else column
            for name, column in zip(table.column_names, table.columns, strict=True)
        ]

    def _type(self, position: int) -> pa.DataType:
        name = self.names[position]
        notation, held = self.notation(name), self.base.type_of(name)
        if notation and in_days(notation, held):
            return pa.float64()
        return notation.type if notation and (notation.form == "label" or is_text(held)) else held

    def _parsed_type(self, position: int) -> pa.DataType:
        held = self.base.type_of(self.names[position])
        return self._type(position) if is_text(held) else held


@dataclass(frozen=True)
class _ConvertedShard:
    base: Shard
    notations: Mapping[str, Notation]
    origin: str

    @property
    def names(self) -> Sequence[str]:
        return self.base.names

    def load(self) -> pa.Table:
        columns = dict(_columns(self.base))
        for name, notation in self.notations.items():
            columns[name] = notation.convert(columns[name], name, self.origin)
        return pa.table(columns)


class Adjacent(NamedSource):
    """Sources of equal length, side by side."""

    def __init__(self, parts: Sequence[NamedSource], origin: str) -> None:
        super().__init__([name for part in parts for name in part.names], origin)
        self.parts = parts
        self._owners = [part for part in parts for _ in part.names]

    @property
    def n_rows(self) -> int:
        return self.parts[0].n_rows if self.parts else 0

    def shards(self) -> Iterator[Shard]:
        for part in self.parts:
            yield from part.shards()

    def columns_to_scan(self, names: Sequence[str]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for part in self.parts:
            found |= part.columns_to_scan([name for name in names if part.has(name)])
        return {name: found[name] for name in names}

    def _take(self, positions: Sequence[int]) -> list[Any]:
        columns: list[Any] = []
        for part in self.parts:
            names = [self.names[at] for at in positions if self._owners[at] is part]
            columns += part.read(names).columns
        return columns

    def _type(self, position: int) -> pa.DataType:
        return self._owners[position].type_of(self.names[position])


def _columns(shard: Shard) -> Iterator[tuple[str, Any]]:
    return zip(shard.names, arrow_columns(shard.load(), range(len(shard.names))), strict=True)


def _counts_rows(column: Any, census: Census) -> bool:
    """Whether a column is the index that pandas and R write: distinct whole numbers."""
    if census.counts["whole"] != len(column) or census.counts["padded"]:
        return False
    judged = next(column.stretches(PIECE_ROWS)) if isinstance(column, LongColumn) else column
    return bool(pc.count_distinct(judged).as_py() == len(judged))


def _may_be_serial_dates(source: NamedSource, name: str) -> bool:
    if source.type_of(name) != pa.int64():
        return False
    present = 0
    for piece in stretches(source.columns_to_scan([name])[name], PIECE_ROWS):
        ends = pc.min_max(piece).as_py().values()
        if any(end is not None and end not in _SERIAL_DATES for end in ends):
            return False
        present += len(piece) - piece.null_count
    return present >= _FEWEST_SERIALS


def _check_named(source: NamedSource, reading: Reading) -> None:
    for name in (*reading.categorical, *reading.numeric):
        if not source.has(name):
            raise unknown(f"column in {source.origin} named", name, source.names)


def _reported(guesser: Guesser) -> list[str]:
    """The notes, after warning of what was lost. A wide file gives one warning, not thousands."""
    cautions = guesser.cautions
    for caution in cautions[:5]:
        warn(caution)
    if cautions[5:]:
        warn(f"{len(cautions) - 5:,} more columns of {guesser.origin} have such cells.")
    return [*guesser.notes, *cautions[:5]]


def _settings(table: TextTable) -> dict[str, Any]:
    named = [name for name in table.header or () if name]
    repeats = {"repeated_names": True} if len(set(named)) < len(named) else {}
    return {**table.settings, "header": table.header is not None, **repeats}


def _parse(notations: Mapping[str, Notation]) -> dict[str, dict[str, Any]]:
    """For the schema. The columns of a wide file share a few notations."""
    saved = {notation: notation.to_json() for notation in set(notations.values())}
    return {name: saved[notation] for name, notation in notations.items()}
