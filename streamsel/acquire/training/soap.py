"""SOAP (Vyas and others): Adam, in the axes along which a matrix's gradients are uncorrelated.

The inputs of these small networks are strongly correlated, and plain Adam learns the fine
differences between them last. Those differences are what tells two columns apart.
"""

from collections.abc import Iterable
from contextlib import suppress

import torch
from torch import Tensor

_MOMENTUM, _MEMORY, _LARGEST = 0.9, 0.99, 3.0
#: The axes are found at each step that is a power of 2, and then at this interval.
_REFRESH_EVERY = 64
#: From then on, one gradient in this many is enough to follow them.
_WATCH_EVERY = 3
#: A longer side of a matrix keeps its own axes, since finding others would take too long.
_LONGEST_SIDE = 600


class _Moments:
    """Adam's two averages for one matrix, on the principal axes of its recent gradients."""

    def __init__(self, matrix: Tensor) -> None:
        sides = [k for k in (0, 1) if min(matrix.shape) > 1 and matrix.shape[k] <= _LONGEST_SIDE]
        self.axes = {k: torch.eye(matrix.shape[k], device=matrix.device) for k in sides}
        self.scatters = {k: torch.zeros_like(axes) for k, axes in self.axes.items()}
        self.mean, self.square = torch.zeros_like(matrix), torch.zeros_like(matrix)

    def direction(self, gradient: Tensor, step: int) -> Tensor:
        if step < _REFRESH_EVERY or step % _WATCH_EVERY == 0:
            for side, scatter in self.scatters.items():
                rows = gradient if side else gradient.T
                scatter.addmm_(rows.T, rows, beta=_MEMORY**_WATCH_EVERY)
        if step % _REFRESH_EVERY == 0 or step.bit_count() == 1:
            mean = self._back(self.mean)
            for side, scatter in self.scatters.items():
                # The solver can fail where many eigenvalues are 0. The last axes then serve on.
                with suppress(torch.linalg.LinAlgError):  # type: ignore[attr-defined]
                    self.axes[side] = torch.linalg.eigh(scatter.double())[1].float()
            self.mean = self._into(mean)
        turned = self._into(gradient)
        self.mean.lerp_(turned, max(1 - _MOMENTUM, 1 / step))
        self.square.lerp_(turned.square(), max(1 - _MEMORY, 1 / step))
        # New axes may bring a large mean to where the square is small, so each step is bounded.
        return self._back(
            (self.square + 1e-16).rsqrt_().mul_(self.mean).clamp_(-_LARGEST, _LARGEST)
        )

    def _into(self, matrix: Tensor) -> Tensor:
        for side, axes in self.axes.items():
            matrix = matrix @ axes if side else axes.T @ matrix
        return matrix

    def _back(self, matrix: Tensor) -> Tensor:
        for side, axes in self.axes.items():
            matrix = matrix @ axes.T if side else axes @ matrix
        return matrix


class Soap:
    """`decay` is the share of each weight that a step at a rate of 1 would take away."""

    def __init__(self, parameters: Iterable[Tensor], decay: float = 0.0) -> None:
        self.parameters = [p for p in parameters if p.requires_grad]
        self.matrices = [p.detach().view(len(p), -1) for p in self.parameters]
        self.moments = [_Moments(matrix) for matrix in self.matrices]
        self.decay, self.steps = decay, 0

    def descend(self, loss: Tensor, rate: float) -> None:
        self.steps += 1
        gradients = torch.autograd.grad(loss, self.parameters)
        for matrix, moments, gradient in zip(self.matrices, self.moments, gradients, strict=True):
            direction = moments.direction(gradient.view_as(matrix), self.steps)
            if self.decay:
                matrix.mul_(1 - rate * self.decay)
            matrix.sub_(direction, alpha=rate)
