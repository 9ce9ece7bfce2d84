"""The columns that a policy may ask for, and the derived terms that come free with them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamsel.acquire.serving.costs import Price
from streamsel.acquire.serving.scales import UNPAID, LabelScale, NumberScale, Scale, Values
from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import ColumnSpec, Schema
from streamsel.errors import StreamselError, abridged, unknown
from streamsel.features.expressions.expression import Expression
from streamsel.kernels.block import Indices

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Pool:
    """The *inputs* of a network are the P columns, then the terms; each has a scale."""

    schema: Schema
    prices: tuple[Price, ...]
    terms: tuple[Expression, ...]
    scales: tuple[Scale, ...]

    @classmethod
    def fit(
        cls,
        frame: Frame,
        schema: Schema,
        prices: Sequence[Price],
        terms: Sequence[Expression],
        responses: Floats | None,
    ) -> "Pool":
        """With the `responses` of the last rows, knots go to the thresholds where those jump."""
        n_knots = min(max(round(math.sqrt(frame.n_rows) / 2), 8), 48)
        scales = [
            LabelScale.fit(v) if v.dtype == object else NumberScale.fit(v, n_knots, responses)
            for v in _inputs(frame, schema, terms)
        ]
        return cls(schema, tuple(prices), tuple(terms), tuple(scales))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.schema.names

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self.columns)}

    @cached_property
    def needs(self) -> Flags:
        """Terms × columns: what each term is computed from."""
        needs = np.zeros((len(self.terms), len(self.columns)), bool)
        for row, term in zip(needs, self.terms, strict=True):
            row[[self.index[name] for name in term.columns]] = True
        return needs

    @cached_property
    def offsets(self) -> list[int]:
        """Where each input's slots begin in a table that holds the numeric inputs first."""
        order = np.argsort([isinstance(s, LabelScale) for s in self.scales], kind="stable")
        sizes = np.array([scale.n_slots for scale in self.scales])[order]
        offsets: list[int] = (sizes.cumsum() - sizes)[order.argsort()].tolist()
        return offsets

    def position_of(self, column: str) -> int:
        if not isinstance(column, str) or column not in self.index:
            raise unknown("pool column", column, self.columns)
        return self.index[column]

    def spec(self, column: str) -> ColumnSpec:
        return self.schema.columns[self.position_of(column)]

    def levels(self, column: str) -> tuple[str, ...]:
        scale = self.scales[self.position_of(column)]
        return getattr(scale, "labels", ()) if self.spec(column).kind == "category" else ()

    def usual_values(self, column: str) -> str:
        """What a column held in training, as a guide to its units or its spelling. May be empty."""
        scale = self.scales[self.position_of(column)]
        if isinstance(scale, NumberScale) and self.spec(column).kind == "number":
            return f"{scale.knots[0]:g} to {scale.knots[-1]:g}"
        return abridged(self.levels(column), 8)

    def encode(self, frame: Frame, missing: str = "result") -> Floats:
        """The position of every input, given what a null means."""
        inputs = _inputs(frame, self.schema, self.terms)
        return np.column_stack([self.placed(i, values, missing) for i, values in enumerate(inputs)])

    def placed(self, i: int, values: Values, missing: str) -> Floats:
        positions = self.scales[i].positions(values)
        if missing != "result" and i < len(self.columns):
            positions[is_null(values)] = UNPAID
        return positions

    def typical_positions(self, n: int) -> Floats:
        """A Latin hypercube of n made-up rows, in which each input is spread as in training."""
        rng = np.random.default_rng(0)
        shares = (np.arange(n) + 0.5) / n
        return np.column_stack([scale.quantiles(rng.permutation(shares)) for scale in self.scales])


class Observations:
    """The positions of values that arrive one column at a time, from a person or a callback.

    A term's position means nothing in a row until all of its columns have arrived there.
    """

    def __init__(self, pool: Pool, n_rows: int, missing: str) -> None:
        self.pool, self.missing = pool, missing
        self.positions = np.full((n_rows, len(pool.scales)), np.nan)
        self._values: dict[str, Values] = {}

    def record(self, j: int, rows: Indices, values: Values) -> None:
        """Take column j's values for `rows`."""
        pool, spec, kept = self.pool, self.pool.schema.columns[j], self._values
        self.positions[rows, j] = pool.placed(j, _scaled(values, spec), self.missing)
        if spec.name not in kept:
            kept[spec.name] = np.full(len(self.positions), None, values.dtype)
        kept[spec.name][rows] = values
        frame = Frame({}, len(rows))
        for t in pool.needs[:, j].nonzero()[0]:
            term, i = pool.terms[t], len(pool.columns) + t
            if kept.keys() >= set(term.columns):
                for name in term.columns - frame.columns.keys():
                    frame.columns[name] = _as_column(kept[name][rows], pool.spec(name).kind)
                self.positions[rows, i] = pool.scales[i].positions(term.evaluate(frame))


def cross_fitted_name(t: int) -> str:
    """In training, a column of this name stands for term t. No table has such a name."""
    return f"\0{t}"


def values_of(frame: Frame, spec: ColumnSpec) -> Values:
    """A column as numbers, as seconds on its zone's clock, or as labels."""
    if spec.kind == "number":
        return frame.numbers(spec.name)
    if spec.kind == "time":
        return frame.clock(spec.name, spec.parse.get("zone") or None)
    return np.asarray(frame.labels(spec.name).to_numpy(zero_copy_only=False))


def is_null(values: Values) -> Flags:
    if values.dtype == object:
        return np.array([value is None for value in values], bool)
    return np.asarray(np.isnan(values))


def as_array(values: Any, name: str) -> pa.Array:
    """What a user gave as some values of a column."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    try:
        if isinstance(values, str | bytes | dict):
            raise TypeError(f"got a {type(values).__name__}")
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise StreamselError(
            f"Cannot read the values of {name!r} ({error}). Give numbers, labels or times of one "
            "type, one for each row, with None for a null."
        ) from error


def _inputs(frame: Frame, schema: Schema, terms: Sequence[Expression]) -> list[Values]:
    """What each input's scale takes."""
    inputs = [_scaled(values_of(frame, spec), spec) for spec in schema.columns]
    for t, term in enumerate(terms):
        name = cross_fitted_name(t)
        inputs.append(frame.numbers(name) if name in frame.columns else term.evaluate(frame))
    return inputs


def _scaled(values: Values, spec: ColumnSpec) -> Values:
    """Text speaks through its terms, so its own scale says only whether it is there."""
    return np.array(["text", None])[is_null(values).astype(int)] if spec.kind == "text" else values


def _as_column(values: Values, kind: str) -> pa.Array:
    column = pa.array(values, pa.string() if values.dtype == object else None, from_pandas=True)
    return column.cast(pa.int64()).view(pa.timestamp("s")) if kind == "time" else column
