"""How well a model does on labelled rows."""

from dataclasses import dataclass, field

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.sample import Sample
from streamsel.model.ranking import Gains, gains

_BINS = 10


@dataclass(frozen=True)
class Assessment:
    """`calibration` holds (mean predicted, mean observed, rows) by tenths of the prediction.

    For a multinomial model it compares the likeliest class's probability with how often that
    class is right. For a Cox model both are relative hazards.
    """

    n_rows: int
    scores: dict[str, float]
    calibration: tuple[tuple[float, float, int], ...]
    gains: Gains = field(default=(), repr=False)


def assess(linear: Floats, sample: Sample) -> Assessment:
    """`linear` holds a model's linear scores on the rows of `sample`."""
    family, y, weights = sample.family, sample.y, sample.weights
    means = family.mean(linear)
    shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    predicted, observed, counts = family.calibrated(sample.observed, means)
    counts = counts * shares
    calibration = tuple(
        (
            *(float(np.average(v[rows], weights=counts[rows])) for v in (predicted, observed)),
            len(rows),
        )
        for rows in np.array_split(np.argsort(predicted, kind="stable"), _BINS)
        if counts[rows].any()
    )
    scores = family.held_scores(y, means, shares, sample.events)
    ranking = gains(predicted, observed, counts)
    return Assessment(len(y), scores, calibration, ranking)  # type: ignore[arg-type]
