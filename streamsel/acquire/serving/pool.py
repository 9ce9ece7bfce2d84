"""The columns that a policy may ask for, and the derived terms that come free with them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamsel.acquire.serving.costs import Price
from streamsel.acquire.serving.scales import LabelScale, NumberScale, Scale
from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import Schema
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
        views = [view(frame, column.name, column.kind) for column in schema.columns]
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
        values = view(frame, self.columns[j], self.schema.columns[j].kind)
        if isinstance(values, np.ndarray):
            return self.scales[j].positions(values), np.isnan(values)
        return self.scales[j].positions(values), values.is_null().to_numpy(zero_copy_only=False)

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
            tuple(Price(**price) for price in saved["prices"]),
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


def view(frame: Frame, name: str, kind: str) -> Any:
    """A column as its scale takes it: numbers, or labels."""
    if kind == "category":
        return frame.labels(name)
    if kind == "text":  # Text speaks through its terms; the column says only whether it is there.
        null = frame.labels(name).is_null().to_numpy(zero_copy_only=False)
        return pa.array(np.full(frame.n_rows, _ANY_TEXT), pa.string(), mask=null)
    return frame.seconds(name) if kind == "time" else frame.numbers(name)


def frozen(value: Any) -> Any:
    """Parsed JSON, with tuples for its lists."""
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    return tuple(map(frozen, value)) if isinstance(value, list) else value
