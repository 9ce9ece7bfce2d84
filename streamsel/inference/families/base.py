"""A family: how the mean of the target depends on the model, and how the target varies about it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamsel.data.dialect import Dialect
from streamsel.data.frame import Floats
from streamsel.errors import StreamselError
from streamsel.inference.families.links import link_of
from streamsel.inference.likelihood import Expansion, Likelihood, RowLikelihood

#: A chance is kept this far from 0, so that every deviance is finite.
SMALLEST_CHANCE = 1e-15


class Family(ABC):
    """A generalised linear model, given by its link, its variance function and its deviance.

    A subclass sets `name` and defines `mean`, `link`, `variance` and `deviance`, and also `slope`
    if its link is not the canonical one. Its dispersion is estimated from the residuals.
    Predictors and means are n × C arrays, where C is 1 unless the family is `per_class`.
    """

    name: str
    #: Whether the target holds labels, and whether each of them has a predictor of its own.
    has_classes = False
    per_class = False
    #: Whether the fit is least squares.
    quadratic = False

    @abstractmethod
    def mean(self, eta: Floats) -> Floats:
        """The inverse link. It is finite for every finite predictor."""

    @abstractmethod
    def link(self, mu: Floats) -> Floats:
        """The predictor that gives this mean."""

    @abstractmethod
    def variance(self, mu: Floats) -> Floats:
        """The variance of the target at this mean, up to the dispersion."""

    @abstractmethod
    def deviance(self, y: Floats, mu: Floats) -> Floats:
        """Each row's deviance, for n targets and n × C means."""

    def slope(self, eta: Floats, mu: Floats) -> Floats:
        """dμ/dη, which for a canonical link is the variance."""
        return self.variance(mu)

    def impossible(self, y: Floats) -> NDArray[np.bool_]:
        """Which targets lie outside the family's range."""
        return np.zeros(len(y), dtype=bool)

    def saved_parameters(self) -> dict[str, Any]:
        """The keyword arguments that make this family again when its model is loaded."""
        return {}

    def expand(self, response: Floats, eta: Floats) -> Expansion:
        """What the fit needs at one predictor. Override it only for speed or precision."""
        mu = self.mean(eta)
        slope = self.slope(eta, mu)
        gain = slope / self.variance(mu)
        loss = self.deviance(response[:, 0], mu) / 2
        return Expansion(loss, gain * (response - mu), gain * slope, mu)

    def likelihood_of(self, y: Floats, weights: Floats | None) -> Likelihood:
        observed = y == np.arange(int(y.max()) + 1)[:, None] if self.per_class else y[None]
        return RowLikelihood(observed, weights, self.expand, self.link, self.has_classes)

    def mean_sql(self, predictor: str, dialect: Dialect) -> str:
        """`mean` in SQL. The identity, log and logit links need no override."""
        if (link := link_of(self.mean)) is None:
            raise StreamselError(
                f"{dialect.name} cannot compute the mean of the family {self.name!r}. "
                "Give the family a `mean_sql` method, or export the terms, with terms=True."
            )
        return link.sql(predictor, dialect)

    def subject(self, target: str | None, classes: Sequence[Any]) -> str:
        """What a headline says that the model is of."""
        return target or "the target"

    def mean_name(self, target: str | None, classes: Sequence[Any]) -> str:
        """What `predict` gives."""
        return target or "target"

    def score_name(self, mean: str, label: object = None) -> str:
        """What the terms add up to; if each class has a predictor, those of the class `label`."""
        link = link_of(self.mean)
        return f"link({mean})" if link is None else link.notation.format(mean)

    def held_scores(self, y: Floats, means: Floats, shares: Floats) -> dict[str, float]:
        """How well `means` predict rows that weigh `shares`. An undefined score is left out."""
        errors = y - means[:, 0]
        square, varies = float(shares @ errors**2), np.ptp(y[shares > 0]) > 0
        scores = {"r2": 1 - square / float(shares @ (y - shares @ y) ** 2)} if varies else {}
        scores |= {"rmse": square**0.5, "mae": float(shares @ np.abs(errors))}
        if not self.quadratic:
            scores["deviance"] = float(shares @ self.deviance(y, means))
        return scores

    def twin(self, sm: Any, y: Any, design: Any, weights: Floats | None, errors: Any) -> Any:
        """The same model fitted by `sm`, which is statsmodels.api, with these `errors` options."""
        raise StreamselError(
            f"statsmodels has no {'weighted ' * (weights is not None)}{self.name} model. "
            "Use model.refit for standard errors, or fit model.transform(data) yourself."
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
