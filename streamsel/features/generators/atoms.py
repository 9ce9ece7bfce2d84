"""Every transformation of every numeric variable, as one binned block.

Knots, bins and limits come from the variables alone. Hinges, steps and levels are exactly
linear within bins. Smooth functions are screened by a chord in each bin, and tested exactly.
"""

from dataclasses import replace
from enum import IntEnum
from typing import Any

import numpy as np
from scipy import sparse

from streamsel.data.frame import Floats
from streamsel.features.expressions import transforms
from streamsel.features.expressions.composites import Centred
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.levels import LEAST_ROWS
from streamsel.features.expressions.variables import (
    TIME_PARTS,
    Column,
    TimePart,
    Variable,
    time_part,
)
from streamsel.features.generators.generator import Inputs
from streamsel.kernels.binned import BINS, BinnedBlock, bin_codes
from streamsel.kernels.threads import in_threads, spans

_QUANTILES = np.array([0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99])
_PERIODS = {"hour": 24.0, "weekday": 7.0, "yearday": 365.25}
#: Powers and logs are close to linear on a range whose ends are within this ratio.
_CURVED = 1.5
_HINGE_ROWS = 10


class Shape(IntEnum):
    LINEAR, LOG, ROOT, SQUARE, BOWL, RECIPROCAL, SINE, COSINE = range(8)
    ABOVE, BELOW, STEP, LEVEL = range(8, 12)


