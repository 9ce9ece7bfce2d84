"""How well a model does on labelled rows."""

from dataclasses import dataclass

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.family import Family
from streamsel.inference.sample import Sample

_BINS = 10


@dataclass(frozen=True)
class Assessment:
    """`calibration` holds (mean predicted, mean observed, rows) by tenths of the prediction.

    For a multinomial model it compares the likeliest class's probability with how often that
    class is right.
    """

    n_rows: int
    scores: dict[str, float]
    calibration: tuple[tuple[float, float, int], ...]


def assess(linear: Floats, sample: Sample) -> Assessment:
    """`linear` holds a model's linear scores on the rows of `sample`."""
    family, y, weights = sample.family, sample.y, sample.weights
    means = family.mean(linear)
    shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    predicted, observed = means[:, 0], y
    if means.shape[1] > 1:
        predicted, observed = means.max(axis=1), (means.argmax(axis=1) == y).astype(float)
    calibration = tuple(
        (
            *(float(np.average(v[rows], weights=shares[rows])) for v in (predicted, observed)),
            len(rows),
        )
        for rows in np.array_split(np.argsort(predicted, kind="stable"), _BINS)
        if shares[rows].any()
    )
    scores = _scores(family, bool(sample.classes), y, means, shares)
    return Assessment(len(y), scores, calibration)  # type: ignore[arg-type]


def auc(event: Floats, score: Floats, weights: Floats | None = None) -> float:
    """The chance that an event outscores a non-event, with ties counting half."""
    weights = np.ones(len(event)) if weights is None else weights
    ranks = np.unique(score, return_inverse=True)[1]
    events, others = np.bincount(ranks, weights * event), np.bincount(ranks, weights * (1 - event))
    return float(events @ (np.cumsum(others) - others / 2) / (events.sum() * others.sum()))


def _scores(
    family: Family, classes: bool, y: Floats, means: Floats, shares: Floats
) -> dict[str, float]:
    """A score that these rows leave undefined, such as the AUC of one class, is left out."""
    deviance, mean = float(shares @ family.deviance(y, means)), means[:, 0]
    varies = np.ptp(y[shares > 0]) > 0
    if means.shape[1] > 1:
        return {"accuracy": float(shares @ (means.argmax(axis=1) == y)), "log_loss": deviance / 2}
    error = float(shares @ (y - mean) ** 2)
    if classes:
        ranking = {"auc": auc(y, mean, shares)} if varies else {}
        accuracy = float(shares @ ((mean > 0.5) == y))
        return {**ranking, "accuracy": accuracy, "log_loss": deviance / 2, "brier": error}
    explained = {"r2": 1 - error / float(shares @ (y - shares @ y) ** 2)} if varies else {}
    scores = {**explained, "rmse": error**0.5, "mae": float(shares @ np.abs(y - mean))}
    return scores if family.name == "gaussian" else {**scores, "deviance": deviance}
