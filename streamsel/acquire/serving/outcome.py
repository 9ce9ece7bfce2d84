"""What is predicted: its link, its score, and the decision that a prediction leads to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.families.binomial import auc
from streamsel.kernels.block import Indices

LARGEST_LOG_MEAN = 15.0
_CLASSES_SHOWN = 3


@dataclass(frozen=True)
class Outcome:
    """A network's outputs are K logits, a standardised mean, or the log of a relative mean.

    For the last, the variance is the mean to the `power`. `error_costs[t][d]` is the cost of
    deciding on class d when the truth is t.
    """

    family: str
    classes: tuple[Any, ...] = ()
    centre: float = 0.0
    scale: float = 1.0
    power: float = 1.0
    error_costs: tuple[tuple[float, ...], ...] = ()

    @property
    def width(self) -> int:
        return len(self.classes) or 1

    @property
    def metric(self) -> str:
        return {"binomial": "AUC", "multinomial": "accuracy"}.get(self.family, "R²")

    @cached_property
    def penalties(self) -> Floats:
        """The error costs, or 1 for every error."""
        return np.array(self.error_costs) if self.error_costs else 1 - np.eye(self.width)

    @property
    def priced_errors(self) -> dict[tuple[Any, Any], float]:
        """The error costs other than 0, by truth and decision."""
        pairs = np.argwhere(self.error_costs)
        return {(self.classes[t], self.classes[d]): self.error_costs[t][d] for t, d in pairs}

    def means(self, outputs: Floats) -> Floats:
        if self.classes:
            odds: Floats = np.exp(outputs - outputs.max(1, keepdims=True))
            odds /= odds.sum(1, keepdims=True)
            return odds
        return outputs if self.family == "gaussian" else np.exp(outputs.clip(max=LARGEST_LOG_MEAN))

    def prediction(self, outputs: Floats) -> Floats:
        """Numbers, P(positive), or one probability for each class."""
        means = self.means(outputs)
        return means if self.family == "multinomial" else means[:, -1] * self.scale + self.centre

    def risk(self, outputs: Floats) -> float:
        """The mean cost of the errors that the best decisions would make, if `outputs` are true."""
        return float((self.means(outputs) @ self.penalties).min(1).mean())

    def decide(self, prediction: Floats) -> Indices:
        """The class with the least expected cost of error, and of several the likeliest."""
        chances = prediction if prediction.ndim == 2 else np.stack([1 - prediction, prediction], 1)
        risks = chances @ self.penalties
        tied = np.isclose(risks, risks.min(1, keepdims=True), rtol=1e-12, atol=0)
        return np.asarray(np.where(tied, chances, -1).argmax(1))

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
            likeliest = np.argsort(-prediction, kind="stable")[:_CLASSES_SHOWN]
            chances = (f"{self.classes[k]} ({prediction[k]:.3f})" for k in likeliest)
            return f"{target} = {', '.join(chances)}"
        return f"{target} = {prediction:.6g}"
