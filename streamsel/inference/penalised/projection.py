"""The nearest coefficients at which Aβ ≥ 0, with distance measured by the posterior's curvature."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse

from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices
from streamsel.kernels.threads import serial_blas

#: Steps end when margins times multipliers, and errors in the margins, are this small.
_TOLERANCE, _MOST_STEPS = 1e-6, 60
#: A step aims at this share of the present margins times multipliers.
_CENTRING = 0.15
#: It goes at most this share of the way to where one of those would be 0.
_CAUTION = 0.99


class Projection:
    """Each block has its matrix A, on the coefficients at its places.

    `root`ᵀ·`root` is the covariance. Coefficients and margins are measured in standard errors.
    """

    def __init__(self, blocks: Sequence[tuple[Floats, Indices]], root: Floats) -> None:
        self._places = np.concatenate([places for _, places in blocks])
        self._errors = np.linalg.norm(root[:, self._places], axis=0)
        self._reach = root.T @ (root[:, self._places] / self._errors)
        self._curvature = np.linalg.inv(self._reach[self._places] / self._errors[:, None])
        ends = np.cumsum([len(places) for _, places in blocks])[:-1]
        scaled = (a * e for (a, _), e in zip(blocks, np.split(self._errors, ends), strict=True))
        self._blocks = [_unit_rows(rules) for rules in scaled]
        self._rules = sparse.csr_array(sparse.block_diag(self._blocks))

    def __call__(self, target: Floats) -> Floats:
        start = target[0, self._places] / self._errors
        if (self._rules @ start >= 0).all():
            return target
        return np.asarray(target + self._reach @ (self._curvature @ self._move(start)))

    def _move(self, start: Floats) -> Floats:
        """A primal-dual interior-point method, which takes much the same steps for any rules."""
        rules, move = self._rules, np.zeros(len(start))
        margins = np.maximum(np.abs(rules @ start), 1.0)
        pushes = np.ones(len(margins))
        ends = np.cumsum([len(block) for block in self._blocks])[:-1]
        for _ in range(_MOST_STEPS):
            error, gap = rules @ (start + move) - margins, float(np.mean(margins * pushes))
            if max(gap, np.abs(error).max()) < _TOLERANCE:
                break
            stiffness, aim = pushes / margins, _CENTRING * max(gap, _TOLERANCE) / margins
            pairs = zip(self._blocks, np.split(stiffness, ends), strict=True)
            system = self._curvature + linalg.block_diag(*((a.T * d) @ a for a, d in pairs))
            system.flat[:: len(system) + 1] *= 1 + 1e-12
            pull = rules.T @ (aim - stiffness * error) - self._curvature @ move
            with serial_blas:
                step = linalg.cho_solve(linalg.cho_factor(system, overwrite_a=True), pull)
            widening = rules @ step + error
            hardening = aim - pushes - stiffness * widening
            fall = max(np.max(-widening / margins), np.max(-hardening / pushes), _CAUTION)
            move += _CAUTION / fall * step
            margins += _CAUTION / fall * widening
            pushes += _CAUTION / fall * hardening
        return move


def _unit_rows(rules: Floats) -> Floats:
    """Without the rules that ask nothing."""
    lengths = np.linalg.norm(rules, axis=1)
    asking = lengths > 1e-9 * lengths.max(initial=0)
    return np.asarray(rules[asking] / lengths[asking, None])
