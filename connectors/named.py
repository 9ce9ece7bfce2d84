"""What sources with a known list of columns share: look-up by name, and their schema."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow as pa

from streamsel.connectors.spellings import label_habits
from streamsel.data.schema import ColumnSpec, Schema, is_text, kind_of
from streamsel.data.source import Numbered, Source
from streamsel.errors import StreamselError, unknown

_MAX_SURVEYED = 50


class NamedSource(Source):
    """A source whose names, types and length are known without reading its values."""

    def __init__(self, names: Sequence[str], origin: str) -> None:
        self._names = names
        #: What messages call the data.
        self.origin = origin
        self._notes: tuple[str, ...] = ()
        #: How the whole was read, for the schema.
        self.settings: Mapping[str, Any] = {}
        self._parse: dict[str, Mapping[str, Any]] = {}
        if isinstance(names, list) and len(self._positions) < len(names):
            ((name, count),) = Counter(names).most_common(1)
            raise StreamselError(
                f"There are {count} columns named {name!r} in {origin}. Rename all but one."
            )

    @abstractmethod
    def _take(self, positions: Sequence[int]) -> list[Any]:
        """The Arrow columns at distinct, rising positions."""

    @abstractmethod
    def _type(self, position: int) -> pa.DataType: ...

    def _parsed_type(self, position: int) -> pa.DataType:
        """The type before any values were turned into labels."""
        return self._type(position)

    def describe(
        self,
        notes: Sequence[str],
        settings: Mapping[str, Any],
        parse: Mapping[str, Mapping[str, Any]],
    ) -> None:
        """Record how the columns were got from a file: for the user, and for the schema."""
        self._notes, self.settings, self._parse = tuple(notes), settings, dict(parse)

    @property
    def notes(self) -> Sequence[str]:
        return self._notes

    @property
    def names(self) -> Sequence[str]:
        return self._names

    def has(self, name: str) -> bool:
        """Names that are not a list are made on demand, and can find their own positions."""
        return name in (self._positions if isinstance(self._names, list) else self._names)

    def type_of(self, name: str) -> pa.DataType:
        return self._type(self._position(name))

    def read(self, names: Sequence[str]) -> pa.Table:
        wanted = {name: self._position(name) for name in names}
        positions = sorted(wanted.values())
        found = dict(zip(positions, self._take(positions) if wanted else [], strict=True))
        return pa.table([found[position] for position in wanted.values()], names=list(wanted))

    def columns_to_scan(self, names: Sequence[str]) -> dict[str, Any]:
        """Columns to look through in pieces. In a long file, each is a `LongColumn`."""
        return dict(zip(dict.fromkeys(names), self.read(names).columns, strict=True))

    def survey(self, name: str, labels: Any) -> None:
        """Take the habits of a column of labels from these, unless they are known."""
        if name not in self._parse:
            self._parse[name] = label_habits(labels)

    def schema(self, names: Sequence[str]) -> Schema:
        """The positions and the width let data without names stand in for this source.

        This needs metadata only, except that a few columns of labels, as many as a model has,
        are looked through once: a text file given later cannot show whether its NA is a label.
        """
        columns = []
        labels = [n for n in names if n not in self._parse and is_text(self.type_of(n))]
        for name in labels if len(labels) <= _MAX_SURVEYED else ():
            self.survey(name, self.columns_to_scan([name])[name])
        for name in dict.fromkeys(names):
            position = self._position(name)
            held = self._type(position)
            written = self._parse.get(name, {})
            form = "clock" if written.get("form") == "clock" else _form(self._parsed_type(position))
            parse = {**written, "position": position, "form": form}
            columns.append(ColumnSpec(name, kind_of(held) or "category", parse))
        return Schema(tuple(columns), {"width": len(self._names), **self.settings})

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self._names)}

    def _position(self, name: str) -> int:
        if not self.has(name):
            known = islice(self._names, 20_000)
            alike = [other for other in known if other.casefold() == str(name).casefold()]
            raise unknown(f"column in {self.origin} named", name, alike or self._names)
        return self._positions[name] if isinstance(self._names, list) else self._names.index(name)


def _form(held: pa.DataType) -> str:
    """How text must be parsed to give these values, even if a model then uses them as labels."""
    plain = held.value_type if pa.types.is_dictionary(held) else held
    if pa.types.is_duration(plain):
        return "clock"
    kind = kind_of(plain)
    return "boolean" if plain == pa.bool_() else kind if kind in ("number", "time") else "label"


def check_no_names(source: NamedSource, names: Sequence[str] | None) -> NamedSource:
    if names is not None and list(map(str, names)) != list(source.names):
        raise StreamselError(
            f"The columns of {source.origin} have names of their own. Leave out names."
        )
    return source


def names_by_position(width: int, schema: Schema, origin: str) -> Sequence[str]:
    """Names for the columns of unnamed data, so that each of a schema's is where it was."""
    numbered = Numbered(range(width))
    trained = schema.reading.get("width")
    places = {column.parse.get("position"): column.name for column in schema.columns}
    if trained is None or None in places:
        if all(name in numbered for name in schema.names):
            return numbered
        had = "came from a source without fixed positions"
    elif trained == width:
        if all(numbered[place] == name for place, name in places.items() if place is not None):
            return numbered
        return [places.get(place) or f"(column {place + 1})" for place in range(width)]
    elif not places:
        return numbered
    else:
        had = f"had {trained:,}, counting the target if it was one of them"
    needed = ", ".join(map(repr, schema.names[:8])) + (", …" if schema.names[8:] else "")
    raise StreamselError(
        f"There are {width:,} unnamed columns in {origin}, and the training data {had}. "
        f"Give the same columns in the same order, or a table that names {needed}."
    )


def given_names(names: Sequence[str], width: int, origin: str) -> Sequence[str]:
    """The user's `names` argument, checked against the data."""
    if isinstance(names, str) or len(names) != width:
        count = 1 if isinstance(names, str) else len(names)
        raise StreamselError(
            f"names has {count:,} entries, but there are {width:,} columns in {origin}. "
            "Give a list with one name for each."
        )
    return names if isinstance(names, Numbered) else [str(name) for name in names]
