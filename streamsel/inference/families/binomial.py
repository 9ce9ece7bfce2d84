"""Logistic regression of a 0/1 target: μ = 1/(1 + e^−η)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.families.base import SMALLEST_CHANCE, Family
from streamsel.inference.families.links import LARGEST_EXPONENT, LOGIT
from streamsel.inference.likelihood import Expansion


class Binomial(Family):
    name = "binomial"
    has_classes = True

    def mean(self, eta: Floats) -> Floats:
        return LOGIT.mean(eta)

    def link(self, mu: Floats) -> Floats:
        return np.log(mu / (1 - mu))

    def variance(self, mu: Floats) -> Floats:
        return mu * (1 - mu)

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        mu = np.ravel(mu)
        return -2 * np.log(np.maximum(np.where(y > 0.5, mu, 1 - mu), SMALLEST_CHANCE))

    def expand(self, response: Floats, eta: Floats) -> Expansion:
        odds = np.exp(-np.minimum(np.abs(eta), LARGEST_EXPONENT))
        likelier = 1 / (1 + odds)
        rarer = odds * likelier
        mu = 0.5 + np.copysign(0.5 - rarer, eta)
        loss = np.maximum(eta, 0) - response * eta - np.log(likelier)
        return Expansion(loss[:, 0], response - mu, rarer * likelier, mu)

    def subject(self, target: str | None, classes: Sequence[Any]) -> str:
        return self.mean_name(target, classes)

    def mean_name(self, target: str | None, classes: Sequence[Any]) -> str:
        return f"P({target or 'target'} = {classes[1]})"

    def held_scores(
        self, y: Floats, means: Floats, shares: Floats, events: Floats | None = None
    ) -> dict[str, float]:
        return {
            **({"auc": auc(y, means[:, 0], shares)} if np.ptp(y[shares > 0]) else {}),
            "accuracy": float(shares @ ((means[:, 0] > 0.5) == y)),
            "log_loss": float(shares @ self.deviance(y, means)) / 2,
            "brier": float(shares @ (y - means[:, 0]) ** 2),
        }

    def statsmodels_family(self, families: Any) -> Any:
        return families.Binomial()


def auc(event: Floats, score: Floats, weights: Floats | None = None) -> float:
    """The chance that an event outscores a non-event, with ties counting half."""
    weights = np.ones(len(event)) if weights is None else weights
    ranks = np.unique(score, return_inverse=True)[1]
    events, others = np.bincount(ranks, weights * event), np.bincount(ranks, weights * (1 - event))
    return float(events @ (np.cumsum(others) - others / 2) / (events.sum() * others.sum()))
