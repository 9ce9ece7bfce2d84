"""Proportional hazards: a row's hazard is e^η times a baseline that may have any shape in time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats
from streamsel.errors import StreamselError
from streamsel.inference.families.base import Family
from streamsel.inference.families.links import LOG
from streamsel.inference.families.tweedie import Poisson
from streamsel.inference.likelihood import Likelihood, Observed
from streamsel.inference.partial_likelihood import PartialLikelihood
from streamsel.kernels.block import Indices
from streamsel.kernels.jit import kernel

# A model keeps this many steps of its baseline at most. Each is then under 0.02% of the events.
_MOST_STEPS = 5000


class Cox(Poisson):
    """The target is a duration. Given the baseline, its event is a Poisson count.

    A fitted model's family holds the baseline: its cumulative `hazards` from each of `times` on.
    """

    name = "cox"
    censored = True
    out_of_range = "a negative duration"
    remedy = "leave it empty"

    def __init__(self, times: Sequence[float] = (), hazards: Sequence[float] = ()) -> None:
        self.times, self.hazards = np.array(times, dtype=float), np.array(hazards, dtype=float)
        if self.times.shape != self.hazards.shape:
            raise ValueError("a baseline has one hazard for each time")

    def saved_parameters(self) -> dict[str, Any]:
        return {"times": self.times.tolist(), "hazards": self.hazards.tolist()}

    def likelihood_of(self, observed: Observed) -> Likelihood:
        return PartialLikelihood(observed)

    def settled(self, observed: Observed, linear: Floats) -> tuple[Family, float]:
        """Hazards are relative to that of a row with the mean score."""
        centre = float(np.average(linear[:, 0], weights=observed.weights))
        times, hazards = PartialLikelihood(observed).baseline(linear.T - centre)
        kept = np.unique(np.linspace(0, len(times) - 1, _MOST_STEPS).round().astype(np.intp))
        return Cox(times[kept].tolist(), hazards[kept].tolist()), -centre

    def mean_name(self, target: str | None, classes: Sequence[Any]) -> str:
        return "relative hazard"

    def held_scores(
        self, y: Floats, means: Floats, shares: Floats, events: Floats | None = None
    ) -> dict[str, float]:
        found = concordance(y, np.ones(len(y)) if events is None else events, means[:, 0], shares)
        return {} if np.isnan(found) else {"concordance": found}

    def calibrated(self, observed: Observed, means: Floats) -> tuple[Floats, Floats, Floats]:
        """Events over the baseline hazard that the rows lived through are a relative hazard."""
        times, hazards = PartialLikelihood(observed).baseline(np.log(means.T))
        lived = _steps(times, hazards, observed.y)
        events = np.ones(len(lived)) if observed.events is None else observed.events
        return means[:, 0], events / np.where(lived > 0, lived, 1), lived

    def twin(self, sm: Any, y: Any, design: Any, observed: Observed, errors: Any) -> Any:
        """`PHReg` has no intercept, and gives sandwich errors only for clusters."""
        if observed.weights is not None or design.shape[1] == 1:
            lacking = "weights" if design.shape[1] > 1 else "model without terms"
            raise StreamselError(f"statsmodels' Cox regression has no {lacking}. Use model.refit.")
        model = sm.PHReg(y, design.iloc[:, 1:], status=observed.events, ties="efron")
        return model.fit(groups=errors.get("cov_kwds", {}).get("groups"))

    def __repr__(self) -> str:
        return "Cox()"


def survival(family: Family, linear: Floats, times: Any) -> Floats:
    """Each row's chance of lasting beyond each of `times`: exp(−Λ₀(t)·e^η)."""
    if not isinstance(family, Cox):
        raise StreamselError(
            f"Only a Cox model has survival curves, and this one is {family.name}. "
            "Select with event=, or with family='cox'."
        )
    lived = _steps(family.times, family.hazards, _durations(times))
    return np.asarray(np.exp(-LOG.mean(linear) * lived))


def _durations(times: Any) -> Floats:
    """Numbers in the target's units. A target of durations was read in seconds."""
    try:
        values = np.atleast_1d(times)
        if values.dtype.kind == "m":
            values = values / np.timedelta64(1, "s")
        elif values.dtype.kind == "O":
            values = np.array([t.total_seconds() if hasattr(t, "days") else t for t in values])
        if values.dtype.kind in "iuf" and values.ndim == 1 and (values >= 0).all():
            return values.astype(np.float64)
    except ValueError:
        pass
    raise StreamselError(f"`times` must be a list of durations from 0 up, not {times!r:.60}.")


def _steps(times: Floats, hazards: Floats, at: Floats) -> Floats:
    return np.append(0.0, hazards)[np.searchsorted(times, at, side="right")]


def concordance(durations: Floats, events: Floats, risks: Floats, weights: Floats) -> float:
    """Harrell's C: how often, of two rows, the one known to have ended first has the higher risk.

    Equal risks count half. It is NaN if no such pair exists.
    """
    # Latest first, and at one time the censored rows first, since they outlasted its events.
    order = np.lexsort((events, -durations))
    ranks = np.unique(risks, return_inverse=True)[1]
    return _concordance(durations[order], events[order] > 0, ranks[order], weights[order])


@kernel
def _concordance(
    durations: Floats, ended: NDArray[np.bool_], ranks: Indices, weights: Floats
) -> float:
    """The rows that outlasted each event are summed by rank in a Fenwick tree."""
    tree, equal = np.zeros(len(ranks) + 1), np.zeros(len(ranks))
    right = pairs = outlasting = 0.0
    entered = 0
    for i in range(len(ranks)):
        if not ended[i]:
            continue
        while durations[entered] > durations[i] or not ended[entered]:
            outlasting += weights[entered]
            equal[ranks[entered]] += weights[entered]
            node = ranks[entered] + 1
            while node < len(tree):
                tree[node] += weights[entered]
                node += node & -node
            entered += 1
        lower, node = equal[ranks[i]] / 2, ranks[i]
        while node > 0:
            lower += tree[node]
            node -= node & -node
        right += weights[i] * lower
        pairs += weights[i] * outlasting
    return right / pairs if pairs > 0 else np.nan
