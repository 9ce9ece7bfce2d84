"""Classes coded 0 to K − 1: μ = softmax(η)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.families.base import SMALLEST_CHANCE, Family
from streamsel.inference.likelihood import Expansion


class Multinomial(Family):
    name = "multinomial"
    has_classes = per_class = True

    def mean(self, eta: Floats) -> Floats:
        halved = np.nan_to_num(eta) / 2
        odds = np.exp(2 * np.maximum(halved - halved.max(axis=1, keepdims=True), -350))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def link(self, mu: Floats) -> Floats:
        return np.log(mu)

    def variance(self, mu: Floats) -> Floats:
        return mu * (1 - mu)

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        observed = mu[np.arange(len(y)), y.astype(np.intp)]
        return np.asarray(-2 * np.log(np.maximum(observed, SMALLEST_CHANCE)))

    def expand(self, response: Floats, eta: Floats) -> Expansion:
        mu = eta - eta.max(axis=1, keepdims=True)
        loss = -np.einsum("ic,ic->i", response, mu)
        np.exp(np.maximum(mu, -100, out=mu), out=mu)
        total = mu.sum(axis=1, keepdims=True)
        mu /= total
        return Expansion(loss + np.log(total[:, 0]), response - mu, self.variance(mu), mu)

    def mean_name(self, target: str | None, classes: Sequence[Any]) -> str:
        return "probability"

    def score_name(self, mean: str, label: object = None) -> str:
        return f"score({'k' if label is None else label})"

    def held_scores(self, y: Floats, means: Floats, shares: Floats) -> dict[str, float]:
        accuracy = float(shares @ (means.argmax(axis=1) == y))
        return {"accuracy": accuracy, "log_loss": float(shares @ self.deviance(y, means)) / 2}

    def twin(self, sm: Any, y: Any, design: Any, weights: Floats | None, errors: Any) -> Any:
        if weights is not None:
            return super().twin(sm, y, design, weights, errors)
        return sm.MNLogit(y, design).fit(disp=False, maxiter=200, **errors)
