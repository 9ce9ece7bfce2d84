"""How the columns of a model or policy were obtained, so that new data is read the same way."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import pyarrow as pa

from streamsel.data.storage import Json

Kind = Literal["number", "category", "text", "time"]


def kind_of(arrow_type: pa.DataType) -> Kind | None:
    """The kind of column that an Arrow type holds; None for lists, structs and bytes."""
    types = pa.types
    if types.is_dictionary(arrow_type):
        return "category"
    if types.is_floating(arrow_type) or types.is_integer(arrow_type):
        return "number"
    others = (types.is_boolean, types.is_decimal, types.is_null, types.is_duration, types.is_time)
    if any(test(arrow_type) for test in others):
        return "number"
    if types.is_timestamp(arrow_type) or types.is_date(arrow_type):
        return "time"
    textual = (types.is_string, types.is_large_string, types.is_string_view)
    return "category" if any(test(arrow_type) for test in textual) else None


def is_text(arrow_type: pa.DataType) -> bool:
    plain = arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type
    return kind_of(plain) == "category"


@dataclass(frozen=True)
class ColumnSpec:
    """One source column.

    `parse` holds the settings with which its text was read, such as a decimal mark. `origin`
    says which query or aggregate made it. Both are JSON, and belong to the connector that
    wrote them. Neither holds connection details.
    """

    name: str
    kind: Kind
    parse: Mapping[str, Any] = field(default_factory=dict)
    origin: Mapping[str, Any] = field(default_factory=dict)

    @property
    def ranks(self) -> tuple[str, ...]:
        """The labels of an ordered category, lowest first; none for any other column."""
        return tuple(self.parse.get("ranks", ()))

    def with_codes(self, codes: Collection[str]) -> "ColumnSpec":
        """With numbers such as -999 among its spellings of missing."""
        added = {"missing": [*self.parse.get("missing", ()), *codes], "codes": list(codes)}
        return replace(self, parse={"form": "number", **self.parse, **added}) if codes else self


@dataclass(frozen=True)
class Schema:
    """Some columns of a source, and in `reading` the settings that apply to it as a whole."""

    columns: tuple[ColumnSpec, ...] = ()
    reading: Mapping[str, Any] = field(default_factory=dict)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def vectors(self) -> set[str]:
        """The columns of vectors that these may be entries of: v for v[0]."""
        return {name.rpartition("[")[0] for name in self.names if name.endswith("]")}

    def as_is(self, names: Collection[str]) -> "Schema":
        """Without the codes for missing that were found in these columns."""

        def kept(spec: ColumnSpec) -> ColumnSpec:
            given = [word for word in spec.parse["missing"] if word not in spec.parse["codes"]]
            return replace(spec, parse={**spec.parse, "missing": given})

        columns = (kept(c) if c.name in names and "codes" in c.parse else c for c in self.columns)
        return replace(self, columns=tuple(columns))

    def get(self, name: str) -> ColumnSpec | None:
        return next((column for column in self.columns if column.name == name), None)

    def only(self, names: Iterable[str]) -> "Schema":
        wanted = set(names)
        return replace(self, columns=tuple(c for c in self.columns if c.name in wanted))

    def with_kinds(self, kinds: Mapping[str, Kind]) -> "Schema":
        columns = tuple(replace(c, kind=kinds.get(c.name, c.kind)) for c in self.columns)
        return replace(self, columns=columns)

    def to_json(self) -> Json:
        return {"columns": [asdict(c) for c in self.columns], "reading": dict(self.reading)}

    @classmethod
    def from_json(cls, saved: Json) -> "Schema":
        return cls(tuple(ColumnSpec(**column) for column in saved["columns"]), saved["reading"])
