"""What is predicted: its link, its loss, and how much a change of belief is worth."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamsel.data.frame import Floats
from streamsel.errors import StreamselError
from streamsel.model.scores import auc

_SCORES = {"binomial": "AUC", "multinomial": "accuracy", "gaussian": "R²", "poisson": "R²"}
_LARGEST_LOG_MEAN = 15.0


@dataclass(frozen=True)
class Outcome:
    """A network's outputs are K logits, a standardised mean, or the log of a relative mean."""

    family: str
    classes: tuple[Any, ...] = ()
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, family: str, classes: tuple[Any, ...], y: Floats) -> "Outcome":
        if family not in _SCORES:
            raise StreamselError(f"A policy needs one of the families {', '.join(_SCORES)}.")
        if family == "gaussian":
            return cls(family, (), float(y.mean()), float(y.std()))
        return cls(family, classes, 0.0, float(y.mean()) if family == "poisson" else 1.0)

    @property
    def width(self) -> int:
        return len(self.classes) or 1

    @property
    def metric(self) -> str:
        return _SCORES[self.family]

    def targets(self, y: Floats) -> Tensor:
        if self.classes:
            return torch.tensor(y, dtype=torch.long)
        return torch.tensor((y - self.centre) / self.scale, dtype=torch.float32)

    def prior(self, targets: Tensor) -> Tensor:
        """The outputs for a case of which nothing is known."""
        if not self.classes:
            return torch.zeros(1, device=targets.device)
        counts = targets.bincount(minlength=self.width) + 0.5
        return (counts / counts.sum()).log()

    def means(self, outputs: Tensor) -> Tensor:
        if self.classes:
            return self._log_shares(outputs).exp()
        return outputs if self.family == "gaussian" else outputs.clamp(max=_LARGEST_LOG_MEAN).exp()

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Half the deviance of each row."""
        if self.classes:
            return -self._log_shares(outputs).gather(-1, targets[..., None])[..., 0]
        means = self.means(outputs)[..., 0]
        if self.family == "gaussian":
            return (means - targets) ** 2 / 2
        return torch.xlogy(targets, targets) - targets * outputs[..., 0] - targets + means

    def divergence(self, after: Tensor, before: Tensor) -> Tensor:
        """The loss saved by moving from `before` to `after`, if `after` is calibrated.

        Its mean is that of the loss really saved, but it is never negative and has none of the
        label's noise: KL(after ‖ before) for classes, (μ′ − μ)²/2 for numbers.
        """
        if self.classes:
            new, old = self._log_shares(after), self._log_shares(before)
            return (new.exp() * (new - old)).sum(-1).clamp(min=0)
        return self.loss(before, self.means(after)[..., 0]).clamp(min=0)

    def prediction(self, outputs: Tensor) -> Floats:
        """Numbers, P(positive), or one probability for each class."""
        means: Floats = self.means(outputs.cpu().double()).numpy()
        if self.family == "multinomial":
            return means
        return means[:, -1] * self.scale + self.centre

    def score(self, prediction: Floats, y: Floats) -> float:
        if self.family == "multinomial":
            return float(np.mean(prediction.argmax(1) == y))
        if self.family == "binomial":
            return auc(y, prediction) if y.var() else 0.5
        return float(1 - np.mean((y - prediction) ** 2) / (y.var() or self.scale**2))

    def describe(self, target: str, prediction: float | Floats) -> str:
        """One case's prediction in words."""
        if self.family == "binomial":
            return f"P({target} = {self.classes[1]}) = {prediction:.3f}"
        if isinstance(prediction, np.ndarray):
            likeliest = np.argsort(-prediction, kind="stable")[:3]
            chances = (f"{self.classes[k]} ({prediction[k]:.3f})" for k in likeliest)
            return f"{target} = {', '.join(chances)}"
        return f"{target} = {prediction:.6g}"

    @staticmethod
    def _log_shares(logits: Tensor) -> Tensor:
        # log_softmax over a short last axis is not vectorised; over the first it is.
        return logits.movedim(-1, 0).log_softmax(0).movedim(0, -1)
