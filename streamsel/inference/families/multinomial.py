"""Classes coded 0 to K − 1: μ = softmax(η)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.errors import StreamselError
from streamsel.inference.families.base import SMALLEST_CHANCE, Family
from streamsel.inference.likelihood import Expansion, Observed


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

    def held_scores(
        self, y: Floats, means: Floats, shares: Floats, events: Floats | None = None
    ) -> dict[str, float]:
        accuracy = float(shares @ (means.argmax(axis=1) == y))
        return {"accuracy": accuracy, "log_loss": float(shares @ self.deviance(y, means)) / 2}

    def calibrated(self, observed: Observed, means: Floats) -> tuple[Floats, Floats, Floats]:
        """The likeliest class's probability, and whether that class is right."""
        right = means.argmax(axis=1) == observed.y
        return means.max(axis=1), right.astype(np.float64), np.ones(len(means))

    def twin(self, sm: Any, y: Any, design: Any, observed: Observed, errors: Any) -> Any:
        if observed.weights is not None:
            raise StreamselError(
                "statsmodels has no weighted multinomial model. "
                "Use model.refit for standard errors, or fit model.transform(data) yourself."
            )
        return sm.MNLogit(y, design).fit(disp=False, maxiter=200, **errors)
