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
from streamsel.features.expressions.variables import TIME_PARTS, Column, TimePart, Variable
from streamsel.features.generators.generator import Inputs
from streamsel.features.generators.spread import Spread, spread_of, step_between
from streamsel.kernels.binned import BINS, BinnedBlock, bin_codes
from streamsel.kernels.block import Indices
from streamsel.kernels.standardise import standardise_into
from streamsel.kernels.threads import in_threads, spans

_PERIODS = {"hour": 24.0, "weekday": 7.0, "yearday": 365.25}
#: Powers and logs are close to linear on a range whose ends are within this ratio.
_CURVED = 1.5
#: A curve or a hinge needs this many rows past its bend.
_BEND_ROWS = 10
#: A variable that differs from its commonest value on fewer rows has no atoms, unless the table is
#: so short that two such variables would still meet by chance.
_TELLING_ROWS = 30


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
        ends = self._each("below", (BINS - 1,)), self._each("observed", (1,))
        binned = np.diff(np.hstack(ends), prepend=0)
        self._codes, self._fullest = codes, binned.argmax(axis=1).astype(np.uint8)
        binned.sort()
        #: The rows outside each variable's fullest bin. Only they can show its effect.
        self.telling = binned[:, :-1].sum(axis=1)
        self._common = self.telling >= min(_TELLING_ROWS, (LEAST_ROWS * self.n_rows) ** 0.5)
        #: A variable with next to nothing outside two bins, as a word's count, shows no curve.
        self.rich = self._common & (binned[:, :-2].sum(axis=1) >= _BEND_ROWS)
        above_zero = (self._each("first_percentile") > 0) & (self._each("least") >= 0)
        self.positive = self.rich & above_zero
        with np.errstate(all="ignore"):
            rows = slice(None) if self._common.all() else self._common
            self.block = BinnedBlock(codes[rows], self.standard[rows], self._lay_out())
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
                step = step_between(knot, spread.successors[self.knot[position]])
                return transforms.Comparison(unfenced, step)
        return transforms.Comparison(unfenced, knot, "=")

    def factor(self, j: int) -> Expression:
        """Variable j as a factor of a product: centred, or an indicator if it has two values."""
        base = self.variables[j]
        if self.distinct[j] == 2 and float(base.high).is_integer():
            return transforms.Comparison(base, base.high, "=")
        if self.distinct[j] == 2:
            return transforms.Comparison(base, step_between(base.low, base.high))
        return Centred(base, self.spreads[j].mean, base.high - base.low)

    def divisor(self, j: int) -> Variable:
        """A `positive` variable, kept away from zero."""
        return replace(self.variables[j], low=self.spreads[j].first_percentile)

    def vary_on(self, rows: Indices) -> NDArray[np.bool_]:
        """Whether each variable leaves its fullest bin on a few of these rows."""
        telling = self._codes.take(rows, axis=1) != self._fullest[:, None]
        return np.asarray(np.count_nonzero(telling, axis=1) >= LEAST_ROWS)

    def _each(self, attribute: str, shape: tuple[int, ...] = ()) -> NDArray[Any]:
        """An attribute of every spread, so that all variables are laid out at once."""
        return np.array(list(map(attrgetter(attribute), self.spreads))).reshape(-1, *shape)

    def _lay_out(self) -> sparse.csr_array:
        """Number the atoms, and give each one's changes in intercept and slope by bin."""
        labels, slots, changes, lengths = [], [], [], []
        firsts = np.append(0, np.cumsum(self._common)) * BINS * 2
        for shape, owner, knot, slot, change in (self._smooth(), *self._piecewise()):
            labels.append(np.stack([owner, np.broadcast_to(shape, len(owner)), knot]))
            slots.append((firsts[owner, None] + slot).ravel())
            changes.append(change.ravel())
            lengths.append(np.full(len(owner), change.shape[1]))
        self.owner, self.shape, self.knot = np.concatenate(labels, axis=1)
        starts = np.concatenate([[0], np.cumsum(np.concatenate(lengths))])
        parts = (np.concatenate(changes, dtype=np.float32), np.concatenate(slots), starts)
        pieces = sparse.csr_array(parts, shape=(len(self.owner), firsts[-1]))
        pieces.eliminate_zeros()
        return pieces

    def _smooth(self) -> tuple[Any, ...]:
        points, each = self._each("points", (BINS, 2)), partial(self._each, shape=(1, 1))
        least, most, bottom = each("least"), each("most"), each("first_percentile")
        x = np.clip(points, each("variable.low"), each("variable.high"))
        u = (x - each("mean")) / each("scale")
        period = np.array([_period(variable) for variable in self.variables])
        angle, rich = 2 * np.pi * x / period[:, None, None], self.rich
        numeric = np.array([isinstance(variable, Column) for variable in self.variables], bool)
        curved = rich & numeric & ((least >= 0) & (most > _CURVED * least)).ravel()
        functions = {
            Shape.LINEAR: (self._common, u),
            Shape.LOG: (curved, np.log(points + np.where(least > 0, 0, each("least_positive")))),
            Shape.ROOT: (curved, np.sqrt(x)),
            Shape.SQUARE: (curved, x * x),
            Shape.BOWL: (rich, u * u),
            Shape.RECIPROCAL: (curved & self.positive, 1 / np.maximum(x, bottom)),
            Shape.SINE: (rich & (period > 0), np.sin(angle)),
            Shape.COSINE: (rich & (period > 0), np.cos(angle)),
        }
        wanted, values = (np.array(part) for part in zip(*functions.values(), strict=True))
        shape, owner = np.nonzero(wanted)
        f, at = values[shape, owner], u[owner]
        f = (f - f.mean(axis=(1, 2), keepdims=True)) / np.ptp(f, axis=(1, 2), keepdims=True)
        run = at[..., 1] - at[..., 0]
        # In a very narrow bin a slope would only magnify the rounding of float32 sums.
        slope = np.where(run > 1e-4, (f[..., 1] - f[..., 0]) / run, 0.0)
        lines = np.stack([(f[..., 0] + f[..., 1] - slope * (2 * at[..., 0] + run)) / 2, slope], 2)
        lines[shape == Shape.LINEAR] = 0.0, 1.0
        change = np.nan_to_num(np.diff(lines, axis=1, prepend=0)).reshape(len(owner), BINS * 2)
        return shape, owner, np.zeros_like(owner), np.arange(BINS * 2), change

    def _piecewise(self) -> list[Any]:
        knots, below = self._each("knots", (BINS - 1,)), self._each("below", (BINS - 1,))
        above, inside = self._each("observed", (1,)) - below, np.diff(below, axis=1, prepend=0)
        low, high = self._each("variable.low", (1,)), self._each("variable.high", (1,))
        standard_knots = (knots - self._each("mean", (1,))) / self.scale[:, None]
        usable = np.isfinite(knots) & self.rich[:, None]
        interior = usable & (below > inside)
        bends = interior & (knots > low) & (knots < high)
        bends &= np.minimum(below - inside, above) >= _BEND_ROWS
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
    if not spread.distinct:  # It may be too wide to square, and is still screened as it is.
        standardise_into(np.nan_to_num(values, nan=spread.variable.fill), standard)
        return
    bin_codes(np.ascontiguousarray(values), spread.knots[np.isfinite(spread.knots)], codes)
    fenced = np.clip(values, spread.variable.low, spread.variable.high) if spread.fenced else values
    spread.mean = float(fenced.sum()) / len(values)
    centred = fenced - spread.mean
    spread.scale = float(centred @ centred / len(values)) ** 0.5 or 1.0
    np.multiply(centred, 1 / spread.scale, out=standard, casting="unsafe")


def _period(variable: Variable) -> float:
    return _PERIODS.get(variable.part, 0.0) if isinstance(variable, TimePart) else 0.0
