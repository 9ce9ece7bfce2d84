"""Classes coded 0 to K − 1: μ = softmax(η)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.errors import StreamselError
from streamsel.inference.families.base import SMALLEST_CHANCE, Family
from streamsel.inference.likelihood import Expansion, Observed
from streamsel.kernels.jit import kernel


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
        shares, odds = np.ascontiguousarray(response.T), np.array(eta.T, float, order="C")
        loss = _shift(shares, odds)
        score, information = _normalise(shares, np.exp(odds, out=odds), loss)
        return Expansion(loss, score.T, information.T, odds.T)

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


@kernel(fastmath=True)
def _shift(shares: Any, eta: Floats) -> Floats:
    """Take each row's largest from the K × n `eta`, and give each row's −Σ share·η."""
    top, loss = eta[0].copy(), np.zeros(eta.shape[1])
    for own in eta:
        for i in range(len(top)):
            top[i] = max(top[i], own[i])
    for k in range(len(eta)):
        for i in range(len(top)):
            loss[i] -= shares[k, i] * (eta[k, i] - top[i])
            eta[k, i] = max(eta[k, i] - top[i], -100.0)
    return loss


@kernel(fastmath=True)
def _normalise(shares: Any, odds: Floats, loss: Floats) -> tuple[Floats, Floats]:
    """Turn the K × n `odds` into chances, complete the `loss`, and give scores and information."""
    total, score, information = np.zeros(len(loss)), np.empty_like(odds), np.empty_like(odds)
    for own in odds:
        total += own
    loss += np.log(total)
    scale = 1 / total
    for k in range(len(odds)):
        for i in range(len(scale)):
            odds[k, i] = chance = odds[k, i] * scale[i]
            score[k, i], information[k, i] = shares[k, i] - chance, chance * (1 - chance)
    return score, information
