"""How a value becomes a position among the slots of an embedding table.

A number lies between two quantile knots, so its position is fractional. A label has a slot to
itself. The last slot of each scale stands for a null. A position of NaN says that training saw
nothing like this value, which then tells the policy nothing.
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamsel.acquire.serving.jumps import jumps_in
from streamsel.data.frame import Floats

#: A column's values: floats with NaN for a null, or labels with None.
Values: TypeAlias = NDArray[Any]

#: The position of a value that nobody could get. It is asked for in vain, and not paid for.
UNPAID = math.inf
MAX_LEVELS = 128
MIN_LEVEL_ROWS = 3


@dataclass(frozen=True)
class NumberScale:
    """Piecewise linear through (`knots`, `places`), and flat beyond them.

    Between each slot in `jumps` and the next, the target was seen to jump.
    """

    knots: tuple[float, ...]
    places: tuple[float, ...]
    n_slots: int
    has_null: bool
    jumps: tuple[int, ...] = ()

    @classmethod
    def fit(cls, values: Floats, n_knots: int, responses: Floats | None) -> "NumberScale":
        """Two knots move to either side of each jump in the `responses` of the last rows.

        Between two quantiles a curve is straight, so it would blur a threshold, such as the upper
        limit of a test's normal range, over a few percent of the rows.
        """
        gaps = [] if responses is None else jumps_in(values[-len(responses) :], responses)
        finite = values[np.isfinite(values)]
        quantiles = np.quantile(finite if len(finite) else np.zeros(1), _shares(n_knots))
        jumps: list[int] = []
        for low, high in gaps:
            slot = int(np.clip(quantiles.searchsorted(low, "right") - 1, 1, n_knots - 3))
            if all(abs(slot - other) > 1 for other in jumps):
                quantiles[:slot], quantiles[slot] = quantiles[:slot].clip(max=low), low
                quantiles[slot + 1 :], quantiles[slot + 1] = quantiles[slot + 1 :].clip(high), high
                jumps.append(slot)
        knots, first, ties = np.unique(quantiles, return_index=True, return_counts=True)
        places = (first + ties // 2).astype(float)
        has_null = bool(np.isnan(values).any())
        return cls(tuple(knots.tolist()), tuple(places.tolist()), n_knots + 1, has_null, (*jumps,))

    def positions(self, values: Values) -> Floats:
        found = np.interp(values, self.knots, self.places)
        return np.where(np.isnan(values), self.n_slots - 1 if self.has_null else np.nan, found)

    def quantiles(self, shares: Floats) -> Floats:
        """The positions below which these shares of the training values lie."""
        return self.positions(np.interp(shares, _shares(self.n_slots - 1), self.slot_values()))

    def slot_values(self) -> Floats:
        """The number that each slot but the null's stands for."""
        return np.interp(np.arange(self.n_slots - 1), self.places, self.knots)


@dataclass(frozen=True)
class LabelScale:
    """A slot for each common label, and one that the rare and the unseen share."""

    labels: tuple[str, ...]
    counts: tuple[int, ...]
    has_other: bool
    has_null: bool

    @classmethod
    def fit(cls, values: Values) -> "LabelScale":
        counts = Counter(values)
        has_null = counts.pop(None, 0) > 0
        common = (label for label, count in counts.items() if count >= MIN_LEVEL_ROWS)
        labels = tuple(sorted(common, key=lambda label: (-counts[label], label))[:MAX_LEVELS])
        return cls(labels, tuple(counts[k] for k in labels), len(labels) < len(counts), has_null)

    @property
    def n_slots(self) -> int:
        return len(self.labels) + 2

    def positions(self, values: Values) -> Floats:
        other = len(self.labels) if self.has_other else math.nan
        return np.array([self._slots.get(label, other) for label in values], float)

    def quantiles(self, shares: Floats) -> Floats:
        return np.searchsorted(np.cumsum(self.counts), shares * sum(self.counts)).astype(float)

    def slot_values(self) -> Floats:
        return np.arange(self.n_slots - 1, dtype=float)

    @cached_property
    def _slots(self) -> dict[str | None, float]:
        null = self.n_slots - 1 if self.has_null else math.nan
        return {None: null, **{label: slot for slot, label in enumerate(self.labels)}}


Scale = NumberScale | LabelScale


def _shares(n_knots: int) -> Floats:
    """Knots crowd into the tails, where rare classes and clinical thresholds lie."""
    even = np.linspace(0, 1, n_knots)
    shares: Floats = (even + np.sin(even * np.pi / 2) ** 2) / 2
    return shares
