"""Logistic regression of a 0/1 target, or of a share of successes: μ = 1/(1 + e^−η)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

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
        """Where `y` is a share of successes, they are the scores of the single trials."""
        chance = means[:, 0]
        return {
            **({"auc": auc(y, chance, shares)} if shares @ y > 0 and shares @ (1 - y) > 0 else {}),
            "accuracy": float(shares @ np.where(chance > 0.5, y, 1 - y)),
            "log_loss": float(shares @ _log_loss(y, chance)),
            "brier": float(shares @ ((y - chance) ** 2 + y * (1 - y))),
        }

    def statsmodels_family(self, families: Any) -> Any:
        return families.Binomial()


class Successes(Binomial):
    """`shares` says how training's target was written, for later rows that hold only 0 and 1."""

    has_classes = False
    out_of_range, remedy = "a negative number", "leave it empty"

    def __init__(self, shares: bool = False) -> None:
        self.shares = shares

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        return np.asarray(2 * np.maximum(_log_loss(y, mu) + xlogy(y, y) + xlogy(1 - y, 1 - y), 0))

    def impossible(self, y: Floats) -> NDArray[np.bool_]:
        return y < 0

    def saved_parameters(self) -> dict[str, Any]:
        return {"shares": self.shares}

    def mean_name(self, target: str | None, classes: Sequence[Any]) -> str:
        return f"P({target or 'success'})"


def _log_loss(y: Floats, mu: Floats) -> Floats:
    success, failure = np.log(np.maximum([np.ravel(mu), 1 - np.ravel(mu)], SMALLEST_CHANCE))
    return np.asarray(-y * success - (1 - y) * failure)


def auc(event: Floats, score: Floats, weights: Floats | None = None) -> float:
    """The chance that an event outscores a non-event, with ties counting half."""
    weights = np.ones(len(event)) if weights is None else weights
    ranks = np.unique(score, return_inverse=True)[1]
    events, others = np.bincount(ranks, weights * event), np.bincount(ranks, weights * (1 - event))
    return float(events @ (np.cumsum(others) - others / 2) / (events.sum() * others.sum()))
