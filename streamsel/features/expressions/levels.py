"""Indicators of a category's levels and of missing values."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.dialect import Dialect
from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import Kind
from streamsel.errors import FEWEST_NAMED
from streamsel.features.expressions.expression import Expression, Indicator, OfColumn
from streamsel.features.expressions.notation import operand
from streamsel.features.expressions.variables import finite_sql
from streamsel.kernels.block import Indices

#: A level of fewer rows than this is not offered, since a term's name would show it.
LEAST_ROWS = FEWEST_NAMED
#: Levels under both this count and this share of the rows are also offered as one group.
_RARE_ROWS, _RARE_SHARE = 30, 0.02
_MOST_COMMON_LEVELS = 1000


@dataclass(frozen=True)
class Level(OfColumn, Indicator, kind="level"):
    """A category equals `label`. An unseen level or a null gives 0."""

    label: str
    complexity = 0.0

    @property
    def name(self) -> str:
        return f"{operand(self.column)} = {self.label or repr('')}"

    @property
    def formula(self) -> str:
        return f"{operand(self.column)} = {self.label!r}"

    def evaluate(self, frame: Frame) -> Floats:
        codes, numbering = coded(frame, self.column)
        return np.asarray(codes == numbering.get(self.label, -2), dtype=float)

    def sql(self, dialect: Dialect) -> str:
        return dialect.indicator(f"{dialect.label(self.column)} = {dialect.literal(self.label)}")


@dataclass(frozen=True)
class Rare(OfColumn, Indicator, kind="rare"):
    """A category has a level, and it is none of the `common` ones. Unseen levels are rare."""

    common: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{operand(self.column)} is rare"

    @property
    def formula(self) -> str:
        return f"{operand(self.column)} not in ({', '.join(map(repr, self.common))})"

    def evaluate(self, frame: Frame) -> Floats:
        codes, numbering = coded(frame, self.column)
        common = [numbering[label] for label in self.common if label in numbering]
        return np.asarray(~np.isin(codes, [-1, *common]), dtype=float)

    def sql(self, dialect: Dialect) -> str:
        common = ", ".join(dialect.literal(label) for label in self.common)
        return dialect.indicator(f"{dialect.label(self.column)} NOT IN ({common})")


@dataclass(frozen=True)
class Missing(OfColumn, Indicator, kind="missing"):
    """The column, which is of the kind `of`, has no value."""

    of: Kind
    #: Whether an infinity is no value either.
    infinite: bool = False
    complexity = 0.5

    @property
    def name(self) -> str:
        return f"{operand(self.column)} is missing{' or infinite' if self.infinite else ''}"

    def evaluate(self, frame: Frame) -> Floats:
        if self.of == "category":
            return np.asarray(coded(frame, self.column)[0] < 0, dtype=float)
        read = frame.seconds if self.of == "time" else frame.numbers
        values = read(self.column)
        return (~np.isfinite(values) if self.infinite else np.isnan(values)).astype(float)

    def sql(self, dialect: Dialect) -> str:
        read = {"category": dialect.label, "time": dialect.seconds}.get(self.of, dialect.number)
        value = finite_sql(read(self.column), dialect) if self.infinite else read(self.column)
        return dialect.indicator(f"{value} IS NULL")


def levels_of(frame: Frame, column: str) -> list[tuple[Expression, Indices]]:
    """The indicators of a category's levels and nulls, each with its rows."""
    codes, numbering = coded(frame, column)
    order = np.argsort(codes, kind="stable")
    ends = np.cumsum(np.bincount(codes + 1, minlength=len(numbering) + 1))
    counts, labels = np.diff(ends), list(numbering)
    frequent = sorted(np.flatnonzero(counts >= LEAST_ROWS), key=lambda code: labels[code])
    if len(numbering) == 2 and not ends[0]:
        frequent = frequent[-1:]  # The other level is its complement.
    found: list[tuple[Expression, Indices]] = [
        (Level(column, labels[code]), order[ends[code] : ends[code + 1]]) for code in frequent
    ]
    found.append((Missing(column, "category"), order[: ends[0]]))
    return [(level, rows) for level, rows in found if LEAST_ROWS <= len(rows) < len(codes)]


def rare_group(frame: Frame, column: str) -> Rare | None:
    """One indicator for all of a category's rare levels, if it has several."""
    codes, numbering = coded(frame, column)
    counts = np.bincount(codes + 1, minlength=len(numbering) + 1)[1:]
    common = counts >= max(LEAST_ROWS, min(_RARE_ROWS, _RARE_SHARE * len(codes)))
    if not 0 < common.sum() <= min(_MOST_COMMON_LEVELS, len(counts) - 2):
        return None
    return Rare(column, tuple(sorted(label for label, code in numbering.items() if common[code])))


def coded(frame: Frame, column: str) -> tuple[Indices, dict[str, int]]:
    """Each row's code, with -1 for null, and each label's code."""

    def encode() -> tuple[Indices, dict[str, int]]:
        encoded = pc.dictionary_encode(frame.labels(column))
        codes = encoded.indices.fill_null(pa.scalar(-1, pa.int32())).to_numpy()
        return codes, {label: code for code, label in enumerate(encoded.dictionary.to_pylist())}

    return frame.view(("codes", column), encode)
