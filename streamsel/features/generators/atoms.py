"""Every transformation of every numeric variable, as one binned block.

Knots, bins and limits come from the variables alone. Hinges, steps and levels are exactly
linear within bins. Smooth functions are screened by a chord in each bin, and tested exactly.
"""

from dataclasses import replace
from enum import IntEnum
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray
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
)
from streamsel.features.generators.generator import Inputs
from streamsel.features.generators.spread import Spread, spread_of, step_between
from streamsel.kernels.binned import BINS, BinnedBlock, bin_codes
from streamsel.kernels.threads import in_threads, spans

_PERIODS = {"hour": 24.0, "weekday": 7.0, "yearday": 365.25}
#: Powers and logs are close to linear on a range whose ends are within this ratio.
_CURVED = 1.5
_HINGE_ROWS = 10


class Shape(IntEnum):
    LINEAR, LOG, ROOT, SQUARE, BOWL, RECIPROCAL, SINE, COSINE = range(8)
    ABOVE, BELOW, STEP, LEVEL = range(8, 12)


class Atoms:
    """The transformations of the inputs' numbers and times.

    Variable j has `spreads[j]`, and row j of `standard` holds it centred and scaled. The atom at
    a position of `block` is a `shape` of the variable `owner`, at that variable's `knot`.
    """

    def __init__(self, inputs: Inputs) -> None:
        frame, self.n_rows = inputs.frame, inputs.frame.n_rows
        parts = [TimePart.unlimited(frame, name, p) for name in inputs.times for p in TIME_PARTS]
        raw: list[tuple[Variable, Floats]]
        raw = [(Column(name, 0.0, -np.inf, np.inf), frame.numbers(name)) for name in inputs.numbers]
        raw += [(part, part.compute(frame)) for part in parts]
        self.standard = np.zeros((len(raw), self.n_rows), np.float32)
        codes = np.zeros(self.standard.shape, np.uint8)
        found: dict[int, Spread] = {}

        def survey(span: slice) -> None:
            for j in range(span.start, span.stop):
                found[j], values = spread_of(*raw[j])
                _encode(found[j], values, codes[j], self.standard[j])

        in_threads(survey, spans(len(raw), self.n_rows))
        self.spreads = [found[j] for j in range(len(raw))]
        self.variables = [spread.variable for spread in self.spreads]
        self.distinct, self.scale = self._each("distinct"), self._each("scale")
        above_zero = (self._each("first_percentile") > 0) & (self._each("least") >= 0)
        self.positive = (self.distinct > 2) & above_zero
        with np.errstate(all="ignore"):
            self.block = BinnedBlock(codes, self.standard, self._lay_out())
        self.groups = self.owner * len(Shape) + self.shape
        self._made: dict[int, Expression] = {}
        calendar = np.array(
            [isinstance(v, TimePart) and (v.part != "days" or v.fine) for v in self.variables], bool
        )
        unseen = self._each("fenced").astype(bool) | calendar
        #: False for the atoms that only repeat a plain column.
        self.novel = (self.shape != Shape.LINEAR) | unseen[self.owner]
        self.by_column: dict[str, list[int]] = {}
        for j, variable in enumerate(self.variables):
            self.by_column.setdefault(variable.column, []).append(j)

    def expression(self, position: int) -> Expression:
        if position not in self._made:
            self._made[position] = self._expression(position)
        return self._made[position]

    def _expression(self, position: int) -> Expression:
        j, shape = self.owner[position], Shape(self.shape[position])
        spread = self.spreads[j]
        base, knot = spread.variable, float(spread.knots[self.knot[position]])
        unfenced = replace(base, low=spread.least, high=spread.most)
        match shape:
            case Shape.LINEAR:
                return base if isinstance(base, TimePart) else transforms.Clipped(base)
            case Shape.LOG:
                return transforms.Log(unfenced, 0.0 if spread.least else -spread.least_positive)
            case Shape.ROOT:
                return transforms.Root(base)
            case Shape.SQUARE | Shape.BOWL:
                return transforms.Square(base, spread.mean if shape == Shape.BOWL else 0.0)
            case Shape.RECIPROCAL:
                return transforms.Reciprocal(self.divisor(j))
            case Shape.SINE | Shape.COSINE:
                return transforms.Cycle(base, _period(base), shape == Shape.COSINE)
            case Shape.ABOVE | Shape.BELOW:
                return transforms.Hinge(base, knot, shape == Shape.ABOVE)
            case Shape.STEP:
                return transforms.Comparison(unfenced, float(spread.steps[self.knot[position]]))
        return transforms.Comparison(unfenced, knot, "=")

    def factor(self, j: int) -> Expression:
        """Variable j as a factor of a product: centred, or an indicator if it has two values."""
        base = self.variables[j]
        if self.distinct[j] == 2 and float(base.high).is_integer():
            return transforms.Comparison(base, base.high, "=")
        if self.distinct[j] == 2:
            return transforms.Comparison(base, float(step_between(*np.r_[base.low, base.high])))
        return Centred(base, self.spreads[j].mean, base.high - base.low)

    def divisor(self, j: int) -> Variable:
        """A `positive` variable, kept away from zero."""
        return replace(self.variables[j], low=self.spreads[j].first_percentile)

    def _each(self, attribute: str, shape: tuple[int, ...] = ()) -> NDArray[Any]:
        """An attribute of every spread, so that all variables are laid out at once."""
        values = list(map(attrgetter(attribute), self.spreads))
        return np.reshape(values, (len(values), *shape))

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
        points, each = self._each("points", (BINS, 2)), partial(self._each, shape=(1, 1))
        least, most, bottom = each("least"), each("most"), each("first_percentile")
        x = np.clip(points, each("variable.low"), each("variable.high"))
        u = (x - each("mean")) / each("scale")
        period = np.array([_period(variable) for variable in self.variables])
        angle, rich = 2 * np.pi * x / period[:, None, None], self.distinct > 2
        numeric = np.array([isinstance(variable, Column) for variable in self.variables], bool)
        curved = rich & numeric & ((least >= 0) & (most > _CURVED * least)).ravel()
        functions = {
            Shape.LINEAR: (self.distinct > 1, u),
            Shape.LOG: (curved, np.log(points + np.where(least > 0, 0, each("least_positive")))),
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
        knots, below = self._each("knots", (BINS - 1,)), self._each("below", (BINS - 1,))
        above, inside = self._each("observed", (1,)) - below, np.diff(below, axis=1, prepend=0)
        low, high = self._each("variable.low", (1,)), self._each("variable.high", (1,))
        standard_knots = (knots - self._each("mean", (1,))) / self.scale[:, None]
        usable = np.isfinite(knots) & (self.distinct > 2)[:, None]
        interior = usable & (below > inside)
        bends = interior & (knots > low) & (knots < high)
        bends &= np.minimum(below - inside, above) >= _HINGE_ROWS
        whole = (self.distinct <= BINS)[:, None] & (knots == np.rint(knots))
        wanted = {
            Shape.ABOVE: bends,
            Shape.BELOW: bends,
            Shape.STEP: usable & (np.minimum(below, above) >= LEAST_ROWS),
            Shape.LEVEL: interior & whole & (inside >= LEAST_ROWS),
        }
        laid = []
        for shape, chosen in wanted.items():
            owner, knot = np.nonzero(chosen)
            k, one, upper = standard_knots[owner, knot], np.ones(len(owner)), 2 * (knot + 1)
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


def _encode(spread: Spread, values: Floats, codes: Any, standard: Any) -> None:
    """Write each row's bin and standard value, and note the mean and scale in `spread`."""
    if not spread.distinct:
        return
    bin_codes(np.ascontiguousarray(values), spread.knots[np.isfinite(spread.knots)], codes)
    fenced = np.clip(values, spread.variable.low, spread.variable.high) if spread.fenced else values
    spread.mean = float(fenced.mean())
    centred = fenced - spread.mean
    spread.scale = float(np.sqrt(np.einsum("i,i", centred, centred) / len(values))) or 1.0
    np.multiply(centred, 1 / spread.scale, out=standard, casting="unsafe")


def _period(variable: Variable) -> float:
    return _PERIODS.get(variable.part, 0.0) if isinstance(variable, TimePart) else 0.0
