"""The working fit: the model so far, which tests candidates and takes terms in and out."""

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import Basis, relative
from streamsel.inference.channel import Channel
from streamsel.inference.dependence.description import Dependence
from streamsel.inference.estimate import Generalised, LeastSquares
from streamsel.inference.family import Family
from streamsel.inference.hazard_test import HazardTest
from streamsel.inference.honest import BernoulliTest, ContinuousTest, Test
from streamsel.inference.likelihood import Observed
from streamsel.inference.overdispersion import Evened, evened, statistics
from streamsel.inference.strata import SizedTest
from streamsel.inference.tails import log_normal_tail, squared_deviate
from streamsel.inference.tester import Tester


class WorkingFit:
    """A generalised linear model of y that starts with the intercept alone.

    `weights` are relative: they are scaled to mean 1, so they never add evidence. They count
    the `sizes`, if y is a rate. `events` mark the durations that ended.
    """

    def __init__(
        self,
        y: Floats,
        family: Family,
        *,
        weights: Floats | None = None,
        sizes: Floats | None = None,
        events: Floats | None = None,
        dependence: Dependence | None = None,
    ) -> None:
        self.y = np.asarray(y, dtype=np.float64)
        self.n = len(self.y)
        self.family = family
        self.weights = relative(weights)
        self.dependence = dependence or Dependence()
        self._observed = Observed(self.y, self.weights, sizes, events)
        self._basis = Basis(self.n, self.weights)
        self._tester: Tester | None
        self._evened: Evened | None
        self._estimate: LeastSquares | Generalised
        if family.quadratic:
            self._estimate = LeastSquares(self.y, self.weights, self._basis.vectors)
        else:
            self._estimate = Generalised(self._observed, family, self._basis.vectors)
        self._changed()

    @property
    def size(self) -> int:
        """The number of terms, without the intercept."""
        return len(self._basis) - 1

    @property
    def deviance(self) -> float:
        return self._estimate.deviance

    @property
    def channels(self) -> list[Channel]:
        """What candidates are scored against."""
        return self._estimate.channels if self._evened is None else [self._evened.channel]

    @property
    def tester(self) -> Tester:
        """What tests candidates against the model as it stands."""
        self._tester = self._tester or Tester(
            self.channels,
            self._row_test,
            self.dependence,
            rounding=self._basis.rounding,
            free_dispersion=self._estimate.free_dispersion,
            saturated=self.saturated,
        )
        return self._tester

    def release(self) -> None:
        """Drop the tester. It refers back to the fit, so both would wait for a full collection."""
        self._tester = None

    def add(self, z: Floats) -> bool:
        """Add a term and refit. If it is in the model's span, change nothing and say False."""
        return self.extend(np.asarray(z)[:, None])[0]

    def extend(self, columns: Floats) -> list[bool]:
        """Add each column that is not in the span of those before it, and refit once."""
        added = [self._basis.append(column) for column in np.asarray(columns).T]
        if any(added):
            self._estimate.grow(self._basis.vectors)
            self._changed()
        return added

    def remove(self, term: int) -> None:
        """Drop a term, counted from 0, and refit. Later terms move down by one."""
        rotation = self._basis.delete(range(1, self.size + 1)[term])
        self._estimate.shrink(self._basis.vectors, rotation)
        self._changed()

    def coefficients(self) -> tuple[Floats, Floats]:
        """The C intercepts, and the terms × C coefficients. Those of K classes sum to zero."""
        standard = self._basis.contrasts() @ self._estimate.coordinates().T
        slopes = standard[1:] / self._basis.scales[:, None]
        return standard[0] - self._basis.centres @ slopes, slopes

    def linear(self) -> Floats:
        """The n × C linear scores of the rows."""
        return np.asarray((self._estimate.coordinates() @ self._basis.vectors).T)

    def std_errors(self) -> Floats:
        """Sandwich standard errors of the coefficients: HC1, or CR1 with clusters.

        Those of `unbounded` terms are at least the classical ones, which are very large.
        """
        basis = self._basis
        variances = self._estimate.variances(basis.contrasts()[1:], basis.ranges(), self.dependence)
        return np.asarray(np.sqrt(variances.T) / basis.scales[:, None])

    def unbounded(self) -> list[bool]:
        """Whether each term helps to mark rows that all have one outcome, or all a count of 0.

        The likelihood then has no maximum, and the priors set the size of the term's coefficient.
        """
        if isinstance(self._estimate, LeastSquares):
            return [False] * self.size
        found = self._estimate.unbounded(self._basis.contrasts()[1:], self._basis.ranges())
        return [bool(classes.any()) for classes in found.T]

    def wald_log_p(self) -> Floats:
        """The log p-value for dropping each term."""
        if self.size == 0:
            return np.empty(0)
        contrasts, estimate = self._basis.contrasts()[1:], self._estimate
        wald, weighted = estimate.wald_log_p(contrasts), self.weights is not None
        if self._evened is not None:
            coordinates = estimate.working_coordinates()[0]
            plain = statistics(estimate.channels[0], contrasts, coordinates)
            even = statistics(self._evened.channel, contrasts, coordinates + self._evened.step)
            # Scaling keeps what `wald` knows of coefficients that are on their way to infinity.
            deviates = np.array([squared_deviate(value) for value in wald.tolist()])
            wald = log_normal_tail(deviates * even / np.maximum(plain, 1e-300))
        return self.tester.dropping_log_p(wald, contrasts, estimate.coordinates, weighted=weighted)

    def _row_test(self, channel: Channel, index: int) -> Test:
        if isinstance(self._estimate, Generalised) and self.family.has_classes:
            mean = self._estimate.point.mean
            event = self.y == (index if len(mean) > 1 else 1)
            return BernoulliTest(channel, event, mean[index], self.weights)
        if isinstance(self._estimate, Generalised) and self.family.censored:
            events = np.ones(self.n) if self._observed.events is None else self._observed.events
            return HazardTest(channel, events, self._estimate.point, self.weights)
        if self._observed.sizes is not None:
            return SizedTest(channel, self._observed.own_weights)
        return ContinuousTest(channel, self.weights)

    def _changed(self) -> None:
        self._tester = None
        #: Whether the terms tell the classes apart without error. The coefficients stay finite.
        self.separated: bool = self._estimate.separated
        #: Whether no variation, or no degree of freedom, is left to test a candidate with.
        self.saturated: bool = self.separated or self._estimate.exact or self.n - self.size < 3
        self._evened = None
        if self._observed.sizes is not None and not self.saturated:
            self._evened = evened(self._estimate.channels[0], self._observed.own_weights)
