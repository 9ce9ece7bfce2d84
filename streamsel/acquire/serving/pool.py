"""The columns that a policy may ask for, and the derived terms that come free with them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamsel.acquire.serving.costs import Price
from streamsel.acquire.serving.scales import LabelScale, NumberScale, Scale
from streamsel.connectors.values.parser import ColumnParser
from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import ColumnSpec, Schema
from streamsel.data.storage import Json
from streamsel.errors import abridged, unknown
from streamsel.features.expressions.expression import Expression

Flags = NDArray[np.bool_]
_LABELS_SHOWN = 8
_ANY_TEXT = "text"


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
        gaps: Callable[[Floats], Sequence[tuple[float, float]]],
    ) -> "Pool":
        """`gaps` finds the pairs of a numeric input's values between which the target jumps."""
        n_knots = min(max(round(math.sqrt(frame.n_rows) / 2), 8), 48)
        views = [view(frame, spec) for spec in schema.columns]
        scales = [
            NumberScale.fit(values, n_knots, gaps(values))
            if isinstance(values, np.ndarray)
            else LabelScale.fit(values)
            for values in (*views, *(_term_values(frame, t, term) for t, term in enumerate(terms)))
        ]
        return cls(schema, tuple(prices), tuple(terms), tuple(scales))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.schema.names

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self.columns)}

    @cached_property
    def kinds(self) -> dict[str, str]:
        return {spec.name: spec.kind for spec in self.schema.columns}

    @cached_property
    def notations(self) -> dict[str, ColumnParser]:
        return {spec.name: ColumnParser.of(spec) for spec in self.schema.columns}

    @cached_property
    def terms_of(self) -> list[list[int]]:
        """For each column, the terms that need it."""
        return [np.flatnonzero(needed).tolist() for needed in self.needs.T]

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

    def levels(self, column: str) -> tuple[str, ...]:
        j = self.position_of(column)
        is_category = self.schema.columns[j].kind == "category"
        return getattr(self.scales[j], "labels", ()) if is_category else ()

    def usual_values(self, column: str) -> str:
        """What a column held in training, as a guide to its units or its spelling. May be empty."""
        j = self.position_of(column)
        if (
            isinstance(scale := self.scales[j], NumberScale)
            and self.schema.columns[j].kind == "number"
        ):
            return f"{scale.knots[0]:g} to {scale.knots[-1]:g}"
        return abridged(self.levels(column), _LABELS_SHOWN)

    def describe(self, j: int, slots: Sequence[int]) -> str:
        """The values of column j that are nearest to some slots, which for a number are a run."""
        scale = self.scales[j]
        if slots[0] == scale.n_slots - 1:
            return "null"
        if isinstance(scale, LabelScale):
            return abridged([(*scale.labels, "any other")[slot] for slot in slots], _LABELS_SHOWN)
        inside = [
            k
            for k, place in zip(scale.knots, scale.places, strict=True)
            if slots[0] <= place <= slots[-1]
        ]
        ends = np.interp([slots[0] - 0.5, slots[-1] + 0.5], scale.places, scale.knots)
        if inside and all(knot.is_integer() for knot in scale.knots):
            ends = np.array([np.ceil(ends[0]), np.floor(ends[1])])
        is_time = self.kinds[self.columns[j]] == "time"
        shown = (
            str(np.datetime64(int(end), "s")) if is_time else f"{float(f'{end:.4g}'):g}"
            for end in ends
        )
        return " to ".join(dict.fromkeys(shown))

    @property
    def input_names(self) -> tuple[str, ...]:
        return (*self.columns, *(term.name for term in self.terms))

    @cached_property
    def needs(self) -> Flags:
        """Terms × columns: what each term is computed from."""
        needs = np.zeros((len(self.terms), len(self.columns)), bool)
        for row, term in zip(needs, self.terms, strict=True):
            row[[self.index[name] for name in term.columns]] = True
        return needs

    def encode(self, frame: Frame) -> tuple[Floats, Flags]:
        """The position of every input, and whether each column is null."""
        columns, null = zip(
            *(self.encode_column(frame, j) for j in range(len(self.columns))), strict=True
        )
        terms = [self.encode_term(frame, t) for t in range(len(self.terms))]
        return np.column_stack([*columns, *terms]), np.column_stack(null)

    def encode_column(self, frame: Frame, j: int) -> tuple[Floats, Flags]:
        values = view(frame, self.schema.columns[j])
        return self.scales[j].positions(values), is_null(values)

    def position(self, j: int, plain: Any) -> float:
        """The position of one number or label of column j."""
        is_text = plain is not None and self.schema.columns[j].kind == "text"
        plain = _ANY_TEXT if is_text else plain
        return self.scales[j].position(plain)

    def encode_term(self, frame: Frame, t: int) -> Floats:
        return self.scales[len(self.columns) + t].positions(_term_values(frame, t, self.terms[t]))

    def typical_positions(self, n: int) -> Floats:
        """A Latin hypercube of n made-up rows, in which each input is spread as in training."""
        rng = np.random.default_rng(0)
        shares = (np.arange(n) + 0.5) / n
        return np.column_stack([scale.quantiles(rng.permutation(shares)) for scale in self.scales])

    def to_json(self) -> Json:
        return {
            "schema": self.schema.to_json(),
            "prices": [asdict(price) for price in self.prices],
            "terms": [term.to_json() for term in self.terms],
            "scales": [asdict(scale) for scale in self.scales],
        }

    @classmethod
    def from_json(cls, saved: Json) -> "Pool":
        return cls(
            Schema.from_json(saved["schema"]),
            tuple(Price(**frozen(price)) for price in saved["prices"]),
            tuple(Expression.from_json(term) for term in saved["terms"]),
            tuple(
                (NumberScale if "knots" in s else LabelScale)(**frozen(s)) for s in saved["scales"]
            ),
        )


def cross_fitted_name(t: int) -> str:
    """In training, a column of this name stands for term t. No table has such a name."""
    return f"\0{t}"


def _term_values(frame: Frame, t: int, term: Expression) -> Floats:
    name = cross_fitted_name(t)
    return frame.numbers(name) if name in frame.columns else term.evaluate(frame)


def view(frame: Frame, spec: ColumnSpec) -> Any:
    """A column as its scale takes it: numbers, seconds on its zone's clock, or labels."""
    if spec.kind == "number":
        return frame.numbers(spec.name)
    if spec.kind == "time":
        return frame.clock(spec.name, spec.parse.get("zone") or None)
    labels = frame.labels(spec.name)
    # Text speaks through its terms; the column says only whether it is there.
    return pc.if_else(labels.is_null(), None, _ANY_TEXT) if spec.kind == "text" else labels


def is_null(values: Any) -> Flags:
    """For a `view` of a column."""
    is_array = isinstance(values, np.ndarray)
    null: Flags = np.isnan(values) if is_array else values.is_null().to_numpy(zero_copy_only=False)
    return null


def frozen(value: Any) -> Any:
    """Parsed JSON, with tuples for its lists."""
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    return tuple(map(frozen, value)) if isinstance(value, list) else value
