"""A source in which clear codes, such as -999, are missing."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.connectors.rows import by_rows, has_rows, row_shards
from streamsel.connectors.tables.source import TableSource, converted, converted_shards
from streamsel.connectors.values.parser import ColumnParser
from streamsel.data.codes import coded_columns, codes_in, written
from streamsel.data.frame import Floats, as_numbers
from streamsel.data.schema import Schema, kind_of
from streamsel.data.source import ForwardingSource, Matrix, Shard, Source
from streamsel.errors import abridged

#: Codes are sought in about this many cells, but in no fewer rows than this.
_SOUGHT_CELLS, _SOUGHT_ROWS = 1 << 23, 500
#: In a long file they lie in about this many stretches.
_STRETCHES = 8
#: A matrix must not cost a whole read, so it is first judged by about so many cells, or rows.
_GLANCED_CELLS, _GLANCED_ROWS = 1 << 20, 64


def without_codes(source: Source, keep: Collection[str] = ()) -> Source:
    """The codes are recorded in its schema, so that prediction and SQL follow.

    The columns `keep` stay as they are, and so do those that a join computes.
    """
    if not source.repeatable or not source.n_rows:
        return source
    samples = _samples(getattr(source, "first", source))
    found = {name: codes_in(values) for name, values in samples if name not in keep}
    codes = {name: tuple(map(written, some)) for name, some in found.items() if some}
    return Blanked(source, codes) if codes else source


def without_trained_codes(source: Source, schema: Schema) -> Source:
    """For a user's own source, which no parser reads at prediction."""
    codes = {c.name: tuple(c.parse["missing"]) for c in schema.columns if "codes" in c.parse}
    return Blanked(source, codes) if codes else source


def _samples(source: Source) -> Iterator[tuple[str, Floats]]:
    """Some rows of each column of numbers that ends in what may be a code."""
    size = max(_SOUGHT_CELLS // max(len(source.names), 1), _SOUGHT_ROWS)
    if has_rows(source) and not (stored := by_rows(source, source.names)).in_memory:
        tables: Iterator[Any] = _stretches(stored, size)
    else:
        tables = (shard.load() for shard in source.shards())
    for table in tables:
        step = 1 + (table.num_rows - 1) // size
        if not isinstance(table, Matrix):
            for name, column in zip(table.column_names, table.columns, strict=True):
                if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
                    yield name, as_numbers(column, name)[::step]
        elif isinstance(table.values, np.ndarray) and table.values.dtype != bool:
            # The first and last rows show which columns are worth a closer look.
            run = max(_GLANCED_CELLS // len(table.names), _GLANCED_ROWS) // 2
            values = table.values
            glanced = values if len(values) <= 2 * run else np.vstack([values[:run], values[-run:]])
            for at in coded_columns(glanced).tolist():
                yield table.names[at], values[::step, at].astype(float)


def _stretches(source: TableSource, size: int) -> Iterator[pa.Table]:
    """About `size` rows of a file's columns of numbers."""
    names = [name for name in source.names if kind_of(source.type_of(name)) == "number"]
    spans = row_shards(source, names, max(source.n_rows // _STRETCHES, size))
    for some in source.by_shard(names):
        yield pa.concat_tables(next(span.batches(some, size // len(spans))) for span in spans)


class Blanked(ForwardingSource):
    """`inner` with null for the `codes` of each column."""

    def __init__(self, inner: Source, codes: dict[str, tuple[str, ...]]) -> None:
        self.inner, self.codes, self.index = inner, codes, inner.index
        self._parsers = {name: ColumnParser("number", some) for name, some in codes.items()}

    def __getattr__(self, name: str) -> Any:
        """Whatever else a query or a join offers."""
        return getattr(super().__getattribute__("inner"), name)

    @property
    def notes(self) -> Sequence[str]:
        columns = defaultdict(list)
        for name, codes in self.codes.items():
            columns[" and ".join(codes)].append(repr(name))
        own = (
            f"Read {codes} as missing in {abridged(names, 4)}, far from the other values; "
            "see as_is= (--as-is)."
            for codes, names in columns.items()
        )
        return [*self.inner.notes, *own]

    def shards(self) -> Iterator[Shard]:
        return converted_shards(self.inner.shards(), self._parsers, "the data")

    def read(self, names: Sequence[str]) -> pa.Table:
        table = self.inner.read(names)
        return converted({name: table[name] for name in names}, self._parsers, "the data")

    def on_disk(self, names: Sequence[str]) -> TableSource:
        source = by_rows(self.inner, names)
        parsers = dict(source.parsers)
        for name, codes in self.codes.items():
            own: Any = parsers.get(name, ColumnParser("number"))
            parsers[name] = replace(own, missing=(*own.missing, *codes))
        return source.changed(parsers=parsers)

    def schema(self, names: Sequence[str]) -> Schema:
        schema = self.inner.schema(names)
        columns = (spec.with_codes(self.codes.get(spec.name, ())) for spec in schema.columns)
        return replace(schema, columns=tuple(columns))
