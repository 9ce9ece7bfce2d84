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


class _Axes:
    """The principal axes of the rows of the recent gradients."""

    def __init__(self, gradient: Tensor) -> None:
        self.turned = min(gradient.shape) > 1 and gradient.shape[1] <= _LONGEST_SIDE
        size = gradient.shape[1] * self.turned
        self.scatter = gradient.new_zeros(size, size)
        self.basis = torch.eye(size, device=gradient.device)

    def watch(self, gradient: Tensor) -> None:
        if self.turned:
            self.scatter.addmm_(gradient.T, gradient, beta=_MEMORY**_WATCH_EVERY)

    def refresh(self) -> None:
        if self.turned:
            # The solver can fail where many eigenvalues are 0. The last axes then serve on.
            with suppress(torch.linalg.LinAlgError):  # type: ignore[attr-defined]
                self.basis = torch.linalg.eigh(self.scatter.double())[1].float()

    def into(self, rows: Tensor) -> Tensor:
        return rows @ self.basis if self.turned else rows

    def back(self, rows: Tensor) -> Tensor:
        return rows @ self.basis.T if self.turned else rows


class _Moments:
    """Adam's two averages for one matrix, on its own axes."""

    def __init__(self, matrix: Tensor) -> None:
        self.rows, self.columns = _Axes(matrix), _Axes(matrix.T)
        self.mean, self.square = torch.zeros_like(matrix), torch.zeros_like(matrix)

    def direction(self, gradient: Tensor, step: int) -> Tensor:
        if step < _REFRESH_EVERY or step % _WATCH_EVERY == 0:
            self.rows.watch(gradient)
            self.columns.watch(gradient.T)
        if step % _REFRESH_EVERY == 0 or step.bit_count() == 1:
            mean = self._back(self.mean)
            self.rows.refresh()
            self.columns.refresh()
            self.mean = self._into(mean)
        turned = self._into(gradient)
        self.mean.lerp_(turned, max(1 - _MOMENTUM, 1 / step))
        self.square.lerp_(turned.square(), max(1 - _MEMORY, 1 / step))
        # New axes may bring a large mean to where the square is small, so each step is bounded.
        return self._back((self.mean * (self.square + 1e-16).rsqrt_()).clamp_(-_LARGEST, _LARGEST))

    def _into(self, matrix: Tensor) -> Tensor:
        return self.columns.into(self.rows.into(matrix).T).T

    def _back(self, matrix: Tensor) -> Tensor:
        return self.columns.back(self.rows.back(matrix).T).T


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
