"""A family: how the mean of the target depends on the model, and how the target varies about it."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamsel.data.dialect import Dialect
from streamsel.data.frame import Floats
from streamsel.errors import StreamselError
from streamsel.inference.basis import relative, weighted
from streamsel.inference.families.links import link_of
from streamsel.inference.families.twins import quasi_family
from streamsel.inference.likelihood import Expansion, Likelihood, Observed, SquaredError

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
    #: Whether the target is a duration that may have been cut short.
    censored = False
    #: Whether the prior that keeps coefficients finite is faint even where rows have no sizes.
    faint_prior = False
    #: For the error that an impossible target raises.
    out_of_range, remedy = "a value", "use the gaussian family"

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

    def steepness(self, response: Floats, mu: Floats) -> Floats | float:
        """A row's observed information over its expected, which is 1 for a canonical link."""
        return 1.0

    def likelihood_of(self, observed: Observed) -> Likelihood:
        return (SquaredError if self.quadratic else Likelihood)(observed, self)

    def settled(self, observed: Observed, linear: Floats) -> "tuple[Family, float]":
        """The family of a model with these n × C scores, and what to add to its intercept."""
        return self, 0.0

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

    def held_scores(
        self, y: Floats, means: Floats, shares: Floats, events: Floats | None = None
    ) -> dict[str, float]:
        """How well `means` predict rows that weigh `shares`. An undefined score is left out."""
        errors = y - means[:, 0]
        square, varies = float(shares @ errors**2), np.ptp(y[shares > 0]) > 0
        scores = {"r2": 1 - square / float(shares @ (y - shares @ y) ** 2)} if varies else {}
        scores |= {"rmse": square**0.5, "mae": float(shares @ np.abs(errors))}
        if not self.quadratic:
            scores["deviance"] = float(shares @ self.deviance(y, means))
        return scores

    def calibrated(self, observed: Observed, means: Floats) -> tuple[Floats, Floats, Floats]:
        """What each row predicts, what it showed, and how much it counts besides its weight."""
        return means[:, 0], observed.y, np.ones(len(means))

    def statsmodels_family(self, families: Any) -> Any:
        """Its twin among `families`, which is the module statsmodels.api.families."""
        return quasi_family(families, self)

    def twin(self, sm: Any, y: Any, design: Any, observed: Observed, errors: Any) -> Any:
        """The same model fitted by `sm`, which is statsmodels.api, with these `errors` options."""
        weights = observed.weights
        if observed.sizes is not None:
            weights = weighted(observed.sizes, relative(observed.own_weights))
        model = sm.GLM(y, design, self.statsmodels_family(sm.families), var_weights=weights)
        with warnings.catch_warnings():
            # Its caution is needless: a cluster's weighted scores are summed as they should be.
            warnings.filterwarnings("ignore", "cov_type not fully supported with var_weights")
            return model.fit(**errors)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.saved_parameters() == self.saved_parameters()

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        parameters = ", ".join(f"{k}={v!r}" for k, v in self.saved_parameters().items())
        return f"{type(self).__name__}({parameters})"
