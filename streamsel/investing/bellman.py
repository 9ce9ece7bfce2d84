"""The Bellman recursion for the means that push the risks of two estimators furthest one way.

For a direction (c, s), nature picks each mean knowing both states:

    U_j = max over μ of  c·R₁(μ) + s·R₂(μ) + E U_{j+1}(next states)

Both estimators see the same Y, so either both reject, or only the larger level, or neither. The
two risks are carried separately, which gives the boundary point and not just its supporting line.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamsel.errors import StreamselError
from streamsel.investing.chain import ORACLE, Chain
from streamsel.investing.spending import Floats
from streamsel.investing.testimator import oracle_risk, testimator_power, testimator_risk, threshold
from streamsel.kernels.jit import kernel

Array = NDArray[Any]
_MOST_CELLS = 1 << 27


class Recursion:
    """Two chains, with their risk and power at each state on a grid of means."""

    def __init__(self, first: Chain, second: Chain, n_tests: int, step: float) -> None:
        self.chains, self.n_tests = [first, second], n_tests
        top = max(float(threshold(c.levels.min())) for c in self.chains if c is not ORACLE)
        # The grid holds 1, where the oracle's risk bends. Its last mean is always rejected.
        per_unit = math.ceil(1 / step)
        even = np.arange(math.ceil((top + 2) * per_unit)) / per_unit
        self.means = np.append(even, top + np.array([2.5, 3, 4, 9]))
        self.sizes = [first.levels.shape[1], second.levels.shape[1]]
        check_size(max(first.levels.size, second.levels.size) * len(self.means))
        check_size(16 * math.prod(self.sizes))
        # The kernel's inner loop runs over the states of its second chain: the longer, the faster.
        self._order = slice(None, None, -1 if self.sizes[0] > self.sizes[1] else 1)
        self._tables = [self._tabulate(chain) for chain in self.chains[self._order]]

    def _tabulate(self, chain: Chain) -> tuple[Array, ...]:
        shape = (len(chain.levels), len(self.means), chain.levels.shape[1])
        risk, power = np.empty(shape, np.float32), np.zeros(shape, np.float32)
        means = self.means[:, None]
        if chain is ORACLE:
            risk[:] = oracle_risk(means)
        else:
            for j, levels in enumerate(chain.levels):
                risk[j], power[j] = testimator_risk(means, levels), testimator_power(means, levels)
        # Subnormal numbers would slow the kernel and change nothing.
        risk[risk < 1e-20], power[power < 1e-20] = 0, 0
        return tuple(
            map(np.ascontiguousarray, (chain.levels, risk, power, chain.targets, chain.weights))
        )

    def solve(self, angle: float, choices: Array | None = None) -> tuple[float, float]:
        """The two risks that maximise cos(angle)·first + sin(angle)·second.

        `choices`, indexed [test, first state, second state], receives the index of each mean.
        """
        c, s = [math.cos(angle), math.sin(angle)][self._order]
        shape = self.sizes[self._order]
        future, present = np.zeros((*shape, 2)), np.empty((*shape, 2))
        chosen = np.empty(shape, np.int32)
        for j in reversed(range(self.n_tests)):
            a, b = (tuple(t[min(j, len(t) - 1)] for t in tables) for tables in self._tables)
            _step(c, s, a, b, future, present, chosen)
            future, present = present, future
            if choices is not None:
                choices[j] = chosen if self._order.step == 1 else chosen.T
        start = tuple(chain.start for chain in self.chains[self._order])
        first, second = future[start][self._order]
        return float(first), float(second)


def check_size(cells: int) -> None:
    if cells > _MOST_CELLS:
        raise StreamselError(
            "The Bellman recursion for these rules would need too much memory. "
            "Use fewer tests or a lower resolution."
        )


@kernel(fastmath=True)
def _step(
    c: float,
    s: float,
    first: tuple[Array, ...],
    second: tuple[Array, ...],
    future: Floats,
    present: Floats,
    chosen: Array,
) -> None:
    level_a, risk_a, power_a, targets_a, weights_a = first
    level_b, risk_b, power_b, targets_b, weights_b = second
    n_means, n_b = risk_b.shape
    ahead = np.empty((3, n_b, 2))  # Both risks to come, after 0, 1 and 2 rejections.
    gain_one, gain_two = np.empty(n_b, np.float32), np.empty(n_b, np.float32)
    best = np.empty(n_b, np.float32)
    s32 = np.float32(s)
    for a in range(len(level_a)):
        for b in range(n_b):
            for k in range(3):
                out_a = int(k == 2 or (k == 1 and level_a[a] >= level_b[b]))
                out_b = k - out_a
                # One random number rounds both states, so that equal rules stay in step.
                wa, wb = weights_a[out_a, a], weights_b[out_b, b]
                a0, a1 = targets_a[out_a, a, 0], targets_a[out_a, a, 1]
                b0, b1 = targets_b[out_b, b, 0], targets_b[out_b, b, 1]
                am, bm = (a1, b0) if wa > wb else (a0, b1)
                low, high = min(wa, wb), max(wa, wb)
                for side in range(2):
                    ahead[k, b, side] = (
                        low * future[a1, b1, side]
                        + (high - low) * future[am, bm, side]
                        + (1 - high) * future[a0, b0, side]
                    )
            none = c * ahead[0, b, 0] + s * ahead[0, b, 1]
            gain_one[b] = c * ahead[1, b, 0] + s * ahead[1, b, 1] - none
            gain_two[b] = c * ahead[2, b, 0] + s * ahead[2, b, 1] - none

        best[:] = -np.inf
        choice = chosen[a]
        for m in range(n_means):
            own, ra, index = np.float32(c * risk_a[m, a]), power_a[m, a], np.int32(m)
            risks, powers = risk_b[m], power_b[m]
            for b in range(n_b):
                rb = powers[b]
                value = own + s32 * risks[b] + abs(ra - rb) * gain_one[b]
                value += (ra if ra < rb else rb) * gain_two[b]
                better = value > best[b]
                choice[b] = index if better else choice[b]
                best[b] = value if better else best[b]

        for b in range(n_b):
            m = choice[b]
            pa, pb = np.float64(power_a[m, a]), np.float64(power_b[m, b])
            for side in range(2):
                present[a, b, side] = (
                    (risk_b[m, b] if side else risk_a[m, a])
                    + (1 - max(pa, pb)) * ahead[0, b, side]
                    + abs(pa - pb) * ahead[1, b, side]
                    + min(pa, pb) * ahead[2, b, side]
                )