class Atoms:
    """The transformations of the inputs' numbers and times.

    `variables` are limited to fences one 98% range beyond that range, which leaves ordinary data
    alone and tames wild outliers. `standard` holds them centred and scaled, one to a row.
    """

    def __init__(self, inputs: Inputs) -> None:
        raw: list[tuple[str, str | None, Floats]]
        raw = [(name, None, inputs.frame.numbers(name)) for name in inputs.numbers] + [
            (name, part, time_part(inputs.frame.seconds(name), part))
            for name in inputs.times
            for part in TIME_PARTS
        ]
        count, self.n_rows = len(raw), inputs.frame.n_rows
        self.variables: list[Variable] = [Column("", 0, 0, 0)] * count
        self.standard = np.zeros((count, self.n_rows), np.float32)
        self.mean, self.scale = np.zeros(count), np.ones(count)
        self.distinct = np.zeros(count, int)
        # The least value, the 1% quantile, the least positive value, and the greatest value.
        self._ends = np.zeros((count, 4))
        self._knots = np.full((count, BINS - 1), np.inf)
        self._below = np.full((count, BINS - 1), self.n_rows)
        self._points = np.zeros((count, BINS, 2))
        codes = np.zeros((count, self.n_rows), np.uint8)

        def profile(span: slice) -> None:
            for j in range(span.start, span.stop):
                self._profile(j, *raw[j], codes[j])

        in_threads(profile, spans(count, self.n_rows))
        self.low = np.array([variable.low for variable in self.variables])
        self.high = np.array([variable.high for variable in self.variables])
        self.positive = (self.distinct > 2) & (self._ends[:, 1] > 0) & (self._ends[:, 0] >= 0)
        with np.errstate(all="ignore"):
            self.block = BinnedBlock(codes, self.standard, self._lay_out())
        self.groups = self.owner * len(Shape) + self.shape
        fenced = (self.low > self._ends[:, 0]) | (self.high < self._ends[:, 3])
        unseen = fenced | np.array([part not in (None, "days") for _, part, _ in raw], bool)
        #: False for the atoms that only repeat a plain column.
        self.novel = (self.shape != Shape.LINEAR) | unseen[self.owner]
        self.by_column: dict[str, list[int]] = {}
        for j, variable in enumerate(self.variables):
            self.by_column.setdefault(variable.column, []).append(j)

    def expression(self, position: int) -> Expression:
        j, shape = self.owner[position], Shape(self.shape[position])
        base, knot = self.variables[j], float(self._knots[j, self.knot[position]])
        least, _, step, most = map(float, self._ends[j])
        match shape:
            case Shape.LINEAR:
                return base if isinstance(base, TimePart) else transforms.Clipped(base)
            case Shape.LOG:
                return transforms.Log(replace(base, low=least, high=most), 0.0 if least else -step)
            case Shape.ROOT:
                return transforms.Root(base)
            case Shape.SQUARE | Shape.BOWL:
                return transforms.Square(base, float(self.mean[j]) if shape == Shape.BOWL else 0.0)
            case Shape.RECIPROCAL:
                return transforms.Reciprocal(self.divisor(j))
            case Shape.SINE | Shape.COSINE:
                return transforms.Cycle(base, _period(base), shape == Shape.COSINE)
            case Shape.ABOVE | Shape.BELOW:
                return transforms.Hinge(base, knot, shape == Shape.ABOVE)
        unfenced = replace(base, low=least, high=most)
        return transforms.Comparison(unfenced, knot, ">" if shape == Shape.STEP else "=")

    def factor(self, j: int) -> Expression:
        """Variable j as a factor of a product: centred, or an indicator if it has two values."""
        base = self.variables[j]
        if self.distinct[j] == 2:
            return transforms.Comparison(base, base.high, "=")
        return Centred(base, float(self.mean[j]), base.high - base.low)

    def divisor(self, j: int) -> Variable:
        """A `positive` variable, kept away from zero."""
        return replace(self.variables[j], low=float(self._ends[j, 1]))

    def _profile(self, j: int, name: str, part: str | None, values: Floats, codes: Any) -> None:
        ordered, n = np.sort(values), self.n_rows
        first, end = np.searchsorted(ordered, -np.inf, "right"), np.searchsorted(ordered, np.inf)
        finite = ordered[first:end] if end > first else np.zeros(1)
        fill, least, most = float(finite[len(finite) // 2]), float(finite[0]), float(finite[-1])
        if end - first < n:
            values = np.nan_to_num(values, nan=fill, neginf=least, posinf=most)
            ordered = np.sort(values)
        bottom, top = float(ordered[n // 100]), float(ordered[-1 - n // 100])
        reach = top - bottom if top > bottom else np.inf
        low, high = max(least, bottom - reach), min(most, top + reach)
        limits = (name, fill, low, high)
        self.variables[j] = Column(*limits) if part is None else TimePart(*limits, part)
        if not 0 < high - low < 1e150:
            return
        changes = ordered[1:] != ordered[:-1]
        self.distinct[j] = 1 + np.count_nonzero(changes)
        if self.distinct[j] <= BINS:
            knots = ordered[:-1][changes]
        else:
            knots = np.unique(np.append(ordered[(_QUANTILES * (n - 1)).astype(int)], least))
            if ordered[-2] == most:  # A pile at the top, such as a cap, gets a step of its own.
                knots = np.unique(np.append(knots, ordered[np.searchsorted(ordered, most) - 1]))
            knots = knots[knots < most]
        self._ends[j] = (
            least,
            bottom,
            ordered[min(int(np.searchsorted(ordered, 0, "right")), n - 1)],
            most,
        )
        self._knots[j, : len(knots)] = knots
        self._below[j, : len(knots)] = np.searchsorted(ordered, knots, "right")
        edges = np.concatenate([[0], self._below[j], [n]])
        inside = edges[:-1, None] + np.diff(edges)[:, None] * [0.2, 0.8]
        self._points[j] = ordered[np.minimum(inside.astype(int), n - 1)]
        bin_codes(np.ascontiguousarray(values), knots, codes)
        fenced = np.clip(values, low, high) if low > least or high < most else values
        self.mean[j] = fenced.mean()
        centred = fenced - self.mean[j]
        self.scale[j] = np.sqrt(np.einsum("i,i", centred, centred) / n) or 1.0
        np.multiply(centred, 1 / self.scale[j], out=self.standard[j], casting="unsafe")

    def _lay_out(self) -> sparse.csr_array:
        """Number the atoms, and give each one's changes in intercept and slope by bin."""
        labels, slots, changes, lengths = [], [], [], []
        for shape, owner, knot, slot, change in (*self._smooth(), *self._piecewise()):
            labels.append(np.stack([owner, np.full(len(owner), shape), knot]))
            slots.append((owner[:, None] * BINS * 2 + slot).ravel())
            changes.append(change.ravel())
            lengths.append(np.full(len(owner), change.shape[1]))
        self.owner, self.shape, self.knot = np.concatenate(labels, axis=1)
        starts = np.concatenate([[0], np.cumsum(np.concatenate(lengths))])
        parts = (np.concatenate(changes, dtype=np.float32), np.concatenate(slots), starts)
        pieces = sparse.csr_array(parts, shape=(len(self.owner), len(self.variables) * BINS * 2))
        pieces.eliminate_zeros()
        return pieces

    def _smooth(self) -> list[Any]:
        least, bottom, step, most = (end[:, None, None] for end in self._ends.T)
        x = np.clip(self._points, self.low[:, None, None], self.high[:, None, None])
        u = (x - self.mean[:, None, None]) / self.scale[:, None, None]
        period = np.array([_period(variable) for variable in self.variables])
        angle, rich = 2 * np.pi * x / period[:, None, None], self.distinct > 2
        numeric = np.array([isinstance(variable, Column) for variable in self.variables], bool)
        curved = rich & numeric & ((least >= 0) & (most > _CURVED * least)).ravel()
        functions = {
            Shape.LINEAR: (self.distinct > 1, u),
            Shape.LOG: (curved, np.log(self._points + np.where(least > 0, 0, step))),
            Shape.ROOT: (curved, np.sqrt(x)),
            Shape.SQUARE: (curved, x * x),
            Shape.BOWL: (rich, u * u),
            Shape.RECIPROCAL: (curved & self.positive, 1 / np.maximum(x, bottom)),
            Shape.SINE: (rich & (period > 0), np.sin(angle)),
            Shape.COSINE: (rich & (period > 0), np.cos(angle)),
        }
        laid = []
        for shape, (wanted, f) in functions.items():
            owner = np.flatnonzero(wanted)
            f, at = f[owner], u[owner]
            f = (f - f.mean(axis=(1, 2), keepdims=True)) / np.ptp(f, axis=(1, 2), keepdims=True)
            run = at[..., 1] - at[..., 0]
            # In a very narrow bin a slope would only magnify the rounding of float32 sums.
            slope = np.where(run > 1e-4, (f[..., 1] - f[..., 0]) / run, 0.0)
            lines = np.stack([f.mean(axis=2) - slope * at.mean(axis=2), slope], axis=2)
            if shape == Shape.LINEAR:
                lines[:] = 0.0, 1.0
            change = np.nan_to_num(np.diff(lines, axis=1, prepend=0)).reshape(len(owner), BINS * 2)
            laid.append((shape, owner, np.zeros_like(owner), np.arange(BINS * 2), change))
        return laid

    def _piecewise(self) -> list[Any]:
        below, above = self._below, self.n_rows - self._below
        inside = np.diff(below, axis=1, prepend=0)
        usable = np.isfinite(self._knots) & (self.distinct > 2)[:, None]
        interior = usable & (below > inside)
        bends = interior & (self._knots > self.low[:, None]) & (self._knots < self.high[:, None])
        bends &= np.minimum(below - inside, above) >= _HINGE_ROWS
        wanted = {
            Shape.ABOVE: bends,
            Shape.BELOW: bends,
            Shape.STEP: usable & (np.minimum(below, above) >= LEAST_ROWS),
            Shape.LEVEL: interior & (self.distinct <= BINS)[:, None] & (inside >= LEAST_ROWS),
        }
        laid = []
        for shape, chosen in wanted.items():
            owner, knot = np.nonzero(chosen)
            k = (self._knots[owner, knot] - self.mean[owner]) / self.scale[owner]
            one, upper = np.ones(len(owner)), 2 * (knot + 1)
            slot, change = {
                Shape.ABOVE: ([upper, upper + 1], [-k, one]),
                Shape.BELOW: ([0 * upper, 0 * upper + 1, upper, upper + 1], [k, -one, -k, one]),
                Shape.STEP: ([upper], [one]),
                Shape.LEVEL: ([upper - 2, upper], [one, -one]),
            }[shape]
            laid.append((shape, owner, knot, np.stack(slot, axis=1), np.stack(change, axis=1)))
        return laid


def atoms_of(inputs: Inputs) -> Atoms:
    return inputs.cached("atoms", lambda: Atoms(inputs), version=(inputs.numbers, inputs.times))


def _period(variable: Variable) -> float:
    return _PERIODS.get(variable.part, 0.0) if isinstance(variable, TimePart) else 0.0
