"""The products of all pairs of columns, scored by matrix products."""

from functools import cached_property

import numpy as np

from streamsel.kernels.block import Block, Probes, Singles

_ROW_TILE = 4096


class PairBlock(Block):
    """Each row of `left` times each row of `right`; both are centred, and variables × n.

    The scores are Xᵀdiag(r)Z. Their variance is (X∘X)ᵀ(Z∘Z), found once, times each factor's
    own average of the rows' variances. It ignores the model, which only the exact test sweeps.
    """

    def __init__(self, left: Singles, right: Singles) -> None:
        self.width = len(left) * len(right)
        self._left = left
        self._right = right

    def scores(self, probes: Probes) -> Singles:
        score = self._cross(probes.lanes[:, 0])
        left = _mean_variance(self._left, probes.variance)
        right = left if self._right is self._left else _mean_variance(self._right, probes.variance)
        variance = self._fourth_moments * np.outer(left / probes.variance.mean(), right)
        ratio: Singles = (score * score / (variance + np.float32(1e-30))).ravel()
        return ratio

    def _cross(self, residual: Singles) -> Singles:
        total = np.zeros((len(self._left), len(self._right)), np.float32)
        for rows in self._tiles():
            left, r = self._left[:, rows], residual[rows]
            if self._right is not self._left:
                total += (left * r) @ self._right[:, rows].T
                continue
            # A·Aᵀ takes half the work of a general product, so split the rows by sign.
            for sign in (1, -1):
                chosen = np.flatnonzero(sign * r > 0)
                part = left.take(chosen, axis=1)
                part *= np.sqrt(sign * r[chosen])
                total += sign * (part @ part.T)
        return total

    @cached_property
    def _fourth_moments(self) -> Singles:
        total = np.zeros((len(self._left), len(self._right)), np.float32)
        for rows in self._tiles():
            left = np.square(self._left[:, rows])
            right = left if self._right is self._left else np.square(self._right[:, rows])
            total += left @ right.T
        return total

    def _tiles(self) -> list[slice]:
        return [slice(top, top + _ROW_TILE) for top in range(0, self._left.shape[1], _ROW_TILE)]


def _mean_variance(variables: Singles, variance: Singles) -> Singles:
    weighted = np.einsum("ji,ji,i->j", variables, variables, variance)
    mean: Singles = weighted / (np.einsum("ji,ji->j", variables, variables) + np.float32(1e-30))
    return mean
