"""Successes out of a number of trials: logistic regression of their share, overdispersed or not."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from streamsel.data.frame import Floats
from streamsel.inference.families.base import SMALLEST_CHANCE
from streamsel.inference.families.binomial import Binomial, auc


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

    def held_scores(
        self, y: Floats, means: Floats, shares: Floats, events: Floats | None = None
    ) -> dict[str, float]:
        """The scores of the single trials."""
        chance = means[:, 0]
        return {
            **({"auc": auc(y, chance, shares)} if shares @ y > 0 and shares @ (1 - y) > 0 else {}),
            "accuracy": float(shares @ np.where(chance > 0.5, y, 1 - y)),
            "log_loss": float(shares @ _log_loss(y, chance)),
            "brier": float(shares @ ((y - chance) ** 2 + y * (1 - y))),
        }


def _log_loss(y: Floats, mu: Floats) -> Floats:
    mu = np.clip(np.ravel(mu), SMALLEST_CHANCE, 1 - SMALLEST_CHANCE)
    return np.asarray(-y * np.log(mu) - (1 - y) * np.log1p(-mu))
